"""What one training run of any contender leaves."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tools.harness import Run


class Trained(NamedTuple):
    run: Run
    models: list[tuple[float, Path]]  # when each was ready, in seconds; the last is the result
    accuracy: Callable[[Path], float]  # of one of those, on the test rows


def snapshots(run: Run, paths: list[Path]) -> list[tuple[float, Path]]:
    """Date the models that a run saved after each pass, counting back from the last."""
    end = paths[-1].stat().st_mtime
    return [(run.seconds - (end - path.stat().st_mtime), path) for path in paths]
