"""Whether a calibration is spread over a cluster, or runs whole in one process."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from streamhik.data.matrix import is_sparse
from streamhik.data.views import View
from streamhik.runtime import progress
from streamhik.runtime.budget import TooSmall
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import Threads

R = TypeVar("R")

SHARED_TERMS = 1 << 35  # fewer take a few seconds, which sending the tasks would use up
_SAMPLED_ENTRIES = 1 << 27  # that cost about as much as a sampled summary
_WATCH_SECONDS = 0.5


def terms(views: Sequence[View], exact: bool | None, columns: int) -> float:
    """Estimate the terms in the views' summaries, and in their kernels with `columns` rows."""
    rows = views[0].shape[0]
    counted = rows**2 if exact else min(rows**2, _SAMPLED_ENTRIES)
    return (counted + rows * columns) * sum(view.row_values for view in views)


def placed(
    job: Callable[[Executor], R],
    on_worker: Callable[[Threads], R],
    views: Sequence[View],
    work: float,
    executor: Executor,
) -> R:
    """Run `job`, or its form for one worker if other machines would take little of its `work`.

    That worker gets as many threads as the cluster has on its machine.
    """
    if not isinstance(executor, Cluster):
        return job(executor)
    if work < SHARED_TERMS and all(map(_is_in_memory, views)):
        return job(executor.local)
    executor.check_workers()
    slots = executor.slots()
    hosts = Counter(map(_host, slots))
    threads = max(hosts.values(), default=0)
    if threads and work * (1 - threads / len(slots)) < SHARED_TERMS:
        worker = next(each for each in slots if hosts[_host(each)] == threads)
        with suppress(TooSmall):  # a worker may have room for tasks, but not for the whole
            return _awaited(executor, partial(on_worker, Threads(threads)), worker)
    return job(executor)


def _awaited(cluster: Cluster, task: Callable[[], R], worker: str) -> R:
    """Show the task's progress until it ends. If its worker is lost, Dask starts it on another."""
    from distributed import wait

    future = cluster.submit(task, on=worker)
    try:
        with progress.stage("calibrating on one worker") as bar:
            while True:
                with suppress(TimeoutError):
                    wait(future, timeout=_WATCH_SECONDS)
                    break
                bar.note(cluster.latest_note([future]))
            bar.note("")
            return future.result()
    finally:
        future.release()


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def _is_in_memory(view: View) -> bool:
    return isinstance(view.data, np.ndarray) or is_sparse(view.data)
