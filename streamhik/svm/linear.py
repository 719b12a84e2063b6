"""The same streamed solvers for dense rows, such as a kernel's landmark features."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from streamhik.runtime.budget import Budget
from streamhik.runtime.threads import Threads
from streamhik.svm.certificate import Certificate
from streamhik.svm.encoding.classes import Labels
from streamhik.svm.options import Options
from streamhik.svm.solvers.problem import ALPHA, Problem
from streamhik.svm.solvers.solver import Solver
from streamhik.svm.spaces import DenseSpace
from streamhik.svm.streaming.allotment import allot, problem_bytes
from streamhik.svm.streaming.rows import HEADER, LENGTH, Extent
from streamhik.svm.targets import Targets


class LinearFit(NamedTuple):
    weights: np.ndarray  # (tables, columns): the scores are X @ weights.T + intercepts
    intercepts: np.ndarray
    certificate: Certificate
    loss: float  # C times the summed loss
    alpha_sum: float  # the dual objective without its norm


class LinearTrainer:
    """Holds the rows, in memory or on scratch disk, for any number of fits."""

    def __init__(
        self,
        blocks: Iterable[np.ndarray],
        shape: tuple[int, int],
        codes: np.ndarray,
        n_classes: int,
        options: Options,
        threads: Threads,
        reserved: int = 0,
    ) -> None:
        (self._rows, self._columns), self._options = shape, options
        self._targets = targets = Targets.of(
            Labels(np.arange(n_classes), np.asarray(codes)), options
        )
        self._alphas: dict[int, np.ndarray] = {}
        extent = Extent(self._rows, self._rows * self._columns, self._columns)
        kept = targets.problems * targets.tables * (4 * self._rows + 8 * self._columns)
        each = problem_bytes(options.solver, targets.tables, *shape)
        allotment = allot(
            Budget(options.memory, reserved), extent, kept + targets.nbytes, each, targets.problems
        )
        self._solver = Solver(map(_as_words, blocks), extent, allotment, options, threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._solver.dealt.close()

    def fit(
        self, C: float, column_scale: np.ndarray | None = None, tol: float | None = None
    ) -> LinearFit:
        """Solve for the kernel sum_j column_scale[j] x[j] x'[j], starting from the last fit."""
        options = replace(self._options, C=C, tol=tol or self._options.tol)
        scale = np.ones(self._columns) if column_scale is None else np.asarray(column_scale, float)
        space = DenseSpace(scale, float(max(options.bias or 0, 0)))
        tables, certificates, loss, alpha_sum = [], [], 0.0, 0.0
        for keys in self._solver.groups(range(self._targets.problems)):
            problems = [
                Problem.zeros(k, self._targets.tables, self._rows, space.size) for k in keys
            ]
            for problem in problems:
                self._targets.set_costs(problem, C)
                problem.state[:, :, ALPHA] = self._alphas.get(problem.key, 0)
            certificates.append(
                self._solver.solve(problems, space, options, warm=keys[0] in self._alphas)
            )
            for problem in problems:
                self._alphas[problem.key] = problem.state[:, :, ALPHA].copy()
                tables.append(problem.tables)
                loss, alpha_sum = loss + problem.loss, alpha_sum + problem.alpha_sum
            del problems, problem
        stacked = np.concatenate(tables, dtype=np.float64)
        return LinearFit(
            stacked[:, : self._columns],
            stacked[:, -1],
            Certificate.join(certificates),
            loss,
            alpha_sum,
        )


def _as_words(block: np.ndarray) -> np.ndarray:
    words = np.empty((len(block), HEADER + block.shape[1]), np.uint32)
    words[:, LENGTH] = block.shape[1]
    words.view(np.float32)[:, HEADER:] = block
    return words.reshape(-1)
