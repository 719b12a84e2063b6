"""One option after another: score its candidates on the same held-out rows, and keep the best."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.spool import Spool
from streamhik.files.scratch import ScratchError
from streamhik.models.metrics.tally import PLACES
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.training import stages
from streamhik.training.advice import ROOM_FOR_ROWS, advising
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import ROUGH_PASSES, advantage
from streamhik.training.plan import Plan
from streamhik.training.sample import Sample, nbytes_of
from streamhik.training.tree.defaults import for_tree
from streamhik.training.trials.choices import FEW_FOR_LEAVES, classes_in, expects_tree, prepare
from streamhik.training.trials.leaves import Leaves, tree_contexts
from streamhik.training.trials.trial import Trials
from streamhik.training.trials.validation import as_losses, metric_for, score_folds, with_scores
from streamhik.training.trials.weighting import SPARSE

Choice = dict[str, Any]  # fields of `Options`

_SAMPLE_NNZ = 12 << 20
_FEWEST_FOLDS, _MOST_FOLDS = 3, 5  # that are dealt
_MANY_ROWS, _MANY_NNZ = 5000, 1 << 20  # with either, the fewest folds tell enough
_WORK = 1 << 26  # non-zeros times problems, that the folds of one candidate may take
_NOISE = 0.5  # standard errors, by which a candidate must win
_TOL = 0.03
_CHEAP_LEVELS, _LEVEL_ROWS = 32, 32  # more levels are tried only with so many rows for each
_FEW_FEATURES = 512  # More are taken for words or bins, which seldom gain by crosses.


class Candidate(NamedTuple):
    choice: Choice
    scores: np.ndarray  # of the first folds, as many as it got
    losses: np.ndarray  # of those folds, or of a tree's held-out rows
    options: Options  # with the defaults filled in
    matched: bool
    is_sparse: bool
    features: int
    rows: int

    @classmethod
    def of(
        cls, choice: Choice, scores: np.ndarray, losses: np.ndarray, plan: Plan, C: float
    ) -> "Candidate":
        options, ids = replace(plan.options, C=C), plan.pipeline.ids
        is_sparse = bool(ids.frequencies.sum() < SPARSE * max(len(ids), 1))
        matched, rows = bool(plan.pipeline.own), plan.expected.rows
        return cls(choice, scores, losses, options, matched, is_sparse, len(ids), rows)


class Tuned(NamedTuple):
    choice: Choice
    metric: str
    candidates: list[Candidate]  # in the order in which they were tried


# From the options, the choices that share one read since they differ only in C, and the bar.
_Scorer = Callable[[Threads, Options, list[Choice], float], list[Candidate]]


def choose_options(data: Dataset) -> tuple[Dataset, Tuned]:
    """Choose the options that were not given, and return a dataset that has them."""
    source, options, executor = data.source, data.options, data.executor
    with advising(data, ROOM_FOR_ROWS):
        kept = replace(data, executor=executor.local).rereadable()
        rows = _tuning_rows(kept)
        if not (source.paths or source.seekable):  # a pipe is spent by now
            data = kept
        del kept
        if not rows.most_folds(_MOST_FOLDS):
            raise StreamhikError(
                f"{source.name}: the column of --{source.schema.held_by} has only one value, so no"
                " rows can be held out to tune on"
            )
        scorer, metric = _scorer(rows)
        scored = partial(_scored, scorer, options, executor)
        (best,) = scored([[{}]], np.inf, "defaults")
    tried, columns = [best], source.schema.columns
    for name, changes in _CHANGES.items():
        choices: list[Choice] = []
        for change in changes(best, bool(columns and columns.is_table)):
            change = {key: value for key, value in change.items() if key not in options.given}
            if any(
                value not in (None, getattr(best.options, key)) for key, value in change.items()
            ):
                choice = _changed(best, change, options)
                choices += [choice] * (choice not in choices)
        jobs = [choices] if choices and name == "C" else [[choice] for choice in choices]
        found = scored(jobs, best.losses[0] + np.nanstd(best.losses), name)
        finalists = [each for each in found if len(each.scores) == len(best.scores)]
        winners = [each for each in finalists if advantage(each.losses, best.losses) > _NOISE]
        best = min([best, *winners], key=lambda each: np.nanmean(each.losses))
        tried += found
    return replace(data, options=_with(options, best.choice)), Tuned(best.choice, metric, tried)


def _tuning_rows(data: Dataset) -> Dataset:
    """Take random rows and a sample of any validation data, and pay for them from the budget."""
    with closing(data):
        sample = data.shards.sample(min(_SAMPLE_NNZ, data.budget.limits.tuning_nnz))
        runs = data.random_rows(sample)
    rows = data.subset(runs, data.source.schema.held_by)
    if data.validation:
        rows.validation = Spool(data.validation, held := data.validation_rows())
        runs = [*runs, *held]
    return replace(rows, budget=data.budget.less(nbytes_of(runs)))


def _weightings(best: Candidate, _: bool) -> Iterator[Choice]:
    options = best.options
    may_rank = best.matched or not best.is_sparse or best.features <= _FEW_FEATURES
    if may_rank and not options.scales_by_feature and options.quantizer == "adaptive":
        yield {"match_features": "no" if best.matched else "yes"}
    if best.matched:
        return
    if not best.is_sparse:
        yield {"tf": "sqrt", "scale_rows": "l1"}
        return
    if options.idf:
        yield {"tf": "raw", "idf": None, "scale_rows": None}
    else:
        yield {"tf": "log", "idf": 2.0, "scale_rows": "l1"}
        yield {"tf": "sqrt", "idf": 2.0, "scale_rows": "l1"}
    yield {"tf": "log", "idf": 1.0, "scale_rows": "l1"}


def _kernels(best: Candidate, _: bool) -> Iterator[Choice]:
    yield from ({"kernel": "hik"}, {"kernel": "chi2"})
    if not best.options.idf:  # weighted counts are damped already
        yield {"kernel": "ehik" if best.matched else "ghik"}


def _levels(best: Candidate, _: bool) -> Iterator[Choice]:
    count = best.options.levels or 1
    most = np.clip(best.rows // _LEVEL_ROWS, max(count, _CHEAP_LEVELS), MAX_LEVELS)
    least = count if best.options.idf else 2  # weighted counts gain nothing by fewer
    yield from ({"levels": n} for n in (count // 2, 2 * count) if least <= n <= most)


def _costs(best: Candidate, _: bool) -> Iterator[Choice]:
    """A tree takes smaller steps, since its size grows with C."""
    steps = (1 / 2, 2, 4) if best.options.tree == "yes" else (1 / 4, 4, 16)
    yield from ({"C": _rounded((best.options.C or 1) * step)} for step in steps)


def _crosses(best: Candidate, is_table: bool) -> Iterator[Choice]:
    options = best.options
    is_open = options.quantizer == "adaptive" and options.crosses is None and options.tree != "yes"
    if is_open and (is_table or best.features <= _FEW_FEATURES):
        yield {"crosses": "auto"}


_CHANGES = {
    "weighting": _weightings,
    "kernel": _kernels,
    "levels": _levels,
    "C": _costs,
    "crosses": _crosses,
}


def _changed(best: Candidate, change: Choice, options: Options) -> Choice:
    """Make a change to the best choice. Any other than that of C comes with a C of its own."""
    named = best.options.unasked(options) if "C" in change or best.options.tree == "yes" else {}
    choice = named | best.choice | {"C": None} | change
    return {key: value for key, value in choice.items() if value is not None}


def _with(options: Options, choice: Choice) -> Options:
    """A choice counts as given even at its default, as it does when it comes as flags."""
    return replace(options, **choice, given=options.given.union(choice))


def _rounded(C: float) -> float:
    return float(f"{C:.3g}")


def _scored(
    scorer: _Scorer,
    options: Options,
    executor: Executor,
    jobs: Sequence[list[Choice]],
    bar: float,
    name: str,
) -> list[Candidate]:
    """A cluster's workers take one job each. Here they take turns, since they share one budget."""
    if not jobs:
        return []
    spread = isinstance(executor, Cluster)
    task = partial(_score, scorer, ONE_THREAD if spread else executor.local, options, bar)
    candidates: list[Candidate] = []
    with progress.stage(f"tune {name}", len(jobs)) as shown:
        for found in (executor if spread else ONE_THREAD).map(task, jobs):
            if isinstance(found, StreamhikError):
                warn(f"--tune left out a candidate for the {name}: {found}")
            else:
                candidates += found
            shown.advance(1)
    return candidates


