"""C for the logistic loss, chosen on held-out rows. The usual one gives timid probabilities."""

from dataclasses import replace

import numpy as np

from streamhik.calibration.learning.embedding import gather
from streamhik.models.metrics.rule import Rule
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import RUNTIME, Budget
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD
from streamhik.training.held_out import FEW_ROWS, ROUGH_PASSES, ROUGH_TOL, CostSearch
from streamhik.training.linear import DenseRows, LinearTrainer, folds_by_class

_ROWS, _FOLDS = 4000, 4
_VALUE_BYTES = 24  # the sample, the copies that its trainer holds, and the tasks that make it
_FACTORS = tuple(4.0**power for power in range(8))


def choose_C(
    rows: DenseRows,
    validation: DenseRows | None,
    least: float,
    options: Options,
    budget: Budget,
    executor: Executor,
) -> float:
    """Rise from `least`, each fit starting from the last, while the log loss of a sample falls."""
    most = min(_ROWS, budget.room_for(_VALUE_BYTES * rows.shape[1]))
    taken = _drawn(rows, most - most // _FOLDS if validation else most, options.seed)
    if len(taken) < FEW_ROWS:
        return least
    codes, weights = rows.codes[taken], None if rows.weights is None else rows.weights[taken]
    X, dealt = _made(rows, taken, executor), folds_by_class(codes, _FOLDS)
    folds = range(min(-(-most // len(taken)), _FOLDS))  # one, if the sample is full
    if validation:
        held = _drawn(validation, max(most - len(taken), 1), options.seed)
        X = np.vstack([X, _made(validation, held, executor)])
        codes = np.append(codes, validation.codes[held])
        weights = None if weights is None else np.append(weights, np.ones(len(held)))
        dealt, folds = np.repeat([1, 0], [len(taken), len(held)]), range(1)
    sample = DenseRows.of(X, codes, weights)._replace(classes=rows.classes, folds=dealt)
    rough = replace(options, tol=ROUGH_TOL, max_passes=ROUGH_PASSES)
    rule, search = Rule(rows.classes, logistic=True), CostSearch()
    with (
        progress.shown_by(None),
        LinearTrainer(sample, rough, ONE_THREAD, Budget(2 * RUNTIME)) as trainer,
    ):
        scored = trainer.held_out(folds, [least * factor for factor in _FACTORS])
        for factor, (batches, converged) in zip(_FACTORS, scored, strict=True):
            loss = 0.0
            for _, labels, own, scores, _ in batches:
                logs = rule.log_probabilities(scores)[np.arange(labels.rows), labels.codes]
                loss -= (own * trainer.targets.own_weights[labels.codes]) @ logs
            if not search.goes_on(factor, loss, converged):
                break
    return least * search.factor


def _drawn(rows: DenseRows, most: int, seed: int) -> np.ndarray:
    """The rising numbers of some rows that count."""
    counted = np.arange(rows.shape[0]) if rows.weights is None else np.flatnonzero(rows.weights)
    return np.sort(np.random.default_rng(seed).choice(counted, min(most, len(counted)), False))


def _made(rows: DenseRows, taken: np.ndarray, executor: Executor) -> np.ndarray:
    with progress.stage("choosing C"):
        return gather(rows.make, rows.step, taken, executor)
