"""All encoded rows, in pages from which each pass makes fresh blocks.

Files often come sorted by label, and coordinate descent does not converge on sorted blocks. So each
*run* of consecutive rows is shuffled and cut into pages, and a block draws from all runs evenly.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from streamhik.features.cells import HEADER, Extent, Rows, copy_row, find_rows, shuffle
from streamhik.files.scratch import DiskArray
from streamhik.runtime.compiler import compiled, prefetch, u64
from streamhik.runtime.memory import return_freed_memory
from streamhik.solvers.streaming.memory_plan import MemoryPlan

_GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly, however few they are
_PAGES_A_WRITE = 32
_TRIMMED_WORDS = 1 << 23


class Pages:
    def __init__(
        self,
        encoded: Iterable[np.ndarray],
        extent: Extent,
        memory_plan: MemoryPlan,
        scratch: str | None,
        seed: int,
    ) -> None:
        self.extent, self.memory_plan, self._seed = extent, memory_plan, seed
        shape = (extent.words,)
        self._words = (
            np.empty(shape, np.uint32)
            if memory_plan.resident
            else DiskArray(shape, np.uint32, scratch)
        )
        self._starts = np.empty(extent.rows * memory_plan.resident, np.int64)
        self.runs: list[slice] = []
        firsts, rows, words = [], 0, 0
        for run, starts in self._runs_of(encoded):
            self.runs.append(slice(rows, rows + len(starts)))
            firsts.append(self._write(run, starts, words))
            rows, words = rows + len(starts), words + len(run)
            if memory_plan.resident and words % _TRIMMED_WORDS < len(run):
                return_freed_memory()  # of the compact rows
        self._run_pages = [first.shape[1] for first in firsts]
        self._first_row, self._first_word = np.hstack([*firsts, [[rows], [words]]])
        self.resident: Rows | None = None
        if isinstance(self._words, np.ndarray):
            self.resident = Rows(self._words, self._starts, np.arange(rows, dtype=np.uint32))

    def order(self, run: slice) -> np.ndarray:
        """For each place in the run, which of its rows lies there."""
        order = np.arange(run.stop - run.start, dtype=np.uint32)
        # Rows that are only ever swept all together, in a new order each time, need no shuffle.
        if self.memory_plan.accelerated or not self.memory_plan.resident:
            shuffle(order, self._seed ^ run.start)
        return order

    def draw(self, rng: np.random.Generator | None, multiple: int = 1) -> list[np.ndarray]:
        """The pages of each block of a pass: at random, or without `rng` as they lie."""
        pages = np.arange(len(self._first_row) - 1)
        if rng and len(pages):
            offsets = (rng.random() + _GOLDEN * np.arange(len(self.runs))) % 1
            places = [
                (rng.permutation(n) + x) / n for n, x in zip(self._run_pages, offsets, strict=True)
            ]
            pages = np.argsort(np.concatenate(places))
        sizes = 4 * np.diff(self._first_word) + self.memory_plan.row_bytes * np.diff(
            self._first_row
        )
        count = max(-(-int(sizes.sum()) // (self.memory_plan.block_bytes * multiple)), 1) * multiple
        cuts = np.searchsorted(
            np.cumsum(sizes[pages]), sizes.sum() * np.arange(1, count) / count, "right"
        )
        return [np.sort(block) for block in np.split(pages, cuts)]

    def rows_in(self, pages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each page's first row, and how many it has."""
        return self._first_row[pages], self._first_row[pages + 1] - self._first_row[pages]

    def room_for(self, drawn: Iterable[np.ndarray]) -> np.ndarray:
        """A buffer that any of these blocks can be read into."""
        sizes = ((self._first_word[pages + 1] - self._first_word[pages]).sum() for pages in drawn)
        return np.empty(0 if self.resident else max(sizes, default=0), np.uint32)

    def read(self, pages: np.ndarray, room: np.ndarray) -> Rows:
        firsts, counts = self.rows_in(pages)
        before = (firsts - np.cumsum(counts) + counts).astype(np.uint32)
        numbers = np.repeat(before, counts) + np.arange(counts.sum(), dtype=np.uint32)
        if isinstance(self._words, np.ndarray):
            return Rows(self._words, self._starts[numbers], numbers)
        offsets = self._first_word[pages]
        words = self._words.gather(offsets, self._first_word[pages + 1] - offsets, room)
        starts = np.empty(len(numbers), np.int64)
        find_rows(words, len(words), starts)
        return Rows(words, starts, numbers)

    def _runs_of(self, encoded: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The words and starts of each run, which do not depend on how the rows came in batches."""
        room = min(
            self.memory_plan.run_bytes // 4 + HEADER + self.extent.longest, self.extent.words
        )
        words, starts = (
            np.empty(room, np.uint32),
            np.empty(self.memory_plan.run_rows, np.int64),
        )
        rows = used = 0
        for batch in encoded:
            while len(batch):
                count, size = find_rows(batch, room - used, starts[rows:])
                starts[rows : rows + count] += used
                words[used : used + size], batch = batch[:size], batch[size:]
                rows, used = rows + count, used + size
                if len(batch):
                    yield words[:used], starts[:rows]
                    rows = used = 0
        if rows:
            yield words[:used], starts[:rows]

    def _write(self, words: np.ndarray, starts: np.ndarray, at: int) -> np.ndarray:
        """Put the last run's rows in their order. Returns each page's first row and first word."""
        run = self.runs[-1]
        order = self.order(run)
        starts, sizes = starts[order], np.diff(starts, append=len(words))[order]
        ends = np.cumsum(np.concatenate([[at], sizes]))
        filled = 4 * (ends[:-1] - at) + self.memory_plan.row_bytes * np.arange(len(order))
        firsts = np.flatnonzero(np.diff(filled // self.memory_plan.page_bytes, prepend=-1))
        if isinstance(self._words, np.ndarray):
            self._starts[run] = ends[:-1]
            copy_rows(words, starts, self._words[at:])
        else:
            for a, b in pairwise([*firsts[::_PAGES_A_WRITE], len(order)]):
                out = np.empty(ends[b] - ends[a], np.uint32)
                copy_rows(words, starts[a:b], out)
                self._words[ends[a] : ends[b]] = out
        return np.array([run.start + firsts, ends[firsts]])


@compiled
def copy_rows(words: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    at = np.int64(0)  # a literal would have the helper compiled twice
    for i in range(len(starts)):
        coming = u64(starts[min(i + 8, len(starts) - 1)])
        for line in range(3):
            prefetch(words, coming + u64(16 * line))
        at += copy_row(words, starts[i], out, at)
