"""Newton's method with conjugate gradients, for the smooth losses.

Each row's best alpha at its margin makes the dual point that certifies an iterate.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf, isqrt
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows
from streamhik.features.ids import place
from streamhik.features.packing import Unpacker, cells_of
from streamhik.options import Options
from streamhik.runtime.compiler import compiled, inlined, u64
from streamhik.runtime.progress import Bar
from streamhik.runtime.threads import ONE_THREAD, Pool
from streamhik.solvers.held import Batch, HeldRows
from streamhik.solvers.losses import Loss, loss_of
from streamhik.solvers.methods.curvature import (
    Coordinates,
    Curvature,
    Preconditioner,
    head_of,
    is_whole,
)
from streamhik.solvers.passes import Passes
from streamhik.solvers.problem import ALPHA, COST, MARGIN, Problem, score, sign, target_of
from streamhik.solvers.row_set import Here, RowSet
from streamhik.solvers.spaces import LevelKernel, LevelSpace, Space
from streamhik.solvers.streaming.memory_plan import table_bytes

NAME = "newton"
_FORCING = 0.1  # CG stops at this share of the gradient's norm
_DECREASE = 1e-4  # Armijo's constant
_SHORTEST_STEP = 1e-6
_NOISE = 1e-7  # the relative error of an objective that is computed from float32 scores
_LARGEST_HEAD, _PAIR_BYTES = 2560, 32  # entries; and for two of them, while they are factored
_PATIENCE = 4  # steps that gain nothing, as one may that only brings a row into play
_STEPS = 5  # that it usually needs
_PAIRS, _FLOPS = 10, 200  # that take as long as sweeping one non-zero
_MOVED = 0.01  # of a row's curvature; a smaller change is not worth correcting the sums
# It starts a fit from so many rows, up to so many non-zeros, if it costs less than so many sweeps.
_LEAD_ROWS, _LEAD_NNZ, _LEAD_PASSES = 10_000, 1 << 21, 30


class Question(NamedTuple):
    """What a pass is to find: the gradient at an iterate, or the curvature along a direction."""

    table: np.ndarray
    is_iterate: bool


class Answer(NamedTuple):
    sums: np.ndarray  # of alpha * y at an iterate
    loss: float
    alpha_sum: float


@dataclass(frozen=True)
class Newton:
    rows: HeldRows
    space: LevelSpace
    options: Options
    head: range  # of the table: the busiest entries, whose Hessian is kept whole

    @classmethod
    def of(cls, rows: RowSet, space: Space, options: Options, problems: int) -> "Newton | None":
        """Prepare the method, or return None if it does not apply or has no room."""
        if not (isinstance(rows, Here) and isinstance(space, LevelSpace)):
            return None
        free = rows.rows.pages.memory_plan.free_bytes // problems
        free -= table_bytes("primal", space.size) * (options.solver != "primal")
        if rows.rows.targets.joint or not loss_of(options).smooth or free < 0:
            return None
        head = head_of(space, min(isqrt(free // _PAIR_BYTES), _LARGEST_HEAD))
        return cls(rows.rows, space, options, head)

    @property
    def passes(self) -> float:
        """How many sweeps take about as long. That is known only if the head is the whole table."""
        if not is_whole(self.space, self.head):
            return inf
        rows, nnz, _ = self.rows.pages.extent
        return _STEPS * (2 + nnz / rows / 2 / _PAIRS + len(self.head) ** 3 / 3 / _FLOPS / (nnz + 1))

    @property
    def leads(self) -> bool:
        """Whether it beats coordinate descent from the start, as on a table of a few columns."""
        rows, nnz, _ = self.rows.pages.extent
        fits = bool(self.rows.pages.resident) and rows >= _LEAD_ROWS and nnz < _LEAD_NNZ
        return fits and self.passes < _LEAD_PASSES <= self.options.max_passes

    def solve(
        self, problems: Sequence[Problem], passes: Passes, known: dict[int, Curvature]
    ) -> None:
        """Go on from each problem's table, and from its curvature if that is `known`.

        Each pass answers one question for every problem.
        """
        rows, space = self.rows, self.space
        for key in (problem.key for problem in problems):
            if key not in known or known[key].space is not space or known[key].head != self.head:
                known[key] = Curvature(space, self.head, rows.pages.extent.rows * self.leads)
        runs = {p.key: _newton(p, known[p.key], self.options, passes) for p in problems}
        questions = {key: next(run) for key, run in runs.items()}

        def reply(key: int, answer: Answer) -> Question | None:
            with np.errstate(over="ignore", invalid="ignore"), suppress(StopIteration):
                return runs[key].send(answer)
            return None

        with Pool(rows.threads if len(problems) > 1 else ONE_THREAD) as pool:
            while questions:
                certifies = any(question.is_iterate for question in questions.values())
                with passes.next("gap" if certifies else None) as bar:
                    answers = self._answers(questions, known, pool, bar)
                    asked = pool.run(partial(reply, key, answers.pop(key)) for key in questions)
                    questions = {k: q for k, q in zip(questions, asked, strict=True) if q}

    def _answers(
        self, questions: dict[int, Question], known: dict[int, Curvature], pool: Pool, bar: Bar
    ) -> dict[int, Answer]:
        """One pass. An iterate leaves its margins and alphas in the state."""
        sums = {key: np.zeros(self.space.size) for key in questions}
        terms = {key: np.zeros(2) for key in questions}
        kernel, loss = self.space.kernel, loss_of(self.options)
        for key in (key for key in questions if questions[key].is_iterate):
            known[key].start_pass()

        def visit(block: Batch, key: int) -> None:
            (table, is_iterate), states, own = questions[key], block.states[key], known[key]
            given = block.rows, Unpacker.of(block.rows), states, table, kernel, loss, sums[key]
            if is_iterate:
                head = self.head.start, np.empty(len(self.head), np.uint64)
                parts = own.of_rows, own.of_cells, own.of_pairs
                terms[key] += _gradient(*given, self.options.C, *parts, *head)
            else:
                _bend(*given)

        with Pool(self.rows.threads) as readers:
            for block in self.rows.read(list(questions), readers):
                pool.run(partial(visit, block, key) for key in questions)
                bar.advance(len(block.rows.starts), len(block.rows.starts))
        return {key: Answer(sums[key], *terms[key].tolist()) for key in questions}


def _newton(
    problem: Problem, curvature: Curvature, options: Options, passes: Passes
) -> Generator[Question, Answer, None]:
    assert options.C
    space = curvature.space
    coordinates = Coordinates(space)
    w = coordinates.of_table(problem.tables[0])
    if problem.primal and w.any():  # a dual method's table may be worse than none
        answer = yield Question(np.zeros_like(problem.tables[0]), is_iterate=True)
        w *= problem.primal < answer.loss
    direction, step, slope = np.zeros_like(w), 0.0, 0.0
    problem.dual, problem.begun = 0.0, True
    accepted = np.inf  # the primal of the last step
    problem.momentum = None
    stalled = 0
    best = -np.inf  # of the bounds, which may be far below 0
    while True:
        table = coordinates.to_table(w + step * direction)
        answer = yield Question(table, is_iterate=True)
        primal = answer.loss + space.norm(table) / 2
        last = passes.count >= options.max_passes
        if primal > accepted * (1 + _NOISE) + _DECREASE * step * slope and not last:
            step = step / 2 if step > _SHORTEST_STEP else 0.0
            continue
        w += step * direction
        w_of_alpha = coordinates.of_sums(answer.sums)
        bound = answer.alpha_sum - w_of_alpha @ w_of_alpha / 2
        stalled = stalled + 1 if primal >= accepted and bound <= best else 0
        accepted = primal
        best = max(bound, best)
        problem.tables[0], problem.loss, problem.alpha_sum = table, answer.loss, answer.alpha_sum
        problem.primal, problem.dual = primal, max(bound, problem.dual)
        problem.converged = bool(problem.gap <= options.tol)
        if problem.converged or last or stalled == _PATIENCE:
            return
        gradient = w - w_of_alpha
        preconditioned = Preconditioner(coordinates, curvature, options.C)
        # The gap at an iterate is |gradient|^2 / 2, so CG need not go far below the tolerance.
        enough = max(_FORCING**2 * (gradient @ gradient), options.tol * primal)
        direction[:], residual = 0, -gradient
        search = preconditioned(residual)
        fit = residual @ search
        if preconditioned.is_exact:
            direction[:] = search
        while not preconditioned.is_exact and passes.count + 1 < options.max_passes:
            answer = yield Question(coordinates.to_table(search), is_iterate=False)
            bent = search + coordinates.of_sums(answer.sums)
            length = fit / (search @ bent)
            direction += length * search
            residual -= length * bent
            if not residual @ residual > enough:
                break
            scaled = preconditioned(residual)
            fit, previous = residual @ scaled, fit
            search = scaled + fit / previous * search
        del preconditioned
        step, slope = 1.0, gradient @ direction


@inlined
def _best_alpha(row: np.ndarray, margin: float, loss: Loss) -> float:
    return loss.step(0.0, margin, np.float64(abs(row[COST])), 0.0) if row[COST] else 0.0


@inlined
def _curvature(row: np.ndarray, loss: Loss) -> float:
    """Find the second derivative of the row's loss, which is how fast its best alpha falls."""
    margin = np.float64(row[MARGIN])
    step = 1e-6 * (1 + abs(margin))
    fall = _best_alpha(row, margin - step, loss) - _best_alpha(row, margin + step, loss)
    return max(fall / (2 * step), 0.0)


