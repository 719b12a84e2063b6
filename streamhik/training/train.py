"""A whole fit: open, sample, posed, encode, solve, assemble. Cross-validation takes these too."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from streamhik.data.blocks import Source
from streamhik.data.names.spelling import respelled
from streamhik.features.levels.shared import NOTABLE, default_count
from streamhik.features.steps import FitContext
from streamhik.files.scratch import ScratchArray
from streamhik.models.model import Model
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import Executor
from streamhik.solvers.labels.annotations import Weights, checked_weights
from streamhik.solvers.labels.classes import require_labels
from streamhik.training.advice import advising
from streamhik.training.census import Census
from streamhik.training.placement.placements import Work
from streamhik.training.placement.shard import Shard
from streamhik.training.placement.shards import SAMPLE_NNZ, Shards
from streamhik.training.plan import Plan, continued_plan
from streamhik.training.prior import Start, require_same_labels
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import RandomRows, Sample
from streamhik.training.splits import HELD, require_apart, used
from streamhik.training.trials.choices import TRIAL_ROWS, choose
from streamhik.training.trials.trial import Rows, Trials

R = TypeVar("R", covariant=True)

_READS = 3  # at most, if the sample keeps proving wrong


class Task(Protocol[R]):
    """What training is for: a `Fit`, or a `CrossValidation`."""

    @property
    def stays_here(self) -> bool:
        """Whether it holds something that workers cannot reach."""

    @property
    def needs_C(self) -> bool:
        """Whether the options' C is used, so that one must be chosen if it is not given."""

    @property
    def alone(self) -> tuple[int, int] | None:
        """As in `Shards.annotate`."""

    def begin(self, posed: ProblemSet, shards: Shards) -> Work: ...

    def keep(self, result: Any) -> None:
        """Take the next of what `Work.solve` gives."""

    def assemble(self) -> R: ...


def train(
    source: Source,
    options: Options,
    executor: Executor,
    task: Task[R],
    sample_weight: Weights = None,
    reserved: int = 0,
    start: Start = Start(),  # noqa: B008
    choosers: Rows | None = None,
    validation: Source | None = None,
) -> R:
    """`reserved` bytes of the budget are the caller's.

    Trials take `choosers`, or random rows. They are judged on `validation`, if there is one.
    """
    require_labels(source)
    if start.model and not options.regression:
        source = respelled(source, start.model.classes)
    if options.regression and source.schema.multilabel:
        raise StreamhikError(f"{source.name}: regression needs one number a row as its target")
    if model := start.model:
        require_same_labels(source, model)
    reserved += source.schema.nbytes + (model.tables.nbytes if model else 0)
    if not source.paths or source.schema.stays_here or task.stays_here:  # workers cannot read
        executor = executor.local
    with (
        advising(source, options, reserved, model, executor is not executor.local),
        closing(Shards(source, options, Budget(options.memory, reserved), executor)) as shards,
    ):
        weights = checked_weights(sample_weight, shards.budget.limits.labels, options.scratch)
        judges = None
        if validation:
            judges = validation_sample(source, validation, options, shards.budget, executor)
        shards.open()
        plan, census, failures = _encode(shards, weights, model, task.needs_C, choosers, judges)
        posed = ProblemSet.of(plan, census, shards.annotate(weights, start, task.alone), model)
        for failure in failures:  # only now, since what is wrong with all rows has been refused
            warn(failure)
        del census, judges
        work = task.begin(posed, shards)
        shards.place(posed, work)
        for result in shards.solve(posed, work):
            task.keep(result)
            del result
    return task.assemble()


def validation_sample(
    source: Source, validation: Source, options: Options, budget: Budget, executor: Executor
) -> Sample:
    require_apart(source, validation)
    shard = Shard(validation, options, budget, executor.local)
    shard.spool()
    sample = shard.sample(min(SAMPLE_NNZ, budget.limits.sample_nnz) // 2)
    if not sample.rows:
        raise StreamhikError(f"{validation.name}: no row has a label to validate with")
    return sample


def warn_if_none_held_out(source: Source, validation: Source | None, held_out: bool) -> None:
    if (flag := "validate" if validation else source.schema.held_by) and not held_out:
        warn(
            f"--{flag} held no rows out, since this fit chose nothing by them: C and the rest were"
            " given, are an earlier model's, or follow from a rule; cross-validation gives a score"
        )


def _trials(
    sample: Sample,
    weights: ScratchArray | None,
    shards: Shards,
    choosers: Rows | None,
    judges: Sample | None,
) -> Trials:
    """Data that is larger than its sample is read for their rows."""
    if choosers:
        return Trials.of(choosers, shards, sample.nbytes)
    if sample.is_whole:
        drawn = RandomRows.all_of(sample.runs)
    else:
        drawn = shards.draw(min(sample.share, TRIAL_ROWS / max(sample.rows, 1)))
    own = drawn.weights(weights)
    if not judges:
        return Trials.of(Rows(drawn.runs, own, shards.source.schema.held_by), shards, sample.nbytes)
    runs = [*(used(run, 1) for run in drawn.runs), *(used(run, HELD) for run in judges.runs)]
    if own is not None:
        own = np.append(own, np.ones(sum(run.rows for run in judges.runs), own.dtype))
    return Trials.of(Rows(runs, own, "validate"), shards, sample.nbytes)


def _encode(
    shards: Shards,
    weights: ScratchArray | None,
    model: Model | None,
    needs_C: bool,
    choosers: Rows | None,
    judges: Sample | None,
) -> tuple[Plan, Census, list[str]]:
    """Sample, plan and read. Rows that prove the plan wrong join the sample, for a new one.

    It also returns the warnings of trials that failed.
    """
    options = shards.options
    needs_usage = options.scale_features if model else options.scales_by_feature
    horizon = choosers.horizon if choosers else None
    usage = shards.usage(horizon) if needs_usage else None
    context = FitContext(options, shards.source.schema.columns, usage, room=shards.budget.spare)
    sample = shards.sample().before(horizon)
    failures: list[str] = []
    for _ in range(_READS):
        if model:
            plan = continued_plan(sample, context, model)
        else:
            draw = partial(_trials, sample, weights, shards, choosers, judges)
            plan, failures = choose(sample, context, draw, needs_C)
        census = shards.encode(plan, horizon)
        assert census.new is not None and plan.options.levels
        curves = len(plan.pipeline.ids.curves) + len(census.new.curves)
        fitting = default_count(options.quantizer, curves, bool(plan.pipeline.own))
        too_fine = not options.levels and plan.options.levels > fitting
        if sample.is_whole or (census.misfits < NOTABLE and not too_fine):
            return plan, census, failures
        sample = replace(sample, curves=curves)
        for examples in census.examples:  # about their share, but enough to get levels
            share = sum(run.rows for run in sample.runs) / census.extent.rows
            step = max(examples.rows // max(int(census.misfits * share), 2 * NOTABLE), 1)
            some = examples.where(np.arange(examples.rows) % step == 0)
            sample = replace(sample, misfits=(*sample.misfits, some))
    if census.misfits >= NOTABLE:
        warn(
            f"{census.name}: {census.misfits:,} rows have values unlike those of {_READS} samples,"
            " and are rounded to the nearest that those had"
        )
    return plan, census, failures
