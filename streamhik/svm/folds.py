"""Cross-validation. A fold is a problem whose held-out rows cost nothing, so no row is copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streamhik.files.scratch import ScratchArrays
from streamhik.runtime.compiler import compiled, mix, random_below, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.encoding.classes import Labels
from streamhik.svm.goal import Work
from streamhik.svm.options import Options
from streamhik.svm.plan import Plan
from streamhik.svm.solvers.problem import COST, MARGIN
from streamhik.svm.solvers.solver import Solver
from streamhik.svm.streaming.allotment import FINISHED_PART

MAX_FOLDS = 2**16 - 1
_AROUND_DEFAULT = (1 / 16, 1 / 4, 1, 4, 16)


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


class _HeldOut(NamedTuple):
    key: int  # fold * problems + problem
    scores: np.ndarray  # (Cs, tables, the fold's rows)
    converged: np.ndarray  # (Cs,)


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

    def begin(self, plan: Plan) -> Work:
        self._plan, targets = plan, plan.targets
        self._Cs = Cs = self._Cs or [plan.C * step for step in _AROUND_DEFAULT]
        self._fold_of = stratified_folds(targets.labels, self._folds, plan.options.seed)
        self._scores, self._converged = np.empty((len(Cs), self._folds)), np.ones(len(Cs), bool)
        self._held = ScratchArrays(plan.budget.spare // FINISHED_PART, plan.options.scratch)
        kept = 4 * len(Cs) * targets.tables * (plan.extent.rows // self._folds + 1)
        solve, keys = partial(_solve_path, Cs, self._fold_of), range(self._folds * targets.problems)
        return Work(keys, solve, kept, kept, self._fold_of.nbytes + 3 * kept // targets.tables)

    def keep(self, results: list[_HeldOut]) -> None:
        for result in results:
            fold, problem = divmod(result.key, self._plan.targets.problems)
            self._converged &= result.converged
            self._held[problem] = result.scores
            if problem == self._plan.targets.problems - 1:
                self._scores[:, fold] = _score(self._plan, self._fold_of == fold, self._columns())

    def assemble(self) -> Validation:
        metric = "accuracy" if self._plan.targets.labels.indptr is None else "micro_f1"
        return Validation(self._Cs, self._scores, metric, self._converged.tolist())

    def _columns(self) -> Iterator[np.ndarray]:
        """Each class's (Cs, rows) scores in turn."""
        for problem in range(len(self._held)):
            scores = self._held.pop(problem)
            if self._plan.targets.is_binary and not self._plan.targets.joint:
                yield np.zeros_like(scores[:, 0])
            yield from scores.transpose(1, 0, 2)


def stratified_folds(labels: Labels, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Multi-label rows are stratified by their last label."""
    strata = labels.codes
    if labels.indptr is not None:
        strata = np.where(
            np.diff(labels.indptr) > 0, strata[labels.indptr[1:] - 1], len(labels.classes)
        )
    fold_of, sizes = np.empty(labels.rows, np.uint16), np.zeros(len(labels.classes) + 1, np.int64)
    _deal(strata.astype(np.int32, copy=False), folds, seed, sizes, fold_of)
    if sizes.max() < folds:
        raise StreamhikError(
            f"{folds} folds need a class with as many rows; the largest has {sizes.max()}"
        )
    return fold_of


def _solve_path(
    path: list[float], fold_of: np.ndarray, plan: Plan, solver: Solver, keys: Sequence[int]
) -> list[_HeldOut]:
    problems = [plan.problem(key) for key in keys]
    held = [
        np.flatnonzero(fold_of == key // plan.targets.problems).astype(np.uint32) for key in keys
    ]
    results = [
        _HeldOut(
            key,
            np.empty((len(path), plan.targets.tables, len(rows)), np.float32),
            np.empty(len(path), bool),
        )
        for key, rows in zip(keys, held, strict=True)
    ]
    for step, C in enumerate(path):
        for problem, rows in zip(problems, held, strict=True):
            plan.targets.set_costs(problem, C)
            problem.state[:, rows, COST] = 0
        solver.solve(problems, plan.space, replace(plan.options, C=C), warm=step > 0)
        for problem, rows, result in zip(problems, held, results, strict=True):
            # The certifying pass has scored the held-out rows too.
            result.scores[step], result.converged[step] = (
                problem.state[:, rows, MARGIN],
                problem.converged,
            )
    return results


def _score(plan: Plan, rows: np.ndarray, columns: Iterator[np.ndarray]) -> np.ndarray:
    labels = plan.targets.labels
    if labels.indptr is not None:
        hits, claims = np.zeros(1), np.zeros(1)
        for code, scores in enumerate(columns):
            truth = labels.members(code)[rows]
            hits = hits + ((scores > 0) & truth).sum(axis=1)
            claims = claims + (scores > 0).sum(axis=1) + truth.sum()
        return 2 * hits / np.maximum(claims, 1)
    codes, best = labels.codes[rows], next(columns).copy()
    right = np.broadcast_to(codes == 0, best.shape)
    for code, scores in enumerate(columns, 1):
        right = np.where(scores > best, codes == code, right)
        np.maximum(best, scores, out=best)
    return right.mean(axis=1)


@compiled
def _deal(
    strata: np.ndarray, folds: int, seed: int, sizes: np.ndarray, fold_of: np.ndarray
) -> None:
    """Each `folds` rows in a row of one stratum go to different folds, from a random first one."""
    for i in range(len(strata)):
        turn, place = divmod(sizes[strata[i]], folds)
        first = random_below(folds, mix(mix(seed) + u64(strata[i])) + u64(turn))
        fold_of[i] = (np.int64(first) + place) % folds
        sizes[strata[i]] += 1
