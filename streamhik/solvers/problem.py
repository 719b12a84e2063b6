"""One optimisation problem, and the loops over rows that every solver uses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows
from streamhik.features.packing import Unpacker, cells_of
from streamhik.runtime.compiler import aligned_zeros, compiled, inlined, prefetch, u64
from streamhik.solvers.certificate import relative_gap
from streamhik.solvers.spaces import AnyKernel

# What a problem keeps for each table and row, side by side so that a visit costs one cache miss.
# Those that change most often come first.
MARGIN = 0  # y times the score, less the target, as last seen
ALPHA = 1  # the dual variable
DIAGONAL = 2  # k(x, x) with the bias; 0 until it is needed
COST = 3  # y times C times the row's weight; 0 leaves the row out
TARGET = 4  # in regression, or less what an earlier model scores; otherwise absent
NO_LOSSES = np.empty(0)  # in place of an array for each row's loss
_AHEAD = 4


class ProblemSpec(NamedTuple):
    """Which rows a problem trains on, and which of them are positive. It can go to workers."""

    key: int  # its place among the problems of all folds; it also seeds the order of the rows
    number: int  # its place among those of one model
    positive: int | None  # the class of its positive rows; None in regression and Crammer-Singer
    fold: int | None = None  # whose rows it leaves out


@dataclass
class Problem:
    """A binary problem has one table, and Crammer-Singer one a class.

    Its state, a float32 (rows, tables, fields) array, lies with the rows.
    """

    spec: ProblemSpec
    tables: np.ndarray  # float32 (tables, size): the model
    loss: float = 0.0  # C times the summed loss
    alpha_sum: float = 0.0  # the dual objective without its norm
    primal: float = 0.0
    dual: float = 0.0
    converged: bool = False
    begun: bool = False  # whether some alpha may be other than 0
    swept_at: float = np.inf  # the C from which on the tables are known to fit the alphas
    method: str = ""
    sides: np.ndarray | None = None  # each table's sign, if all rows' scores share one
    momentum: np.ndarray | None = None  # acceleration's centre, and its last working tables

    @classmethod
    def zeros(cls, spec: ProblemSpec, tables: int, size: int) -> "Problem":
        return cls(spec, aligned_zeros((tables, size), np.float32))

    @property
    def key(self) -> int:
        return self.spec.key

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class SweepSettings(NamedTuple):
    """How a sweep goes."""

    slack: float  # it skips the rows that clear the margin by this much
    scale: float  # of the kernel: below 1 it damps the steps of the table
    seed: int


class Swept(NamedTuple):
    gap: float  # that the rows showed before their steps
    gain: float  # of the dual
    violation: float  # of a typical row that moved
    visited: int
    moved: int


def slack_after(violation: float) -> float:
    """A row is skipped when it clears the margin by one and a half typical violations."""
    return 1.5 * violation + 1e-6


@inlined
def sign(cost: float) -> float:
    return -1.0 if cost < 0 else 1.0


@inlined
def target_of(entry: np.ndarray) -> float:
    return np.float64(entry[TARGET]) if len(entry) > TARGET else 0.0


@inlined
def look_ahead(rows: Rows, states: np.ndarray, order: np.ndarray, turn: int) -> None:
    """Fetch what the coming turns will read, since a random order defeats the hardware's guess."""
    words, starts, numbers, last = rows.words, rows.starts, rows.numbers, len(order) - 1
    far, near = order[u64(min(turn + 2 * _AHEAD, last))], order[u64(min(turn + _AHEAD, last))]
    prefetch(starts, u64(far))
    prefetch(numbers, u64(far))
    prefetch(states, u64(states.shape[1] * states.shape[2]) * u64(numbers[near]))
    for line in range(4):
        prefetch(words, u64(starts[near] + 16 * line))


@inlined
def score(kernel: AnyKernel, cells: np.ndarray, table: np.ndarray) -> float:
    return kernel.dot(cells, table) + table[-1]


def measure_margins(rows: Rows, states: np.ndarray, tables: np.ndarray, kernel: AnyKernel) -> None:
    """Set every row's margins from frozen tables. A row that is left out gets its scores."""
    set_margins(rows, states, tables, kernel, Unpacker.of(rows))


def sum_alphas(
    rows: Rows,
    states: np.ndarray,
    sums: np.ndarray,
    kernel: AnyKernel,
    part: int = 0,
    parts: int = 1,
) -> None:
    """Add alpha * y to the cells of one of so many `parts` of the stripes."""
    _sum_alphas(rows, states, sums, kernel, Unpacker.of(rows, part, parts), part == 0)


@compiled
def set_margins(
    rows: Rows, states: np.ndarray, tables: np.ndarray, kernel: AnyKernel, room: Unpacker | None
) -> None:
    for table in range(len(tables)):
        for i in range(len(rows.starts)):
            entry = states[rows.numbers[i], table]
            scored = score(kernel, cells_of(rows, i, room), tables[table])
            entry[MARGIN] = sign(entry[COST]) * scored - target_of(entry)


@compiled
def _sum_alphas(
    rows: Rows,
    states: np.ndarray,
    sums: np.ndarray,
    kernel: AnyKernel,
    room: Unpacker | None,
    with_intercept: bool,
) -> None:
    for table in range(len(sums)):
        for i in range(len(rows.starts)):
            entry = states[rows.numbers[i], table]
            amount = sign(entry[COST]) * entry[ALPHA]
            if amount != 0:
                kernel.accumulate(cells_of(rows, i, room), sums[table], amount)
                if with_intercept:
                    sums[table, -1] += amount
