"""Where rows are encoded and solved: here, or spread over a cluster by problem or by row."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import cast

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Reader, Source, map_blocks
from streamhik.runtime import progress
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.svm.encoding.dictionary import Dictionary
from streamhik.svm.encoding.survey import dictionary_bytes
from streamhik.svm.goal import Work
from streamhik.svm.plan import Plan
from streamhik.svm.solvers import primal
from streamhik.svm.solvers.passes import Passes
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.solvers.solver import Solver
from streamhik.svm.streaming.allotment import allot, problem_bytes, reading
from streamhik.svm.streaming.recording import RecordedSource
from streamhik.svm.streaming.rows import Extent

Reply = tuple[list[str], primal.Answer]  # the workers that answered, and their sum

_FAN_IN = 4
_RESULT_BYTES = 64 * MB  # a task holds its results until it ends
_SHARE_OF_LIMIT = 0.8  # Dask pauses a worker that uses more
_DASK_BYTES = 40 * MB


@contextmanager
def encode(plan: Plan, work: Work, executor: Executor) -> Iterator[Iterator[object]]:
    """Put the encoded rows where they will be solved, and give each group's result in turn."""
    if not work.keys:
        yield iter(())
    elif isinstance(executor, Threads):
        with _solver(plan, work, executor) as solver:
            yield (work.solve(plan, solver, group) for group in solver.groups(work.keys))
    elif work.wants_tables and _splits_rows(plan):
        with closing(_Shards(executor, plan, work)) as shards:
            yield shards.solve()
    else:
        yield _by_problem(plan, work._replace(checkpoint=None), executor)


def _solver(plan: Plan, work: Work, threads: Threads) -> Solver:
    options, features = plan.options, plan.space.features
    budget = plan.budget.less(work.held_bytes)
    fixed = dictionary_bytes(features, options) + plan.targets.nbytes
    each = problem_bytes(options.solver, plan.targets.tables, plan.extent.rows, plan.space.size)
    allotment = allot(
        budget,
        plan.extent,
        fixed,
        each + work.extra_bytes,
        len(work.keys),
        Dictionary.bytes_for(features),
    )
    if isinstance(plan.source, RecordedSource):
        plan.source.expire()
    readers, nnz = reading(budget, threads)
    encoded = map_blocks(plan.encoder, plan.source, readers, "encode", nnz)
    solver = Solver(encoded, plan.extent, allotment, options, threads, work.checkpoint)
    plan.encoder.release()
    return solver


