"""Cross-validation, in which no held-out row, and no later one, helps to make what scores it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks, slices
from streamhik.features.steps import FitContext
from streamhik.models.metrics.rule import NEEDS_LOGISTIC, Rule
from streamhik.models.metrics.tally import NEED_ALL_SCORES, PLACES, Errors, Hits, Tally, added
from streamhik.options import CLASS_METRICS, REGRESSION_METRICS, Goal, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.annotations import checked_weights, require_weight_a_row
from streamhik.solvers.labels.parts import Parts, Periods, trains_on
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import reading
from streamhik.training import stages
from streamhik.training.advice import ROOM_FOR_ROWS, advising
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import (
    FEW_ROWS,
    HeldOut,
    Measure,
    Measured,
    MeasureMaker,
    decision_of,
    pooled_scores,
    score_held_out,
)
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.placement.shards import one_in
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import ROW_COST, Sample, nbytes_of, weights_of
from streamhik.training.splits import MarkedSource, uses_of, with_validation
from streamhik.training.tree.held_out import CANDIDATES, fold_trees, held_out_scores
from streamhik.training.trials.choices import expects_tree, may_have_codes, prepare, trials_choose_C

# From the rows' labels and keys, it gives each split's rows to train on and to score.
Splitter = Callable[[np.ndarray, np.ndarray | None], Iterable[tuple[Any, Any]]]

MAX_FOLDS = 2**16 - 1
LOWER_IS_BETTER = ("log_loss", "rmse", "mae")
_AROUND_DEFAULT = (1 / 16, 1 / 4, 1, 4, 16)


@dataclass(frozen=True)
class Validation:
    Cs: list[float]  # rising
    scores: np.ndarray  # (Cs, folds)
    metric: str
    converged: list[bool]
    tol: float

    @property
    def best_C(self) -> float:
        """The smallest of the values that score best."""
        return self.Cs[int(np.argmin(np.nanmean(as_losses(self.scores, self.metric), axis=1)))]


def as_losses(scores: np.ndarray, metric: str) -> np.ndarray:
    return scores if metric in LOWER_IS_BETTER else -scores


def validate(
    data: Dataset, Cs: Sequence[float] | None, folds: int | Splitter, metric: str | None = None
) -> Validation:
    """Score each C on each fold. If the dataset has validation data, that is the one fold.

    Without `Cs`, a range around the default is scored. An empty list scores the default itself.
    """
    for C in Cs or ():
        Options(C=C)  # refused before any row is read
    Cs = None if Cs is None else sorted(set(map(float, Cs)))
    metric = metric_for(metric, data.options, data.source.schema.multilabel)
    if not (callable(folds) or (isinstance(folds, Integral) and 2 <= folds <= MAX_FOLDS)):
        raise StreamhikError(f"--folds must be a whole number from 2 to {MAX_FOLDS}, not {folds!r}")
    with advising(data, ROOM_FOR_ROWS):
        if callable(folds):
            return with_scores(_score_splits(data, Cs, folds, metric))
        found, _ = score_folds(data, Cs, 1 if data.validation else folds, metric)
    if data.source.schema.looks_forward:  # in the order of time, though fold 0 is the latest
        found = replace(found, scores=found.scores[:, ::-1])
    return with_scores(found)


def score_folds(
    data: Dataset,
    Cs: list[float] | None,
    folds: int,
    metric: str,
    only: range | None = None,
    bar: float = np.inf,
) -> tuple[Validation, ProblemSet]:
    """Score the folds, and also return the problems that were solved last.

    With `only`, those folds serve to rank options, so they may share their codes and their C.
    No fold gets a further read if the first one's loss is above the `bar` at every C.
    """
    data = with_validation_rows(data) if data.validation else replace(data)
    found = None
    with closing(_reads(data, Cs, folds, only)) as reads:
        for data, posed, scored in reads:
            tried = [posed.C * step for step in _AROUND_DEFAULT] if Cs is None else Cs or [posed.C]
            tried = found.Cs if found and Cs is None else tried  # the first read places the range
            found = found or Validation(
                tried,
                np.full((len(tried), folds), np.nan),
                metric,
                [True] * len(tried),
                posed.options.tol,
            )
            solver = _tree_folds if posed.plan.is_tree else _flat_folds
            for step, tallies, converged, _ in solver(data, posed, scored, folds, tried, metric):
                found.converged[step] &= converged
                for fold, parts in tallies.items():
                    if tally := reduce(added, parts):
                        found.scores[step, fold] = tally.metrics().get(metric, np.nan)
            if (as_losses(found.scores[:, 0], metric) > bar).all():
                return replace(found, scores=found.scores[:, : scored.stop]), posed
    assert found
    return found, posed


def with_scores(found: Validation) -> Validation:
    """Refuse a result in which no fold could be scored."""
    if np.isnan(found.scores).all():
        ranks = found.metric in ("roc_auc", "average_precision")
        needed = "the rows of two classes" if ranks else "the labelled rows"
        raise StreamhikError(f"no fold has {needed} that {found.metric} needs")
    return found


def stopped_short(found: Validation) -> str | None:
    """Word a warning for the values of C whose folds did not all reach `tol`, if there are any."""
    short = [f"{C:g}" for C, done in zip(found.Cs, found.converged, strict=True) if not done]
    advice = (
        f"stopped short of a gap of {found.tol:g}; raise --tol, or --max-passes if they ran out"
    )
    return f"C = {', '.join(short)} {advice}" if short else None


def metric_for(metric: str | None, options: Options, multilabel: bool) -> str:
    """Give the default metric, or the user's if it applies."""
    if options.regression:
        allowed: tuple[str, ...] = REGRESSION_METRICS
    else:
        left_out = "balanced_accuracy" if multilabel else "micro_f1"
        allowed = tuple(name for name in CLASS_METRICS if name != left_out)
    if metric is None:
        return "micro_f1" if multilabel else allowed[0]
    if metric not in allowed:
        hint = "; it needs --regression" * (metric in REGRESSION_METRICS)
        raise StreamhikError(f"--metric must be one of {', '.join(allowed)}, not {metric!r}{hint}")
    if metric == "log_loss" and options.loss != "logistic":
        raise StreamhikError(f"log_loss needs {NEEDS_LOGISTIC}")
    return metric


