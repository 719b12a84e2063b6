"""Rough fits to the sample, whose held-out rows choose C and judge what else is tried."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block, HeldBy, Source
from streamhik.data.spool import Spool
from streamhik.features.dictionary import Dictionary
from streamhik.features.steps.crosses import Crosses
from streamhik.models.tables import TablesWriter
from streamhik.models.terms import Terms
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget, TooSmall
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels import parts
from streamhik.solvers.problem import ALPHA, COST, MARGIN, Problem
from streamhik.solvers.solver import Solver
from streamhik.training.placement.placements import Attempt, Work
from streamhik.training.placement.shards import Shards
from streamhik.training.plan import Plan
from streamhik.training.prior import Start
from streamhik.training.problems import ProblemSet

FOLDS = 4
_HELD_OUT = 8000  # rows, times the problems, that tell enough
_MOST_PROBLEMS = 16
_TOL, _MAX_PASSES = 0.02, 30  # a rough solution ranks choices as an exact one does
_CROSSED_TOL = 0.06  # since crosses gain far more than that leaves open
_FACTORS = tuple(4.0**power for power in range(-2, 8))
_GAIN = 0.002  # of the loss, that a larger C must bring
_NEGLIGIBLE = 1e-4  # of the loss at the smallest C; on separable rows the loss falls for ever


class Trial(NamedTuple):
    factor: float  # on the plan's C
    trained: np.ndarray  # the rows that have residuals
    losses: np.ndarray  # of each row, when it was held out; NaN if it never was
    residuals: np.ndarray  # (rows, problems): the loss's negative slope; 0 where held out
    # If crosses are searched for, the features and their influence:
    features: np.ndarray = np.empty(0, np.int64)
    strengths: np.ndarray = np.empty(0)

    @property
    def loss(self) -> float:
        return float(np.nanmean(self.losses))

    def influence(self, features: np.ndarray) -> np.ndarray:
        known = Dictionary.of(self.features, np.arange(len(self.features)))
        return np.append(self.strengths, 0)[known.get(features)]

    def gain_over(self, other: "Trial") -> float:
        """The share of the other's loss that is gone, on the rows that both held out."""
        both = ~np.isnan(other.losses - self.losses)
        return float(1 - self.losses[both].sum() / other.losses[both].sum())

    def beats(self, other: "Trial") -> bool:
        """By more than the noise of the held-out rows."""
        gains = other.losses - self.losses
        gains = gains[~np.isnan(gains)]
        return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


class Rows(NamedTuple):
    runs: Sequence[Block]
    weights: np.ndarray | None  # times the runs' own
    held_by: HeldBy | None
    horizon: float | None = None  # rows with a key from this on have no say in the posed

    def spool(self, like: Source) -> Spool:
        spool = Spool(like, self.runs)
        spool.schema = spool.schema._replace(held_by=self.held_by)
        return spool


