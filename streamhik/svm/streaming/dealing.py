"""All encoded rows, dealt at random into blocks.

Files often come sorted by label, and coordinate descent does not converge on sorted blocks.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamhik.files.scratch import ScratchFile
from streamhik.runtime.compiler import compiled, mix, random_below, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.streaming.allotment import Allotment
from streamhik.svm.streaming.rows import HEADER, LENGTH, NUMBER, Extent, Rows, copy_row

_SLACK = 1.05  # room in a block over the mean, so that the deal is rarely turned away


class DealtRows:
    """One block that stays in memory if the budget allows it, or many in a scratch file."""

    def __init__(
        self,
        encoded: Iterable[np.ndarray],
        extent: Extent,
        allotment: Allotment,
        scratch: str | None,
        seed: int,
    ) -> None:
        self.extent, self._seed = extent, seed
        self.resident: Rows | None = None
        self._file = ScratchFile(scratch) if allotment.blocks > 1 else None
        # Some block is at most as full as the mean, so every row finds a place.
        room = int(_SLACK * extent.words / allotment.blocks) + HEADER + extent.longest
        self._capacity = room if self._file else extent.words
        self._words = np.zeros(allotment.blocks, np.int64)
        self._rows = np.zeros(allotment.blocks, np.int64)
        if self._file:
            self._deal_to_disk(self._file, encoded, allotment.staging_bytes)
        else:
            words = np.empty(extent.words, np.uint32)
            for batch in encoded:
                self._deal([batch], words[self._words[0] :])
            self.resident = Rows.of(words[: self._words[0]], int(self._rows[0]))
        if self._rows.sum() != extent.rows:
            raise _changed()

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Rows]:
        """Each block, shuffled by `rng`. The next is read meanwhile, over the one before."""
        if self.resident is not None:
            yield self.resident
            return
        order = rng.permutation(len(self._rows)) if rng else np.arange(len(self._rows))
        buffers = np.empty((2, self._words.max()), np.uint32)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._read, order[0], buffers[0])
            for turn in range(1, len(order) + 1):
                rows = coming.result()
                if turn < len(order):
                    coming = reader.submit(self._read, order[turn], buffers[turn % 2])
                yield rows

    def close(self) -> None:
        self.resident = None
        if self._file:
            self._file.close()

    def _read(self, block: int, buffer: np.ndarray) -> Rows:
        assert self._file
        words = self._file.read_into(buffer[: self._words[block]], 4 * int(block) * self._capacity)
        return Rows.of(words, self._rows[block])

    def _deal_to_disk(self, file: ScratchFile, encoded: Iterable[np.ndarray], staging: int) -> None:
        for batches in _gathered(encoded, staging):
            before = self._words.copy()
            out = np.empty(sum(map(len, batches)), np.uint32)
            self._deal(batches, out)
            for block, piece in enumerate(np.split(out, np.cumsum(self._words - before)[:-1])):
                file.write(piece, 4 * (block * self._capacity + int(before[block])))
            del out, piece

    def _deal(self, batches: list[np.ndarray], out: np.ndarray) -> None:
        """Number the rows, and copy them to `out`, grouped by the block that each goes to."""
        first, before = int(self._rows.sum()), self._words.copy()
        for batch in batches:
            if not _choose(batch, self._seed, self._capacity, self._words, self._rows):
                raise _changed()
        if self._rows.sum() > self.extent.rows:
            raise _changed()
        sizes = self._words - before
        cursors = np.cumsum(sizes) - sizes
        while batches:
            first = _group(batches.pop(0), first, cursors, out)


def _gathered(batches: Iterable[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    """Enough rows at a time that each block's share is worth a write."""
    gathered, held = [], 0
    for batch in batches:
        gathered.append(batch)
        held += batch.nbytes
        if held >= size:
            yield gathered
            gathered, held = [], 0
    yield gathered


def _changed() -> StreamhikError:
    return StreamhikError("the data changed while it was being read")


@compiled
def _choose(
    words: np.ndarray, seed: int, capacity: int, filled: np.ndarray, rows: np.ndarray
) -> bool:
    """Note a random block with room in each row's header. False if there is none."""
    counter = mix(seed)
    for count in rows:
        counter += u64(count)
    at = 0
    while at < len(words):
        size = HEADER + words[at + LENGTH]
        block, tried = np.int64(random_below(len(rows), counter)), 1
        while filled[block] + size > capacity:
            if tried == len(rows):
                return False
            block, tried = (block + 1) % len(rows), tried + 1
        words[at + NUMBER] = block
        filled[block] += size
        rows[block] += 1
        counter += u64(1)
        at += size
    return True


@compiled
def _group(words: np.ndarray, number: int, cursors: np.ndarray, out: np.ndarray) -> int:
    at = 0
    while at < len(words):
        block = words[at + NUMBER]
        size = copy_row(words, at, out, cursors[block])
        out[cursors[block] + NUMBER] = number
        cursors[block] += size
        at += size
        number += 1
    return number
