import pytest

from streamhik.data.store import layout


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes small stores span many chunks."""
    monkeypatch.setattr(layout, "ENTRY_CHUNK", 256)
    monkeypatch.setattr(layout, "ROW_CHUNK", 64)
