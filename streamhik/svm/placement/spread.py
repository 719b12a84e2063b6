"""One problem's rows on many workers. Each keeps its rows and alphas, and only tables travel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import add
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from streamhik.files.scratch import spillable
from streamhik.runtime import progress
from streamhik.runtime.compiler import aligned_zeros
from streamhik.runtime.crew import Crew, Lost
from streamhik.svm.encoding.annotations import slices
from streamhik.svm.placement.dealing import owners
from streamhik.svm.solvers.checkpoint import Recut
from streamhik.svm.solvers.held import HeldRows
from streamhik.svm.solvers.reads import AveragedPass, Start, Tables, Totals, read_frozen
from streamhik.svm.spaces import Space
from streamhik.svm.streaming.rows import Extent

if TYPE_CHECKING:
    from distributed import Future

R = TypeVar("R")
Ending = tuple[Tables, dict[int, Totals]]  # both are sums over shares

_MEANS = 4  # how often in a pass the shares take the mean of their tables
_FETCHED_ALPHAS = 1 << 19  # from all shares together


class Member(Protocol):
    """What each worker keeps."""

    rows: HeldRows
    read: AveragedPass  # the pass that is under way


class Spread:
    """The `Holder` of a crew of shares. The client sees one sum a pass, however many they are."""

    working_rows = 0.0

    def __init__(
        self,
        crew: Crew,
        extent: Extent,
        tables: int,
        group: int,
        runs: Sequence[list[slice]],
        place: tuple[int, str | None],
    ) -> None:
        """`place` is how many bytes of alphas may wait in memory, and the folder for more."""
        self._crew, self._tables, self._runs, self._place = crew, tables, runs, place
        self.extent, self.group, self.shares = extent, group, len(crew)
        self._losses = crew.losses

    def open(self, begun: dict[int, bool], C: float) -> dict[int, np.ndarray]:
        found = self._crew.each(_on_rows, lambda _: (HeldRows.open, begun, C), keep="open")
        self._losses = self._crew.losses  # what is begun will be summed again
        return {key: np.sum([each[key] for each in found], axis=0) for key in begun}

    def alphas(self, key: int) -> Iterator[np.ndarray]:
        own = [
            Recut(map(partial(self._crew.one, n, _alphas, key), self._parcels(runs)))
            for n, runs in enumerate(self._runs)
        ]
        for rows in slices(self.extent.rows, 1 << 18):
            owner = owners(rows, self.shares)
            alphas = np.empty((len(owner), self._tables), np.float32)
            for share in np.unique(owner):
                chosen = np.flatnonzero(owner == share)
                alphas[chosen] = own[share](slice(0, len(chosen)))
            yield alphas

    def set_alphas(self, key: int, alphas_of: Callable[[slice], np.ndarray]) -> None:
        count, shape = self.extent.rows, (self.extent.rows, self._tables)
        alphas = spillable(shape, np.float32, *self._place)
        for rows in slices(count):
            alphas[rows] = alphas_of(rows)
        for share, runs in enumerate(self._runs):
            for run in runs:
                rows = slice(run.start * self.shares, min(run.stop * self.shares, count))
                own = alphas[rows][owners(rows, self.shares) == share]
                self._crew.one(share, _on_rows, HeldRows.set_alphas, key, run, own)

    def sum_alphas(self, space: Space, keys: list[int], bar: progress.Bar) -> dict[int, Totals]:
        self._losses = self._crew.losses
        sums = [self._crew.start(share, _sum_alphas, space, keys) for share in range(self.shares)]
        return self._outcome([self._crew.reduce(_add, sums)], bar)[1]

    def averaged_pass(
        self, space: Space, starts: dict[int, Start], seed: list[int], bar: progress.Bar
    ) -> dict[int, Totals]:
        self._require_intact()
        crew, shares = self._crew, range(self.shares)
        sent = crew.beside(0, dict, starts)
        steps = [
            crew.reduce(_add, [crew.start(n, _begin, space, sent, [*seed, n]) for n in shares])
        ]
        for left in reversed(range(_MEANS - 1)):
            parts = [crew.start(n, _go_on, steps[-1], self.shares, not left) for n in shares]
            steps.append(crew.reduce(_add, parts))
        del sent, parts
        tables, totals = self._outcome(steps, bar)
        for key, start in starts.items():
            np.divide(tables[key], self.shares, out=start.tables)
            totals[key].average = totals[key].average / np.float32(self.shares)
        return totals

    def each(self, function: Callable[..., R], *arguments: object) -> list[R]:
        results = self._crew.each(_on_rows, lambda _: (function, *arguments))
        self._require_intact()
        return results

    def _parcels(self, runs: list[slice]) -> Iterator[list[slice]]:
        """Long rows make short runs, and a call for each would take longer than a pass."""
        rows = max(_FETCHED_ALPHAS // (self.shares * self._tables), 1)
        return (list(parcel) for _, parcel in groupby(runs, lambda run: run.start // rows))

    def _require_intact(self) -> None:
        if self._crew.losses != self._losses:
            raise Lost

    def _outcome(self, steps: list["Future"], bar: progress.Bar) -> Ending:
        """Wait for each step, and let go of it. The last has the result."""
        rows = self.extent.rows // len(steps)
        try:
            while len(steps) > 1:
                self._crew.wait([steps.pop(0)], fetch=False)
                bar.advance(rows, rows)
            ((tables, totals),) = self._crew.wait(steps)
        except Lost:
            steps.clear()
            self._crew.restore()
            raise
        bar.advance(rows, rows)
        for found in totals.values():
            found.sums = found.sums.astype(np.float64)
        return tables, totals


def _on_rows(share: Member, function: Callable[..., R], *arguments: object) -> R:
    return function(share.rows, *arguments)


def _alphas(share: Member, key: int, runs: list[slice]) -> np.ndarray:
    return np.concatenate([share.rows.column(key, run) for run in runs])


def _sum_alphas(share: Member, space: Space, keys: list[int]) -> Ending:
    with progress.stage("sums") as bar:
        return {}, _for_travel(read_frozen(share.rows, space, dict.fromkeys(keys), bar))


def _begin(share: Member, space: Space, starts: dict[int, Start], seed: list[int]) -> Ending:
    own = {}
    for key, start in starts.items():
        tables = aligned_zeros(start.tables.shape, np.float32)
        tables[:] = start.tables
        scored = None if start.scored is None else np.require(start.scored, requirements="W")
        own[key] = start._replace(tables=tables, scored=scored)
    share.read = AveragedPass(share.rows, space, own, seed, _MEANS)
    return _run(share)


def _go_on(share: Member, summed: Ending, shares: int, last: bool) -> Ending:
    for key, own in share.read.tables.items():
        np.divide(summed[0][key], shares, out=own)
    tables, totals = _run(share)[0], share.read.totals
    if not last:
        return tables, {}
    del share.read
    return tables, _for_travel(totals)


def _run(share: Member) -> Ending:
    with progress.stage("sweep") as bar:
        share.read.run(bar)
    return share.read.tables, {}


def _for_travel(totals: dict[int, Totals]) -> dict[int, Totals]:
    for found in totals.values():
        found.sums = found.sums.astype(np.float32)  # which moves the dual by about 1e-7 of it
    return totals


def _add(*endings: Ending) -> Ending:
    tables, totals = zip(*endings, strict=True)

    def added(parts: list[Totals]) -> Totals:
        return Totals(
            *(
                reduce(add, values)
                for values in zip(*(vars(part).values() for part in parts), strict=True)
            )
        )

    return (
        {key: reduce(add, (each[key] for each in tables)) for key in tables[0]},
        {key: added([each[key] for each in totals]) for key in totals[0]},
    )
