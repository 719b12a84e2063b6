"""The encoded rows of this process, and with them the state of each open problem."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamhik.features.cells import Rows
from streamhik.files.scratch import Array
from streamhik.options import Options
from streamhik.runtime.compiler import aligned_zeros
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import ONE_THREAD, Pool, Threads
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.losses import loss_of
from streamhik.solvers.methods.crammer_singer import CrammerSinger
from streamhik.solvers.methods.dual import Dual
from streamhik.solvers.problem import (
    ALPHA,
    COST,
    DIAGONAL,
    MARGIN,
    TARGET,
    ProblemSpec,
    measure_margins,
)
from streamhik.solvers.spaces import Space
from streamhik.solvers.streaming.pages import Pages
from streamhik.solvers.streaming.states import ScratchStates

_SHARED_NNZ = 1 << 14  # with fewer, a sweep is over before another thread has woken


class Fields(NamedTuple):
    """What a pass moves of the states that are on scratch disk."""

    read: slice = slice(None)
    written: slice = slice(COST)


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
        self.options = options
        self.threads = threads if pages.extent.nnz >= _SHARED_NNZ else ONE_THREAD
        self.method = CrammerSinger() if targets.joint else Dual(loss_of(options))
        self.states: dict[int, np.ndarray | ScratchStates] = {}
        # The tables that each problem goes on from, if any, and their space.
        self.centred: tuple[Callable[[int], np.ndarray], Space] | None = None
        self.held_out: Array | None = None  # the scores of rows that folds leave out

    def open(self, begun: dict[ProblemSpec, bool], C: float) -> dict[int, np.ndarray]:
        """Set the costs of these problems, and close all others. Those `begun` keep their alphas.

        A problem of cross-validation leaves its fold out. Returns the sum and count of its costs.
        """
        specs = {spec.key: spec for spec in begun}
        kept = {spec.key for spec in begun if begun[spec]}
        if self.states.keys() - kept:
            self.states = {key: state for key, state in self.states.items() if key in kept}
            return_freed_memory()
        targeted = self.targets.is_shifted or bool(self.centred)
        shape = (self.pages.extent.rows, self.targets.tables, TARGET + targeted)
        for key in specs.keys() - self.states.keys():
            resident = self.pages.memory_plan.states_resident
            self.states[key] = (
                aligned_zeros(shape, np.float32)
                if resident
                else ScratchStates(self.pages, *shape[1:], self.options.scratch)
            )
        totals, notes = {key: np.zeros(2) for key in specs}, self.annotations
        for run in self.pages.runs:
            labels, order = notes.labels(run), self.pages.order(run)
            for key, state in self.states.items():
                weights = notes.weights_of(run, specs[key].fold)
                part = state[run]
                for table in range(self.targets.tables):
                    costs = self.targets.costs(specs[key], table, C, labels) * weights
                    part[:, table, COST] = costs[order]
                totals[key] += np.abs(costs).sum(dtype=float), np.count_nonzero(costs)
                part[:, :, TARGET:] = 0
                if self.options.regression:
                    part[:, 0, TARGET] = (labels.codes - self.targets.mean)[order]
                    part[:, 0, MARGIN] = -part[:, 0, TARGET]  # under a table of zeros
                elif self.targets.odds is not None:
                    start = np.float32(self.targets.start(specs[key]))
                    part[:, 0, MARGIN] = np.where(part[:, 0, COST] < 0, -start, start)
                    part[:, 0, TARGET] = -part[:, 0, MARGIN]
                if key in kept:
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
            for block in self.read(list(centres), pool, fields=Fields(written=slice(None))):
                pool.run(partial(shift, block, key) for key in centres)

    def column(self, key: int, run: slice, field: int = ALPHA) -> np.ndarray:
        """One field of a run's rows, by row and table, in the order of the input."""
        part = self.states[key][run][:, :, field]
        values = np.empty(part.shape, np.float32)
        order = self.pages.order(run).astype(np.intp)
        for table in range(part.shape[1]):  # NumPy is much quicker with one index
            values[:, table][order] = part[:, table]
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
        self,
        keys: Sequence[int],
        pool: Pool,
        rng: np.random.Generator | None = None,
        fields: Fields = Fields(),  # noqa: B008
    ) -> Iterator[Batch]:
        """One pass. Rows in memory are one block."""
        if self.pages.resident:
            return iter([Batch(self.pages.resident, self.whole())])
        at_once = self.pages.memory_plan.readers
        rounds = self.rounds(keys, pool, self.pages.draw(rng, at_once), at_once, fields)
        return chain.from_iterable(rounds)

    def rounds(
        self,
        keys: Sequence[int],
        pool: Pool,
        drawn: Sequence[np.ndarray],
        at_once: int = 1,
        fields: Fields = Fields(),  # noqa: B008
    ) -> Iterator[list[Batch]]:
        """Yield so many blocks at a time. Meanwhile the last are stored, and the next are read."""
        # Buffers that came and went would pile up in the heaps of the threads.
        rooms = [self.pages.room_for(drawn) for _ in range(2 * at_once)]
        on_disk = {key: s for key in keys if isinstance(s := self.states[key], ScratchStates)}
        lent: dict[int, Batch] = {}

        def expect(number: int) -> None:
            if number < len(drawn):
                self.pages.expect(drawn[number])
                for states in on_disk.values():
                    states.expect(drawn[number])

        def exchange(number: int) -> None:
            """Read a block into the room of the one two rounds before it."""
            if (done := number - len(rooms)) in lent:
                for key, states in on_disk.items():
                    states.write(drawn[done], fields.written, lent[done].states[key])
                del lent[done]
            expect(number + len(rooms))
            if number < len(drawn):
                rows = self.pages.read(drawn[number], rooms[number % len(rooms)])
                read = {key: each.read(drawn[number], fields.read) for key, each in on_disk.items()}
                if read:
                    rows = rows._replace(numbers=np.arange(len(rows.starts), dtype=np.uint32))
                lent[number] = Batch(rows, read or self.whole())

        def start(first: int) -> list[Future[None]]:
            return [pool.start(partial(exchange, first + n)) for n in range(at_once)]

        for number in range(len(rooms)):
            expect(number)
        coming = start(0)
        for first in range(0, len(drawn) + at_once, at_once):
            for future in coming:
                future.result()
            coming = start(first + at_once)
            if first < len(drawn):
                yield [lent[first + n] for n in range(at_once)]
        for future in coming:
            future.result()
