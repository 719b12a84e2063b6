"""The sum over features of a term, between every pair of rows or between listed pairs.

Each sum is taken in float64 and in the order of the features, and a zero adds nothing. So dense
and sparse rows give the same bits under any chunking, and equal rows are at distance exactly 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import njit, uint64

MINIMUM, PRODUCT, HARMONIC = 0, 1, 2  # min(a, b), a * b and 2ab / (a + b)

_STRIP = 64  # left rows whose float64 sums are alive at a time
_PANEL = 256  # right rows in a dense panel; 8 features of it stay in the L1 cache
_DEPTH = 8
# Above these densities, vector instructions over all the zeros beat skipping them.
_DENSE_ABOVE = {MINIMUM: 0.25, PRODUCT: 0.25, HARMONIC: 0.5}
_DENSE_PAIRS_ABOVE = 0.15

Rows = Any  # a NumPy matrix, or CSR with rising indices


def cross_sums(term: int, left: Rows, right: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the (left rows, right rows) sums strip by strip, in a buffer that is reused."""
    left, right = _alike(term, left, right, _DENSE_ABOVE[term])
    rows, columns = left.shape[0], right.shape[0]
    out = np.empty((_STRIP, columns))
    if sp.issparse(left):
        indptr, indices, data = _bare(left)
        index = _invert(*_bare(right))
    else:
        panels = _transposed_panels(right)
        strip = np.zeros((_STRIP, panels.shape[1]))
    for start in range(0, rows, _STRIP):
        count = min(_STRIP, rows - start)
        out.fill(0)
        if sp.issparse(left):
            _sparse_cross(term, indptr[start : start + count + 1], indices, data, *index, out)
        else:
            strip[:count, : left.shape[1]] = left[start : start + count]
            _dense_cross(term, strip, count, panels, out)
        yield slice(start, start + count), out[:count]


