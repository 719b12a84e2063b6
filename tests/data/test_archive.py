import os
import zipfile

import numpy as np
import pytest

from streamhik import StreamhikError
from streamhik.files.archive import check_writable, kind_of, open_archive, write_archive
from streamhik.files.atomic import atomic_file
from tests.data.helpers import names_in, saved

ARRAYS = {
    "table": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "names": np.array(["a", "é"]),
    "empty": np.empty((0, 4)),
    "scalar": np.array(3),
}


def write(path, kind="model", version=1, overwrite=False):
    write_archive(path, kind, version, {"C": np.float32(2)}, ARRAYS.items(), overwrite=overwrite)
    return path


def check(path):
    with open_archive(path, "model", 1) as archive:
        assert (archive.header, archive.version) == ({"C": 2}, 1)
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(archive.array(name), array, strict=True)


def test_round_trip_with_the_same_bytes_each_time(tmp_path):
    check(write(tmp_path / "a"))
    assert kind_of(tmp_path / "a") == "model"
    assert (tmp_path / "a").read_bytes() == write(tmp_path / "b").read_bytes()
    assert {info.date_time[0] for info in zipfile.ZipFile(tmp_path / "a").infolist()} == {1980}
    np.testing.assert_array_equal(np.load(tmp_path / "a")["table"], ARRAYS["table"])


def test_no_flipped_bit_or_cut_is_misread(tmp_path):
    content, refused = write(tmp_path / "a").read_bytes(), 0
    for at in range(0, len(content), 3):
        flipped = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        try:
            check(saved(tmp_path / "b", flipped))  # some of a zip's fields mean nothing to us
        except StreamhikError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(content) / 6
    for length in [*range(0, len(content), 37), len(content) - 1]:
        with pytest.raises(StreamhikError, match="damaged"):
            check(saved(tmp_path / "b", content[:length]))


def test_other_kinds_newer_versions_and_pickles_are_refused(tmp_path):
    with pytest.raises(StreamhikError, match="is a calibration, not a model"):
        check(write(tmp_path / "a", kind="calibration"))
    with pytest.raises(StreamhikError, match="version 2, newer"):
        check(write(tmp_path / "b", version=2))
    with zipfile.ZipFile(write(tmp_path / "c"), "a") as zipped, zipped.open("x.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with open_archive(tmp_path / "c", "model", 1) as archive, pytest.raises(StreamhikError):
        archive.array("x")


def test_only_an_archive_of_the_same_kind_is_replaced(tmp_path):
    write(write(tmp_path / "model"), overwrite=True)
    for path, overwrite, cause in [
        (tmp_path / "model", False, "already exists"),
        (saved(tmp_path / "data.svm", b"1 1:1"), True, "not a streamhik model"),
        (write(tmp_path / "other", kind="calibration"), True, "is a calibration"),
        (tmp_path, True, "not a streamhik model"),
        (tmp_path / "no/model", True, "no folder"),
    ]:
        with pytest.raises(StreamhikError, match=cause):
            check_writable(path, "model", overwrite=overwrite)
        with pytest.raises(StreamhikError, match=cause):
            write(path, overwrite=overwrite)
    assert (tmp_path / "data.svm").read_bytes() == b"1 1:1"


@pytest.mark.parametrize("remote", [False, True])
def test_an_interrupted_write_keeps_the_old_archive(request, tmp_path, remote):
    def arrays():
        yield "first", np.zeros(3_000_000)
        raise KeyboardInterrupt

    path = write(f"{request.getfixturevalue('s3') if remote else tmp_path}/model")
    with pytest.raises(KeyboardInterrupt):
        write_archive(path, "model", 1, {}, arrays(), overwrite=True)
    check(path)
    assert names_in(tmp_path) == ([] if remote else ["model"])


def test_the_first_of_two_writers_keeps_the_path(tmp_path):
    with (
        pytest.raises(StreamhikError, match="already exists"),
        atomic_file(tmp_path / "a", overwrite=False),
    ):
        saved(tmp_path / "a", b"first")
    assert (tmp_path / "a").read_bytes() == b"first"


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to(saved(tmp_path / "real", b"old"))
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        with atomic_file(tmp_path / name) as file:
            file.write(b"new")
    assert (tmp_path / "real").read_bytes() == os.read(reader, 9) == b"new"
    os.close(reader)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_compressed_member_is_refused_before_it_is_read(tmp_path, method):
    with zipfile.ZipFile(write(tmp_path / "a"), "a", method) as archive:
        archive.writestr("large.npy", bytes(1 << 20))
    with pytest.raises(StreamhikError, match="members are compressed"):
        check(tmp_path / "a")
