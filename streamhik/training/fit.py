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
from streamhik.training.problems import ProblemSet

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

    def begin(self, posed: ProblemSet, shards: Shards) -> Work:
        self._plan = posed
        self.held_out = posed.plan.held_out
        self._schema = shards.source.schema
        saved = None
        self._from_files = bool(shards.source.paths) or self._schema.width is None
        self._tables = TablesWriter(shards.budget.limits.finished, posed.options.scratch)
        if self._folder:
            fingerprint = {"data": shards.fingerprint(), **posed.fingerprint(shards.options)}
            columns = self._schema.columns
            layout = Layout(
                posed.layout(), posed.is_as_format_2, bool(columns and columns.is_table)
            )
            saved = Checkpoint(self._folder, fingerprint, self._resume, layout)
        self._saved = None  # what is finished is not saved again
        keys = []
        for key in range(posed.targets.problems):
            if done := saved and saved.finished(key, (posed.targets.tables, posed.space.size)):
                self.keep(([done], Certificate(posed.C, 0, done.primal, done.dual, converged=True)))
            else:
                keys.append(key)
        self._saved = saved
        self._keys = keys
        size = 4 * posed.targets.tables * posed.space.size
        return Work(keys, partial(_solve, self._alphas), result_bytes=size, checkpoint=saved)

    def keep(self, result: Solved) -> None:
        posed, (problems, certificate) = self._plan, result
        if self._saved and problems[-1].key != self._keys[-1]:  # then comes the model itself
            self._saved.save(problems)
        self._certificates.append(certificate)
        self._sides += [problem.sides for problem in problems]
        self._methods |= {problem.method for problem in problems}
        for number, table in _tables(posed, problems):
            if not np.isfinite([table.min(), table.max()]).all():
                raise StreamhikError(OUT_OF_RANGE)
            self._tables.add(number, posed.space.as_rows(table)[:, : posed.pipeline.shape[1]])
            self._intercepts[number] = float(table[-1]) + posed.targets.start(number)

    def assemble(self) -> Model:
        posed, columns = self._plan, self._schema.columns
        earlier = posed.prior.model if posed.prior else None
        width = self._schema.width or posed.pipeline.largest_id(bool(columns)) + 1
        if earlier:
            width, columns = max(width, earlier.n_columns), columns or earlier.columns
            if columns and width > columns.width:
                raise StreamhikError("the rows have features without names, unlike the model")
        return Model(
            classes=posed.targets.classes,
            multilabel=posed.targets.multilabel,
            n_columns=width,
            pipeline=posed.pipeline,
            tables=self._tables.close(),
            intercepts=np.array([self._intercepts[n] for n in sorted(self._intercepts)]),
            level_shares=posed.plan.level_shares,
            options=replace(posed.options, memory=None, scratch=None),
            certificate=Certificate.join(self._certificates),
            method=", ".join(sorted(self._methods - {""})) or None,
            columns=columns,
            any_width=(self._from_files or bool(earlier and earlier.any_width)) and not columns,
            indicator_width=_indicator_width(earlier, posed.targets.classes),
            matrix=posed.plan.matrix,
            flag=posed.space.flag,
            floor=posed.targets.floor,
            rows=posed.extent.rows + (earlier.rows if earlier else 0),
            batches=posed.prior.batches if posed.prior else 1,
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
    alphas: Alphas | None, posed: ProblemSet, solver: Solver, keys: Sequence[int]
) -> Attempt[Solved]:
    shape = posed.extent.rows, posed.targets.tables
    for group in solver.groups(keys):
        problems = [posed.problem(key) for key in group]
        starts = {key: each for key, each in (alphas or {}).items() if each.shape == shape}
        certificate = solver.solve(problems, posed.space, replace(posed.options, C=posed.C), starts)
        if alphas is not None:
            alphas |= {key: np.concatenate([*solver.rows.alphas(key)]) for key in group}
        # A logistic model of rare events rightly gives every row the common class.
        if not posed.options.regression and posed.options.loss != "logistic":
            _find_sides(problems, posed, solver)
        yield problems, certificate
        del problems
    return None


def _find_sides(problems: list[Problem], posed: ProblemSet, solver: Solver) -> None:
    tables = {problem.key: problem.tables for problem in problems}
    first, *others = solver.rows.each(shared_sides, posed.space, tables)
    for problem in problems:
        key = problem.key
        if first and all(each and (each[key] == first[key]).all() for each in others):
            problem.sides = first[key]


def _tables(posed: ProblemSet, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
    """Each table and its place in the model, which has one table for two classes."""
    for problem in problems:
        tables = problem.tables + posed.centre(problem.key) if posed.prior else problem.tables
        if posed.targets.joint and posed.targets.is_binary:
            yield 0, tables[1] - tables[0]
        else:
            yield from enumerate(tables, problem.key)
