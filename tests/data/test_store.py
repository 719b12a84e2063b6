import json
import pickle
import shutil
import tracemalloc
from contextlib import suppress
from pathlib import Path

import anndata
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from streamhik import StreamhikError, convert, export, open_store, write_store
from streamhik.data.blocks import Block
from streamhik.data.store import layout
from streamhik.data.store.chunks import ArrayWriter, checksum_of, encode
from streamhik.data.store.writer import write_arrays
from streamhik.files.folders import Folder, published
from streamhik.runtime.threads import ONE_THREAD
from tests.data.helpers import contents, random_matrix, read, rows_of, sample_text, saved

pytestmark = [
    pytest.mark.usefixtures("small_chunks"),
    pytest.mark.filterwarnings("ignore:Transforming to str index"),
]

FIXTURES = Path(__file__).parent.parent / "fixtures"
X = random_matrix()
LABELS = {
    "floats": np.arange(200) % 3 - 0.5,
    "integers": np.arange(200) % 3,
    "booleans": np.arange(200) % 3 == 0,
    "strings": np.array(["zebra", "é", ""] * 67)[:200],
    "sets": [[], [], [0, 2], [1]] * 50,
    "sets of strings": [[], [], ["a", "b"], ["b"]] * 50,
    "none": None,
}


def in_blocks(y, step):
    return ((X[a : a + step], None if y is None else y[a : a + step]) for a in range(0, 200, step))


@pytest.fixture
def path(tmp_path):
    write_store(tmp_path / "s", [(X, LABELS["strings"])])
    return tmp_path / "s"


@pytest.mark.parametrize("kind", LABELS)
def test_round_trip_whatever_the_blocks(tmp_path, kind):
    y = LABELS[kind]
    store = write_store(tmp_path / "a", in_blocks(y, 2))
    write_store(tmp_path / "b", in_blocks(y, 200))
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert (store.shape, store.nnz) == (X.shape, X.nnz)
    assert read(store, nnz=70) == (rows_of(X), [] if y is None else list(y))
    if isinstance(y, np.ndarray):
        np.testing.assert_array_equal(store.labels, y, strict=True)
    else:
        assert store.labels == y
    store.verify()

    adata = anndata.read_zarr(tmp_path / "a")
    assert rows_of(adata.X) == rows_of(X)
    if isinstance(y, np.ndarray):
        assert adata.obs["label"].tolist() == y.tolist()
    elif y is not None:
        assert list(adata.uns["labels"]) == [label for row in y for label in row]
    lazy = anndata.io.sparse_dataset(zarr.open_group(tmp_path / "a", mode="r")["X"])
    assert rows_of(lazy[50:90]) == rows_of(X[50:90])


def test_slices_and_parts(path):
    store = open_store(path)
    for rows in (slice(None), slice(63, 65), slice(-3, None), slice(190, 999)):
        assert rows_of(store[rows]) == rows_of(X[rows])
    assert store[5:5].shape == (0, 50)
    with pytest.raises(StreamhikError, match="consecutive"):
        store[::2]
    parts = [pickle.loads(pickle.dumps(part)) for part in store.split(300)]
    assert [row for part in parts for row in read(part)[0]] == rows_of(X)


def test_late_wide_ids_and_labels_widen_the_store(tmp_path):
    wide = sp.csr_array(([2.0], [2**40], [0, 1]), (1, 2**40 + 1))
    store = write_store(tmp_path / "s", [(X, LABELS["integers"]), (wide, [0.5])])
    assert read(store) == ([*rows_of(X), {2**40: 2}], [*LABELS["integers"], 0.5])
    assert zarr.open_array(tmp_path / "s/X/indices", mode="r")[:].tolist() == [*X.indices, 2**40]


def test_dask_and_numpy_blocks(tmp_path):
    store = write_store(tmp_path / "s", [da.from_array(X.toarray(), chunks=30), X.toarray()])
    assert read(store) == (rows_of(X) * 2, [])


@pytest.mark.parametrize("second", [None, LABELS["strings"], LABELS["sets"]])
def test_blocks_must_agree_on_their_labels(tmp_path, second):
    with pytest.raises(StreamhikError, match="label"):
        write_store(tmp_path / "s", [(X, LABELS["floats"]), (X, second)])
    assert not list(tmp_path.iterdir())


def test_whole_labels_are_never_rounded(tmp_path):
    huge, rows = [2**60, 2**60 + 1], np.eye(2)
    assert write_store(tmp_path / "s", [(rows, huge)]).labels.tolist() == huge
    with pytest.raises(StreamhikError, match=r"past 2\^53"):
        export(tmp_path / "s", tmp_path / "a.svm")
    for ys in ([huge, [0.5, 1]], [[0.5, 1], huge], [huge, np.ones(2, np.uint64)], [[huge[1], 0.5]]):
        with pytest.raises(StreamhikError, match="would be rounded"):
            write_store(tmp_path / "t", [(rows, y) for y in ys])


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", np.longdouble])
def test_labels_of_any_numeric_type(tmp_path, dtype):
    export(write_store(tmp_path / "s", [(np.eye(2), np.array([3, 7], dtype))]), tmp_path / "a")
    assert (tmp_path / "a").read_text() == "3 0:1\n7 1:1\n"


