"""The stages of every fit: plan, encode, pose and solve. Each takes the last one's result.

Training, cross-validation, tuning and the trials are all loops above these functions.
"""

from collections.abc import Iterator

from streamhik.features.steps import FitContext
from streamhik.models.model import Model
from streamhik.training.census import Census
from streamhik.training.dataset import Dataset
from streamhik.training.placement.placements import R, Work
from streamhik.training.plan import Plan, continued_plan, new_plan
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import Sample


def plan(sample: Sample, context: FitContext, earlier: Model | None = None) -> Plan:
    """Decide how rows become cells. An update keeps what its `earlier` model decided."""
    return continued_plan(sample, context, earlier) if earlier else new_plan(sample, context)


def encode(data: Dataset, plan: Plan, horizon: float | None = None) -> Census:
    """Read all rows into cells, which the dataset's shards keep, and count what they have."""
    return data.shards.encode(plan, horizon)


def pose(
    data: Dataset, plan: Plan, census: Census, alone: tuple[int, int] | None = None
) -> ProblemSet:
    """Give the encoded rows their labels and weights, and state the problems that follow.

    `alone` is a fold and the number of folds, if the problems may know only what it trains on.
    """
    targets = data.shards.annotate(data.weights, data.start, alone)
    return ProblemSet.of(plan, census, targets, data.start.model)


def solve(data: Dataset, posed: ProblemSet, work: Work[R]) -> Iterator[R]:
    """Bring the rows to whoever solves their problems, and yield the results as they come."""
    if work.specs:
        data.shards.place(posed, work)
        yield from data.shards.solve(posed, work)
