"""One problem's rows on many workers. Each keeps its rows and alphas, and only tables travel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from streamhik.data.blocks import slices
from streamhik.features.cells import Extent
from streamhik.files.scratch import ScratchArray
from streamhik.runtime import progress
from streamhik.runtime.threads import Pool
from streamhik.runtime.worker_group import Lost, WorkerGroup
from streamhik.solvers.averaged_pass import AveragedPass, PassStart
from streamhik.solvers.checkpoint import Recut
from streamhik.solvers.held import HeldRows
from streamhik.solvers.problem import ProblemSpec
from streamhik.solvers.reads import ByProblem, Totals, read_frozen
from streamhik.solvers.sharding import Changes, Sharding
from streamhik.solvers.spaces import Space
from streamhik.training.placement.dealing import owners

if TYPE_CHECKING:
    from distributed import Future

R = TypeVar("R")
Sums = tuple[dict[int, Changes], dict[int, Totals]]  # over shards

FEWEST_MERGES, _MOST_MERGES = 4, 8  # in a pass
_MERGED_NNZ = 1 << 22  # a shard's between two, so that its sweep outlasts the scheduling
_FETCHED_ALPHAS = 1 << 19  # from all shards together


class Provider(Protocol):
    """The rows of one process."""

    rows: HeldRows
    read: AveragedPass  # the pass that is under way

    def hold(self, problems: int) -> None:
        """Make `rows`, with room for as many of the problems as fit."""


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
        self.extent = extent
        self.group = group
        self.shards = len(workers)
        # Few shards seldom correct the same error, so they can do with less traffic.
        paying = min(extent.nnz // self.shards // _MERGED_NNZ, self.shards)
        self.merges = min(max(paying, FEWEST_MERGES), _MOST_MERGES)
        self._workers = workers
        self._tables = tables
        self._runs = runs
        self._place = place
        self._losses: int | None = workers.losses  # when the alphas were last known

    @property
    def intact(self) -> bool:
        return self._losses == self._workers.losses

    def open(self, begun: dict[ProblemSpec, bool], C: float) -> dict[int, np.ndarray]:
        found = self._workers.each(_on_rows, lambda _: (HeldRows.open, begun, C), keep="open")
        self._losses = self._workers.losses  # what is begun will be summed again
        return {key: np.sum([each[key] for each in found], axis=0) for key in found[0]}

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
        count = self.extent.rows
        alphas = ScratchArray(np.float32, (count, self._tables), *self._place)
        for rows in slices(count):
            alphas[rows] = alphas_of(rows)
        for shard, runs in enumerate(self._runs):
            for run in runs:
                rows = slice(run.start * self.shards, min(run.stop * self.shards, count))
                own = alphas[rows][owners(rows, self.shards) == shard]
                self._workers.one(shard, _on_rows, HeldRows.set_alphas, key, run, own)

    def sum_alphas(self, space: Space, keys: list[int], bar: progress.Bar) -> dict[int, Totals]:
        while True:
            self._losses = self._workers.losses
            sums = [self._workers.start(n, _sum_alphas, space, keys) for n in range(self.shards)]
            if totals := self._outcome([self._workers.reduce(_add, sums)], bar):
                return _arrived(totals[1])

    def averaged_pass(
        self, space: Space, starts: dict[int, PassStart], seed: list[int], bar: progress.Bar
    ) -> tuple[ByProblem, dict[int, Totals]]:
        if not self.intact:
            return {}, {}
        workers = self._workers
        shards = range(self.shards)
        sent = workers.beside(0, tuple, [space, starts, self.shards, self.merges])
        parts = [workers.start(n, _begin, sent, [*seed, n]) for n in shards]
        steps = [workers.reduce(_add, parts)]
        for left in reversed(range(self.merges - 1)):
            parts = [workers.start(n, _go_on, steps[-1], not left, not n) for n in shards]
            steps.append(workers.reduce(_add, parts))
        steps[-1] = workers.start(0, _end, steps[-1])
        del sent, parts
        tables, averages, totals = self._outcome(steps, bar) or ({}, {}, {})
        for key in totals:
            starts[key].tables[:] = tables[key]
        return {key: np.array(each) for key, each in averages.items()}, _arrived(totals)

    def each(self, function: Callable[..., R], *arguments: object) -> list[R]:
        return self._workers.each(_on_rows, lambda _: (function, *arguments))

    def _parcels(self, runs: list[slice]) -> Iterator[list[slice]]:
        """Long rows make short runs, and a call for each would take longer than a pass."""
        rows = max(_FETCHED_ALPHAS // (self.shards * self._tables), 1)
        return (list(parcel) for _, parcel in groupby(runs, lambda run: run.start // rows))

    def _outcome(self, steps: list["Future"], bar: progress.Bar) -> Any:
        """Wait for each step, and let go of it. The last has the result, if no worker is lost."""
        rows = self.extent.rows // len(steps)
        try:
            while len(steps) > 1:
                self._workers.wait([steps.pop(0)], fetch=False)
                bar.advance(rows, rows)
            (result,) = self._workers.wait(steps)
        except Lost:
            steps.clear()
            self._workers.restore()
            self._losses = None
            return None
        bar.advance(rows, rows)
        return result


def _on_rows(shard: Provider, function: Callable[..., R], *arguments: object) -> R:
    return function(shard.rows, *arguments)


def _alphas(shard: Provider, key: int, runs: list[slice]) -> np.ndarray:
    return np.concatenate([shard.rows.column(key, run) for run in runs])


def _sum_alphas(shard: Provider, space: Space, keys: list[int]) -> Sums:
    with progress.stage("sums") as bar:
        return {}, _for_travel(read_frozen(shard.rows, space, dict.fromkeys(keys), bar))


def _begin(
    shard: Provider, sent: tuple[Space, dict[int, PassStart], int, int], seed: list[int]
) -> Sums:
    space, starts, shards, merges = sent
    own = {}
    for key, start in starts.items():
        scored = None if start.scored is None else np.require(start.scored, requirements="W")
        own[key] = start._replace(tables=start.tables.copy(), scored=scored)
    sharding = Sharding.of(space, shards, merges)
    shard.read = AveragedPass(shard.rows, space, sharding, own, seed, merges)
    return _sweep(shard), {}


def _go_on(shard: Provider, sums: Sums, is_last: bool, gives_tables: bool) -> Sums:
    _merge(shard, sums[0])
    changes = _sweep(shard)
    if not is_last:
        return changes, {}
    totals = shard.read.totals
    if not gives_tables:
        del shard.read
    return changes, _for_travel(totals)


def _end(shard: Provider, sums: Sums) -> tuple[ByProblem, ByProblem, dict[int, Totals]]:
    _merge(shard, sums[0])
    read = shard.read
    del shard.read
    return {key: start.tables for key, start in read.starts.items()}, read.averages, sums[1]


def _sweep(shard: Provider) -> dict[int, Changes]:
    """Sweep up to the next merge, and return what that changed."""
    read = shard.read
    with progress.stage("sweep") as bar, Pool(shard.rows.threads) as pool:
        list(read.sweeps(1, pool, bar))
    return {
        key: Changes.of(start.tables, read.copies[key][0]) for key, start in read.starts.items()
    }


def _merge(shard: Provider, changes: dict[int, Changes]) -> None:
    """Apply the changes of all shards, as if this one had made them."""
    for key, start in shard.read.starts.items():
        changes[key].apply(start.tables, shard.read.copies[key][0])
    with Pool(shard.rows.threads) as pool:
        shard.read.merge(pool)


def _for_travel(totals: dict[int, Totals]) -> dict[int, Totals]:
    for found in totals.values():
        found.sums = found.sums.astype(np.float32)  # which moves the dual by about 1e-7 of it
    return totals


def _arrived(totals: dict[int, Totals]) -> dict[int, Totals]:
    return {key: replace(each, sums=each.sums.astype(np.float64)) for key, each in totals.items()}


def _add(*parts: Sums) -> Sums:
    changes, totals = zip(*parts, strict=True)
    summed = {key: replace(first) for key, first in totals[0].items()}
    for part in totals[1:]:
        for key, found in part.items():
            summed[key].add(found)
    return {key: Changes.summed([part[key] for part in changes]) for key in changes[0]}, summed