@inlined
def _accumulate(kernel: LevelKernel, cells: np.ndarray, sums: np.ndarray, amount: float) -> None:
    kernel.accumulate(cells, sums, amount)
    sums[-1] += amount


@compiled
def _gradient(
    rows: Rows,
    room: Unpacker | None,
    states: np.ndarray,
    table: np.ndarray,
    kernel: LevelKernel,
    loss: Loss,
    sums: np.ndarray,
    C: float,
    of_rows: np.ndarray,
    of_cells: np.ndarray,
    of_pairs: np.ndarray,
    first: int,
    in_head: np.ndarray,
) -> tuple[float, float]:
    """Sum the best alphas and the curvature. Returns the loss, and the rows' part of the dual."""
    primal = dual = 0.0
    for i in range(len(rows.starts)):
        number = rows.numbers[i]
        row, cells = states[number, 0], cells_of(rows, i, room)
        y = sign(row[COST])
        row[MARGIN] = y * score(kernel, cells, table) - target_of(row)
        margin, weight = np.float64(row[MARGIN]), 0.0
        row[ALPHA] = _best_alpha(row, margin, loss)
        if row[COST]:
            terms = loss.terms(np.float64(row[ALPHA]), margin, np.float64(abs(row[COST])))
            primal, dual = primal + terms[0], dual + terms[1] + row[ALPHA] * target_of(row)
            weight = np.float64(np.float32(_curvature(row, loss) / C))
        if row[ALPHA]:
            _accumulate(kernel, cells, sums, y * row[ALPHA])
        change = weight - of_rows[number] if len(of_rows) else weight
        if abs(change) > _MOVED * weight:
            if len(of_rows):
                of_rows[number] = weight
            _accumulate(kernel, cells, of_cells, change)
            count = 0
            for cell in cells:
                at = place(cell, kernel.offset) - u64(first)
                if at < len(in_head) and count < len(in_head):
                    for other in in_head[:count]:
                        high = max(at, other)
                        of_pairs[(high * (high + u64(1)) >> u64(1)) + min(at, other)] += change
                    in_head[count] = at
                    count += 1
    return primal, dual


@compiled
def _bend(
    rows: Rows,
    room: Unpacker | None,
    states: np.ndarray,
    table: np.ndarray,
    kernel: LevelKernel,
    loss: Loss,
    sums: np.ndarray,
) -> None:
    for i in range(len(rows.starts)):
        weight = _curvature(states[rows.numbers[i], 0], loss)
        if weight != 0:
            cells = cells_of(rows, i, room)
            _accumulate(kernel, cells, sums, weight * score(kernel, cells, table))
