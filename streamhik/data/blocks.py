"""Blocks of CSR rows, and the one interface through which text, stores and matrices give them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from streamhik.data.labels import if_any, slice_labels
from streamhik.data.names.columns import Columns
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import Executor

R = TypeVar("R")
HeldBy = Literal["time", "group", "validate"]  # the flag that says which rows are held out

BLOCK_NNZ = 1 << 20
TASK_NNZ = 1 << 23
SLICE_ROWS = 1 << 16
# Between these magnitudes float64 tells whole numbers apart, and float32 does not.
EXACT_FROM = 2.0**24
EXACT_TO = 2.0**53


class Block(NamedTuple):
    """Consecutive rows, already validated: kernels index with them unchecked.

    The arrays are contiguous and writable, so that each kernel is compiled for one signature.
    """

    indptr: np.ndarray  # int64, from 0
    indices: np.ndarray  # int32, or int64 when an id needs it; rising in a row, unless hashed
    data: np.ndarray  # as `exact_values` gives them; never zero or infinite; NaN is missing
    labels: np.ndarray | None = None  # numbers or strings, one a row unless multi-label
    label_indptr: np.ndarray | None = None  # multi-label only: int64 offsets into `labels`
    unlabelled: np.ndarray | None = None  # marks the rows that lack a label, if any do
    row_names: np.ndarray | None = None  # if they were asked for
    kept: Any = None  # the columns of --keep as they were, in an Arrow batch
    weights: np.ndarray | None = None  # float32, if the rows bring their own
    keys: np.ndarray | None = None  # float64: what `Schema.held_by` goes by, such as the time

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    def labelled(self) -> "Block":
        """Drop the rows whose label is missing."""
        if self.unlabelled is None or self.labels is None:
            return self
        return self.where(~self.unlabelled)

    def before(self, key: float | None) -> "Block":
        """Keep the labelled rows. With a key, keep only those that precede it and have weight."""
        rows = self.labelled()
        if key is None:
            return rows
        assert rows.keys is not None
        return rows.where((rows.keys < key) & (rows.weights is None or rows.weights > 0))

    def where(self, kept: np.ndarray) -> "Block":
        """Keep the marked rows. None of them may lack its label."""
        indptr, entries = _kept(self.indptr, kept)
        label_indptr, marks = (
            (None, kept) if self.label_indptr is None else _kept(self.label_indptr, kept)
        )
        labels = None if self.labels is None else self.labels[marks]
        block = Block(indptr, self.indices[entries], self.data[entries], labels, label_indptr)
        weights, keys = (None if each is None else each[kept] for each in (self.weights, self.keys))
        return block._replace(weights=weights, keys=keys)

    def between(self, start: int, stop: int) -> "Block":
        """Return these rows, without copying their entries."""
        indptr = self.indptr[start : stop + 1]
        ids, data = (array[indptr[0] : indptr[-1]] for array in (self.indices, self.data))
        labels = slice_labels(self.labels, self.label_indptr, start, stop)
        others = (None if each is None else each[start:stop] for each in self[5:])
        return Block(indptr - indptr[0], ids, data, *labels, *others)

    def without(self, entries: np.ndarray) -> "Block":
        """Drop the marked entries."""
        gone = np.flatnonzero(entries)
        ids, data = (np.delete(array, gone) for array in (self.indices, self.data))
        return self._replace(
            indptr=self.indptr - gone.searchsorted(self.indptr), indices=ids, data=data
        )

    def with_entries(self, rows: np.ndarray, ids: np.ndarray, values: np.ndarray) -> "Block":
        """Add entries at the ends of their rising `rows`. Then the ids no longer rise."""
        rows, ids, values = (array[values != 0] for array in (rows, ids, values))
        ends = self.indptr[rows + 1]
        return self._replace(
            indptr=self.indptr + rows.searchsorted(np.arange(self.rows + 1)),
            indices=np.insert(self.indices.astype(np.int64, copy=False), ends, ids),
            data=np.insert(self.data, ends, values),
        )

    def beside(self, other: "Block") -> "Block":
        """Append the other block's entries to each row."""
        if not len(self.data):
            return self._replace(indptr=other.indptr, indices=other.indices, data=other.data)
        indptr = self.indptr + other.indptr
        shifts = np.repeat(other.indptr[:-1], np.diff(self.indptr))
        own = np.zeros(indptr[-1], bool)
        own[shifts + np.arange(len(shifts))] = True
        ids = np.empty(len(own), np.int64)
        data = np.empty(len(own), np.promote_types(self.data.dtype, other.data.dtype))
        for block, places in ((self, own), (other, ~own)):
            ids[places] = block.indices
            data[places] = block.data
        return self._replace(indptr=indptr, indices=ids, data=data)

    def sorted(self) -> "Block":
        """Sort each row's entries by id."""
        from scipy.sparse import csr_array

        shape = self.rows, int(self.indices.max(initial=0)) + 1
        matrix = csr_array((self.data, self.indices, self.indptr), shape, copy=True)
        matrix.sort_indices()
        ids = matrix.indices.astype(self.indices.dtype, copy=False)
        return self._replace(indices=ids, data=matrix.data)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        """Copy the rows and labels of several blocks into one."""
        indptr, ids, data, labels, label_indptr = zip(*(b[:5] for b in blocks), strict=True)
        gaps = [np.zeros(b.rows, bool) if b.unlabelled is None else b.unlabelled for b in blocks]
        return cls(
            _joined_offsets(indptr),
            np.concatenate(ids),
            np.concatenate(data),
            _joined(labels),
            None if label_indptr[0] is None else _joined_offsets(label_indptr),
            if_any(np.concatenate(gaps)),
            weights=_joined([block.weights for block in blocks]),
            keys=_joined([block.keys for block in blocks]),
        )


