"""Accelerated, averaged coordinate descent: for tall data, and for rows on many workers.

Each pass solves, roughly, the problem with `rho / 2 |w - z|^2` added, which damps the steps. With
s = 1 / (1 + rho), its working table is w = s (w(alpha) + rho z). Between passes the centre z moves
past w, as in Nesterov's method. The model is the mean of w over a pass, and the next pass gives its
primal. The dual is the original problem's, so the certificate owes nothing to rho or z.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamhik.options import Options
from streamhik.runtime.compiler import aligned_zeros, compiled
from streamhik.solvers.passes import Passes, Patience
from streamhik.solvers.problem import Problem, slack_after
from streamhik.solvers.reads import PassStart, Totals
from streamhik.solvers.row_set import RowSet
from streamhik.solvers.spaces import Space

NAME = "accelerated"
# Damping leaves a gap of its own, and does best when that is this share of what the rows show.
_BALANCE = 0.3
_NEAR = 2  # times the tolerance, from which on a pass may be the last
_LARGEST_CHANGE = 1.5  # of the damping in one pass


@dataclass
class _Run:
    problem: Problem
    damping: float  # 1 + rho
    working: np.ndarray
    patience: Patience
    slack: float = np.inf
    bound: float = 0.0  # the best dual that was summed exactly
    expected: float = np.inf  # gap after the next pass


def solve(
    rows: RowSet,
    problems: Sequence[Problem],
    space: Space,
    options: Options,
    passes: Passes,
    stiffness: dict[int, float],
) -> list[Problem]:
    """`stiffness` is each problem's mean cost times the mean k(x, x).

    Near the optimum of a loss with a corner, few rows still move and the passes crawl. If a
    working set can hold those rows, the unsolved problems are returned for it.
    """
    runs = [
        _Run(
            p,
            max(2 * stiffness[p.key], 1) * rows.shards,
            aligned_zeros(p.tables.shape, np.float32),
            Patience(),
        )
        for p in problems
    ]
    stale = any(problem.begun for problem in problems)  # whether the tables may not fit the alphas
    while runs:
        if stale or not rows.intact:
            with passes.next() as bar:
                totals = rows.sum_alphas(space, [run.problem.key for run in runs], bar)
                for run in runs:
                    _restart(run, totals.pop(run.problem.key), space)
            stale = False
        last = passes.spent
        near = [last or run.expected < _NEAR * options.tol or run.patience.stalled for run in runs]
        with passes.next("gap" if all(near) else "gap about") as bar:
            starts = {
                r.problem.key: _start(r, rows.shards, bool(n))
                for r, n in zip(runs, near, strict=True)
            }
            totals = rows.averaged_pass(space, starts, [options.seed, passes.count], bar)
            del starts
            if not rows.intact:
                continue
            moved = sum(found.moved for found in totals.values())
            runs = [
                run
                for run in runs
                if _advance(run, totals.pop(run.problem.key), space, options.tol, last)
            ]
        if passes.crawling and moved < rows.working_rows:
            break
    return [run.problem for run in runs]


def _start(run: _Run, shards: int, summing: bool) -> PassStart:
    """Each shard steps as if the others did as it does, so that their mean is a safe step."""
    scored = run.problem.tables if run.problem.begun else None
    return PassStart(run.working, scored, run.slack, shards / run.damping, summing)


def _restart(run: _Run, found: Totals, space: Space) -> None:
    problem = run.problem
    for sums in found.sums:
        space.rebuild(sums, sums)
    if not problem.tables.any():
        problem.tables[:] = found.sums
    if problem.momentum is None:
        problem.momentum = np.stack([problem.tables, problem.tables])
    run.working[:] = problem.momentum[0]
    run.working *= 1 - 1 / run.damping
    found.sums /= run.damping
    run.working += found.sums
    run.slack = np.inf


def _advance(run: _Run, found: Totals, space: Space, tol: float, last: bool) -> bool:
    """Certify the tables that the pass scored, and tell whether to go on with its average."""
    problem, exact = run.problem, bool(found.sums.size)
    before, gap_before = (run.problem.primal, problem.gap) if problem.primal else (np.inf, 1.0)
    problem.loss, problem.alpha_sum = found.loss, found.alpha_sum
    problem.primal = found.loss + sum(map(space.norm, problem.tables)) / 2
    if exact:  # the sums are spent once their norm is known, so w(alpha) may take their place
        dual = found.alpha_sum - sum(space.rebuild(sums, sums) for sums in found.sums) / 2
        problem.dual = run.bound = max(run.bound, dual)
    else:  # w(alpha) from the working table, with the rounding errors of its many updates
        found.sums = np.multiply(run.working, run.damping, dtype=np.float64)
        if problem.momentum is not None:
            found.sums -= problem.momentum[0] * np.float32(run.damping - 1)
        problem.dual = max(found.alpha_sum - sum(map(space.norm, found.sums)) / 2, problem.dual)
    run.expected = problem.gap * min(problem.gap / gap_before, 1) if gap_before else 0.0
    problem.converged = exact and problem.begun and bool(problem.gap <= tol)
    if problem.begun and (run.patience.ends(problem) or problem.converged or last) and exact:
        problem.momentum = None
        return False

    lag = np.subtract(found.sums, run.working, out=problem.tables, casting="same_kind")
    own_gap = max(sum(map(space.norm, lag)) / 2, 1e-300)
    change = (_BALANCE * max(found.seen, 0) / own_gap) ** 0.25
    run.damping = max(run.damping * np.clip(change, 1 / _LARGEST_CHANGE, _LARGEST_CHANGE), 1.0)
    # Momentum that has carried the model uphill is dropped.
    beta = (run.damping**0.5 - 1) / (run.damping**0.5 + 1) if problem.primal <= before else 0.0
    problem.tables, problem.begun = found.average, True
    if problem.momentum is None:
        problem.momentum = np.zeros((2, *problem.tables.shape), np.float32)
    flat = (array.reshape(-1) for array in (found.sums, run.working, *problem.momentum))
    _extrapolate(*flat, 1 / run.damping, beta)
    run.slack = slack_after((found.violations / max(found.moved, 1)) ** 0.5)
    return True


@compiled
def _extrapolate(
    of_alphas: np.ndarray,
    working: np.ndarray,
    centre: np.ndarray,
    previous: np.ndarray,
    s: float,
    beta: float,
) -> None:
    for j in range(len(working)):
        centre[j] = working[j] + beta * (working[j] - previous[j])
        previous[j] = working[j]
        working[j] = s * of_alphas[j] + (1 - s) * centre[j]
