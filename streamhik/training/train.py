"""A whole fit: tune if asked, prepare the problems, solve them, and assemble the model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamhik.models.curves import Pruning
from streamhik.models.metrics.threshold import Decision
from streamhik.models.model import Model
from streamhik.models.tables import Tables, TablesWriter
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.methods import shrinking
from streamhik.solvers.passes import OUT_OF_RANGE
from streamhik.solvers.problem import Problem, ProblemSpec
from streamhik.solvers.reads import shared_sides
from streamhik.solvers.solver import Alphas, Solver
from streamhik.training import stages
from streamhik.training.advice import advising
from streamhik.training.dataset import Dataset
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.problems import ProblemSet
from streamhik.training.tree.fitting import fit_tree
from streamhik.training.trials import threshold
from streamhik.training.trials.choices import prepare
from streamhik.training.trials.tuning import Tuned, choose_options

Solved = tuple[list[Problem], Certificate]


class Trained(NamedTuple):
    model: Model
    held_out: bool  # whether held-out rows chose C, codes or crosses
    tuned: Tuned | None
    decision: Decision | None  # if held-out rows chose the threshold


def train(
    data: Dataset,
    tune: bool = False,
    alphas: Alphas | None = None,
    checkpoint: str | None = None,
    resume: bool = False,
) -> Trained:
    """Train a model. It starts from `alphas` where they suit the data, and refills them.

    `checkpoint` is a folder, which is left for the caller to discard.
    """
    tuned, decision, goal = None, None, threshold.goal_of(data)
    if tune:
        data, tuned = choose_options(data)
    if alphas is not None:  # workers cannot reach them, and a tree keeps none
        if data.options.tree == "yes":
            raise StreamhikError("warm_start needs a flat model; give --tree no")
        data = replace(data, executor=data.executor.local, options=replace(data.options, tree="no"))
    with advising(data), ExitStack() as stack:
        if goal and not (data.source.paths or data.source.seekable):  # a pipe is read only once
            data = data.rereadable()
        stack.enter_context(closing(data))
        posed = prepare(data)
        first = threshold.first_threshold(data, posed)
        dealt = threshold.most_folds(data) if goal else 0
        del data.sample
        saved = _checkpoint(data, posed, checkpoint, resume) if checkpoint else None
        if posed.plan.is_tree:
            model = _assemble(data, posed, *fit_tree(data, posed, saved), shrinking.NAME)
        else:
            model = _flat_model(data, posed, alphas, saved)
        if goal:
            decision = threshold.choose_threshold(data, posed, model, goal, dealt)
    if score := decision.threshold if decision else first:
        model = replace(model, threshold=score, one_class=False)  # which was judged at zero
    flag = "validate" if data.validation else data.source.schema.held_by
    if flag and not (tuned or decision or posed.plan.held_out):
        warn(
            f"--{flag} held no rows out, since this fit chose nothing by them: C and the rest were"
            " given, are an earlier model's, or follow from a rule; cross-validation gives a score"
        )
    return Trained(model, posed.plan.held_out, tuned, decision)


def _checkpoint(data: Dataset, posed: ProblemSet, folder: str, resume: bool) -> Checkpoint:
    fingerprint = {"data": data.shards.fingerprint(), **posed.fingerprint(data.options)}
    columns = data.source.schema.columns
    return Checkpoint(
        folder, fingerprint, resume, posed.layout(), bool(columns and columns.is_table)
    )


def _flat_model(
    data: Dataset, posed: ProblemSet, alphas: Alphas | None, saved: Checkpoint | None
) -> Model:
    """Take each group's tables as it comes, so that only one group is in memory."""
    specs, shape = posed.targets.specs(), (posed.targets.tables, posed.space.size)
    left = [spec for spec in specs if not (saved and saved.is_finished(spec))]
    earlier = (
        saved.finished(spec, shape, posed.C) for spec in specs if saved and saved.is_finished(spec)
    )
    options, limit = posed.options, data.budget.limits.finished
    pruning = Pruning.of(posed.space, options) if options.prune else None
    writer = TablesWriter(posed.pipeline.shape, limit, options.scratch, pruning)
    intercepts: dict[int, float] = {}
    certificates, sides, methods = [], [], set()
    for problems, certificate in chain(earlier, _solve(data, posed, left, alphas, saved)):
        certificates.append(certificate)
        sides += [problem.sides for problem in problems]
        methods |= {problem.method for problem in problems}
        intercepts |= _write_tables(posed, problems, writer)
        del problems
    data.close()
    in_order = np.array([intercepts[number] for number in sorted(intercepts)])
    method = ", ".join(sorted(methods - {""})) or None
    model = _assemble(data, posed, writer.close(), in_order, Certificate.join(certificates), method)
    return replace(model, one_class=_gives_one_class(sides, posed.targets.multilabel))


