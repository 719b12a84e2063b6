"""Reads and annotates a job's rows, in one shard or several, and brings them to a placement."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from operator import add, attrgetter, getitem
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Source, map_blocks, slices
from streamhik.data.chain import Chain
from streamhik.data.names.frequent import Named
from streamhik.data.spool import Spool
from streamhik.features.usage import Usage
from streamhik.files.scratch import ScratchArray
from streamhik.options import TREE_CLASSES, Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.runtime.worker_group import LocalGroup, WorkerGroup
from streamhik.solvers.labels.annotations import (
    Annotations,
    checked_weights,
    of_labelled,
    require_weight_a_row,
)
from streamhik.solvers.labels.classes import require_classes
from streamhik.solvers.labels.parts import Parts, parts_by
from streamhik.solvers.labels.targets import Targets, starts_from_odds
from streamhik.solvers.row_set import RowSet
from streamhik.solvers.streaming.memory_plan import reading
from streamhik.training.census import Census
from streamhik.training.placement.dealing import owners
from streamhik.training.placement.placements import (
    Work,
    evenly,
    row_set,
    solve_by_problem,
    solve_on,
)
from streamhik.training.placement.shard import Shard
from streamhik.training.plan import Plan
from streamhik.training.prior import Start
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import RandomRows, Sample

R = TypeVar("R")

# A pass over fewer non-zeros takes about a second, which is too little to share out.
SHARED_NNZ = 1 << 27
SAMPLE_NNZ = 1 << 22
_KEYS = 1 << 18  # that place the cuts between folds
_PARCEL_WORDS = 1 << 24  # that a shard deals at a time


class Shards:
    """All rows of a job: one shard in this process, or one on each of some workers."""

    def __init__(
        self, source: Source, options: Options, budget: Budget, executor: Executor
    ) -> None:
        self.source = source
        self.budget = budget
        self.options = options
        self.threads = executor.local
        self.sample_nnz = min(SAMPLE_NNZ, budget.limits.sample_nnz)
        budget.require()
        self._rows: RowSet | None = None  # unless the problems are shared out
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
            self._hire([Chain(piece) for piece in evenly(parts, count)], portion=0.5)
        else:
            self._hire([source])

    @property
    def here(self) -> Shard:
        """The one shard, if this process has all rows."""
        assert isinstance(self._workers, LocalGroup)
        return self._workers.member

    def close(self) -> None:
        self._rows = None
        self._workers.close()

    def open(self) -> None:
        with self._workers.stage("read"):
            self._workers.each(Shard.spool, lambda _: (), keep="spool")

    def usage(self, horizon: float | None) -> Usage:
        with self._workers.stage("scale"):
            return Usage.merged(self._workers.each(Shard.usage, lambda _: (horizon,)))

    def spooled(self, numbered: bool) -> tuple[Source, int]:
        """Give this process's rows as a source that can seek, and the memory that this takes."""
        self.here.spool(numbered)
        return self.here.source, self.here.spooled

    def sample(self, most: int | None = None) -> Sample:
        """A source that can seek is sampled here, so that a cluster gets one machine's plan."""
        most = most or self.sample_nnz
        if self.source.seekable:
            sample = self._whole_shard().sample(most)
            in_memory = isinstance(self._workers, LocalGroup) and not self.source.paths
            if in_memory and sample.is_whole and sample.rows:
                self.here.whole = Spool(self.source, [run for run in sample.runs if run.rows])
            return sample
        each = most // len(self._workers)
        return Sample.joined(self._workers.each(Shard.sample, lambda _: (each,)))

    def draw(self, share: float, source_nnz: float | None) -> RandomRows:
        """Draw a share of the rows. If their size is given, a large source is read only in part."""
        if not self.source.seekable:
            return RandomRows.joined(self._workers.each(Shard.draw, lambda _: (share,)))
        cluster = self._cluster if isinstance(self._workers, WorkerGroup) else None
        return self._whole_shard().draw(share, source_nnz, cluster)

    def encode(self, plan: Plan, horizon: float | None = None) -> Census:
        """A lone shard keeps its rows. Several wait until it is known who solves what."""
        asked = plan, len(self._workers) == 1 and not plan.is_tree, horizon
        with self._workers.stage("encode"):
            parts = self._workers.each(Shard.encode, lambda _: asked, keep="encode")
        if (columns := self.source.schema.columns) and columns.hashed:
            for found in self._workers.each(_names_found, lambda _: ()):
                for name, named in found.items():
                    columns.hashed[name].update(named)
        census = replace(reduce(add, parts), name=self.source.name)
        self._outlines = [part.outline() for part in parts]
        self._whole = census.outline()
        return census

    def annotate(
        self, weights: ScratchArray | None, start: Start, alone: tuple[int, int] | None = None
    ) -> Targets:
        """Give the rows their labels and weights, as `stages.pose` describes."""
        whole, options = self._whole, self.options
        if whole.unlabelled and not alone:  # an earlier read has told of a fold's
            count = f"{whole.unlabelled:,} of {whole.unlabelled + whole.extent.rows:,} rows"
            warnings.warn(f"{whole.name}: {count} have no label, and are left out", stacklevel=1)
        classes = whole.classes
        unchecked = self.source.schema.multilabel or whole.regression or options.tree == "yes"
        if classes is not None and not whole.regression and any(x is not None for x in start):
            classes = start.all_classes(classes, whole.name)
            unchecked |= len(classes) > 1
        self._classes = require_classes(classes, whole.extent.rows, unchecked, whole.name)
        self._weights = weights
        if self._weights is not None:
            require_weight_a_row(self._weights, whole.extent.rows + whole.unlabelled)
        if whole.unlabelled and self._weights is not None:  # rare enough to cost another read
            threads, nnz = reading(self.budget, ONE_THREAD)
            gaps = map_blocks(attrgetter("rows", "unlabelled"), self.source, threads, "weigh", nnz)
            kept = of_labelled(self._weights, gaps)
            self._weights = checked_weights(kept, self.budget.limits.labels, options.scratch)
        self._label()
        schema = self.source.schema
        fold = alone[0] if alone else None
        if alone:
            self.deal_folds(alone[1], spread=True)
        mass = np.zeros(1)
        balanced = options.class_weight == "balanced"
        if balanced or options.regression or starts_from_odds(options) or schema.weighted or alone:
            mass = self.mass(fold)
            if not mass[-1]:
                raise StreamhikError(f"{whole.name}: no row to train on has a weight above zero")
        return Targets.of(self._classes, schema.multilabel, options, mass)

    def mass(self, fold: int | None = None) -> np.ndarray:
        """Sum `Annotations.mass` over the shards, before the rows are placed."""
        masses = self._workers.each(_on_annotations, lambda _: (Annotations.mass, fold))
        return np.sum(masses, axis=0)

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

        def labels(n: int, rows: slice) -> Any:
            return self._workers.one(n, _on_annotations, Annotations.labels, rows)

        for part in parts:
            data.update(labels(*part).codes.tobytes())
        indptr = np.zeros(1, np.int64)
        for part in parts * self.source.schema.multilabel:
            indptr = indptr[-1] + labels(*part).indptr
            data.update(indptr[part != parts[0] :].tobytes())
        for n, rows in parts * (self._weights is not None or self.source.schema.weighted):
            weights = self._workers.one(n, _on_annotations, Annotations.weights_of, rows)
            data.update(weights.tobytes())
        return data.hexdigest()

    def dealt(self, folds: int, step: int) -> tuple[np.ndarray | None, np.ndarray, Parts | None]:
        """Deal the folds. Give one row's weight and fold in each `step`, and the keys' rule."""
        rule = self.deal_folds(folds, spread=True)
        firsts = [*accumulate((each.extent.rows for each in self._outlines), initial=0)]
        parts = self._workers.each(_some_folds, lambda n: (firsts[n], step))
        weights, dealt = map(np.concatenate, zip(*parts, strict=True))
        return weights if len(weights) else None, dealt, rule

    def place(self, posed: ProblemSet, work: Work[R]) -> None:
        """Settle who solves what, and bring the rows there."""
        spread = False
        if isinstance(self._workers, WorkerGroup):
            units = len(work.specs) // work.unit
            spread = len(self._workers) > units and posed.extent.nnz >= SHARED_NNZ
            worthwhile = posed.extent.nnz * len(work.specs) * work.fits // SHARED_NNZ
            copies = max(min(len(set(self._cluster.slots())), units, worthwhile), 1)
            if not spread and max(copies, len(self._workers)) > 1:
                self._copy_to(copies, posed)
            if posed.prior:
                self._cluster.require_visible(posed.prior.model.tables.paths)
        if work.folds:
            self.deal_folds(work.folds, spread)
        workers = self._workers
        workers.each(Shard.learn, lambda _: (posed,), keep="plan")
        if isinstance(workers, WorkerGroup):
            if not spread:
                return
            with workers.stage("deal"):
                workers.prepare("deal", partial(self._deal, workers))
        shape = len(work.specs), posed.targets.tables, posed.space.size
        self._rows = row_set(workers, posed.extent, shape, self.budget, posed.options.scratch)

    def solve(self, posed: ProblemSet, work: Work[R]) -> Iterator[R]:
        """The results of `work`, as they come."""
        if self._rows:
            yield from solve_on(self._rows, posed, work)
        elif isinstance(self._workers, WorkerGroup):
            yield from solve_by_problem(self._workers, work)

    def _whole_shard(self) -> Shard:
        return Shard(self.source, self.options, self.budget, self.threads)

    def _hire(self, sources: Sequence[Source], portion: float = 1.0) -> None:
        """A lone shard gets as many threads as the cluster has on its machine."""
        hosts = Counter(worker.rpartition(":")[0] for worker in self._cluster.slots())
        rest = self.options, self.budget, portion, hosts if len(sources) == 1 else {}
        self._workers = WorkerGroup(
            self._cluster, _on_worker, lambda n: (sources[n], *rest), len(sources)
        )

    def _copy_to(self, count: int, posed: ProblemSet) -> None:
        """Have `count` shards, of which each reads all rows."""
        self._workers.close()
        self._hire([self.source] * count)
        plan = replace(posed.plan, pipeline=posed.pipeline)
        with self._workers.stage("encode"):
            self._workers.each(Shard.encode, lambda _: (plan, True), keep="encode")
        self._outlines = [self._whole] * count
        self._label(copies=True)

    def _deal(self, workers: WorkerGroup, takers: Sequence[int]) -> None:
        """Every shard deals its rows, a parcel at a time, straight to these shards' workers."""
        everyone = range(len(workers))
        size = min(self.budget.limits.sent_numbers, _PARCEL_WORDS)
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
            parcels = {
                m: [workers.beside(n, getitem, dealt[n], m) for n in everyone] for m in takers
            }
            workers.wait([workers.start(m, Shard.take, *parcels[m]) for m in takers])

    def _label(self, copies: bool = False) -> None:
        outlines, weights = self._outlines, self._weights
        self._workers.each(Shard.label, lambda n: (outlines[n], self._classes), keep="label")
        if weights is None:
            return
        sizes = [each.extent.rows for each in outlines]
        firsts = list(accumulate((0 if copies else size for size in sizes), initial=0))

        def piece(rows: slice, n: int) -> tuple[object, ...]:
            start, stop = min(rows.start, sizes[n]), min(rows.stop, sizes[n])
            return Annotations.weigh, start, weights[firsts[n] + start : firsts[n] + stop]

        for rows in slices(max(sizes), self.budget.limits.sent_numbers // len(sizes)):
            self._workers.each(_on_annotations, partial(piece, rows), keep=rows.start)

    def deal_folds(self, folds: int, spread: bool = False) -> Parts | None:
        """Give each row its fold. Unless the rows are `spread`, each shard has all of them."""
        if not (held_by := self.source.schema.held_by):
            self._stratify(folds, spread)
            return None
        step = -(-self._whole.extent.rows // _KEYS)
        sizes = [each.extent.rows for each in self._outlines[: None if spread else 1]]
        firsts = list(accumulate(sizes[:-1], initial=0))
        keys = [self._workers.one(n, _some_keys, first, step) for n, first in enumerate(firsts)]
        parts = parts_by(held_by, np.concatenate(keys), folds, self.options.seed)
        self._workers.each(_on_annotations, lambda _: (Annotations.cut_folds, parts), keep="folds")
        return parts

    def _stratify(self, folds: int, spread: bool) -> None:
        """Spread shards deal twice, so that each goes on where the one before it ends."""
        before = np.zeros((len(self._workers) + 1, len(self._classes) + 1), np.int64)
        deal = partial(
            self._workers.each,
            _on_annotations,
            lambda n: (Annotations.deal_folds, folds, self.options.seed, before[n]),
            keep="folds",
        )
        sizes = np.cumsum(deal(), axis=0)
        if spread:
            before[1:] = sizes
            deal()
        in_tree = len(self._classes) >= TREE_CLASSES or self.options.tree == "yes"
        if (largest := sizes[-1 if spread else 0].max()) < folds and not in_tree:
            raise StreamhikError(
                f"{folds} folds need as many rows; there are {largest}"
                if self.options.regression
                else f"{folds} folds need a class with as many rows; the largest has {largest}"
            )


def _names_found(shard: Shard) -> dict[str, list[Named]]:
    """Give the names of the frequent hashed values in the rows that a shard has read."""
    columns = shard.source.schema.columns
    assert columns
    return {name: names.commonest() for name, names in columns.hashed.items()}


def one_in(step: int, rows: slice, first: int = 0) -> np.ndarray:
    """Marks one row in each `step`, but unevenly, since groups and classes often take turns."""
    return owners(slice(first + rows.start, first + rows.stop), step) == 0


def _some_keys(shard: Shard, first: int, step: int) -> np.ndarray:
    notes = shard.annotations
    picked = [np.empty(0)]
    for rows in slices(notes.rows):
        assert notes.keys is not None
        picked.append(notes.keys[rows][one_in(step, rows, first)])
    return np.concatenate(picked)


def _some_folds(shard: Shard, first: int, step: int) -> list[np.ndarray]:
    """The weights and the folds of one row in each `step`."""
    notes = shard.annotations
    picked = [notes.pick(rows, one_in(step, rows, first))[-2:] for rows in slices(notes.rows)]
    return [*map(np.concatenate, zip(*picked, strict=True))] or [np.empty(0), np.empty(0)]


def _on_annotations(shard: Shard, method: Callable[..., R], *arguments: object) -> R:
    return method(shard.annotations, *arguments)


def _on_worker(
    source: Source, options: Options, budget: Budget, portion: float, threads: dict[str, int]
) -> Shard:
    """Make a shard that keeps to the user's budget and to its worker's limit."""
    from distributed import get_worker

    worker = get_worker()
    budget = budget.on_worker(source.schema.nbytes, portion)
    count = threads.get(worker.address.rpartition(":")[0], worker.state.nthreads)
    return Shard(source, options, budget, Threads(count))
