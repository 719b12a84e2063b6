"""What solvers ask of the rows, whether one process holds them or several share them."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from streamhik.features.cells import Extent
from streamhik.runtime.progress import Bar
from streamhik.solvers.averaged_pass import AveragedPass, PassStart
from streamhik.solvers.held import HeldRows
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.reads import ByProblem, Totals, read_frozen
from streamhik.solvers.sharding import Sharding
from streamhik.solvers.spaces import Space

R = TypeVar("R")


class RowSet(Protocol):
    extent: Extent
    group: int  # how many problems may be open
    shards: int
    merges: int  # of their tables, in a pass
    working_rows: float  # how many a working set could hold

    @property
    def intact(self) -> bool:
        """False if some alphas have been reset since they were last opened or summed."""

    def open(self, begun: dict[ProblemSpec, bool], C: float) -> dict[int, np.ndarray]:
        """Set these problems' costs, and close all others, as `HeldRows.open` does."""

    def alphas(self, key: int) -> Iterator[np.ndarray]:
        """Yield a problem's alphas by row and table, in pieces, in the order of the input."""

    def set_alphas(self, key: int, alphas_of: Callable[[slice], np.ndarray]) -> None: ...

    def sum_alphas(self, space: Space, keys: list[int], bar: Bar) -> dict[int, Totals]: ...

    def averaged_pass(
        self, space: Space, starts: dict[int, PassStart], seed: list[int], bar: Bar
    ) -> tuple[ByProblem, dict[int, Totals]]:
        """The mean tables and the totals, if the rows stay intact. `starts` get the last tables."""

    def each(self, function: Callable[..., R], *arguments: object) -> list[R]:
        """Call `function(rows, *arguments)` in each process that holds rows."""


class Here:
    """The row set whose rows are all in this process."""

    intact = True

    def __init__(self, rows: HeldRows) -> None:
        memory_plan = rows.pages.memory_plan
        self.rows = rows
        self.extent = rows.pages.extent
        self.group = memory_plan.group
        self.shards = memory_plan.shards
        rounds = rows.pages.blocks(self.shards) // self.shards
        self.merges = -(-rounds // max(round(rounds / memory_plan.merges), 1))
        share = np.inf if memory_plan.resident else memory_plan.working_bytes / rows.pages.nbytes
        self.working_rows = share * self.extent.rows

    def open(self, begun: dict[ProblemSpec, bool], C: float) -> dict[int, np.ndarray]:
        return self.rows.open(begun, C)

    def alphas(self, key: int) -> Iterator[np.ndarray]:
        return (self.rows.column(key, run) for run in self.rows.pages.runs)

    def set_alphas(self, key: int, alphas_of: Callable[[slice], np.ndarray]) -> None:
        for run in self.rows.pages.runs:
            self.rows.set_alphas(key, run, alphas_of(run))

    def sum_alphas(self, space: Space, keys: list[int], bar: Bar) -> dict[int, Totals]:
        return read_frozen(self.rows, space, dict.fromkeys(keys), bar)

    def averaged_pass(
        self, space: Space, starts: dict[int, PassStart], seed: list[int], bar: Bar
    ) -> tuple[ByProblem, dict[int, Totals]]:
        sharding = Sharding.of(space, self.shards, self.merges)
        read = AveragedPass(self.rows, space, sharding, starts, seed, self.merges, self.shards == 1)
        read.run(bar)
        return read.averages, read.totals

    def each(self, function: Callable[..., R], *arguments: object) -> list[R]:
        return [function(self.rows, *arguments)]
