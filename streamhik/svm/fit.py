"""The goal of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamhik.files.scratch import ScratchArrays
from streamhik.svm.certificate import Certificate
from streamhik.svm.goal import Work
from streamhik.svm.model import Model
from streamhik.svm.plan import Plan
from streamhik.svm.solvers.checkpoint import Checkpoint
from streamhik.svm.solvers.problem import ALPHA, Problem
from streamhik.svm.solvers.solver import Solver
from streamhik.svm.streaming.allotment import FINISHED_PART

Solved = tuple[list[Problem], Certificate]
Alphas = dict[int, np.ndarray]  # each problem's, by table and row


class Fit:
    """Starts from `alphas` where they suit the data, and refills them.

    `checkpoint` is a folder, which is left for the caller to discard.
    """

    def __init__(
        self, alphas: Alphas | None = None, checkpoint: str | None = None, resume: bool = False
    ) -> None:
        self._alphas, self._folder, self._resume = alphas, checkpoint, resume
        self.stays_here = alphas is not None
        self._intercepts: dict[int, float] = {}
        self._certificates: list[Certificate] = []

    def begin(self, plan: Plan) -> Work:
        self._plan = plan
        self._tables = ScratchArrays(plan.budget.spare // FINISHED_PART, plan.options.scratch)
        saved = Checkpoint(self._folder, plan.fingerprint(), self._resume) if self._folder else None
        self._saved, keys = None, []
        for key in range(plan.targets.problems):
            if done := saved and saved.finished(key):
                self.keep(([done], Certificate(plan.C, 0, done.primal, done.dual, converged=True)))
            else:
                keys.append(key)
        self._saved, self._keys = saved, keys
        size = 4 * plan.targets.tables * plan.space.size
        solve = partial(_solve_group, self._alphas)
        return Work(keys, solve, size, wants_tables=True, checkpoint=saved)

    def keep(self, result: Solved) -> None:
        plan, (problems, certificate) = self._plan, result
        if self._saved and problems[-1].key != self._keys[-1]:  # then comes the model itself
            self._saved.save(problems)
        self._certificates.append(certificate)
        for number, table in _tables(plan, problems):
            self._tables[number] = plan.space.by_feature(table)[:, : len(plan.level_shares)].copy()
            self._intercepts[number] = float(table[-1])

    def assemble(self) -> Model:
        plan = self._plan
        return Model(
            classes=plan.targets.labels.classes,
            multilabel=plan.targets.labels.indptr is not None,
            n_columns=plan.source.schema.width or int(plan.encoder.features.max(initial=-1)) + 1,
            encoder=plan.encoder,
            tables=self._tables,
            intercepts=np.array([self._intercepts[n] for n in range(len(self._tables))]),
            frequencies=plan.frequencies,
            level_shares=plan.level_shares,
            options=replace(plan.options, memory=None, scratch=None),
            certificate=Certificate.join(self._certificates),
        )


def _solve_group(alphas: Alphas | None, plan: Plan, solver: Solver, keys: Sequence[int]) -> Solved:
    problems, warm = [plan.problem(key) for key in keys], False
    for problem in problems:
        start = (alphas or {}).get(problem.key)
        if start is not None and start.shape == problem.state.shape[:2]:
            problem.state[:, :, ALPHA], warm = start, True
    certificate = solver.solve(problems, plan.space, plan.options, warm)
    if alphas is not None:
        alphas |= {problem.key: problem.state[:, :, ALPHA].copy() for problem in problems}
    return [replace(problem, state=np.empty(0)) for problem in problems], certificate


def _tables(plan: Plan, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
    """Each table and its place in the model, which has one table for two classes."""
    for problem in problems:
        if plan.targets.joint and plan.targets.is_binary:
            yield 0, problem.tables[1] - problem.tables[0]
        else:
            yield from enumerate(problem.tables, problem.key)
