"""Cross-validation. A fold is a problem whose held-out rows cost nothing, so no row is copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import slices
from streamhik.files.scratch import ScratchArray
from streamhik.models.metrics.rule import NEEDS_LOGISTIC, Rule
from streamhik.models.metrics.tally import Errors, Hits, Tally, added, truth_of
from streamhik.options import CLASS_METRICS, REGRESSION_METRICS, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.held import HeldRows
from streamhik.solvers.problem import MARGIN
from streamhik.solvers.solver import Solver
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.placement.shards import Shards
from streamhik.training.problems import ProblemSet

MAX_FOLDS = 2**16 - 1
LOWER_IS_BETTER = ("log_loss", "rmse", "mae")
_AROUND_DEFAULT = (1 / 16, 1 / 4, 1, 4, 16)
_JUDGED_SCORES = 1 << 16  # at a time


@dataclass(frozen=True)
class Validation:
    Cs: list[float]  # rising
    scores: np.ndarray  # (Cs, folds)
    metric: str
    converged: list[bool]

    @property
    def best_C(self) -> float:
        """The smallest of the best."""
        sign = -1 if self.metric in LOWER_IS_BETTER else 1
        return self.Cs[int(np.argmax(sign * np.nanmean(self.scores, axis=1)))]


def stopped_short(found: Validation, tol: float) -> str | None:
    """Words for the values of C whose folds did not all reach `tol`, if there are any."""
    short = [f"{C:g}" for C, done in zip(found.Cs, found.converged, strict=True) if not done]
    advice = f"stopped short of a gap of {tol:g}; raise --tol, or --max-passes if they ran out"
    return f"C = {', '.join(short)} {advice}" if short else None


class _Judged(NamedTuple):
    step: int  # along the Cs
    fold: int
    score: float
    converged: bool


class CrossValidation:
    """Scores each C, starting from the last one's solution.

    Without `Cs` it tries a range around the default C. With an empty list it scores the default
    itself, which each read chooses anew.
    With `only`, the other folds are left unscored. Without `folds`, the rows bring their one split.
    """

    stays_here = False

    def __init__(
        self,
        Cs: Sequence[float] | None,
        folds: int | None,
        metric: str | None = None,
        only: range | None = None,
    ) -> None:
        if folds is None:
            folds = 1
        elif not isinstance(folds, Integral) or not 2 <= folds <= MAX_FOLDS:
            raise StreamhikError(
                f"--folds must be a whole number from 2 to {MAX_FOLDS}, not {folds!r}"
            )
        for C in Cs or ():
            Options(C=C)  # refused before any row is read
        self._Cs: list[float] = sorted(set(map(float, Cs or ())))
        self.needs_C = not self._Cs
        self.scores_default = Cs is not None and not self._Cs
        self.folds: int = folds
        self._metric: str | None = metric
        self._only: range = only or range(folds)
        self._in_order = only is None
        self.alone: tuple[int, int] | None = None
        self._found: Validation | None = None

    def each_fold(self, alone: bool) -> Iterator[int]:
        """Score one fold with each read. The first one places the range of C.

        A fold that is `alone` does not even learn the mean label from other rows than its own.
        """
        for fold in self._only:
            self._only = range(fold, fold + 1)
            self.alone = (fold, self.folds) if alone else None
            yield fold

    def begin(self, posed: ProblemSet, shards: Shards) -> Work:
        self._Cs = self._Cs or [posed.C * step for step in _AROUND_DEFAULT]
        Cs = [posed.C] if self.scores_default else self._Cs
        self.posed = posed
        self._forward = shards.source.schema.looks_forward
        metric = metric_for(self._metric, posed.options, posed.targets.multilabel)
        self._found = self._found or Validation(
            Cs, np.full((len(Cs), self.folds), np.nan), metric, [True] * len(Cs)
        )
        weighted = shards.source.schema.weighted
        solve = partial(_solve, Cs, metric, weighted, shards.budget.limits.finished)
        problems = posed.targets.problems
        keys = range(self._only.start * problems, self._only.stop * problems)
        return Work(keys, solve, problems, len(Cs), self.folds)

    def keep(self, result: _Judged) -> None:
        assert self._found
        self._found.scores[result.step, result.fold] = result.score
        self._found.converged[result.step] &= result.converged

    def assemble(self) -> Validation:
        assert self._found
        if self._forward and self._in_order:  # of time, though fold 0 is the latest
            return replace(self._found, scores=self._found.scores[:, ::-1])
        return self._found


def metric_for(metric: str | None, options: Options, multilabel: bool) -> str:
    """The default metric, or the user's if it applies."""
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


