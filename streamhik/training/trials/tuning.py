"""One option after another: try its candidates, drop the poor ones early, and keep the best."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.spool import Spool
from streamhik.files.scratch import ScratchError
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.training.advice import ROOM_FOR_ROWS, advising
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import ROUGH_PASSES, advantage
from streamhik.training.sample import nbytes_of
from streamhik.training.trials.validation import (
    LOWER_IS_BETTER,
    metric_for,
    score_folds,
    with_scores,
)

Choice = dict[str, Any]  # fields of `Options`

_SAMPLE_NNZ = 12 << 20
_FOLDS, _FINALISTS = 5, 2
_MANY_ROWS, _FOLDS_OF_MANY = 5000, 3  # with as many rows, so many of the folds tell enough
_NOISE = 0.5  # standard errors, by which a candidate must win
_TOL = 0.03
_SPARSE = 0.25  # the share of features in a row, under which their frequencies differ enough


class Candidate(NamedTuple):
    choice: Choice
    scores: np.ndarray  # of the first folds, as many as it got
    sign: int  # that makes them losses
    options: Options  # with the defaults filled in
    matched: bool
    density: float

    @property
    def losses(self) -> np.ndarray:
        return self.sign * self.scores


class Tuned(NamedTuple):
    choice: Choice
    metric: str
    candidates: list[Candidate]  # in the order in which they were tried


_Scorer = Callable[[Threads, tuple[Choice, range]], Candidate | StreamhikError | None]


def choose_options(data: Dataset) -> tuple[Dataset, Tuned]:
    """Choose the options that were not given, and return a dataset that has them."""
    source, options, executor = data.source, data.options, data.executor
    with advising(data, ROOM_FOR_ROWS):
        kept = replace(data, executor=executor.local).rereadable()
        rows = _tuning_rows(kept)
        if not (source.paths or source.seekable):  # a pipe is spent by now
            data = kept
        del kept
        if not (dealt := rows.most_folds(_FOLDS)):
            raise StreamhikError(
                f"{source.name}: the column of --{source.schema.held_by} has only one value, so no"
                " rows can be held out to tune on"
            )
        dealt = 1 if data.validation else dealt
        metric = _metric(options, source.schema.multilabel)
        scorer = partial(_score, rows, dealt, metric)
        folds = range(min(_FOLDS if rows.rows.size < _MANY_ROWS else _FOLDS_OF_MANY, dealt))
        (best,) = _scored(scorer, [({}, folds)], executor, "defaults")
    assert best  # the defaults raise their errors
    tried = [best]
    for name, candidates in _CANDIDATES.items():
        choices: list[Choice] = []
        for change in candidates(best):
            choice = best.choice | {key: change[key] for key in change if key not in options.given}
            choice = {key: value for key, value in choice.items() if value is not None}
            choices += [choice] * (choice not in [best.choice, *choices])
        runners = _race(scorer, best, choices, executor, name)
        finalists = [each for each in runners if len(each.scores) == len(folds)]
        winners = [each for each in finalists if advantage(each.losses, best.losses) > _NOISE]
        best = min([best, *winners], key=lambda each: np.nanmean(each.losses))
        tried += runners
    return replace(data, options=replace(options, **best.choice)), Tuned(best.choice, metric, tried)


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


def _metric(options: Options, multilabel: bool) -> str:
    if options.loss == "logistic":
        return "log_loss"
    if options.class_weight == "balanced" and not multilabel:
        return "balanced_accuracy"
    return metric_for(None, options, multilabel)


def _weightings(best: Candidate) -> Iterator[Choice]:
    if not best.options.scales_by_feature and best.options.quantizer == "adaptive":
        yield {"match_features": "no" if best.matched else "yes"}
    if best.density < _SPARSE and not best.matched:
        yield {"tf": "log", "idf": 1.0, "scale_rows": "l1"}
        yield {"tf": "log", "idf": 2.0, "scale_rows": "l1"}
        yield {"tf": "sqrt", "idf": 2.0, "scale_rows": "l1"}
    elif not best.matched:
        yield {"tf": "sqrt", "scale_rows": "l1"}


def _kernels(best: Candidate) -> Iterator[Choice]:
    yield from ({"kernel": name} for name in ("chi2", "ehik" if best.matched else "ghik"))


def _levels(best: Candidate) -> Iterator[Choice]:
    count = best.options.levels or 1
    yield from ({"levels": n} for n in (count // 2, 2 * count) if 2 <= n <= MAX_LEVELS)


def _crosses(best: Candidate) -> Iterator[Choice]:
    if best.options.quantizer == "adaptive" and best.options.crosses is None:
        yield {"crosses": "auto", "C": None}  # they come with their own C


def _costs(best: Candidate) -> Iterator[Choice]:
    yield from ({"C": float(f"{(best.options.C or 1) * step:.3g}")} for step in (1 / 4, 4, 16))


_CANDIDATES = {
    "weighting": _weightings,
    "kernel": _kernels,
    "levels": _levels,
    "C": _costs,
    "crosses": _crosses,
}


def _race(
    scorer: _Scorer, best: Candidate, choices: list[Choice], executor: Executor, name: str
) -> list[Candidate]:
    """Score all choices on one fold, and those that keep up on the rest."""
    heats = [*filter(None, _scored(scorer, [(c, range(1)) for c in choices], executor, name))]
    if len(best.scores) == 1:
        return heats
    bar = best.losses[0] + np.nanstd(best.losses)
    ahead = [n for n, each in enumerate(heats) if not each.losses[0] > bar]
    ahead = sorted(ahead, key=lambda n: heats[n].losses[0])[:_FINALISTS]
    jobs = [(heats[n].choice, range(1, len(best.scores))) for n in ahead]
    for n, final in zip(ahead, _scored(scorer, jobs, executor, f"{name}, final"), strict=True):
        if final:
            heats[n] = final._replace(scores=np.append(heats[n].scores, final.scores))
    return heats


def _scored(
    scorer: _Scorer, jobs: Sequence[tuple[Choice, range]], executor: Executor, name: str
) -> list[Candidate | None]:
    """A cluster's workers take one job each. Here they take turns, since they share one budget."""
    if not jobs:
        return []
    spread = isinstance(executor, Cluster)
    task = partial(scorer, ONE_THREAD if spread else executor.local)
    candidates: list[Candidate | None] = []
    with progress.stage(f"tune {name}", len(jobs)) as bar:
        for found in (executor if spread else ONE_THREAD).map(task, jobs):
            if isinstance(found, StreamhikError):
                warn(f"--tune left out a candidate for the {name.partition(',')[0]}: {found}")
                found = None
            candidates.append(found)
            bar.advance(1)
    return candidates


def _score(
    rows: Dataset, dealt: int, metric: str, threads: Threads, job: tuple[Choice, range]
) -> Candidate | StreamhikError | None:
    """A candidate that fails gives its error, and one that does not suit the options gives None."""
    (choice, folds), options = job, rows.options
    tol, passes = max(options.tol, _TOL), min(options.max_passes, ROUGH_PASSES)
    try:
        options = replace(options, **choice, tol=tol, max_passes=passes)
    except StreamhikError:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # the fit itself will say it
            data = replace(rows, options=options, executor=threads)
            found, posed = score_folds(data, [], dealt, metric, folds)
            scores = with_scores(found).scores[0, folds]
    except StreamhikError as error:
        if not choice or isinstance(error, ScratchError):
            raise
        return error  # as when its levels do not fit the budget
    ids, sign = posed.pipeline.ids, 1 if metric in LOWER_IS_BETTER else -1
    density = float(ids.frequencies.sum()) / max(len(ids), 1)
    return Candidate(choice, scores, sign, posed.options, bool(posed.pipeline.own), density)
