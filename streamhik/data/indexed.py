"""What stores and matrices share: rows that can be read again, by number."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamhik.data.blocks import Block, Reader, Schema, Source
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_WINDOW_ROWS = 1 << 16


class IndexedSource(ABC):
    name: str
    paths: list[str]
    shape: tuple[int, int]
    seekable = True
    _row_cost = 1  # in entries, beside its own

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def block(self, start: int, stop: int) -> Block:
        """Read and validate rows `start` to `stop`."""

    @abstractmethod
    def offsets(self, start: int, stop: int) -> np.ndarray:
        """How many entries come before each of the rows `start` to `stop`, both included."""

    def part(self, start: int, stop: int) -> Source:
        """Return rows `start` to `stop` as a source that can be sent to a worker."""
        return _Part(self, start, stop)

    @property
    def size(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def __getitem__(self, rows: slice | int) -> "csr_matrix":
        """Consecutive rows, as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(self.shape[0])
        elif isinstance(rows, int | np.integer):
            start = range(self.shape[0])[operator.index(rows)]
            stop = start + 1
        else:
            raise StreamhikError(f"{self.name} gives only consecutive rows, as in [1000:2000]")
        block = self.block(start, max(start, stop))
        return csr_matrix((block.data, block.indices, block.indptr), (block.rows, self.shape[1]))

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        return _Part(self, start, self.shape[0]).readers(nnz)

    def split(self, nnz: int) -> list[Source]:
        return _Part(self, 0, self.shape[0]).split(nnz)

    def cuts(self, start: int, stop: int, nnz: int) -> Iterator[tuple[int, int]]:
        """Cut the rows into ranges whose entries and rows together just reach `nnz`."""
        goal = None
        for first in range(start, stop, _WINDOW_ROWS):
            last = min(first + _WINDOW_ROWS, stop)
            cost = self.offsets(first, last) + self._row_cost * np.arange(first, last + 1)
            goal = goal or cost[0] + max(nnz, 1)
            while (reached := int(np.searchsorted(cost, goal))) < len(cost):
                yield start, first + reached
                start, goal = first + reached, cost[reached] + max(nnz, 1)
        if start < stop:
            yield start, stop


class _Part:
    seekable = True

    def __init__(self, whole: IndexedSource, start: int, stop: int) -> None:
        self.whole, self.start, self.stop, self.size = whole, start, stop, stop - start
        self.name, self.paths, self.schema = whole.name, whole.paths, whole.schema

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for first, stop in self.whole.cuts(self.start + start, self.stop, nnz):
            last = self.whole.offsets(stop - 1, stop)  # only the last row can overshoot
            yield Reader(partial(self.whole.block, first, stop), stop - first, last[1] - last[0])

    def split(self, nnz: int) -> list[Source]:
        return [self.whole.part(*cut) for cut in self.whole.cuts(self.start, self.stop, nnz)]


def offsets_are_valid(offsets: np.ndarray, limit: int) -> bool:
    return bool(offsets[0] >= 0 and offsets[-1] <= limit and (offsets[1:] >= offsets[:-1]).all())


def ids_are_valid(ids: np.ndarray, width: int) -> bool:
    return not len(ids) or bool(ids.min() >= 0 and ids.max() < width)


def ids_rise(indptr: np.ndarray, ids: np.ndarray) -> bool:
    """Whether the ids rise within each row. `indptr` is valid and starts from 0."""
    rising = np.ones(len(ids) + 1, bool)
    np.greater(ids[1:], ids[:-1], out=rising[1:-1])
    rising[indptr] = True
    return bool(rising.all())
