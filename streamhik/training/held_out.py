"""The one loop that scores held-out rows, and the rules that say what did better on them.

A fold is a set of problems in which its own rows cost nothing, so no row is copied. The pass that
certifies a solution scores those rows along with all others.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import slices
from streamhik.files.scratch import ScratchArray
from streamhik.models.metrics.tally import at_places
from streamhik.models.metrics.threshold import Decision, Pooled
from streamhik.options import Goal, Options
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.classes import Labels
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import MARGIN, Problem, ProblemSpec
from streamhik.solvers.solver import Solver
from streamhik.solvers.spaces import Space
from streamhik.training.placement.placements import Attempt

ROUGH_TOL, ROUGH_PASSES = 0.02, 30  # a rough solution ranks candidates as an exact one does
FEW_ROWS = 40  # on fewer, held-out rows tell nothing
_GAIN = 0.002  # of the loss, that a larger C must bring
_NEGLIGIBLE = 1e-4  # of the loss at the smallest C; on separable rows the loss falls for ever
_BATCH_SCORES = 1 << 16
_GOLDEN = 0x9E3779B97F4A7C15


class HeldOut(NamedTuple):
    """Some rows that a fold did not train on. A row of weight zero is as if it were absent."""

    numbers: np.ndarray  # among the rows that this process holds
    labels: Labels
    weights: np.ndarray
    scores: np.ndarray  # by row, and then by table of the fold's problems or by candidate
    candidates: np.ndarray | None = None  # the classes that the search of a tree has scored

    def half(self, side: int) -> "HeldOut":
        """Give the even or the odd rows, by a hash, since classes often take turns."""
        kept = (self.numbers.astype(np.uint64) * np.uint64(_GOLDEN)) >> np.uint64(63) == side
        parts = self.numbers[kept], self.labels.where(kept), self.weights[kept], self.scores[kept]
        return HeldOut(*parts, None if self.candidates is None else self.candidates[kept])

    @property
    def label_rows(self) -> np.ndarray:
        """The row of each of the labels' codes."""
        rows, indptr = np.arange(len(self.numbers)), self.labels.indptr
        return rows if indptr is None else rows.repeat(np.diff(indptr))

    def truth(self) -> np.ndarray:
        """Mark the candidates that are among their row's labels."""
        shape = len(self.numbers), len(self.labels.classes)
        pairs = np.divmod(np.unique(self.label_rows * shape[1] + self.labels.codes), shape[1])
        return at_places(*pairs, shape, self.candidates)


# It runs wherever rows are held, and reduces their scores to what the caller wants of them.
Measure = Callable[[Iterator[HeldOut]], Any]
# It makes a fold's measure, and may first apply others to the fold's rows in all processes.
MeasureMaker = Callable[[Callable[[Measure], list[Any]]], Measure]


class Measured(NamedTuple):
    """The folds that have been finished at one value of C."""

    step: int  # along the values of C
    results: dict[int, list[Any]]  # for each fold, what the measure gave in each process
    converged: bool
    problems: list[Problem]  # that were solved last; emptied when the loop goes on to others


