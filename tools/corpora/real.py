"""The real corpora as LIBSVM text, each built on first use."""

import gzip
import lzma
import tarfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numba import njit

import streamhik
from tools.corpora.cache import PUBLIC_DATA, cached, require_disk
from tools.corpora.svmtext import Rows, write_text

_LINUX_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
_FASHION = Path("/usr/share/datasets/fashion-mnist")
_PIECE, _SHORTEST_PIECE = 16 << 10, 1 << 10
_SHORTEST_LINE = 16
_PUBLIC_FILES = {
    "news20": "news20/{}.svm.xz",
    "scene15": "scene15/{}.svm.xz",
    "a9a": "uci/a9a-{}.svm.xz",
    "bibtex": "multilabel/bibtex-{}.svm.xz",
}
NAMES = ("trigram", "lines", "fashion", *_PUBLIC_FILES)


def corpus(name: str) -> tuple[Path, Path]:
    """The training and the test file of one of `NAMES`."""
    if name not in NAMES:
        raise SystemExit(f"no corpus is named {name}; choose from {', '.join(NAMES)}")

    def part(split: str) -> Path:
        return cached(f"{name}.{split}.svm", lambda path: _build(name, split, path))

    return part("train"), part("test")


def repeated(name: str, copies: int) -> Path:
    """The training file of one of `NAMES`, `copies` times over."""
    once = corpus(name)[0]
    return cached(f"{name}{copies}.svm", lambda path: path.write_bytes(once.read_bytes() * copies))


def windows(stride: int = 1) -> Path:
    """A store of the trigram corpus's training files, in pieces that overlap by three quarters."""

    def blocks() -> Iterator[tuple[sp.csr_matrix, np.ndarray]]:
        rows = islice(_trigram_rows("train", _PIECE // 4), 0, None, stride)
        while batch := list(islice(rows, 1000)):
            _, ids, values, labels = zip(*batch, strict=True)
            parts = np.concatenate(values), np.concatenate(ids), np.cumsum([0, *map(len, ids)])
            yield sp.csr_matrix(parts, (len(batch), 1 + 2**24), np.float32), np.concatenate(labels)

    return cached(f"windows{stride}.zarr", lambda path: streamhik.write_store(path, blocks()))


def _build(name: str, split: str, path: Path) -> None:
    if name == "trigram":
        require_disk(2e9)
        write_text(path, _trigram_rows(split))
    elif name == "lines":
        require_disk(4e9)
        write_text(path, _line_rows(split))
    elif name == "fashion":
        write_text(path, _fashion_rows(split))
    else:
        source = PUBLIC_DATA / _PUBLIC_FILES[name].format(split)
        require(source, "set STREAMHIK_DATA to the folder of public data")
        path.write_bytes(lzma.decompress(source.read_bytes()))


def require(path: Path, advice: str) -> None:
    if not path.exists():
        raise SystemExit(f"{path} is missing; {advice}")


def c_files(split: str) -> Iterator[tuple[np.ndarray, int]]:
    """The bytes of each C file of Linux, and a label that says whether it is a driver."""
    require(_LINUX_SOURCE, "install Debian's linux-source-6.1")
    with tarfile.open(_LINUX_SOURCE, "r:xz") as archive:
        files = (member for member in archive if member.isfile() and member.name.endswith(".c"))
        for number, member in enumerate(files, 1):
            if (number % 5 == 0) == (split == "test"):
                source = np.frombuffer(archive.extractfile(member).read(), np.uint8)
                yield source, 1 if member.name.split("/")[1] == "drivers" else -1


def long_lines(source: np.ndarray) -> list[bytes]:
    lines = (line.strip(b" \t") for line in source.tobytes().split(b"\n"))
    return [line for line in lines if len(line) >= _SHORTEST_LINE]


def _trigram_rows(split: str, step: int = _PIECE) -> Iterator[Rows]:
    """A row is a piece of a C file, scaled to unit length."""
    counts = np.zeros(1 << 24, np.uint16)
    for source, label in c_files(split):
        for start in range(0, len(source) - _SHORTEST_PIECE + 1, step):
            trigrams = np.sort(_count_trigrams(source[start : start + _PIECE], counts))
            values = counts[trigrams].astype(np.float64)
            counts[trigrams] = 0
            values /= np.sqrt(np.square(values).sum())
            yield np.array([0, len(values)]), trigrams + 1, values, np.array([label])


def _line_rows(split: str) -> Iterator[Rows]:
    """A row is a line of a C file, as raw counts."""
    counts = np.zeros(1 << 24, np.uint16)
    for source, label in c_files(split):
        kept = long_lines(source)
        bounds = np.cumsum([0, *map(len, kept)])
        text = np.frombuffer(b"".join(kept), np.uint8)
        yield *_count_lines(text, bounds, counts), np.full(len(kept), label)


@njit(cache=True)
def _count_lines(text, bounds, counts):
    indptr = np.zeros(len(bounds), np.int64)
    ids, values = np.empty(len(text), np.int64), np.empty(len(text))
    for row in range(len(bounds) - 1):
        at = indptr[row]
        for trigram in np.sort(_count_trigrams(text[bounds[row] : bounds[row + 1]], counts)):
            ids[at], values[at] = trigram + 1, counts[trigram]
            counts[trigram] = 0
            at += 1
        indptr[row + 1] = at
    return indptr, ids[: indptr[-1]], values[: indptr[-1]]


@njit(cache=True)
def _count_trigrams(piece, counts):
    """Add to `counts`, and return the distinct trigrams."""
    distinct, found = np.empty(len(piece), np.int32), 0
    for at in range(len(piece) - 2):
        trigram = piece[at] * 65536 + piece[at + 1] * 256 + piece[at + 2]
        distinct[found] = trigram
        found += counts[trigram] == 0
        counts[trigram] += 1
    return distinct[:found]


def _fashion_rows(split: str) -> Iterator[Rows]:
    """Pixels scaled to [0, 1]."""
    require(_FASHION, "install Debian's dataset-fashion-mnist")

    def read(kind: str, header: int) -> np.ndarray:
        path = _FASHION / f"{'train' if split == 'train' else 't10k'}-{kind}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images, labels = read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)
    for start in range(0, len(labels), 1000):
        block = images[start : start + 1000]
        rows, columns = np.nonzero(block)
        indptr = np.searchsorted(rows, np.arange(len(block) + 1))
        yield indptr, columns + 1, block[rows, columns] / 255, labels[start : start + 1000]
