"""Progress on stderr: moving bars on a terminal, and plain lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from streamhik.runtime.printable import printable
from streamhik.runtime.progress import Bar, Display

_SECONDS_BETWEEN_LINES = 10


def stderr_display() -> Display:
    return _Bars().stage if sys.stderr.isatty() else _lines


class _Stage(Bar):
    def __init__(self, name: str, total: int | None, changed: Callable[["_Stage"], None]) -> None:
        self.name, self.total, self._changed = printable(name), total, changed
        self.done = self.rows = 0
        self.outcome = ""
        self._started = monotonic()

    def advance(self, size: int, rows: int = 0) -> None:
        self.done += size
        self.rows += rows
        self._changed(self)

    def note(self, text: str) -> None:
        self.outcome = printable(text)
        self._changed(self)

    def status(self) -> str:
        """Say how far the stage is, how fast it goes and how long it has to go."""
        from tqdm import tqdm

        meter = partial(tqdm.format_meter, elapsed=monotonic() - self._started)
        share = speed = ""
        if self.total and 0 < self.done <= self.total:
            share = meter(self.done, self.total, bar_format="{percentage:.0f}%, {remaining} left")
        if self.rows:
            speed = meter(
                self.rows, None, bar_format="{rate_noinv_fmt}", unit=" rows", unit_scale=True
            )
        return _listed(share, speed, self.outcome)

    def summary(self) -> str:
        seconds = max(monotonic() - self._started, 1e-9)
        took = f"{seconds:.2f} s"
        if self.rows:
            took = f"{self.rows:,} rows in {took} ({self.rows / seconds:,.0f} rows/s)"
        return f"{self.name}: {_listed(took, self.outcome)}"


@contextmanager
def _lines(name: str, total: int | None) -> Iterator[Bar]:
    printed = monotonic()

    def changed(stage: _Stage) -> None:
        nonlocal printed
        if monotonic() - printed >= _SECONDS_BETWEEN_LINES and (status := stage.status()):
            printed = monotonic()
            print(f"{stage.name}: {status}", file=sys.stderr)

    stage = _Stage(name, total, changed)
    yield stage
    print(stage.summary(), file=sys.stderr)


class _Bars:
    """Shows a bar for each open stage. A finished stage leaves the same line as in a log."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        # Names of files and classes are shown, so nothing is read as markup.
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )

    @contextmanager
    def stage(self, name: str, total: int | None) -> Iterator[Bar]:
        bars = self._progress
        task = bars.add_task(printable(name), total=total, status="")
        stage = _Stage(
            name, total, lambda now: bars.update(task, completed=now.done, status=now.status())
        )
        try:
            bars.start()
            yield stage
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
        bars.console.print(stage.summary(), soft_wrap=True)


def _listed(*parts: str) -> str:
    return ", ".join(filter(None, parts))
