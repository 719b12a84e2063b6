"""Prepares a dataset's problems. On the way, trials choose C, columns of codes, and crosses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from streamhik.features.levels.shared import NOTABLE, default_count
from streamhik.features.steps import FitContext
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.crosses import Crosses
from streamhik.files.scratch import ScratchError
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.training import stages
from streamhik.training.census import Census
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import FEW_ROWS
from streamhik.training.plan import Plan
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import Sample
from streamhik.training.tree.defaults import for_tree, require_tree_classes, wants_tree
from streamhik.training.trials.crossing import add_named_crosses, search_crosses
from streamhik.training.trials.leaves import choose_on_leaves, tree_contexts
from streamhik.training.trials.trial import Trials
from streamhik.training.trials.weighting import (
    are_counts,
    warn_if_unweighed,
    weighed,
    weighting_is_open,
)

FEW_FOR_LEAVES = 1000  # rows; on fewer, no candidate wins clearly
_READS = 3  # at most, if the sample keeps proving wrong


def prepare(
    data: Dataset,
    needs_C: bool = True,
    may_weigh: bool = True,
    trial_rows: Dataset | None = None,
    horizon: float | None = None,
    alone: tuple[int, int] | None = None,
) -> ProblemSet:
    """Plan, encode and pose. Rows that prove the plan wrong join the sample, for a new plan.

    A caller that tries several values of C says that the values may not be weighed, since a fit
    that is given one of those will not weigh them.

    The other arguments keep a fold's own rows from choosing what scores them. Trials then take only
    `trial_rows`, and the plan only rows before the `horizon`. `alone` is as in `stages.pose`.
    """
    context, sample = data.context(horizon), data.sample.before(horizon)
    classes = classes_in(sample, data)
    for _ in range(_READS):
        failures: list[str] = []
        if is_tree := wants_tree(data.options, classes):
            data.keep_here()
            context = context._replace(options=for_tree(data.options))
        if data.start.model:
            plan = stages.plan(sample, context, data.start.model)
        elif is_tree:
            plan = _tree_plan(data, sample, context, needs_C, may_weigh, trial_rows, failures)
        else:
            flat = _flat_context(context, sample, needs_C and may_weigh)
            plan = stages.plan(sample, flat)
            plan = _chosen(plan, data, sample, flat, needs_C, trial_rows, failures)
        census = stages.encode(data, plan, horizon)
        classes = max(classes, 0 if census.classes is None else len(census.classes))
        corrected = _corrected(sample, plan, census, data.options)
        if not corrected and plan.is_tree == wants_tree(data.options, classes):
            break
        sample = corrected or sample
    if not sample.is_whole and census.uncovered >= NOTABLE:
        warn(
            f"{census.name}: {census.uncovered:,} rows have values unlike those of {_READS}"
            " samples, and are rounded to the nearest that those had"
        )
    posed = stages.pose(data, plan, census, alone)
    if plan.is_tree:
        require_tree_classes(posed.targets.classes)
    if needs_C and not may_weigh:
        warn_if_unweighed(context, sample.values())
    for failure in failures:  # only now, since what is wrong with all rows has been refused
        warn(failure)
    return posed


def trials_choose_C(context: FitContext) -> bool:
    """The default C suits the hinge losses on sparse rows. For others it is often far too small."""
    options = context.options
    return _C_is_open(options) and (
        options.regression or options.loss == "logistic" or context.is_table
    )


def may_have_codes(sample: Sample, context: FitContext) -> bool:
    """Tell whether some column's whole numbers may stand for categories."""
    return context.is_table and bool(len(Codes.candidates(sample.values(), context)))


def expects_tree(data: Dataset, sample: Sample) -> bool:
    return wants_tree(data.options, classes_in(sample, data))


def classes_in(sample: Sample, data: Dataset) -> int:
    """Count the classes that are known before the read, which may find more."""
    if data.start.classes is not None:
        return len(data.start.classes)
    labels = [run.labelled().labels for run in sample.runs]
    known = [each for each in labels if each is not None and not data.options.regression]
    return len(np.unique(np.concatenate(known))) if known else 0


