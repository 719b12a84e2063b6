"""The encoded rows of this process, and with them the state of each open problem."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows
from streamhik.files.scratch import Array, ScratchArray
from streamhik.options import Options
from streamhik.runtime.compiler import aligned_zeros
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Pool, Threads
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.losses import loss_of
from streamhik.solvers.methods.crammer_singer import CrammerSinger
from streamhik.solvers.methods.dual import Dual
from streamhik.solvers.problem import ALPHA, COST, DIAGONAL, MARGIN, TARGET, measure_margins
from streamhik.solvers.spaces import Space
from streamhik.solvers.streaming.pages import Pages


class Batch(NamedTuple):
    rows: Rows
    states: dict[int, np.ndarray]  # by problem; the rows' numbers index them


class HeldRows:
    def __init__(
        self,
        pages: Pages,
        annotations: Annotations,
        targets: Targets,
        options: Options,
        threads: Threads,
    ) -> None:
        self.pages, self.annotations, self.targets = pages, annotations, targets
        self.options, self.threads = options, threads
        self.method = CrammerSinger() if targets.joint else Dual(loss_of(options))
        self.states: dict[int, Array] = {}
        # The tables that each problem goes on from, if any, and their space.
        self.centred: tuple[Callable[[int], np.ndarray], Space] | None = None
        self.held_out: Array | None = None  # cross-validation's scores,
        self.scored: set[tuple[int, int]] = set()  # and the problems and Cs that they are of

    def open(self, begun: dict[int, bool], C: float) -> dict[int, np.ndarray]:
        """Set the costs of these problems, and close all others. Those `begun` keep their alphas.

        A problem of cross-validation leaves its fold out. Returns the sum and count of its costs.
        """
        self.states = {key: state for key, state in self.states.items() if begun.get(key)}
        return_freed_memory()
        targeted = self.targets.is_shifted or bool(self.centred)
        shape = (self.pages.extent.rows, self.targets.tables, TARGET + targeted)
        for key in begun.keys() - self.states.keys():
            resident = self.pages.memory_plan.states_resident
            self.states[key] = (
                aligned_zeros(shape, np.float32)
                if resident
                else ScratchArray(np.float32, shape, -1, self.options.scratch)
            )
        totals, notes = {key: np.zeros(2) for key in begun}, self.annotations
        for run in self.pages.runs:
            labels, order = notes.labels(run), self.pages.order(run)
            for key, state in self.states.items():
                weights = notes.weights_of(run, key // self.targets.problems)
                part = state[run]
                for table in range(self.targets.tables):
                    costs = self.targets.costs(key, table, C, labels) * weights
                    part[:, table, COST] = costs[order]
                totals[key] += np.abs(costs).sum(dtype=float), np.count_nonzero(costs)
                part[:, :, TARGET:] = 0
                if self.options.regression:
                    part[:, 0, TARGET] = (labels.codes - self.targets.mean)[order]
                    part[:, 0, MARGIN] = -part[:, 0, TARGET]  # under a table of zeros
                elif self.targets.odds is not None:
                    start = np.float32(self.targets.start(key))
                    part[:, 0, MARGIN] = np.where(part[:, 0, COST] < 0, -start, start)
                    part[:, 0, TARGET] = -part[:, 0, MARGIN]
                if begun[key]:
                    part[:, :, DIAGONAL] = 0  # the kernel may have changed too
                    self.method.make_feasible(part)
                state[run] = part
        if self.centred:
            self._centre(*self.centred)
        return totals

    def _centre(self, tables_of: Callable[[int], np.ndarray], space: Space) -> None:
        """Take what the centre scores off each row's target, so that only the change is learned."""
        centres = {key: tables_of(key) for key in self.states}

        def shift(block: Batch, key: int) -> None:
            states, numbers = block.states[key], block.rows.numbers
            measure_margins(block.rows, states, centres[key], space.kernel)
            states[numbers, :, TARGET] = -states[numbers, :, MARGIN]

        with Pool(self.threads) as pool:
            for block in self.read(list(centres), pool):
                pool.run(partial(shift, block, key) for key in centres)

    def column(self, key: int, run: slice, field: int | slice = ALPHA) -> np.ndarray:
        """One field of a run's rows, by row and table, in the order of the input."""
        part = self.states[key][run][:, :, field]
        values = np.empty(part.shape, np.float32)
        values[self.pages.order(run)] = part
        return values

    def set_alphas(self, key: int, run: slice, alphas: np.ndarray) -> None:
        part = self.states[key][run]
        part[:, :, ALPHA] = alphas[self.pages.order(run)]
        self.method.make_feasible(part)
        self.states[key][run] = part

    def forget_diagonals(self, key: int) -> None:
        for run in self.pages.runs:
            part = self.states[key][run]
            part[:, :, DIAGONAL] = 0
            self.states[key][run] = part

    def whole(self) -> dict[int, np.ndarray]:
        """The states that are in memory."""
        return {key: state for key, state in self.states.items() if isinstance(state, np.ndarray)}

    def read(
        self, keys: Sequence[int], pool: Pool, rng: np.random.Generator | None = None
    ) -> Iterator[Batch]:
        """One pass. Rows in memory are one block."""
        if self.pages.resident:
            return iter([Batch(self.pages.resident, self.whole())])
        return (block for (block,) in self.rounds(keys, pool, self.pages.draw(rng)))

    def rounds(
        self, keys: Sequence[int], pool: Pool, drawn: Sequence[np.ndarray], shards: int = 1
    ) -> Iterator[list[Batch]]:
        """A block for each shard at a time. Meanwhile the last are stored and the next are read."""
        # Buffers that came and went would pile up in the heaps of the threads.
        rooms = [self.pages.room_for(drawn) for _ in range(2 * shards)]
        lent: dict[int, Batch] = {}

        def exchange(number: int) -> None:
            """Read a block into the room of the one two rounds before it."""
            if (done := number - len(rooms)) in lent:
                self._store(drawn[done], lent.pop(done))
            if number < len(drawn):
                lent[number] = self._load(keys, drawn[number], rooms[number % len(rooms)])

        def start(first: int) -> list[Future[None]]:
            return [pool.start(partial(exchange, first + shard)) for shard in range(shards)]

        coming = start(0)
        for first in range(0, len(drawn) + shards, shards):
            for future in coming:
                future.result()
            coming = start(first + shards)
            if first < len(drawn):
                yield [lent[first + shard] for shard in range(shards)]
        for future in coming:
            future.result()

    def _load(self, keys: Sequence[int], pages: np.ndarray, room: np.ndarray) -> Batch:
        rows = self.pages.read(pages, room)
        if self.pages.memory_plan.states_resident:
            return Batch(rows, self.whole())
        spans = self.pages.rows_in(pages)
        states = {key: state.gather(*spans) for key, state in self._on_disk() if key in keys}
        return Batch(rows._replace(numbers=np.arange(len(rows.starts), dtype=np.uint32)), states)

    def _store(self, pages: np.ndarray, block: Batch) -> None:
        for key, state in self._on_disk():
            if key in block.states:
                state.scatter(*self.pages.rows_in(pages), block.states[key])

    def _on_disk(self) -> list[tuple[int, ScratchArray]]:
        return [
            (key, state) for key, state in self.states.items() if isinstance(state, ScratchArray)
        ]
