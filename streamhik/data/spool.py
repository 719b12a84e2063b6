"""Rows that are kept as blocks, in memory or on scratch disk, and so can be read from any row."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from streamhik.data.blocks import Block, Reader, Source
from streamhik.files.scratch import ScratchSpace
from streamhik.runtime.threads import in_order


class Spool:
    seekable = True

    def __init__(self, like: Source, blocks: Sequence[Block]) -> None:
        """The blocks' arrays may be on a scratch_space. `like` is where they came from."""
        self.name = like.name
        self.schema = like.schema._replace(reader_bytes=0, sized_in_bytes=False)
        self.paths: list[str] = []
        self.blocks = blocks
        self._firsts = list(accumulate((block.rows for block in blocks), initial=0))
        self.size = self._firsts[-1]

    @classmethod
    def of(cls, source: Source, blocks: Iterable[Block], scratch_space: ScratchSpace) -> "Spool":
        def shelved(block: Block) -> Block:
            return Block._make(
                None if array is None else scratch_space.keep(array) for array in block
            )

        # This thread may have to decode the next rows, so another one writes, in their order.
        with ThreadPoolExecutor(1) as writer:
            filled = (block for block in blocks if block.rows)
            return cls(source, [*in_order(lambda block: writer.submit(shelved, block), filled, 2)])

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for number in range(bisect_right(self._firsts, start) - 1, len(self.blocks)):
            block = self.blocks[number]
            first = max(start - self._firsts[number], 0)
            offsets = block.indptr[first : block.rows + 1]
            costs = offsets + np.arange(len(offsets))
            pieces = max(round((costs[-1] - costs[0]) / nnz), 1)
            cuts = np.unique(costs.searchsorted(np.linspace(costs[0], costs[-1], pieces + 1)))
            for a, b in pairwise(cuts.tolist()):
                read = partial(block.between, first + a, first + b)
                yield Reader(read, b - a, offsets[b] - offsets[b - 1])

    def split(self, nnz: int) -> list[Source]:
        return [self]
