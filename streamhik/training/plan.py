"""Everything that the survey settles: features, levels, the kernel, targets and defaults."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamhik.features.cells import Extent
from streamhik.features.encoder import MAX_CELLS, Encoder, by_frequency
from streamhik.features.levels.histogram import between_rounded
from streamhik.features.levels.matrix import default_gamma, level_matrix
from streamhik.features.levels.ranks import Ranks
from streamhik.features.levels.shared import (
    DROPPED,
    Levels,
    default_count,
    fit_levels,
    rank_levels,
    usual,
)
from streamhik.features.weighting import Weighting
from streamhik.models.model import Model
from streamhik.options import CUSTOM, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import Problem
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.prior import Prior
from streamhik.training.survey import Survey

_TALL, _FEW_ROWS = 4, 30_000  # rows for each feature, and in all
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
    moved: bool  # whether the first release may have placed the levels elsewhere
    prior: Prior | None = None  # the model that the fit goes on from

    @property
    def C(self) -> float:
        """Later batches get a smaller one, so that they do not undo the earlier ones."""
        assert self.options.C
        return self.options.C / (self.prior.batches if self.prior else 1) ** 0.5

    def centre(self, key: int) -> np.ndarray:
        assert self.prior
        return self.prior.centre(key, self.targets.tables, self.space)

    @property
    def is_tall(self) -> bool:
        return is_tall(self.extent.rows, self.space.features) and self.options.solver != "primal"

    def problem(self, key: int) -> Problem:
        return Problem.zeros(key, self.targets.tables, self.space.size)

    def fingerprint(self) -> dict[str, Any]:
        """What decides the optimum and the way to it, beside the data."""
        chosen = self.options.fingerprint()
        kernel = self.space.kernel.matrix.tolist() if chosen["kernel"] == "custom" else None
        chosen["match_features"] = "yes" if self.encoder.ranks else None
        start = self.prior and [self.prior.batches, self.prior.model.certificate.primal]
        return {**chosen, "g": kernel, "from": start}


def is_tall(rows: int, features: int) -> bool:
    """Whether acceleration does better than a working set. Small data needs neither."""
    return rows >= max(_TALL * features, _FEW_ROWS)


class Features(NamedTuple):
    """In the order of the table's rows."""

    ids: np.ndarray
    counts: np.ndarray
    ranked: Levels | None  # the levels, if each feature is to be matched to them
    known: int = 0  # how many of the first are an earlier model's


def find_features(found: Survey, options: Options, model: Model | None) -> Features:
    ids, counts = found.counts.items()
    if model:
        old, new = np.isin(model.features, ids), ~np.isin(ids, model.features)
        again = np.zeros(len(old), np.int64)
        again[old] = counts[ids.searchsorted(model.features[old])]
        order, levels = by_frequency(counts[new]), model.encoder.ranks and model.encoder.levels
        ids = np.append(model.features, ids[new][order])
        return Features(ids, np.append(again, counts[new][order]), levels or None, len(old))
    order, values, ranked = by_frequency(counts), found.values.items()[0], None
    if len(values) and found.asks_for_ranks(options):
        ranked = rank_levels(options.levels or default_count("adaptive", len(ids), True), values)
    return Features(ids[order], counts[order], ranked)


def make_plan(
    found: Survey,
    features: Features,
    ranks: Ranks | None,
    scaling: Weighting,
    targets: Targets,
    options: Options,
) -> Plan:
    rows, width = found.extent.rows, len(features.ids)
    values, tallies = found.values.items()
    if not len(values):  # no row has a feature, and the bias is all there is to learn
        values, tallies = np.ones(1, np.float32), np.ones(1, np.int64)
    kept = usual(values, tallies, rows)
    count = options.levels or default_count(options.quantizer, width)
    levels = fit_levels(options.quantizer, count, values[kept], tallies[kept])
    if found.values.is_rounded:
        levels = replace(levels, edges=between_rounded(levels.edges))
    assigned = levels.assign(values)
    level_counts = np.bincount(assigned - DROPPED, tallies, len(levels.values) + 1)[1:]
    matrix, gamma = _kernel_on(levels, options)
    typical = float(level_counts @ np.diag(matrix)) / rows  # the mean k(x, x)
    if not typical > 0:
        raise StreamhikError("the kernel is constant on this data's values")
    if ranks and features.ranked:
        levels, count = features.ranked, len(features.ranked.values)
        sizes = ranks.shares * features.counts[ranks.owners()]
        level_counts = np.bincount(ranks.levels, sizes, count)
        matrix, gamma = _kernel_on(levels, options)
        matrix *= typical * rows / (level_counts @ np.diag(matrix))  # so a given C is as strong

    C = _cost(options, targets, typical)
    bias = (_BIAS_SHARE * typical) ** 0.5 if options.bias is None else options.bias
    kernel = options.kernel if isinstance(options.kernel, str) else CUSTOM
    return Plan(
        found.extent,
        Encoder(features.ids, levels, scaling, ranks),
        level_space(matrix, levels, width, float(bias), typical),
        targets,
        replace(options, C=float(C), bias=float(bias), levels=count, kernel=kernel, gamma=gamma),
        (features.counts / rows).astype(np.float32),
        level_counts / tallies.sum(),
        found.values.is_rounded or not kept.all(),
    )


def continued_plan(
    found: Survey,
    features: Features,
    ranks: Ranks | None,
    scaling: Weighting,
    targets: Targets,
    options: Options,
    model: Model,
) -> Plan:
    """The model's levels and kernel, on its features and the new ones."""
    levels, rows = model.encoder.levels, found.extent.rows
    matrix = level_matrix(levels, options) if model.matrix is None else model.matrix
    typical = float(model.level_shares @ np.diag(matrix)) * found.extent.nnz / rows
    if model.encoder.ranks and ranks:
        ranks = Ranks.joined([model.encoder.ranks, ranks])
    if targets.mean is not None:
        targets = replace(targets, mean=float(model.intercepts[0]))
    counts, earlier = features.counts.astype(float), model.rows or rows
    counts[: features.known] += earlier * model.frequencies
    return Plan(
        found.extent,
        Encoder(features.ids, levels, scaling, ranks),
        level_space(matrix, levels, len(counts), options.bias or 0.0, typical),
        targets,
        replace(options, C=_cost(options, targets, typical or 1.0)),
        (counts / (earlier + rows)).astype(np.float32),
        model.level_shares,
        moved=False,
        prior=Prior.of(model, targets),
    )


def _cost(options: Options, targets: Targets, typical: float) -> float:
    return options.C or targets.unit * (
        _UNIFORM_C if options.quantizer == "uniform" else 2 / typical
    )


def level_space(
    matrix: np.ndarray, levels: Levels, features: int, bias: float, typical: float
) -> LevelSpace:
    if features * levels.width > MAX_CELLS:
        raise StreamhikError(
            f"{features:,} features at {levels.width} levels pass the limit of {MAX_CELLS:,}"
            " table entries; use fewer levels"
        )
    padded = np.pad(matrix, (0, levels.width - len(matrix)))
    return LevelSpace(padded, features, max(bias, 0.0), typical)


def _kernel_on(levels: Levels, options: Options) -> tuple[np.ndarray, float | None]:
    """The level matrix, and its gamma."""
    if options.kernel == "ehik" and options.gamma is None:
        options = replace(options, gamma=default_gamma(levels))
    return level_matrix(levels, options), options.gamma
