"""Objects that stay on Dask workers from call to call, or one that stays in this process."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from streamhik.runtime.cluster import Cluster, Lost
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.progress import Bar, stage

if TYPE_CHECKING:
    from distributed import Future

R = TypeVar("R")
Arguments = Callable[[int], tuple[object, ...]]  # for the member of that number

_FAN_IN = 4
_WATCH_SECONDS = 0.5
_LOSSES_A_MEMBER = 3


class LocalGroup:
    def __init__(self, member: Any) -> None:
        self.member = member

    def __len__(self) -> int:
        return 1

    def stage(self, name: str, total: int | None = None) -> nullcontext[Bar]:
        """A member in this process shows its own stages."""
        return nullcontext(Bar())

    def each(self, method: Callable[..., R], arguments: Arguments, keep: object = None) -> list[R]:
        return [method(self.member, *arguments(0))]

    def one(self, number: int, method: Callable[..., R], *arguments: object) -> R:
        return method(self.member, *arguments)

    def close(self) -> None:
        del self.member


class WorkerGroup:
    """A member lives on one worker. If that leaves, it is made again from the kept calls.

    Every task is pinned. Dask would otherwise repeat calls that have changed a member.
    """

    def __init__(
        self, cluster: Cluster, make: Callable[..., object], arguments: Arguments, count: int
    ) -> None:
        self._cluster = cluster
        self._make = make
        self._arguments = arguments
        self._homes = [""] * count
        self._members: dict[int, Future] = {}
        self._tokens: dict[int, str] = {}
        self._emptied: set[int] = set()  # members that are lost though their address is not
        self._kept: dict[object, Callable[[Sequence[int]], object]] = {}
        self._started: WeakSet[Future] = WeakSet()
        self.losses = 0  # of workers
        self._bar = Bar()
        self.restore()

    def __len__(self) -> int:
        return len(self._homes)

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Bar]:
        """Show a stage whose bar follows a member's progress while we wait for it."""
        with stage(name, total) as self._bar:
            yield self._bar
            self._bar.note("")
        self._bar = Bar()

    def each(self, method: Callable[..., R], arguments: Arguments, keep: object = None) -> list[R]:
        """Call every member. `keep` names the call, in place of an earlier one of that name."""
        results = self._ask(range(len(self)), method, arguments)
        if keep is not None:
            self._kept[keep] = lambda some: self.wait(
                [self.start(n, method, *arguments(n)) for n in some]
            )
        return results

    def prepare(self, name: str, step: Callable[[Sequence[int]], object]) -> None:
        """Do `step` for the numbers of all members, and keep it for those that are made again."""
        while True:
            try:
                step(range(len(self)))
                break
            except Lost:
                self.restore()
        self._kept[name] = step

    def one(self, number: int, method: Callable[..., R], *arguments: object) -> R:
        return self._ask([number], method, lambda _: arguments)[0]

    def start(self, number: int, method: Callable[..., object], *arguments: object) -> "Future":
        """Begin a call. Arguments may be futures, which go from worker to worker."""
        from streamhik.runtime.member import Member

        member = self._members[number]
        return self.beside(number, Member.call, member, self._tokens[number], method, *arguments)

    def beside(self, number: int, function: Callable[..., object], *arguments: object) -> "Future":
        """Begin a task on a member's worker."""
        future = self._cluster.submit(function, *arguments, on=self._homes[number], pinned=True)
        self._started.add(future)
        return future

    def reduce(self, merge: Callable[..., object], futures: list["Future"]) -> "Future":
        """Merge a result of each member on the workers, in a fixed tree."""
        step = 1
        while len(futures) > 1:
            starts = range(0, len(futures), _FAN_IN)
            futures = [self.beside(i * step, merge, *futures[i : i + _FAN_IN]) for i in starts]
            step *= _FAN_IN
        return futures[0]

    def wait(self, futures: list["Future"], fetch: bool = True) -> list[Any]:
        """The results. Raises `Lost` if a member's worker dies, retires or restarts first."""
        from distributed import wait

        while True:
            with suppress(TimeoutError):
                wait(futures, timeout=_WATCH_SECONDS)
                self._require_members(futures)
                return [
                    f.result(_WATCH_SECONDS) for f in futures if fetch or f.status != "finished"
                ]
            self._require_members(futures)
            if not set(self._homes) <= set(self._cluster.slots()):
                raise Lost
            self._bar.note(self._cluster.latest_note(futures))

    def restore(self) -> None:
        """Make the members that are lost, each on the least busy worker."""
        from streamhik.runtime.member import Member

        unready: set[int] = set()
        while True:
            unready |= self._rehouse()
            numbers = sorted(unready)
            for n in numbers:
                self._members[n] = self.beside(n, Member, self._make, *self._arguments(n))
            with suppress(Lost):
                asked = [self.beside(n, getattr, self._members[n], "token") for n in numbers]
                self._tokens.update(zip(numbers, self.wait(asked), strict=True))
                for step in self._kept.values():
                    step(numbers)
                return

    def close(self) -> None:
        """Dask stops a task that nobody wants. Cancelling a whole graph can cost the connection."""
        for future in list(self._started):
            future.release()

    def _ask(
        self, numbers: Sequence[int], method: Callable[..., R], arguments: Arguments
    ) -> list[R]:
        asked: dict[int, tuple[Future, Future]] = {}
        while True:
            for n in numbers:
                if n not in asked or asked[n][0] is not self._members[n]:
                    asked[n] = self._members[n], self.start(n, method, *arguments(n))
            try:
                return self.wait([call for _, call in asked.values()])
            except Lost:
                self.restore()

    def _require_members(self, futures: list["Future"]) -> None:
        """A worker that restarts may keep its address, so only a call finds its members gone."""
        errors = [future.exception() for future in futures if future.status == "error"]
        if tokens := {error.args[0] for error in errors if isinstance(error, Lost)}:
            self._emptied |= {n for n, token in self._tokens.items() if token in tokens}
            raise Lost

    def _rehouse(self) -> set[int]:
        """Choose a worker for each member that needs one, and return their numbers."""
        self._cluster.check_workers()
        while not (workers := self._cluster.slots()):  # the last has just left
            self._cluster.check_workers()
        lost = self._emptied | {n for n, home in enumerate(self._homes) if home not in workers}
        self._emptied = set()
        self.losses += len({self._homes[n] for n in lost} - {""})
        if self.losses > _LOSSES_A_MEMBER * len(self):
            raise StreamhikError(
                "the job lost worker after worker; give them more memory or a longer lifetime"
            )
        load = Counter(dict.fromkeys(sorted(workers), 0))
        load.update(home for n, home in enumerate(self._homes) if n not in lost)
        for n in sorted(lost):
            self._homes[n] = min(load, key=load.__getitem__)
            load[self._homes[n]] += 1
        return lost
