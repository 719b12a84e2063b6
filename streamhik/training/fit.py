"""The task of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamhik.models.model import Model
from streamhik.models.tables import TablesWriter
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint, Layout
from streamhik.solvers.passes import OUT_OF_RANGE
from streamhik.solvers.problem import Problem
from streamhik.solvers.reads import shared_sides
from streamhik.solvers.solver import Alphas, Solver
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.placement.shards import Shards
from streamhik.training.plan import Plan

Solved = tuple[list[Problem], Certificate]


class Fit:
    """Starts from `alphas` where they suit the data, and refills them.

    `checkpoint` is a folder, which is left for the caller to discard.
    """

    needs_C = True
    alone = None

    def __init__(
        self,
        alphas: Alphas | None = None,
        checkpoint: str | None = None,
        resume: bool = False,
    ) -> None:
        self._alphas, self._folder, self._resume = alphas, checkpoint, resume
        self.stays_here = alphas is not None
        self._intercepts: dict[int, float] = {}
        self._sides: list[np.ndarray | None] = []
        self._methods: set[str] = set()
        self._certificates: list[Certificate] = []

    def begin(self, plan: Plan, shards: Shards) -> Work:
        self._plan = plan
        self.held_out = plan.encoding.held_out
        self._schema = shards.source.schema
        saved = None
        self._from_files = bool(shards.source.paths) or self._schema.width is None
        self._tables = TablesWriter(shards.budget.limits.finished, plan.options.scratch)
        if self._folder:
            fingerprint = {"data": shards.fingerprint(), **plan.fingerprint(shards.options)}
            columns = self._schema.columns
            layout = Layout(plan.layout(), plan.is_as_format_2, bool(columns and columns.is_table))
            saved = Checkpoint(self._folder, fingerprint, self._resume, layout)
        self._saved = None  # what is finished is not saved again
        keys = []
        for key in range(plan.targets.problems):
            if done := saved and saved.finished(key, (plan.targets.tables, plan.space.size)):
                self.keep(([done], Certificate(plan.C, 0, done.primal, done.dual, converged=True)))
            else:
                keys.append(key)
        self._saved = saved
        self._keys = keys
        size = 4 * plan.targets.tables * plan.space.size
        return Work(keys, partial(_solve, self._alphas), result_bytes=size, checkpoint=saved)

    def keep(self, result: Solved) -> None:
        plan, (problems, certificate) = self._plan, result
        if self._saved and problems[-1].key != self._keys[-1]:  # then comes the model itself
            self._saved.save(problems)
        self._certificates.append(certificate)
        self._sides += [problem.sides for problem in problems]
        self._methods |= {problem.method for problem in problems}
        for number, table in _tables(plan, problems):
            if not np.isfinite([table.min(), table.max()]).all():
                raise StreamhikError(OUT_OF_RANGE)
            self._tables.add(number, plan.space.as_rows(table)[:, : plan.pipeline.shape[1]])
            self._intercepts[number] = float(table[-1]) + plan.targets.start(number)

    def assemble(self) -> Model:
        plan, columns = self._plan, self._schema.columns
        earlier = plan.prior.model if plan.prior else None
        width = self._schema.width or plan.pipeline.largest_id(bool(columns)) + 1
        if earlier:
            width, columns = max(width, earlier.n_columns), columns or earlier.columns
            if columns and width > columns.width:
                raise StreamhikError("the rows have features without names, unlike the model")
        return Model(
            classes=plan.targets.classes,
            multilabel=plan.targets.multilabel,
            n_columns=width,
            pipeline=plan.pipeline,
            tables=self._tables.close(),
            intercepts=np.array([self._intercepts[n] for n in sorted(self._intercepts)]),
            level_shares=plan.encoding.level_shares,
            options=replace(plan.options, memory=None, scratch=None),
            certificate=Certificate.join(self._certificates),
            method=", ".join(sorted(self._methods - {""})) or None,
            columns=columns,
            any_width=(self._from_files or bool(earlier and earlier.any_width)) and not columns,
            indicator_width=_indicator_width(earlier, plan.targets.classes),
            matrix=plan.encoding.matrix,
            flag=plan.space.flag,
            floor=plan.targets.floor,
            rows=plan.extent.rows + (earlier.rows if earlier else 0),
            batches=plan.prior.batches if plan.prior else 1,
            one_class=self._gives_one_class(),
        )

    def _gives_one_class(self) -> bool:
        known = [sides for sides in self._sides if sides is not None]
        if len(known) < len(self._sides):
            return False
        sides = np.concatenate(known)
        return len(sides) == 1 or self._plan.targets.multilabel or (sides > 0).sum() == 1


def _indicator_width(earlier: Model | None, classes: np.ndarray) -> int | None:
    if earlier and earlier.indicator_width and classes.dtype.kind == "i" and classes[0] >= 0:
        return max(earlier.indicator_width, int(classes[-1]) + 1)
    return None


def _solve(
    alphas: Alphas | None, plan: Plan, solver: Solver, keys: Sequence[int]
) -> Attempt[Solved]:
    shape = plan.extent.rows, plan.targets.tables
    for group in solver.groups(keys):
        problems = [plan.problem(key) for key in group]
        starts = {key: each for key, each in (alphas or {}).items() if each.shape == shape}
        certificate = solver.solve(problems, plan.space, replace(plan.options, C=plan.C), starts)
        if alphas is not None:
            alphas |= {key: np.concatenate([*solver.rows.alphas(key)]) for key in group}
        # A logistic model of rare events rightly gives every row the common class.
        if not plan.options.regression and plan.options.loss != "logistic":
            _find_sides(problems, plan, solver)
        yield problems, certificate
        del problems
    return None


def _find_sides(problems: list[Problem], plan: Plan, solver: Solver) -> None:
    tables = {problem.key: problem.tables for problem in problems}
    first, *others = solver.rows.each(shared_sides, plan.space, tables)
    for problem in problems:
        key = problem.key
        if first and all(each and (each[key] == first[key]).all() for each in others):
            problem.sides = first[key]


def _tables(plan: Plan, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
    """Each table and its place in the model, which has one table for two classes."""
    for problem in problems:
        tables = problem.tables + plan.centre(problem.key) if plan.prior else problem.tables
        if plan.targets.joint and plan.targets.is_binary:
            yield 0, tables[1] - tables[0]
        else:
            yield from enumerate(tables, problem.key)