def _by_problem(plan: Plan, work: Work, cluster: Cluster) -> Iterator[object]:
    """Each task encodes all rows for itself."""
    keys, slots = work.keys, max(len(cluster.slots()), 1)
    tasks = min(-(-len(keys) * work.result_bytes // (_RESULT_BYTES * slots)) * slots, len(keys))
    shares = [keys[i * len(keys) // tasks : (i + 1) * len(keys) // tasks] for i in range(tasks)]
    with progress.stage("solve", len(keys)) as bar:
        for share, results in zip(
            shares, cluster.map(partial(_task, plan, work), shares), strict=True
        ):
            bar.advance(len(share))
            yield from results


def _task(plan: Plan, work: Work, keys: Sequence[int]) -> list[object]:
    plan = _on_worker(plan, work.result_bytes * (len(keys) - 1))
    with encode(plan, work._replace(keys=keys), ONE_THREAD) as results:
        return list(results)


def _splits_rows(plan: Plan) -> bool:
    """Only a smooth binary problem has a data-parallel solver, and only a large one needs it."""
    smooth = plan.options.loss == "squared_hinge" and not plan.targets.joint
    return plan.targets.is_binary and smooth and len(plan.parts) > 1


class _Shards:
    """The client's side: one `_Shard` for each of the cluster's threads."""

    def __init__(self, cluster: Cluster, plan: Plan, work: Work) -> None:
        self._cluster, self._plan, self._checkpoint = cluster, plan, work.checkpoint
        self._homes = cluster.slots()[: len(plan.parts)]
        self._futures = [
            cluster.submit(_Shard, share, work._replace(checkpoint=None), on=home)
            for home, share in zip(self._homes, _shares(plan, len(self._homes)), strict=True)
        ]
        self._iterate: tuple[int, object] = (0, None)

    def close(self) -> None:
        self._cluster.client.cancel(self._futures)

    def solve(self) -> Iterator[object]:
        """Newton's method on the client, with each question answered by every worker's rows."""
        plan = self._plan
        problems = [Problem.zeros(0, 1, 0, plan.space.size)]
        passes = Passes(problems, plan.extent.rows, 0, self._checkpoint)
        primal.solve(problems, plan.space, plan.options, passes, self.ask)
        yield problems, passes.certificate(plan.C)

    def ask(
        self, questions: dict[int, primal.Question], bar: progress.Bar
    ) -> dict[int, primal.Answer]:
        table, is_iterate = questions[0]
        shared = self._cluster.send(table)
        if is_iterate:
            self._iterate = (self._iterate[0] + 1, shared)
        direction = None if is_iterate else shared
        asked = [
            self._cluster.submit(_Shard.answer, shard, *self._iterate, direction, on=home)
            for home, shard in zip(self._homes, self._futures, strict=True)
        ]
        while len(asked) > 1:  # a fixed tree, for the same sum on every run
            groups = (asked[i : i + _FAN_IN] for i in range(0, len(asked), _FAN_IN))
            asked = [self._cluster.submit(_merge, *group) for group in groups]
        self._homes, answer = asked[0].result()
        bar.advance(self._plan.extent.rows, self._plan.extent.rows)
        return {0: answer}


class _Shard:
    """A worker's rows. Only their recipe is pickled, so any worker can stand in for a lost one."""

    def __init__(self, plan: Plan, work: Work) -> None:
        self._plan, self._work = plan, work
        self._held: tuple[Solver, Problem] | None = None
        self._step = 0

    def __reduce__(self) -> tuple[type, tuple[Plan, Work]]:
        return _Shard, (self._plan, self._work)

    def answer(self, step: int, iterate: np.ndarray, direction: np.ndarray | None) -> Reply:
        from distributed import get_worker

        if self._held is None:
            # Half the budget, to leave room for the rows of a worker that dies.
            plan = _on_worker(self._plan, 0, portion=0.5)
            self._held = _solver(plan, self._work, ONE_THREAD), plan.problem(0)
        if direction is not None and step != self._step:
            self._ask(iterate, True)
        self._step = step
        answer = self._ask(iterate, True) if direction is None else self._ask(direction, False)
        return [get_worker().address], answer._replace(sums=answer.sums.astype(np.float32))

    def _ask(self, table: np.ndarray, is_iterate: bool) -> primal.Answer:
        assert self._held
        solver, problem = self._held
        question = primal.Question(np.require(table, requirements="W"), is_iterate)
        with progress.stage("answer") as bar:
            return primal.answer(
                solver.dealt, self._plan.space, {0: problem.state}, ONE_THREAD, {0: question}, bar
            )[0]


def _merge(*replies: Reply) -> Reply:
    homes, answers = zip(*replies, strict=True)
    sums, loss, alpha_sum = map(sum, zip(*answers, strict=True))
    return list(chain(*homes)), primal.Answer(cast(np.ndarray, sums), loss, alpha_sum)


class _Chain:
    """Consecutive parts of a source, read as one."""

    rereadable, size = True, None

    def __init__(self, parts: list[Source]) -> None:
        self._parts, self.name, self.paths = parts, parts[0].name, parts[0].paths
        self.schema = parts[0].schema

    def readers(self, nnz: int) -> Iterator[Reader]:
        return chain.from_iterable(part.readers(nnz) for part in self._parts)

    def split(self, nnz: int) -> list[Source]:
        return self._parts


def _shares(plan: Plan, count: int) -> Iterator[Plan]:
    """The plan cut into `count` plans of consecutive rows."""
    sources = plan.source.split(TASK_NNZ)
    before = list(accumulate((part.rows for part in plan.parts), initial=0))
    for start, stop in pairwise(i * len(sources) // count for i in range(count + 1)):
        rows, nnz, longest = zip(*plan.parts[start:stop], strict=True)
        extent = Extent(sum(rows), sum(nnz), max(longest))
        yield replace(
            plan,
            source=_Chain(sources[start:stop]),
            parts=[extent],
            extent=extent,
            targets=plan.targets.part(before[start], before[stop]),
        )


def _on_worker(plan: Plan, held: int, portion: float = 1.0) -> Plan:
    """The plan within the user's budget and within this thread's share of its worker's limit."""
    from distributed import get_worker

    worker = get_worker()
    memory = plan.budget.total if plan.budget.named else None
    if limit := worker.memory_manager.memory_limit:
        memory = min(int(_SHARE_OF_LIMIT * limit), memory or limit)
    try:
        budget = Budget(memory, _DASK_BYTES).share(portion / worker.state.nthreads).less(held)
    except ValueError as error:
        raise type(error)(f"worker {worker.address}: {error}") from None
    return replace(plan, budget=budget)