def score_held_out(
    solver: Solver,
    space: Space,
    options: Options,
    specs: Sequence[ProblemSpec],
    tables: int,
    Cs: Sequence[float],
    maker: MeasureMaker,
    limit: float = np.inf,
) -> Attempt[Measured]:
    """Solve the folds' problems at each C, from the last solution, and measure their own rows.

    `specs` are in the order of their folds. If the problems do not fit together, scores wait for
    their fold's last problem, in `limit` bytes and then on scratch disk.
    """
    rows = solver.rows
    numbers = sorted({spec.number for spec in specs})
    waiting = len(Cs) if len(specs) > rows.group else 1
    rows.each(_make_room, waiting * len(numbers) * tables, limit)
    short: set[tuple[int, int | None]] = set()
    for group in solver.groups(specs):
        problems = [Problem.zeros(spec, tables, space.size) for spec in group]
        ending = [spec.fold or 0 for spec in group if spec.number == numbers[-1]]
        for step, C in enumerate(Cs):
            solver.solve(problems, space, replace(options, C=C), rough=options.tol >= ROUGH_TOL)
            short |= {(step, p.spec.fold) for p in problems if not p.converged}
            first = step % waiting * len(numbers)
            places = {spec: (first + numbers.index(spec.number)) * tables for spec in group}
            kept = all(rows.each(_keep_scores, places))
            columns = range(first * tables, (first + len(numbers)) * tables)
            results = {}
            for fold in ending:
                apply = partial(rows.each, _measure, fold, columns)
                results[fold] = apply(maker(apply))
            if not (kept and rows.intact):  # a worker was lost, and its scores with it
                return specs[specs.index(group[0]) // len(numbers) * len(numbers) :]
            converged = not any((step, fold) in short for fold in ending)
            yield Measured(step, results, converged, problems)
        problems.clear()
    return None


def always(measure: Measure) -> MeasureMaker:
    """Give every fold the same measure."""
    return lambda _: measure


def all_scores(batches: Iterator[HeldOut]) -> list[HeldOut]:
    """The measure that keeps every score, for rows that are few enough."""
    return list(batches)


def pooled_scores(
    targets: Targets,
    weighted: bool,
    factors: np.ndarray,
    side: int | None,
    batches: Iterator[HeldOut],
) -> Pooled | None:
    """The measure that a threshold is chosen by, on all of a fold's rows or on one half.

    Each problem counts by its factor. Those whose factor is zero were not solved.
    """
    total, (numbers,) = None, factors.nonzero()
    for batch in batches:
        batch = batch if side is None else batch.half(side)
        weights = batch.weights if weighted else np.ones(len(batch.weights))
        if batch.candidates is None:
            scores = np.diff(batch.scores) if targets.joint else batch.scores
            codes = (numbers + targets.is_binary).tolist()
            truth = np.column_stack([batch.labels.members(code) for code in codes])
            pooled = Pooled.of(scores, truth, np.outer(weights, factors[numbers]))
        else:
            counts = weights[:, None] * np.append(factors, 0)[batch.candidates]
            # A dot product would wake BLAS's threads, which then spin beside those that score.
            given = (weights[batch.label_rows] * factors[batch.labels.codes]).sum()
            pooled = Pooled.of(batch.scores, batch.truth(), counts).out_of(given)
        total = total + pooled if total else pooled
    return total


def label_sample(masses: np.ndarray, most: int) -> np.ndarray:
    """Choose so many labels, and give each the number that it stands for. The others get 0.

    A label's chance is in proportion to its rows, as its part in micro F1 is. So the common ones
    all take part, and the rare ones at even steps.
    """
    order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
    falling = masses[order]
    rest = np.cumsum(falling[::-1])[::-1][:most]
    scale = np.max((most - np.arange(len(rest))) / rest, initial=0)
    chances = np.minimum(scale * falling, 1)
    taken = np.diff(np.floor(np.cumsum(np.append(0.5, chances)))) > 0
    factors = np.zeros(len(masses))
    factors[order[taken]] = 1 / chances[taken]
    return factors


def decision_of(parts: Iterable[Pooled | None], goal: Goal) -> Decision | None:
    """Meet the goal on what `pooled_scores` gave in several processes or folds."""
    known = [each for each in parts if each]
    return reduce(add, known).decision(goal) if known else None


def advantage(losses: np.ndarray, rival: np.ndarray) -> float:
    """Tell by how many standard errors the losses are below the rival's on the same rows or folds.

    NaN marks one that was not scored. A lone pair shows no noise, so any gain in it is infinite.
    """
    gains = rival - losses
    gains = gains[~np.isnan(gains)]
    if not gains.sum():
        return 0.0
    error = gains.std(ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
    return float(gains.mean() / error if error else np.inf * gains.mean())


@dataclass
class CostSearch:
    """Follows rising factors on the default C, for as long as the held-out loss falls."""

    factor: float = np.nan  # the best so far
    _loss: float = np.nan
    _negligible: float = 0.0

    def goes_on(self, factor: float, loss: float, converged: bool) -> bool:
        """Take the next result, and tell whether a larger factor may still do better."""
        if np.isnan(self.factor):
            self.factor, self._loss, self._negligible = factor, loss, _NEGLIGIBLE * loss
        elif converged and loss < self._loss - max(_GAIN * self._loss, self._negligible):
            self.factor, self._loss = factor, loss
        elif factor > 1 or loss > self._loss * (1 + _GAIN):
            return False
        elif factor == 1:  # the default is no worse, so it stands
            self.factor, self._loss = factor, loss
        return True


def _make_room(rows: HeldRows, columns: int, limit: float) -> None:
    """One array serves all folds, since each row is held out just once."""
    shape = (columns * rows.annotations.rows,)
    rows.held_out = ScratchArray(np.float32, shape, limit, rows.options.scratch)


def _keep_scores(rows: HeldRows, places: dict[ProblemSpec, int]) -> bool:
    """Copy each problem's held-out margins to its columns. A replaced worker has no room."""
    notes = rows.annotations
    if rows.held_out is None or notes.folds is None:
        return False
    for run in rows.pages.runs:
        for spec, place in places.items():
            held = notes.folds[run] == spec.fold
            for column, margins in enumerate(rows.column(spec.key, run, MARGIN).T, place):
                span = slice(column * notes.rows + run.start, column * notes.rows + run.stop)
                rows.held_out[span] = np.where(held, margins, rows.held_out[span])
    return True


def _measure(rows: HeldRows, fold: int, columns: range, measure: Measure) -> Any:
    return measure(_batches(rows, fold, columns))


def _batches(rows: HeldRows, fold: int, columns: range) -> Iterator[HeldOut]:
    notes = rows.annotations
    if rows.held_out is None or notes.folds is None:
        return
    firsts = np.array(columns) * notes.rows
    for part in slices(notes.rows, max(_BATCH_SCORES // len(columns), 1)):
        weights = notes.weights_of(part)
        if (held := (notes.folds[part] == fold) & (weights > 0)).any():
            labels = notes.labels(part).where(held)
            margins = [rows.held_out[first + part.start : first + part.stop] for first in firsts]
            scores = np.stack(margins, axis=1)[held].astype(float)
            if notes.regression:  # where a margin is the error
                scores += labels.codes[:, None]
            yield HeldOut(part.start + held.nonzero()[0], labels, weights[held], scores)
