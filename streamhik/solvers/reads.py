"""Reads of a process's rows whose results add up over processes."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import aligned_zeros, compiled
from streamhik.runtime.progress import Bar
from streamhik.runtime.threads import Pool
from streamhik.solvers.held import Batch, HeldRows
from streamhik.solvers.problem import COST, MARGIN, Step, measure_margins, sum_alphas
from streamhik.solvers.spaces import Space

ByProblem = dict[int, np.ndarray]

_SNAPSHOTS = 32  # of the tables in a pass, for their average


@dataclass
class Totals:
    """What a read found for one problem."""

    sums: np.ndarray  # of alpha * y, in the shape of the tables
    average: np.ndarray  # of the tables, if the read swept
    loss: float = 0.0  # under the scored tables
    alpha_sum: float = 0.0
    seen: float = 0.0  # the gap that the rows showed before their steps
    violations: float = 0.0  # the sum of their squares
    moved: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, vars(self).values(), vars(other).values()))


def read_frozen(
    rows: HeldRows,
    space: Space,
    scored: dict[int, np.ndarray | None],
    bar: Bar,
    each: Callable[[Batch], None] = lambda block: None,
) -> dict[int, Totals]:
    """Sum each problem's alphas into cells, and find the loss of its `scored` tables, if any."""
    totals = {
        key: Totals(np.zeros((rows.targets.tables, space.size)), np.empty(0)) for key in scored
    }
    with Pool(rows.threads) as pool:
        for block in rows.read(list(scored), pool):
            count = len(block.rows.starts)
            step = max(-(-count // 4) if len(scored) == 1 else count, 1)
            parts = [block.rows.part(i, i + step) for i in range(0, count, step)]
            tasks = []
            for key, tables in scored.items():
                states = block.states[key]
                tasks.append(
                    partial(sum_alphas, block.rows, states, totals[key].sums, space.kernel)
                )
                if tables is not None:
                    tasks += [
                        partial(measure_margins, part, states, tables, space.kernel)
                        for part in parts
                    ]
            pool.run(tasks)
            for key, found in totals.items():
                loss, alpha_sum = rows.method.objective(block.rows.numbers, block.states[key])
                found.loss += loss
                found.alpha_sum += alpha_sum
            each(block)
            bar.advance(count, count)
    return totals


class PassStart(NamedTuple):
    """How one problem enters an averaged pass."""

    tables: np.ndarray  # which the pass changes
    scored: np.ndarray | None  # None while every margin is still 0
    slack: float
    scale: float
    summing: bool  # whether the alphas are summed into cells, as a certificate needs


class AveragedPass:
    """Sweeps fresh blocks and averages the tables. The certificate's terms come from the same read.

    While one thread sweeps a block, others score the next and sum the alphas of the last.
    """

    def __init__(
        self,
        rows: HeldRows,
        space: Space,
        starts: dict[int, PassStart],
        seed: list[int],
        parts: int = 1,
    ) -> None:
        self._rows, self._space, self._starts = rows, space, starts
        self._drawn = rows.pages.draw(np.random.default_rng(seed), parts)
        self._rngs = {key: np.random.default_rng([*seed, key]) for key in starts}
        self._part = len(self._drawn) // parts
        self._swept = 0
        self._weight = 0.0
        self.tables = {key: start.tables for key, start in starts.items()}
        self.totals = {
            key: Totals(
                np.zeros(tables.shape if starts[key].summing else 0),
                aligned_zeros(tables.shape, np.float32),
            )
            for key, tables in self.tables.items()
        }

    def run(self, bar: Bar) -> None:
        """The next part of the pass."""
        drawn = self._drawn[self._swept : self._swept + self._part]
        recent: deque[Batch] = deque(maxlen=3)
        with Pool(self._rows.threads) as pool:
            blocks = self._rows.blocks(list(self.tables), pool, [*drawn, None, None], held=3)
            for turn, block in enumerate(blocks):
                recent.appendleft(block)
                tasks = []
                if 0 < turn <= len(drawn):
                    share = self._next_share()
                    tasks += [partial(self._sweep, key, recent[1], share) for key in self.tables]
                tasks += [partial(self._score, key, block) for key in self.tables]
                tasks += [partial(self._sum, key, recent[2]) for key in self.tables if turn > 1]
                pool.run(tasks)
                bar.advance(len(block.rows.starts), len(block.rows.starts))

    def _next_share(self) -> float:
        """The weight in the average of the tables after the next block: the k-th counts k times."""
        self._swept += 1
        if (len(self._drawn) - self._swept) % -(-len(self._drawn) // _SNAPSHOTS):
            return 0.0
        self._weight += self._swept
        return self._swept / self._weight

    def _score(self, key: int, block: Batch) -> None:
        scored, states = self._starts[key].scored, block.states[key]
        if scored is not None:
            measure_margins(block.rows, states, scored, self._space.kernel)
        self.totals[key].loss += self._rows.method.objective(block.rows.numbers, states)[0]

    def _sweep(self, key: int, block: Batch, share: float) -> None:
        start, totals = self._starts[key], self.totals[key]
        step = Step(start.slack, start.scale, int(self._rngs[key].integers(2**63)))
        swept = self._rows.method.sweep(
            block.rows, block.states[key], self.tables[key], self._space.kernel, step
        )
        totals.seen += swept.gap
        totals.moved += swept.moved
        totals.violations += swept.violation**2 * swept.moved
        if share:
            _blend(totals.average.reshape(-1), self.tables[key].reshape(-1), np.float32(share))

    def _sum(self, key: int, block: Batch) -> None:
        totals, states = self.totals[key], block.states[key]
        if totals.sums.size:
            sum_alphas(block.rows, states, totals.sums, self._space.kernel)
        totals.alpha_sum += self._rows.method.objective(block.rows.numbers, states)[1]


@compiled
def _blend(average: np.ndarray, table: np.ndarray, share: np.float32) -> None:
    for j in range(len(average)):
        average[j] += share * (table[j] - average[j])


def shared_sides(rows: HeldRows, space: Space, tables: ByProblem) -> ByProblem | None:
    """The sign that each table gives to all rows. None, mostly after one block, if one has both."""
    signs = {key: np.zeros((2, len(each)), bool) for key, each in tables.items()}
    with Pool(rows.threads) as pool:
        for block in rows.blocks(list(tables), pool, rows.pages.draw(np.random.default_rng(0))):
            for key, seen in signs.items():
                measure_margins(block.rows, block.states[key], tables[key], space.kernel)
                entries = block.states[key][block.rows.numbers]
                positive = np.where(entries[..., COST] < 0, -1, 1) * entries[..., MARGIN] > 0
                seen |= positive.any(axis=0), (~positive).any(axis=0)
                if seen.all(axis=0).any():
                    return None
    return {key: np.where(seen[0], 1, -1) for key, seen in signs.items()}
