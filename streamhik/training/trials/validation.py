"""Cross-validation in which no held-out row, and no later one, helps to make what scores it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks, slices
from streamhik.features.steps import FitContext
from streamhik.features.steps.codes import Codes
from streamhik.files.scratch import ScratchArray
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.solvers.labels.annotations import Weights, checked_weights, require_weight_a_row
from streamhik.solvers.labels.classes import require_labels
from streamhik.solvers.labels.parts import Parts, Periods, trains_on
from streamhik.solvers.streaming.memory_plan import reading
from streamhik.training.advice import advising
from streamhik.training.folds import CrossValidation, Validation
from streamhik.training.placement.placements import Work
from streamhik.training.placement.shard import Shard
from streamhik.training.placement.shards import SAMPLE_NNZ, Shards, one_in
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import ROW_COST
from streamhik.training.splits import MarkedSource, uses_of, with_validation
from streamhik.training.train import train
from streamhik.training.trials.choices import trials_choose_C
from streamhik.training.trials.trial import Rows

# From the rows' labels and keys, each split's rows to train on and to score.
Splitter = Callable[[np.ndarray, np.ndarray | None], Iterable[tuple[Any, Any]]]
_Dealt = tuple[Block, np.ndarray | None, np.ndarray, Parts | None]  # rows, and `Shards.dealt`


def validate(
    source: Source,
    options: Options,
    executor: Executor,
    task: CrossValidation,
    weights: Weights = None,
    reserved: int = 0,
    validation: Source | None = None,
    ranking: bool = False,
) -> Validation:
    """With `validation`, the task has one fold, which scores those rows.

    If the scores are only for `ranking` options, the folds may share their codes and their C.
    """
    if validation:
        require_labels(source)
        budget = Budget(options.memory, reserved + source.schema.nbytes)
        place = budget.limits.labels, options.scratch
        if (given := checked_weights(weights, *place)) is not None:
            pieces = map(given.__getitem__, slices(len(given)))
            counts = _map(attrgetter("rows"), validation, budget, executor)
            weights = checked_weights(chain(pieces, map(np.ones, counts)), *place)
        source = with_validation(source, validation)
    return _with_scores(_scores(source, options, executor, task, weights, reserved, ranking))


def validate_splits(
    source: Source,
    options: Options,
    executor: Executor,
    splitter: Splitter,
    Cs: Sequence[float] | None,
    metric: str | None,
    weights: Weights = None,
    reserved: int = 0,
) -> Validation:
    """Splits may overlap, so each has reads of its own. The first settles the values of C."""
    require_labels(source)
    budget = Budget(options.memory, reserved + source.schema.nbytes)
    shard = Shard(source, options, budget, executor.local)
    shard.spool(numbered=True)
    source = shard.source
    if not (rows := source.size):
        raise StreamhikError(f"{source.name}: no rows to train on; the data is empty")
    if (weights := checked_weights(weights, budget.limits.labels, options.scratch)) is not None:
        require_weight_a_row(weights, rows)
    pairs = _map(attrgetter("labels", "keys"), source, budget, executor)
    labels, keys = zip(*pairs, strict=True)
    y = np.zeros(rows) if source.schema.multilabel else np.concatenate(labels)
    found = []
    for split in splitter(y, np.concatenate(keys) if source.schema.held_by else None):
        task = CrossValidation(Cs, None, metric)
        marked = MarkedSource(source, uses_of(*split, rows))
        found.append(_scores(marked, options, executor, task, weights, reserved + shard.spooled))
        Cs = found[0].Cs
    if not found:
        raise StreamhikError("the splitter gives no splits")
    converged = np.all([each.converged for each in found], axis=0).tolist()
    scores = np.hstack([each.scores for each in found])
    return _with_scores(replace(found[0], scores=scores, converged=converged))


def _scores(
    source: Source,
    options: Options,
    executor: Executor,
    task: CrossValidation,
    weights: Weights,
    reserved: int,
    ranking: bool = False,
) -> Validation:
    """Folds share one read, unless they look forward, or labels choose what scores them.

    A trial may place a shared range of C, since that changes no score at any one value.
    """
    forward = source.schema.looks_forward
    context = FitContext(options, source.schema.columns)
    own_C = task.scores_default and trials_choose_C(context)
    apart = forward or options.most_crosses or (own_C and not ranking)
    if not apart and (ranking or not context.is_table):
        return train(source, options, executor, task, weights, reserved)
    require_labels(source)
    taken = reserved + source.schema.nbytes
    with advising(source, options, taken, None, executor is not executor.local):
        budget = Budget(options.memory, taken)
        budget.require()
        weights = checked_weights(weights, budget.limits.labels, options.scratch)
        if not source.paths or executor is executor.local:  # to be parsed only once
            shard = Shard(source, options, budget, executor.local)
            shard.spool()
            source, executor = shard.source, executor.local
            reserved += shard.spooled
        apart = apart or _may_have_codes(source, context, reserved, executor)
    if not apart:
        return train(source, options, executor, task, weights, reserved)
    rows, own, parts, rule = _dealt(source, options, executor, task.folds, weights, reserved)
    reserved += 2 * sum(array.nbytes for array in rows if array is not None)
    # Among the rows that it trains on, a given split holds out any.
    held_by = None if source.schema.held_by == "validate" else source.schema.held_by
    for fold in task.each_fold(alone=forward):
        trained = trains_on(parts, fold, forward) & (own is None or own > 0)
        horizon = rule.start_of(fold) if isinstance(rule, Periods) else None
        weighed = None if own is None else own[trained]
        others = Rows([rows.where(trained)], weighed, held_by, horizon)
        found = train(source, options, executor, task, weights, reserved, choosers=others)
    return found


def _may_have_codes(source: Source, context: FitContext, reserved: int, executor: Executor) -> bool:
    budget = Budget(context.options.memory, reserved + source.schema.nbytes)
    with closing(Shards(source, context.options, budget, executor)) as shards:
        shards.open()
        return bool(len(Codes.candidates(shards.sample().values(), context)))


def _dealt(
    source: Source,
    options: Options,
    executor: Executor,
    folds: int,
    weights: ScratchArray | None,
    reserved: int,
) -> _Dealt:
    plain = replace(options, crosses=None)
    nobody = Rows([], None, None)  # since nothing needs to be chosen yet
    return train(source, plain, executor, _Dealing(folds), weights, reserved, choosers=nobody)


def _with_scores(found: Validation) -> Validation:
    if np.isnan(found.scores).all():
        ranks = found.metric in ("roc_auc", "average_precision")
        needed = "the rows of two classes" if ranks else "the labelled rows"
        raise StreamhikError(f"no fold has {needed} that {found.metric} needs")
    return found


def _map(
    function: Callable[[Block], Any], source: Source, budget: Budget, executor: Executor
) -> Iterator[Any]:
    threads, nnz = reading(budget, executor.local)
    return map_blocks(function, source, threads, "folds", nnz)


class _Dealing:
    """The task of finding rows from all over the data, with their weights and folds."""

    stays_here = needs_C = False
    alone = None

    def __init__(self, folds: int) -> None:
        self._folds = folds

    def begin(self, posed: ProblemSet, shards: Shards) -> Work:
        most = min(SAMPLE_NNZ, shards.budget.limits.sample_nnz)
        step = -(-(posed.extent.nnz + ROW_COST * posed.extent.rows) // most)
        dealt = shards.dealt(self._folds, step)
        runs, start = [], 0
        for block in _map(Block.labelled, shards.source, shards.budget, shards.threads):
            runs.append(block.where(one_in(step, slice(start, start + block.rows))))
            start += block.rows
        self._found = Block.joined(runs)._replace(weights=None), *dealt
        return Work([], lambda *_: iter(()))  # type: ignore[arg-type,return-value]

    def keep(self, result: Any) -> None:
        """It solves nothing."""

    def assemble(self) -> _Dealt:
        return self._found