def exact_values(values: np.ndarray) -> np.ndarray:
    """Round the values to float32, except magnitudes from 2^24 to 2^53, such as 20240315.

    The copy is float64 only if such a value needs it. No value's rounding depends on the others.
    """
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    if values.dtype == np.float32 or not (np.abs(singles) >= EXACT_FROM).any():
        return singles
    sizes = np.abs(values, dtype=np.promote_types(values.dtype, np.float64))
    lost = (sizes >= EXACT_FROM) & (sizes <= EXACT_TO) & (sizes != np.abs(singles))
    return np.where(lost, values, singles).astype(np.float64) if lost.any() else singles


def _kept(indptr: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the marked rows, and a mask of their entries."""
    lengths = np.diff(indptr)
    return np.append(0, np.cumsum(lengths[kept])), np.repeat(kept, lengths)


def _joined(parts: Sequence[Any]) -> np.ndarray | None:
    return None if parts[0] is None else np.concatenate(parts)


def _joined_offsets(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *map(np.diff, parts)]))


class Reader(NamedTuple):
    """The work of reading one block, which any thread may do."""

    read: Callable[[], Block]
    size: int  # its share of `Source.size`
    nnz: int = 0  # about how many entries it gives, which a long row may make more than was asked


class Schema(NamedTuple):
    """What a source's rows are like, known before any is read."""

    width: int | None  # None for text, where any id may come
    labels: Literal["numbers", "strings"] | None
    multilabel: bool = False
    columns: Columns | None = None  # if the features have names
    reader_bytes: int = 0  # the memory that a library needs to read it, beside the blocks
    stays_here: bool = False  # it is a file that the user has open, which cannot be sent
    weighted: bool = False  # whether a column says how much each row counts, in scores too
    held_by: HeldBy | None = None  # by default, any rows are held out
    sized_in_bytes: bool = False  # as a CSV file is, and any source without a width

    @property
    def sized_in_rows(self) -> bool:
        """Whether `Source.size` counts rows, so that a row can be found by its number."""
        return self.width is not None and not self.sized_in_bytes

    @property
    def looks_forward(self) -> bool:
        return self.held_by in ("time", "validate")

    @property
    def nbytes(self) -> int:
        return self.reader_bytes + (self.columns.nbytes if self.columns else 0)


@runtime_checkable
class Source(Protocol):
    """Rows in a fixed order. Pickling one sends where the rows are, unless they are in memory."""

    @property
    def name(self) -> str:
        """What to call it in a message."""

    @property
    def schema(self) -> Schema: ...

    @property
    def paths(self) -> list[str]:
        """The absolute paths or URLs that a worker must see. Empty for memory and pipes."""

    @property
    def size(self) -> int | None:
        """The number of rows or bytes, as `Schema.sized_in_rows` tells, if it is known."""

    @property
    def seekable(self) -> bool:
        """Whether it can be read from any place, as often as needed, at no extra cost."""

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        """Cut the rows into blocks of whole rows, each of about `nnz` non-zeros plus rows.

        A seekable source leaves out the rows before `start`, which is in the unit of `size`.
        """

    def split(self, nnz: int) -> list["Source"]:
        """Cut the rows into consecutive sources for workers, of about `nnz` non-zeros each."""


def map_blocks(
    function: Callable[[Block], R],
    source: Source,
    executor: Executor,
    stage: str,
    nnz: int = BLOCK_NNZ,
    admit: Callable[[int], None] = lambda excess: None,
) -> Generator[R, None, None]:
    """Yield `function(block)` in row order.

    A long row makes a block larger than `nnz`. Then fewer are read at once, and `admit` may refuse.
    """

    def weight(reader: Reader) -> int:
        return max(reader.nnz // nnz, 1)

    def admitted() -> Iterator[Reader]:
        for reader in source.readers(nnz):
            if weight(reader) > 1:
                admit(reader.nnz - nnz)
            yield reader

    if source.schema.stays_here:
        executor = executor.local
    batches: Iterator[list[tuple[R, int, int]]]
    if isinstance(executor, Cluster):
        executor.require_visible(source.paths)
        batches = executor.map(partial(_apply_to_part, function, nnz), source.split(TASK_NNZ))
    else:
        batches = executor.map(lambda reader: [_apply(function, reader)], admitted(), weight)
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


def slices(count: int, step: int = SLICE_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
