"""The three placements: local, by rows, and by problem.

The first two give one solver here a row set. The third sends a solver to each copy of the rows.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from streamhik.data.blocks import slices
from streamhik.features.cells import Extent
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.worker_group import LocalGroup, WorkerGroup
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.row_set import Here, RowSet
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import table_bytes
from streamhik.training.placement.shard import Shard
from streamhik.training.placement.spread import Provider, Spread
from streamhik.training.problems import ProblemSet

R = TypeVar("R")
# It yields results, and returns the problems that a lost worker has left unfinished.
Attempt = Generator[R, None, Sequence[ProblemSpec] | None]

RESULT_BYTES = 64 * MB  # a call holds its results until it ends


class Work(NamedTuple, Generic[R]):
    """The problems to solve. It is sent to workers, so it holds none of the results."""

    specs: Sequence[ProblemSpec]
    solve: Callable[[ProblemSet, Solver, Sequence[ProblemSpec]], Attempt[R]]  # for some of them
    unit: int = 1  # consecutive problems that one process must solve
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
    """Hold the rows here or on all workers. `shape` counts problems, their tables and entries."""
    problems, tables, size = shape
    groups, runs = zip(*providers.each(_hold, lambda _: (problems,), keep="hold"), strict=True)
    if isinstance(providers, LocalGroup):
        return Here(providers.member.rows)
    group = min(*groups, budget.room_for(2 * table_bytes("dual", tables * size, True)))
    return Spread(providers, extent, tables, group, runs, (budget.limits.labels, scratch))


def solve_on(rows: RowSet, posed: ProblemSet, work: Work[R]) -> Iterator[R]:
    """Solve the problems, and try again those that a lost worker leaves unfinished."""
    solver = Solver(rows, work.checkpoint, posed.targets.unit)
    specs: Sequence[ProblemSpec] | None = work.specs
    while specs:
        specs = yield from work.solve(posed, solver, specs)


def solve_by_problem(copies: WorkerGroup, work: Work[R]) -> Iterator[R]:
    """Each shard has all rows, and solves some of the problems, in rounds."""
    units = [work.specs[part] for part in slices(len(work.specs), work.unit)]
    most = -(-len(units) // len(copies))  # for one shard
    problems = most * work.unit
    held = min(work.result_bytes * (problems - 1), RESULT_BYTES)
    copies.each(Shard.hold, lambda _: (problems, held), keep="hold")
    rounds = -(-len(work.specs) * work.result_bytes // (RESULT_BYTES * len(copies))) or 1
    with copies.stage("solve", len(work.specs)) as bar:
        for turn in evenly(units, min(rounds, most)):
            specs = [[spec for unit in own for spec in unit] for own in evenly(turn, len(copies))]
            given = [(work._replace(specs=own, checkpoint=None),) for own in specs]
            for results in copies.each(_solve_all, given.__getitem__):
                yield from results
            bar.advance(sum(map(len, specs)))


def evenly(items: Sequence[R], count: int) -> list[Sequence[R]]:
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


def _hold(provider: Provider, problems: int) -> tuple[int, list[slice]]:
    provider.hold(problems)
    return provider.rows.pages.memory_plan.group, provider.rows.pages.runs


def _solve_all(shard: Shard, work: Work[R]) -> list[R]:
    return list(solve_on(Here(shard.rows), shard.posed, work))
