"""A pass of the accelerated method over one process's rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import slices
from streamhik.runtime.compiler import aligned_zeros
from streamhik.runtime.progress import Bar
from streamhik.runtime.threads import Pool
from streamhik.solvers.held import Batch, Fields, HeldRows
from streamhik.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    SweepSettings,
    measure_margins,
    sum_alphas,
)
from streamhik.solvers.reads import Totals
from streamhik.solvers.sharding import Sharding
from streamhik.solvers.spaces import Space
from streamhik.solvers.team import Team

_MERGED_AT_ONCE = 1 << 18  # entries


class PassStart(NamedTuple):
    """How one problem enters a pass."""

    tables: np.ndarray  # which the pass changes
    scored: np.ndarray | None  # the tables whose loss is wanted
    slack: float
    scale: float
    summing: bool  # whether the alphas are summed into cells, as a certificate needs
    first: bool  # whether the rows' diagonals are still to be found


class AveragedPass:
    """Sweeps fresh blocks, and averages the tables that the merges leave.

    The certificate's terms come from the same read.
    """

    def __init__(
        self,
        rows: HeldRows,
        space: Space,
        sharding: Sharding,
        starts: dict[int, PassStart],
        seed: list[int],
        merges: int,
        alone: bool = False,
    ) -> None:
        """A shard that is `alone` sweeps the tables themselves, and needs no copy."""
        self._rows, self._space, self._sharding, self.starts = rows, space, sharding, starts
        self._kernel = space.kernel_times(sharding.touching / sharding.damping)
        self._shards = rows.pages.memory_plan.shards
        self._seed = seed
        self._merges = merges
        self._merged = 0
        self._drawn = rows.pages.draw(np.random.default_rng(seed), self._shards * merges)
        self.totals: dict[int, Totals] = {}
        self.averages: dict[int, np.ndarray] = {}
        self.copies: dict[int, np.ndarray] = {}
        self._sums: dict[int, list[np.ndarray]] = {}  # of each shard's alphas
        count = 0 if alone else self._shards
        for key, start in starts.items():
            shape = start.tables.shape if start.summing else 0
            self._sums[key] = [np.zeros(shape) for _ in range(self._shards)]
            self.totals[key] = Totals(self._sums[key][0])
            self.averages[key] = aligned_zeros(start.tables.shape, np.float32)
            self.copies[key] = aligned_zeros((count, *start.tables.shape), np.float32)
            self.copies[key][:] = start.tables

    def run(self, bar: Bar) -> None:
        """Make the whole pass, when no other process has rows."""
        with Pool(self._rows.threads) as pool:
            for _ in self.sweeps(self._merges, pool, bar):
                self.merge(pool)
        for first, *others in self._sums.values():
            for sums in others:
                first += sums

    def sweeps(self, count: int, pool: Pool, bar: Bar) -> Iterator[None]:
        """Sweep on, and pause for each of so many merges."""
        between = len(self._drawn) // self._merges
        first = self._merged * between
        drawn = self._drawn[first : first + count * between]
        for blocks in self._rows.rounds(list(self.starts), pool, drawn, self._shards, self._fields):
            places = [(key, shard) for key in self.starts for shard in range(self._shards)]
            tasks = (partial(self._visit, key, n, blocks[n], first + n) for key, n in places)
            for (key, _), found in zip(places, pool.run(tasks), strict=True):
                self.totals[key].add(found)
            rows = sum(len(block.rows.starts) for block in blocks)
            bar.advance(rows, rows)
            first += self._shards
            if first % between == 0:
                yield

    def merge(self, pool: Pool) -> None:
        """Merge the shards' copies. In the average, the k-th merge counts k times."""
        self._merged += 1
        share = 2 / (self._merged + 1)
        merge = self._sharding.merge
        pool.run(
            partial(merge, start.tables, self.copies[key], self.averages[key], share, part)
            for key, start in self.starts.items()
            for part in slices(self._space.size, _MERGED_AT_ONCE)
        )

    @property
    def _fields(self) -> Fields:
        """A pass finds its own margins, and only one that may be the last must leave them."""
        last = any(start.summing for start in self.starts.values())
        first = any(start.first for start in self.starts.values())
        written = slice(MARGIN if last else ALPHA, COST if first else DIAGONAL)
        return Fields(slice(ALPHA, None), written)

    def _visit(self, key: int, shard: int, block: Batch, number: int) -> Totals:
        start, method = self.starts[key], self._rows.method
        rows, states = block.rows, block.states[key]
        found = Totals(np.empty(0))
        if start.scored is not None:
            measure_margins(rows, states, start.scored, self._space.kernel)
            found.loss = method.objective(rows.numbers, states)[0]
        seed = int(np.random.SeedSequence([*self._seed, key, number]).generate_state(1)[0])
        tables = self.copies[key][shard] if len(self.copies[key]) else start.tables
        step = SweepSettings(start.slack, start.scale, seed)
        swept = method.sweep(rows, states, tables, self._kernel, step, Team())
        if start.summing:
            sum_alphas(rows, states, self._sums[key][shard], self._space.kernel)
        found.alpha_sum = method.objective(rows.numbers, states)[1]
        found.seen = swept.gap
        found.moved = swept.moved
        found.violations = swept.violation**2 * swept.moved
        return found
