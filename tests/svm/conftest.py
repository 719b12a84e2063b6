import pytest

from streamhik.svm.streaming.plan import Budget, Plan


@pytest.fixture
def stream(monkeypatch):
    """Call it to plan small data as if it were large: blocks on disk, two problems a group."""

    def plan(self, extent, fixed, per_problem, problems, released=0):
        return Plan(2, blocks=3, working_bytes=extent.nbytes // 3, staging_bytes=1000)

    return lambda: monkeypatch.setattr(Budget, "plan", plan)


@pytest.fixture(params=["in memory", "streamed"])
def either_way(request, stream):
    if request.param == "streamed":
        stream()
