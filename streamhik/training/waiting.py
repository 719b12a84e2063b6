"""The surveyed rows, until their levels are known."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import TypeVar

import numpy as np

from streamhik.data.blocks import Block, Reader, Source
from streamhik.features.compact import Compact
from streamhik.files.scratch import Tape
from streamhik.runtime.compiler import compiled, mix, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads

R = TypeVar("R")
Digest = tuple[int, int]


class Waiting:
    """Compact rows on a tape. Where those would outgrow a store, only each block's digest."""

    def __init__(
        self,
        source: Source,
        tape: Tape,
        reading: tuple[Threads, int],
        prepare: Callable[[Block], Compact],
    ) -> None:
        """`prepare` is for the blocks that are read again."""
        self._source, self._tape, self._prepare = source, tape, prepare
        self._threads, self._nnz = reading
        self.reads_again = False

    def append(self, rows: Compact, digest: Digest) -> None:
        bulky = self._tape.is_on_disk and rows.id_numbers.itemsize > 2
        self.reads_again |= bulky and self._source.schema.is_local_store
        self._tape.append([np.array(digest, np.uint64)] if self.reads_again else rows)

    def map(self, function: Callable[[Compact], R], last: bool = False) -> Iterator[R]:
        """After the `last` time the rows are gone."""
        readers: Iterable[Reader] = self._source.readers(self._nnz) if self.reads_again else ()
        records = self._tape.drain() if last else self._tape
        return self._threads.map(
            lambda pair: function(self._rows(*pair)),
            zip(records, chain(readers, repeat(None)), strict=False),
            lambda pair: max(pair[1].nnz // self._nnz, 1) if pair[1] else 1,
        )

    def _rows(self, record: Sequence[np.ndarray], reader: Reader | None) -> Compact:
        if len(record) > 1:
            return Compact(*record)
        block = reader.read().labelled() if reader else None
        if block is None or digest_of(block) != tuple(record[0].tolist()):
            raise StreamhikError(f"{self._source.name} changed while it was being read")
        return self._prepare(block)


def digest_of(block: Block) -> Digest:
    """The sums of each row's hash, and of that times its number."""
    return _digest(block.indptr, block.indices, block.data.view(np.uint32))


@compiled
def _digest(indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray) -> tuple[int, int]:
    plain, weighted = u64(0), u64(0)
    for i in range(len(indptr) - 1):
        row = u64(0)
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            key = u64(np.uint32(u64(indices[j]) * u64(0x9E3779B1))) | u64(1 << 31)
            row += (key * u64(bits[j])) ^ u64(indices[j])
        plain += mix(row)
        weighted += mix(row) * u64(i)
    return plain, weighted
