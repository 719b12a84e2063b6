"""From a source of rows to a model: survey, encode, then solve each group of problems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.blocks import Source
from streamhik.files.scratch import Shelf
from streamhik.runtime import workers
from streamhik.svm import cluster
from streamhik.svm.certificate import Certificate
from streamhik.svm.checkpoint import Checkpoint
from streamhik.svm.job import Job, placed, prepare
from streamhik.svm.model import Model
from streamhik.svm.options import Options
from streamhik.svm.solvers.engine import Engine
from streamhik.svm.solvers.problem import ALPHA, Problem

Solved = tuple[list[Problem], Certificate]


@dataclass
class WarmState:
    """Each problem's (tables, rows) alphas from the last fit."""

    alphas: dict[int, np.ndarray] = field(default_factory=dict)


def train(
    source: Source,
    options: Options,
    *,
    sample_weight: Any = None,
    state: WarmState | None = None,
    checkpoint: str | None = None,
    resume: bool = False,
    reserved: int = 0,
) -> Model:
    """Fit a model, on the open cluster if there is one.

    The fit starts from `state` where that suits the data, and refills it. `checkpoint` is a folder,
    which is left for the caller to discard. `reserved` bytes of the budget are the caller's own.
    """
    with placed(source, local=state is not None):
        job = prepare(source, options, sample_weight, reserved)
        saved = Checkpoint(checkpoint, job.fingerprint(), resume) if checkpoint else None
        shelf, intercepts, reports = Shelf(job.budget.output_bytes, options.scratch), {}, []
        for problems, report in _solve_all(job, state, saved):
            reports.append(report)
            for number, table in _tables(job, problems):
                shelf[number] = job.space.by_feature(table)[:, : len(job.level_shares)].copy()
                intercepts[number] = float(table[-1])
            del problems, table
    features = job.encoder.features
    return Model(
        classes=job.targets.labels.classes,
        multilabel=job.targets.labels.indptr is not None,
        n_columns=source.shape[1]
        if hasattr(source, "shape")
        else int(features.max(initial=-1)) + 1,
        encoder=job.encoder,
        tables=shelf,
        intercepts=np.array([intercepts[number] for number in range(len(shelf))]),
        frequencies=job.frequencies,
        level_shares=job.level_shares,
        options=replace(job.options, memory=None, scratch=None),
        certificate=Certificate.join(reports),
    )


def _solve_all(job: Job, state: WarmState | None, saved: Checkpoint | None) -> Iterator[Solved]:
    keys = []
    for key in range(job.targets.problems):
        if done := saved and saved.finished(key):
            yield [done], Certificate(job.C, 0, done.primal, done.dual, converged=True)
        else:
            keys.append(key)
    if keys and cluster.splits_rows(job):
        yield cluster.solve_across_workers(job, saved)
        return
    remote = workers.cluster() is not None
    work = partial(_solve_group, state, None if remote else saved)
    for problems, report in cluster.spread(
        job, work, keys, 4 * job.targets.tables * job.space.size
    ):
        if saved and problems[-1].key != keys[-1]:  # after the last group comes the model itself
            saved.save(problems, due=remote)
        yield problems, report
        del problems


def _solve_group(
    state: WarmState | None, saved: Checkpoint | None, job: Job, engine: Engine, keys: Sequence[int]
) -> Solved:
    problems = [job.problem(key) for key in keys]
    warm = False
    for problem in problems:
        alphas = state.alphas.get(problem.key) if state else None
        if alphas is not None and alphas.shape == problem.state.shape[:2]:
            problem.state[:, :, ALPHA], warm = alphas, True
        if saved:
            saved.restore(problem)

    def after_pass() -> None:
        if saved and not all(problem.converged for problem in problems):
            saved.save(problems)

    report = engine.solve(problems, job.space, job.options, warm, after_pass)
    if state:
        state.alphas |= {problem.key: problem.state[:, :, ALPHA].copy() for problem in problems}
    return [replace(problem, state=np.empty(0)) for problem in problems], report


def _tables(job: Job, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
    """Each table and its place in the model, which has one table for two classes."""
    for problem in problems:
        if job.targets.joint and job.targets.is_binary:
            yield 0, problem.tables[1] - problem.tables[0]
        else:
            yield from enumerate(problem.tables, problem.key)
