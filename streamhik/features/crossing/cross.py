"""A cross is a curve of one number for each cell of a grid over other columns, or else a flag."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamhik.features.crossing.variables import BINS, Variables

MOST_AXES = 4
COARSE = 4  # bins
CELL_BITS = 46
WHOLE, NONE = -2, -1  # in place of the cuts of an axis that has every code; and of a variable


class Axis(NamedTuple):
    variable: int
    cuts: tuple[int, ...] | None = None  # the codes that start a coarse bin; None keeps them all

    def size(self, variables: Variables) -> int:
        return int(variables.sizes[self.variable]) if self.cuts is None else len(self.cuts) + 1

    def bins(self, codes: np.ndarray) -> np.ndarray:
        if self.cuts is None:
            return codes
        return np.searchsorted(self.cuts, np.arange(BINS), "right").astype(np.uint16)[codes]


class Cross(NamedTuple):
    axes: tuple[Axis, ...]
    curve: int = NONE  # the variable

    @property
    def variables(self) -> tuple[int, ...]:
        return tuple(sorted({self.curve, *(axis.variable for axis in self.axes)} - {NONE}))

    def renumbered(self, kept: np.ndarray) -> "Cross":
        new = {old: n for n, old in enumerate(kept.tolist())} | {NONE: NONE}
        return Cross(
            tuple(a._replace(variable=new[a.variable]) for a in self.axes), new[self.curve]
        )


def coarse(variables: Variables, variable: int, shift: float) -> Axis:
    """Cut a number into bins of equal rank, shifted by up to half a bin. Others stay whole."""
    size = variables.sizes[variable]
    if variable >= len(variables.numbers) or size <= COARSE:
        return Axis(variable)
    cuts = variables.ranks[variable, :size].searchsorted((np.arange(1, COARSE) + shift) / COARSE)
    return Axis(variable, tuple(np.unique(np.clip(cuts, 1, size - 1)).tolist()))


def as_array(crosses: Sequence[Cross]) -> np.ndarray:
    """int64 (crosses, 1 + MOST_AXES, COARSE): the curve, then each axis's variable and cuts."""
    array = np.full((len(crosses), 1 + MOST_AXES, COARSE), NONE)
    for rows, cross in zip(array, crosses, strict=True):
        rows[0, 0] = cross.curve
        for row, (variable, cuts) in zip(rows[1:], cross.axes, strict=False):
            entries = [variable, *([WHOLE] if cuts is None else cuts)]
            row[: len(entries)] = entries
    return array


def of_array(array: np.ndarray) -> list[Cross]:
    def axis(variable: int, *cuts: int) -> Axis:
        return Axis(variable, None if cuts[0] == WHOLE else tuple(c for c in cuts if c != NONE))

    return [
        Cross(tuple(axis(*row) for row in rows if row[0] != NONE), curve[0])
        for curve, *rows in array.tolist()
    ]