def _solve(
    Cs: list[float],
    metric: str,
    weighted: bool,
    limit: int,
    posed: ProblemSet,
    solver: Solver,
    keys: Sequence[int],
) -> Attempt[_Judged]:
    """Key k is problem `k % problems` without fold `k // problems`."""
    problems = posed.targets.problems
    rows = solver.rows
    short: set[tuple[int, int]] = set()
    for group in solver.groups(keys):
        solving = [posed.problem(key) for key in group]
        ending = [key // problems for key in group if key % problems == problems - 1]
        unfinished = [key for key in keys if key // problems >= group[0] // problems]
        for step, C in enumerate(Cs):
            solver.solve(solving, posed.space, replace(posed.options, C=C))
            short |= {(step, p.key // problems) for p in solving if not p.converged}
            kept = rows.each(_keep_scores, group, step, len(Cs), limit)
            tallies = {
                fold: reduce(added, rows.each(_judge, fold, step, weighted)) for fold in ending
            }
            if not (all(kept) and rows.intact):
                return unfinished
            for fold, tally in tallies.items():
                score = tally.metrics().get(metric, np.nan) if tally else np.nan
                yield _Judged(step, fold, score, (step, fold) not in short)
        del solving
    return None


def _keep_scores(rows: HeldRows, keys: Sequence[int], step: int, steps: int, limit: int) -> bool:
    """The certifying pass has scored the held-out rows too. Each row is held out just once.

    Tells whether the scores of the first fold's earlier problems are still here.
    """
    targets, folds, count = rows.targets, rows.annotations.folds, rows.pages.extent.rows
    assert folds is not None
    columns = targets.problems * targets.tables
    if rows.held_out is None:
        rows.held_out = ScratchArray(
            np.float32, (steps * columns * count,), limit, rows.options.scratch
        )
    for run in rows.pages.runs:
        for key in keys:
            fold, problem = divmod(key, targets.problems)
            held = folds[run] == fold
            for table, scores in enumerate(rows.column(key, run, MARGIN).T):
                first = (step * columns + problem + table) * count
                span = slice(first + run.start, first + run.stop)
                rows.held_out[span] = np.where(held, scores, rows.held_out[span])
    rows.scored |= {(key, step) for key in keys}
    first = keys[0] - keys[0] % targets.problems
    return all((key, step) in rows.scored for key in range(first, keys[0]))


def _judge(rows: HeldRows, fold: int, step: int, weighted: bool) -> Tally | None:
    targets, notes, count = rows.targets, rows.annotations, rows.pages.extent.rows
    if rows.held_out is None:
        return None
    assert notes.folds is not None
    columns = targets.problems * targets.tables
    total = None
    rule = Rule(targets.classes, targets.multilabel, rows.options.loss == "logistic")
    firsts = (step * columns + np.arange(columns)) * count
    for part in slices(count, max(_JUDGED_SCORES // columns, 1)):
        scores = np.stack(
            [rows.held_out[first + part.start : first + part.stop] for first in firsts], axis=1
        )
        labels, held = notes.labels(part), notes.folds[part] == fold
        held &= notes.weights_of(part) > 0  # a row of weight zero is as if it were absent
        if not held.any():
            continue
        weights = notes.weights_of(part)[held] if weighted else None
        if rule.regression:  # where a margin is the error
            truths = labels.codes[held]
            least = -np.inf if targets.floor is None else targets.floor - truths
            total = added(total, Errors.of(np.maximum(scores[held, 0], least), truths, weights))
            continue
        scores = np.diff(scores) if targets.joint and targets.is_binary else scores
        truth, unknown = truth_of(rule, labels.codes, labels.indptr)
        scores = scores[held].astype(float)
        total = added(total, Hits.of(rule, scores, truth[held], unknown[held], weights=weights))
    return total
