"""One problem on several threads: by the clock, and projected for a core a thread."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from tools.corpora.dataset import Dataset
from tools.critical_path import exchange_seconds
from tools.harness import run, table, warm
from tools.probe import probe
from tools.session import SMOKE_STRIDE, Session, work_folder

_THREADS = (1, 2, 8)
_STAGES = ("plan", "encode", "solve")


def main(session: Session) -> None:
    rows, exchange = [], exchange_seconds()
    with work_folder() as folder:
        for name in ("lines", "trigram"):
            data = session.dataset(name)
            _fit(Dataset(name, SMOKE_STRIDE).text("train"), folder, 2, exchange)  # compiles
            warm(data.text("train"))
            fits = [_fit(data.text("train"), folder, count, exchange) for count in _THREADS]
            for count, (report, path) in zip(_THREADS, fits, strict=True):
                total = sum(path.values())
                times = [f"{each:.1f}" for each in (*map(path.get, _STAGES), total)]
                share = f"{total / sum(fits[0][1].values()):.0%}"
                solved = report["shards"], report["passes"]
                rows.append([data.title, count, *solved, *times, share])
    header = ["Data", "Threads", "Shards", "Passes", "Start and plan", "Encode", "Solve"]
    header += ["Projected seconds", "Of one thread's"]
    session.publish(
        "threads", f"{table(header, rows)}\n\nAn exchange took {exchange * 1e9:.0f} ns."
    )


def stripes(session: Session) -> None:
    """The trigram corpus in memory, by the clock."""
    store = session.dataset("trigram").store("train")
    with work_folder() as folder:

        def solve(threads: int, busy: bool) -> float:
            with _busy_core() if busy else nullcontext():
                # The first fit loads the kernels.
                return probe(store, folder, fits=2, threads=threads)[1][1].solve

        cases = {"1": (1, False), "2": (2, False), "2, beside a busy process": (2, True)}
        found = session.repeat({name: partial(solve, *case) for name, case in cases.items()})
    times = {name: median(runs) for name, runs in found.items()}
    rows = [[n, f"{t:.2f}", f"{times['1'] / t:.2f}x", len(found[n])] for n, t in times.items()]
    session.publish("stripes", table(["Threads", "Seconds", "Speed over one's", "Runs"], rows))


@contextmanager
def _busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _fit(data: Path, folder: Path, threads: int, exchange: float) -> tuple[dict, dict]:
    words = ["train", data, folder / "model", "--threads", threads, "--json"]
    env = {"OPENBLAS_NUM_THREADS": "1"}  # as the command sets it
    done = run([sys.executable, "-m", "tools.critical_path", exchange, *words], env=env)
    report, path = map(json.loads, done.stdout.splitlines())
    return report, path
