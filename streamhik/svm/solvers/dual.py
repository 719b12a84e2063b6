"""Intersection coordinate descent: one dual variable at a time, for a problem with one table."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import compiled, inlined
from streamhik.svm.losses import Loss
from streamhik.svm.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    Problem,
    Swept,
    look_ahead,
    shuffle,
    sign,
    state_ahead,
)
from streamhik.svm.spaces import Kernel
from streamhik.svm.streaming.rows import Rows, cells_of


class Dual(NamedTuple):
    loss: Loss

    def sweep(self, rows: Rows, problem: Problem, kernel: Kernel, slack: float, seed: int) -> Swept:
        """Visit, in random order, the rows that clear the margin by less than `slack`."""
        order = np.empty(len(rows.starts), np.uint32)
        state, table = problem.state[0], problem.tables[0]
        return Swept(*_sweep(rows, state, table, kernel, self.loss, slack, seed, order))

    def objective(self, states: np.ndarray) -> tuple[float, float]:
        """The loss at the stored margins, and the dual without its norm."""
        return _objective(states[0], self.loss)

    def lower_clearances(self, states: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
        _lower_clearances(states[0], self.loss, numbers, out)

    def make_feasible(self, states: np.ndarray) -> None:
        states[0, :, ALPHA] = self.loss.feasible(states[0, :, ALPHA], np.abs(states[0, :, COST]))


@inlined
def _clearance(row: np.ndarray, loss: Loss) -> float:
    return loss.clearance(row[ALPHA], row[MARGIN], abs(row[COST])) if row[COST] else np.inf


@compiled
def _sweep(
    rows: Rows,
    state: np.ndarray,
    table: np.ndarray,
    kernel: Kernel,
    loss: Loss,
    slack: float,
    seed: int,
    order: np.ndarray,
) -> tuple[float, float, float, int]:
    count = 0
    for i in range(len(rows.starts)):
        state_ahead(rows.numbers, state, i)
        order[count] = i
        count += _clearance(state[rows.numbers[i]], loss) < 1.0 + slack
    order = order[:count]
    shuffle(order, count, seed)
    gap = gain = violations = 0.0
    moved = 0
    for turn in range(count):
        look_ahead(rows, state, order, turn)
        row, cells = state[rows.numbers[order[turn]]], cells_of(rows, order[turn])
        y, cost, alpha = sign(row[COST]), np.float64(abs(row[COST])), np.float64(row[ALPHA])
        margin = y * kernel.score(cells, table)
        primal, dual = loss.terms(alpha, margin, cost)
        gap += primal - dual + alpha * margin
        slope = loss.slope(alpha, margin, cost)
        if slope != 0:
            if row[DIAGONAL] == 0:
                row[DIAGONAL] = kernel.diagonal(cells)
            diagonal = np.float64(row[DIAGONAL])
            row[ALPHA] = loss.step(alpha, margin, cost, diagonal)
            step = row[ALPHA] - alpha
            kernel.update(cells, table, y * step)
            gain += loss.terms(np.float64(row[ALPHA]), margin, cost)[1] - dual
            gain -= step * (margin + 0.5 * step * diagonal)
            margin += step * diagonal
            violations += slope * slope
            moved += 1
        row[MARGIN] = margin
    return gap, gain, np.sqrt(violations / max(moved, 1)), count


@compiled
def _objective(state: np.ndarray, loss: Loss) -> tuple[float, float]:
    primal = dual = 0.0
    for row in state:
        if row[COST] != 0:
            cost = np.float64(abs(row[COST]))
            terms = loss.terms(np.float64(row[ALPHA]), np.float64(row[MARGIN]), cost)
            primal, dual = primal + terms[0], dual + terms[1]
    return primal, dual


@compiled
def _lower_clearances(state: np.ndarray, loss: Loss, numbers: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(numbers)):
        out[i] = min(out[i], _clearance(state[numbers[i]], loss))
