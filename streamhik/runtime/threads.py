"""An ordered map on this process's threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from streamhik.runtime import progress

if TYPE_CHECKING:
    import distributed

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Threads:
    count: int

    @property
    def local(self) -> "Threads":
        return self

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """Yield `function(item)` in order, with only a few tasks and results alive at a time."""
        if self.count == 1:  # then each result is out before the next item is waited for
            yield from (_silently(function, item) for item in items)
            return
        with ThreadPoolExecutor(self.count) as pool:
            yield from in_order(lambda item: pool.submit(function, item), items, self.count + 1)

    def require_visible(self, paths: Sequence[str]) -> None:
        """Threads see what the process sees."""


class Pool(ThreadPoolExecutor):
    """For many short rounds of tasks. With one thread, the caller does the work itself."""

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
    start: Callable[[T], "Future[R] | distributed.Future[R]"], items: Iterable[T], window: int
) -> Generator[R, None, None]:
    running: deque[Future[R] | distributed.Future[R]] = deque()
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
