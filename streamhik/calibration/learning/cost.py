"""C for the logistic loss, chosen on held-out rows. The usual one gives timid probabilities."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from streamhik.data.blocks import slices
from streamhik.models.metrics.rule import Rule
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import RUNTIME, Budget
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD
from streamhik.training.linear import DenseRows, LinearTrainer

_ROWS, _FEW_ROWS = 4000, 40  # on fewer, held-out rows tell nothing
_VALUE_BYTES = 24  # the sample, the copies that its folds hold, and the tasks that make it
_FOLDS = 4
_TOL, _MAX_PASSES = 0.02, 30  # a rough solution ranks choices as an exact one does
_FACTORS = tuple(4.0**power for power in range(8))
_GAIN = 0.002  # of the loss, that a larger C must bring


def choose_C(
    rows: DenseRows, least: float, options: Options, budget: Budget, executor: Executor
) -> float:
    """Rise from `least`, each fit starting from the last, while the log loss of a sample falls."""
    most = min(_ROWS, budget.room_for(_VALUE_BYTES * rows.shape[1]))
    taken = _drawn(rows, most, options.seed)
    if len(taken) < _FEW_ROWS:
        return least
    X, codes = _made(rows, taken, executor), rows.codes[taken]
    weights = np.ones(len(taken)) if rows.weights is None else rows.weights[taken]
    folds = np.empty(len(taken), int)
    folds[np.argsort(codes, kind="stable")] = np.arange(len(taken)) % _FOLDS
    rough = replace(options, tol=_TOL, max_passes=_MAX_PASSES)
    rule = Rule(rows.classes, logistic=True)
    best, lowest = least, np.inf
    with ExitStack() as stack, progress.shown_by(None):
        trainers = []
        for fold in range(min(-(-most // len(taken)), _FOLDS)):  # one, if the sample is full
            kept = folds != fold
            fitted = DenseRows.of(X[kept], codes[kept], weights[kept])
            fitted = fitted._replace(classes=rows.classes)
            trainer = LinearTrainer(fitted, rough, ONE_THREAD, Budget(2 * RUNTIME))
            trainers.append(stack.enter_context(trainer))
        costs = weights * trainers[0].targets.own_weights[codes]
        for factor in _FACTORS:
            loss, converged = 0.0, True
            for fold, trainer in enumerate(trainers):
                fit, held = trainer.fit(least * factor), folds == fold
                logs = rule.log_probabilities(X[held] @ fit.weights.T + fit.intercepts)
                loss -= costs[held] @ logs[np.arange(len(logs)), codes[held]]
                converged &= fit.certificate.converged
            if not converged or loss >= lowest * (1 - _GAIN):
                break
            best, lowest = least * factor, loss
    return best


def _drawn(rows: DenseRows, most: int, seed: int) -> np.ndarray:
    """The rising numbers of some rows that count."""
    counted = np.arange(rows.shape[0]) if rows.weights is None else np.flatnonzero(rows.weights)
    return np.sort(np.random.default_rng(seed).choice(counted, min(most, len(counted)), False))


def _made(rows: DenseRows, taken: np.ndarray, executor: Executor) -> np.ndarray:
    spans = list(slices(rows.shape[0], rows.step))
    runs = np.split(taken, taken.searchsorted([span.start for span in spans[1:]]))
    tasks = [(span, run - span.start) for span, run in zip(spans, runs, strict=True) if len(run)]
    with progress.stage("choosing C"):
        return np.concatenate(list(executor.map(partial(_make, rows.make), tasks)))


def _make(make: Callable[..., np.ndarray], task: tuple[slice, np.ndarray]) -> np.ndarray:
    return make(*task)
