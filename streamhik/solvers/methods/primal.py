"""Newton's method with conjugate gradients, for the squared hinge loss.

    primal   |w|^2 / 2 + sum_i C_i max(0, 1 - y_i w.x_i)^2

The dual point alpha_i = 2 C_i max(0, 1 - y_i w.x_i) certifies each iterate.
"""

from collections.abc import Generator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows, cells_of
from streamhik.options import Options
from streamhik.runtime.compiler import compiled
from streamhik.runtime.progress import Bar
from streamhik.runtime.threads import Pool
from streamhik.solvers.held import Batch, HeldRows
from streamhik.solvers.passes import Passes
from streamhik.solvers.problem import ALPHA, COST, MARGIN, Problem, sign, target_of
from streamhik.solvers.spaces import AnyKernel, LevelSpace

NAME = "newton"
_FORCING = 0.1  # CG stops at this share of the gradient's norm
_DAMPING = 0.01  # how much of the Hessian's diagonal the preconditioner uses
_DECREASE = 1e-4  # Armijo's constant
_SHORTEST_STEP = 1e-6
_NOISE = 1e-7  # the relative error of an objective that is computed from float32 scores


class Question(NamedTuple):
    """At an iterate, ask for the gradient. Along a direction, for the last iterate's curvature."""

    table: np.ndarray
    is_iterate: bool


class Answer(NamedTuple):
    sums: np.ndarray  # (2, size) at an iterate: alpha * y, and the Hessian's weight on each cell
    loss: float
    alpha_sum: float


def solve(
    rows: HeldRows, problems: Sequence[Problem], space: LevelSpace, options: Options, passes: Passes
) -> None:
    """Go on from each problem's table. Each pass answers one question for every problem."""
    runs = {p.key: _newton(p, space, options, passes) for p in problems}
    questions = {key: next(run) for key, run in runs.items()}
    while questions:
        certifies = any(question.is_iterate for question in questions.values())
        with passes.next("gap" if certifies else None) as bar:
            for key, answer in _answer(rows, space, questions, bar).items():
                try:
                    questions[key] = runs[key].send(answer)
                except StopIteration:
                    del questions[key]


def _newton(
    problem: Problem, space: LevelSpace, options: Options, passes: Passes
) -> Generator[Question, Answer, None]:
    coordinates = _Coordinates(space)
    w = coordinates.of_table(problem.tables[0])
    direction, step, slope = np.zeros_like(w), 0.0, 0.0
    problem.primal, problem.dual, problem.begun = np.inf, 0.0, True
    while True:
        table = coordinates.to_table(w + step * direction)
        answer = yield Question(table, is_iterate=True)
        primal = answer.loss + space.norm(table) / 2
        last = passes.count >= options.max_passes
        if primal > problem.primal * (1 + _NOISE) + _DECREASE * step * slope and not last:
            step = step / 2 if step > _SHORTEST_STEP else 0.0
            continue
        w += step * direction
        w_of_alpha = coordinates.of_sums(answer.sums[0])
        bound = answer.alpha_sum - w_of_alpha @ w_of_alpha / 2
        stalled = primal >= problem.primal and bound <= problem.dual
        problem.tables[0], problem.loss, problem.alpha_sum = table, answer.loss, answer.alpha_sum
        problem.primal, problem.dual = primal, max(bound, problem.dual)
        problem.converged = bool(problem.gap <= options.tol)
        if problem.converged or last or stalled:
            return
        gradient = w - w_of_alpha
        scale = 1 / (1 + _DAMPING * coordinates.of_sums(answer.sums[1], power=2))
        # The gap at an iterate is |gradient|^2 / 2, so CG need not go far below the tolerance.
        enough = max(_FORCING**2 * (gradient @ gradient), options.tol * primal)
        direction[:], residual = 0, -gradient
        search = scale * residual
        fit = residual @ search
        while passes.count + 1 < options.max_passes:
            answer = yield Question(coordinates.to_table(search), is_iterate=False)
            bent = search + coordinates.of_sums(answer.sums[0])
            length = fit / (search @ bent)
            direction += length * search
            residual -= length * bent
            if not residual @ residual > enough:
                break
            fit, previous = residual @ (scale * residual), fit
            search = scale * residual + fit / previous * search
        step, slope = 1.0, gradient @ direction


class _Coordinates:
    """w in an orthonormal basis of the kernel's feature space: flags, curves, then the bias."""

    def __init__(self, space: LevelSpace) -> None:
        self._space = space
        self._factor, self._inverse = space.factors

    def of_table(self, table: np.ndarray) -> np.ndarray:
        space = self._space
        flags = table[: space.offset] / space.flag**0.5
        curves = space.by_curve(table) @ self._inverse
        return np.r_[flags, curves.ravel(), table[-1] / space.bias if space.bias else 0.0]

    def of_sums(self, sums: np.ndarray, power: int = 1) -> np.ndarray:
        space = self._space
        flags = sums[: space.offset] * space.flag ** (power / 2)
        curves = space.by_curve(sums) @ self._factor**power
        return np.r_[flags, curves.ravel(), sums[-1] * space.bias**power]

    def to_table(self, w: np.ndarray) -> np.ndarray:
        space = self._space
        table = np.zeros(space.size, np.float32)
        table[: space.offset] = w[: space.offset] * space.flag**0.5
        curves = w[space.offset : -1].reshape(space.curves, self._factor.shape[1])
        space.by_curve(table)[:] = curves @ self._factor.T
        table[-1] = w[-1] * space.bias
        return table


def _answer(
    rows: HeldRows, space: LevelSpace, questions: dict[int, Question], bar: Bar
) -> dict[int, Answer]:
    """One pass. An iterate leaves its margins and alphas in the state."""
    sums = {key: np.zeros((1 + q.is_iterate, space.size)) for key, q in questions.items()}
    terms = {key: np.zeros(2) for key in questions}

    def visit(block: Batch, key: int) -> None:
        (table, is_iterate), states = questions[key], block.states[key]
        (_gradient if is_iterate else _curvature)(
            block.rows, states, table, space.kernel, sums[key]
        )
        if is_iterate:
            terms[key] += rows.method.objective(block.rows.numbers, states)

    with Pool(rows.threads) as pool:
        for block in rows.read(list(questions), pool):
            pool.run(partial(visit, block, key) for key in questions)
            bar.advance(len(block.rows.starts), len(block.rows.starts))
    return {key: Answer(sums[key], *terms[key].tolist()) for key in questions}


@compiled
def _gradient(
    rows: Rows, states: np.ndarray, table: np.ndarray, kernel: AnyKernel, sums: np.ndarray
) -> None:
    for i in range(len(rows.starts)):
        row, cells = states[rows.numbers[i], 0], cells_of(rows, i)
        y, weight = sign(row[COST]), 2.0 * abs(row[COST])
        row[MARGIN] = y * kernel.score(cells, table) - target_of(row)
        row[ALPHA] = weight * max(1.0 - row[MARGIN], 0.0)
        if row[ALPHA] != 0:
            kernel.accumulate(cells, sums[0], y * row[ALPHA])
            kernel.accumulate(cells, sums[1], weight)


@compiled
def _curvature(
    rows: Rows, states: np.ndarray, table: np.ndarray, kernel: AnyKernel, sums: np.ndarray
) -> None:
    for i in range(len(rows.starts)):
        row = states[rows.numbers[i], 0]
        if row[ALPHA] != 0:
            cells = cells_of(rows, i)
            kernel.accumulate(cells, sums[0], 2.0 * abs(row[COST]) * kernel.score(cells, table))
