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
from streamhik.models.metrics.threshold import Decision, Pooled
from streamhik.models.model import Model
from streamhik.models.tree import Tree
from streamhik.options import Goal
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn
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
    always,
    label_sample,
    pooled_scores,
    score_held_out,
)
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.problems import ProblemSet
from streamhik.training.tree.held_out import CANDIDATES, few_labels, fold_trees, held_out_scores
from streamhik.training.trials.validation import with_validation_rows

_FOLDS = 5
_HELD_OUT = 100_000  # rows, times the labels, that tell enough
_MOST_LABELS = 64
_FEW = 8  # of those labels, that a row of a tree is searched for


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
            data.budget = data.budget.less(held)
            decision = _on_folds(data, posed, model.tree, goal, dealt)
    except ScratchError:
        raise
    except StreamhikError as error:
        warn(f"held-out rows could not choose a threshold, so it is a score of 0: {error}")
        return None
    if not decision.reached:
        hint = "; they were consecutive rows, so shuffle data whose order means nothing"
        best = getattr(decision, goal.metric)
        warn(
            f"held-out rows could not reach a {goal.metric} of {goal.least:g}; the threshold is"
            f" that of their best, {best:.3f}{hint * _in_stretches(data, goal)}"
        )
    return decision


def _in_stretches(data: Dataset, goal: Goal) -> bool:
    return goal.metric != "f1" and not (data.validation or data.source.schema.held_by)


def _on_folds(data: Dataset, fitted: ProblemSet, tree: Tree, goal: Goal, dealt: int) -> Decision:
    stretched = _in_stretches(data, goal)
    if tree.is_flat or data.validation:
        data = with_validation_rows(data) if data.validation else data
        with closing(data):
            alone = (0, dealt) if data.source.schema.looks_forward else None
            posed = stages.pose(data, fitted.plan, stages.encode(data, fitted.plan), alone)
            posed = replace(posed, options=replace(posed.options, C=fitted.C))
            if tree.is_flat:
                pooled = _of_flat_folds(data, posed, goal, dealt, stretched)
            else:
                own = tree if len(posed.targets.classes) == tree.labels else None
                pooled = _of_tree_folds(data, posed, own, goal, dealt, stretched)
    else:  # whose rows are still at hand
        pooled = _of_tree_folds(data, fitted, tree, goal, dealt, stretched)
    if not (pooled and (decision := reduce(add, pooled).decision(goal, pooled * stretched))):
        raise StreamhikError("they need both a row with a label and one without it")
    return decision


def _folds(data: Dataset, posed: ProblemSet, labels: int, dealt: int, stretched: bool) -> range:
    """Choose the folds to score. No stretch can stand for the others, however long it is.

    Of the folds that look forward, only the latest has nearly all the rows to learn from.
    """
    if data.source.schema.looks_forward:
        return range(1)
    enough = -(-_HELD_OUT * dealt // (posed.extent.rows * labels))
    return range(dealt if stretched else min(enough, dealt))


def _of_flat_folds(
    data: Dataset, posed: ProblemSet, goal: Goal, dealt: int, stretched: bool
) -> list[Pooled]:
    targets, tol = posed.targets, posed.options.tol
    if not (targets.is_binary or targets.multilabel):
        raise StreamhikError("the rows of --validate have a third class")
    factors = np.ones(targets.problems)
    if goal.metric == "f1":  # which is flat around its best, so that a rough fit will do
        tol = max(tol, ROUGH_TOL)
        if targets.problems > _MOST_LABELS:
            factors = label_sample(data.shards.mass()[:-1], _MOST_LABELS)
    (numbers,) = factors.nonzero()
    by_fold = map(targets.specs, _folds(data, posed, len(numbers), dealt, stretched))
    specs = [each[number] for each in by_fold for number in numbers]
    measure = partial(pooled_scores, targets, data.source.schema.weighted, factors, None)
    solve = partial(_solve, stretched, measure, tol, data.budget.limits.finished)
    solved = stages.solve(data, posed, Work(specs, solve, len(numbers), folds=dealt))
    scores = {fold: each for found in solved for fold, each in found.results.items()}
    known = (list(filter(None, scores[fold])) for fold in sorted(scores))
    return [reduce(add, each) for each in known if each]


def _of_tree_folds(
    data: Dataset, posed: ProblemSet, tree: Tree | None, goal: Goal, dealt: int, stretched: bool
) -> list[Pooled]:
    """For F1, a few paths of the model's own tree will do. A promise takes whole new trees."""
    data.shards.deal_folds(dealt)
    if stretched:
        _cut_stretches(data.shards.here.annotations)
    targets, factors, labels = posed.targets, np.ones(posed.targets.problems), None
    if tree := tree if goal.metric == "f1" else None:
        factors = few_labels(tree, data.shards.mass()[:-1])
        labels = np.flatnonzero(factors)
    rule, pooled = Rule(targets.classes, logistic=posed.options.loss == "logistic"), []
    for fold in _folds(data, posed, int((factors > 0).sum()), dealt, stretched):
        (grown,) = fold_trees(data, posed, fold, [posed.C], tree, labels)
        batches = held_out_scores(data, posed, grown, fold, rule, _FEW if tree else CANDIDATES)
        pooled.append(pooled_scores(targets, data.source.schema.weighted, factors, None, batches))
    return list(filter(None, pooled))


def _cut_stretches(notes: Annotations) -> None:
    """Make each fold a stretch of every class's rows, so that data sorted by label has all in each.

    A shard has an even share of the rows, in their order, so all shards cut at about one place.
    """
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
    tol: float,
    limit: int,
    posed: ProblemSet,
    solver: Solver,
    specs: Sequence[ProblemSpec],
) -> Attempt[Measured]:
    if stretched:  # at each attempt, since a worker that replaces a lost one has scattered folds
        solver.rows.each(lambda rows: _cut_stretches(rows.annotations))
    options, tables = replace(posed.options, tol=tol), posed.targets.tables
    return score_held_out(
        solver, posed.space, options, specs, tables, [posed.C], always(measure), limit
    )
