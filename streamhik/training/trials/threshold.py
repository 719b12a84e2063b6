"""Gives a trained model its threshold.

Scores spread out as a model gets more rows, so a threshold from a sample would not suit it. The
folds here are of all rows, with the model's own plan and C. That costs one more read.
"""

import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from streamhik.files.scratch import ScratchError
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.threshold import Decision
from streamhik.models.model import Model
from streamhik.options import Goal
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.solvers.labels import parts
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.solver import Solver
from streamhik.training import stages
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import (
    FEW_ROWS,
    ROUGH_TOL,
    Measure,
    Measured,
    decision_of,
    pooled_scores,
    score_held_out,
)
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.problems import ProblemSet
from streamhik.training.trials.validation import with_validation_rows

_FOLDS = 5
_HELD_OUT = 100_000  # rows, times the labels, that tell enough
_MOST_LABELS = 64


def goal_of(data: Dataset) -> Goal | None:
    """Give the goal that held-out rows must meet. An update holds none out, and so has none."""
    options, earlier = data.options, data.start.model
    goal = options.goal(data.source.schema.multilabel)
    if earlier and goal and options.threshold not in (None, earlier.options.threshold):
        raise StreamhikError(
            f"an update holds no rows out, so --threshold must be a number, not {options.threshold}"
        )
    return None if earlier else goal


def first_threshold(data: Dataset, posed: ProblemSet) -> float:
    """Give the threshold that needs no held-out rows: the user's, an earlier model's, or zero."""
    options, earlier = data.options, data.start.model
    if not earlier or options.threshold not in (None, earlier.options.threshold):
        return Rule.of(posed.targets, options).threshold
    if earlier.threshold and not (posed.targets.is_binary or posed.targets.multilabel):
        warn("the model now has more than two classes, so its threshold is dropped")
        return 0.0
    return earlier.threshold


def most_folds(data: Dataset) -> int:
    """Give the folds that the sample's times or groups allow."""
    if data.validation:
        return 1
    if not (held_by := data.source.schema.held_by):
        return _FOLDS
    keys = np.concatenate([run.labelled().keys for run in data.sample.runs])
    return min(max(parts.most_folds(held_by, keys), 1 + (held_by == "group")), _FOLDS)


def choose_threshold(
    data: Dataset, posed: ProblemSet, model: Model, goal: Goal, dealt: int
) -> Decision | None:
    """Meet the goal on held-out rows, or say why not. The rows are dealt into so many folds."""
    held = min(model.tables.nbytes, data.budget.limits.finished)
    try:
        if posed.extent.rows < FEW_ROWS and not data.validation:
            if data.options.threshold is None:
                return None
            raise StreamhikError(f"there are fewer than {FEW_ROWS} rows")
        # What is worth a warning here got one from the fit itself.
        with progress.stage("threshold"), warnings.catch_warnings(action="ignore"):
            decision = _on_folds(replace(data, budget=data.budget.less(held)), posed, goal, dealt)
    except ScratchError:
        raise
    except StreamhikError as error:
        warn(f"held-out rows could not choose a threshold, so it is a score of 0: {error}")
        return None
    if not decision.reached:
        warn(
            f"held-out rows could not reach a precision of {goal.least:g}; the threshold is that"
            f" of their best, {decision.precision:.3f}"
        )
    return decision


def _on_folds(data: Dataset, fitted: ProblemSet, goal: Goal, dealt: int) -> Decision:
    data = with_validation_rows(data) if data.validation else data
    schema = data.source.schema
    with closing(data):
        alone = (0, dealt) if schema.looks_forward else None
        posed = stages.pose(data, fitted.plan, stages.encode(data, fitted.plan), alone)
        targets, tol = posed.targets, posed.options.tol
        if not (targets.is_binary or targets.multilabel):
            raise StreamhikError("the rows of --validate have a third class")
        factors = np.ones(targets.problems)
        if goal.metric == "f1":  # which is flat around its best, so that a rough fit will do
            tol = max(tol, ROUGH_TOL)
            if targets.problems > _MOST_LABELS:
                factors = _label_sample(data.shards.mass()[:-1])
        (numbers,) = factors.nonzero()
        # Of the folds that look forward, only the latest has nearly all the rows to learn from.
        folds = 1 if alone else -(-_HELD_OUT * dealt // (posed.extent.rows * len(numbers)))
        by_fold = map(targets.specs, range(min(folds, dealt)))
        specs = [each[number] for each in by_fold for number in numbers]
        measure = partial(pooled_scores, schema.weighted, factors, None)
        solve = partial(_solve, measure, fitted.C, tol, data.budget.limits.finished)
        solved = stages.solve(data, posed, Work(specs, solve, len(numbers), folds=dealt))
        by_fold_scores = {fold: each for found in solved for fold, each in found.results.items()}
    pooled = [each for fold in sorted(by_fold_scores) for each in by_fold_scores[fold]]
    if not (decision := decision_of(pooled, goal)):
        raise StreamhikError("they need both a row with a label and one without it")
    return decision


def _label_sample(masses: np.ndarray) -> np.ndarray:
    """Give each label the number of labels that it stands for, which is 0 for most.

    A label's chance is in proportion to its rows, as its part in micro F1 is. So the common ones
    all take part, and the rare ones at even steps.
    """
    order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
    falling = masses[order]
    rest = np.cumsum(falling[::-1])[::-1][:_MOST_LABELS]
    scale = np.max((_MOST_LABELS - np.arange(len(rest))) / rest, initial=0)
    chances = np.minimum(scale * falling, 1)
    taken = np.diff(np.floor(np.cumsum(np.append(0.5, chances)))) > 0
    factors = np.zeros(len(masses))
    factors[order[taken]] = 1 / chances[taken]
    return factors


def _solve(
    measure: Measure,
    C: float,
    tol: float,
    limit: int,
    posed: ProblemSet,
    solver: Solver,
    specs: Sequence[ProblemSpec],
) -> Attempt[Measured]:
    options, tables = replace(posed.options, tol=tol), posed.targets.tables
    return score_held_out(solver, posed.space, options, specs, tables, [C], measure, limit)
