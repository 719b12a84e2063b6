"""All encoded rows, in pages from which each pass makes fresh blocks.

Files often come sorted by label, and coordinate descent does not converge on sorted blocks. So each
*run* of consecutive rows is shuffled and cut into pages, and a block draws from all runs evenly.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamhik.features.cells import (
    HEADER,
    ROW_BYTES,
    Extent,
    Packing,
    Rows,
    copy_row,
    find_rows,
    shuffle,
)
from streamhik.features.packing import SLACK, as_plain, count_cells
from streamhik.files.scratch import ScratchArray
from streamhik.runtime.compiler import compiled, prefetch, u64
from streamhik.solvers.streaming.memory_plan import STATE_BYTES, MemoryPlan, Paging

_GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly, however few they are
_PAGES_A_WRITE = 32


class Pages:
    """Rows are appended, then it is closed, and then `settle` says where they stay."""

    memory_plan: MemoryPlan

    def __init__(self, paging: Paging, packing: Packing, scratch: str | None, seed: int) -> None:
        self._paging, self.packing, self._seed = paging, packing, seed
        self._words = ScratchArray(np.uint32, limit=paging.held_bytes, folder=scratch)
        self._run = np.empty(
            min(paging.run_bytes // 4, 2 * paging.expected.words) + SLACK, np.uint32
        )
        self._starts = np.empty(min(paging.run_rows, 2 * paging.expected.rows + 1), np.int64)
        self._rows = self._used = 0  # of the run
        self._firsts: list[np.ndarray] = []
        self.runs: list[slice] = []
        self.extent = Extent(0, 0, 0)
        self.words = 0  # that the rows take
        self.resident: Rows | None = None

    @property
    def nbytes(self) -> int:
        """What the rows take when they are all in memory."""
        return 4 * self.words + (ROW_BYTES - 4 * HEADER) * self.extent.rows

    def append(self, words: np.ndarray, beside: int = 0) -> None:
        """Whole rows, whose runs do not depend on how they come. Others hold `beside` bytes."""
        self._words.limit = self._paging.held_bytes - beside
        while len(words):
            starts = self._starts[self._rows :]
            count, size = find_rows(words, len(self._run) - SLACK - self._used, starts)
            starts[:count] += self._used
            self._run[self._used : self._used + size] = words[:size]
            self._rows += count
            self._used += size
            words = words[size:]
            if len(words) and self._rows:
                self._write()
            elif len(words):  # a row that is longer than a run
                self._run = np.empty(HEADER + int(words[0]) + SLACK, np.uint32)

    def close(self) -> None:
        if self._rows:
            self._write()
        self._run_pages = [first.shape[1] for first in self._firsts]
        ends = [[self.extent.rows], [self.words], [self.extent.words]]
        self._first_row, self._first_word, self._first_plain = np.hstack([*self._firsts, ends])
        self._words.append(np.zeros(SLACK, np.uint32))
        del self._run, self._starts, self._firsts

    def settle(self, memory_plan: MemoryPlan) -> None:
        self.memory_plan = memory_plan
        if not memory_plan.resident:
            self._words.spill()
            return
        words, starts = self._words.hold(), np.empty(self.extent.rows, np.int64)
        find_rows(words, len(words), starts)
        numbers = np.arange(len(starts), dtype=np.uint32)
        self.resident = Rows(words, starts, numbers, self.packing, self.extent.longest)
        if memory_plan.unpacks_all:
            self.resident = as_plain(self.resident, np.empty(self.extent.words + SLACK, np.uint32))
            self.packing, self.words = Packing(), self.extent.words
            self._first_word = self._first_plain
        del self._words

    def order(self, run: slice) -> np.ndarray:
        """Tell, for each place in the run, which of its rows lies there."""
        order = np.arange(run.stop - run.start, dtype=np.uint32)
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
        sizes = self._page_bytes()
        count = self.blocks(multiple)
        cuts = np.searchsorted(
            np.cumsum(sizes[pages]), sizes.sum() * np.arange(1, count) / count, "right"
        )
        return [np.sort(block) for block in np.split(pages, cuts)]

    def blocks(self, multiple: int) -> int:
        """Count the blocks of a pass, rounded up to a multiple."""
        size = self.memory_plan.block_bytes * multiple
        return max(-(-int(self._page_bytes().sum()) // size), 1) * multiple

    def rows_in(self, pages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each page's first row, and how many it has."""
        return _spans(self._first_row, pages)

    def pages_of(self, run: slice) -> np.ndarray:
        return np.arange(*self._first_row.searchsorted([run.start, run.stop]))

    def room_for(self, drawn: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Buffers that any of these blocks can be read into, and unpacked into."""
        needed = not self.resident, self.memory_plan.unpacks_blocks
        sizes = (
            max((_spans(firsts, pages)[1].sum() for pages in drawn if wanted), default=0)
            for firsts, wanted in zip((self._first_word, self._first_plain), needed, strict=True)
        )
        return tuple(np.empty(size + SLACK, np.uint32) for size in sizes)

    def expect(self, pages: np.ndarray) -> None:
        """Tell the system that these pages will be read soon."""
        if not self.resident:
            self._words.expect(*_spans(self._first_word, pages))

    def read(self, pages: np.ndarray, room: tuple[np.ndarray, ...]) -> Rows:
        firsts, counts = self.rows_in(pages)
        before = (firsts - np.cumsum(counts) + counts).astype(np.uint32)
        numbers = np.repeat(before, counts) + np.arange(counts.sum(), dtype=np.uint32)
        if self.resident:
            rows = self.resident._replace(starts=self.resident.starts[numbers], numbers=numbers)
        else:
            words = self._words.gather(*_spans(self._first_word, pages), room[0])
            starts = np.empty(len(numbers), np.int64)
            find_rows(words, len(words), starts)
            rows = Rows(room[0], starts, numbers, self.packing, self.extent.longest)
        return as_plain(rows, room[1]) if self.memory_plan.unpacks_blocks else rows

    def _page_bytes(self) -> np.ndarray:
        return 4 * np.diff(self._first_word) + self.memory_plan.row_bytes * np.diff(self._first_row)

    def _write(self) -> None:
        """Shuffle the run into pages, and note each one's first row and first word."""
        words, starts = self._run[: self._used], self._starts[: self._rows]
        run = slice(self.extent.rows, self.extent.rows + len(starts))
        order = self.order(run)
        sizes = np.diff(starts, append=len(words))[order]
        starts = starts[order]
        ends = np.cumsum(np.append(0, sizes))
        filled = 4 * ends[:-1] + (ROW_BYTES + STATE_BYTES) * np.arange(len(order))
        firsts = np.flatnonzero(np.diff(filled // self._paging.page_bytes, prepend=-1))
        cells = np.empty(len(starts), np.int64)
        count_cells(words, starts, self.packing.stripes, cells)
        plain = np.cumsum(np.append(0, HEADER + cells))
        if not self.runs:  # which shows how well the rows pack
            self._words.reserve(int(1.05 * self._paging.expected.words * ends[-1] / plain[-1]))
        at = self._words.grow(len(words)).start
        if self._words.held is not None:
            copy_rows(words, starts, self._words[at:])
        else:
            for a, b in pairwise([*firsts[::_PAGES_A_WRITE], len(order)]):
                out = np.empty(ends[b] - ends[a], np.uint32)
                copy_rows(words, starts[a:b], out)
                self._words[at + ends[a] : at + ends[b]] = out
        self.runs.append(run)
        places = [run.start + firsts, at + ends[firsts], self.extent.words + plain[firsts]]
        self._firsts.append(np.array(places))
        self.extent = self.extent.plus(Extent(len(order), int(cells.sum()), int(cells.max())))
        self.words += len(words)
        self._rows = self._used = 0


def _spans(firsts: np.ndarray, pages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return firsts[pages], firsts[pages + 1] - firsts[pages]


@compiled
def copy_rows(words: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    at = np.int64(0)  # a literal would have the helper compiled twice
    for i in range(len(starts)):
        coming = u64(starts[min(i + 8, len(starts) - 1)])
        for line in range(3):
            prefetch(words, coming + u64(16 * line))
        at += copy_row(words, starts[i], out, at)
