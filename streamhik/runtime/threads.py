"""An ordered map on this process's threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from streamhik.runtime import progress

if TYPE_CHECKING:
    import distributed

T = TypeVar("T")
R = TypeVar("R")


def _one(_: object) -> int:
    return 1


@dataclass(frozen=True)
class Threads:
    count: int

    @property
    def local(self) -> "Threads":
        return self

    def map(
        self, function: Callable[[T], R], items: Iterable[T], weight: Callable[[T], int] = _one
    ) -> Generator[R, None, None]:
        """Yield `function(item)` in order, with only a few tasks and results alive at a time.

        An item with a `weight` takes the place of so many.
        """
        if self.count == 1:  # then each result is out before the next item is waited for
            yield from (_silently(function, item) for item in items)
            return
        with ThreadPoolExecutor(self.count) as pool:
            yield from in_order(
                lambda item: pool.submit(function, item), items, self.count + 1, weight
            )

    def require_visible(self, paths: Sequence[str]) -> None:
        """Threads see what the process sees."""


class Pool(ThreadPoolExecutor):
    """Threads for many short rounds of tasks. With only one, the caller does the work itself."""

    def __init__(self, threads: Threads) -> None:
        super().__init__(threads.count)
        self._alone = threads.count == 1

    def start(self, task: Callable[[], R]) -> Future[R]:
        if not self._alone:
            return self.submit(task)
        done: Future[R] = Future()
        done.set_result(task())
        return done

    def run(self, tasks: Iterable[Callable[[], R]]) -> list[R]:
        """The tasks share nothing, so the number of threads cannot change the result."""
        return [future.result() for future in list(map(self.start, tasks))]


ONE_THREAD = Threads(1)  # what a task has, since its neighbours fill the other cores


def _silently(function: Callable[[T], R], item: T) -> R:
    with progress.shown_by(None):  # as on any other thread
        return function(item)


def in_order(
    start: Callable[[T], "Future[R] | distributed.Future[R]"],
    items: Iterable[T],
    window: int,
    weight: Callable[[T], int] = _one,
) -> Generator[R, None, None]:
    running: deque[Future[R] | distributed.Future[R]] = deque()
    weights: deque[int] = deque()
    try:
        for item in items:
            weights.append(weight(item))
            running.append(start(item))
            while sum(weights) >= window:
                weights.popleft()
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


class Lock:
    """A lock that a forked child finds free, even if a thread of its parent held it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's BLAS to one thread, until the last of those who ask for that is done.

    Its threads spin while they wait for each other, so they crawl where tasks fill the cores.
    """
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()


@cache
def _blas() -> Any:
    import numpy  # noqa: F401 (only a library that is loaded can be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def after_fork(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _free_the_locks() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


_locks: WeakSet[Lock] = WeakSet()
after_fork(_free_the_locks)
_blas_lock = Lock()
_blas_limits: list[Any] = []  # the same one, for each caller
