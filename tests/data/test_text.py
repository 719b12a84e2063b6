import bz2
import functools
import gzip
import http.server
import json
import lzma
import os
import subprocess
import sys
import tarfile
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from streamhik import StreamhikError, convert, export, write_store
from streamhik.data.libsvm import text as text_module
from streamhik.data.sources import as_source
from streamhik.files.archive import write_archive
from streamhik.files.compression import zstd
from tests.data.helpers import random_matrix, read, rows_of, sample_text, saved

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def test_reported_cases(shared_data, tmp_path):
    cases = json.loads((shared_data / "formats/cases.json").read_text())
    assert cases
    for number, case in enumerate(cases):
        path = saved(tmp_path / "case.svm", case["text"].encode())
        options = {"multilabel": case.get("multilabel", False)}
        if "error_line" in case:
            with pytest.raises(StreamhikError, match=f"case.svm, line {case['error_line']}: "):
                convert(path, tmp_path / "never", **options)
        else:
            rows = [{int(i): v for i, v in row.items()} for row in case["rows"]]
            store = convert(path, tmp_path / str(number), **options)
            assert read(store) == (rows, case["labels"]), case["name"]


def test_other_projects_files(shared_data, tmp_path):
    paths = [path for path in (shared_data / "formats").iterdir() if path.suffix != ".json"]
    assert paths
    for path in paths:
        multilabel = "multilabel" in path.name
        X, y = load_svmlight_file(path, zero_based=True, multilabel=multilabel)
        store = convert(path, tmp_path / path.name, multilabel=multilabel)
        assert store.shape == X.shape
        assert read(store) == (rows_of(X), [list(row) for row in y] if multilabel else y.tolist())


def spelled(rng):
    value = rng.normal() * 10.0 ** rng.choice([0, 0, -2, 3, rng.integers(-50, 37)])
    single = np.float32(value)
    midpoint = (Decimal(float(single)) + Decimal(float(np.nextafter(single, np.inf)))) / 2
    forms = [
        *(form % value for form in ("%g", "%.16g", "%.3f", "%+.8E", "%.25f", "%d", "%.0f.")),
        f"{value:.5f}".replace("0.", ".", 1),
        f"{midpoint:.{rng.integers(8, 120)}e}",
        rng.choice(["0", "-0.0", "1e-400", "0e999", "007", "16777217", "3.4028235e38", "1e-45"]),
    ]
    return forms[rng.integers(len(forms))]


@pytest.mark.parametrize(("seed", "suffix"), [(0, "svm"), (1, "svm"), (2, "gz")])
def test_agrees_with_scikit_learn_wherever_buffers_end(tmp_path, monkeypatch, seed, suffix):
    rng = np.random.default_rng(seed)
    lines = []
    for _ in range(300):
        ids = np.unique(rng.integers(0, 10 ** rng.integers(1, 10), rng.integers(12)))
        blank = rng.choice([" ", " ", "\t", "  "])
        label = rng.choice([repr(rng.normal()), "+1", "-1", "2.0", "1e30"])
        tokens = [label, *["qid:3"] * rng.integers(2), *(f"{i}:{spelled(rng)}" for i in ids)]
        lines.append(blank.join(tokens) + rng.choice(["\n", "\r\n", " \n", " # 1:2\n", "\n\n"]))
    content = "".join(lines).rstrip().encode()
    path = saved(tmp_path / f"a.{suffix}", COMPRESSORS.get(suffix, bytes)(content))
    X, y = load_svmlight_file(path, zero_based=True)
    for nnz, peek in [(1, 1), (3, 7), (50, 64), (1 << 20, 1 << 16)]:
        monkeypatch.setattr(text_module, "_PEEK_BYTES", peek)
        assert read(path, nnz=nnz) == (rows_of(X), y.tolist())


def test_decimals_round_as_python_rounds_them(tmp_path):
    rng = np.random.default_rng(0)
    singles = (rng.random(4000) * 10.0 ** rng.integers(-9, 2, 4000)).astype(np.float32)
    ties = (singles.astype(float) + np.nextafter(singles, np.inf)) / 2
    decimals = [f"{x:.{rng.integers(10, 24)}f}" for x in ties * rng.choice([-1, 1], 4000)]
    wholes = (rng.integers(1, 10 ** rng.integers(1, 9, 4000)) * rng.choice([-1, 1], 4000)).tolist()
    for words in decimals, wholes:
        row = " ".join(f"{n * 20011}:{word}" for n, word in enumerate(words))
        (found,), _ = read(saved(tmp_path / "a.svm", f"1 {row}".encode()))
        exact = words is wholes
        expected = [word if exact else np.float32(float(word)) for word in words]
        assert found == {n * 20011: value for n, value in enumerate(expected) if value}


