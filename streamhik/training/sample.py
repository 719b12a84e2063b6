"""A bounded sample of a source's rows, which does not depend on how they were cut into blocks."""

import numpy as np

from streamhik.data.blocks import Block, Schema, Source, map_blocks
from streamhik.data.indexed import Rows
from streamhik.data.labels import label_cost
from streamhik.runtime.compiler import compiled, mix, u64
from streamhik.runtime.threads import Threads

ROW_COST = 16  # in non-zeros


class Sample(Rows):
    """The rows with the least hashes of their numbers, up to a cost in non-zeros."""

    def __init__(self, source: Source, most: int, seed: int, threads: Threads, nnz: int) -> None:
        self.name, self.paths, self._schema = source.name, [], source.schema
        self.seen = 0  # rows of the source
        self._most, self._seed, self._bar = most, seed, 2**64 - 1
        parts: list[tuple[Block, np.ndarray]] = []
        held = 0
        words: dict[str, int] = {}
        for block in map_blocks(lambda block: block, source, threads, "sample", nnz):
            numbers, self.seen = self.seen + np.arange(block.rows), self.seen + block.rows
            if block.unlabelled is not None:
                numbers, block = numbers[~block.unlabelled], block.labelled()
            block, numbers = self._under_the_bar(block, numbers)
            parts.append((_coded(block, words), numbers))
            if (held := held + _cost(parts[-1][0])) > 1.25 * most:
                held = self._thin(parts)
        self._thin(parts)
        self._rows = Block.joined([block for block, _ in parts]) if parts else _NO_ROWS
        self._words = np.array(list(words), str)
        self._row_cost = label_cost(self._words.itemsize // 4)
        self.numbers = np.concatenate([np.empty(0, int), *(numbers for _, numbers in parts)])
        self.shape = self._rows.rows, source.schema.width or 0

    @property
    def schema(self) -> Schema:
        return self._schema._replace(reader_bytes=0)

    @property
    def nbytes(self) -> int:
        arrays = *self._rows, self.numbers, self._words
        return sum(array.nbytes for array in arrays if array is not None)

    def block(self, start: int, stop: int) -> Block:
        block = self._rows.between(start, stop)
        return block._replace(labels=self._words[block.labels]) if len(self._words) else block

    def offsets(self, start: int, stop: int) -> np.ndarray:
        return self._rows.indptr[start : stop + 1]

    def _hashes(self, numbers: np.ndarray) -> np.ndarray:
        hashes = np.empty(len(numbers), np.uint64)
        _hash(numbers, self._seed, hashes)
        return hashes

    def _under_the_bar(self, block: Block, numbers: np.ndarray) -> tuple[Block, np.ndarray]:
        kept = self._hashes(numbers) <= self._bar
        return (block, numbers) if kept.all() else (block.where(kept), numbers[kept])

    def _thin(self, parts: list[tuple[Block, np.ndarray]]) -> int:
        """Lower the bar until the rows fit. Returns their cost."""
        if sum(_cost(block) for block, _ in parts) > self._most:
            hashes = self._hashes(np.concatenate([numbers for _, numbers in parts]))
            costs = np.concatenate([np.diff(block.indptr) + ROW_COST for block, _ in parts])
            order = np.argsort(hashes)
            over = np.cumsum(costs[order]).searchsorted(self._most, "right")
            self._bar = int(hashes[order[over]]) - 1
            for n, part in enumerate(parts):
                parts[n] = self._under_the_bar(*part)
        return sum(_cost(block) for block, _ in parts)


_NO_ROWS = Block(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


def _coded(block: Block, words: dict[str, int]) -> Block:
    """With numbers for labels that are words, each of which would take the room of the longest."""
    if block.labels is None or block.labels.dtype.kind != "U":
        return block
    distinct, inverse = np.unique(block.labels, return_inverse=True)
    codes = [words.setdefault(word, len(words)) for word in distinct.tolist()]
    return block._replace(labels=np.array(codes, np.int32)[inverse])


def _cost(block: Block) -> int:
    return len(block.data) + ROW_COST * block.rows


@compiled
def _hash(numbers: np.ndarray, seed: int, hashes: np.ndarray) -> None:
    for i in range(len(numbers)):
        hashes[i] = mix(mix(seed) + u64(numbers[i]))
