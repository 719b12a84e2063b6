"""Finds the crosses in whose cells rows err alike.

A candidate is a chosen cross or a single column, with one more column. Its gain is the sum over its
cells of ((sum r)^2 - sum r^2) / (rows + 10), whose second term takes off what noise would gain.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamhik.features.crossing.cross import CELL_BITS, MOST_AXES, Axis, Cross, coarse
from streamhik.features.crossing.variables import Variables
from streamhik.runtime.compiler import compiled, u64, vector_add
from streamhik.runtime.threads import Threads

_PRIOR_ROWS = 10
_MOST_LANES = 16  # of the residuals, with the sum of their squares and a count
_PARENTS = 48  # of the chosen crosses, the latest that are extended
_A_SET = 2  # crosses of the same columns, in one round
_add4: Any = vector_add(4)

Grid = tuple[Axis, ...]


class Found(NamedTuple):
    gain: float
    grid: Grid
    cells: int  # that some row lies in


class Search:
    def __init__(
        self, variables: Variables, codes: np.ndarray, seed: int, threads: Threads, curves: bool
    ) -> None:
        """Take the codes of the rows with residuals. Without `curves`, every cross is a flag."""
        self._curves = curves
        self._variables, self._threads = variables, threads
        self._codes = np.ascontiguousarray(codes.T)
        self._rng = np.random.default_rng(seed)
        self._grids: list[Grid] = []

    def more(self, residuals: np.ndarray, count: int, room: int) -> tuple[list[Cross], int]:
        """Find up to `count` more crosses within `room` cells, and count their cells."""
        every = range(len(self._codes))
        axes = [self._coarse(v) for v in every]
        axes += [Axis(axis.variable) for axis in axes if axis.cuts is not None]
        bins = np.array([axis.bins(self._codes[axis.variable]) for axis in axes])
        parents = [*((self._coarse(v),) for v in every), *self._grids[-_PARENTS:]]
        parents += [(axis,) for axis in axes[len(every) :]]
        judge = partial(self._extensions, axes, bins, _in_lanes(residuals))
        found = [each for some in self._threads.map(judge, parents) for each in some]

        crosses, used, sets = list[Cross](), 0, dict[frozenset[int], int]()
        for _, grid, cells in sorted(found, reverse=True, key=lambda each: each.gain):
            columns = frozenset(axis.variable for axis in grid)
            if (
                sets.get(columns, 0) == _A_SET
                or used + cells > room
                or _is_among(grid, self._grids)
            ):
                continue
            sets[columns] = sets.get(columns, 0) + 1
            self._grids.append(grid)
            crosses.append(self._with_curve(grid))
            used += cells
            if len(crosses) == count:
                break
        return crosses, used

    def _coarse(self, variable: int) -> Axis:
        return coarse(self._variables, variable, self._rng.random() - 0.5)

    def _extensions(
        self, axes: list[Axis], bins: np.ndarray, lanes: np.ndarray, parent: Grid
    ) -> list[Found]:
        variables, rows = self._variables, len(lanes)
        cells = np.zeros(rows, np.int64)
        for axis in parent:
            cells = cells * axis.size(variables) + axis.bins(self._codes[axis.variable])
        size = math.prod(axis.size(variables) for axis in parent)
        distinct, cells = (
            np.unique(cells, return_inverse=True) if size > rows else (range(size), cells)
        )
        taken = {axis.variable for axis in parent}
        sums = np.empty((2 * rows, lanes.shape[1]), np.float32)
        found = []
        for axis, codes in zip(axes, bins, strict=True):
            grid, width = (*parent, axis), axis.size(variables)
            too_many = len(grid) > MOST_AXES + (self._curves and any(each.cuts for each in grid))
            if axis.variable in taken or too_many or (size * width) >> CELL_BITS:
                continue
            gain, used = _gain(cells, codes, width, lanes, sums[: len(distinct) * width])
            found.append(Found(gain, grid, used))
        return [each for each in found if each.gain > 0]

    def _with_curve(self, grid: Grid) -> Cross:
        """Make a cross of the grid, with one of its coarse numbers as the curve."""
        numbers = [axis for axis in grid if axis.cuts is not None]
        if not (numbers and self._curves):
            return Cross(grid)
        curve = numbers[self._rng.integers(len(numbers))]
        return Cross(tuple(axis for axis in grid if axis != curve), curve.variable)


def named_crosses(variables: Variables, columns: Sequence[int], curves: bool) -> list[Cross]:
    """Cross these columns. Each number in turn is the curve, over the others' quartiles."""
    axes = [coarse(variables, variable, 0) for variable in columns]
    numbers = [axis for axis in axes if curves and axis.cuts is not None]
    crosses = [Cross(tuple(a for a in axes if a != curve), curve.variable) for curve in numbers]
    return crosses or [Cross(tuple(axes))]


def _is_among(grid: Grid, grids: list[Grid]) -> bool:
    return any(set(grid) == set(other) for other in grids)


def _in_lanes(residuals: np.ndarray) -> np.ndarray:
    """Pad each row's residuals to whole vectors, which end in their squares' sum and a 1."""
    largest = np.argsort(-np.square(residuals).sum(axis=0))[: _MOST_LANES - 2]
    own = residuals[:, largest] / (np.abs(residuals).max() or 1)
    lanes = np.zeros((len(own), (len(largest) + 5) // 4 * 4), np.float32)
    lanes[:, : len(largest)] = own
    lanes[:, -2] = np.square(own).sum(axis=1)
    lanes[:, -1] = 1
    return lanes


@compiled
def _gain(
    cells: np.ndarray, codes: np.ndarray, width: int, lanes: np.ndarray, sums: np.ndarray
) -> tuple[float, int]:
    """Return a candidate's gain and its number of cells, which share the `sums` if need be."""
    count, size = u64(lanes.shape[1]), u64(len(sums))
    flat = sums.reshape(-1)
    for at in range(len(flat)):
        flat[at] = 0
    for i in range(len(cells)):
        cell = u64(cells[i] * width + codes[i])
        if cell >= size:
            cell = (cell * u64(0x9E3779B97F4A7C15) >> u64(32)) * size >> u64(32)
        for lane in range(lanes.shape[1] // 4):
            k = u64(4 * lane)
            _add4(sums, cell * count + k, lanes, u64(i) * count + k, np.float32(1))
    gain, used = 0.0, 0
    for at in range(len(sums)):
        if sums[at, -1]:
            squares = 0.0
            for lane in range(lanes.shape[1] - 2):
                squares += sums[at, lane] ** 2
            gain += (squares - sums[at, -2]) / (sums[at, -1] + _PRIOR_ROWS)
            used += 1
    return gain, used
