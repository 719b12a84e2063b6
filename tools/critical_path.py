"""Run a streamhik command, and project how long it would take with a core for each thread.

It records the processor time of each task, and when the main thread starts it and waits for it.
Then it replays that record on as many cores as there were threads. Waiting for a disk, for memory
or for Python's lock is not in the record.

A striped sweep runs on one thread. It is replayed as the work of each row's busiest member, and an
exchange of sums for each row. An exchange costs what two threads here take, for each other member.
"""

import atexit
import heapq
import json
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
from numba import njit


class Event(NamedTuple):
    at: float  # on the main thread's processor clock
    kind: str  # start, wait or stage
    subject: int | str  # a task's number, or the name of the stage that begins


def replay(events: list[Event], costs: dict[int, float], cores: int) -> dict[str, float]:
    """The seconds of each stage. None is quicker than its work, spread evenly over the cores."""
    free = [0.0] * cores
    ends, spans, work = {}, Counter(), Counter()
    stage, now, last = "plan", 0.0, 0.0
    for at, kind, subject in events:
        before = now
        now += at - last
        work[stage] += at - last
        last = at
        if kind == "start":
            cost = costs.get(subject, 0.0)
            ends[subject] = max(heapq.heappop(free), now) + cost
            heapq.heappush(free, ends[subject])
            work[stage] += cost
        elif kind == "wait":
            now = max(now, ends[subject])
        spans[stage] += now - before
        stage = subject if kind == "stage" else stage
    return {name: max(span, work[name] / cores) for name, span in spans.items()}


def exchange_seconds() -> float:
    """Between two threads that do nothing else."""
    from streamhik.runtime.threads import Pool, Threads
    from streamhik.solvers.team import Team, post, total

    @njit(nogil=True)
    def exchange(member, count):
        for number in range(1, count + 1):
            post(member, number, False)
            total(member, number)

    spans, count = [], 100_000
    with Pool(Threads(2)) as pool:
        for _ in range(5):
            team = Team(pool)
            team.threads = 2
            for _ in range(2):  # a team starts alone
                start = perf_counter()
                team.run(lambda member: exchange(member, count), 2, count)
            spans.append((perf_counter() - start) / count)
    return median(spans)


def _project_teams(saved: threading.local, exchange: float) -> None:
    """Have each striped sweep add to its thread's `saved.seconds` what a team would save."""
    from streamhik.features.packing import Unpacker, cells_of
    from streamhik.solvers.methods.dual import Dual
    from streamhik.solvers.problem import DIAGONAL
    from streamhik.solvers.team import Team

    sweep = Dual.sweep

    @njit
    def count_cells(rows, room, out):
        for n in range(len(out)):
            out[n] = len(cells_of(rows, n * len(rows.starts) // len(out), room))

    def sweeping(self, rows, states, tables, kernel, step, team):
        stripes = max(rows.packing.stripes, 1)
        size = -(-stripes // -(-stripes // team.threads))
        if size == 1 or not len(rows.starts):
            return sweep(self, rows, states, tables, kernel, step, Team())
        start, unknown = thread_time(), np.count_nonzero(states[..., DIAGONAL] == 0)
        swept = sweep(self, rows, states, tables, kernel, step, Team())
        alone = thread_time() - start
        exchanges = swept.visited + unknown - np.count_nonzero(states[..., DIAGONAL] == 0)
        cells = np.empty((size, 256), int)
        for number in range(size):
            count_cells(rows, Unpacker.of(rows, number, size), cells[number])
        together = alone * cells.max(axis=0).sum() / cells.sum() + exchanges * (size - 1) * exchange
        saved.seconds += thread_time() - start - together
        return swept

    Dual.sweep = sweeping


def _record(cores: int, exchange: float) -> None:
    from streamhik.cli import common
    from streamhik.runtime.progress import Bar

    events, costs, saved = [], {}, threading.local()
    _project_teams(saved, exchange)
    submit, result = ThreadPoolExecutor.submit, Future.result

    def note(kind: str, subject: int | str) -> None:
        events.append(Event(thread_time(), kind, subject))

    def submitting(pool, task, *arguments):
        if threading.current_thread() is not threading.main_thread():
            return submit(pool, task, *arguments)
        number = len(events)

        def timed():
            start, saved.seconds = thread_time(), 0.0
            try:
                return task(*arguments)
            finally:
                costs[number] = thread_time() - start - saved.seconds

        note("start", number)
        future = submit(pool, timed)
        future.number = number
        return future

    def waiting(future, timeout=None):
        if hasattr(future, "number"):
            note("wait", future.number)
        return result(future, timeout)

    @contextmanager
    def stage(name: str, total: int | None):
        if name == "encode":
            note("stage", "encode")
        yield Bar()
        if name == "encode":
            note("stage", "solve")

    def report() -> None:
        note("stage", "end")
        print(json.dumps(replay(events, costs, cores)))

    ThreadPoolExecutor.submit, Future.result = submitting, waiting
    common.stderr_display = lambda: stage
    atexit.register(report)


if __name__ == "__main__":
    from streamhik.cli.main import main

    _record(int(sys.argv[sys.argv.index("--threads") + 1]), exchange=float(sys.argv.pop(1)))
    main()