def _corrected(sample: Sample, plan: Plan, census: Census, options: Options) -> Sample | None:
    """Add to the sample what the read has shown, unless the plan was good enough."""
    assert census.new is not None and plan.options.levels
    curves = len(plan.pipeline.ids.curves) + len(census.new.curves)
    fitting = default_count(options.quantizer, curves, bool(plan.pipeline.own))
    too_fine = not options.levels and plan.options.levels > fitting
    if sample.is_whole or (census.uncovered < NOTABLE and not too_fine):
        return None
    more = []
    for examples in census.examples:  # about their share, but enough to get levels
        share = sum(run.rows for run in sample.runs) / census.extent.rows
        step = max(examples.rows // max(int(census.uncovered * share), 2 * NOTABLE), 1)
        more.append(examples.where(np.arange(examples.rows) % step == 0))
    return replace(sample, curves=curves, uncovered=(*sample.uncovered, *more))


def _chosen(
    plan: Plan,
    data: Dataset,
    sample: Sample,
    context: FitContext,
    needs_C: bool,
    trial_rows: Dataset | None,
    failures: list[str],
) -> Plan:
    """Improve the plan by trials. Each that fails adds a warning to `failures`."""
    options = context.options
    by_rule = not trials_choose_C(context)
    chooses_C = needs_C and _C_is_open(options)
    may_be_codes = may_have_codes(sample, context)
    tries = (chooses_C and not by_rule) or may_be_codes or options.most_crosses
    if not (tries or options.named_crosses):
        return plan
    trials = Trials.of(data, sample, trial_rows)
    best = None
    if tries and trials.data.rows.size >= FEW_ROWS:
        with _trying("choose", failures):
            best = trials.run(plan)
            judged = context._replace(judged=(trials.values(), best.residuals))
            if may_be_codes and Codes.fit(sample.values(), judged):
                coded = stages.plan(sample, judged)
                if (trial := trials.run(coded)).beats(best):
                    plan, best = coded, trial
    if options.named_crosses and trials.data.rows.size:
        plan = add_named_crosses(plan, trials, context.columns)
        if chooses_C and trials.data.rows.size >= FEW_ROWS:
            with _trying("choose", failures):
                best = trials.run(plan)
    elif best and options.most_crosses:
        with _trying("crosses", failures):
            plan, best = search_crosses(plan, best, trials, context.columns)
    if best and chooses_C and (not by_rule or plan.pipeline.step(Crosses)):
        plan = replace(plan, chosen=best.factor / trials.unit)
    return replace(plan, held_out=bool(best) and not failures, guesses=best.tables if best else ())


def _flat_context(context: FitContext, sample: Sample, may_weigh: bool) -> FitContext:
    if may_weigh and weighting_is_open(context) and are_counts(rows := sample.values(), context):
        return weighed(context, rows)
    return context


def _tree_plan(
    data: Dataset,
    sample: Sample,
    context: FitContext,
    needs_C: bool,
    may_weigh: bool,
    trial_rows: Dataset | None,
    failures: list[str],
) -> Plan:
    contexts = tree_contexts(context, sample.values(), needs_C and may_weigh)
    plain = stages.plan(sample, contexts[0])
    plan = _chosen(plain, data, sample, contexts[0], False, trial_rows, failures)
    if needs_C and _C_is_open(context.options) and sample.rows >= FEW_FOR_LEAVES:
        with _trying("choose", failures):
            contexts = contexts if plan.pipeline is plain.pipeline else contexts[:1]
            plan = choose_on_leaves(plan, contexts, sample, Trials.of(data, sample, trial_rows))
    return plan


def _C_is_open(options: Options) -> bool:
    return options.C is None and options.quantizer == "adaptive"


@contextmanager
def _trying(stage: str, failures: list[str]) -> Iterator[None]:
    """The fit can go on where only the trial's rows fall short, as when they lack a class."""
    try:
        with progress.stage(stage):
            yield
    except ScratchError:
        raise
    except StreamhikError as error:
        left = "crosses" if stage == "crosses" else "C, codes or crosses"
        failures.append(f"held-out rows could not choose {left}, since a trial failed: {error}")
