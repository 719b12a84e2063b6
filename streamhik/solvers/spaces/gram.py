"""A few rows, known by their kernel with each other. The methods are those of `levels`.

A row's one cell is its number, and the table holds every row's score. So a score is one load, and
an update adds a row of the matrix. That pays where many problems share the rows.
"""

from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Packing, Rows
from streamhik.features.ids import place
from streamhik.features.packing import cells_of
from streamhik.runtime.compiler import aligned_zeros, compiled, method, u64, vector_add
from streamhik.solvers.spaces.levels import LevelKernel, LevelSpace
from streamhik.solvers.spaces.table import padded

_LANES = 32  # rows whose kernel with another row is found at once
_SUMS = 4  # that take turns, so that the additions overlap
_add_lanes = vector_add(_LANES)


class GramKernel(NamedTuple):
    matrix: np.ndarray  # float32: a row for each row, in whole vectors
    bias2: float

    @method
    def dot(self, cells: np.ndarray, table: np.ndarray) -> float:
        return np.float64(table[cells[0]])

    @method
    def update(self, cells: np.ndarray, table: np.ndarray, delta: float) -> None:
        first = u64(cells[0]) * u64(self.matrix.shape[1])
        for j in range(u64(0), u64(self.matrix.shape[1]), u64(_LANES)):
            _add_lanes(table, j, self.matrix, first + j, np.float32(delta))

    @method
    def diagonal(self, cells: np.ndarray) -> float:
        return np.float64(self.matrix[cells[0], cells[0]])

    @method
    def fetch(self, cells: np.ndarray, table: np.ndarray) -> None:
        """Fetch nothing, since the whole table is in the cache."""


class GramSpace(NamedTuple):
    rows: Rows
    kernel: GramKernel

    @classmethod
    def of(cls, rows: Rows, space: LevelSpace) -> "GramSpace":
        """Compute the kernel of these plain rows."""
        count, width = len(rows.starts), len(space.matrix)
        matrix = aligned_zeros((count, -(-count // _LANES) * _LANES), np.float32)
        panel = aligned_zeros((_slots(rows.longest, space) * width, _LANES), np.float32)
        slots, hits = np.zeros(space.size // width, np.uint32), np.empty(rows.longest, np.uint32)
        sums = aligned_zeros((_SUMS, _LANES), np.float32)
        _fill(rows, space.kernel, width.bit_length() - 1, slots, panel, hits, sums, matrix)
        words = np.column_stack([np.ones(count, np.uint32), rows.numbers]).ravel()
        numbered = Rows(words, 2 * np.arange(count), rows.numbers, Packing(), 1)
        return cls(numbered, GramKernel(matrix, space.bias**2))

    @staticmethod
    def bytes_for(rows: Rows, space: LevelSpace) -> int:
        panel = _slots(rows.longest, space) * len(space.matrix) * _LANES
        return 4 * ((len(rows.starts) + _LANES) ** 2 + panel + space.size)

    @property
    def size(self) -> int:
        return padded(self.kernel.matrix.shape[1])


def _slots(longest: int, space: LevelSpace) -> int:
    return 1 + min(_LANES * longest, space.size // len(space.matrix))


@compiled
def _fill(
    rows: Rows,
    kernel: LevelKernel,
    shift: int,
    slots: np.ndarray,
    panel: np.ndarray,
    hits: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Lay the tables of a few rows side by side in the panel, and score all later rows by them."""
    count, width, bits = len(matrix), u64(len(kernel.matrix)), u64(shift)
    for first in range(0, count, _LANES):
        lanes, used = min(_LANES, count - first), u64(1)
        for lane in range(lanes):
            for cell in cells_of(rows, first + lane, None):
                at = place(cell, kernel.offset)
                if not slots[at >> bits]:
                    slots[at >> bits], used = used, used + u64(1)
                start, level = u64(slots[at >> bits]) << bits, at & width - u64(1)
                if at < u64(kernel.offset):
                    panel[start + level, lane] += kernel.flag
                else:
                    for other in range(width):
                        panel[start + other, lane] += kernel.matrix[level, other]
        for i in range(first, count):
            found = u64(0)
            for cell in cells_of(rows, i, None):
                at = place(cell, kernel.offset)
                hits[found] = u64(slots[at >> bits]) << bits | at & width - u64(1)
                found += u64(slots[at >> bits] != 0)
            for k in range(found):
                turn = (k & u64(_SUMS - 1)) * u64(_LANES)
                _add_lanes(sums, turn, panel, u64(hits[k]) * u64(_LANES), np.float32(1))
            for lane in range(_LANES):
                matrix[i, first + lane] = (
                    sums[0, lane] + sums[1, lane] + sums[2, lane] + sums[3, lane]
                )
                sums[0, lane] = sums[1, lane] = sums[2, lane] = sums[3, lane] = 0
            for lane in range(lanes):
                matrix[first + lane, i] = matrix[i, first + lane]
        for lane in range(lanes):
            for cell in cells_of(rows, first + lane, None):
                slots[place(cell, kernel.offset) >> bits] = 0
        for at in range(used << bits):
            for lane in range(_LANES):
                panel[at, lane] = 0
