"""The sum over features of a term, between every pair of rows or between listed pairs.

Each sum is taken in float64 and in the order of the features, and a zero adds nothing. So dense
and sparse rows give the same bits under any chunking, and equal rows are at distance exactly 0.
Only listed pairs of dense rows are summed in vector lanes, which float32 almost never shows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from streamhik.data.matrix import is_sparse
from streamhik.data.views import FloatRows, dense
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.runtime.compiler import aligned_zeros, compiled, inlined, summing

MINIMUM, PRODUCT, HARMONIC = 0, 1, 2  # min(a, b), a * b and 2ab / (a + b)

_STRIP = 32  # left rows whose float64 sums are alive at a time
_TILE_ROWS, _LANES = 4, 8  # left and right rows of a dense tile
_TINY = 1e-300  # makes 0 / 0 come out as 0
# Above these densities, vector instructions over all the zeros beat skipping them.
_DENSE_ABOVE = {MINIMUM: 0.25, PRODUCT: 0.25, HARMONIC: 0.5}
_DENSE_PAIRS_ABOVE = 0.15

_Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and data


def cross_sums(term: int, left: FloatRows, right: FloatRows) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the (left rows, right rows) sums strip by strip, in a buffer that is reused."""
    left, right = _alike(term, left, right, _DENSE_ABOVE[term])
    rows, columns = left.shape[0], right.shape[0]
    out = np.empty((_STRIP, -(-columns // _LANES) * _LANES))
    if is_sparse(left):
        (indptr, indices, data), index = _inverted(left, right)
    else:
        panels = _transposed_panels(right)
        strip = np.zeros((_STRIP, panels.shape[1]))
    for start in range(0, rows, _STRIP):
        count = min(_STRIP, rows - start)
        if is_sparse(left):
            out.fill(0)
            offsets = indptr[start : start + count + 1]
            _sparse_cross(term, (offsets, indices, data), index, out)
        else:
            strip[:count] = left[start : start + count]
            _dense_cross(term, strip, count, panels, out)
        yield slice(start, start + count), out[:count, :columns]


def pair_sums(
    term: int, left: FloatRows, right: FloatRows, i: np.ndarray, j: np.ndarray, own: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Compute the sums between `left[i]` and `right[j]`, and if asked, both rows' `own` together.

    All are summed in one way, so equal rows have exactly half of their own in common.
    """
    left, right = _alike(term, left, right, _DENSE_PAIRS_ABOVE)
    if not is_sparse(left):
        dtype = np.result_type(left, right)
        left, right = (np.require(rows, dtype, ("C", "W")) for rows in (left, right))
    shared = _listed(term, left, right, i, j)
    if not own:
        return shared, None
    ours, theirs = (
        _listed(term, rows, rows, *[np.arange(rows.shape[0])] * 2) for rows in (left, right)
    )
    return shared, ours[i] + theirs[j]


def self_sums(term: int, rows: FloatRows) -> np.ndarray:
    """Compute each row's sum with itself, to the same bits as `cross_sums`."""
    values, out = np.abs(_values(rows), order="C").reshape(-1), np.empty(rows.shape[0])
    ends = rows.indptr if is_sparse(rows) else np.arange(len(out) + 1) * rows.shape[1]
    _own_sums(term, ends.astype(np.uint64), values, out)
    return out


def _listed(
    term: int, left: FloatRows, right: FloatRows, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    i, j, out = np.asarray(i, np.int64), np.asarray(j, np.int64), np.empty(len(i))
    if is_sparse(left):
        _sparse_pairs(term, _bare(left), _bare(right), i, j, out)
    else:
        _dense_pairs(term, left, right, i, j, out)
    return out


def _alike(
    term: int, left: FloatRows, right: FloatRows, dense_above: float
) -> tuple[FloatRows, FloatRows]:
    """Make both sides dense or both sparse, whichever is faster, and split negative values off."""
    sides = (left, right)
    width = max(rows.shape[1] for rows in sides)
    density = [_count_nonzero(rows) / max(1, rows.shape[0] * width) for rows in sides]
    if min(density) > dense_above / 2 and density[0] * density[1] > dense_above**2:
        left, right = (_dense(rows, width) for rows in sides)
    else:
        left, right = (rows if is_sparse(rows) else sp.csr_array(rows) for rows in sides)
    if term != PRODUCT and any(_values(rows).min(initial=0) < 0 for rows in (left, right)):
        return _split_signs(left), _split_signs(right)
    return left, right


def _values(rows: FloatRows) -> np.ndarray:
    return rows.data if is_sparse(rows) else rows


def _count_nonzero(rows: FloatRows) -> int:
    return rows.nnz if is_sparse(rows) else int(np.count_nonzero(rows != 0))


def _dense(rows: FloatRows, width: int) -> np.ndarray:
    rows = dense(rows)
    return rows if rows.shape[1] == width else np.pad(rows, ((0, 0), (0, width - rows.shape[1])))


def _split_signs(rows: FloatRows) -> FloatRows:
    """Give each feature's negative values a feature of their own: unlike signs share nothing."""
    if is_sparse(rows):
        ids = 2 * rows.indices.astype(np.int64) + (rows.data < 0)
        parts = (np.abs(rows.data), ids, rows.indptr)
        return sp.csr_array(parts, shape=(rows.shape[0], 2 * rows.shape[1]))
    return np.maximum(np.stack([rows, -rows], axis=2), 0).reshape(len(rows), -1)


def _bare(rows: sp.csr_array) -> _Csr:
    ids = np.require(rows.indices, requirements=("C", "W"))
    return rows.indptr.astype(np.uint64), ids, np.require(rows.data, requirements=("C", "W"))


def _transposed_panels(rows: np.ndarray) -> np.ndarray:
    """Rearrange rows as (panels, features, lanes), so a panel's feature is one cache line."""
    shape = (-(-len(rows) // _LANES), rows.shape[1], _LANES)
    panels = aligned_zeros(shape, float)
    whole = len(rows) // _LANES
    panels[:whole] = rows[: whole * _LANES].reshape(whole, _LANES, shape[1]).transpose(0, 2, 1)
    panels[whole:, :, : len(rows) % _LANES] = rows[whole * _LANES :].T
    return panels


@inlined
def _term(term: int, a: float, b: float) -> float:
    if term == MINIMUM:
        return a if a < b else b
    if term == PRODUCT:
        return a * b
    return 2 * (a * b) / (a + b + _TINY)


@cast(Any, intrinsic)(prefer_literal=True)
def _tile(typing: Any, term: Any, left: Any, panel: Any, out: Any, column: Any) -> Any:
    """Fill `out[:4, column:column + 8]` from four left rows and a panel, summing in registers.

    numba's own loops would store each sum after each feature. LLVM splits these portable vectors
    into whatever the processor has.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), _LANES)
        intp = partial(context.get_constant, types.intp)
        kinds = signature.args[1:4]
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(kinds, arguments[1:4], strict=True)
        ]

        def address(array: int, i: ir.Value, j: ir.Value, of: ir.Type = vector) -> ir.Value:
            item = cgutils.get_item_pointer(context, builder, kinds[array], arrays[array], [i, j])
            return builder.bitcast(item, of.as_pointer())

        def term_of(a: ir.Value, b: ir.Value) -> ir.Value:  # as `_term`, to the bit
            if term.literal_value == MINIMUM:
                return builder.select(builder.fcmp_ordered("<", a, b), a, b)
            if term.literal_value == PRODUCT:
                return builder.fmul(a, b)
            total = builder.fadd(builder.fadd(a, b), vector([_TINY] * _LANES))
            return builder.fdiv(builder.fmul(vector([2.0] * _LANES), builder.fmul(a, b)), total)

        first_lane = ir.VectorType(ir.IntType(32), _LANES)(None)
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_TILE_ROWS)]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as feature:
            b = builder.load(address(1, feature.index, intp(0)), align=8)
            for row, total in enumerate(totals):
                value = builder.load(address(0, intp(row), feature.index, ir.DoubleType()))
                a = builder.insert_element(vector(None), value, ir.IntType(32)(0))
                a = builder.shuffle_vector(a, a, first_lane)
                builder.store(builder.fadd(builder.load(total), term_of(a, b)), total)
        for row, total in enumerate(totals):
            builder.store(builder.load(total), address(2, intp(row), arguments[4]), align=8)

    return types.void(term, left, panel, out, types.intp), build


@compiled
def _dense_cross(
    term: int, left: np.ndarray, rows: int, panels: np.ndarray, out: np.ndarray
) -> None:
    for p in range(len(panels)):
        for i in range(0, rows, _TILE_ROWS):
            if term == MINIMUM:
                _tile(MINIMUM, left[i:], panels[p], out[i:], p * _LANES)
            elif term == PRODUCT:
                _tile(PRODUCT, left[i:], panels[p], out[i:], p * _LANES)
            else:
                _tile(HARMONIC, left[i:], panels[p], out[i:], p * _LANES)


def _inverted(left: sp.csr_array, right: sp.csr_array) -> tuple[_Csr, _Csr]:
    """Index `left` by row and `right` by feature, renumbered so no size depends on the ids.

    Number 0 stands for all the features that `right` lacks.
    """
    ids = [rows.indices.astype(np.int64) for rows in (left, right)]
    seen = Dictionary()
    seen.add(ids[1])
    numbers = Dictionary.of(seen.items()[0], np.arange(seen.size))
    ours, theirs = (numbers.get(each) - ABSENT for each in ids)
    index = sp.csr_array(
        (right.data, theirs, right.indptr), (right.shape[0], seen.size + 1)
    ).tocsc()
    return (
        (left.indptr.astype(np.uint64), ours.view(np.uint32), left.data.astype(float)),
        (index.indptr.astype(np.uint64), index.indices.astype(np.uint32), index.data.astype(float)),
    )


@compiled
def _sparse_cross(term: int, csr: _Csr, index: _Csr, out: np.ndarray) -> None:
    (indptr, indices, data), (starts, rows, values) = csr, index
    for i in range(len(indptr) - 1):
        sums = out[i]
        for at in range(indptr[i], indptr[i + 1]):
            feature, a = indices[at], data[at]
            for p in range(starts[feature], starts[feature + uint64(1)]):
                sums[rows[p]] += _term(term, a, values[p])


@compiled
def _own_sums(term: int, ends: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        total = 0.0
        for at in range(ends[row], ends[row + 1]):
            total += _term(term, np.float64(values[at]), np.float64(values[at]))
        out[row] = total


@summing
def _dense_sum(term: int, a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(uint64(len(a))):
        total += _term(term, np.float64(a[k]), np.float64(b[k]))
    return total


@compiled
def _dense_pairs(
    term: int, left: np.ndarray, right: np.ndarray, i: np.ndarray, j: np.ndarray, out: np.ndarray
) -> None:
    for p in range(len(out)):
        out[p] = _dense_sum(term, left[i[p]], right[j[p]])


@compiled
def _sparse_pairs(
    term: int, left_csr: _Csr, right_csr: _Csr, i: np.ndarray, j: np.ndarray, out: np.ndarray
) -> None:
    (left_indptr, left_ids, left), (right_indptr, right_ids, right) = left_csr, right_csr
    for p in range(len(out)):
        a, a_end = left_indptr[i[p]], left_indptr[i[p] + 1]
        b, b_end = right_indptr[j[p]], right_indptr[j[p] + 1]
        total = 0.0
        while a < a_end and b < b_end:
            x, y = left_ids[a], right_ids[b]
            if x == y:
                total += _term(term, np.float64(left[a]), np.float64(right[b]))
            a += uint64(x <= y)
            b += uint64(y <= x)
        out[p] = total
