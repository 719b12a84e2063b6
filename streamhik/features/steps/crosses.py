"""Adds one feature to each row for each cross: the curve or the flag of the row's cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import column_of, is_hashed, is_numbered
from streamhik.features.crossing.cross import (
    CELL_BITS,
    COARSE,
    MOST_AXES,
    NONE,
    Cross,
    as_array,
    of_array,
)
from streamhik.features.crossing.variables import BINS, MOST_CATEGORIES, Variables
from streamhik.features.dictionary import counted
from streamhik.features.ids import Kind, kinds_of, maker_and_payload
from streamhik.features.steps import FitContext, Step
from streamhik.features.steps.codes import Codes
from streamhik.options import MAX_CROSSES
from streamhik.runtime.compiler import compiled, u64
from streamhik.runtime.errors import StreamhikError

# A curve's values, where a column's run over 1. Its start is what all rows of a cell share.
CURVE_START, CURVE_SPAN = 1 / 8, 7 / 8
_LEAST_ROWS = 8  # that have a number, for it to take part


class _Program(NamedTuple):
    """Each cross's axes, one after another."""

    ends: np.ndarray  # of each cross's axes
    variables: np.ndarray
    sizes: np.ndarray
    bins: np.ndarray  # (axes, BINS): each code's bin, if the axis is coarse; otherwise NONE
    firsts: np.ndarray  # the id of each cross's cell 0
    curves: np.ndarray  # each cross's variable, or NONE
    heights: np.ndarray  # (numbers, BINS): a curve's value at each code


@dataclass(frozen=True, eq=False)
class Crosses(Step):
    """It has no `fit`, since trials choose the crosses once the levels are known."""

    number = 90

    grids: np.ndarray  # as `as_array` gives them
    heights: np.ndarray  # (numbers, BINS): a curve's value at each code
    # The fields of `Variables`:
    numbers: np.ndarray
    edges: np.ndarray
    ranks: np.ndarray
    members: np.ndarray
    offsets: np.ndarray
    labels: np.ndarray
    gain: float | None = None  # the share of the held-out loss that they took off

    @classmethod
    def of(cls, variables: Variables, crosses: Sequence[Cross]) -> Self:
        used = np.unique([variable for cross in crosses for variable in cross.variables])
        own = variables.only(used)
        grids = as_array([cross.renumbered(used) for cross in crosses])
        heights = (CURVE_START + CURVE_SPAN * own.ranks).astype(np.float32)
        return cls(
            grids, heights, own.numbers, own.edges, own.ranks, own.members, own.offsets, own.labels
        )

    def updated(self, sample: Block, context: FitContext) -> Self:
        """New categories get cells of their own. That changes the old cells' ids: see `renamed`."""
        codes = next((step for step in context.steps if isinstance(step, Codes)), None)
        variables = self.variables.with_members(crossable(sample, codes, context.columns)[1])
        if any(prod(_shape(cross, variables)) >> CELL_BITS for cross in self.crosses):
            raise StreamhikError("a cross has no room for these rows' new categories; train afresh")
        return replace(self, members=variables.members, offsets=variables.offsets)

    def renamed(self, keys: np.ndarray, earlier: "Crosses") -> np.ndarray:
        """The keys of an earlier model, with the ids that its cells have in these grids."""
        keys, before, after = keys.copy(), earlier.variables, self.variables
        ours = np.flatnonzero((keys < 0) & (maker_and_payload(keys)[0] == self.number))
        numbers, cells = np.divmod(maker_and_payload(keys[ours])[1], 1 << CELL_BITS)
        for number, cross in enumerate(self.crosses):
            own = numbers == number
            codes = np.unravel_index(cells[own], _shape(cross, before))
            payloads = number << CELL_BITS | np.ravel_multi_index(codes, _shape(cross, after))
            keys[ours[own]] = self.ids(payloads, kinds_of(keys[ours[own]]))  # type: ignore[arg-type]
        return keys

    @property
    def added(self) -> int:
        return len(self.grids)

    @property
    def crosses(self) -> list[Cross]:
        return of_array(self.grids)

    @property
    def variables(self) -> Variables:
        return Variables(
            self.numbers, self.edges, self.ranks, self.members, self.offsets, self.labels
        )

    def __call__(self, block: Block) -> Block:
        variables, program = self.lookup
        indptr = block.indptr + self.added * np.arange(block.rows + 1)
        ids, data = np.empty(indptr[-1], np.int64), np.empty(indptr[-1], block.data.dtype)
        _cross(program, variables.codes(block), *block[:3], ids, data)
        return block._replace(indptr=indptr, indices=ids, data=data)

    def check(self) -> None:
        self.variables.check()
        count, numbers = len(self.variables.sizes), len(self.numbers)
        shaped = self.grids.shape[1:] == (1 + MOST_AXES, COARSE) and self.added <= MAX_CROSSES
        if not (shaped and self.heights.shape == self.ranks.shape):
            raise ValueError("the crosses have the wrong shape")
        for axes, curve in self.crosses:
            within = all(0 <= v < (count if cuts is None else numbers) for v, cuts in axes)
            if not (within and NONE <= curve < numbers):
                raise ValueError("a cross's column is out of range")

    def owners(self, payloads: np.ndarray) -> np.ndarray:
        """All crosses of the same columns are one term, which has the id of the first."""
        sets = [cross.variables for cross in self.crosses]
        firsts = np.array([sets.index(columns) for columns in sets])
        return self.ids(firsts[payloads >> CELL_BITS] << CELL_BITS)

    def name(self, payload: int, name_of: Callable[[int], str]) -> str:
        columns = self.crosses[payload >> CELL_BITS].variables
        return "*".join(self.column_name(variable, name_of) for variable in columns)

    def column_name(self, variable: int, name_of: Callable[[int], str]) -> str:
        if variable < len(self.numbers):
            return name_of(int(self.numbers[variable]))
        return self.variables.label(variable)

    @cached_property
    def lookup(self) -> tuple[Variables, _Program]:
        variables, crosses = self.variables, self.crosses
        variables.lookup  # noqa: B018
        axes = [axis for cross in crosses for axis in cross.axes]
        codes = np.arange(BINS)
        firsts = [
            self.ids(np.array(n << CELL_BITS), Kind.FLAG if cross.curve == NONE else Kind.WEIGHT)
            for n, cross in enumerate(crosses)
        ]
        return variables, _Program(
            np.cumsum([len(cross.axes) for cross in crosses]),
            np.array([axis.variable for axis in axes]),
            np.array([axis.size(variables) for axis in axes]),
            np.array(
                [np.full(BINS, NONE) if a.cuts is None else a.bins(codes) for a in axes], np.int8
            ),
            np.array(firsts),
            np.array([cross.curve for cross in crosses]),
            self.heights.astype(np.float32),
        )


