import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["tests.servers", "tests.streaming"]

ROOT = Path(__file__).parent.parent

# Tests run side by side, and BLAS threads that wait for a busy core spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Three clusters stand idle for most of a run, and would watch themselves many times a second.
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "5s")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")

# Among the objects of numba, Dask and pandas, a full collection takes longer than most tests.
gc.set_threshold(50_000, 20, 20)

# The first three compile different kernels, which the rest then load. Long files follow, so that
# no process is left with one at the end.
FIRST = [
    "solvers/test_optimum.py",
    "data/test_text.py",
    "tools/test_benchmark_tools.py",
    "test_cluster.py",
    "training/test_promises.py",
    "test_places.py",
    "test_docs.py",
    "cli/test_safety.py",
    "solvers/test_streaming.py",
    "training/test_sample.py",
    "training/test_tuning.py",
    "test_fuzz.py",
]


def pytest_collection_modifyitems(items):
    places = {ROOT / "tests" / name: place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path, len(FIRST)))


@pytest.fixture
def one_thread(monkeypatch):
    """For many fits to tiny data, where handing work to a thread takes longer than the work."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("STREAMHIK_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data or $STREAMHIK_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def cli():
    """Run the real command. Keywords go to `subprocess.run`; the status is not checked."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "streamhik", *map(str, arguments)]
        defaults = {"capture_output": True, "text": True, "timeout": 300}
        return subprocess.run(command, **defaults | options)

    return run
