"""The three placements: local, by rows, and by problem.

The first two give one solver here a row set. The third sends a solver to each copy of the rows.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, TypeVar

from streamhik.data.blocks import slices
from streamhik.features.cells import Extent
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.worker_group import LocalGroup, WorkerGroup
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.row_set import Here, RowSet
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import table_bytes
from streamhik.training.placement.shard import Shard
from streamhik.training.placement.spread import Provider, Spread
from streamhik.training.problems import ProblemSet

R = TypeVar("R")
Attempt = Generator[R, None, Sequence[int] | None]  # yields results, and returns the keys left

RESULT_BYTES = 64 * MB  # a call holds its results until it ends


class Work(NamedTuple):
    """The problems to solve. It is sent to workers, so it holds none of the results."""

    keys: Sequence[int]
    solve: Callable[[ProblemSet, Solver, Sequence[int]], Attempt[object]]  # for some of the keys
    unit: int = 1  # consecutive keys that one process must solve
    fits: int = 1  # of each problem
    folds: int = 0
    result_bytes: int = 0  # of each problem
    checkpoint: Checkpoint | None = None


def row_set(
    providers: LocalGroup | WorkerGroup,
    extent: Extent,
    shape: tuple[int, int, int],
    budget: Budget,
    scratch: str | None,
) -> RowSet:
    """Local, or by rows. `shape` is the problems, the tables of each, and their size."""
    problems, tables, size = shape
    groups, runs = zip(*providers.each(_hold, lambda _: (problems,), keep="hold"), strict=True)
    if isinstance(providers, LocalGroup):
        return Here(providers.member.rows)
    group = min(*groups, budget.room_for(2 * table_bytes("dual", tables * size, True)))
    return Spread(providers, extent, tables, group, runs, (budget.limits.labels, scratch))


def solve_on(rows: RowSet, posed: ProblemSet, work: Work) -> Iterator[object]:
    """The keys that a lost worker leaves unfinished are tried again."""
    solver = Solver(rows, work.checkpoint, posed.targets.unit)
    keys: Sequence[int] | None = work.keys
    while keys:
        keys = yield from work.solve(posed, solver, keys)


def solve_by_problem(copies: WorkerGroup, work: Work) -> Iterator[object]:
    """Each shard has all rows, and solves some of the problems, in rounds."""
    units = [work.keys[part] for part in slices(len(work.keys), work.unit)]
    most = -(-len(units) // len(copies))  # for one shard
    problems = most * work.unit
    held = min(work.result_bytes * (problems - 1), RESULT_BYTES)
    copies.each(Shard.hold, lambda _: (problems, held), keep="hold")
    rounds = -(-len(work.keys) * work.result_bytes // (RESULT_BYTES * len(copies))) or 1
    with copies.stage("solve", len(work.keys)) as bar:
        for turn in evenly(units, min(rounds, most)):
            keys = [[key for unit in own for key in unit] for own in evenly(turn, len(copies))]
            given = [(work._replace(keys=own, checkpoint=None),) for own in keys]
            for results in copies.each(_solve_all, given.__getitem__):
                yield from results
            bar.advance(sum(map(len, keys)))


def evenly(items: Sequence[R], count: int) -> list[Sequence[R]]:
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


def _hold(provider: Provider, problems: int) -> tuple[int, list[slice]]:
    provider.hold(problems)
    return provider.rows.pages.memory_plan.group, provider.rows.pages.runs


def _solve_all(shard: Shard, work: Work) -> list[object]:
    return list(solve_on(Here(shard.rows), shard.posed, work))
