"""Accelerated, averaged coordinate descent: for tall data, and for rows on many workers.

Each pass solves, roughly, the problem with `rho / 2 |w - z|^2` added, which damps the steps. With
s = 1 / (1 + rho), its working table is w = s (w(alpha) + rho z). Between passes the centre z moves
past w, as in Nesterov's method. The model is the mean of w over a pass, and the next pass gives its
primal. The dual is the original problem's, so the certificate owes nothing to rho or z.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamhik.options import Options
from streamhik.runtime.compiler import aligned_zeros, compiled
from streamhik.solvers.averaged_pass import PassStart
from streamhik.solvers.losses import loss_of
from streamhik.solvers.passes import Passes, Patience
from streamhik.solvers.problem import Problem, slack_after
from streamhik.solvers.reads import Totals
from streamhik.solvers.row_set import RowSet
from streamhik.solvers.sharding import Sharding
from streamhik.solvers.spaces import Space

NAME = "accelerated"
# Damping leaves a gap of its own, and does best when that is this share of what the rows show.
_BALANCE = 0.3
_LARGEST_CHANGE = 1.5  # of the damping in one pass
_LEAST_DAMPING = 0.25  # of the stiffness; with less, the alphas take too many passes to grow
_MOMENTUM = 0.5  # of the damping, that it is tuned for; the data's own curvature does the rest
_STAY = -1.0  # in place of that
_NEAR, _FAR = 2, 10  # times the tolerance: a pass may be the last; or its average is not scored
_BRISK = 0.8  # of the gap, that a pass may leave for the next to go unscored
_CRAWL = 8  # passes in which the gap does not halve
_FEW = 0.25  # of the rows; if more move under a smooth loss, a working set is no help


@dataclass
class _Run:
    problem: Problem
    sharding: Sharding
    damping: float  # 1 + rho is this times the sharding's
    least: float  # damping
    working: np.ndarray
    patience: Patience = field(default_factory=Patience)
    slack: float = np.inf
    bound: float = 0.0  # the best dual that was summed exactly
    # After each pass, the primal less that pass's dual, which may be far below 0.
    distances: list[float] = field(default_factory=list)
    primal: float = np.inf  # of the last pass, if it was scored
    expected: float = np.inf  # gap after the next pass
    brisk: bool = True
    downhill: float = np.inf  # passes since the primal last rose

    @classmethod
    def of(cls, problem: Problem, sharding: Sharding, stiffness: float) -> "_Run":
        least = max(_LEAST_DAMPING * stiffness, 1 / float(sharding.damping.min()))
        working = aligned_zeros(problem.tables.shape, np.float32)
        return cls(problem, sharding, max(2 * stiffness, least), least, working)

    @property
    def crawls(self) -> bool:
        earlier = self.distances[:-_CRAWL]
        return bool(earlier) and min(self.distances) > min(earlier) / 2

    def start(self, tol: float, last: bool) -> PassStart:
        """Far from the optimum, the gap that the rows show is as good a guide as the primal."""
        summing = last or self.expected < _NEAR * tol or bool(self.patience.stalled)
        scores = self.problem.begun and (summing or not self.brisk or self.expected < _FAR * tol)
        scored = self.problem.tables if scores else None
        slack = self.slack if scores else np.inf  # margins that are not scored go stale
        return PassStart(self.working, scored, slack, 1 / self.damping, summing, not self.distances)


def solve(
    rows: RowSet,
    problems: Sequence[Problem],
    space: Space,
    options: Options,
    passes: Passes,
    stiffness: dict[int, float],
) -> list[Problem]:
    """Solve the problems, whose `stiffness` is their mean cost times the mean k(x, x).

    Returns the problems that another method would solve sooner. Near the optimum of a loss with a
    corner, few rows still move and the passes crawl, which suits a working set.
    """
    sharding = Sharding.of(space, rows.shards, rows.merges)
    runs = {p.key: _Run.of(p, sharding, stiffness[p.key]) for p in problems}
    share = _FEW if loss_of(options).smooth and options.solver == "dual" else np.inf
    stale = any(problem.begun for problem in problems)  # whether the tables may not fit the alphas
    while runs:
        if stale or not rows.intact:
            with passes.next() as bar:
                totals = rows.sum_alphas(space, list(runs), bar)
                for key, run in runs.items():
                    _restart(run, totals.pop(key), space)
            stale = False
        last = passes.spent
        starts = {key: run.start(options.tol, last) for key, run in runs.items()}
        exact = all(start.summing and start.scored is not None for start in starts.values())
        with passes.next("gap" if exact else "gap about") as bar:
            averages, totals = rows.averaged_pass(space, starts, [options.seed, passes.count], bar)
            if not rows.intact:
                continue
            moved = sum(found.moved for found in totals.values())
            for key in list(runs):
                scored = starts.pop(key).scored is not None
                if _certify(runs[key], totals[key], space, options.tol, scored, last):
                    del runs[key], totals[key], averages[key]
                else:
                    _advance(runs[key], totals.pop(key), averages.pop(key), space, scored)
        few = moved < min(rows.working_rows, share * rows.extent.rows * len(runs))
        crawls = few and all(run.crawls for run in runs.values())
        for run in runs.values():
            passes.race(run.distances, run.problem)
        if crawls or passes.outrun:
            break
    return [run.problem for run in runs.values()]


def _restart(run: _Run, found: Totals, space: Space) -> None:
    problem = run.problem
    for sums in found.sums:
        space.rebuild(sums, sums)
    if not problem.tables.any():
        problem.tables[:] = found.sums
    if problem.momentum is None:
        problem.momentum = np.stack([problem.tables, problem.tables])
    _damp(found.sums, run.working, problem.momentum, run.sharding, run.damping, _STAY)
    run.slack = np.inf
    run.expected = 0.0 if not run.distances else run.expected  # a warm start may be near


def _certify(run: _Run, found: Totals, space: Space, tol: float, scored: bool, last: bool) -> bool:
    """Set the objectives, and tell whether the problem ends. `found.sums` become w(alpha)."""
    problem, exact = run.problem, bool(found.sums.size)
    gap_before = problem.gap if problem.primal else 1.0
    if problem.momentum is None:
        problem.momentum = np.zeros((2, *problem.tables.shape), np.float32)
    if exact:
        dual = found.alpha_sum - sum(space.rebuild(sums, sums) for sums in found.sums) / 2
        problem.dual = run.bound = max(run.bound, dual)
    else:  # from the working table, with the rounding errors of its many updates
        found.sums = np.empty(run.working.shape)
        _undamp(found.sums, run.working, problem.momentum, run.sharding, run.damping)
        dual = found.alpha_sum - sum(map(space.norm, found.sums)) / 2
        problem.dual = max(dual, problem.dual)
    problem.loss, problem.alpha_sum = found.loss, found.alpha_sum
    problem.primal = problem.dual + max(found.seen, 0)
    if scored:
        problem.primal = found.loss + sum(map(space.norm, problem.tables)) / 2
    run.distances.append(problem.primal - dual)
    run.brisk &= len(run.distances) < 3 or run.distances[-1] < _BRISK * run.distances[-2]
    run.expected = problem.gap * min(problem.gap / gap_before, 1) if gap_before else 0.0
    problem.converged = exact and scored and bool(problem.gap <= tol)
    stalls = scored and run.patience.ends(run.distances[-1], dual)
    if ends := exact and scored and (stalls or problem.converged or last):
        problem.momentum = None
    return ends


def _advance(run: _Run, found: Totals, average: np.ndarray, space: Space, scored: bool) -> None:
    problem = run.problem
    lag = np.subtract(found.sums, run.working, out=problem.tables, casting="same_kind")
    own_gap = max(sum(map(space.norm, lag)) / 2, 1e-300)
    change = (_BALANCE * max(found.seen, 0) / own_gap) ** 0.25
    change = float(np.clip(change, 1 / _LARGEST_CHANGE, _LARGEST_CHANGE))
    run.damping = max(run.damping * change, run.least)
    # Momentum that has carried the model uphill is dropped, and comes back by degrees.
    run.downhill = 0 if scored and problem.primal > run.primal else run.downhill + 1
    most = run.damping * float(run.sharding.damping.max())
    momentum = min(_MOMENTUM, (run.downhill / 2) ** 2 / most)
    run.primal = problem.primal if scored else np.inf
    problem.tables, problem.begun = average, True
    _damp(found.sums, run.working, problem.momentum, run.sharding, run.damping, momentum)
    run.slack = slack_after((found.violations / max(found.moved, 1)) ** 0.5)


@compiled
def _undamp(
    of_alphas: np.ndarray, working: np.ndarray, momentum: np.ndarray, sharding: Sharding, by: float
) -> None:
    for number in range(len(working)):
        centre = momentum[0, number]
        for at, factor in enumerate(sharding.damping):
            for j in range(at * sharding.unit, min((at + 1) * sharding.unit, len(centre))):
                moved = np.float64(working[number, j]) - centre[j]
                of_alphas[number, j] = centre[j] + by * factor * moved


@compiled
def _damp(
    of_alphas: np.ndarray,
    working: np.ndarray,
    momentum: np.ndarray,
    sharding: Sharding,
    by: float,
    carried: float,
) -> None:
    """Move the centre, and make the working tables fit it."""
    for number in range(len(working)):
        centre, previous, table = momentum[0, number], momentum[1, number], working[number]
        for at, factor in enumerate(sharding.damping):
            root = np.sqrt(1 + (by * factor - 1) * max(carried, 0.0))
            beta = (root - 1) / (root + 1)
            s = 1 / (by * factor)
            for j in range(at * sharding.unit, min((at + 1) * sharding.unit, len(centre))):
                if carried != _STAY:
                    centre[j] = table[j] + beta * (table[j] - previous[j])
                    previous[j] = table[j]
                table[j] = s * of_alphas[number, j] + (1 - s) * centre[j]
