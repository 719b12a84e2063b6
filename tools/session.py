"""What the benchmark's parts share: the data's size, repeated runs, and where results go."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

import psutil
from distributed import Client, LocalCluster

from tools import harness
from tools.corpora.cache import FOLDER
from tools.corpora.dataset import Dataset
from tools.harness import STREAMHIK, Run

R = TypeVar("R")

SMOKE_STRIDE = 100
LIMIT_400MB = 400 << 20  # the RLIMIT_DATA that goes with `--memory 400MB`


@dataclass(frozen=True)
class Session:
    runs: int
    budget: float
    peers: bool
    smoke: bool
    only: tuple[str, ...] = ()
    cap: float = 0  # seconds for a run of a peer, if set
    beside: Path | None = None  # another checkout, whose runs alternate with ours
    cases: str = ""  # a regular expression that picks cases of the part `wide`

    @property
    def publishing(self) -> bool:
        return self.peers and not self.smoke

    def dataset(self, corpus: str) -> Dataset:
        return Dataset(corpus, SMOKE_STRIDE if self.smoke else 1)

    def chosen(self, sets: Iterable[str]) -> list[str]:
        return [name for name in sets if name in self.only]

    def rows(self, count: int) -> int:
        return count // SMOKE_STRIDE if self.smoke else count

    def repeat(self, jobs: Mapping[str, Callable[[], R]]) -> dict[str, list[R]]:
        """Run the jobs in turn, so that a slow spell of the machine falls on all of them."""
        results: dict[str, list[R]] = {name: [] for name in jobs}
        spent = dict.fromkeys(jobs, 0.0)
        for done in range(self.runs):
            for name, job in jobs.items():
                if done and spent[name] * (1 + 1 / len(results[name])) > self.budget:
                    continue
                start = time.perf_counter()
                results[name].append(job())
                took = time.perf_counter() - start
                spent[name] += took
                print(f"  {name}: {took:.1f} s", file=sys.stderr)
        return results

    def publish(self, name: str, markdown: str) -> None:
        markdown += f"\n\nMeasured on {harness.machine()}."
        print(markdown, flush=True)
        if self.publishing:
            harness.publish("benchmarks.md", name, markdown)

    def image(self, name: str) -> Path:
        """Where a plot goes."""
        return (harness.ROOT / "docs/img" if self.publishing else FOLDER) / f"{name}.png"


@contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder on the corpora's disk, since the system's may be in memory."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER, prefix="work-") as name:
        yield Path(name)


def idle_cluster(workers: int) -> LocalCluster:
    """One-thread workers on loopback, with no client. They share most of the machine's memory."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=int(0.85 * psutil.virtual_memory().total / workers),
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page has a port
    )


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    with idle_cluster(workers) as cluster, Client(cluster) as client:
        yield client


def command(*arguments: object, **options) -> tuple[Run, dict]:
    """Run a streamhik command, and read what it reports."""
    result = harness.run([STREAMHIK, *arguments, "-q", "--json"], **options)
    return result, json.loads(result.stdout)


def accuracy_of(model: Path, test: Path, key: str = "accuracy") -> float:
    return command("predict", test, model, model.with_name("labels"), "--overwrite")[1][key]


def seconds(runs: Iterable[Run]) -> float:
    return median(run.seconds for run in runs)


def megabytes(runs: Iterable[Run]) -> str:
    """The highest peak, because a limit has to hold on every run."""
    return f"{max(run.peak_bytes for run in runs) / 1e6:,.0f}"


def percent(share: float) -> str:
    return f"{100 * share:.2f}"
