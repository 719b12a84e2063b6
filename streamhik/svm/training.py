"""A whole fit, top to bottom. Cross-validation takes the same steps towards another goal."""

from contextlib import closing
from typing import Any, Protocol, TypeVar

from streamhik.data.blocks import Source
from streamhik.data.names.spelling import respelled
from streamhik.runtime.budget import Budget
from streamhik.runtime.executor import Executor
from streamhik.svm.encoding.annotations import Weights
from streamhik.svm.encoding.classes import require_labels
from streamhik.svm.models.prior import Start, in_ids_of
from streamhik.svm.options import Options
from streamhik.svm.placement.share import Work
from streamhik.svm.placement.shares import Shares
from streamhik.svm.plan import Plan, continued_plan, find_features, make_plan
from streamhik.svm.sizing import advising

R = TypeVar("R", covariant=True)


class Goal(Protocol[R]):
    """What training is for: a `Fit`, or a `CrossValidation`."""

    @property
    def stays_here(self) -> bool:
        """Whether it holds something that workers cannot reach."""

    def begin(self, plan: Plan, shares: Shares) -> Work: ...

    def keep(self, result: Any) -> None:
        """Take the next of what `Work.solve` gives."""

    def assemble(self) -> R: ...


def train(
    source: Source,
    options: Options,
    executor: Executor,
    goal: Goal[R],
    sample_weight: Weights = None,
    reserved: int = 0,
    start: Start = Start(),  # noqa: B008
) -> R:
    """`reserved` bytes of the budget are the caller's own."""
    require_labels(source)
    if start.model and not options.regression:
        source = respelled(source, start.model.classes)
    model = start.model and in_ids_of(source, start.model)
    reserved += source.schema.nbytes + (model.tables.nbytes if model else 0)
    if not source.paths or goal.stays_here:  # only this process can read the rows
        executor = executor.local
    with (
        advising(source, options, reserved, model, executor is not executor.local),
        closing(Shares(source, options, Budget(options.memory, reserved), executor)) as shares,
    ):
        scaling = shares.fit_scaling(model)
        found = shares.survey(scaling)
        targets = shares.annotate(sample_weight, start)
        features = find_features(found, options, model)
        surveyed = found, features, shares.rank(found, features), scaling, targets, options
        plan = continued_plan(*surveyed, model) if model else make_plan(*surveyed)
        del found, features, surveyed
        work = goal.begin(plan, shares)
        shares.encode(plan, work)
        for result in shares.solve(plan, work):
            goal.keep(result)
            del result
    return goal.assemble()
