"""Every command and method on each kind of input, in turn with another checkout."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tools.benchmarks import wide_cases
from tools.corpora.kinds import write_kinds
from tools.harness import ROOT, table
from tools.session import Session, work_folder

_FEWEST, _MIDDLING = 100, 13_000
_CASE_SECONDS = 0.1  # after two turns, a case gets more only within this time
_MOST_TURNS = 9
_SHOWN = 4
_HEADER = ["Case", "Input", "Rows", "ms", "Processor ms", "Beside it, ms", "Processor ms", "Ratio"]

Seconds = list[float]  # of the wall and of the processors
Timer = Callable[[list[str]], Seconds | str]  # or the error


class Timing(NamedTuple):
    case: list[str]
    ours: Seconds
    theirs: Seconds | None = None

    @property
    def ratio(self) -> float:
        return self.ours[0] / self.theirs[0] if self.theirs else 0

    @property
    def cells(self) -> list[str]:
        times = [f"{1e3 * each:,.2f}" for each in self.ours + (self.theirs or [])]
        return self.case + times + ([f"{self.ratio:.2f}x"] if self.theirs else [""] * 3)


def main(session: Session) -> None:
    timings, failures = [], []
    with work_folder() as folder, ExitStack() as stack:
        roots = {"ours": ROOT, "theirs": session.beside}
        timers = [stack.enter_context(_timer(r, folder / n)) for n, r in roots.items() if r]
        for rows in (_FEWEST, session.rows(_MIDDLING)):
            write_kinds(data := folder / str(rows), rows)
            for name, kind, _ in wide_cases.cases(rows == _FEWEST):
                if not re.search(session.cases, f"{name} {kind} {rows}"):
                    continue
                ours, *theirs = _best(timers, [name, kind, str(data)])
                if isinstance(ours, str):
                    failures.append(f"{name} on {rows} rows of {kind}: {ours}")
                    continue
                worked = (each for each in theirs if not isinstance(each, str))
                timings.append(Timing([name, kind, f"{rows:,}"], ours, *worked))
                print(*timings[-1].cells, sep=" | ", file=sys.stderr)
    if failures:
        raise RuntimeError("\n".join(failures))
    if compared := sorted((t for t in timings if t.theirs), key=lambda t: -t.ratio):
        shown = compared[:_SHOWN] + compared[_SHOWN:][-_SHOWN:]
        summary = (
            f"Of {len(timings)} cases, both commits ran {len(compared)}. The median of our time"
            f" over the other's is {median(t.ratio for t in compared):.2f}x. These are the slowest"
            f" and the quickest:\n\n{table(_HEADER, (t.cells for t in shown))}"
        )
        if session.cases:
            print(summary)
        else:
            session.publish("wide", summary)


def _best(timers: list[Timer], request: list[str]) -> list[Seconds | str]:
    """Each checkout's best turn. The first also compiles, and makes what the case needs."""
    turns = [[timer(request)] for timer in timers]
    spent = 0.0
    while len(turns[0]) < _MOST_TURNS and spent < _CASE_SECONDS:
        for timer, done in zip(timers, turns, strict=True):
            done.append(done[-1] if isinstance(done[-1], str) else timer(request))
            spent += 0 if isinstance(last := done[-1], str) else last[0]
    return [done[-1] if isinstance(done[-1], str) else min(done) for done in turns]


@contextmanager
def _timer(root: Path, folder: Path) -> Iterator[Timer]:
    """One process of the checkout at `root`, which writes in `folder`."""
    folder.mkdir()
    with subprocess.Popen(
        [sys.executable, "-P", wide_cases.__file__],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(root)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:

        def time(request: list[str]) -> Seconds | str:
            assert process.stdin and process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"the process of {root} died in {request}")
            answer: Seconds | str = json.loads(line)
            return answer

        yield time
