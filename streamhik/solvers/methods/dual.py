"""Intersection coordinate descent: one dual variable at a time, for a problem with one table."""

from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows, cells_of, shuffle
from streamhik.runtime.compiler import compiled, inlined
from streamhik.solvers.losses import Loss
from streamhik.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    NO_LOSSES,
    Step,
    Swept,
    look_ahead,
    sign,
    target_of,
)
from streamhik.solvers.spaces import AnyKernel

_FETCHED = 64  # cells of the next row; in longer ones the processor looks ahead by itself


class Dual(NamedTuple):
    loss: Loss

    def sweep(
        self, rows: Rows, states: np.ndarray, tables: np.ndarray, kernel: AnyKernel, step: Step
    ) -> Swept:
        """Visit the rows in random order."""
        order = np.empty(len(rows.starts), np.uint32)
        return Swept(*_sweep(rows, states, tables[0], kernel, self.loss, step, order))

    def objective(self, numbers: np.ndarray, states: np.ndarray) -> tuple[float, float]:
        """These rows' loss at their stored margins, and their part of the dual."""
        return _objective(numbers, states, self.loss, NO_LOSSES)

    def losses(self, states: np.ndarray) -> np.ndarray:
        """Of each row."""
        losses = np.zeros(len(states))
        _objective(np.arange(len(states), dtype=np.uint32), states, self.loss, losses)
        return losses

    def lower_clearances(self, numbers: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
        _lower_clearances(numbers, states, self.loss, out)

    def make_feasible(self, states: np.ndarray) -> None:
        states[:, 0, ALPHA] = self.loss.feasible(states[:, 0, ALPHA], np.abs(states[:, 0, COST]))


@inlined
def _clearance(row: np.ndarray, loss: Loss) -> float:
    return loss.clearance(row[ALPHA], row[MARGIN], abs(row[COST])) if row[COST] else np.inf


@compiled
def _sweep(
    rows: Rows,
    states: np.ndarray,
    table: np.ndarray,
    kernel: AnyKernel,
    loss: Loss,
    how: Step,
    order: np.ndarray,
) -> tuple[float, float, float, int, int]:
    count = 0
    for i in range(len(rows.starts)):
        order[count] = i
        count += _clearance(states[rows.numbers[i], 0], loss) < 1.0 + how.slack
    order = order[:count]
    shuffle(order, how.seed)
    gap = gain = violations = 0.0
    moved = 0
    for turn in range(count):
        look_ahead(rows, states, order, turn)
        kernel.fetch(cells_of(rows, order[min(turn + 1, count - 1)])[:_FETCHED], table)
        row, cells = states[rows.numbers[order[turn]], 0], cells_of(rows, order[turn])
        y, cost, alpha = sign(row[COST]), np.float64(abs(row[COST])), np.float64(row[ALPHA])
        margin = y * kernel.score(cells, table) - target_of(row)
        primal, dual = loss.terms(alpha, margin, cost)
        gap += primal - dual + alpha * margin
        slope = loss.slope(alpha, margin, cost)
        if slope != 0:
            if row[DIAGONAL] == 0:
                row[DIAGONAL] = kernel.diagonal(cells)
            diagonal = how.scale * row[DIAGONAL]
            row[ALPHA] = loss.step(alpha, margin, cost, diagonal)
            step = row[ALPHA] - alpha
            kernel.update(cells, table, how.scale * y * step)
            gain += loss.terms(np.float64(row[ALPHA]), margin, cost)[1] - dual
            gain -= step * (margin + 0.5 * step * diagonal)
            margin += step * diagonal
            violations += slope * slope
            moved += 1
        row[MARGIN] = margin
    return gap, gain, np.sqrt(violations / max(moved, 1)), count, moved


@compiled
def _objective(
    numbers: np.ndarray, states: np.ndarray, loss: Loss, losses: np.ndarray
) -> tuple[float, float]:
    primal = dual = 0.0
    for number in numbers:
        row = states[number, 0]
        if row[COST] != 0:
            cost = np.float64(abs(row[COST]))
            terms = loss.terms(np.float64(row[ALPHA]), np.float64(row[MARGIN]), cost)
            primal, dual = primal + terms[0], dual + terms[1] + row[ALPHA] * target_of(row)
            if len(losses):
                losses[number] = terms[0]
    return primal, dual


@compiled
def _lower_clearances(numbers: np.ndarray, states: np.ndarray, loss: Loss, out: np.ndarray) -> None:
    for i in range(len(numbers)):
        out[i] = min(out[i], _clearance(states[numbers[i], 0], loss))