def test_mutated_bytes_stay_in_bounds_and_follow_the_grammar(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("mutate.py")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 800 < int(result.stdout) < 7200  # both outcomes were common


def test_long_unsorted_rows(tmp_path):
    ids = np.random.default_rng(0).permutation(5000).tolist()
    path = saved(tmp_path / "a", ("1 " + " ".join(f"{i}:{i}" for i in ids)).encode())
    assert read(path) == ([{i: i for i in range(1, 5000)}], [1])


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("suffix", ["svm", "gz"])
@pytest.mark.parametrize("nnz", [5, 1 << 20])
def test_errors_name_the_first_bad_line(tmp_path, end, suffix, nnz):
    lines = [b"# title", b"", *sample_text(100).splitlines(), b"1 4:0 2:1 4:2", b"1 x"]
    path = saved(tmp_path / f"a.{suffix}", COMPRESSORS.get(suffix, bytes)(end.join(lines)))
    with pytest.raises(
        StreamhikError, match=f"a.{suffix}, line 103: the feature id 4 appears twice"
    ):
        read(path, nnz=nnz)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1 1:-inf", "'-inf' of feature 1 is not a finite"),
        (b"1 1:3.4028236e38", "too large for float32"),
        (b"1 1:1e999", "too large for float32"),
        (b"1 1:1_000", "'1_000' of feature 1 is not a number"),
        (b"1 1:2,5", "has a comma"),
        (b"1 1:", "'1:' is not an id:value pair"),
        (b"1 1.5:2", "id '1.5' is not a whole number"),
        (b"1 9223372036854775807:1", "past the limit"),
        (b"1 1:1 qid:3", "right after the label"),
        (b"9007199254740993 1:1", "too large to keep exactly"),
        (b"nan 1:1", "label 'nan' is not a finite"),
        (b"cat 1:1\n1 1:1\n2 1:1", "label 'cat' is not a number"),
        (b"1:1 2:1\n1 1:1", "label is missing"),
        (b"1,2 1:1", "multilabel=True"),
        (b"1,0.5,2", "not LIBSVM text"),
        (b"1 0.5 2", "not LIBSVM text"),
        ("1\xa01:1".encode(), r"character '\\xa0'"),
        ("1 1:1".encode("utf-16"), "UTF-16"),
        (gzip.compress(b"1 1:1", mtime=0), "gzip data"),
        pytest.param(tarfile.TarInfo("a.svm").tobuf(), "tar archive", id="tar"),
    ],
)
def test_errors_name_the_cause(tmp_path, content, cause):
    with pytest.raises(StreamhikError, match=f"line 1: .*{cause}"):
        read(saved(tmp_path / "a", content))


@pytest.mark.parametrize("suffix", ["svm", "gz"])
def test_line_limit(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text_module, "MAX_LINE_BYTES", 1000)
    content = COMPRESSORS.get(suffix, bytes)(b"1 1:1\n1" + b" " * 500_000)
    with pytest.raises(StreamhikError, match="line 2: the line is longer than the limit"):
        read(saved(tmp_path / f"a.{suffix}", content), nnz=100)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_whole_joined_cut_and_corrupt(tmp_path, suffix):
    plain, path = saved(tmp_path / "a", sample_text() * 2), tmp_path / f"a.{suffix}"
    packed = COMPRESSORS[suffix](sample_text())
    assert read(saved(path, packed * 2), nnz=300) == read(plain)
    source = as_source(path)
    assert sum(reader.size for reader in source.readers(300)) == source.size
    for length in (0, len(packed) // 2, len(packed) - 1):
        with pytest.raises(StreamhikError, match="cut off"):
            read(saved(path, packed[:length]))
    with pytest.raises(StreamhikError, match="damaged or not"):
        read(saved(path, sample_text()))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_later_stream_is_not_taken_for_the_end(tmp_path, suffix):
    write_store(tmp_path / "s", [(random_matrix(), np.zeros(200))])
    export(tmp_path / "s", path := tmp_path / f"a.{suffix}")
    packed = path.read_bytes()
    for at in (1, len(packed) // 2):
        damaged = packed[:at] + bytes([packed[at] ^ 1]) + packed[at + 1 :]
        with pytest.raises(StreamhikError, match="damaged or not"):
            read(saved(path, packed + damaged + packed))


def test_padding_between_xz_streams(tmp_path):
    packed = lzma.compress(b"1 1:1\n") + bytes(200_000)
    assert read(saved(tmp_path / "a.xz", packed * 3))[1] == [1, 1, 1]


def test_globs_and_lists_keep_their_order(tmp_path):
    paths = [saved(tmp_path / f"part-{n}", b"%d 1:1" % n) for n in (10, 2, 1)]
    assert read(tmp_path / "part-*")[1] == [1, 2, 10]
    assert read(paths)[1] == read(convert(iter(paths), tmp_path / "s"))[1] == [10, 2, 1]
    assert read(saved(tmp_path / "part-[1]", b"7 1:1"))[1] == [7]
    assert read(f"file://{paths[0]}")[1] == [10]


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=saved, args=(tmp_path / "pipe", sample_text()), daemon=True)
    writer.start()
    assert read(tmp_path / "pipe", nnz=100) == read(saved(tmp_path / "a", sample_text()))


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_standard_input(cli, tmp_path, name):
    result = cli("convert", name, tmp_path / "s", "--json", input="1 3:2\n-1 1:1 2:1\n")
    assert json.loads(result.stdout) == {"rows": 2, "features": 4, "nnz": 3}


def test_http(tmp_path):
    expected = read(saved(tmp_path / "a.svm", sample_text()))
    saved(tmp_path / "a.svm.bz2", bz2.compress(sample_text()))
    convert(tmp_path / "a.svm", tmp_path / "s.zarr")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for name in ("a.svm", "a.svm.bz2", "a.svm.bz2?download=1", "s.zarr"):
                assert read(f"http://127.0.0.1:{server.server_port}/{name}", nnz=100) == expected
            with pytest.raises(StreamhikError, match="404"):
                read(f"http://127.0.0.1:{server.server_port}/missing")
        finally:
            server.shutdown()


def test_what_is_not_data(tmp_path):
    write_archive(tmp_path / "m", "model", 1, {}, [], overwrite=False)
    saved(tmp_path / "empty", b"# nothing\n")
    saved(tmp_path / "csv", b"1,0,2\n")
    for name, cause in [
        ("m", "is a model, not data"),
        ("missing", "no such file"),
        ("missing*", "none matches"),
        ("empty", "no rows"),
        ("csv", "not LIBSVM text"),
        (".", "is a folder"),
    ]:
        with pytest.raises(StreamhikError, match=cause):
            convert(tmp_path / name, tmp_path / "s", multilabel=True)
