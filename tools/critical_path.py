"""Run a streamhik command, and project how long it would take with a core for each thread.

It records the processor time of each task, and when the main thread starts it and waits for it.
Then it replays that record on as many cores as there were threads. Waiting for a disk, for memory
or for Python's lock is not in the record.
"""

import atexit
import heapq
import json
import os
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from time import thread_time
from typing import NamedTuple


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


def _record(cores: int) -> None:
    from streamhik.cli import common
    from streamhik.runtime.progress import Bar

    events, costs = [], {}
    submit, result = ThreadPoolExecutor.submit, Future.result

    def note(kind: str, subject: int | str) -> None:
        events.append(Event(thread_time(), kind, subject))

    def submitting(pool, task, *arguments):
        if threading.current_thread() is not threading.main_thread():
            return submit(pool, task, *arguments)
        number = len(events)

        def timed():
            start = thread_time()
            try:
                return task(*arguments)
            finally:
                costs[number] = thread_time() - start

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

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command sets it
    _record(int(sys.argv[sys.argv.index("--threads") + 1]))
    main()
