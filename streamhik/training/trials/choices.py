"""What held-out rows of the sample decide: C, which whole numbers are codes, and crosses."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from streamhik.features.steps import Facts
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.crosses import Crosses
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.training.encoding import Encoding, plan_encoding
from streamhik.training.sample import Sample
from streamhik.training.trials.crossing import add_named_crosses, search_crosses
from streamhik.training.trials.trial import Trials

_TRIAL_ROWS = 60_000
_FEW_ROWS = 40  # on which held-out rows tell nothing


def choose(sample: Sample, facts: Facts, trials: Trials, needs_C: bool) -> Encoding:
    options = facts.options
    encoding = plan_encoding(sample, facts)
    # The rule suits the hinge losses on sparse rows. For others it is often far too small.
    by_rule = not (options.regression or options.loss == "logistic" or facts.is_table)
    chooses_C = needs_C and options.C is None and options.quantizer == "adaptive"
    may_be_codes = facts.is_table and len(Codes.candidates(sample.values(), facts))
    trials = trials.thinned(_most_rows(sample, trials))
    best = None
    if trials.rows.size >= _FEW_ROWS and (
        (chooses_C and not by_rule) or may_be_codes or options.most_crosses
    ):
        with _trying("choose"):
            best = trials.run(encoding)
            if may_be_codes:
                judged = trials.values(), best.residuals
                coded = plan_encoding(sample, facts._replace(judged=judged))
                if coded.pipeline.step(Codes) and (trial := trials.run(coded)).beats(best):
                    encoding, best = coded, trial
    if options.named_crosses and trials.rows.size:
        encoding = add_named_crosses(encoding, trials, facts.columns)
        if chooses_C and trials.rows.size >= _FEW_ROWS:
            with _trying("choose"):
                best = trials.run(encoding)
    elif best and options.most_crosses:
        with _trying("crosses"):
            encoding, best = search_crosses(encoding, best, trials, facts.columns)
    if best and chooses_C and (not by_rule or encoding.pipeline.step(Crosses)):
        encoding = replace(encoding, chosen=best.factor / trials.unit)
    return replace(encoding, held_out=best is not None)


def _most_rows(sample: Sample, trials: Trials) -> int:
    """That trials take, with their crosses."""
    if not trials.options.crosses:
        return _TRIAL_ROWS
    cells = sum(len(run.data) for run in sample.runs) / max(trials.rows.size, 1)
    cells += trials.options.most_crosses + 2 * len(trials.options.named_crosses)
    return int(min(_TRIAL_ROWS, 4 * trials.budget.limits.sample_nnz / cells))


@contextmanager
def _trying(stage: str) -> Iterator[None]:
    """A sample may lack a class, say. What is wrong with all rows is refused once they are read."""
    with suppress(StreamhikError), progress.stage(stage):
        yield
