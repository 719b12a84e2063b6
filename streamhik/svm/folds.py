"""Cross-validation. A fold is a problem whose held-out rows cost nothing, so no row is copied."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamhik.files.scratch import spillable
from streamhik.runtime.crew import Lost
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.encoding.annotations import slices
from streamhik.svm.encoding.classes import Labels
from streamhik.svm.options import Options
from streamhik.svm.placement.share import Work
from streamhik.svm.placement.shares import Shares
from streamhik.svm.plan import Plan
from streamhik.svm.solvers.held import HeldRows
from streamhik.svm.solvers.problem import MARGIN
from streamhik.svm.solvers.solver import Solver
from streamhik.svm.streaming.allotment import FINISHED_PART

MAX_FOLDS = 2**16 - 1
_AROUND_DEFAULT = (1 / 16, 1 / 4, 1, 4, 16)
_JUDGED_SCORES = 1 << 17  # at a time


@dataclass(frozen=True)
class Validation:
    Cs: list[float]  # rising
    scores: np.ndarray  # (Cs, folds)
    metric: str
    converged: list[bool]

    @property
    def best_C(self) -> float:
        """The smallest of the best."""
        return self.Cs[int(self.scores.mean(axis=1).argmax())]


class _Judged(NamedTuple):
    step: int  # along the Cs
    fold: int
    score: float
    converged: bool


class CrossValidation:
    """Scores each C, starting from the last one's solution. Levels come from all the rows."""

    stays_here = False

    def __init__(self, Cs: Sequence[float] | None, folds: int) -> None:
        if not isinstance(folds, Integral) or not 2 <= folds <= MAX_FOLDS:
            raise StreamhikError(
                f"folds must be a whole number from 2 to {MAX_FOLDS}, not {folds!r}"
            )
        for C in Cs or ():
            Options(C=C)  # refused before any row is read
        self._Cs: list[float] = sorted(set(map(float, Cs or ())))
        self._folds: int = folds

    def begin(self, plan: Plan, shares: Shares) -> Work:
        Cs = self._Cs or [plan.C * step for step in _AROUND_DEFAULT]
        metric = "micro_f1" if plan.targets.multilabel else "accuracy"
        self._found = Validation(Cs, np.empty((len(Cs), self._folds)), metric, [True] * len(Cs))
        solve, problems = (
            partial(_solve, Cs, shares.budget.spare // FINISHED_PART),
            plan.targets.problems,
        )
        return Work(range(self._folds * problems), solve, problems, len(Cs), self._folds)

    def keep(self, result: _Judged) -> None:
        self._found.scores[result.step, result.fold] = result.score
        self._found.converged[result.step] &= result.converged

    def assemble(self) -> Validation:
        return self._found


def _solve(
    Cs: list[float], limit: int, plan: Plan, solver: Solver, keys: Sequence[int]
) -> Iterator[_Judged]:
    """Key k is problem `k % problems` without fold `k // problems`."""
    problems = plan.targets.problems
    while keys:
        short: set[tuple[int, int]] = set()
        with suppress(Lost):  # with held-out scores, so the unfinished folds start again
            for group in solver.groups(keys):
                solving = [plan.problem(key) for key in group]
                ending = [key // problems for key in group if key % problems == problems - 1]
                for step, C in enumerate(Cs):
                    solver.solve(solving, plan.space, replace(plan.options, C=C))
                    short |= {(step, p.key // problems) for p in solving if not p.converged}
                    solver.rows.each(_keep_scores, group, step, len(Cs), limit)
                    for fold in ending:
                        hits, claims = np.sum(solver.rows.each(_judge, fold, step), axis=0)
                        yield _Judged(step, fold, hits / max(claims, 1), (step, fold) not in short)
                keys = [key for key in keys if key // problems not in ending]
                del solving


def _keep_scores(rows: HeldRows, keys: Sequence[int], step: int, steps: int, limit: int) -> None:
    """The certifying pass has scored the held-out rows too. Each row is held out just once."""
    targets, folds, count = rows.targets, rows.annotations.folds, rows.pages.extent.rows
    assert folds is not None
    columns = targets.problems * targets.tables
    if rows.held_out is None:
        rows.held_out = spillable(
            (steps * columns * count,), np.float32, limit, rows.options.scratch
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


def _judge(rows: HeldRows, fold: int, step: int) -> np.ndarray:
    targets, notes, count = rows.targets, rows.annotations, rows.pages.extent.rows
    keys = range(fold * targets.problems, (fold + 1) * targets.problems)
    if rows.held_out is None or not rows.scored >= {(key, step) for key in keys}:
        raise Lost
    assert notes.folds is not None
    columns, total = targets.problems * targets.tables, np.zeros(2)
    firsts = (step * columns + np.arange(columns)) * count
    for part in slices(count, max(_JUDGED_SCORES // columns, 1)):
        scores = np.stack(
            [rows.held_out[first + part.start : first + part.stop] for first in firsts], axis=1
        )
        total += _tally(notes.labels(part), scores, notes.folds[part] == fold)
    return total


def _tally(labels: Labels, scores: np.ndarray, held: np.ndarray) -> tuple[int, int]:
    """The two sides of the fraction that is the accuracy, or the micro-averaged F1."""
    if labels.indptr is None:
        decided = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        return (decided == labels.codes)[held].sum(), held.sum()
    rows = np.repeat(np.arange(labels.rows), np.diff(labels.indptr))
    hits = (scores[rows, labels.codes] > 0) & held[rows]
    return 2 * hits.sum(), (scores[held] > 0).sum() + held[rows].sum()
