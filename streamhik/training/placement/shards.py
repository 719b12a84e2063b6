"""A job's shards: a single one, a part of the rows for each worker, or all rows for each."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from operator import add, attrgetter, getitem
from typing import TypeVar

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Source, map_blocks
from streamhik.data.chain import Chain
from streamhik.features.usage import Usage
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.runtime.worker_group import LocalGroup, WorkerGroup
from streamhik.solvers.labels.annotations import (
    Annotations,
    Weights,
    checked_weights,
    of_labelled,
    slices,
)
from streamhik.solvers.labels.classes import require_classes
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import reading, table_bytes
from streamhik.training.census import Census
from streamhik.training.encoding import Encoding
from streamhik.training.placement.shard import Shard, Work
from streamhik.training.placement.spread import Spread
from streamhik.training.plan import Plan
from streamhik.training.prior import Start
from streamhik.training.sample import Sample

R = TypeVar("R")

# A pass over fewer non-zeros takes about a second, which is too little to share out.
SHARED_NNZ = 1 << 27
RESULT_BYTES = 64 * MB  # a call holds its results until it ends
SAMPLE_NNZ = 1 << 22
_HAND_WORDS = 1 << 24  # that a shard deals at a time


class Shards:
    def __init__(
        self, source: Source, options: Options, budget: Budget, executor: Executor
    ) -> None:
        self.source, self.budget, self.options = source, budget, options
        self._threads = executor.local
        budget.require()
        self._spread: Spread | None = None
        self._workers: WorkerGroup | LocalGroup
        if isinstance(executor, Threads):
            self._workers = LocalGroup(Shard(source, options, budget, executor))
            return
        self._cluster = executor
        executor.require_visible(source.paths)
        parts = source.split(TASK_NNZ)
        count = min(len(set(executor.slots())), len(parts), 4 * len(parts) * TASK_NNZ // SHARED_NNZ)
        if min(count, len(parts) * TASK_NNZ // SHARED_NNZ * 2) > 1 and options.solver != "primal":
            # Half the budget each, to leave room for the rows of a worker that dies.
            self._hire([Chain(piece) for piece in _evenly(parts, count)], portion=0.5)
        else:
            self._hire([source])

    def close(self) -> None:
        self._spread = None
        self._workers.close()

    def open(self) -> None:
        with self._stage("read"):
            self._workers.each(Shard.spool, lambda _: (), keep="spool")

    def usage(self) -> Usage:
        with self._stage("scale"):
            return Usage.merged(self._workers.each(Shard.usage, lambda _: ()))

    def sample(self) -> Sample:
        most = min(SAMPLE_NNZ, self.budget.limits.sample_nnz)
        if self.source.seekable:  # here, so that a cluster gets the plan of one machine
            return Shard(self.source, self.options, self.budget, self._threads).sample(most)
        each = most // len(self._workers)
        return Sample.joined(self._workers.each(Shard.sample, lambda _: (each,)))

    def encode(self, encoding: Encoding) -> Census:
        """A lone shard keeps its rows. Several wait until it is known who solves what."""
        paged = len(self._workers) == 1
        with self._stage("encode"):
            parts = self._workers.each(Shard.encode, lambda _: (encoding, paged), keep="encode")
        census = replace(reduce(add, parts), name=self.source.name)
        self._outlines, self._whole = [part.outline() for part in parts], census.outline()
        return census

    def annotate(self, sample_weight: Weights, start: Start) -> Targets:
        """Give the rows their labels and weights."""
        whole, options = self._whole, self.options
        if whole.unlabelled:
            count = f"{whole.unlabelled:,} of {whole.unlabelled + whole.extent.rows:,} rows"
            warnings.warn(f"{whole.name}: {count} have no label, and are left out", stacklevel=1)
        classes, unchecked = whole.classes, self.source.schema.multilabel or whole.regression
        if classes is not None and not whole.regression and any(x is not None for x in start):
            classes = start.all_classes(classes, whole.name)
            unchecked |= len(classes) > 1
        self._classes = require_classes(classes, whole.extent.rows, unchecked, whole.name)
        place = self.budget.limits.labels, options.scratch
        self._weights = checked_weights(sample_weight, whole.extent.rows + whole.unlabelled, *place)
        if whole.unlabelled and self._weights is not None:  # rare enough to cost another read
            threads, nnz = reading(self.budget, ONE_THREAD)
            gaps = map_blocks(attrgetter("rows", "unlabelled"), self.source, threads, "weigh", nnz)
            kept = of_labelled(self._weights, gaps)
            self._weights = checked_weights(kept, whole.extent.rows, *place)
        self._label()
        mass = (
            self._annotations(Annotations.mass, lambda _: ())
            if options.class_weight == "balanced" or options.regression
            else [0]
        )
        return Targets.of(
            self._classes, self.source.schema.multilabel, options, np.sum(mass, axis=0)
        )

    def fingerprint(self) -> str:
        """A digest of the rows, labels and weights."""
        data = hashlib.sha256(repr((self._whole.given, self._whole.digest)).encode())
        data.update(self._classes.tobytes())
        step = self.budget.limits.digest_rows
        parts = [
            (n, rows)
            for n, each in enumerate(self._outlines)
            for rows in slices(each.extent.rows, step)
        ]
        for n, rows in parts:
            data.update(
                self._workers.one(n, _on_annotations, Annotations.labels, rows).codes.tobytes()
            )
        indptr = np.zeros(1, np.int64)
        for n, rows in parts * self.source.schema.multilabel:
            indptr = (
                indptr[-1] + self._workers.one(n, _on_annotations, Annotations.labels, rows).indptr
            )
            data.update(indptr[(n, rows) != parts[0] :].tobytes())
        for rows in slices(self._whole.extent.rows if self._weights is not None else 0):
            assert self._weights is not None
            data.update(self._weights[rows].tobytes())
        return data.hexdigest()

    def place(self, plan: Plan, work: Work) -> None:
        """Settle who solves what, and bring the rows there."""
        if not work.keys:
            return
        workers, units = self._workers, len(work.keys) // work.unit
        spread = len(workers) > units and plan.extent.nnz >= SHARED_NNZ
        if isinstance(workers, WorkerGroup) and not spread:
            worthwhile = plan.extent.nnz * len(work.keys) * work.fits // SHARED_NNZ
            count = max(min(len(set(self._cluster.slots())), units, worthwhile), 1)
            if max(count, len(workers)) > 1:
                self._copy_to(count, plan)
        if work.folds:
            self._deal_folds(work.folds, spread)
        if plan.prior and isinstance(workers, WorkerGroup):
            self._cluster.require_visible(plan.prior.model.tables.paths)
        self._workers.each(Shard.learn, lambda _: (plan,), keep="plan")
        if isinstance(workers, WorkerGroup) and spread:
            with self._stage("deal"):
                workers.prepare("deal", partial(self._deal, workers))
        problems = len(work.keys) if spread else -(-units // len(self._workers)) * work.unit
        held = min(work.result_bytes * (problems - 1), RESULT_BYTES) * isinstance(
            workers, WorkerGroup
        )
        found = self._workers.each(Shard.hold, lambda _: (problems, held), keep="hold")
        if isinstance(workers, WorkerGroup) and spread:
            groups, runs = zip(*found, strict=True)
            each = 2 * table_bytes(plan.options.solver, plan.targets.tables * plan.space.size, True)
            group = min(*groups, self.budget.room_for(each))
            place = self.budget.limits.labels, plan.options.scratch
            self._spread = Spread(workers, plan.extent, plan.targets.tables, group, runs, place)

    def solve(self, plan: Plan, work: Work) -> Iterator[object]:
        """The results of `work`, as they come."""
        if self._spread:
            yield from work.solve(
                plan, Solver(self._spread, work.checkpoint, plan.targets.unit), work.keys
            )
        elif work.keys and isinstance(self._workers, LocalGroup):
            yield from self._workers.one(0, Shard.solve, work)
        elif work.keys:
            units, members = (
                [work.keys[part] for part in slices(len(work.keys), work.unit)],
                len(self._workers),
            )
            rounds = -(-len(work.keys) * work.result_bytes // (RESULT_BYTES * members)) or 1
            with self._stage("solve", len(work.keys)) as bar:
                for turn in _evenly(units, min(rounds, -(-len(units) // members))):
                    keys = [[key for unit in own for key in unit] for own in _evenly(turn, members)]
                    given = [(work._replace(keys=own, checkpoint=None),) for own in keys]
                    for results in self._workers.each(_solve_all, given.__getitem__):
                        yield from results
                    bar.advance(sum(map(len, keys)))

    def _hire(self, sources: Sequence[Source], portion: float = 1.0) -> None:
        """A lone shard gets as many threads as the cluster has on its machine."""
        hosts = Counter(worker.rpartition(":")[0] for worker in self._cluster.slots())
        rest = self.options, self.budget, portion, hosts if len(sources) == 1 else {}
        self._workers = WorkerGroup(
            self._cluster, _on_worker, lambda n: (sources[n], *rest), len(sources)
        )

    def _copy_to(self, count: int, plan: Plan) -> None:
        """Have `count` shards, of which each reads all rows."""
        self._workers.close()
        self._hire([self.source] * count)
        encoding = replace(plan.encoding, pipeline=plan.pipeline)
        with self._stage("encode"):
            self._workers.each(_encode_again, lambda _: (encoding,), keep="encode")
        self._outlines = [self._whole] * count
        self._label(copies=True)

    def _deal(self, workers: WorkerGroup, takers: Sequence[int]) -> None:
        """Every shard deals its rows, hand by hand, straight to these shards' workers."""
        everyone, size = range(len(workers)), min(self.budget.limits.sent_numbers, _HAND_WORDS)
        extents = [outline.extent for outline in self._outlines]
        firsts = list(accumulate((extent.rows for extent in extents), initial=0))
        workers.wait(
            [
                workers.start(n, Shard.start_dealing, firsts[n], len(workers), size, n in takers)
                for n in everyone
            ]
        )
        for _ in range(max(extent.words for extent in extents) // size + 1):
            dealt = [workers.start(n, Shard.deal) for n in everyone]
            hands = {m: [workers.beside(n, getitem, dealt[n], m) for n in everyone] for m in takers}
            workers.wait([workers.start(m, Shard.take, *hands[m]) for m in takers])

    def _label(self, copies: bool = False) -> None:
        outlines, weights = self._outlines, self._weights
        self._workers.each(Shard.label, lambda n: (outlines[n], self._classes), keep="label")
        if weights is None:
            return
        sizes = [each.extent.rows for each in outlines]
        firsts = list(accumulate((0 if copies else size for size in sizes), initial=0))

        def piece(rows: slice, n: int) -> tuple[int, np.ndarray]:
            start, stop = min(rows.start, sizes[n]), min(rows.stop, sizes[n])
            return start, weights[firsts[n] + start : firsts[n] + stop]

        for rows in slices(max(sizes), self.budget.limits.sent_numbers // len(sizes)):
            self._annotations(Annotations.weigh, partial(piece, rows), keep=rows.start)

    def _deal_folds(self, folds: int, spread: bool) -> None:
        """Shares of the rows deal twice, so that each goes on where the one before it ends."""
        before = np.zeros((len(self._workers) + 1, len(self._classes) + 1), np.int64)
        deal = partial(
            self._annotations,
            Annotations.deal_folds,
            lambda n: (folds, self.options.seed, before[n]),
            keep="folds",
        )
        sizes = np.cumsum(deal(), axis=0)
        if spread:
            before[1:] = sizes
            deal()
        if (largest := sizes[-1 if spread else 0].max()) < folds:
            raise StreamhikError(
                f"{folds} folds need as many rows; there are {largest}"
                if self.options.regression
                else f"{folds} folds need a class with as many rows; the largest has {largest}"
            )

    def _annotations(
        self,
        method: Callable[..., R],
        arguments: Callable[[int], tuple[object, ...]],
        keep: object = None,
    ) -> list[R]:
        return self._workers.each(_on_annotations, lambda n: (method, *arguments(n)), keep)

    @contextmanager
    def _stage(self, name: str, total: int | None = None) -> Iterator[progress.Bar]:
        """A shard in this process shows its own stages."""
        if isinstance(self._workers, WorkerGroup):
            with progress.stage(name, total) as bar, self._workers.reporting(bar):
                yield bar
        else:
            yield progress.Bar()


def _evenly(items: Sequence[R], count: int) -> list[Sequence[R]]:
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


def _on_annotations(shard: Shard, method: Callable[..., R], *arguments: object) -> R:
    return method(shard.annotations, *arguments)


def _encode_again(shard: Shard, encoding: Encoding) -> None:
    shard.encode(encoding, paged=True)


def _solve_all(shard: Shard, work: Work) -> list[object]:
    return list(shard.solve(work))


def _on_worker(
    source: Source, options: Options, budget: Budget, portion: float, threads: dict[str, int]
) -> Shard:
    """A shard within the user's budget and within its worker's limit."""
    from distributed import get_worker

    worker, budget = get_worker(), budget.on_worker(source.schema.nbytes, portion)
    count = threads.get(worker.address.rpartition(":")[0], worker.state.nthreads)
    return Shard(source, options, budget, Threads(count))
