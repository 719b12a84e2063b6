"""A trial is a rough fit to some random rows. Its held-out loss chooses C, and rates a plan."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import Dictionary
from streamhik.features.steps.crosses import Crosses
from streamhik.models.tables import TablesWriter
from streamhik.models.terms import Terms
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget, TooSmall
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels import parts
from streamhik.solvers.methods import primal
from streamhik.solvers.problem import ALPHA, COST, MARGIN, TARGET, Problem, ProblemSpec
from streamhik.solvers.solver import Solver
from streamhik.training import stages
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import (
    ROUGH_PASSES,
    ROUGH_TOL,
    CostSearch,
    HeldOut,
    advantage,
    always,
    score_held_out,
)
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.plan import Plan
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import Sample, weights_of
from streamhik.training.splits import HELD, used

TRIAL_ROWS = 60_000
_FOLDS = 4
_HELD_OUT = 8000  # rows, times the problems, that tell enough
_MOST_PROBLEMS = 16
_CROSSED_TOL = 0.06  # since crosses gain far more than that leaves open
LEAST_FACTOR = 1 / 16
_FACTORS = tuple(LEAST_FACTOR * 4**power for power in range(10))


class Trial(NamedTuple):
    factor: float  # on the plan's C
    trained: np.ndarray  # the rows that have residuals
    losses: np.ndarray  # of each row, when it was held out; NaN if it never was
    residuals: np.ndarray  # (rows, problems): the loss's negative slope; 0 where held out
    tables: tuple[np.ndarray, ...] = ()  # of the first fold, if Newton's method solved them all
    # If crosses are searched for, the features and their influence:
    features: np.ndarray = np.empty(0, np.int64)
    strengths: np.ndarray = np.empty(0)

    def influence(self, features: np.ndarray) -> np.ndarray:
        known = Dictionary.of(self.features, np.arange(len(self.features)))
        return np.append(self.strengths, 0)[known.get(features)]

    def gain_over(self, other: "Trial") -> float:
        """Give the share of the other's loss that is gone, on the rows that both held out."""
        both = ~np.isnan(other.losses - self.losses)
        return float(1 - self.losses[both].sum() / other.losses[both].sum())

    def beats(self, other: "Trial") -> bool:
        return advantage(self.losses, other.losses) > 1


