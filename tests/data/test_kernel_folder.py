"""The array of `calibrate --gram` is published as a store is, so a failure loses nothing."""

import os
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from streamhik import StreamhikError, gram, open_store, write_store
from streamhik.calibration.gram.lazy import recipe_of
from streamhik.calibration.gram.writing import check_writable, write_gram
from streamhik.files.folders import Folder
from streamhik.runtime.threads import ONE_THREAD
from tests.data.helpers import contents, names_in

RELEASED = Path(__file__).parent.parent / "fixtures" / "kernel-v1.zarr"
OLD, NEW = np.eye(3), np.arange(8.0).reshape(4, 2)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


def write(rows, path):
    write_gram(recipe_of(gram(rows)), str(path), True, ONE_THREAD)


def assert_holds(path, rows):
    assert_array_equal(zarr.open_array(str(path), mode="r")[:], gram(rows))


def test_an_array_of_the_released_version_is_replaced(place):
    for key, content in contents(RELEASED).items():
        Folder(place).write(f"K/{key}", content)
    assert_holds(f"{place}/K", OLD)
    with pytest.raises(StreamhikError, match="already exists"):
        check_writable(f"{place}/K", overwrite=False)
    write(NEW, f"{place}/K")
    assert_holds(f"{place}/K", NEW)
    assert Folder(place).files() == {"K/zarr.json", "K/c/0/0"}


def test_a_failed_move_keeps_the_old_array(tmp_path, monkeypatch):
    write(OLD, tmp_path / "K")
    real = os.rename

    def rename(source, target):
        if target == str(tmp_path / "K") and not source.endswith(".old"):
            raise OSError("the disk is gone")
        real(source, target)

    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(OSError, match="disk is gone"):
        write(NEW, tmp_path / "K")
    assert_holds(tmp_path / "K", OLD)
    assert names_in(tmp_path) == ["K"]


def test_a_failed_copy_on_s3_leaves_a_whole_array_and_names_it(s3, monkeypatch):
    write(OLD, f"{s3}/K")

    def fail(*_, **__):
        raise OSError("the network is down")

    with monkeypatch.context() as patch:
        patch.setattr(Folder(s3).fs, "cp_file", fail)
        with pytest.raises(OSError, match="network"):
            write(NEW, f"{s3}/K")
    with pytest.raises(StreamhikError, match="unfinished kernel") as refusal:
        open_store(f"{s3}/K")
    whole = str(refusal.value).split()[-1]
    assert_holds(whole, NEW)

    # A later process clears abandoned drafts, but this one only once the path is whole again.
    monkeypatch.setattr("psutil.pid_exists", lambda pid: False)
    write(OLD, f"{s3}/K")
    assert_holds(whole, NEW)
    assert_holds(f"{s3}/K", OLD)
    write(OLD, f"{s3}/K")
    assert Folder(s3).files() == {"K/zarr.json", "K/c/0/0"}


def test_a_kernel_and_a_store_never_replace_each_other(tmp_path):
    write(OLD, tmp_path / "K")
    write_store(tmp_path / "s", [OLD])
    (tmp_path / "K" / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(StreamhikError, match="not a streamhik store"):
        write_store(tmp_path / "K", [NEW], overwrite=True)
    for path, cause in [("s", "not a streamhik kernel"), ("s/K", "inside"), ("K", "notes")]:
        with pytest.raises(StreamhikError, match=cause):
            write(NEW, tmp_path / path)
    assert contents(tmp_path) == before
