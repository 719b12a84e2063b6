"""Gives a trained model its threshold.

Scores spread out as a model gets more rows, so a threshold from a sample would not suit it. The
folds here are of all rows, with the model's own plan and C. That costs one more read.

A precision or a recall is a promise about new rows. In a file that is in order of time or by user,
a scattered row is scored by a model that knows its neighbours, as no new row will be. So these
goals hold out *stretches* of consecutive rows, which in a shuffled file are as good as any.
"""

import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from streamhik.data.blocks import slices
from streamhik.files.scratch import ScratchError
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.threshold import Decision
from streamhik.models.model import Model
from streamhik.options import Goal
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels import parts
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.solver import Solver
from streamhik.training import stages
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import (
    FEW_ROWS,
    ROUGH_TOL,
    Measure,
    Measured,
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
        hint = "; they were consecutive rows, so shuffle data whose order means nothing"
        warn(
            f"held-out rows could not reach a precision of {goal.least:g}; the threshold is that"
            f" of their best, {decision.precision:.3f}{hint * _in_stretches(data, goal)}"
        )
    return decision


def _in_stretches(data: Dataset, goal: Goal) -> bool:
    return goal.metric != "f1" and not (data.validation or data.source.schema.held_by)


def _on_folds(data: Dataset, fitted: ProblemSet, goal: Goal, dealt: int) -> Decision:
    data = with_validation_rows(data) if data.validation else data
    schema, stretched = data.source.schema, _in_stretches(data, goal)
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
        # No stretch can stand for the others, however long it is.
        by_fold = map(targets.specs, range(dealt if stretched else min(folds, dealt)))
        specs = [each[number] for each in by_fold for number in numbers]
        measure = partial(pooled_scores, schema.weighted, factors, None)
        solve = partial(_solve, stretched, measure, fitted.C, tol, data.budget.limits.finished)
        solved = stages.solve(data, posed, Work(specs, solve, len(numbers), folds=dealt))
        by_fold_scores = {fold: each for found in solved for fold, each in found.results.items()}
    known = (list(filter(None, by_fold_scores[fold])) for fold in sorted(by_fold_scores))
    pooled = [reduce(add, each) for each in known if each]
    stretches = pooled if stretched else []
    if not (pooled and (decision := reduce(add, pooled).decision(goal, stretches))):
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


def _cut_stretches(rows: HeldRows) -> None:
    """Make each fold a stretch of every class's rows, so that data sorted by label has all in each.

    A shard has an even share of the rows, in their order, so all shards cut at about one place.
    """
    notes = rows.annotations
    assert notes.folds is not None
    count = len(notes.classes) + 1
    sizes = sum(np.bincount(_strata(notes, part), minlength=count) for part in slices(notes.rows))
    seen = np.random.default_rng(0).random(count)  # a fraction, so that rare labels fall evenly
    for part in slices(notes.rows):
        strata = _strata(notes, part)
        order = np.argsort(strata, kind="stable")
        rising, ranks = strata[order], np.empty(len(order))
        ranks[order] = seen[rising] + np.arange(len(order)) - rising.searchsorted(rising)
        notes.folds[part] = (ranks * _FOLDS // np.take(sizes, strata)).astype(np.uint16)
        seen += np.bincount(strata, minlength=count)


def _strata(notes: Annotations, part: slice) -> np.ndarray:
    """Give each row's class or last label. Rows without a label or a weight are one class more."""
    labels, counted = notes.labels(part), notes.weights_of(part) > 0
    codes = labels.codes
    if labels.indptr is not None:
        codes = np.append(codes, 0)[labels.indptr[1:] - 1]
        counted &= np.diff(labels.indptr) > 0
    return np.where(counted, codes, len(notes.classes))


def _solve(
    stretched: bool,
    measure: Measure,
    C: float,
    tol: float,
    limit: int,
    posed: ProblemSet,
    solver: Solver,
    specs: Sequence[ProblemSpec],
) -> Attempt[Measured]:
    if stretched:  # at each attempt, since a worker that replaces a lost one has scattered folds
        solver.rows.each(_cut_stretches)
    options, tables = replace(posed.options, tol=tol), posed.targets.tables
    return score_held_out(solver, posed.space, options, specs, tables, [C], measure, limit)
