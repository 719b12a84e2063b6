"""One option after another: try its candidates, drop the poor ones early, and keep the best."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Source
from streamhik.data.spool import Spool
from streamhik.files.scratch import ScratchError
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.solvers.labels.annotations import Weights, checked_weights, require_weight_a_row
from streamhik.solvers.labels.classes import require_labels
from streamhik.training.advice import advising
from streamhik.training.folds import LOWER_IS_BETTER, CrossValidation
from streamhik.training.placement.shard import Shard
from streamhik.training.sample import RandomRows
from streamhik.training.train import validation_sample
from streamhik.training.trials.trial import Rows, fitting_folds
from streamhik.training.trials.validation import validate

Choice = dict[str, Any]  # fields of `Options`

_SAMPLE_NNZ = 12 << 20
_ROOM = 1.5  # times the spare bytes of a fit, which leaves room for the sample
_FOLDS, _FINALISTS = 5, 2
_MANY_ROWS, _FOLDS_OF_MANY = 5000, 3  # with as many rows, so many of the folds tell enough
_NOISE = 0.5  # standard errors, by which a candidate must win
_TOL, _MAX_PASSES = 0.03, 30  # a rough solution ranks candidates as an exact one does
_SPARSE = 0.25  # the share of features in a row, under which their frequencies differ enough


@dataclass(frozen=True)
class _Trial:
    choice: Choice
    scores: np.ndarray  # of the first folds; higher is better
    options: Options  # with the defaults filled in
    matched: bool
    density: float
    metric: str


_Judge = Callable[[Threads, tuple[Choice, range]], _Trial | StreamhikError | None]


class Candidate(NamedTuple):
    choice: Choice
    scores: np.ndarray  # of the folds that it got


class Tuned(NamedTuple):
    """A pipe is spent by now, so the source and the weights come in a form that can be read."""

    source: Source
    weights: Weights
    choice: Choice
    metric: str
    candidates: list[Candidate]  # in the order in which they were tried


def tune(
    source: Source,
    options: Options,
    executor: Executor,
    weights: Weights = None,
    reserved: int = 0,
    validation: Source | None = None,
) -> Tuned:
    """Choose the options that were not given."""
    require_labels(source)
    budget = Budget(options.memory, reserved + source.schema.nbytes)
    refusals = partial(
        advising, source, options, reserved + source.schema.nbytes, None, False, _ROOM
    )
    with refusals():
        budget.require()
        shard = Shard(source, options, budget, executor.local)
        shard.spool(numbered=weights is not None)
        drawn = _drawn(shard, min(_SAMPLE_NNZ, budget.limits.tuning_nnz))
        reserved += drawn.nbytes
        if validation:
            judges = validation_sample(source, validation, options, budget, executor)
            validation = Spool(validation, judges.runs)
            reserved += judges.nbytes
    weights = checked_weights(weights, budget.limits.labels, options.scratch)
    if weights is not None:
        require_weight_a_row(weights, shard.source.size or 0)
    own = drawn.weights(weights)
    sample = Rows(drawn.runs, own, source.schema.held_by).spool(source)
    if not source.paths and not source.seekable:
        source = shard.source
    del shard

    if not (dealt := fitting_folds(sample, _FOLDS)):
        raise StreamhikError(
            f"{source.name}: the column of --{source.schema.held_by} has only one value, so no"
            " rows can be held out to tune on"
        )
    judge = partial(_judge, sample, validation, dealt, options, own, reserved)
    enough = _FOLDS if sample.size < _MANY_ROWS else _FOLDS_OF_MANY
    folds = range(1 if validation else min(enough, dealt))
    with refusals():
        (best,) = _judged(judge, [({}, folds)], executor, "defaults")
    assert best  # the defaults raise their errors
    tried = [best]
    for name, candidates in _CANDIDATES.items():
        choices: list[Choice] = []
        for change in candidates(best):
            choice = best.choice | {key: change[key] for key in change if key not in options.given}
            choice = {key: value for key, value in choice.items() if value is not None}
            choices += [choice] * (choice not in [best.choice, *choices])
        runners = _race(judge, best, choices, executor, name)
        winners = [trial for trial in runners if _beats(trial, best)]
        best = max([best, *winners], key=lambda trial: np.nanmean(trial.scores))
        tried += runners
    sign = -1 if best.metric in LOWER_IS_BETTER else 1
    scored = [Candidate(trial.choice, sign * trial.scores) for trial in tried]
    return Tuned(source, weights, best.choice, best.metric, scored)


def _drawn(shard: Shard, most: int) -> RandomRows:
    """Random rows with up to about `most` non-zeros."""
    sample = shard.sample(most)
    if sample.is_whole:
        return RandomRows.all_of(sample.runs)
    share = sample.share
    del sample
    return shard.draw(share)


def _weightings(best: _Trial) -> Iterator[Choice]:
    if not best.options.scales_by_feature and best.options.quantizer == "adaptive":
        yield {"match_features": "no" if best.matched else "yes"}
    if best.density < _SPARSE and not best.matched:
        yield {"tf": "log", "idf": 1.0, "scale_rows": "l1"}
        yield {"tf": "log", "idf": 2.0, "scale_rows": "l1"}
        yield {"tf": "sqrt", "idf": 2.0, "scale_rows": "l1"}
    elif not best.matched:
        yield {"tf": "sqrt", "scale_rows": "l1"}


def _kernels(best: _Trial) -> Iterator[Choice]:
    yield from ({"kernel": name} for name in ("chi2", "ehik" if best.matched else "ghik"))


def _levels(best: _Trial) -> Iterator[Choice]:
    count = best.options.levels or 1
    yield from ({"levels": n} for n in (count // 2, 2 * count) if 2 <= n <= MAX_LEVELS)


def _crosses(best: _Trial) -> Iterator[Choice]:
    if best.options.quantizer == "adaptive" and best.options.crosses is None:
        yield {"crosses": "auto", "C": None}  # they come with their own C


def _costs(best: _Trial) -> Iterator[Choice]:
    yield from ({"C": float(f"{(best.options.C or 1) * step:.3g}")} for step in (1 / 4, 4, 16))


_CANDIDATES = {
    "weighting": _weightings,
    "kernel": _kernels,
    "levels": _levels,
    "C": _costs,
    "crosses": _crosses,
}


def _race(
    judge: _Judge,
    best: _Trial,
    choices: list[Choice],
    executor: Executor,
    name: str,
) -> list[_Trial]:
    """All get one fold, and those that keep up get the rest."""
    heats = [*filter(None, _judged(judge, [(c, range(1)) for c in choices], executor, name))]
    if len(best.scores) == 1:
        return heats
    bar = best.scores[0] - np.nanstd(best.scores)
    ahead = [n for n, trial in enumerate(heats) if not trial.scores[0] < bar]
    ahead = sorted(ahead, key=lambda n: -heats[n].scores[0])[:_FINALISTS]
    jobs = [(heats[n].choice, range(1, len(best.scores))) for n in ahead]
    for n, final in zip(ahead, _judged(judge, jobs, executor, f"{name}, final"), strict=True):
        if final:
            heats[n] = replace(final, scores=np.append(heats[n].scores, final.scores))
    return heats


def _beats(trial: _Trial, best: _Trial) -> bool:
    """On all folds, and by more than their noise if there are several."""
    if len(trial.scores) < len(best.scores):
        return False
    gains = trial.scores - best.scores
    if len(gains) == 1:
        return bool(gains[0] > 0)
    gains = gains[~np.isnan(gains)]
    return len(gains) > 1 and gains.mean() > _NOISE * gains.std(ddof=1) / len(gains) ** 0.5


def _judged(
    judge: _Judge,
    jobs: Sequence[tuple[Choice, range]],
    executor: Executor,
    name: str,
) -> list[_Trial | None]:
    """A cluster's workers take one each. Here they take turns, since they share one budget."""
    if not jobs:
        return []
    spread = isinstance(executor, Cluster)
    task = partial(judge, ONE_THREAD if spread else executor.local)
    trials: list[_Trial | None] = []
    with progress.stage(f"tune {name}", len(jobs)) as bar:
        for trial in (executor if spread else ONE_THREAD).map(task, jobs):
            if isinstance(trial, StreamhikError):
                warn(f"--tune left out a candidate for the {name.partition(',')[0]}: {trial}")
                trial = None
            trials.append(trial)
            bar.advance(1)
    return trials


