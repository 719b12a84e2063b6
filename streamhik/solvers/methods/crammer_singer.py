"""Crammer and Singer's multi-class SVM: all of one row's dual variables at a time.

    primal   sum_m |w_m|^2 / 2 + sum_i C_i max_m (w_m.x_i + [m != y_i] - w_y.x_i)
    dual     sum_i alpha_iy - sum_m |w_m|^2 / 2,   alpha_iy = sum_{m != y} alpha_im <= C_i

with w_m = sum_i +-alpha_im x_i, plus for a row's own class. A row's cost is positive for its own
class alone. The methods are those of `Dual`.
"""

import numpy as np

from streamhik.features.cells import Rows, shuffle
from streamhik.features.packing import Unpacker, cells_of
from streamhik.runtime.compiler import compiled, inlined
from streamhik.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    NO_LOSSES,
    SweepSettings,
    Swept,
    look_ahead,
    score,
    sign,
    target_of,
)
from streamhik.solvers.spaces import AnyKernel
from streamhik.solvers.team import Team


class CrammerSinger:
    def sweep(
        self,
        rows: Rows,
        states: np.ndarray,
        tables: np.ndarray,
        kernel: AnyKernel,
        step: SweepSettings,
        _: Team,
    ) -> Swept:
        """Visit the rows in random order, on the caller's thread alone."""
        work = np.empty(len(rows.starts), np.uint32), np.empty(len(tables)), Unpacker.of(rows)
        return Swept(*_sweep(rows, states, tables, kernel, step, *work))

    def objective(self, numbers: np.ndarray, states: np.ndarray) -> tuple[float, float]:
        return _objective(numbers, states, NO_LOSSES)

    def losses(self, states: np.ndarray) -> np.ndarray:
        losses = np.zeros(len(states))
        _objective(np.arange(len(states), dtype=np.uint32), states, losses)
        return losses

    def lower_clearances(self, numbers: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
        _lower_clearances(numbers, states, out)

    def make_feasible(self, states: np.ndarray) -> None:
        alphas, costs = states[:, :, ALPHA], states[:, :, COST]
        rivals = (alphas * (costs < 0)).sum(axis=1, keepdims=True)
        own = np.minimum(rivals, np.abs(costs[:, :1]))
        shrink = np.divide(own, rivals, out=np.zeros_like(own), where=own > 0)
        alphas[:] = np.where(costs > 0, own, alphas * shrink)


@inlined
def _gradient(entry: np.ndarray) -> float:
    """A class's score, plus 1 unless it is the row's own."""
    return np.float64(entry[MARGIN]) if entry[COST] > 0 else 1.0 - entry[MARGIN]


@inlined
def _own_and_rival(row: np.ndarray) -> tuple[int, float]:
    own, rival = 0, -np.inf
    for m in range(len(row)):
        if row[m, COST] > 0:
            own = m
        else:
            rival = max(rival, _gradient(row[m]))
    return own, rival


@inlined
def _clearance(row: np.ndarray) -> float:
    if row[0, COST] == 0:
        return np.inf
    own, rival = _own_and_rival(row)
    margin = 1.0 + _gradient(row[own]) - rival
    return margin if row[own, ALPHA] == 0 else min(margin, 1.0)


@inlined
def _water_level(heights: np.ndarray, volume: float) -> float:
    """The level above which `heights` hold `volume` in all (Michelot's method)."""
    level, before = -np.inf, 0
    while True:
        total, count = 0.0, 0
        for height in heights:
            if height > level:
                total, count = total + height, count + 1
        if count == before or count == 0:
            return level
        level, before = max((total - volume) / count, level), count


@compiled
def _sweep(
    rows: Rows,
    states: np.ndarray,
    tables: np.ndarray,
    kernel: AnyKernel,
    how: SweepSettings,
    order: np.ndarray,
    heights: np.ndarray,
    unpacker: Unpacker | None,
) -> tuple[float, float, float, int, int]:
    count = 0
    for i in range(len(rows.starts)):
        order[count] = i
        count += _clearance(states[rows.numbers[i]]) < 1.0 + how.slack
    order = order[:count]
    shuffle(order, how.seed)
    gap = gain = violations = 0.0
    moved = 0
    for turn in range(count):
        look_ahead(rows, states, order, turn)
        row, cells = states[rows.numbers[order[turn]]], cells_of(rows, order[turn], unpacker)
        own, rival = _own_and_rival(row)
        cost = np.float64(row[own, COST])
        if row[own, DIAGONAL] == 0:
            # Any curvature at or above the true one gives an ascent, and an empty row has none.
            row[own, DIAGONAL] = max(kernel.diagonal(cells) + kernel.bias2, 1e-6 / cost)
        curvature = how.scale * row[own, DIAGONAL]
        out_of_reach = max(rival, _gradient(row[own])) - how.slack
        highest, lowest = -np.inf, np.inf
        for m in range(len(row)):
            heights[m] = -np.inf
            if m == own or row[m, ALPHA] != 0 or _gradient(row[m]) > out_of_reach:
                scored = score(kernel, cells, tables[m])
                row[m, MARGIN] = sign(row[m, COST]) * scored - target_of(row[m])
                gradient = _gradient(row[m])
                room = cost - row[m, ALPHA] if m == own else np.float64(row[m, ALPHA])
                heights[m] = gradient + curvature * room
                gap -= room * gradient
                highest = max(highest, gradient)
                lowest = min(lowest, gradient) if room > 0 else lowest
        gap += cost * highest
        if highest <= lowest:
            continue
        level = _water_level(heights, curvature * cost)
        for m in range(len(row)):
            room = min(max(heights[m] - level, 0.0) / curvature, cost)
            alpha = np.float32(cost - room if m == own else room)
            step = sign(row[m, COST]) * (np.float64(alpha) - row[m, ALPHA])
            if step != 0:
                gain -= step * (_gradient(row[m]) + 0.5 * step * curvature)
                kernel.update(cells, tables[m], how.scale * step)
                tables[m, -1] += how.scale * step * kernel.bias2
                row[m, ALPHA] = alpha
                row[m, MARGIN] += sign(row[m, COST]) * step * curvature
        violations += (highest - lowest) ** 2
        moved += 1
    return gap, gain, np.sqrt(violations / max(moved, 1)), count, moved


@compiled
def _objective(numbers: np.ndarray, states: np.ndarray, losses: np.ndarray) -> tuple[float, float]:
    loss = alpha_sum = 0.0
    for number in numbers:
        row = states[number]
        if row[0, COST] != 0:
            own, rival = _own_and_rival(row)
            term = row[own, COST] * max(rival - _gradient(row[own]), 0.0)
            loss += term
            if len(losses):
                losses[number] = term
            alpha_sum += row[own, ALPHA]
            for m in range(len(row)):
                alpha_sum += row[m, ALPHA] * target_of(row[m])
    return loss, alpha_sum


@compiled
def _lower_clearances(numbers: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(numbers)):
        out[i] = min(out[i], _clearance(states[numbers[i]]))
