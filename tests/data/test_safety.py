import errno
import os
import re
import resource
import signal
import subprocess
import sys
from functools import partial
from subprocess import PIPE

import fsspec
import numpy as np
import pytest

from streamhik import StreamhikError, convert, export, open_store, write_store
from streamhik.files.folders import Folder
from tests.data.helpers import contents, names_in, random_matrix, read, rows_of, sample_text, saved
from tests.servers import wait_until

OLD, NEW = random_matrix(seed=1), random_matrix(seed=2)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


def top_names(place):
    folder = Folder(place)
    return sorted(path.rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False))


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_convert_keeps_the_old_store(tmp_path, signum):
    write_store(tmp_path / "s", [OLD])
    before = contents(tmp_path / "s")
    command = [sys.executable, "-m", "streamhik", "convert", "-", tmp_path / "s", "--overwrite"]
    # A shell's background jobs, such as these tests in CI, inherit an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=PIPE, stderr=PIPE, preexec_fn=heed) as process:
        text = sample_text() * 50
        wait_until(
            lambda: process.stdin.write(text) and list(tmp_path.glob(".s.*/X/data/c/0")), "a chunk"
        )
        process.send_signal(signum)
        assert process.wait(60) != 0
        assert b"Traceback" not in process.stderr.read()
    assert contents(tmp_path / "s") == before
    drafts = list(tmp_path.glob(".s.*"))
    assert len(drafts) == (signum == signal.SIGKILL)
    for draft in drafts:
        with pytest.raises(StreamhikError, match="unfinished"):
            open_store(draft)
    write_store(tmp_path / "s", [NEW], overwrite=True)
    assert names_in(tmp_path) == ["s"]


def test_a_write_that_the_system_refuses(cli, tmp_path):
    text = saved(tmp_path / "a.svm", sample_text(2000))
    convert(text, tmp_path / "s")
    before = contents(tmp_path)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    for arguments in [("convert", text, tmp_path / "s"), ("export", tmp_path / "s", text)]:
        result = cli(*arguments, "--overwrite", "-q", preexec_fn=limit)
        assert result.returncode == 1
        assert result.stderr == f"streamhik: error: {arguments[2]}: File too large\n"
        assert contents(tmp_path) == before


def test_a_disk_that_fills_at_any_write(tmp_path, monkeypatch):
    write_store(tmp_path / "s", [OLD])
    before, real = contents(tmp_path), Folder.write
    for room in range(len(before) + 1):
        writes = iter(range(room, -99, -1))

        def write(self, key, content, writes=writes):
            if next(writes) <= 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real(self, key, content)

        monkeypatch.setattr(Folder, "write", write)
        with pytest.raises(OSError, match="No space left"):
            write_store(tmp_path / "s", [NEW], overwrite=True)
        assert contents(tmp_path) == before and names_in(tmp_path) == ["s"]


def test_ctrl_c_between_the_two_renames_restores_the_old_store(tmp_path, monkeypatch):
    write_store(tmp_path / "s", [OLD])
    real = os.rename

    def rename(source, target):
        real(source, target)
        if target.endswith(".old"):
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_store(tmp_path / "s", [NEW], overwrite=True)
    assert read(tmp_path / "s")[0] == rows_of(OLD) and names_in(tmp_path) == ["s"]


