"""The sweeps and certificates of `shrinking` as one compiled loop, for plain rows in memory.

A tree has a problem for every label, and most take less time than Python needs to start a sweep.
"""

from typing import Any, NamedTuple

import numpy as np

from streamhik.features.cells import Rows, shuffle
from streamhik.runtime.compiler import compiled, inlined, mix
from streamhik.solvers.losses import Loss
from streamhik.solvers.methods.dual import choose_rows, objective_of, sweep_rows
from streamhik.solvers.methods.shrinking import POLISH_SWEEPS, POLISH_WORK, gap_left
from streamhik.solvers.passes import PATIENCE
from streamhik.solvers.problem import ALPHA, MARGIN, TARGET, set_margins, slack_after
from streamhik.solvers.team import Teammate

# A certificate costs less than a sweep here, so rows are set aside sooner than when they stream.
_SLACK, _POLISH_TOL = 0.3, 0.5
_gap_left, _slack_after = inlined(gap_left), inlined(slack_after)


class Workspace(NamedTuple):
    """What one thread needs for any number of problems on the same rows."""

    states: np.ndarray  # whose diagonals serve all problems
    order: np.ndarray
    no_losses: np.ndarray
    member: Teammate

    @classmethod
    def of(cls, rows: int) -> "Workspace":
        states = np.zeros((rows, 1, TARGET + 1), np.float32)
        return cls(states, np.empty(rows, np.uint32), np.empty(0), Teammate.alone())


@compiled
def solve_resident(
    rows: Rows,
    tables: np.ndarray,
    kernel: Any,
    loss: Loss,
    work: Workspace,
    tol: float,
    most_passes: int,
    seed: int,
) -> tuple[float, float, int]:
    """Solve from zero, on levels or a Gram matrix. Returns the primal, dual and passes."""
    states, slack, dual, least, stalled, passes = work.states, np.inf, 0.0, np.inf, 0, 1
    while True:
        visits, before = 0, 0.0
        for _ in range(POLISH_SWEEPS):
            order = work.order[: choose_rows(rows.numbers, states, loss, slack, work.order)]
            if not len(order):
                break
            seed = int(np.int64(mix(seed)))
            shuffle(order, seed)
            given = rows, states, tables[0], kernel, loss, 1.0, order, (0.0, 0.0, 0.0, 0)
            gap, gain, violations, moved = sweep_rows(*given, None, work.member)[1]
            slack = _SLACK * _slack_after(np.sqrt(violations / max(moved, 1)))
            dual, visits = dual + gain, visits + len(order)
            if _gap_left(gap, before) <= _POLISH_TOL * tol * dual:
                break
            if visits > POLISH_WORK * len(states):
                break
            before = gap
        set_margins(rows, states, tables, kernel, None)
        primal, dual = objective_of(rows.numbers, states, loss, work.no_losses)
        norm = 0.0  # |w|^2, as the sum of alpha times y times the score
        for row in states[:, 0]:
            norm += np.float64(row[ALPHA]) * (np.float64(row[MARGIN]) + row[TARGET])
        primal, dual, passes = primal + norm / 2, dual - norm / 2, passes + 1
        stalled, least = 0 if primal - dual < least else stalled + 1, min(primal - dual, least)
        if not primal - dual > tol * primal or passes > most_passes or stalled == PATIENCE:
            return primal, dual, min(passes, most_passes)
