"""Small data, treated by the real memory plan as if it were large."""

import numpy as np
import pytest

from streamhik.runtime import budget
from streamhik.runtime.budget import RUNTIME, Budget, Limits, TooSmall
from streamhik.solvers.streaming import memory_plan
from streamhik.solvers.streaming.memory_plan import MemoryPlan
from streamhik.training import problems

REAL_PLAN = MemoryPlan.of


def pytest_configure(config):
    config.addinivalue_line("markers", "working_set: tall data gets one in `either_way`")


def cornered(*values):
    """Parameters with a loss that has a corner, which reaches a gap of 1e-6 by a working set."""
    return pytest.param(*values, marks=pytest.mark.working_set)


class OnDisk(Limits):
    def __init__(self, spare):
        super().__init__(spare)
        self.sweeping = spare
        self.labels = 0


def tightest_plan(shapes, tall, working_set):
    """That of the least budget with room for two problems, and for the working set if any."""
    size = shapes.packed or shapes.extent.nbytes
    working = 2 * size * working_set if tall else size // 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_plan, "_LEAST_BLOCK", size // 3)
        patch.setattr(memory_plan, "_PAGE_BYTES", 0)
        if not working:
            patch.setattr(memory_plan, "_FOR_STATES", 0)
        for spare in np.geomspace(1e3, 1e9, 200):
            try:
                found = REAL_PLAN(Budget(RUNTIME + int(spare)), shapes)
            except TooSmall:
                continue
            roomy = found.group >= min(shapes.problems, 2) and found.working_bytes >= working
            if roomy and found.accelerated == shapes.tall:
                return found
    pytest.fail(f"no budget streams {shapes}")


@pytest.fixture
def stream(monkeypatch):
    """Call it to put rows and labels on disk, in about three blocks.

    `tall` data is accelerated where it can be. Unless it gets a `working_set`, its alphas are on
    disk too.
    """
    unused = []

    def stream(tall=False, working_set=False):
        def within_a_tiny_budget(_, shapes):
            found = tightest_plan(shapes, tall, working_set)
            assert not found.resident and found.states_resident == (working_set or not tall)
            if tall and shapes.solver != "primal" and shapes.tables == 1:
                assert found.accelerated
            unused.clear()
            return found

        unused.append(within_a_tiny_budget)
        monkeypatch.setattr(MemoryPlan, "of", within_a_tiny_budget)
        monkeypatch.setattr(budget, "Limits", OnDisk)
        if tall:
            monkeypatch.setattr(problems, "_FEW_ROWS", 0)
            monkeypatch.setattr(problems, "_TALL", 0)

    yield stream
    assert not unused, "no fit was streamed"


@pytest.fixture
def dual_first(monkeypatch):
    """Start with coordinate descent even on a table so small that Newton's method would lead."""
    monkeypatch.setattr("streamhik.solvers.methods.primal._LEAD_NNZ", 0)


@pytest.fixture(params=["in memory", "streamed", "tall"])
def either_way(request, stream):
    if request.param != "in memory":
        stream(request.param == "tall", bool(request.node.get_closest_marker("working_set")))
