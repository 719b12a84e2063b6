"""Training on a Dask cluster: many problems are spread over it, and one problem's rows are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Reader, Source
from streamhik.runtime import progress, workers
from streamhik.svm.certificate import Certificate
from streamhik.svm.checkpoint import Checkpoint
from streamhik.svm.job import Job
from streamhik.svm.solvers import primal
from streamhik.svm.solvers.engine import Engine
from streamhik.svm.solvers.passes import Passes
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.streaming.plan import MB, Budget
from streamhik.svm.streaming.rows import Extent

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")
Work = Callable[[Job, Engine, Sequence[int]], R]
Reply = tuple[list[str], primal.Answer]  # the workers that answered, and their sum

_FAN_IN = 4
_RESULT_BYTES = 64 * MB  # a task holds its results until it ends
_SHARE_OF_LIMIT = 0.8  # Dask pauses a worker that uses more
_DASK_BYTES = 40 * MB


def spread(
    job: Job, work: Work[R], keys: Sequence[int], result_bytes: int, extra: int = 0
) -> Iterator[R]:
    """Yield `work` on each group of problems, in order. Each task encodes all rows for itself."""
    client = workers.cluster()
    if client is None or not keys:
        yield from job.in_groups(work, keys, extra)
        return
    slots = _slots(client)
    tasks = min(-(-len(keys) * result_bytes // (_RESULT_BYTES * slots)) * slots, len(keys))
    shares = [keys[i * len(keys) // tasks : (i + 1) * len(keys) // tasks] for i in range(tasks)]
    task = partial(_solve_share, job, work, result_bytes, extra)
    with progress.stage("solve", len(keys)) as bar:
        for share, results in zip(shares, workers.map_tasks(task, shares), strict=True):
            bar.advance(len(share))
            yield from results


def splits_rows(job: Job) -> bool:
    """Only a smooth binary problem has a data-parallel solver, and only a large one needs it."""
    smooth = job.options.loss == "squared_hinge" and not job.targets.joint
    return workers.cluster() is not None and job.targets.is_binary and smooth and len(job.parts) > 1


def solve_across_workers(job: Job, saved: Checkpoint | None) -> tuple[list[Problem], Certificate]:
    """Newton's method on the client, with each question answered by every worker's rows."""
    client = workers.cluster()
    assert client
    problems = [Problem.zeros(0, 1, 0, job.space.size)]
    if saved:
        saved.restore(problems[0])
    passes = Passes(problems, job.extent.rows, 0, lambda: saved.save(problems) if saved else None)
    shards = _Shards(client, job)
    try:
        primal.solve(problems, job.space, job.options, passes, shards.ask)
    finally:
        client.cancel(shards.futures)
    return problems, passes.report(job.C)


class _Shards:
    """The client's side: one `_Shard` for each of the cluster's threads."""

    def __init__(self, client: "Client", job: Job) -> None:
        self._client = client
        homes = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]
        shares = list(shares_of(job, min(len(homes), len(job.parts))))
        self._rows = job.extent.rows
        self._homes = homes[: len(shares)]
        self.futures = [
            workers.submit(client, _Shard, share, on=home)
            for home, share in zip(homes, shares, strict=False)
        ]
        self._iterate: tuple[int, Any] = (0, None)

    def ask(
        self, questions: dict[int, primal.Question], bar: progress.Bar
    ) -> dict[int, primal.Answer]:
        table, is_iterate = questions[0]
        shared = workers.share(self._client, table)
        if is_iterate:
            self._iterate = (self._iterate[0] + 1, shared)
        direction = None if is_iterate else shared
        asked = [
            workers.submit(self._client, _Shard.answer, shard, *self._iterate, direction, on=home)
            for home, shard in zip(self._homes, self.futures, strict=True)
        ]
        while len(asked) > 1:  # a fixed tree, for the same sum on every run
            groups = (asked[i : i + _FAN_IN] for i in range(0, len(asked), _FAN_IN))
            asked = [workers.submit(self._client, _merge, *group) for group in groups]
        self._homes, answer = asked[0].result()
        bar.advance(self._rows, self._rows)
        return {0: answer}


class _Shard:
    """A worker's rows. Only their recipe is pickled, so any worker can stand in for a lost one."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._held: tuple[Engine, Problem] | None = None
        self._step = 0

    def __reduce__(self) -> tuple[type, tuple[Job]]:
        return _Shard, (self._job,)

    def answer(self, step: int, iterate: np.ndarray, direction: np.ndarray | None) -> Reply:
        from distributed import get_worker

        if self._held is None:
            # Half the budget, to leave room for the rows of a worker that dies.
            job = _on_worker(self._job, 0, portion=0.5)
            self._held = job.engine(1), job.problem(0)
        if direction is not None and step != self._step:
            self._ask(iterate, True)
        self._step = step
        answer = self._ask(iterate, True) if direction is None else self._ask(direction, False)
        return [get_worker().address], answer._replace(sums=answer.sums.astype(np.float32))

    def _ask(self, table: np.ndarray, is_iterate: bool) -> primal.Answer:
        assert self._held
        engine, problem = self._held
        question = primal.Question(np.require(table, requirements="W"), is_iterate)
        with progress.stage("answer") as bar:
            return primal.answer(
                engine.deck, self._job.space, {0: problem.state}, {0: question}, bar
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


def shares_of(job: Job, count: int) -> Iterator[Job]:
    """The job cut into `count` jobs of consecutive rows."""
    sources = job.source.split(TASK_NNZ)
    before = list(accumulate((part.rows for part in job.parts), initial=0))
    for start, stop in pairwise(i * len(sources) // count for i in range(count + 1)):
        rows, nnz, longest = zip(*job.parts[start:stop], strict=True)
        extent = Extent(sum(rows), sum(nnz), max(longest))
        yield replace(
            job,
            source=_Chain(sources[start:stop]),
            parts=[extent],
            extent=extent,
            targets=job.targets.part(before[start], before[stop]),
        )


def _slots(client: "Client") -> int:
    return max(sum(client.nthreads().values()), 1)


def _solve_share(
    job: Job, work: Work[R], result_bytes: int, extra: int, keys: Sequence[int]
) -> list[R]:
    return list(_on_worker(job, result_bytes * (len(keys) - 1)).in_groups(work, keys, extra))


def _on_worker(job: Job, held: int, portion: float = 1.0) -> Job:
    """The job within the user's budget and within this thread's share of its worker's limit."""
    from distributed import get_worker

    worker = get_worker()
    memory = job.budget.total if job.budget.named else None
    if limit := worker.memory_manager.memory_limit:
        memory = min(int(_SHARE_OF_LIMIT * limit), memory or limit)
    try:
        budget = Budget(memory, _DASK_BYTES).share(portion / worker.state.nthreads).less(held)
    except ValueError as error:
        raise type(error)(f"worker {worker.address}: {error}") from None
    return replace(job, budget=budget)
