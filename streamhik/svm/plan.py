"""Everything that the survey settles: features, levels, the kernel, targets and defaults."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhik.runtime.errors import StreamhikError
from streamhik.svm.encoding.encoder import MAX_CELLS, Encoder, by_frequency
from streamhik.svm.encoding.histogram import between_rounded
from streamhik.svm.encoding.level_matrix import default_gamma, level_matrix
from streamhik.svm.encoding.levels import DROPPED, default_count, fit_levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.encoding.survey import Survey
from streamhik.svm.options import CUSTOM, Options
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.spaces import LevelSpace
from streamhik.svm.streaming.rows import Extent
from streamhik.svm.targets import Targets

_TALL, _FEW_ROWS = 4, 10_000  # rows for each feature, and in all
_UNIFORM_C = 0.001
_BIAS_SHARE = 0.1  # the default bias squared, over the mean k(x, x)


@dataclass(frozen=True)
class Plan:
    """It holds nothing for each row, so it is small enough to send to workers."""

    extent: Extent
    encoder: Encoder
    space: LevelSpace
    targets: Targets
    options: Options  # with the defaults filled in
    frequencies: np.ndarray  # for each feature, the share of rows that have it
    level_shares: np.ndarray  # for each level, its share of the non-zeros
    rounded: bool  # whether the levels come from rounded values

    @property
    def C(self) -> float:
        assert self.options.C
        return self.options.C

    @property
    def is_tall(self) -> bool:
        """Whether acceleration does better than a working set. Small data needs neither."""
        enough = max(_TALL * self.space.features, _FEW_ROWS)
        return self.extent.rows >= enough and self.options.solver != "primal"

    def problem(self, key: int) -> Problem:
        return Problem.zeros(key, self.targets.tables, self.space.size)

    def fingerprint(self) -> dict[str, Any]:
        """What decides the optimum and the way to it, beside the data."""
        chosen = self.options.stored()
        del chosen["max_passes"]
        kernel = self.space.kernel.matrix.tolist() if chosen["kernel"] == "custom" else None
        return {**chosen, "g": kernel}


def make_plan(found: Survey, scaling: Scaling, targets: Targets, options: Options) -> Plan:
    ids, counts = found.counts.items()
    order = by_frequency(counts)
    values, tallies = found.values.items()
    if not len(values):  # no row has a feature, and the bias is all there is to learn
        values, tallies = np.ones(1, np.float32), np.ones(1, np.int64)
    count = options.levels or default_count(options.quantizer, len(ids))
    levels = fit_levels(options.quantizer, count, values, tallies)
    if found.values.is_rounded:
        levels = replace(levels, edges=between_rounded(levels.edges))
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
    typical = float(level_counts @ np.diag(matrix)) / found.extent.rows  # the mean k(x, x)
    if not typical > 0:
        raise StreamhikError("the kernel is constant on this data's values")
    C = options.C or targets.unit * (_UNIFORM_C if options.quantizer == "uniform" else 2 / typical)
    bias = (_BIAS_SHARE * typical) ** 0.5 if options.bias is None else options.bias
    kernel = options.kernel if isinstance(options.kernel, str) else CUSTOM
    padded = np.pad(matrix, (0, levels.width - len(matrix)))
    return Plan(
        found.extent,
        Encoder(ids[order], levels, scaling),
        LevelSpace(padded, len(ids), max(float(bias), 0.0), typical),
        targets,
        replace(options, C=float(C), bias=float(bias), levels=count, kernel=kernel),
        (counts[order] / found.extent.rows).astype(np.float32),
        level_counts / tallies.sum(),
        found.values.is_rounded,
    )
