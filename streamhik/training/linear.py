"""The same streamed solvers for dense rows, such as a kernel's landmark features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamhik.data.blocks import slices
from streamhik.features.cells import HEADER, Extent, Packing
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Threads
from streamhik.runtime.worker_group import LocalGroup, WorkerGroup
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import Problem
from streamhik.solvers.solver import Solver
from streamhik.solvers.spaces import DenseSpace
from streamhik.solvers.streaming.memory_plan import MemoryPlan, Shapes, paging
from streamhik.solvers.streaming.pages import Pages
from streamhik.training.held_out import HeldOut, all_scores, always, score_held_out
from streamhik.training.placement.dealing import owners
from streamhik.training.placement.placements import row_set
from streamhik.training.problems import is_tall

SHARED_VALUES = 1 << 28  # up to here, shards lose more by their further passes than they gain
_STAGE = "landmark features"


class DenseRows(NamedTuple):
    """Rows that any process can make, with their labels."""

    make: Callable[[slice, np.ndarray | None], np.ndarray]  # the chosen ones of a span, or all
    shape: tuple[int, int]
    step: int  # rows that one task makes
    task_bytes: int  # that it takes
    classes: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None = None
    folds: np.ndarray | None = None  # the one that holds each row out

    @classmethod
    def of(cls, X: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> "DenseRows":
        make = partial(_of_array, X)
        return cls(
            make, (len(X), X.shape[1]), len(X), 0, np.arange(codes.max() + 1), codes, weights
        )


class LinearFit(NamedTuple):
    weights: np.ndarray  # (tables, columns): the scores are X @ weights.T + intercepts
    intercepts: np.ndarray
    certificate: Certificate
    loss: float  # C times the summed loss


class LinearTrainer:
    """Holds the rows for any number of fits: here, or in shards on a cluster's workers."""

    def __init__(
        self,
        rows: DenseRows,
        options: Options,
        executor: Executor,
        budget: Budget,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        count, self._columns = rows.shape
        self._options = options
        self._checkpoint = checkpoint
        mass = np.bincount(rows.codes, rows.weights, len(rows.classes))
        self.targets = Targets.of(rows.classes, False, options, np.append(mass, mass.sum()))
        self._problems: dict[int, Problem] = {}  # the last group, whose alphas the rows still have
        extent = Extent(count, count * self._columns, self._columns)
        whole = rows, self.targets, options, budget
        self._workers: LocalGroup | WorkerGroup
        if isinstance(executor, Cluster) and is_shared(extent.nnz):
            shards = min(len(set(executor.slots())), 8 * extent.nnz // SHARED_VALUES)
            self._workers = WorkerGroup(executor, _on_worker, lambda n: (*whole, shards, n), shards)
        else:
            self._workers = LocalGroup(_DenseShard(*whole, executor))
        shape = self.targets.problems, self.targets.tables, self._columns
        with self._workers.stage(_STAGE, count) as bar:
            held = row_set(self._workers, extent, shape, budget, options.scratch)
            bar.advance(count, count)
        self._solver = Solver(held, checkpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._solver
        self._workers.close()

    def fit(
        self, C: float, column_scale: np.ndarray | None = None, tol: float | None = None
    ) -> LinearFit:
        """Solve for the kernel sum_j column_scale[j] x[j] x'[j], starting from the last fit."""
        options = replace(self._options, C=C, tol=tol or self._options.tol)
        self._space = space = self._space_with(column_scale)
        shape = self.targets.tables, space.size
        specs = self.targets.specs()
        saved = self._checkpoint if len(specs) > 1 else None
        earlier = [saved.finished(s, shape, C) for s in specs if saved and saved.is_finished(s)]
        solved = {problem.key: problem for (problem,), _ in earlier}
        certificates = [certificate for _, certificate in earlier]
        for group in self._solver.groups([spec for spec in specs if spec.key not in solved]):
            problems = [Problem.zeros(spec, *shape) for spec in group]
            for problem in problems:
                problem.begun = problem.key in self._problems
            self._problems = {problem.key: problem for problem in problems}
            certificates.append(self._solver.solve(problems, space, options))
            solved |= self._problems
            if saved:
                saved.save(problems)
        tables = np.concatenate([solved[spec.key].tables for spec in specs], dtype=np.float64)
        loss = sum(p.loss for p in solved.values())
        certificate = Certificate.join(certificates)
        intercepts = tables[:, -1] + [self.targets.start(spec) for spec in specs]
        return LinearFit(tables[:, : self._columns], intercepts, certificate, loss)

    def held_out(
        self, folds: Sequence[int], Cs: Sequence[float]
    ) -> Iterator[tuple[list[HeldOut], bool]]:
        """For each C, give the scores of these folds' rows, and whether their fits converged."""
        specs = [spec for fold in folds for spec in self.targets.specs(fold)]
        space, tables = self._space_with(None), self.targets.tables
        found = score_held_out(
            self._solver, space, self._options, specs, tables, Cs, always(all_scores)
        )
        batches: list[list[HeldOut]] = [[] for _ in Cs]
        short = set()
        for step, results, converged, _ in found:
            batches[step] += [batch for (own,) in results.values() for batch in own]
            short |= set() if converged else {step}
            if folds[-1] in results:
                yield batches[step], step not in short
                batches[step] = []

    def _space_with(self, column_scale: np.ndarray | None) -> DenseSpace:
        scale = np.ones(self._columns) if column_scale is None else np.asarray(column_scale, float)
        return DenseSpace(
            scale, 1.0 if (bias := self._options.bias) is None else float(max(bias, 0))
        )

    def dual_point(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Sum a joint problem's rows and biases by their signed alphas, and the alphas too."""
        (found,) = self._solver.rows.sum_alphas(self._space, [0], progress.Bar()).values()
        return found.sums[:, : self._columns], found.sums[:, -1], found.alpha_sum


@dataclass
class _DenseShard:
    """One process's dense rows. It reads all input, but makes only its even share of the rows."""

    given: DenseRows
    targets: Targets
    options: Options
    budget: Budget
    executor: Executor
    place: tuple[int, int] | None = None  # how many shards there are, and this one's number

    def hold(self, problems: int) -> None:
        given = self.given
        count, columns = given.shape
        own = _own(self.place, slice(0, count)) if self.place else slice(None)
        notes = Annotations(given.classes, len(given.codes[own]), np.inf, None)
        notes.codes = given.codes[own].astype(np.int32)
        notes.weights = None if given.weights is None else given.weights[own].astype(np.float32)
        notes.folds = None if given.folds is None else given.folds[own]
        extent = Extent(notes.rows, notes.rows * columns, columns)
        tables = self.targets.tables
        tall = is_tall(count, columns) and not self.targets.joint  # its corner needs a working set
        budget = self.budget.less((self.executor.local.count + 1) * given.task_bytes)
        fixed = 12 * problems * tables * columns
        shapes = Shapes(extent, problems, tables, columns, "dual", tall, bool(self.place), fixed)
        shapes = replace(shapes, offsets=self.targets.is_shifted, threads=self.executor.local.count)
        memory_plan = MemoryPlan.of(budget, shapes)
        pages = Pages(paging(budget, extent), Packing(), self.options.scratch, self.options.seed)
        make = partial(_as_words, given.make, self.place)
        with progress.stage(_STAGE, notes.rows) as bar:
            for block in self.executor.map(make, slices(count, given.step)):
                pages.append(block.reshape(-1))
                bar.advance(len(block), len(block))
        pages.close()
        pages.settle(memory_plan)
        return_freed_memory()
        self.rows = HeldRows(pages, notes, self.targets, self.options, self.executor.local)


def is_shared(values: int) -> bool:
    """Tell whether a cluster's workers each keep a shard of so many values."""
    return values > SHARED_VALUES


def folds_by_class(codes: np.ndarray, count: int) -> np.ndarray:
    """Deal each class's rows to the folds in turn."""
    folds = np.empty(len(codes), int)
    folds[np.argsort(codes, kind="stable")] = np.arange(len(codes)) % count
    return folds


def _on_worker(
    rows: DenseRows, targets: Targets, options: Options, budget: Budget, shards: int, number: int
) -> _DenseShard:
    """Make a shard with half the budget, to leave room for the rows of a worker that dies."""
    from distributed import get_worker

    own = budget.on_worker(16 * rows.shape[0], 1.0)
    threads = Threads(get_worker().state.nthreads)
    tasks = (threads.count + 1) * rows.task_bytes
    own = own.share(0.5 + 0.5 * min(tasks / own.spare, 1))
    return _DenseShard(rows, targets, options, own, threads, (shards, number))


def _own(place: tuple[int, int], rows: slice) -> np.ndarray:
    return np.flatnonzero(owners(rows, place[0]) == place[1])


def _of_array(X: np.ndarray, rows: slice, chosen: np.ndarray | None) -> np.ndarray:
    return X[rows] if chosen is None else X[rows][chosen]


def _as_words(
    make: Callable[[slice, np.ndarray | None], np.ndarray],
    place: tuple[int, int] | None,
    rows: slice,
) -> np.ndarray:
    chosen = _own(place, rows) if place else None
    if chosen is not None and not len(chosen):
        return np.empty((0, 0), np.uint32)
    block = make(rows, chosen)
    words = np.empty((len(block), HEADER + block.shape[1]), np.uint32)
    words[:, 0] = block.shape[1]
    words.view(np.float32)[:, HEADER:] = block
    return words
