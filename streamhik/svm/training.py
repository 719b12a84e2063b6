"""A whole fit, top to bottom. Cross-validation takes the same steps towards another goal."""

from typing import TypeVar

from streamhik.data.blocks import Source
from streamhik.files.scratch import ScratchArrays
from streamhik.runtime.budget import Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor
from streamhik.svm.encoding.survey import Limit, fit_scaling, survey
from streamhik.svm.goal import Goal
from streamhik.svm.options import Options
from streamhik.svm.placement import encode
from streamhik.svm.plan import make_plan
from streamhik.svm.streaming.allotment import RECORDED_PART, reading
from streamhik.svm.streaming.recording import RecordedSource
from streamhik.svm.targets import Weights

R = TypeVar("R")


def train(
    source: Source,
    options: Options,
    executor: Executor,
    goal: Goal[R],
    sample_weight: Weights = None,
    reserved: int = 0,
) -> R:
    """Reach `goal`, a `Fit` or a `CrossValidation`. `reserved` bytes of memory are the caller's."""
    # Open. Rows that only this process can read are trained on here, even with a cluster open.
    budget = Budget(options.memory, reserved)
    readers, nnz = reading(budget, executor.local)
    if not source.paths or goal.stays_here:
        executor = executor.local
    surveyors = executor if isinstance(executor, Cluster) else readers
    if not source.rereadable and surveyors is readers:
        source = RecordedSource(
            source, ScratchArrays(budget.spare // RECORDED_PART, options.scratch)
        )

    scaling = fit_scaling(source, options, surveyors, nnz)
    found = survey(source, scaling, surveyors, nnz, Limit(budget, options))
    plan = make_plan(source, found, scaling, options, sample_weight, budget)
    del found
    work = goal.begin(plan)
    with encode(plan, work, executor) as solved:
        for result in solved:
            goal.keep(result)
            del result
    return goal.assemble()
