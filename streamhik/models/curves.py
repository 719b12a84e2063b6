"""What a model keeps of solved tables: the rows of T that are large enough to matter."""

from typing import NamedTuple

import numpy as np

from streamhik.options import Options
from streamhik.runtime.compiler import compiled, inlined
from streamhik.solvers.spaces import LevelSpace

_LARGEST_BYTE = 127
_LOG_ODDS = 3  # times the scores of a hinge loss


class Pruning(NamedTuple):
    """A row of T is kept if the magnitude of some entry passes its bound."""

    bounds: np.ndarray  # float32 (2, width): for the rows of flags, and for the curves
    flag_rows: int

    @classmethod
    def of(cls, space: LevelSpace, options: Options) -> "Pruning":
        """The threshold is on a linear model's weight, were the rows of unit length."""
        threshold = (options.prune or 0) * (_LOG_ODDS if options.loss == "logistic" else 1)
        diagonals = np.array([np.full(len(space.matrix), space.flag), np.diag(space.matrix)])
        bounds = threshold * np.sqrt(diagonals / space.mean_diagonal)
        return cls(bounds.astype(np.float32), space.offset // len(space.matrix))


class Curves(NamedTuple):
    """The kept rows of some problems' tables, one problem after another."""

    problems: np.ndarray  # int32
    ends: np.ndarray  # int64: of each problem's rows
    rows: np.ndarray  # uint32
    values: np.ndarray  # (rows, levels): float32, or int8 once they are rounded
    scales: np.ndarray  # float32: for each problem, what a value of 1 stands for

    @classmethod
    def of(cls, problem: int, table: np.ndarray, pruning: Pruning | None = None) -> "Curves":
        """Without `pruning`, only rows of zeros are left out, and nothing is rounded."""
        exact = Pruning(np.zeros((2, table.shape[1]), np.float32), 0)
        rows = np.empty(len(table), np.uint32)
        rows = rows[: find_kept(table, pruning or exact, rows)].copy()
        parts = np.array([problem], np.int32), np.array([len(rows)]), rows, table[rows]
        curves = cls(*parts, np.ones(1, np.float32))
        return curves.rounded() if pruning else curves

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.values.nbytes

    def compact(self) -> "Curves":
        """Copy the arrays that are parts of larger ones."""
        return Curves(*(array if array.flags.owndata else array.copy() for array in self))

    def rounded(self) -> "Curves":
        """Round each value to a byte, which changes a score far less than pruning does."""
        values, scales = np.empty(self.values.shape, np.int8), np.empty_like(self.scales)
        _round(
            self.ends * self.values.shape[1], self.values.reshape(-1), values.reshape(-1), scales
        )
        return self._replace(values=values, scales=scales)


@compiled
def find_kept(table: np.ndarray, pruning: Pruning, rows: np.ndarray) -> int:
    """List the rows to keep, and return how many they are."""
    count = _find(table, 0, pruning.flag_rows, pruning.bounds[0], rows, 0)
    return _find(table, pruning.flag_rows, len(table), pruning.bounds[1], rows, count)


@inlined
def _find(
    table: np.ndarray, start: int, stop: int, bounds: np.ndarray, rows: np.ndarray, count: int
) -> int:
    for row in range(start, stop):
        kept = False
        for level in range(table.shape[1]):
            kept |= abs(table[row, level]) > bounds[level]
        rows[count] = row
        count += kept
    return count


@compiled
def _round(ends: np.ndarray, values: np.ndarray, out: np.ndarray, scales: np.ndarray) -> None:
    start = 0
    for number, end in enumerate(ends):
        own, rounded, peak = values[start:end], out[start:end], np.float32(0)
        for value in own:
            peak = max(peak, abs(value))
        scales[number] = peak / _LARGEST_BYTE if peak else 1
        for j in range(len(own)):
            rounded[j] = np.rint(own[j] / scales[number])
        start = end
