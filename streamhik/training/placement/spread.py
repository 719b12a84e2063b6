"""One problem's rows on many workers. Each keeps its rows and alphas, and only tables travel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import add
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from streamhik.features.cells import Extent
from streamhik.files.scratch import ScratchArray
from streamhik.runtime import progress
from streamhik.runtime.compiler import aligned_zeros
from streamhik.runtime.worker_group import Lost, WorkerGroup
from streamhik.solvers.checkpoint import Recut
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import slices
from streamhik.solvers.reads import AveragedPass, Start, Tables, Totals, read_frozen
from streamhik.solvers.spaces import Space
from streamhik.training.placement.dealing import owners

if TYPE_CHECKING:
    from distributed import Future

R = TypeVar("R")
Ending = tuple[Tables, dict[int, Totals]]  # both are sums over shards

_MEANS = 4  # how often in a pass the shards take the mean of their tables
_FETCHED_ALPHAS = 1 << 19  # from all shards together


class Member(Protocol):
    """What each worker keeps."""

    rows: HeldRows
    read: AveragedPass  # the pass that is under way


class Spread:
    """The `RowSet` of a group of shards. The client sees one sum a pass, however many they are."""

    working_rows = 0.0

    def __init__(
        self,
        workers: WorkerGroup,
        extent: Extent,
        tables: int,
        group: int,
        runs: Sequence[list[slice]],
        place: tuple[int, str | None],
    ) -> None:
        """`place` is how many bytes of alphas may wait in memory, and the folder for more."""
        self._workers, self._tables, self._runs, self._place = workers, tables, runs, place
        self.extent, self.group, self.shards = extent, group, len(workers)
        self._losses = workers.losses

    def open(self, begun: dict[int, bool], C: float) -> dict[int, np.ndarray]:
        found = self._workers.each(_on_rows, lambda _: (HeldRows.open, begun, C), keep="open")
        self._losses = self._workers.losses  # what is begun will be summed again
        return {key: np.sum([each[key] for each in found], axis=0) for key in begun}

    def alphas(self, key: int) -> Iterator[np.ndarray]:
        own = [
            Recut(map(partial(self._workers.one, n, _alphas, key), self._parcels(runs)))
            for n, runs in enumerate(self._runs)
        ]
        for rows in slices(self.extent.rows, 1 << 18):
            owner = owners(rows, self.shards)
            alphas = np.empty((len(owner), self._tables), np.float32)
            for shard in np.unique(owner):
                chosen = np.flatnonzero(owner == shard)
                alphas[chosen] = own[shard](slice(0, len(chosen)))
            yield alphas

    def set_alphas(self, key: int, alphas_of: Callable[[slice], np.ndarray]) -> None:
        count, shape = self.extent.rows, (self.extent.rows, self._tables)
        alphas = ScratchArray(np.float32, shape, *self._place)
        for rows in slices(count):
            alphas[rows] = alphas_of(rows)
        for shard, runs in enumerate(self._runs):
            for run in runs:
                rows = slice(run.start * self.shards, min(run.stop * self.shards, count))
                own = alphas[rows][owners(rows, self.shards) == shard]
                self._workers.one(shard, _on_rows, HeldRows.set_alphas, key, run, own)

    def sum_alphas(self, space: Space, keys: list[int], bar: progress.Bar) -> dict[int, Totals]:
        self._losses = self._workers.losses
        sums = [
            self._workers.start(shard, _sum_alphas, space, keys) for shard in range(self.shards)
        ]
        return self._outcome([self._workers.reduce(_add, sums)], bar)[1]

    def averaged_pass(
        self, space: Space, starts: dict[int, Start], seed: list[int], bar: progress.Bar
    ) -> dict[int, Totals]:
        self._require_intact()
        workers, shards = self._workers, range(self.shards)
        sent = workers.beside(0, dict, starts)
        steps = [
            workers.reduce(
                _add, [workers.start(n, _begin, space, sent, [*seed, n]) for n in shards]
            )
        ]
        for left in reversed(range(_MEANS - 1)):
            parts = [workers.start(n, _go_on, steps[-1], self.shards, not left) for n in shards]
            steps.append(workers.reduce(_add, parts))
        del sent, parts
        tables, totals = self._outcome(steps, bar)
        for key, start in starts.items():
            np.divide(tables[key], self.shards, out=start.tables)
            totals[key].average = totals[key].average / np.float32(self.shards)
        return totals

    def each(self, function: Callable[..., R], *arguments: object) -> list[R]:
        results = self._workers.each(_on_rows, lambda _: (function, *arguments))
        self._require_intact()
        return results

    def _parcels(self, runs: list[slice]) -> Iterator[list[slice]]:
        """Long rows make short runs, and a call for each would take longer than a pass."""
        rows = max(_FETCHED_ALPHAS // (self.shards * self._tables), 1)
        return (list(parcel) for _, parcel in groupby(runs, lambda run: run.start // rows))

    def _require_intact(self) -> None:
        if self._workers.losses != self._losses:
            raise Lost

    def _outcome(self, steps: list["Future"], bar: progress.Bar) -> Ending:
        """Wait for each step, and let go of it. The last has the result."""
        rows = self.extent.rows // len(steps)
        try:
            while len(steps) > 1:
                self._workers.wait([steps.pop(0)], fetch=False)
                bar.advance(rows, rows)
            ((tables, totals),) = self._workers.wait(steps)
        except Lost:
            steps.clear()
            self._workers.restore()
            raise
        bar.advance(rows, rows)
        for found in totals.values():
            found.sums = found.sums.astype(np.float64)
        return tables, totals


def _on_rows(shard: Member, function: Callable[..., R], *arguments: object) -> R:
    return function(shard.rows, *arguments)


def _alphas(shard: Member, key: int, runs: list[slice]) -> np.ndarray:
    return np.concatenate([shard.rows.column(key, run) for run in runs])


def _sum_alphas(shard: Member, space: Space, keys: list[int]) -> Ending:
    with progress.stage("sums") as bar:
        return {}, _for_travel(read_frozen(shard.rows, space, dict.fromkeys(keys), bar))


def _begin(shard: Member, space: Space, starts: dict[int, Start], seed: list[int]) -> Ending:
    own = {}
    for key, start in starts.items():
        tables = aligned_zeros(start.tables.shape, np.float32)
        tables[:] = start.tables
        scored = None if start.scored is None else np.require(start.scored, requirements="W")
        own[key] = start._replace(tables=tables, scored=scored)
    shard.read = AveragedPass(shard.rows, space, own, seed, _MEANS)
    return _run(shard)


def _go_on(shard: Member, summed: Ending, shards: int, last: bool) -> Ending:
    for key, own in shard.read.tables.items():
        np.divide(summed[0][key], shards, out=own)
    tables, totals = _run(shard)[0], shard.read.totals
    if not last:
        return tables, {}
    del shard.read
    return tables, _for_travel(totals)


def _run(shard: Member) -> Ending:
    with progress.stage("sweep") as bar:
        shard.read.run(bar)
    return shard.read.tables, {}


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