class Trials(NamedTuple):
    rows: Spool
    weights: np.ndarray | None
    options: Options
    budget: Budget
    threads: Threads
    whole_budget: Budget  # all that the fit does not hold meanwhile, for a table that needs it

    @classmethod
    def of(cls, rows: Rows, shards: Shards, sampled: int) -> "Trials":
        """The fit's sample takes `sampled` bytes, and so may these rows and a thinned copy."""
        budget = shards.budget
        held = 3 * sampled + budget.limits.spool * (not shards.source.seekable)
        whole = budget.less(min(held, budget.spare // 2))
        spool = rows.spool(shards.source)
        return cls(spool, rows.weights, shards.options, budget.share(0.5), shards.threads, whole)

    @property
    def unit(self) -> float:
        """About the rows' mean weight, which multiplies C. The factors are on C without it."""
        own = [
            np.ones(run.rows) if run.weights is None else run.weights for run in self.rows.blocks
        ]
        weights = np.concatenate(own) * (1 if self.weights is None else self.weights)
        mean = weights[weights > 0].mean(dtype=float) if weights.any() else 1
        return float(4.0 ** np.trunc(np.log2(mean) / 2))

    def thinned(self, most: int) -> "Trials":
        """With up to about so many random rows, all of which have a label."""
        runs, kept = [], []
        rng = np.random.default_rng(self.options.seed)
        sizes = Counter[bool]()  # validation rows may be far fewer, and are thinned on their own
        for run in self.rows.blocks:
            sizes[self._is_validation(run)] += run.rows
        for run in self.rows.blocks:
            apart = self._is_validation(run)
            share = most / max(sizes[apart], 1) / (FOLDS - 1 if apart else 1)
            marks = rng.random(run.rows) < share
            kept.append(marks if run.unlabelled is None else marks & ~run.unlabelled)
            runs.append(run if kept[-1].all() else run.where(kept[-1]))
        weights = (
            None if self.weights is None else self.weights[np.concatenate([[False], *kept])[1:]]
        )
        return self._replace(rows=Spool(self.rows, runs), weights=weights)

    def values(self) -> Block:
        return Block.joined([Block(*run[:3]) for run in self.rows.blocks])

    def run(
        self, plan: Plan, factors: Sequence[float] = _FACTORS, most_folds: int = FOLDS
    ) -> Trial:
        """The best of the rising factors on C, each started from the last. A given C stays."""
        with suppress(TooSmall):
            return self._run(self.budget, plan, factors, most_folds)
        return self._run(self.whole_budget, plan, factors, most_folds)

    def _run(self, budget: Budget, plan: Plan, factors: Sequence[float], most_folds: int) -> Trial:
        factors = factors if self.options.C is None else [1.0]
        plan = replace(plan, chosen=1 / self.unit)
        if not (dealt := fitting_folds(self.rows, FOLDS)):
            raise StreamhikError("the sample has no rows to hold out")
        with (
            progress.shown_by(None),
            warnings.catch_warnings(action="ignore"),  # the fit itself will say it
            closing(Shards(self.rows, self.options, budget, self.threads)) as shards,
        ):
            census = shards.encode(plan)
            posed = ProblemSet.of(plan, census, shards.annotate(self.weights, Start()), None)
            count = posed.targets.problems
            problems = range(0, count, -(-count // _MOST_PROBLEMS))
            folds = min(
                -(-_HELD_OUT * FOLDS // (posed.extent.rows * len(problems))), most_folds, dealt
            )
            keys = [fold * count + problem for fold in range(folds) for problem in problems]
            work = Work(keys, partial(_path, factors), folds=dealt)
            shards.place(posed, work)
            (trial,) = shards.solve(posed, work)
        assert isinstance(trial, Trial)
        return trial

    def _is_validation(self, run: Block) -> bool:
        return self.rows.schema.held_by == "validate" and bool(np.any(run.keys))


def fitting_folds(rows: Spool, wanted: int) -> int:
    """Fewer if the rows have few times or groups, and 0 if they have only one."""
    if not (held_by := rows.schema.held_by):
        return wanted
    keys = np.concatenate([np.empty(0), *(run.labelled().keys for run in rows.blocks)])
    most = min(wanted, parts.most_folds(held_by, keys))
    return most if most > (held_by == "group") else 0


def _path(
    factors: Sequence[float], posed: ProblemSet, solver: Solver, keys: Sequence[int]
) -> Attempt[Trial]:
    """Only the problems that fit together take part."""
    keys = keys[: solver.rows.group]
    problems = [posed.problem(key) for key in keys]
    tol = max(posed.options.tol, _CROSSED_TOL if posed.pipeline.step(Crosses) else _TOL)
    best, residuals, negligible = None, {}, 0.0
    for factor in factors:
        C = posed.C * factor
        rough = replace(posed.options, C=C, tol=tol, max_passes=_MAX_PASSES)
        converged = solver.solve(problems, posed.space, rough).converged
        (trial,) = solver.rows.each(_judged, keys, factor, C)
        residuals[factor] = trial.residuals
        if best is None:
            best, negligible = trial, _NEGLIGIBLE * trial.loss
        elif converged and trial.loss < best.loss - max(_GAIN * best.loss, negligible):
            best = trial
        elif factor > 1 or trial.loss > best.loss * (1 + _GAIN):
            break
        elif factor == 1:  # no worse, so the rule stands
            best = trial
    assert best
    if posed.options.most_crosses and not posed.pipeline.step(Crosses):
        # A model that fits rare categories closely leaves too little in their rows to go by.
        looser = residuals[max((f for f in residuals if f < best.factor), default=best.factor)]
        best = _with_influence(best._replace(residuals=looser), posed, problems)
    yield best
    return None


def _with_influence(trial: Trial, posed: ProblemSet, problems: Sequence[Problem]) -> Trial:
    writer = TablesWriter(1 << 62, None)
    tables = [table for p in problems if p.key < posed.targets.problems for table in p.tables]
    for number, table in enumerate(tables):
        writer.add(number, posed.space.as_rows(table)[:, : posed.pipeline.shape[1]])
    terms = Terms(posed.pipeline, writer.close(), posed.plan.level_shares, None)
    strengths = sum(terms.influence(number) ** 2 for number in range(len(tables)))
    return trial._replace(features=terms.features, strengths=np.asarray(strengths))


def _judged(rows: HeldRows, keys: Sequence[int], factor: float, C: float) -> Trial:
    """The solver has left each held-out row's scores, less its target, as its margins."""
    targets, notes = rows.targets, rows.annotations
    assert notes.folds is not None
    everything = slice(0, notes.rows)
    labels, folds = notes.labels(everything), notes.folds[:]
    weights = 1 if notes.weights is None else notes.weights[:]
    losses, judged, residuals = np.zeros(notes.rows), np.zeros(notes.rows, bool), []
    for key in keys:
        held = folds == key // targets.problems
        states = np.concatenate([rows.column(key, run, slice(None)) for run in rows.pages.runs])
        if key < targets.problems:
            residuals.append(np.sign(states[..., COST]) * states[..., ALPHA] / np.float32(C))
        costs = [targets.costs(key, n, 1.0, labels) * weights for n in range(targets.tables)]
        states[..., COST] = np.column_stack(costs)
        states[..., MARGIN] *= np.where(states[..., COST] < 0, -1, 1)
        losses[held] += rows.method.losses(states[held])
        judged |= held
    trained = parts.trains_on(folds, 0, notes.forward)
    return Trial(factor, trained, np.where(judged, losses, np.nan), np.hstack(residuals))
