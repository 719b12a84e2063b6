"""Everything that the first pass settles: features, levels, the kernel, targets and defaults."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import Source, map_blocks
from streamhik.files.scratch import Shelf
from streamhik.runtime import workers
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads
from streamhik.svm.encoding.classes import require_classes
from streamhik.svm.encoding.dictionary import Dictionary
from streamhik.svm.encoding.encoder import MAX_CELLS, Encoder, by_frequency
from streamhik.svm.encoding.level_matrix import default_gamma, level_matrix
from streamhik.svm.encoding.levels import DROPPED, default_count, fit_levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.encoding.survey import Survey, feature_peaks, survey
from streamhik.svm.options import CUSTOM, Options
from streamhik.svm.solvers.engine import Engine, problem_bytes
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.solvers.spaces import LevelSpace
from streamhik.svm.streaming.plan import Budget
from streamhik.svm.streaming.replay import Replay
from streamhik.svm.streaming.rows import MAX_ROWS, Extent
from streamhik.svm.targets import Targets

R = TypeVar("R")

_UNIFORM_C = 0.001
_BIAS_SHARE = 0.1  # the default bias squared, over the mean k(x, x)


@dataclass(frozen=True)
class Job:
    """Small enough to send to workers, which read the rows from `source` themselves."""

    source: Source
    parts: list[Extent]  # of the source's parts on a cluster, else of the whole
    extent: Extent
    encoder: Encoder
    space: LevelSpace
    targets: Targets
    options: Options  # with the defaults filled in
    budget: Budget
    frequencies: np.ndarray  # for each feature, the share of rows that have it
    level_shares: np.ndarray  # for each level, its share of the non-zeros
    digest: tuple[int, int]

    @property
    def C(self) -> float:
        assert self.options.C
        return self.options.C

    def problem(self, key: int) -> Problem:
        problem = Problem.zeros(key, self.targets.tables, self.extent.rows, self.space.size)
        self.targets.set_costs(problem, self.C)
        return problem

    def engine(self, problems: int, extra: int = 0) -> Engine:
        """Encode the rows. Each problem will hold `extra` bytes of the caller's."""
        rows, tables = self.extent.rows, self.targets.tables
        fixed = _fixed_bytes(self.space.features, self.options) + self.targets.nbytes
        released = Dictionary.bytes_for(self.space.features)
        each = problem_bytes(self.options.solver, tables, rows, self.space.size) + extra
        plan = self.budget.plan(self.extent, fixed, each, problems, released)
        if isinstance(self.source, Replay):
            self.source.expire()
        with workers.locally(self.budget.threads):
            encoded = map_blocks(
                self.encoder,
                self.source,
                choose_threads(self.budget.threads),
                "encode",
                self.budget.read_nnz,
            )
            engine = Engine(encoded, self.extent, plan, self.options)
        self.encoder.release()
        return engine

    def in_groups(
        self, work: Callable[["Job", Engine, Sequence[int]], R], keys: Sequence[int], extra: int = 0
    ) -> Iterator[R]:
        """Yield `work` on each group of problems that fits this machine's budget."""
        if keys:
            with self.engine(len(keys), extra) as engine:
                for group in engine.groups(keys):
                    yield work(self, engine, group)

    def fingerprint(self) -> dict[str, Any]:
        """What decides the optimum, and the way to it."""
        targets, data = self.targets, hashlib.sha256(repr((self.extent, self.digest)).encode())
        for array in (*vars(targets.labels).values(), targets.row_weights):
            data.update(b"" if array is None else np.ascontiguousarray(array).view(np.uint8).data)
        chosen = self.options.stored()
        del chosen["max_passes"]
        kernel = self.space.kernel.tolist() if chosen["kernel"] == "custom" else None
        return {"data": data.hexdigest(), **chosen, "g": kernel}


def placed(source: Source, local: bool = False) -> AbstractContextManager:
    """Rows that only this process can read are trained on here, even with a cluster open."""
    return workers.locally() if local or not source.paths else nullcontext()


def prepare(source: Source, options: Options, sample_weight: Any, reserved: int) -> Job:
    budget = Budget(options.memory, reserved)
    if not source.rereadable and not workers.cluster():
        source = Replay(source, Shelf(budget.replay_bytes, options.scratch))

    def watch(found: Survey) -> None:
        features, rows = found.counts.size, found.extent.rows
        each = problem_bytes(options.solver, 1, rows, features)
        fixed = _fixed_bytes(features, options) + 5 * rows
        budget.require(fixed, each, found.extent.longest, partial=True)
        if rows > MAX_ROWS:
            raise StreamhikError(f"{source.name}: more than {MAX_ROWS:,} rows, the limit")

    with nullcontext() if workers.cluster() else workers.locally(budget.threads):
        scaling = Scaling(options.scale_rows)
        if options.scale_features:
            ids, bits = feature_peaks(source, budget.read_nnz)
            scaling = Scaling(options.scale_rows, ids, bits.astype(np.int32).view(np.float32))
        found, parts = survey(source, scaling, budget.read_nnz, watch)
    labels = found.labels.finish()
    require_classes(labels, source.name)
    targets = Targets.of(labels, options, sample_weight)

    ids, counts = found.counts.items()
    order = by_frequency(counts)
    values, weights = found.values.items()
    if not len(values):  # no row has a feature, and the bias is all there is to learn
        values, weights = np.ones(1, np.float32), np.ones(1, np.int64)
    count = options.levels or default_count(options.quantizer, len(ids))
    levels = fit_levels(options.quantizer, count, values, weights)
    if len(ids) * levels.width > MAX_CELLS:
        raise StreamhikError(
            f"{len(ids):,} features at {levels.width} levels pass the limit of {MAX_CELLS:,}"
            " table entries; use fewer levels"
        )
    if options.kernel == "ehik" and options.gamma is None:
        options = replace(options, gamma=default_gamma(levels))
    matrix = level_matrix(levels, options)
    assigned = levels.assign(values)
    kept = assigned != DROPPED
    level_counts = np.bincount(assigned[kept], weights[kept], len(matrix))
    typical = float(level_counts @ np.diag(matrix)) / labels.rows  # the mean k(x, x)
    if not typical > 0:
        raise StreamhikError("the kernel is constant on this data's values")
    C = options.C or (_UNIFORM_C if options.quantizer == "uniform" else 2 / typical)
    bias = (_BIAS_SHARE * typical) ** 0.5 if options.bias is None else options.bias
    options = replace(options, C=float(C), bias=float(bias), levels=count, memory=budget.total)
    return Job(
        source,
        parts,
        found.extent,
        Encoder(ids[order], levels, scaling),
        LevelSpace(
            np.pad(matrix, (0, levels.width - len(matrix))), len(ids), max(float(bias), 0.0)
        ),
        targets,
        replace(options, kernel=options.kernel if isinstance(options.kernel, str) else CUSTOM),
        budget,
        (counts[order] / labels.rows).astype(np.float32),
        level_counts / weights.sum(),
        found.digest,
    )


def _fixed_bytes(features: int, options: Options) -> int:
    dictionaries = 2 if options.scale_features else 1
    return dictionaries * (Dictionary.bytes_for(features) + 12 * features)
