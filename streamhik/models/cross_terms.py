"""The crosses of one set of columns, as one term."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamhik.features.crossing.cross import CELL_BITS, NONE, Cross
from streamhik.features.crossing.variables import BINS
from streamhik.features.ids import FLAG, maker_and_payload
from streamhik.features.pipeline import Pipeline
from streamhik.features.steps.crosses import Crosses

_MOST_SHOWN = 20  # categories, the commonest
_DRAWS = 64

Lookup = Callable[[np.ndarray, np.ndarray], np.ndarray]  # gives the scores of keys at levels


class Dimension(NamedTuple):
    """A column of a cross, which gives each row a code."""

    name: str
    feature: int | None  # of a number, whose code is how many `edges` are at or below its value
    edges: np.ndarray  # rising, in the user's units
    members: np.ndarray  # of categories: a row with the k-th of these features has code k + 1

    @property
    def size(self) -> int:
        return len(self.edges) + len(self.members) + 1


class Grid(NamedTuple):
    """The scores of one cross. A row's index is the sum of its dimensions' `parts[d][code]`."""

    parts: list[np.ndarray]
    indices: np.ndarray  # rising; any other adds nothing
    scores: np.ndarray  # (indices, problems)


class CrossTerm(NamedTuple):
    feature: int
    name: str
    dimensions: list[Dimension]
    grids: list[Grid]  # whose scores add up

    def scores_at(self, *codes: np.ndarray) -> np.ndarray:
        """Look up the dimensions' codes, which are broadcast. The last axis is the problems."""
        total = np.zeros(1)
        for parts, indices, scores in self.grids:
            index = sum(part[code] for part, code in zip(parts, codes, strict=True))
            at = np.minimum(indices.searchsorted(index), len(indices) - 1)
            total = total + scores[at] * (indices[at] == index)[..., None]
        return total

    def pair(self) -> tuple[list[Dimension], np.ndarray]:
        """Return the first two dimensions and their scores, averaged over any other dimensions."""
        sizes = [min(d.size, _MOST_SHOWN if d.feature is None else BINS) for d in self.dimensions]
        rng = np.random.default_rng(0)
        others = [rng.integers(size, size=_DRAWS) for size in sizes[2:]]
        first, second, _ = np.ogrid[: sizes[0], : sizes[1], :1]
        return self.dimensions[:2], self.scores_at(first, second, *others).mean(axis=2)


def cross_term(
    feature: int, pipeline: Pipeline, lookup: Lookup, name_of: Callable[[int], str]
) -> CrossTerm:
    step = pipeline.step(Crosses)
    assert step
    payload = maker_and_payload(feature)[1]
    variables, columns = step.variables, step.crosses[payload >> CELL_BITS].variables
    dimensions = []
    for variable in columns:
        name = step.column_name(variable, name_of)
        if variable < len(variables.numbers):
            own = int(variables.numbers[variable])
            edges = pipeline.undone(own, variables.edges[variable, : variables.sizes[variable] - 1])
            dimensions.append(Dimension(name, own, edges, np.empty(0, np.int64)))
        else:
            dimensions.append(Dimension(name, None, np.empty(0), variables.members_of(variable)))
    grids = list(_grids(step, columns, pipeline, lookup))
    return CrossTerm(feature, step.name(payload, name_of), dimensions, grids)


def _grids(
    step: Crosses, columns: tuple[int, ...], pipeline: Pipeline, lookup: Lookup
) -> Iterator[Grid]:
    keys = pipeline.ids.keys
    keys = keys[(keys < 0) & (maker_and_payload(keys)[0] == Crosses.number)]
    numbers, cells = np.divmod(maker_and_payload(keys)[1], 1 << CELL_BITS)
    for number, cross in enumerate(step.crosses):
        if cross.variables != columns or number not in numbers:
            continue
        own = np.flatnonzero(numbers == number)
        own = own[np.argsort(cells[own])]
        heights = np.ones(1, np.float32)
        if cross.curve != NONE:
            heights = step.heights[cross.curve, : step.variables.sizes[cross.curve]]
        ids, values = np.repeat(keys[own], len(heights)), np.tile(heights, len(own))
        levels = np.full(len(ids), FLAG, np.int32)
        if pipeline.own and cross.curve != NONE:
            levels = pipeline.own.levels_of_weights(values)
        indices = (cells[own, None] * BINS + np.arange(len(heights))).ravel()
        yield Grid(_parts(step, cross), indices, lookup(ids, levels))


def _parts(step: Crosses, cross: Cross) -> list[np.ndarray]:
    variables, stride = step.variables, BINS
    parts = {variable: np.arange(variables.sizes[variable]) for variable in cross.variables}
    for axis in reversed(cross.axes):
        parts[axis.variable] = axis.bins(parts[axis.variable]).astype(np.int64) * stride
        stride *= axis.size(variables)
    return list(parts.values())
