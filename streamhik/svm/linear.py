"""The same streamed solvers for dense rows, such as a kernel's landmark features."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from streamhik.runtime.budget import Budget
from streamhik.runtime.threads import Threads
from streamhik.svm.certificate import Certificate
from streamhik.svm.encoding.annotations import Annotations
from streamhik.svm.options import Options
from streamhik.svm.solvers.held import HeldRows
from streamhik.svm.solvers.holder import Here
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.solvers.solver import Alphas, Solver
from streamhik.svm.spaces import DenseSpace
from streamhik.svm.streaming.allotment import STATE_BYTES, allot, table_bytes
from streamhik.svm.streaming.pages import Pages
from streamhik.svm.streaming.rows import HEADER, Extent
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
        (rows, self._columns), self._options = shape, options
        annotations = Annotations(np.arange(n_classes), rows, np.inf, None)
        annotations.codes = np.asarray(codes, np.int32)
        self._targets = targets = Targets.of(
            annotations.classes, False, options, annotations.mass()
        )
        self._alphas: Alphas = {}
        extent = Extent(rows, rows * self._columns, self._columns)
        kept = 4 * rows + targets.problems * targets.tables * (4 * rows + 8 * self._columns)
        each = table_bytes(options.solver, targets.tables * self._columns)
        # Not accelerated, since learning the kernels' weights needs the table of the alphas.
        allotment = allot(
            Budget(options.memory, reserved),
            extent,
            targets.problems,
            STATE_BYTES * targets.tables,
            each,
            fixed=kept,
        )
        pages = Pages(map(_as_words, blocks), extent, allotment, options.scratch, options.seed)
        self._solver = Solver(Here(HeldRows(pages, annotations, targets, options, threads)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._solver

    def fit(
        self, C: float, column_scale: np.ndarray | None = None, tol: float | None = None
    ) -> LinearFit:
        """Solve for the kernel sum_j column_scale[j] x[j] x'[j], starting from the last fit."""
        options = replace(self._options, C=C, tol=tol or self._options.tol)
        scale = np.ones(self._columns) if column_scale is None else np.asarray(column_scale, float)
        space = DenseSpace(scale, float(max(options.bias or 0, 0)))
        tables, certificates, loss, alpha_sum = [], [], 0.0, 0.0
        for keys in self._solver.groups(range(self._targets.problems)):
            problems = [Problem.zeros(key, self._targets.tables, space.size) for key in keys]
            certificates.append(self._solver.solve(problems, space, options, self._alphas))
            for problem in problems:
                self._alphas[problem.key] = np.concatenate([*self._solver.rows.alphas(problem.key)])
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
    words[:, 0] = block.shape[1]
    words.view(np.float32)[:, HEADER:] = block
    return words.reshape(-1)
