"""Passes on many threads, and the time that a core for each would give."""

import json
import sys
from pathlib import Path

from tools.corpora.dataset import Dataset
from tools.critical_path import exchange_seconds
from tools.harness import run, table, warm
from tools.session import SMOKE_STRIDE, Session, work_folder

_THREADS = (1, 2, 8, 32)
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


def _fit(data: Path, folder: Path, threads: int, exchange: float) -> tuple[dict, dict]:
    words = ["train", data, folder / "model", "--threads", threads, "--json"]
    env = {"OPENBLAS_NUM_THREADS": "1"}  # as the command sets it
    done = run([sys.executable, "-m", "tools.critical_path", exchange, *words], env=env)
    report, path = map(json.loads, done.stdout.splitlines())
    return report, path
