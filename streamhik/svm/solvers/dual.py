"""Intersection coordinate descent: one dual variable at a time, for a binary problem.

    primal   |w|^2 / 2 + sum_i C_i max(0, 1 - y_i w.x_i)^p,   p = 2 if `squared`, else 1
    dual     sum_i (alpha_i - alpha_i^2 / 4 C_i) - |w|^2 / 2,  alpha_i >= 0       (p = 2)
             sum_i alpha_i - |w|^2 / 2,                        0 <= alpha_i <= C_i (p = 1)

with w = sum_i alpha_i y_i x_i. `states` is (1, rows, FIELDS) and `tables` is (1, size).
"""

import numpy as np

from streamhik.runtime.compiler import compiled, inlined
from streamhik.svm.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    look_ahead,
    shuffle,
    sign,
    state_ahead,
)
from streamhik.svm.solvers.spaces import score, self_kernel, update
from streamhik.svm.streaming.rows import cells_at


@inlined
def _terms(alpha: float, margin: float, cost: float, squared: bool) -> tuple[float, float]:
    """A row's share of the loss, and of the dual without its norm."""
    shortfall = max(1.0 - margin, 0.0)
    if squared:
        return cost * shortfall * shortfall, alpha - alpha * alpha / (4.0 * cost)
    return cost * shortfall, alpha


@inlined
def _clearance(row: np.ndarray, squared: bool) -> float:
    """The margin, mirrored at 1 for an alpha at its upper bound: large where alpha will stay."""
    if row[COST] == 0:
        return np.inf
    if row[ALPHA] == 0:
        return row[MARGIN]
    if not squared and row[ALPHA] == abs(row[COST]):
        return 2.0 - row[MARGIN]
    return min(row[MARGIN], 1.0)


@compiled
def sweep(
    words: np.ndarray,
    starts: np.ndarray,
    numbers: np.ndarray,
    states: np.ndarray,
    tables: np.ndarray,
    kernel: np.ndarray,
    bias2: float,
    squared: bool,
    slack: float,
    seed: int,
    order: np.ndarray,
    work: np.ndarray,
) -> tuple[float, float, float, int]:
    """Visit, in random order, the rows that clear the margin by less than `slack`.

    Returns the gap that they showed, the dual's gain, the typical violation and the rows visited.
    """
    state, table = states[0], tables[0]
    count = 0
    for i in range(len(starts)):
        state_ahead(numbers, state, i)
        order[count] = i
        count += _clearance(state[numbers[i]], squared) < 1.0 + slack
    order = order[:count]
    shuffle(order, count, seed)
    gap = gain = violations = 0.0
    moved = 0
    for turn in range(count):
        look_ahead(words, starts, numbers, state, order, turn)
        row, cells = state[numbers[order[turn]]], cells_at(words, starts[order[turn]])
        y, cost, alpha = sign(row[COST]), np.float64(abs(row[COST])), np.float64(row[ALPHA])
        margin = y * score(cells, table, kernel)
        loss, dual = _terms(alpha, margin, cost, squared)
        gap += loss - dual + alpha * margin
        ridge, upper = (0.5 / cost, np.inf) if squared else (0.0, cost)
        slope = 1.0 - margin - ridge * alpha
        if (slope > 0 and alpha < upper) or (slope < 0 and alpha > 0):
            if row[DIAGONAL] == 0:
                row[DIAGONAL] = self_kernel(cells, kernel) + bias2
            curvature = row[DIAGONAL] + ridge
            row[ALPHA] = min(max(alpha + slope / curvature, 0.0), upper)
            step = row[ALPHA] - alpha
            update(cells, table, kernel, bias2, y * step)
            margin += step * row[DIAGONAL]
            gain += step * (slope - 0.5 * step * curvature)
            violations += slope * slope
            moved += 1
        row[MARGIN] = margin
    return gap, gain, np.sqrt(violations / max(moved, 1)), count


@compiled
def objective(states: np.ndarray, squared: bool) -> tuple[float, float]:
    """The loss at the stored margins, and the dual without its norm."""
    loss = alpha_sum = 0.0
    for row in states[0]:
        if row[COST] != 0:
            cost = np.float64(abs(row[COST]))
            terms = _terms(np.float64(row[ALPHA]), np.float64(row[MARGIN]), cost, squared)
            loss, alpha_sum = loss + terms[0], alpha_sum + terms[1]
    return loss, alpha_sum


@compiled
def lower_margins(states: np.ndarray, squared: bool, numbers: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(numbers)):
        out[i] = min(out[i], _clearance(states[0, numbers[i]], squared))


def make_feasible(states: np.ndarray, squared: bool) -> None:
    alpha, cost = states[0, :, ALPHA], states[0, :, COST]
    if squared:
        alpha *= cost != 0
    else:
        np.minimum(alpha, np.abs(cost), out=alpha)
