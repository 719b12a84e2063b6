"""Train in a process of its own and time each stage. It imports no more than the command does."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.memory import share_freed_memory
from tools.harness import ROOT, Run, run


class Stages(NamedTuple):
    """Seconds. `solve` is all that follows encoding: the `passes`, and sweeps near the margin."""

    sample: float  # with the plan, and any spooling
    encode: float
    solve: float
    passes: list[float]
    certificate: dict
    table_shape: tuple[int, int]
    disk_bytes: int  # read by the process so far, not counting the page cache


def probe(
    data: Path,
    folder: Path,
    *,
    fits: int = 1,
    evict: bool = False,
    data_limit: int = 0,
    root: Path = ROOT,
    threads: int | None = None,
    **options,
) -> tuple[Run, list[Stages]]:
    """Fit `fits` times, with scratch data in `folder`, and leave `folder`/model."""
    env = {"OPENBLAS_NUM_THREADS": "1"}  # as the command sets it
    env |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    job = json.dumps([str(data), str(folder), fits, evict, options])
    result = run([sys.executable, "-m", __name__, job], data_limit=data_limit, env=env, root=root)
    return result, [Stages(*json.loads(line)) for line in result.stdout.splitlines()]


def _fit(data: str, folder: str, evict: bool, options: dict) -> Stages:
    from streamhik.data.sources import as_source
    from streamhik.models.model_file import write_model
    from streamhik.runtime.executor import choose_executor
    from streamhik.training.dataset import Dataset
    from streamhik.training.train import train

    spans: dict[str, tuple[float, float]] = {}
    before = partial(_evict, Path(data), Path(folder)) if evict else lambda: None

    @contextmanager
    def timed(name: str, total: int | None) -> Iterator[progress.Bar]:
        before()
        start = time.perf_counter()
        yield progress.Bar()
        spans[name] = start, time.perf_counter()

    began = time.perf_counter()
    with progress.shown_by(timed):
        rows = Dataset.of(as_source(data), Options(scratch=folder, **options), choose_executor())
        model = train(rows).model
    solve = time.perf_counter() - spans["encode"][1]
    write_model(model, os.path.join(folder, "model"), overwrite=True)
    took = {name: end - start for name, (start, end) in spans.items()}
    passes = [took[name] for name in took if name.startswith("pass ")]
    certificate = {
        name: getattr(model.certificate, name) for name in ("passes", "primal", "dual", "gap")
    }
    shape, read = model.tables[0].shape, psutil.Process().io_counters().read_bytes
    return Stages(
        spans["encode"][0] - began, took["encode"], solve, passes, certificate, shape, read
    )


def _evict(*folders: Path) -> None:
    """Drop the folders' files from the page cache, with those that are open but have no name."""
    files = [path for folder in folders for path in folder.rglob("*")]
    files += [fd for fd in Path("/proc/self/fd").iterdir() if fd.resolve().parent in folders]
    for path in filter(Path.is_file, files):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            os.fdatasync(file.fileno())  # pages that are not yet written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    data, folder, fits, evict, options = json.loads(sys.argv[1])
    share_freed_memory()  # as the command does
    for _ in range(fits):
        print(json.dumps(_fit(data, folder, evict, options)))
