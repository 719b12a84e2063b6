import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["tests.servers", "tests.streaming"]

ROOT = Path(__file__).parent.parent

# Tests run side by side, and BLAS threads that wait for a busy core spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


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