def _solve(
    data: Dataset,
    posed: ProblemSet,
    specs: list[ProblemSpec],
    alphas: Alphas | None,
    saved: Checkpoint | None,
) -> Iterator[Solved]:
    size = 4 * posed.targets.tables * posed.space.size
    work = Work(specs, partial(_solve_groups, alphas), result_bytes=size, checkpoint=saved)
    for problems, certificate in stages.solve(data, posed, work):
        if saved and problems[-1].spec != specs[-1]:  # after the last comes the model itself
            saved.save(problems)
        yield problems, certificate
        del problems


def _solve_groups(
    alphas: Alphas | None, posed: ProblemSet, solver: Solver, specs: Sequence[ProblemSpec]
) -> Attempt[Solved]:
    shape, options = (posed.extent.rows, posed.targets.tables), replace(posed.options, C=posed.C)
    for group in solver.groups(specs):
        problems = [Problem.zeros(spec, posed.targets.tables, posed.space.size) for spec in group]
        starts = {key: each for key, each in (alphas or {}).items() if each.shape == shape}
        certificate = solver.solve(problems, posed.space, options, starts, posed.plan.guesses)
        if alphas is not None:
            alphas |= {spec.key: np.concatenate([*solver.rows.alphas(spec.key)]) for spec in group}
        # A logistic model of rare events rightly gives every row the common class.
        if not options.regression and options.loss != "logistic":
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


def _assemble(
    data: Dataset,
    posed: ProblemSet,
    tables: Tables,
    intercepts: np.ndarray,
    certificate: Certificate,
    method: str | None,
) -> Model:
    schema, earlier = data.source.schema, data.start.model
    columns = schema.columns
    width = schema.width or posed.pipeline.largest_id(bool(columns)) + 1
    if earlier:
        width, columns = max(width, earlier.n_columns), columns or earlier.columns
        if columns and width > columns.width:
            raise StreamhikError("the rows have features without names, unlike the model")
    from_files = bool(data.source.paths) or schema.width is None
    return Model(
        classes=posed.targets.classes,
        multilabel=posed.targets.multilabel,
        n_columns=width,
        pipeline=posed.pipeline,
        tables=tables,
        intercepts=intercepts[: len(tables)],
        node_intercepts=intercepts[len(tables) :],
        level_shares=posed.plan.level_shares,
        options=replace(posed.options, memory=None, scratch=None),
        certificate=certificate,
        method=method,
        columns=columns,
        any_width=(from_files or bool(earlier and earlier.any_width)) and not columns,
        indicator_width=_indicator_width(earlier, posed.targets.classes),
        matrix=posed.plan.matrix,
        flag=posed.space.flag,
        floor=posed.targets.floor,
        rows=posed.extent.rows + (earlier.rows if earlier else 0),
        batches=posed.prior.batches if posed.prior else 1,
    )


def _write_tables(
    posed: ProblemSet, problems: list[Problem], writer: TablesWriter
) -> dict[int, float]:
    """Write the tables in their places in the model, and return their intercepts."""
    intercepts = {}
    for problem in problems:
        tables = problem.tables + posed.centre(problem.key) if posed.prior else problem.tables
        if posed.targets.joint and posed.targets.is_binary:  # a model has one table for both
            tables = np.diff(tables, axis=0)
        for number, table in enumerate(tables, problem.spec.number):
            if not np.isfinite([table.min(), table.max()]).all():
                raise StreamhikError(OUT_OF_RANGE)
            writer.add(number, posed.as_stored(table))
            intercepts[number] = float(table[-1]) + posed.targets.start(problem.spec)
    return intercepts


def _gives_one_class(sides: list[np.ndarray | None], multilabel: bool) -> bool:
    known = [each for each in sides if each is not None]
    if len(known) < len(sides):
        return False
    signs = np.concatenate(known)
    return len(signs) == 1 or multilabel or (signs > 0).sum() == 1


def _indicator_width(earlier: Model | None, classes: np.ndarray) -> int | None:
    if earlier and earlier.indicator_width and classes.dtype.kind == "i" and classes[0] >= 0:
        return max(earlier.indicator_width, int(classes[-1]) + 1)
    return None
