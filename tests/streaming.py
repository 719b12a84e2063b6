import pytest

from streamhik.solvers.streaming.memory_plan import MemoryPlan
from streamhik.training import linear, plan
from streamhik.training.placement import shard as share


@pytest.fixture
def stream(monkeypatch):
    """Call it to treat small data as if it were large: pages on disk, two problems a group.

    `tall` data is accelerated where it can be. Unless it gets a `working_set`, its alphas are on
    disk too.
    """

    def stream(tall=False, working_set=False):
        def allot(budget, extent, problems, state, plain, accelerated=None, *_, **__):
            third, held = extent.nbytes // 3, working_set or not tall
            working = (6 * third if tall else third) * held
            return MemoryPlan(2, False, held, bool(accelerated), third, 20, working)

        for module in (linear, share):
            monkeypatch.setattr(module, "allot", allot)
        if tall:
            monkeypatch.setattr(plan, "_FEW_ROWS", 0)
            monkeypatch.setattr(plan, "_TALL", 0)

    return stream


@pytest.fixture(params=["in memory", "streamed", "tall"])
def either_way(request, stream):
    # These tests want a gap of 1e-6, which a loss with a corner reaches only by a working set.
    cornered = any(
        word in request.node.name for word in ("-hinge", "crammer_singer", "loss hinge", "float32")
    )
    if request.param != "in memory":
        stream(request.param == "tall", working_set=cornered)
