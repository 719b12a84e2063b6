"""Everything that the first pass settles: features, levels, the kernel, targets and defaults."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhik.data.blocks import Source
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.encoding.classes import require_classes
from streamhik.svm.encoding.encoder import MAX_CELLS, Encoder, by_frequency
from streamhik.svm.encoding.level_matrix import default_gamma, level_matrix
from streamhik.svm.encoding.levels import DROPPED, default_count, fit_levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.encoding.survey import Survey
from streamhik.svm.options import CUSTOM, Options
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.spaces import LevelSpace
from streamhik.svm.streaming.rows import Extent
from streamhik.svm.targets import Targets, Weights

_UNIFORM_C = 0.001
_BIAS_SHARE = 0.1  # the default bias squared, over the mean k(x, x)


@dataclass(frozen=True)
class Plan:
    """Small enough to send to workers, which read the rows from `source` themselves."""

    source: Source
    parts: list[Extent]  # of the source's parts on a cluster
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

    def fingerprint(self) -> dict[str, Any]:
        """What decides the optimum, and the way to it."""
        targets, data = self.targets, hashlib.sha256(repr((self.extent, self.digest)).encode())
        for array in (*vars(targets.labels).values(), targets.row_weights):
            data.update(b"" if array is None else np.ascontiguousarray(array).view(np.uint8).data)
        chosen = self.options.stored()
        del chosen["max_passes"]
        kernel = self.space.kernel.matrix.tolist() if chosen["kernel"] == "custom" else None
        return {"data": data.hexdigest(), **chosen, "g": kernel}


def make_plan(
    source: Source,
    found: Survey,
    scaling: Scaling,
    options: Options,
    weights: Weights,
    budget: Budget,
) -> Plan:
    labels = found.labels.finish()
    require_classes(labels, source.name)
    targets = Targets.of(labels, options, weights)

    ids, counts = found.counts.items()
    order = by_frequency(counts)
    values, tallies = found.values.items()
    if not len(values):  # no row has a feature, and the bias is all there is to learn
        values, tallies = np.ones(1, np.float32), np.ones(1, np.int64)
    count = options.levels or default_count(options.quantizer, len(ids))
    levels = fit_levels(options.quantizer, count, values, tallies)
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
    level_counts = np.bincount(assigned[kept], tallies[kept], len(matrix))
    typical = float(level_counts @ np.diag(matrix)) / labels.rows  # the mean k(x, x)
    if not typical > 0:
        raise StreamhikError("the kernel is constant on this data's values")
    C = options.C or (_UNIFORM_C if options.quantizer == "uniform" else 2 / typical)
    bias = (_BIAS_SHARE * typical) ** 0.5 if options.bias is None else options.bias
    options = replace(options, C=float(C), bias=float(bias), levels=count, memory=budget.total)
    return Plan(
        source,
        found.parts,
        found.extent,
        Encoder(ids[order], levels, scaling),
        LevelSpace(
            np.pad(matrix, (0, levels.width - len(matrix))), len(ids), max(float(bias), 0.0)
        ),
        targets,
        replace(options, kernel=options.kernel if isinstance(options.kernel, str) else CUSTOM),
        budget,
        (counts[order] / labels.rows).astype(np.float32),
        level_counts / tallies.sum(),
        found.digest,
    )