def _reads(
    data: Dataset, Cs: list[float] | None, folds: int, only: range | None
) -> Generator[tuple[Dataset, ProblemSet, range], None, None]:
    """Encode the rows, and tell which folds that read serves.

    Folds share one read, unless they look forward, or labels choose what scores them.
    A trial may place a shared range of C, since that changes no score at any one value.
    """
    schema, scored = data.source.schema, only or range(folds)
    context = FitContext(data.options, schema.columns)
    with closing(data):
        sample = data.sample
        own_C = Cs == [] and (trials_choose_C(context) or expects_tree(data, sample))
        chooses = not only and (own_C or may_have_codes(sample, context))
        if not (schema.looks_forward or data.options.most_crosses or chooses):
            posed = prepare(data, not Cs, may_weigh=Cs == [])
            del data.sample, sample
            yield data, posed, scored
            return
        data = data.rereadable()
    with closing(data):
        rows, parts, rule = _dealt_rows(data, sample, folds)
    data = replace(data, budget=data.budget.less(sample.nbytes + 2 * nbytes_of([rows])))
    data.sample = sample
    # Among the rows that it trains on, a given split holds out any.
    held_by = None if schema.held_by == "validate" else schema.held_by
    for fold in scored:
        trained = trains_on(parts, fold, schema.looks_forward) & (weights_of(rows) > 0)
        others = data.subset([rows.where(trained)], held_by)
        horizon = rule.start_of(fold) if isinstance(rule, Periods) else None
        alone = (fold, folds) if schema.looks_forward else None
        with closing(data):
            yield (
                data,
                prepare(data, not Cs, Cs == [], others, horizon, alone),
                range(fold, fold + 1),
            )


