"""Passes on many threads, and the time that a core for each would give."""

import json
import os
import sys
from pathlib import Path

from tools.corpora.dataset import Dataset
from tools.harness import run, table, warm
from tools.session import SMOKE_STRIDE, Session, work_folder

_THREADS = (1, 2, 8, 32)
_STAGES = ("plan", "encode", "solve")


def main(session: Session) -> None:
    rows = []
    with work_folder() as folder:
        for name in ("lines", "trigram"):
            data = session.dataset(name)
            _fit(Dataset(name, SMOKE_STRIDE).text("train"), folder, 2)  # compiles
            warm(data.text("train"))
            fits = [_fit(data.text("train"), folder, count) for count in _THREADS]
            for count, (clock, report, path) in zip(_THREADS, fits, strict=True):
                total = sum(path.values())
                times = [f"{each:.1f}" for each in (*map(path.get, _STAGES), total)]
                share = f"{total / sum(fits[0][2].values()):.0%}"
                clock = f"{clock:.1f}" if count <= len(os.sched_getaffinity(0)) else ""
                solved = report["shards"], report["passes"]
                rows.append([data.title, count, *solved, *times, share, clock])
    header = ["Data", "Threads", "Shards", "Passes", "Start and plan", "Encode", "Solve"]
    header += ["Projected seconds", "Of one thread's", "By the clock"]
    session.publish("threads", table(header, rows))


def _fit(data: Path, folder: Path, threads: int) -> tuple[float, dict, dict]:
    words = ["train", data, folder / "model", "--threads", threads, "--json"]
    done = run([sys.executable, "-m", "tools.critical_path", *words])
    report, path = map(json.loads, done.stdout.splitlines())
    return done.seconds, report, path