def test_a_kill_between_the_two_renames_leaves_the_old_store_beside_its_path(tmp_path):
    write_store(tmp_path / "s", [OLD])
    before = contents(tmp_path / "s")
    script = """
import os, signal, sys, numpy, streamhik
os.rename = lambda *paths: (os.replace(*paths), signal.raise_signal(signal.SIGKILL))
streamhik.write_store(sys.argv[1], [numpy.eye(2)], overwrite=True)
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "s"])
    assert killed.returncode == -signal.SIGKILL
    write_store(tmp_path / "s", [NEW])
    (old,) = tmp_path.glob(".s.*")
    assert old.suffix == ".old" and contents(old) == before


def test_a_bad_last_line_loses_nothing(place):
    Folder(place).write("a.svm", sample_text() + b"1 7")
    write_store(f"{place}/s", [OLD])
    for name in ("s", "new"):
        with pytest.raises(StreamhikError, match="line 201"):
            convert(f"{place}/a.svm", f"{place}/{name}", overwrite=True)
    assert read(f"{place}/s")[0] == rows_of(OLD)
    assert top_names(place) == ["a.svm", "s"]


def test_overwrite_replaces_only_our_store(place):
    write_store(f"{place}/s", [(OLD, ["a"] * 200)])
    with pytest.raises(StreamhikError, match="already exists"):
        write_store(f"{place}/s", [NEW])
    assert read(write_store(f"{place}/s", [NEW], overwrite=True)) == (rows_of(NEW), [])
    folder = Folder(place)
    assert not folder.fs.exists(f"{folder.path}/s/obs/label")
    for key, target in [("file", "file"), ("folder/mine", "folder"), ("s/X/notes.txt", "s")]:
        folder.write(key, b"mine")
        with pytest.raises(StreamhikError, match=r"not a streamhik store|not part of the store"):
            write_store(f"{place}/{target}", [OLD], overwrite=True)
        assert folder.read(key) == b"mine"
    assert top_names(place) == ["file", "folder", "s"]


def test_nothing_is_written_inside_a_store(tmp_path):
    store = write_store(tmp_path / "s", [(OLD, np.zeros(200))])
    before = contents(tmp_path)
    with pytest.raises(StreamhikError, match="inside the store"):
        export(store, tmp_path / "s/X/data/c/0", overwrite=True)
    with pytest.raises(StreamhikError, match="inside the store"):
        write_store(tmp_path / "s/X/new", [NEW])
    assert contents(tmp_path) == before


def test_a_mount_point_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == str(tmp_path))
    blocks = iter([NEW])
    with pytest.raises(StreamhikError, match="mount point"):
        write_store(tmp_path, blocks)
    assert next(blocks) is NEW


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_writers_do_not_mix(place, overwrite):
    def overtaken():
        yield NEW
        write_store(f"{place}/s", [OLD])
        yield NEW

    if overwrite:
        write_store(f"{place}/s", overtaken(), overwrite=True)
    else:
        with pytest.raises(StreamhikError, match="already exists"):
            write_store(f"{place}/s", overtaken())
    assert read(f"{place}/s")[0] == (rows_of(NEW) * 2 if overwrite else rows_of(OLD))
    assert top_names(place) == ["s"]


def test_s3_admits_one_writer_at_a_time_and_keeps_the_others_work(s3, monkeypatch):
    Folder(s3).write("s.lock", b"")
    with pytest.raises(StreamhikError, match=r"another writer.*to finish") as refusal:
        write_store(f"{s3}/s", [NEW])
    draft = re.search(r"used at (\S+)", str(refusal.value))[1]
    Folder(s3).remove_files(["s.lock"])
    monkeypatch.setattr("psutil.pid_exists", lambda pid: False)  # as a later run finds it
    assert read(convert(draft, f"{s3}/s"))[0] == rows_of(NEW)


def test_a_failed_copy_on_s3_leaves_a_whole_store_and_names_it(s3, monkeypatch):
    write_store(f"{s3}/s", [OLD])

    def fail(*_):
        raise OSError("the network is down")

    monkeypatch.setattr(Folder(s3).fs, "cp_file", fail)
    for name in ("new", "s"):
        with pytest.raises(OSError, match="network"):
            write_store(f"{s3}/{name}", [NEW], overwrite=True)
    with pytest.raises(StreamhikError, match="unfinished") as refusal:
        open_store(f"{s3}/s")
    assert read(str(refusal.value).split()[-1])[0] == rows_of(NEW)
    assert len(top_names(s3)) == 2


def test_text_and_stores_on_s3(s3, tmp_path):
    expected = read(saved(tmp_path / "a", sample_text() * 2))
    for name in ("part-1.svm", "part-2.svm.gz"):
        with fsspec.open(f"{s3}/{name}", "wb", compression="infer") as file:
            file.write(sample_text())
    assert read(f"{s3}/part-*", nnz=700) == expected
    convert(f"{s3}/part-*", f"{s3}/s").verify()
    export(f"{s3}/s", f"{s3}/back.svm.xz")
    assert read(f"{s3}/back.svm.xz") == read(f"{s3}/s") == expected
    Folder(s3).fs.rm_file(f"{s3}/s/X/data/c/0")
    with pytest.raises(StreamhikError, match="X/data/c/0 is missing"):
        read(f"{s3}/s")
    with pytest.raises(StreamhikError, match="no bucket"):
        write_store(f"{s3}-typo/s", [np.eye(2)])
