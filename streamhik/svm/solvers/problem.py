"""One optimisation problem, and the loops over rows that every solver uses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import (
    aligned_zeros,
    compiled,
    inlined,
    mix,
    prefetch,
    random_below,
    u64,
)
from streamhik.svm.certificate import relative_gap
from streamhik.svm.spaces import Kernel
from streamhik.svm.streaming.rows import Rows, cells_of

# What a problem keeps for each table and row, side by side so that a visit costs one cache miss.
ALPHA = 0  # the dual variable, never negative
MARGIN = 1  # y times the score, as last seen
COST = 2  # y times C times the row's weight; 0 leaves the row out
DIAGONAL = 3  # k(x, x) with the bias; 0 until it is needed
FIELDS = 4
_AHEAD = 4


@dataclass
class Problem:
    """A binary problem has one table, and Crammer-Singer one a class."""

    key: int  # its place among all problems; it also seeds the order of the rows
    state: np.ndarray  # float32 (tables, rows, FIELDS)
    tables: np.ndarray  # float32 (tables, size)
    loss: float = 0.0  # C times the summed loss
    alpha_sum: float = 0.0  # the dual objective without its norm
    primal: float = 0.0
    dual: float = 0.0
    converged: bool = False

    @classmethod
    def zeros(cls, key: int, tables: int, rows: int, size: int) -> "Problem":
        state = aligned_zeros((tables, rows, FIELDS), np.float32)
        return cls(key, state, aligned_zeros((tables, size), np.float32))

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class Swept(NamedTuple):
    gap: float  # that the rows showed before their steps
    gain: float  # of the dual
    violation: float  # of a typical row that moved
    visited: int


@inlined
def sign(cost: float) -> float:
    return -1.0 if cost < 0 else 1.0


@inlined
def shuffle(order: np.ndarray, count: int, seed: int) -> None:
    counter = mix(seed)
    for i in range(1, count):
        j = random_below(i + 1, counter + u64(i))
        order[i], order[j] = order[j], order[i]


@inlined
def look_ahead(rows: Rows, state: np.ndarray, order: np.ndarray, turn: int) -> None:
    """Fetch what the coming turns will read, since a random order defeats the hardware's guess."""
    (words, starts, numbers), last = rows, len(order) - 1
    far, near = order[u64(min(turn + 2 * _AHEAD, last))], order[u64(min(turn + _AHEAD, last))]
    prefetch(starts, u64(far))
    prefetch(numbers, u64(far))
    prefetch(state, u64(FIELDS) * u64(numbers[near]))
    for line in range(4):
        prefetch(words, u64(starts[near] + 16 * line))


@inlined
def state_ahead(numbers: np.ndarray, state: np.ndarray, i: int) -> None:
    prefetch(state, u64(FIELDS) * u64(numbers[u64(min(i + 4 * _AHEAD, len(numbers) - 1))]))


@compiled
def measure_margins(rows: Rows, state: np.ndarray, table: np.ndarray, kernel: Kernel) -> None:
    """Set every row's margin from a frozen table. A row that is left out gets its score."""
    for i in range(len(rows.starts)):
        state_ahead(rows.numbers, state, i)
        row = state[rows.numbers[i]]
        row[MARGIN] = sign(row[COST]) * kernel.score(cells_of(rows, i), table)


@compiled
def sum_alphas(rows: Rows, state: np.ndarray, sums: np.ndarray, kernel: Kernel) -> None:
    for i in range(len(rows.starts)):
        state_ahead(rows.numbers, state, i)
        row = state[rows.numbers[i]]
        if row[ALPHA] != 0:
            kernel.accumulate(cells_of(rows, i), sums, sign(row[COST]) * row[ALPHA])