def _score(
    scorer: _Scorer, threads: Threads, options: Options, bar: float, choices: list[Choice]
) -> list[Candidate] | StreamhikError:
    """A job that fails gives its error, and one that does not suit the options gives nothing."""
    try:
        chosen = _with(options, choices[len(choices) // 2])
    except StreamhikError:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):  # the fit itself will say it
            found = scorer(threads, chosen, choices, bar)
    except StreamhikError as error:
        if choices == [{}] or isinstance(error, ScratchError):
            raise
        return error  # as when its levels do not fit the budget
    for each in found:  # without its C, a tree's own trial would choose again
        if each.choice and each.options.tree == "yes" and options.C is None:
            each.choice["C"] = _rounded(each.options.C or 1)
    return found


def _scorer(rows: Dataset) -> tuple[_Scorer, str]:
    """Settle which rows score all candidates, and by which metric."""
    options, blocks = rows.options, rows.rows.blocks
    sample, multilabel = (
        Sample(blocks, rows.rows.size, is_whole=True),
        rows.source.schema.multilabel,
    )
    if expects_tree(rows, sample) and sample.rows >= FEW_FOR_LEAVES:
        with warnings.catch_warnings(action="ignore"), closing(replace(rows)) as data:
            plan = prepare(data).plan
            leaves = Leaves.of(Trials.of(data, sample, None), plan)
        scorer = partial(_on_leaves, leaves, plan.options.unasked(options), plan.chosen)
        return scorer, f"ndcg_at_{PLACES[-1]}"
    nnz, classes = sum(len(block.data) for block in blocks), classes_in(sample, rows)
    many = sample.rows >= _MANY_ROWS or nnz >= _MANY_NNZ
    affordable = max(_WORK // max(nnz * (classes if classes > 2 else 1), 1), 1)
    dealt = _FEWEST_FOLDS if many or affordable < _MOST_FOLDS else _MOST_FOLDS
    dealt = 1 if rows.validation else rows.most_folds(dealt)
    metric = _metric(options, multilabel)
    return partial(_on_folds, rows, dealt, min(affordable, dealt), metric), metric


def _metric(options: Options, multilabel: bool) -> str:
    if options.loss == "logistic":
        return "log_loss"
    if options.class_weight == "balanced" and not multilabel:
        return "balanced_accuracy"
    return metric_for(None, options, multilabel)


def _on_folds(
    rows: Dataset,
    dealt: int,
    folds: int,
    metric: str,
    threads: Threads,
    options: Options,
    choices: list[Choice],
    bar: float,
) -> list[Candidate]:
    """Solve the first `folds` roughly, at each C from the last."""
    tol, passes = max(options.tol, _TOL), min(options.max_passes, ROUGH_PASSES)
    data = replace(rows, options=replace(options, tol=tol, max_passes=passes), executor=threads)
    Cs = [choice["C"] for choice in choices if "C" in choice]
    found, posed = score_folds(data, Cs, dealt, metric, range(folds), bar)
    plan = replace(posed.plan, pipeline=posed.pipeline)
    return [
        Candidate.of(choice, scores, as_losses(scores, metric), plan, C)
        for choice, scores, C in zip(
            choices, with_scores(found).scores[:, :folds], found.Cs, strict=True
        )
    ]


def _on_leaves(
    leaves: Leaves,
    automatic: Choice,
    factor: float,
    threads: Threads,
    options: Options,
    choices: list[Choice],
    _: float,
) -> list[Candidate]:
    """Fit a few leaves of a tree. Its own trial has chosen the defaults and the factor on C."""
    options = for_tree(_with(options, automatic) if choices == [{}] else options)
    with closing(replace(leaves.data, options=options, executor=threads)) as data:
        (context,) = tree_contexts(data.context(), leaves.sample.values(), False)
    plan = replace(stages.plan(leaves.sample, context), chosen=factor)
    found = []
    for choice in choices:
        C = choice.get("C", options.C or plan.default_C)
        plan = replace(plan, options=replace(plan.options, C=C))
        losses = leaves._replace(data=data).losses(plan)
        found.append(Candidate.of(choice, 1 - losses.mean(keepdims=True), losses, plan, C))
    return found
