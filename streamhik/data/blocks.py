"""Blocks of CSR rows, and the one interface through which text, stores and matrices give them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from streamhik.data import progress, workers

R = TypeVar("R")

BLOCK_NNZ = 1 << 20
TASK_NNZ = 1 << 23


class Block(NamedTuple):
    """Consecutive rows, already validated: kernels index with them unchecked.

    The arrays are contiguous and writable, so that each kernel is compiled for one signature.
    """

    indptr: np.ndarray  # int64, from 0
    indices: np.ndarray  # int32, or int64 when an id needs it; rising within a row
    data: np.ndarray  # float32, finite, never zero
    labels: np.ndarray | None = None  # numbers or strings, one a row unless multi-label
    label_indptr: np.ndarray | None = None  # multi-label only: int64 offsets into `labels`

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1


class Reader(NamedTuple):
    """The work of reading one block, which any thread may do."""

    read: Callable[[], Block]
    size: int  # its share of `Source.size`


class Source(Protocol):
    """Rows in a fixed order. Pickling one sends where the rows are, unless they are in memory."""

    @property
    def name(self) -> str:
        """What to call it in a message."""

    @property
    def paths(self) -> list[str]:
        """The absolute paths or URLs that a worker must see. Empty for rows in memory."""

    @property
    def size(self) -> int | None:
        """The whole, in the unit of `Reader.size`, if it is known."""

    @property
    def rereadable(self) -> bool:
        """Whether a second read is possible, and no dearer than keeping a copy of the first."""

    def readers(self, nnz: int) -> Iterator[Reader]:
        """Cut the rows into blocks of whole rows, each of about `nnz` non-zeros plus rows."""

    def split(self, nnz: int) -> list["Source"]:
        """Cut the rows into consecutive sources for workers, of about `nnz` non-zeros each."""


def map_blocks(
    function: Callable[[Block], R], source: Source, stage: str, nnz: int = BLOCK_NNZ
) -> Iterator[R]:
    """Yield `function(block)` in row order, from this machine's threads or the open cluster."""
    batches: Iterator[list[tuple[R, int, int]]]
    if workers.cluster():
        workers.require_visible(source.paths)
        batches = workers.map_tasks(partial(_apply_to_part, function, nnz), source.split(TASK_NNZ))
    else:
        batches = workers.map_tasks(lambda reader: [_apply(function, reader)], source.readers(nnz))
    with progress.stage(stage, source.size) as bar:
        for batch in batches:
            for result, rows, size in batch:
                bar.advance(size, rows)
                yield result


def _apply(function: Callable[[Block], R], reader: Reader) -> tuple[R, int, int]:
    block = reader.read()
    return function(block), block.rows, reader.size


def _apply_to_part(
    function: Callable[[Block], R], nnz: int, part: Source
) -> list[tuple[R, int, int]]:
    return [_apply(function, reader) for reader in part.readers(nnz)]