def pair_sums(term: int, left: Rows, right: Rows, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The sums between `left[i]` and `right[j]`."""
    left, right = _alike(term, left, right, _DENSE_PAIRS_ABOVE)
    i, j, out = i.astype(np.int64), j.astype(np.int64), np.empty(len(i))
    if sp.issparse(left):
        _sparse_pairs(term, *_bare(left), *_bare(right), i, j, out)
    else:
        dtype = np.result_type(left, right)
        left, right = (np.require(rows, dtype, "CW") for rows in (left, right))
        _dense_pairs(term, left, right, i, j, out)
    return out


def self_sums(term: int, rows: Rows) -> np.ndarray:
    each = np.arange(rows.shape[0])
    return pair_sums(term, rows, rows, each, each)


def _alike(term: int, left: Rows, right: Rows, dense_above: float) -> tuple[Rows, Rows]:
    """Both sides dense or both sparse, whichever is faster, and without negative values."""
    sides = (left, right)
    width = max(rows.shape[1] for rows in sides)
    density = [_count_nonzero(rows) / max(1, rows.shape[0] * width) for rows in sides]
    if min(density) > dense_above / 2 and density[0] * density[1] > dense_above**2:
        left, right = (_dense(rows, width) for rows in sides)
    else:
        left, right = (rows if sp.issparse(rows) else sp.csr_array(rows) for rows in sides)
    if term != PRODUCT and any(_values(rows).min(initial=0) < 0 for rows in (left, right)):
        return _split_signs(left), _split_signs(right)
    return left, right


def _values(rows: Rows) -> np.ndarray:
    return rows.data if sp.issparse(rows) else rows


def _count_nonzero(rows: Rows) -> int:
    return rows.nnz if sp.issparse(rows) else int(np.count_nonzero(rows != 0))


def _dense(rows: Rows, width: int) -> np.ndarray:
    rows = rows.toarray() if sp.issparse(rows) else rows
    return rows if rows.shape[1] == width else np.pad(rows, ((0, 0), (0, width - rows.shape[1])))


def _split_signs(rows: Rows) -> Rows:
    """Give each feature's negative values a feature of their own: unlike signs share nothing."""
    if sp.issparse(rows):
        ids = 2 * rows.indices.astype(np.int64) + (rows.data < 0)
        parts = (np.abs(rows.data), ids, rows.indptr)
        return sp.csr_array(parts, shape=(rows.shape[0], 2 * rows.shape[1]))
    return np.maximum(np.stack([rows, -rows], axis=2), 0).reshape(len(rows), -1)


def _bare(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return rows.indptr.astype(np.uint64), rows.indices.astype(np.uint64), rows.data.astype(float)


def _transposed_panels(rows: np.ndarray) -> np.ndarray:
    depth = -(-rows.shape[1] // _DEPTH) * _DEPTH
    panels = np.zeros((-(-len(rows) // _PANEL), depth, min(_PANEL, len(rows))))
    for panel, start in zip(panels, range(0, len(rows), _PANEL), strict=True):
        part = rows[start : start + _PANEL]
        panel[: part.shape[1], : len(part)] = part.T
    return panels


@njit(cache=True, nogil=True, error_model="numpy")
def _term(term: int, a: float, b: float) -> float:
    if term == MINIMUM:
        return a if a < b else b
    if term == PRODUCT:
        return a * b
    return 2 * (a * b) / (a + b + 1e-300)


@njit(cache=True, nogil=True, error_model="numpy")
def _dense_cross(term: int, left: Any, rows: int, panels: Any, out: Any) -> None:
    """Two left rows and four features at a time, against a vector of right rows."""
    for p in range(len(panels)):
        first = p * _PANEL
        width = uint64(min(_PANEL, out.shape[1] - first))
        for deep in range(0, panels.shape[1], _DEPTH):
            for i in range(0, rows, 2):
                upper, lower = out[i, first:], out[i + 1, first:]
                for k in range(deep, deep + _DEPTH, 4):
                    a = (left[i, k], left[i, k + 1], left[i, k + 2], left[i, k + 3])
                    b = (left[i + 1, k], left[i + 1, k + 1], left[i + 1, k + 2], left[i + 1, k + 3])
                    if a == b == (0.0, 0.0, 0.0, 0.0):
                        continue
                    # A constant term in each call takes its branches out of the vector loop.
                    if term == MINIMUM:
                        _add_four(MINIMUM, a, b, panels[p, k:], width, upper, lower)
                    elif term == PRODUCT:
                        _add_four(PRODUCT, a, b, panels[p, k:], width, upper, lower)
                    else:
                        _add_four(HARMONIC, a, b, panels[p, k:], width, upper, lower)


@njit(inline="always")
def _add_four(term: int, a: Any, b: Any, right: Any, width: int, upper: Any, lower: Any) -> None:
    for j in range(width):
        r0, r1, r2, r3 = right[0, j], right[1, j], right[2, j], right[3, j]
        u = upper[j] + _term(term, a[0], r0) + _term(term, a[1], r1)
        v = lower[j] + _term(term, b[0], r0) + _term(term, b[1], r1)
        upper[j] = u + _term(term, a[2], r2) + _term(term, a[3], r3)
        lower[j] = v + _term(term, b[2], r2) + _term(term, b[3], r3)


def _invert(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, ...]:
    """An inverted index in a hash table, so that its size does not depend on the largest id."""
    distinct = min(len(indices), int(indices.max(initial=0)) + 1)
    slots = 2 << distinct.bit_length()
    keys, starts = np.zeros(slots, np.uint64), np.zeros(slots + 2, np.uint64)
    rows, values = np.empty(len(data), np.uint32), np.empty(len(data))
    _fill_index(indptr, indices, data, keys, starts, rows, values)
    return keys, starts, rows, values


@njit(cache=True, nogil=True)
def _slot(keys: Any, feature: int) -> int:
    """Where `feature + 1` is or would go. An empty slot holds 0."""
    key, mask = feature + uint64(1), uint64(len(keys) - 1)
    slot = ((key * uint64(0x9E3779B97F4A7C15)) >> uint64(32)) & mask
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + uint64(1)) & mask
    return slot


@njit(cache=True, nogil=True)
def _fill_index(
    indptr: Any, indices: Any, data: Any, keys: Any, starts: Any, rows: Any, values: Any
) -> None:
    one = uint64(1)
    for feature in indices:
        slot = _slot(keys, feature)
        keys[slot] = feature + one
        starts[slot + uint64(2)] += one
    for s in range(2, len(starts)):
        starts[s] += starts[s - 1]
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            after = _slot(keys, indices[at]) + one
            rows[starts[after]], values[starts[after]] = row, data[at]
            starts[after] += one


@njit(cache=True, nogil=True, error_model="numpy")
def _sparse_cross(
    term: int,
    indptr: Any,
    indices: Any,
    data: Any,
    keys: Any,
    starts: Any,
    rows: Any,
    values: Any,
    out: Any,
) -> None:
    for i in range(len(indptr) - 1):
        sums = out[i]
        for at in range(indptr[i], indptr[i + 1]):
            slot, a = _slot(keys, indices[at]), data[at]
            for p in range(starts[slot], starts[slot + uint64(1)]):
                sums[rows[p]] += _term(term, a, values[p])


@njit(cache=True, nogil=True, error_model="numpy")
def _dense_pairs(term: int, left: Any, right: Any, i: Any, j: Any, out: Any) -> None:
    for p in range(len(out)):
        a, b, total = left[i[p]], right[j[p]], 0.0
        for k in range(uint64(len(a))):
            total += _term(term, np.float64(a[k]), np.float64(b[k]))
        out[p] = total


@njit(cache=True, nogil=True, error_model="numpy")
def _sparse_pairs(
    term: int,
    left_indptr: Any,
    left_ids: Any,
    left: Any,
    right_indptr: Any,
    right_ids: Any,
    right: Any,
    i: Any,
    j: Any,
    out: Any,
) -> None:
    for p in range(len(out)):
        a, a_end = left_indptr[i[p]], left_indptr[i[p] + 1]
        b, b_end = right_indptr[j[p]], right_indptr[j[p] + 1]
        total = 0.0
        while a < a_end and b < b_end:
            x, y = left_ids[a], right_ids[b]
            if x == y:
                total += _term(term, left[a], right[b])
            a += uint64(x <= y)
            b += uint64(y <= x)
        out[p] = total