def test_more_than_2_to_the_31_non_zeros(tmp_path, monkeypatch):
    """The real writer and reader, but the first 511 chunks of entries are not put on disk."""
    size, rows = 1 << 22, 515
    monkeypatch.setattr(layout, "ENTRY_CHUNK", size)
    ids, values = np.arange(size, dtype=np.int32), np.ones(size, np.float32)
    encoded = {layout.IDS: encode(ids, size), layout.DATA: encode(values, size)}
    real = ArrayWriter._write

    def write(self, index, chunk):
        if self._key in encoded and index < 511:
            return checksum_of(encoded[self._key])
        return real(self, index, chunk)

    monkeypatch.setattr(ArrayWriter, "_write", write)
    with published(tmp_path / "s", layout.STORE, False) as draft:
        blocks = (Block(np.array([0, size]), ids, values, np.array([row])) for row in range(rows))
        manifest = write_arrays(draft, blocks, ONE_THREAD)
        manifest.columns = size
        layout.write_documents(draft, manifest)
    store = open_store(tmp_path / "s")
    assert store.nnz == rows * size > 2**31
    block = list(store.readers(2 * size))[256].read()
    assert block.labels.tolist() == [512, 513] and block.indptr.tolist() == [0, size, 2 * size]
    np.testing.assert_array_equal(block.indices, np.tile(ids, 2))


def test_opening_and_reading_hold_no_array_of_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "ROW_CHUNK", 1 << 16)
    write_store(tmp_path / "s", [(sp.csr_array((4_000_000, 3)), np.zeros(4_000_000))])
    tracemalloc.start()
    rows = sum(reader.read().rows for reader in open_store(tmp_path / "s").readers(1 << 15))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 4_000_000 and peak < 10_000_000


def test_damage_to_any_file_is_found(path):
    rng = np.random.default_rng(0)
    for key, content in contents(path).items():
        flipped = bytearray(content)
        flipped[rng.integers(len(content))] ^= 1 << rng.integers(8)
        for damaged in (flipped, content[: len(content) // 2], None):
            (path / key).unlink() if damaged is None else saved(path / key, damaged)
            with pytest.raises(StreamhikError, match=key):
                open_store(path).verify()
            if "/c/" in key and "_index" not in key:
                with pytest.raises(StreamhikError, match=f"{key} (is missing|fails its checksum)"):
                    read(path)
            saved(path / key, content)


def test_no_flipped_bit_of_the_root_changes_the_rows(tmp_path):
    path = tmp_path / "s"
    expected = read(write_store(path, [(np.eye(3), [1, 2, 3])]))
    root = (path / "zarr.json").read_bytes()
    for at in range(len(root)):
        saved(path / "zarr.json", root[:at] + bytes([root[at] ^ 1]) + root[at + 1 :])
        with suppress(StreamhikError):
            assert read(path) == expected


def test_swapped_chunks_and_replaced_stores_are_refused(path):
    store = open_store(path)
    sent = pickle.dumps(store)
    write_store(path, [random_matrix(seed=1)], overwrite=True)
    with pytest.raises(StreamhikError, match="replaced"):
        store[:]
    with pytest.raises(StreamhikError, match="replaced"):
        pickle.loads(sent)
    shutil.copy(path / "X/data/c/0", path / "X/data/c/1")
    with pytest.raises(StreamhikError, match="X/data/c/1 belongs elsewhere"):
        read(path)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("X/indices", -1, "ids that are out of range"),
        ("X/indices", 50, "ids that are out of range"),
        ("X/indices", 0, "repeated or out of order"),
        ("X/indptr", 10**9, "offsets that are out of range"),
        ("X/indptr", -1, "offsets that are out of range"),
        ("X/data", np.nan, "NaN"),
        ("obs/label/codes", 3, "code is out of range"),
    ],
)
def test_wrong_contents_under_sound_checksums(path, key, value, cause):
    folder = Folder(str(path))
    manifest = layout.read_manifest(folder)
    values = zarr.open_array(path / key, mode="r")[: manifest.arrays[key].chunk]
    values[2] = value
    folder.write(f"{key}/c/0", encoded := encode(values, len(values)))
    manifest.arrays[key].checksums[0] = checksum_of(encoded)
    layout.write_documents(folder, manifest)
    with pytest.raises(StreamhikError, match=cause):
        read(path)


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 99}, "newer than"), ({"complete": False}, "unfinished")]
)
def test_newer_and_unfinished_stores(path, change, cause):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["streamhik"] |= change
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(StreamhikError, match=cause):
        open_store(path)


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(StreamhikError, match="no such store"):
        open_store(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_version_1_still_opens():
    store = open_store(FIXTURES / "store-v1.zarr")
    store.verify()
    assert read(store) == ([{0: 0.5, 3: -2}, {}, {2: 7}], ["spam", "ham", "spam"])


@pytest.mark.parametrize("suffix", ["svm", "gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("multilabel", [False, True])
def test_export_converts_back_to_the_same_store(tmp_path, suffix, multilabel):
    bits = np.random.default_rng(0).integers(0, 0x7F800000, 500, np.int32)
    awkward = " ".join(f"{i}:{v!r}" for i, v in enumerate(bits.view(np.float32).tolist()))
    last = b" 7:0" if multilabel else b"-3"
    text = sample_text(multilabel=multilabel) + b"0.1 %b 4294967299:0\n%b" % (
        awkward.encode(),
        last,
    )
    convert(saved(tmp_path / "a.svm", text), tmp_path / "a", multilabel=multilabel)
    export(tmp_path / "a", tmp_path / f"b.{suffix}")
    convert(tmp_path / f"b.{suffix}", tmp_path / "b", multilabel=multilabel)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_export_command(cli, tmp_path):
    write_store(tmp_path / "s", [(np.array([[0, 0.1], [0, 0], [3, 0]]), [1, -1, 2])])
    assert cli("export", tmp_path / "s", "-").stdout == "1 1:0.1\n-1\n2 0:3\n"


def test_export_refusals(path, tmp_path):
    with pytest.raises(StreamhikError, match="string labels"):
        export(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(StreamhikError, match="already exists"):
        export(path, saved(tmp_path / "out", b"mine"))
