"""What held-out rows of the sample decide: C, and which whole numbers are codes."""

from contextlib import suppress
from dataclasses import replace

from streamhik.features.steps import Facts
from streamhik.features.steps.codes import Codes
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.training.encoding import Encoding, plan_encoding
from streamhik.training.sample import Sample
from streamhik.training.trials.trial import Trials

_FEW_ROWS = 40  # on which held-out rows tell nothing


def choose(sample: Sample, facts: Facts, trials: Trials, needs_C: bool) -> Encoding:
    options = facts.options
    encoding = plan_encoding(sample, facts)
    # The rule suits the hinge losses on sparse rows. For others it is often far too small.
    by_rule = not (options.regression or options.loss == "logistic" or facts.is_table)
    chooses_C = needs_C and options.C is None and options.quantizer == "adaptive" and not by_rule
    may_be_codes = facts.is_table and len(Codes.candidates(sample.values(), facts))
    if trials.rows.size < _FEW_ROWS or not (chooses_C or may_be_codes):
        return encoding
    # A sample may lack a class, say. What is wrong with all rows is refused once they are read.
    with suppress(StreamhikError), progress.stage("choose"):
        best = trials.run(encoding)
        if may_be_codes:
            coded = plan_encoding(sample, facts._replace(residuals=best.residuals))
            if coded.pipeline.step(Codes) and (trial := trials.run(coded)).beats(best):
                encoding, best = coded, trial
        if chooses_C:
            encoding = replace(encoding, chosen=best.factor)
    return encoding
