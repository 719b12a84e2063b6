"""Write LIBSVM text for the benchmarks, without the package that they measure."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numba import njit

Labels = np.ndarray | sp.csr_matrix  # one for each row, or a column for each label
Rows = tuple[np.ndarray, np.ndarray, np.ndarray, Labels]  # indptr, ids, values, labels

_BYTES_PER_ITEM = 48


def write_text(path: Path, blocks: Iterable[Rows], header: str = "") -> None:
    """Write whole-number labels, and values in (1e-12, 1e12) to six significant digits."""
    with open(path, "wb") as file:
        file.write(header.encode())
        for indptr, ids, values, y in blocks:
            if len(values) and not 1e-12 < values.min() <= values.max() < 1e12:
                raise ValueError(f"{path} has values that this writer cannot print")
            firsts, labels = (y.indptr, y.indices) if sp.issparse(y) else (np.arange(len(y) + 1), y)
            text = np.empty(_BYTES_PER_ITEM * (len(ids) + len(labels)) + len(firsts), np.uint8)
            whole = (a.astype(np.int64, copy=False) for a in (firsts, labels, indptr, ids))
            file.write(text[: _format(*whole, values.astype(np.float64), text)].data)


def rows_of(X, y: Labels, rows: int = 1000) -> Iterator[Rows]:
    """Cut a CSR matrix into blocks for `write_text`. Column 0 gets id 1."""
    for start in range(0, X.shape[0], rows):
        part = X[start : start + rows]
        yield part.indptr, part.indices + 1, part.data, y[start : start + rows]


@njit(cache=True)
def _format(firsts, labels, indptr, ids, values, text):
    at = 0
    for row in range(len(firsts) - 1):
        for item in range(firsts[row], firsts[row + 1]):
            if item > firsts[row]:
                text[at] = ord(",")
                at += 1
            if labels[item] < 0:
                text[at] = ord("-")
                at += 1
            at = _put_digits(abs(labels[item]), 1, text, at)
        for item in range(indptr[row], indptr[row + 1]):
            text[at] = ord(" ")
            at = _put_digits(ids[item], 1, text, at + 1)
            text[at] = ord(":")
            at = _put_value(values[item], text, at + 1)
        text[at] = ord("\n")
        at += 1
    return at


@njit(cache=True)
def _put_value(value, text, at):
    scale, places = 1, 0
    while value * scale < 1e5:
        scale, places = scale * 10, places + 1
    whole, fraction = divmod(int(value * scale + 0.5), scale)
    at = _put_digits(whole, 1, text, at)
    if fraction:
        while fraction % 10 == 0:
            fraction, places = fraction // 10, places - 1
        text[at] = ord(".")
        at = _put_digits(fraction, places, text, at + 1)
    return at


@njit(cache=True)
def _put_digits(number, width, text, at):
    while number >= 10**width:
        width += 1
    for place in range(width - 1, -1, -1):
        text[at + place] = ord("0") + number % 10
        number //= 10
    return at + width
