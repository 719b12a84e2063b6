"""Cross-validation. A fold is a problem whose held-out rows cost nothing, so no row is copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Source
from streamhik.runtime.compiler import compiled, mix, random_below, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.svm import cluster
from streamhik.svm.encoding.classes import Labels
from streamhik.svm.job import Job, placed, prepare
from streamhik.svm.options import Options
from streamhik.svm.solvers.engine import Engine
from streamhik.svm.solvers.problem import COST, MARGIN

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


def cross_validate(
    source: Source,
    options: Options,
    Cs: Sequence[float] | None,
    folds: int = 5,
    *,
    sample_weight: Any = None,
    reserved: int = 0,
) -> Validation:
    """Score each C, starting from the last one's solution. Levels come from all the rows."""
    if not isinstance(folds, Integral) or not 2 <= folds <= MAX_FOLDS:
        raise StreamhikError(f"folds must be a whole number from 2 to {MAX_FOLDS}, not {folds!r}")
    for C in () if Cs is None else Cs:
        replace(options, C=C)  # refused before any row is read
    with placed(source):
        job = prepare(source, options, sample_weight, reserved)
        path = (
            sorted(set(map(float, Cs)))
            if Cs is not None and len(Cs)
            else [job.C * step for step in _AROUND_DEFAULT]
        )
        fold_of = stratified_folds(job.targets.labels, folds, options.seed)
        kept = 4 * len(path) * job.targets.tables * (job.extent.rows // folds + 1)
        job = replace(job, budget=job.budget.less(fold_of.nbytes + 3 * kept // job.targets.tables))
        work = partial(_solve_path, path, fold_of)
        groups = cluster.spread(job, work, range(folds * job.targets.problems), kept, extra=kept)
        results = (result for group in groups for result in group)
        scores, converged = np.empty((len(path), folds)), np.ones(len(path), bool)
        for fold, of_fold in groupby(results, lambda result: result.key // job.targets.problems):
            scores[:, fold] = _score(job, fold_of == fold, _columns(job, of_fold, converged))
    multilabel = job.targets.labels.indptr is not None
    return Validation(path, scores, "micro_f1" if multilabel else "accuracy", converged.tolist())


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
    path: list[float], fold_of: np.ndarray, job: Job, engine: Engine, keys: Sequence[int]
) -> list[_HeldOut]:
    problems = [job.problem(key) for key in keys]
    held = [
        np.flatnonzero(fold_of == key // job.targets.problems).astype(np.uint32) for key in keys
    ]
    results = [
        _HeldOut(
            key,
            np.empty((len(path), job.targets.tables, len(rows)), np.float32),
            np.empty(len(path), bool),
        )
        for key, rows in zip(keys, held, strict=True)
    ]
    for step, C in enumerate(path):
        for problem, rows in zip(problems, held, strict=True):
            job.targets.set_costs(problem, C)
            problem.state[:, rows, COST] = 0
        engine.solve(problems, job.space, replace(job.options, C=C), warm=step > 0)
        for problem, rows, result in zip(problems, held, results, strict=True):
            # The certifying pass has scored the held-out rows too.
            result.scores[step], result.converged[step] = (
                problem.state[:, rows, MARGIN],
                problem.converged,
            )
    return results


def _columns(job: Job, results: Iterator[_HeldOut], converged: np.ndarray) -> Iterator[np.ndarray]:
    """Each class's (Cs, rows) scores in turn, noting in `converged` the Cs that fell short."""
    for result in results:
        converged &= result.converged
        if job.targets.is_binary and not job.targets.joint:
            yield np.zeros_like(result.scores[:, 0])
        yield from result.scores.transpose(1, 0, 2)


def _score(job: Job, rows: np.ndarray, columns: Iterator[np.ndarray]) -> np.ndarray:
    labels = job.targets.labels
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