class Trials(NamedTuple):
    """The rows on which plans are tried."""

    data: Dataset  # with half of the fit's spare memory
    whole_budget: Budget  # all that the fit does not hold meanwhile, for a table that needs it

    @classmethod
    def of(cls, data: Dataset, sample: Sample, given: Dataset | None) -> "Trials":
        """Take the `given` rows, or else random ones and any validation data."""
        held_by, held = (given or data).source.schema.held_by, list[Block]()
        runs = given.rows.blocks if given else data.random_rows(sample, TRIAL_ROWS)
        if data.validation:
            runs, held_by = [used(run, 1) for run in runs], "validate"
            held = [used(run, HELD) for run in data.validation_rows()]
        half, most = data.budget.share(0.5), TRIAL_ROWS
        if (options := data.options).crosses:
            both = [*runs, *held]
            cells = sum(len(run.data) for run in both) / max(sum(run.rows for run in both), 1)
            cells += options.most_crosses + 2 * len(options.named_crosses)
            most = int(min(most, 4 * half.limits.sample_nnz / cells))
        rng = np.random.default_rng(options.seed)
        runs = _thinned(runs, most, rng) + _thinned(held, most / (_FOLDS - 1), rng)
        # The fit holds its sample, these rows and a thinned copy, and perhaps a copy of its source.
        taken = 3 * sample.nbytes + data.budget.limits.spool * (not data.source.seekable)
        whole = data.budget.less(min(taken, data.budget.spare // 2))
        return cls(replace(data.subset(runs, held_by), budget=half), whole)

    @property
    def unit(self) -> float:
        """About the rows' mean weight, which multiplies C. The factors are on C without it."""
        weights = np.concatenate([weights_of(run) for run in self.data.rows.blocks])
        mean = weights[weights > 0].mean(dtype=float) if weights.any() else 1
        return float(4.0 ** np.trunc(np.log2(mean) / 2))

    def values(self) -> Block:
        return Block.joined([Block(*run[:3]) for run in self.data.rows.blocks])

    def run(
        self, plan: Plan, factors: Sequence[float] = _FACTORS, most_folds: int = _FOLDS
    ) -> Trial:
        """Find the best of the rising factors on C. A C that the user gave stays as it is."""
        factors = factors if self.data.options.C is None else [1.0]
        plan = replace(plan, options=replace(plan.options, tree="no"), chosen=1 / self.unit)
        with suppress(TooSmall):
            return _run(replace(self.data), plan, factors, most_folds)
        return _run(replace(self.data, budget=self.whole_budget), plan, factors, most_folds)


def _thinned(runs: Sequence[Block], most: float, rng: np.random.Generator) -> list[Block]:
    """Keep up to about so many random rows, all of which have a label."""
    share, kept = most / max(sum(run.rows for run in runs), 1), []
    for run in runs:
        marks = rng.random(run.rows) < share
        marks = marks if run.unlabelled is None else marks & ~run.unlabelled
        kept.append(run if marks.all() else run.where(marks))
    return kept


def _run(data: Dataset, plan: Plan, factors: Sequence[float], most_folds: int) -> Trial:
    if not (dealt := data.most_folds(_FOLDS)):
        raise StreamhikError("the sample has no rows to hold out")
    # What is worth a warning here gets one from the fit itself.
    with progress.shown_by(None), warnings.catch_warnings(action="ignore"), closing(data):
        posed = stages.pose(data, plan, stages.encode(data, plan))
        step = -(-posed.targets.problems // _MOST_PROBLEMS)
        scores = posed.extent.rows * len(range(0, posed.targets.problems, step))
        folds = min(-(-_HELD_OUT * _FOLDS // scores), most_folds, dealt)
        specs = [spec for fold in range(folds) for spec in posed.targets.specs(fold)[::step]]
        (trial,) = stages.solve(data, posed, Work(specs, partial(_follow_C, factors), folds=dealt))
    return trial


def _follow_C(
    factors: Sequence[float], posed: ProblemSet, solver: Solver, specs: Sequence[ProblemSpec]
) -> Attempt[Trial]:
    """Only what fits together takes part, so that the search can stop at any C."""
    first = [spec for spec in specs if spec.fold == 0][: solver.rows.group]
    specs = specs[: solver.rows.group // len(first) * len(first)]
    crossed = posed.pipeline.step(Crosses)
    tol = max(posed.options.tol, _CROSSED_TOL if crossed else ROUGH_TOL)
    rough = replace(posed.options, tol=tol, max_passes=ROUGH_PASSES)
    Cs = [posed.C * factor for factor in factors]
    search, trials = CostSearch(), {}
    (measure,) = solver.rows.each(lambda rows: partial(_losses, first, rows))
    for step, results, converged, problems in score_held_out(
        solver, posed.space, rough, specs, posed.targets.tables, Cs, always(measure)
    ):
        losses = np.fmax.reduce([each for (each,) in results.values()])
        ((trained, residuals),) = solver.rows.each(_residuals, first, Cs[step])
        latest = problems[: len(first)]
        guides = len(first) == posed.targets.problems and latest[0].method == primal.NAME
        tables = tuple(problem.tables.copy() for problem in latest if guides)
        trials[factors[step]] = Trial(factors[step], trained, losses, residuals, tables)
        if not search.goes_on(factors[step], float(np.nanmean(losses)), converged):
            break
    best = trials[search.factor]
    if posed.options.most_crosses and not crossed:
        # A model that fits rare categories closely leaves too little in their rows to go by.
        looser = trials[max((f for f in trials if f < best.factor), default=best.factor)]
        best = _with_influence(best._replace(residuals=looser.residuals), posed, latest)
    yield best
    return None


def _with_influence(trial: Trial, posed: ProblemSet, problems: Sequence[Problem]) -> Trial:
    writer = TablesWriter(posed.pipeline.shape, 1 << 62, None)
    tables = [table for problem in problems for table in problem.tables]
    for number, table in enumerate(tables):
        writer.add(number, posed.as_stored(table))
    terms = Terms(posed.pipeline, writer.close(), posed.plan.level_shares, None)
    strengths = sum(terms.influence(number) ** 2 for number in range(len(tables)))
    return trial._replace(features=terms.features, strengths=np.asarray(strengths))


def _losses(specs: Sequence[ProblemSpec], rows: HeldRows, batches: Iterator[HeldOut]) -> np.ndarray:
    """Give each held-out row the loss that training minimises, and the other rows NaN."""
    losses = np.full(rows.annotations.rows, np.nan)
    for numbers, labels, weights, scores, _ in batches:
        if rows.annotations.regression:
            scores = scores - labels.codes[:, None]
        losses[numbers] = 0
        for spec, own in zip(specs, np.hsplit(scores, len(specs)), strict=True):
            costs = [rows.targets.costs(spec, n, 1.0, labels) for n in range(own.shape[1])]
            states = np.zeros((*own.shape, TARGET), np.float32)
            states[..., COST] = np.column_stack(costs) * weights[:, None]
            states[..., MARGIN] = np.where(states[..., COST] < 0, -own, own)
            losses[numbers] += rows.method.losses(states)
    return losses


def _residuals(
    rows: HeldRows, specs: Sequence[ProblemSpec], C: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows that the first fold trains on, and give the residuals of its problems."""
    notes, residuals = rows.annotations, []
    assert notes.folds is not None
    for spec in specs:
        residuals.append(np.concatenate([_signed_alphas(rows, spec, r) for r in rows.pages.runs]))
    return parts.trains_on(notes.folds[:], 0, notes.forward), np.hstack(residuals) / np.float32(C)


def _signed_alphas(rows: HeldRows, spec: ProblemSpec, run: slice) -> np.ndarray:
    return np.sign(rows.column(spec.key, run, COST)) * rows.column(spec.key, run, ALPHA)
