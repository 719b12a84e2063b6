import pytest

from streamhik.svm import linear, placement
from streamhik.svm.streaming.allotment import Allotment


@pytest.fixture
def stream(monkeypatch):
    """Call it to treat small data as if it were large: blocks on disk, two problems a group."""

    def allot(budget, extent, *_):
        return Allotment(2, blocks=3, working_bytes=extent.nbytes // 3, staging_bytes=1000)

    return lambda: [monkeypatch.setattr(module, "allot", allot) for module in (linear, placement)]


@pytest.fixture(params=["in memory", "streamed"])
def either_way(request, stream):
    if request.param == "streamed":
        stream()
