"""What held-out rows of the sample decide: C, which whole numbers are codes, and crosses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from streamhik.features.steps import FitContext
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.crosses import Crosses
from streamhik.files.scratch import ScratchError
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.training.plan import Plan, new_plan
from streamhik.training.sample import Sample
from streamhik.training.trials.crossing import add_named_crosses, search_crosses
from streamhik.training.trials.trial import Trials

TRIAL_ROWS = 60_000
_FEW_ROWS = 40  # on which held-out rows tell nothing


def trials_choose_C(context: FitContext) -> bool:
    """The rule suits the hinge losses on sparse rows. For others it is often far too small."""
    options = context.options
    return _C_is_open(options) and (
        options.regression or options.loss == "logistic" or context.is_table
    )


def choose(
    sample: Sample, context: FitContext, draw: Callable[[], Trials], needs_C: bool
) -> tuple[Plan, list[str]]:
    """Returns the plan, and a warning for each trial that failed.

    `draw` may read all rows, so it is called only if there is something to choose.
    """
    options = context.options
    plan = new_plan(sample, context)
    by_rule = not trials_choose_C(context)
    chooses_C = needs_C and _C_is_open(options)
    may_be_codes = context.is_table and len(Codes.candidates(sample.values(), context))
    tries = (chooses_C and not by_rule) or may_be_codes or options.most_crosses
    failures: list[str] = []
    if not (tries or options.named_crosses):
        return plan, failures
    trials = draw()
    trials = trials.thinned(_most_rows(trials))
    best = None
    if tries and trials.rows.size >= _FEW_ROWS:
        with _trying("choose", failures):
            best = trials.run(plan)
            if may_be_codes:
                judged = trials.values(), best.residuals
                coded = new_plan(sample, context._replace(judged=judged))
                if coded.pipeline.step(Codes) and (trial := trials.run(coded)).beats(best):
                    plan, best = coded, trial
    if options.named_crosses and trials.rows.size:
        plan = add_named_crosses(plan, trials, context.columns)
        if chooses_C and trials.rows.size >= _FEW_ROWS:
            with _trying("choose", failures):
                best = trials.run(plan)
    elif best and options.most_crosses:
        with _trying("crosses", failures):
            plan, best = search_crosses(plan, best, trials, context.columns)
    if best and chooses_C and (not by_rule or plan.pipeline.step(Crosses)):
        plan = replace(plan, chosen=best.factor / trials.unit)
    return replace(plan, held_out=best is not None and not failures), failures


def _C_is_open(options: Options) -> bool:
    return options.C is None and options.quantizer == "adaptive"


def _most_rows(trials: Trials) -> int:
    """That trials take, with their crosses."""
    if not trials.options.crosses:
        return TRIAL_ROWS
    cells = sum(len(run.data) for run in trials.rows.blocks) / max(trials.rows.size, 1)
    cells += trials.options.most_crosses + 2 * len(trials.options.named_crosses)
    return int(min(TRIAL_ROWS, 4 * trials.budget.limits.sample_nnz / cells))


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
