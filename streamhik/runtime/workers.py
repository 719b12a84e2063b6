"""One ordered map, run by this machine's threads or by the Dask cluster that is open."""

import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import streamhik
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import reuse_freed_memory

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
R = TypeVar("R")

_WORKER_WAIT_SECONDS = 60
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def cluster() -> "Client | None":
    """The open `distributed.Client`, unless the caller is a task itself or runs `locally`."""
    if "distributed" not in sys.modules or _thread_limit.get() is not None:
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def threads() -> int:
    """How many threads the caller may keep busy: all cores, or one inside a task."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _thread_limit.get() or cores)


@contextmanager
def locally(max_threads: int | None = None) -> Iterator[None]:
    """Keep the maps in this block on this machine, and on at most `max_threads` threads."""
    token = _thread_limit.set(min(threads(), max_threads or threads()))
    try:
        yield
    finally:
        _thread_limit.reset(token)


def map_tasks(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order, with only a few tasks and results alive at a time.

    A cluster gets `function` once, so it may be large. It may run a task twice.
    """
    client = cluster()
    if client is None:
        count = threads()
        with ThreadPoolExecutor(count) as pool:
            yield from _in_order(lambda item: pool.submit(_run, function, item), items, count + 1)
    else:
        check_workers(client)
        dealer = _Dealer(client, function)
        yield from _in_order(dealer.submit, items, 4 * sum(dealer.threads.values()))


class _Dealer:
    """Gives each task to the least busy worker. Dask would keep them where the function is."""

    def __init__(self, client: "Client", function: Callable[[Any], Any]) -> None:
        self._client, self._function = client, share(client, function)
        self.threads: dict[str, int] = client.nthreads()
        self._given: dict[str, list[Future]] = {worker: [] for worker in self.threads}

    def submit(self, item: Any) -> "Future":
        for futures in self._given.values():
            futures[:] = [future for future in futures if not future.done()]
        worker = min(self.threads, key=lambda each: len(self._given[each]) / self.threads[each])
        future = submit(self._client, self._function, item, on=worker)
        self._given[worker].append(future)
        return future


def submit(client: "Client", function: Any, *arguments: Any, on: str | None = None) -> "Future":
    """Start `function(*arguments)` as a one-thread task, preferably `on` that worker."""
    place = {"workers": [on], "allow_other_workers": True} if on else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_run_on_worker, function, *arguments, pure=False, **place)


def share(client: "Client", value: Any) -> "Future":
    """Send `value` to the cluster once. Unlike scattered data, it outlives any worker."""
    return submit(client, lambda: value)


def check_workers(client: "Client") -> None:
    """Refuse a cluster that has no worker, or one without this version of streamhik."""

    def version() -> str | None:  # nested, so it is pickled by value and runs on any worker
        try:
            return __import__("streamhik").__version__
        except ImportError:
            return None

    try:
        client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
    except TimeoutError:
        raise StreamhikError(f"no worker joined the cluster in {_WORKER_WAIT_SECONDS} s") from None
    for worker, found in client.run(version, on_error="ignore").items():
        if found != streamhik.__version__:
            has = f"streamhik {found}" if found else "no streamhik"
            raise StreamhikError(
                f"worker {worker} has {has}; install version {streamhik.__version__} on it"
            )


def require_visible(paths: list[str]) -> None:
    """Refuse paths or URLs that some worker of the open cluster cannot see."""
    client = cluster()
    if client is None:
        return
    check_workers(client)
    for worker, path in client.run(_first_unseen, paths, on_error="ignore").items():
        if path is not None:
            raise StreamhikError(f"worker {worker} cannot see {path}; put it on shared storage")


def _first_unseen(paths: list[str]) -> str | None:
    import fsspec

    for url in paths:
        try:
            filesystem, path = fsspec.url_to_fs(url)
            filesystem.info(path)
        except Exception:  # no such file, no credentials, no s3fs: the worker cannot read it
            return url
    return None


def _run(function: Callable[..., R], *arguments: Any) -> R:
    with locally(1):
        return function(*arguments)


def _run_on_worker(function: Callable[..., R], *arguments: Any) -> R:
    """Dask cannot interrupt a task, so a long one looks for its cancellation as it advances."""
    from distributed import get_worker

    reuse_freed_memory()
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    class Watch(progress.Bar):
        def advance(self, size: int, rows: int = 0) -> None:
            if task.state == "cancelled":
                raise StreamhikError("the task was cancelled")

    with progress.shown_by(lambda name, total: nullcontext(Watch())):
        return _run(function, *arguments)


def _in_order(start: Callable[[T], Any], items: Iterable[T], window: int) -> Iterator[Any]:
    running: deque[Any] = deque()
    try:
        for item in items:
            running.append(start(item))
            if len(running) >= window:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