def crossable(
    sample: Block, codes: Codes | None, columns: Columns | None, least_rows: int = _LEAST_ROWS
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The features that are numbers; and for each column of categories, its commonest ones."""
    ids, counts = counted(sample.indices)
    order = np.argsort(-counts, kind="stable")
    order = order[kinds_of(ids[order]) != Kind.WEIGHT]
    order = order[~columns.are_sparse(ids[order])] if columns else order
    ids, counts = ids[order], counts[order]
    owners = np.full(len(ids), -1)  # a category's column
    if columns:
        place = {name: at for at, name in enumerate(columns.names)}
        listed_in = [place[name] if name in columns.values else -1 for name, _ in columns.keys]
        small = is_numbered(ids)
        owners[small] = np.array(listed_in)[ids[small]]
        owners[is_hashed(ids)] = column_of(ids[is_hashed(ids)]) - 1
        if codes:
            makers, payloads = maker_and_payload(ids)
            own = (ids < 0) & (makers == Codes.number)
            coded = np.array([place[columns.keys[feature][0]] for feature in codes.features])
            owners[own] = coded[codes.columns_of(payloads[own])]
    names = columns.names if columns else ()
    categories = {
        names[column]: ids[(owners == column) & (counts > 1)][:MOST_CATEGORIES]
        for column in np.unique(owners[owners >= 0])
    }
    return ids[(owners < 0) & (counts >= least_rows)], categories


def _shape(cross: Cross, variables: Variables) -> list[int]:
    return [axis.size(variables) for axis in cross.axes]


@compiled
def _cross(
    program: _Program,
    codes: np.ndarray,
    indptr: np.ndarray,
    own_ids: np.ndarray,
    own_values: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> None:
    at = u64(0)
    for i in range(len(codes)):
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            ids[at] = own_ids[j]
            values[at] = own_values[j]
            at += u64(1)
        axis = u64(0)
        for cross in range(len(program.ends)):
            cell = 0
            while axis < program.ends[cross]:
                code = np.int64(codes[i, u64(program.variables[axis])])
                if program.bins[axis, 0] != NONE:
                    code = np.int64(program.bins[axis, u64(code)])
                cell = cell * program.sizes[axis] + code
                axis += u64(1)
            curve = program.curves[cross]
            ids[at] = program.firsts[cross] - (cell & (1 << CELL_BITS) - 1)
            values[at] = 1 if curve == NONE else program.heights[u64(curve), codes[i, u64(curve)]]
            at += u64(1)
