"""A whole fit, top to bottom. Cross-validation takes the same steps towards another task."""

from contextlib import closing
from typing import Any, Protocol, TypeVar

from streamhik.data.blocks import Source
from streamhik.data.names.spelling import respelled
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.executor import Executor
from streamhik.solvers.labels.annotations import Weights
from streamhik.solvers.labels.classes import require_labels
from streamhik.training.advice import advising
from streamhik.training.placement.shard import Work
from streamhik.training.placement.shards import Shards
from streamhik.training.plan import Plan, continued_plan, find_features, make_plan
from streamhik.training.prior import Start, in_ids_of

R = TypeVar("R", covariant=True)


class Task(Protocol[R]):
    """What training is for: a `Fit`, or a `CrossValidation`."""

    @property
    def stays_here(self) -> bool:
        """Whether it holds something that workers cannot reach."""

    def begin(self, plan: Plan, shards: Shards) -> Work: ...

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
) -> R:
    """`reserved` bytes of the budget are the caller's own."""
    require_labels(source)
    if start.model and not options.regression:
        source = respelled(source, start.model.classes)
    model = start.model and in_ids_of(source, start.model)
    reserved += source.schema.nbytes + (model.tables.nbytes if model else 0)
    if not source.paths or task.stays_here:  # only this process can read the rows
        executor = executor.local
    with (
        advising(source, options, reserved, model, executor is not executor.local),
        closing(Shards(source, options, Budget(options.memory, reserved), executor)) as shards,
    ):
        scaling = shards.fit_scaling(model)
        found = shards.survey(scaling)
        targets = shards.annotate(sample_weight, start)
        features = find_features(found, options, model)
        surveyed = found, features, shards.rank(found, features), scaling, targets, options
        plan = continued_plan(*surveyed, model) if model else make_plan(*surveyed)
        del found, features, surveyed
        work = task.begin(plan, shards)
        shards.encode(plan, work)
        for result in shards.solve(plan, work):
            task.keep(result)
            del result
    return task.assemble()
