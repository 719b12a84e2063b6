"""The compiled printer against Python's own formatting."""

from importlib import import_module
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array

from streamhik import convert, export, write_store
from streamhik.data.blocks import Block
from streamhik.data.libsvm.printer import print_rows

ROUNDS_TWICE = 7.0385313e-26  # one digit fewer is enough for a float32, but not by way of float64


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(import_module("streamhik.data.export"), "_BLOCK_NNZ", 1)


def awkward_numbers(rng, dtype, count=4000):
    """Finite and never zero: any bits, any length of decimal, ties, and where formats change."""
    powers = np.concatenate([2.0 ** np.arange(-30, 60), 10.0 ** np.arange(-8, 20)]).astype(dtype)
    digits = rng.integers(1, 10 ** rng.integers(1, 18, count))
    kinds = [
        np.frombuffer(rng.bytes(8 * count), dtype),
        digits / 10.0 ** rng.integers(0, 21, count),
        rng.integers(1, 2**24, count) / 2.0 ** rng.integers(0, 12, count),
        10 ** rng.uniform(-5, 7, count),
        rng.integers(1, 300, count),
        powers,
        np.nextafter(powers, dtype(0)),
        np.nextafter(powers, dtype(np.inf)),
        [ROUNDS_TWICE, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal],
    ]
    numbers = np.concatenate([np.asarray(kind, dtype) for kind in kinds])
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    return rng.permutation(np.concatenate([numbers, -numbers]))


def random_offsets(rng, rows, total):
    return np.concatenate([[0], np.sort(rng.integers(0, total, rows - 1)), [total]])


def random_block(seed, id_type, multilabel):
    rng = np.random.default_rng(seed)
    values, labels = awkward_numbers(rng, np.float32), awkward_numbers(rng, np.float64)
    indptr = random_offsets(rng, len(labels), len(values))
    ids = rng.integers(0, np.iinfo(id_type).max - len(values), len(values))
    ids >>= rng.integers(0, np.iinfo(id_type).bits, len(values))
    ids = (np.sort(ids) + np.arange(len(values))).astype(id_type)
    label_indptr = random_offsets(rng, len(labels), len(labels)) if multilabel else None
    return Block(indptr, ids, values, labels, label_indptr)


def python_value(value):
    text = str(value)
    read = float(text) if 2**24 <= abs(value) <= 2**53 else np.float32(float(text))
    return (text if float(read) == float(value) else repr(float(value))).removesuffix(".0")


def python_lines(block):
    labels = [repr(label + 0).removesuffix(".0") for label in block.labels.tolist()]
    if block.label_indptr is not None:
        labels = [",".join(labels[a:b]) for a, b in pairwise(block.label_indptr)]
    pairs = [f" {i}:{python_value(v)}" for i, v in zip(block.indices, block.data, strict=True)]
    rows = zip(labels, pairwise(block.indptr), strict=True)
    return [(label + "".join(pairs[a:b]) or " 0:0") + "\n" for label, (a, b) in rows]


def printed_lines(block):
    return bytes(print_rows(block)).decode().splitlines(keepends=True)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("id_type", [np.int32, np.int64])
@pytest.mark.parametrize("multilabel", [False, True])
def test_rows_are_printed_as_python_would(seed, id_type, multilabel):
    block = random_block(seed, id_type, multilabel)
    assert printed_lines(block) == python_lines(block)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([-128, 0, 127], np.int8),
        np.array([-(2**53), 10**15 - 1, 10**15, 2**53]),
        np.array([0, 2**53], np.uint64),
        np.array([-0.0, 0.1], np.float16),
        np.array([-0.0, 0.1, 1e10], np.float32),
    ],
)
def test_labels_of_each_type(labels):
    indptr = np.zeros(len(labels) + 1, np.int64)
    block = Block(indptr, np.empty(0, np.int32), np.empty(0, np.float32), labels)
    assert printed_lines(block) == python_lines(block)


@pytest.mark.parametrize("multilabel", [False, True])
def test_text_converts_and_exports_back_to_itself(tmp_path, multilabel):
    block = random_block(2, np.int64, multilabel)
    if multilabel:  # a store keeps each row's labels once, in rising order
        labels = np.unique(block.labels)
        block = block._replace(labels=labels, label_indptr=block.label_indptr.clip(0, len(labels)))
    text = "".join(python_lines(block)).encode()
    (tmp_path / "a.svm").write_bytes(text)
    convert(tmp_path / "a.svm", tmp_path / "s", multilabel=multilabel)
    export(tmp_path / "s", tmp_path / "b.svm")
    assert (tmp_path / "b.svm").read_bytes().split(b"\n") == text.split(b"\n")


@pytest.mark.parametrize(
    ("rows", "labels", "text"),
    [
        ([[2, 0, 0], [3, 0, 0]], [[1], [1, 2]], b"1 0:2\n1,2 0:3 2:0\n"),
        ([[0, 0, 2], [3, 0, 0]], [[1], []], b"1 2:2\n 0:3\n"),
        ([[0, 0, 0], [0, 0, 0]], [[], []], b" 0:0\n 2:0\n"),
        ([[0, 0, 2], [0, 0, 0]], [[1], []], b"1 2:2\n 0:0\n"),
        ([[0, 0, 0], [0, 0, 0]], [[], [0]], b" 0:0\n0 2:0\n"),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_the_last_line_gives_the_width_if_no_id_does(tmp_path, rows, labels, text):
    export(write_store(tmp_path / "s", [(csr_array(rows), labels)]), tmp_path / "a.svm")
    assert (tmp_path / "a.svm").read_bytes() == text
