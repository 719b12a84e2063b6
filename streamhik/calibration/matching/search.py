"""Finding float32 values among sorted knots, to count them or to map them.

A float's bits, read as an integer, keep its order. Their leading part indexes a table of first
guesses, and a few branchless halvings, interleaved over a batch of values, finish the search.
"""

import numpy as np
from numba import int64, uint64

from streamhik.runtime.compiler import compiled, inlined

_BATCH = 256

# The knots' keys, the knots before each cell, a key's shift to its cell, and the halvings needed.
_Guide = tuple[np.ndarray, np.ndarray, int, int]


def order_keys(values: np.ndarray) -> np.ndarray:
    """Return int64 keys that sort like the float32 `values`, with both zeros as 0."""
    bits = values.view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def from_order_keys(keys: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(keys).astype(np.int32).view(np.float32), keys, dtype=np.float32)


def count(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Count the values below knot 0, at it, between it and knot 1, ..., and above the last."""
    values = _flat(values)
    counts = np.zeros(2 * len(knots) + 2, np.int64)
    _count(values.view(np.int32), _guide(knots, len(values)), counts, *_work())
    return np.append(counts[0], counts[2:].reshape(-1, 2)[:, ::-1])


def interpolate(values: np.ndarray, knots: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Map `values` piecewise linearly. Piece 0 lies below knot 0, and piece k + 1 from knot k on.

    A piece is (its knot, the slope, the output just after the knot, the output at the knot).
    """
    flat = _flat(values)
    out = np.empty(len(flat), np.float32)
    _interpolate(flat.view(np.int32), flat, _guide(knots, len(flat)), pieces, out, *_work())
    return out.reshape(np.shape(values))


def _flat(values: np.ndarray) -> np.ndarray:
    return np.require(values, np.float32, ("C", "W")).reshape(-1)


def _work() -> tuple[np.ndarray, np.ndarray]:
    return np.empty(_BATCH, np.int32), np.empty(_BATCH, np.uint64)


def _guide(knots: np.ndarray, searches: int) -> _Guide:
    keys = order_keys(knots)
    cell_bits = min(16, (searches // 16 + 1).bit_length())  # a table is dearer than few searches
    shift = max(0, int(keys[-1] - keys[0]).bit_length() - cell_bits)
    in_cell = np.bincount((keys - keys[0]) >> shift)
    before_cell = (np.cumsum(in_cell) - in_cell).astype(np.uint32)
    halvings = int(in_cell.max()).bit_length()
    never = np.full(1 << halvings, np.iinfo(np.int32).max)
    padded = np.concatenate([never[:1], keys, never]).astype(np.int32)  # knot k is at k + 1
    return padded, before_cell, shift, halvings


@inlined
def _locate(bits: np.ndarray, guide: _Guide, keys: np.ndarray, found: np.ndarray) -> None:
    """Fill `found` with the number of knots at or below each value."""
    knots, before_cell, shift, halvings = guide
    size, lowest, last_cell = uint64(len(bits)), int64(knots[1]), len(before_cell) - 1
    for i in range(size):
        key = -(bits[i] & 0x7FFFFFFF) if bits[i] < 0 else int64(bits[i])
        keys[i] = min(key, 0x7F800000)  # not even NaN may pass the padding
    for i in range(size):
        found[i] = before_cell[uint64(min(max(keys[i] - lowest, 0) >> shift, last_cell))]
    for halving in range(halvings - 1, -1, -1):
        step = uint64(1 << halving)
        for i in range(size):
            passed = ~((int64(keys[i]) - knots[found[i] + step]) >> 63)  # a mask, not a branch
            found[i] += step & uint64(passed)


@compiled
def _count(
    bits: np.ndarray, guide: _Guide, counts: np.ndarray, keys: np.ndarray, found: np.ndarray
) -> None:
    knots = guide[0]
    for start in range(0, len(bits), _BATCH):
        batch = bits[start : start + _BATCH]
        _locate(batch, guide, keys, found)
        for i in range(uint64(len(batch))):
            counts[uint64(2) * found[i] + uint64(keys[i] == knots[found[i]])] += 1


@compiled
def _interpolate(
    bits: np.ndarray,
    values: np.ndarray,
    guide: _Guide,
    pieces: np.ndarray,
    out: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
) -> None:
    knots = guide[0]
    for start in range(0, len(bits), _BATCH):
        batch, mapped = values[start : start + _BATCH], out[start : start + _BATCH]
        _locate(bits[start : start + _BATCH], guide, keys, found)
        for i in range(uint64(len(batch))):
            piece = found[i]
            base = pieces[piece, uint64(2) + uint64(keys[i] == knots[piece])]
            mapped[i] = base + pieces[piece, 1] * (batch[i] - pieces[piece, 0])
