"""Run a command under measurement, and write measured tables into the docs. Linux only."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
STREAMHIK = str(Path(sys.executable).with_name("streamhik"))

_SAMPLE_SECONDS = 0.2
_TIMED_OUT = 124  # the status of coreutils' timeout

# Linux starts a child's peak RSS at its parent's, so a small process has to be the parent.
_LAUNCHER = """
import os, resource, sys, time
report, limit, *command = sys.argv[1:]
if int(limit):
    resource.setrlimit(resource.RLIMIT_DATA, (int(limit), int(limit)))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
with open(report, "w") as file:
    moved = open("/proc/self/io").read().split()  # which takes in a child's, once it has ended
    print(time.perf_counter() - start, usage.ru_maxrss * 1024, moved[1], moved[3], file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    stdout: str
    stopped: bool = False  # at its cap
    read_bytes: int = 0  # from any file, whether the page cache had it or not
    written_bytes: int = 0


class CommandFailed(RuntimeError):
    """A measured command ended with an error, which the message quotes."""


def run(
    command: Sequence[object],
    *,
    data_limit: int = 0,
    cap: float = 0,
    env: Mapping[str, str] | None = None,
    root: Path = ROOT,
) -> Run:
    """Run `command` from a checkout's `root`, under an RLIMIT_DATA of `data_limit` bytes if set.

    The peak is the larger of the kernel's exact figure for the largest process, and the sampled
    sum over the process tree. With a `cap`, the command is stopped after so many seconds.
    """
    if cap:
        command = ["timeout", cap, *command]  # which ends its children too
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = subprocess.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, report.name, str(data_limit), *words],
            cwd=root,
            env={**os.environ, "PYTHONPATH": str(root), **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        done, sums = threading.Event(), [0]
        sampler = threading.Thread(target=_sample, args=(launcher.pid, done, sums), daemon=True)
        sampler.start()
        stdout, stderr = launcher.communicate()
        done.set()
        sampler.join()
        stopped = bool(cap) and launcher.returncode == _TIMED_OUT
        if launcher.returncode and not stopped:
            raise CommandFailed(f"{' '.join(words)} failed:\n{(stderr or stdout)[-2000:]}")
        seconds, peak, *moved = report.read().split()
    return Run(float(seconds), max(int(peak), *sums), stdout, stopped, *map(int, moved))


def _sample(launcher: int, done: threading.Event, sums: list[int]) -> None:
    while not done.wait(_SAMPLE_SECONDS):
        with suppress(psutil.NoSuchProcess):
            tree = psutil.Process(launcher).children(recursive=True)
            sums.append(sum(process.memory_info().rss for process in tree))


def warm(*paths: Path) -> None:
    """Bring files and stores into the page cache, and leave no writing for later."""
    for path in paths:
        for name in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            with open(name, "rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass
    os.sync()


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def publish(page: str, name: str, markdown: str) -> None:
    """Replace the text between `<!-- name -->` and `<!-- /name -->` in docs/`page`."""
    path = ROOT / "docs" / page
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    text, found = re.subn(
        f"{re.escape(opening)}.*?{re.escape(closing)}",
        lambda _: f"{opening}\n{markdown.strip()}\n{closing}",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if found != 1:
        raise LookupError(f"{path} needs one {opening} ... {closing}, to hold:\n{markdown}")
    path.write_text(text, encoding="utf-8")


def machine() -> str:
    """The hardware, in words that can stand under a table."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory, "
        f"Python {platform.python_version()}"
    )