def _dealt_rows(
    data: Dataset, sample: Sample, folds: int
) -> tuple[Block, np.ndarray, Parts | None]:
    """Take rows from all over the data, with their folds and any rule by which keys gave those."""
    plan = stages.plan(sample, data.context())
    extent = stages.pose(data, plan, stages.encode(data, plan)).extent
    step = -(-(extent.nnz + ROW_COST * extent.rows) // data.shards.sample_nnz)
    weights, parts, rule = data.shards.dealt(folds, step)
    runs, start = [], 0
    for block in _map(Block.labelled, data.source, data):
        runs.append(block.where(one_in(step, slice(start, start + block.rows))))
        start += block.rows
    return Block.joined(runs)._replace(weights=weights), parts, rule


def with_validation_rows(data: Dataset) -> Dataset:
    """Put the validation data after the training rows, marked as held out."""
    assert data.validation
    weights = data.weights
    if weights is not None:
        ones = map(np.ones, _map(attrgetter("rows"), data.validation, data))
        pieces = chain(map(weights.__getitem__, slices(len(weights))), ones)
        weights = checked_weights(pieces, data.budget.limits.labels, data.options.scratch)
    both = with_validation(data.source, data.validation)
    return replace(data, source=both, weights=weights, validation=None)


def _score_splits(
    data: Dataset, Cs: list[float] | None, splitter: Splitter, metric: str
) -> Validation:
    """Splits may overlap, so each has reads of its own. The first settles the values of C."""
    data = replace(data.rereadable(numbered=True), executor=data.executor)
    source = data.source
    if not (rows := source.size):
        raise StreamhikError(f"{source.name}: no rows to train on; the data is empty")
    if data.weights is not None:
        require_weight_a_row(data.weights, rows)
    labels, keys = zip(*_map(attrgetter("labels", "keys"), source, data), strict=True)
    y = np.zeros(rows) if source.schema.multilabel else np.concatenate(labels)
    found = []
    for split in splitter(y, np.concatenate(keys) if source.schema.held_by else None):
        marked = replace(data, source=MarkedSource(source, uses_of(*split, rows)))
        found.append(score_folds(marked, Cs, 1, metric)[0])
        Cs = found[0].Cs
    if not found:
        raise StreamhikError("the splitter gives no splits")
    converged = np.all([each.converged for each in found], axis=0).tolist()
    return replace(found[0], scores=np.hstack([each.scores for each in found]), converged=converged)


def _map(function: Callable[[Block], Any], source: Source, data: Dataset) -> Iterator[Any]:
    threads, nnz = reading(data.budget, data.executor.local)
    return map_blocks(function, source, threads, "folds", nnz)


def _flat_folds(
    data: Dataset, posed: ProblemSet, scored: range, folds: int, Cs: list[float], metric: str
) -> Iterator[Measured]:
    specs = [spec for fold in scored for spec in posed.targets.specs(fold)]
    solve = partial(_solve, Cs, _measure_maker(data, posed), data.budget.limits.finished)
    return stages.solve(data, posed, Work(specs, solve, posed.targets.problems, len(Cs), folds))


def _solve(
    Cs: list[float],
    maker: MeasureMaker,
    limit: int,
    posed: ProblemSet,
    solver: Solver,
    specs: Sequence[ProblemSpec],
) -> Attempt[Measured]:
    options, tables = posed.options, posed.targets.tables
    return score_held_out(solver, posed.space, options, specs, tables, Cs, maker, limit)


def _tree_folds(
    data: Dataset, posed: ProblemSet, scored: range, folds: int, Cs: list[float], metric: str
) -> Iterator[Measured]:
    data.shards.deal_folds(folds)
    maker, rule = _measure_maker(data, posed), Rule.of(posed.targets, data.options)
    # Before a threshold is chosen, nobody knows how many labels will pass it.
    least = None if metric in NEED_ALL_SCORES else CANDIDATES if rule.multilabel else PLACES[-1]
    for fold in scored:
        for step, grown in enumerate(fold_trees(data, posed, fold, Cs)):
            batches = partial(held_out_scores, data, posed, grown, fold, rule, least)
            measure = maker(lambda measure, batches=batches: [measure(batches())])  # type: ignore[misc]
            yield Measured(step, {fold: [measure(batches())]}, grown.certificate.converged, [])


def _measure_maker(data: Dataset, posed: ProblemSet) -> MeasureMaker:
    rule = Rule.of(posed.targets, data.options)
    goal = posed.options.goal(rule.multilabel) if posed.extent.rows >= FEW_ROWS else None
    return partial(_tally_by, posed.targets, data.source.schema.weighted, rule, goal)


def _tally_by(
    targets: Targets,
    weighted: bool,
    rule: Rule,
    goal: Goal | None,
    apply: Callable[[Measure], list[Any]],
) -> Measure:
    """Each half of a fold chooses the other's threshold, so that no row chooses its own."""
    rules, factors = [], np.ones(targets.problems)
    for side in (1, 0) if goal else ():
        assert goal
        found = decision_of(apply(partial(pooled_scores, targets, weighted, factors, side)), goal)
        rules.append(replace(rule, threshold=found.threshold) if found else rule)
    return partial(_tally, targets, weighted, rules or [rule])


def _tally(
    targets: Targets, weighted: bool, rules: list[Rule], batches: Iterator[HeldOut]
) -> Tally | None:
    """Count what the metrics need, by one rule or by one for each half of the rows.

    Rows count by weight only if the data has a column of them.
    """
    total = None
    parts = (
        (rule, batch.half(side) if len(rules) > 1 else batch)
        for batch in batches
        for side, rule in enumerate(rules)
    )
    for rule, (_, labels, weights, scores, candidates) in parts:
        if not len(scores):
            continue
        counts = weights if weighted else None
        if rule.regression:
            predicted = scores[:, 0].clip(min=-np.inf if targets.floor is None else targets.floor)
            total = added(total, Errors.of(predicted - labels.codes, labels.codes, counts))
        else:
            scores = np.diff(scores) if targets.joint and targets.is_binary else scores
            hits = Hits.of(rule, scores, labels.codes, labels.indptr, counts, candidates)
            total = added(total, hits)
    return total
