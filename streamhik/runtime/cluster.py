"""An ordered map on the workers of a Dask cluster."""

import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import streamhik
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import reusing_freed_memory
from streamhik.runtime.threads import Threads, in_order, one_blas_thread

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
R = TypeVar("R")

_WORKER_WAIT_SECONDS = 60
_notes: dict[object, str] = {}  # on a worker, by running task


class Lost(Exception):
    """A worker left, with whatever it held that cannot simply be computed again."""


@dataclass(frozen=True)
class Cluster:
    client: "Client"
    local: Threads  # for the work that stays on the client

    def slots(self) -> list[str]:
        """The workers' addresses, each once for every task that it can run at a time."""
        workers = self.client.sync(self.client.scheduler.identity)["workers"]
        return [
            address
            for address, worker in workers.items()
            if worker["status"] != "closing_gracefully"  # retiring, so it starts no task
            for _ in range(worker["nthreads"])
        ]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """Yield `function(item)` in order. `function` is sent once, and a task may run twice."""
        self.check_workers()
        shared, slots = self.send(function), self.slots()
        given: dict[str, list[Future]] = {worker: [] for worker in slots}

        def start(item: T) -> "Future":
            # To the least busy worker, since Dask would keep all tasks where the function is.
            for futures in given.values():
                futures[:] = [future for future in futures if not future.done()]
            worker = min(given, key=lambda each: len(given[each]) / slots.count(each))
            given[worker].append(self.submit(shared, item, on=worker))
            return given[worker][-1]

        yield from in_order(start, items, 4 * len(slots))

    def submit(
        self, function: object, *arguments: object, on: str | None = None, pinned: bool = False
    ) -> "Future":
        """Start `function(*arguments)`, `on` that worker if it is `pinned` or free."""
        place = {"workers": [on], "allow_other_workers": not pinned} if on else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(_run, function, *arguments, pure=False, **place)

    def send(self, value: object) -> "Future":
        """Send `value` to the cluster once. Unlike scattered data, it outlives any worker."""
        return self.submit(lambda: value)

    def latest_note(self, futures: list["Future"]) -> str:
        """What one of these tasks last said of its progress."""
        keys = [future.key for future in futures if not future.done()]
        notes = self.client.run(_note_of, keys, on_error="ignore")
        return max(notes.values(), default="")

    def require_visible(self, paths: Sequence[str]) -> None:
        """Refuse paths or URLs that some worker cannot see."""
        self.check_workers()
        for worker, path in self.client.run(_first_unseen, paths, on_error="ignore").items():
            if path is not None:
                raise StreamhikError(f"worker {worker} cannot see {path}; put it on shared storage")

    def check_workers(self) -> None:
        """Refuse a cluster that has no worker, or one without this version of streamhik."""

        def version() -> str | None:  # nested, so it is pickled by value and runs on any worker
            try:
                return __import__("streamhik").__version__
            except ImportError:
                return None

        # An adaptive cluster starts workers only for a task that waits, perhaps in a long queue.
        demand = None if self.slots() else self.client.submit(int, pure=False)
        adaptive = getattr(self.client.cluster, "_adaptive", None)
        try:
            self.client.wait_for_workers(1, timeout=None if adaptive else _WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise StreamhikError(
                f"no worker joined the cluster in {_WORKER_WAIT_SECONDS} s"
            ) from None
        finally:
            del demand
        for worker, found in self.client.run(version, on_error="ignore").items():
            if found != streamhik.__version__:
                has = f"streamhik {found}" if found else "no streamhik"
                raise StreamhikError(
                    f"worker {worker} has {has}; install version {streamhik.__version__} on it"
                )


def _first_unseen(paths: Sequence[str]) -> str | None:
    import fsspec

    for url in paths:
        try:
            filesystem, path = fsspec.url_to_fs(url)
            filesystem.info(path)
        except Exception:  # no such file, no credentials, no s3fs: the worker cannot read it
            return url
    return None


def _note_of(keys: list[object]) -> str:
    return max((_notes.get(key, "") for key in keys), default="")


def _run(function: Callable[..., R], *arguments: object) -> R:
    """Dask cannot interrupt a task, so a long one looks for its cancellation as it advances."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    has_outcome = False  # such as a gap, which says more than how far a later stage is

    class Watch(progress.Bar):
        def __init__(self, name: str, total: int | None) -> None:
            self._name, self._total, self._done = name, total, 0

        def advance(self, size: int, rows: int = 0) -> None:
            if task.state == "cancelled":
                raise StreamhikError("the task was cancelled")
            self._done += size
            if self._total and not has_outcome:
                _notes[task.key] = f"{self._name}, {min(self._done / self._total, 1):.0%}"

        def note(self, text: str) -> None:
            nonlocal has_outcome
            has_outcome = True
            _notes[task.key] = f"{self._name}, {text}"

    try:
        with (
            reusing_freed_memory(),
            one_blas_thread(),  # which only a nanny would have seen to
            progress.shown_by(lambda name, total: nullcontext(Watch(name, total))),
        ):
            return function(*arguments)
    finally:
        _notes.pop(task.key, None)
