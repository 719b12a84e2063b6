"""Several threads that sweep one problem together, each on its own stripes of every row.

For each row a member scores its stripes, posts those sums, and spins until it has the others'. All
then take the same step, and each updates its own part of the table. The sums are added in the order
of the stripes, so any number of members gives the same bits. That makes it safe to go by the clock,
and to use fewer threads while the cores are busy.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import CancelledError
from time import perf_counter, thread_time
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numba import types

from streamhik.runtime.compiler import aligned_zeros, inlined, load_acquire, store_release, u64
from streamhik.runtime.threads import Pool

R = TypeVar("R")

MOST_STALLS = 4  # after which a member asks the team to pause, and look at the clock
_SPINS = 100_000  # some tens of microseconds, from which a wait is a stall
_POST = 16  # numbers: two cache lines, since processors fetch them in pairs
_LEAST_STRIPES = 1024  # in all rows of a sweep; fewer are swept before a thread would wake
_WINDOW = 0.02  # seconds over which the cores are judged
_BUSY = 0.3  # of that time, in which a member had no core
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0  # seconds until all threads are tried again
_give_way: Any = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


class Teammate(NamedTuple):
    number: int
    sums: np.ndarray  # of each of its stripes
    posts: np.ndarray  # (2, members, _POST): a stamp and the sums, for even and for odd exchanges
    stop: np.ndarray  # not 0 once the work is abandoned

    @classmethod
    def alone(cls) -> "Teammate":
        return cls(0, np.empty(1), np.zeros((2, 1, _POST)), np.zeros(1))

    @property
    def team_size(self) -> int:
        return self.posts.shape[1]


class Team:
    """Leaving it as a context stops whatever its members are doing."""

    def __init__(self, pool: Pool | None = None) -> None:
        self.threads = 1  # that it may take, the caller's included
        self._pool = pool
        self._stop = np.zeros(1)
        self._own_posts = np.zeros((2, 1, _POST))
        # It starts alone, since loading the kernel would look like a busy core.
        self._most, self._retry, self._pause = 1, math.inf, _FIRST_PAUSE
        self._seconds = self._lost = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop[0] = 1

    def run(self, work: Callable[[Teammate], R], stripes: int, rows: int) -> R:
        """Have every member do the work, on so many rows. Returns the first one's result."""
        threads = self.threads if perf_counter() > self._retry else min(self.threads, self._most)
        each = -(-stripes // (threads if stripes * rows >= _LEAST_STRIPES else 1))
        if each == stripes:
            result = work(Teammate(0, np.empty(each), self._own_posts, self._stop))
            self._retry = self._retry if self._retry < math.inf else 0.0
        else:
            result = self._together(work, -(-stripes // each), each)
        if self._stop[0]:
            raise CancelledError
        return result

    def _together(self, work: Callable[[Teammate], R], size: int, each: int) -> R:
        assert self._pool
        posts = aligned_zeros((2, size, _POST), float)

        def take_part(number: int) -> tuple[R, float, float]:
            """Its result, its seconds, and those in which it had no core."""
            start, used = perf_counter(), thread_time()
            result = work(Teammate(number, aligned_zeros((each,), float), posts, self._stop))
            seconds = perf_counter() - start
            return result, seconds, seconds - (thread_time() - used)

        def or_stop(function: Callable[..., Any], *arguments: object) -> Any:
            try:
                return function(*arguments)
            except BaseException:
                self._stop[0] = 1  # or the others would wait for this member for ever
                raise

        others = [or_stop(self._pool.submit, or_stop, take_part, n) for n in range(1, size)]
        results, seconds, lost = zip(
            or_stop(take_part, 0), *(other.result() for other in others), strict=True
        )
        self._judge(size, max(seconds), max(lost))
        return results[0]

    def _judge(self, size: int, seconds: float, lost: float) -> None:
        """A member without a core holds up all the others, so halve a team that often has one."""
        self._seconds, self._lost = self._seconds + seconds, self._lost + lost
        if self._seconds < _WINDOW:
            return
        if self._lost > _BUSY * self._seconds:
            self._most, self._retry = size // 2, perf_counter() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        elif perf_counter() > self._retry:
            self._pause = _FIRST_PAUSE
        self._seconds = self._lost = 0.0


@inlined
def post(member: Teammate, exchange: int, tired: bool) -> None:
    """Show the others our sums. Exchanges count from 1, and a `tired` member ends the work."""
    own = member.posts[exchange & 1, member.number]
    for stripe in range(len(member.sums)):
        own[1 + stripe] = member.sums[stripe]
    store_release(own, u64(0), exchange + 0.5 * (tired or load_acquire(member.stop, u64(0)) != 0))


@inlined
def total(member: Teammate, exchange: int) -> tuple[float, bool, bool]:
    """The sum of all posts, whether the work ends with this row, and whether we stalled."""
    found, ends, spins = 0.0, False, 0
    for number in range(member.posts.shape[1]):
        theirs = member.posts[exchange & 1, number]
        while load_acquire(theirs, u64(0)) < exchange:
            spins += 1
            if spins > _SPINS:
                if load_acquire(member.stop, u64(0)) != 0:
                    return 0.0, True, True
                _give_way()
        ends |= theirs[0] > exchange
        for stripe in range(len(member.sums)):
            found += theirs[1 + stripe]
    return found, ends, spins > _SPINS
