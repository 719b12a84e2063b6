"""Intersection coordinate descent: one dual variable at a time, for a problem with one table."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows, shuffle
from streamhik.features.packing import Unpacker, cells_of, fetch_stripes, unpack, unpacked
from streamhik.runtime.compiler import compiled, inlined
from streamhik.solvers.losses import Loss
from streamhik.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    NO_LOSSES,
    SweepSettings,
    Swept,
    look_ahead,
    sign,
    target_of,
)
from streamhik.solvers.spaces import AnyKernel
from streamhik.solvers.team import MOST_STALLS, Team, Teammate, post, total

_FETCHED = 64  # cells of a coming row; in longer ones the processor looks ahead by itself
_HELD = 3  # rows that are unpacked at a time: the one in hand, and the next two
_ALONE = 1 << 13  # stripes that one thread sweeps before it sees whether others could join it

Sums = tuple[float, float, float, int]  # the gap, the gain, the squared violations and the moved


class Dual(NamedTuple):
    loss: Loss

    def sweep(
        self,
        rows: Rows,
        states: np.ndarray,
        tables: np.ndarray,
        kernel: AnyKernel,
        step: SweepSettings,
        team: Team,
    ) -> Swept:
        """Visit the rows in random order."""
        order = np.empty(len(rows.starts), np.uint32)
        order = order[: choose_rows(rows.numbers, states, self.loss, step.slack, order)]
        shuffle(order, step.seed)
        stripes = max(rows.packing.stripes, 1)

        def work(turns: np.ndarray, sums: Sums, member: Teammate) -> tuple[int, Sums]:
            room = Unpacker.of(rows, member.number, member.team_size, _HELD)
            turns = turns[: _ALONE // stripes] if member.team_size < min(stripes, 2) else turns
            given = rows, states, tables[0], kernel, self.loss, step.scale
            return sweep_rows(*given, turns, sums, room, member)

        done, sums = 0, (0.0, 0.0, 0.0, 0)
        while left := len(order) - done:
            visited, sums = team.run(partial(work, order[done:], sums), stripes, left)
            done += visited
        gap, gain, violations, moved = sums
        return Swept(gap, gain, (violations / max(moved, 1)) ** 0.5, done, moved)

    def objective(self, numbers: np.ndarray, states: np.ndarray) -> tuple[float, float]:
        """These rows' loss at their stored margins, and their part of the dual."""
        return objective_of(numbers, states, self.loss, NO_LOSSES)

    def losses(self, states: np.ndarray) -> np.ndarray:
        """Give each row's loss at its stored margin."""
        losses = np.zeros(len(states))
        objective_of(np.arange(len(states), dtype=np.uint32), states, self.loss, losses)
        return losses

    def lower_clearances(self, numbers: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
        _lower_clearances(numbers, states, self.loss, out)

    def make_feasible(self, states: np.ndarray) -> None:
        states[:, 0, ALPHA] = self.loss.feasible(states[:, 0, ALPHA], np.abs(states[:, 0, COST]))


@inlined
def _clearance(row: np.ndarray, loss: Loss) -> float:
    return loss.clearance(row[ALPHA], row[MARGIN], abs(row[COST])) if row[COST] else np.inf


@compiled
def choose_rows(
    numbers: np.ndarray, states: np.ndarray, loss: Loss, slack: float, order: np.ndarray
) -> int:
    count = 0
    for i in range(len(numbers)):
        order[count] = i
        count += _clearance(states[numbers[i], 0], loss) < 1.0 + slack
    return count


@compiled
def sweep_rows(
    rows: Rows,
    states: np.ndarray,
    table: np.ndarray,
    kernel: AnyKernel,
    loss: Loss,
    scale: float,
    order: np.ndarray,
    sums: Sums,
    room: Unpacker | None,
    member: Teammate,
) -> tuple[int, Sums]:
    """One member's part. It may end early, and returns how many rows it has visited.

    Every member reads a row's state before it posts, and the first alone writes it afterwards.
    """
    gap, gain, violations, moved = sums
    intercept, last = table[-1], len(order) - 1
    exchange = stalls = 0
    ends = False
    if room is not None:
        for turn in range(_HELD - 1):
            unpack(rows, order[min(turn, last)], room, turn)
    for turn in range(len(order)):
        row = states[rows.numbers[order[turn]], 0]
        y, cost, alpha = sign(row[COST]), np.float64(abs(row[COST])), np.float64(row[ALPHA])
        diagonal, target = row[DIAGONAL], target_of(row)
        if room is None:
            look_ahead(rows, states, order, turn)
            kernel.fetch(cells_of(rows, order[min(turn + 1, last)], None)[:_FETCHED], table)
            cells = cells_of(rows, order[turn], None)
            scored = kernel.dot(cells, table)
        else:
            held, coming, exchange = turn % _HELD, (turn + _HELD - 1) % _HELD, exchange + 1
            cells = unpacked(room, held)
            _by_stripe(kernel, table, room, held, member.sums, False)
            post(member, exchange, stalls >= MOST_STALLS)
            # This fills the time that the others' posts take to arrive.
            look_ahead(rows, states, order, turn + _HELD - 1)
            fetch_stripes(rows, order[min(turn + _HELD, last)], room)
            unpack(rows, order[min(turn + _HELD - 1, last)], room, coming)
            kernel.fetch(unpacked(room, coming)[:_FETCHED], table)
            scored, ends, stalled = total(member, exchange)
            stalls += stalled
        margin = y * (scored + intercept) - target
        primal, dual = loss.terms(alpha, margin, cost)
        gap += primal - dual + alpha * margin
        slope = loss.slope(alpha, margin, cost)
        if slope != 0:
            if diagonal == 0:
                if room is None:
                    own = kernel.diagonal(cells)
                else:
                    exchange += 1
                    _by_stripe(kernel, table, room, held, member.sums, True)
                    post(member, exchange, False)
                    own = total(member, exchange)[0]
                diagonal = np.float32(own + kernel.bias2)
            curvature = scale * diagonal
            best = np.float64(np.float32(loss.step(alpha, margin, cost, curvature)))
            step, alpha = best - alpha, best
            kernel.update(cells, table, scale * y * step)
            intercept = np.float32(intercept + scale * y * step * kernel.bias2)
            gain += loss.terms(alpha, margin, cost)[1] - dual
            gain -= step * (margin + 0.5 * step * curvature)
            margin += step * curvature
            violations += slope * slope
            moved += 1
        if not member.number:
            row[MARGIN], row[ALPHA], row[DIAGONAL] = margin, alpha, diagonal
        if ends:
            break
    if not member.number:
        table[-1] = intercept
    return turn + 1, (gap, gain, violations, moved)


@inlined
def _by_stripe(
    kernel: AnyKernel, table: np.ndarray, room: Unpacker, held: int, sums: np.ndarray, own: bool
) -> None:
    """Each stripe's part of the row's score, or of its kernel with its `own` self."""
    bounds, stripes = room.bounds[held], room.last - room.first
    for segment in range(len(bounds) - 1):
        cells = room.cells[bounds[segment] : bounds[segment + 1]]
        part = kernel.diagonal(cells) if own else kernel.dot(cells, table)
        if segment < stripes:
            sums[segment] = part
        else:
            sums[segment - stripes] += part


@compiled
def objective_of(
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
