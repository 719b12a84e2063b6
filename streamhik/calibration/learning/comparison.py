"""Compares each view alone, plain scaling and matching, on a sample of held-out rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamhik.calibration.learning.landmarks import Projection
from streamhik.calibration.matching.templates import Outcomes, Template
from streamhik.models.metrics.rule import Rule
from streamhik.options import Options
from streamhik.runtime.budget import RUNTIME, Budget
from streamhik.runtime.threads import ONE_THREAD
from streamhik.training.linear import DenseRows, LinearTrainer, folds_by_class

ROWS = 1000
_FOLDS, _TOL = 3, 1e-2
_NOISE = 2  # standard errors


class Estimate(NamedTuple):
    mean: float
    error: float  # its standard error over the rows

    @classmethod
    def of(cls, outcomes: np.ndarray) -> "Estimate":
        return cls(float(outcomes.mean()), float(outcomes.std() / max(len(outcomes) - 1, 1) ** 0.5))

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}% ± {100 * self.error:.1f}"


class Validated(NamedTuple):
    rows: int
    accuracy: float | None  # of the classifier, if one was trained


class Comparison(NamedTuple):
    """Accuracies on held-out rows."""

    alone: list[Estimate]
    scaled: Estimate
    matched: Estimate  # to the best template that was tried
    over_scaled: Estimate  # paired by row, as is the next
    over_alone: Estimate  # of the combination in use, over the best view

    @classmethod
    def of(cls, outcomes: Outcomes, alone: Sequence[np.ndarray], used: Template) -> "Comparison":
        matched = max(
            (each for t, each in outcomes.items() if t not in ("scaled", "none")), key=np.mean
        )
        gains = matched - outcomes["scaled"], outcomes[used] - max(alone, key=np.mean)
        return cls(
            [*map(Estimate.of, alone)], *map(Estimate.of, (outcomes["scaled"], matched, *gains))
        )

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Comparison":
        def estimate(pair: Sequence[float]) -> Estimate:
            return Estimate(*map(float, pair))

        return cls(
            [*map(estimate, stored["alone"])], *(estimate(stored[n]) for n in cls._fields[1:])
        )

    def verdicts(self) -> list[str]:
        return [
            _verdict("Matching", self.over_scaled, "plain scaling"),
            _verdict("Combining", self.over_alone, "the best view alone"),
        ]


def cross_validate(
    codes: np.ndarray, weights: np.ndarray | None, options: Options, among: np.ndarray
) -> np.ndarray:
    """Mark the held-out rows that the exact SVM on this kernel gets right, times their weights.

    If `among` has more rows than columns, those are validation rows, and they are the one fold.
    """
    trained = among.shape[1]
    validating = len(among) > trained
    folds = folds_by_class(codes, _FOLDS)
    if validating:
        folds = (np.arange(len(codes)) < trained).astype(int)
    right = np.zeros(len(codes))
    classes, codes = np.unique(codes, return_inverse=True)
    quick = Options(bias=1.0, tol=_TOL, seed=options.seed, scratch=options.scratch)
    for fold in range(1 if validating else min(_FOLDS, len(codes))):  # each has its own features
        fitted = np.flatnonzero(folds != fold)
        projection = Projection.of(among[np.ix_(fitted, fitted)], extrapolates=False)
        if len(np.unique(codes[fitted])) < 2 or projection.spread == 0:
            continue
        features = projection(among[:, fitted]) / math.sqrt(projection.spread)
        rows = DenseRows.of(features, codes, weights)._replace(folds=folds)
        C = options.C * projection.spread if options.C else 2.0
        with LinearTrainer(rows, quick, ONE_THREAD, Budget(2 * RUNTIME)) as trainer:
            ((batches, _),) = trainer.held_out([fold], [C])
        for numbers, labels, _, scores, _ in batches:
            right[numbers] = Rule(classes).decide(scores) == labels.codes
    if validating:
        return right[trained:]
    return right if weights is None else right * weights / (weights.mean() or 1)


def _verdict(what: str, gain: Estimate, rival: str) -> str:
    points = f"{100 * gain.mean:+.1f} ± {100 * gain.error:.1f} points against {rival}"
    if abs(gain.mean) <= _NOISE * gain.error:
        return f"{what}: {points}, which is noise."
    return f"{what} {'helps' if gain.mean > 0 else 'harms'}: {points}."