def _judge(
    sample: Spool,
    validation: Source | None,
    dealt: int,
    options: Options,
    weights: np.ndarray | None,
    reserved: int,
    threads: Threads,
    job: tuple[Choice, range],
) -> _Trial | StreamhikError | None:
    """A candidate that fails gives its error, and one that does not suit the options gives None."""
    choice, folds = job
    metric = None
    if options.loss == "logistic":
        metric = "log_loss"
    elif options.class_weight == "balanced" and not sample.schema.multilabel:
        metric = "balanced_accuracy"
    task = CrossValidation([], None if validation or dealt == 1 else dealt, metric, folds)
    rough: Choice = {
        "tol": max(options.tol, _TOL),
        "max_passes": min(options.max_passes, _MAX_PASSES),
    }
    try:
        options = replace(options, **choice | rough)
    except StreamhikError:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # the fit itself will say it
            found = validate(
                sample, options, threads, task, weights, reserved, validation, ranking=True
            )
    except StreamhikError as error:
        if not choice or isinstance(error, ScratchError):
            raise
        return error  # as when its levels do not fit the budget
    posed, sign = task.posed, -1 if found.metric in LOWER_IS_BETTER else 1
    density = float(posed.pipeline.ids.frequencies.sum()) / max(len(posed.pipeline.ids), 1)
    scores = sign * found.scores[0, folds]
    return _Trial(choice, scores, posed.options, bool(posed.pipeline.own), density, found.metric)
