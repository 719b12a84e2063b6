"""SciPy, NumPy and Dask matrices as sources. Only the block being read is copied."""

import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from streamhik.data.blocks import Block, Reader, Schema, Source, exact_values
from streamhik.data.indexed import IndexedSource, ids_are_valid, ids_rise, offsets_are_valid
from streamhik.data.labels import LabelArrays, if_any, slice_labels
from streamhik.data.names.columns import Columns
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    import dask.array as da
    from scipy.sparse import csr_array

_LARGEST = np.finfo(np.float32).max


class MatrixSource(IndexedSource):
    name = "X"

    def __init__(
        self,
        matrix: Any,
        labels: LabelArrays = (None, None),
        first_row: int = 0,
        columns: Columns | None = None,
        unlabelled: np.ndarray | None = None,
        clips: bool = False,
    ) -> None:
        """`matrix` comes from `as_matrix`. Messages count its rows from `first_row`."""
        self.matrix, self.labels, self.first_row = matrix, labels, first_row
        self.shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        self.paths, self._columns, self._unlabelled = [], columns, unlabelled
        self._clips = clips

    @property
    def schema(self) -> Schema:
        labels, indptr = self.labels
        if labels is None:
            return Schema(self.shape[1], None, columns=self._columns)
        rest = indptr is not None, self._columns
        return Schema(self.shape[1], "strings" if labels.dtype.kind == "U" else "numbers", *rest)

    def offsets(self, start: int, stop: int) -> np.ndarray:
        if not is_sparse(self.matrix):
            return np.arange(start, stop + 1) * self.shape[1]
        offsets = self.matrix.indptr[start : stop + 1].astype(np.int64)
        if not offsets_are_valid(offsets, min(len(self.matrix.indices), len(self.matrix.data))):
            raise StreamhikError(f"{self.name} has row offsets (indptr) that are out of range")
        return offsets

    def block(self, start: int, stop: int) -> Block:
        if is_sparse(self.matrix):
            offsets = self.offsets(start, stop)
            entries = slice(offsets[0], offsets[-1])
            csr = offsets - offsets[0], self.matrix.indices[entries], self.matrix.data[entries]
        else:
            csr = dense_to_csr(self.matrix[start:stop])
        arrays = clean_csr(*csr, self.shape[1], self.name, self.first_row + start, self._clips)
        return Block(*arrays, *slice_labels(*self.labels, start, stop), self._missing(start, stop))

    def _missing(self, start: int, stop: int) -> np.ndarray | None:
        return None if self._unlabelled is None else if_any(self._unlabelled[start:stop])

    def part(self, start: int, stop: int) -> Source:
        return self._piece(MatrixSource, self._view(start, stop), start)

    def _piece(self, kind: type["MatrixSource"], rows: Any, start: int) -> "MatrixSource":
        """Make a source of `rows`, a slice of the matrix from `start` on, with their labels."""
        stop = start + rows.shape[0]
        labels = slice_labels(*self.labels, start, stop)
        unlabelled = self._missing(start, stop)
        return kind(rows, labels, self.first_row + start, None, unlabelled, self._clips)

    def _view(self, start: int, stop: int) -> "np.ndarray | csr_array":
        if not is_sparse(self.matrix):
            return self.matrix[start:stop]
        # SciPy's slices and constructors would copy, and all parts are alive at once.
        offsets = self.offsets(start, stop)
        view = type(self.matrix)((stop - start, self.shape[1]), dtype=self.matrix.dtype)
        view.indptr = offsets - offsets[0]
        view.indices = self.matrix.indices[offsets[0] : offsets[-1]]
        view.data = self.matrix.data[offsets[0] : offsets[-1]]
        return view


class DaskSource(MatrixSource):
    """Computes one band of chunks at a time, and cuts its blocks from that."""

    seekable = False

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for band, first in self._bands():
            yield from self._computed(band, first).readers(nnz)

    def split(self, nnz: int) -> list[Source]:
        return [self._piece(DaskSource, _culled(band), start) for band, start in self._bands()]

    def block(self, start: int, stop: int) -> Block:
        return self._computed(self.matrix[start:stop], start).block(0, stop - start)

    def _bands(self) -> Iterator[tuple["da.Array", int]]:
        """Yield each band of chunks that holds rows, with the number of its first row."""
        edges = pairwise(np.cumsum([0, *self.matrix.chunks[0]]).tolist())
        return ((self.matrix[a:b], a) for a, b in edges if a < b)

    def _computed(self, rows: "da.Array", start: int) -> MatrixSource:
        return self._piece(MatrixSource, as_matrix(compute_here(rows)), start)


def matrix_source(
    data: object,
    labels: LabelArrays,
    columns: Columns | None,
    unlabelled: np.ndarray | None = None,
    clips: bool = False,
) -> MatrixSource:
    matrix = as_matrix(data)
    kind = DaskSource if is_dask(matrix) else MatrixSource
    return kind(matrix, labels, 0, columns, unlabelled, clips)


def _culled(array: "da.Array") -> "da.Array":
    """Drop the tasks that the array does not need. `dask.optimize` would drop futures."""
    from dask.array import Array
    from dask.core import flatten

    if not hasattr(array.dask, "cull"):  # under query planning, slicing has done it
        return array
    graph = array.dask.cull(set(flatten(array.__dask_keys__())))
    return Array(dict(graph), array.name, array.chunks, meta=array)


def is_dask(data: object) -> TypeGuard["da.Array"]:
    """Whether it is a Dask array. Whoever holds one has imported Dask, so this need not."""
    return "dask.array" in sys.modules and isinstance(data, sys.modules["dask.array"].Array)


def is_frame(data: object) -> bool:
    """Whether it is pandas' or Dask's, or any other that offers its columns as Arrow."""
    # A Series, or an array of Arrow's, offers that too, but has one type.
    kind = type(data)
    is_column = (hasattr(kind, "dtype") or hasattr(kind, "type")) and not hasattr(kind, "columns")
    offers_arrow = hasattr(kind, "__arrow_c_stream__") and not is_column
    return offers_arrow or is_pandas(data) or is_dask_frame(data) or is_arrow(data)


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_dask_frame(data: object) -> bool:
    dask = sys.modules.get("dask.dataframe")
    return dask is not None and isinstance(data, dask.DataFrame)


def as_frame(data: Any) -> Any:
    """A frame such as Polars' becomes Arrow's table. Other data stays as it is."""
    if not is_frame(data) or is_pandas(data) or is_dask_frame(data) or is_arrow(data):
        return data
    import pyarrow

    return pyarrow.table(data)


def is_arrow(data: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def is_anndata(data: object) -> bool:
    return "anndata" in sys.modules and isinstance(data, sys.modules["anndata"].AnnData)


def is_sparse(data: object) -> TypeGuard["csr_array"]:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def compute_here(array: Any) -> Any:
    """Compute in the calling thread, which may be a task, unless a cluster holds the chunks."""
    from distributed import futures_of

    return array.compute(scheduler=None if futures_of(array) else "synchronous")


def with_known_chunks(array: "da.Array") -> "da.Array":
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def as_matrix(data: Any, name: str = "X") -> Any:
    """Check that the data is a matrix of real numbers. Any sparse format becomes CSR."""
    matrix: Any
    if is_dask(data):
        matrix = with_known_chunks(data)
    elif hasattr(type(data), "tocsr"):  # on a frame itself, that would find a column
        matrix = data.tocsr()
    else:
        try:
            if np.ma.is_masked(data):
                raise ValueError("some entries are masked")
            matrix = np.asarray(data)
            if matrix.dtype == object:
                matrix = matrix.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise StreamhikError(
                f"{name} is not a path, a store or a matrix of numbers: {error}"
            ) from None
    if matrix.ndim != 2:
        raise StreamhikError(
            f"{name} has shape {matrix.shape}; expected a matrix with rows and columns"
        )
    if matrix.dtype.kind not in "biuf":
        raise StreamhikError(f"{name} must hold real numbers, not {matrix.dtype}")
    return matrix


def dense_to_csr(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    present = rows != 0
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    columns = np.arange(rows.shape[1], dtype=np.int32)
    return indptr, np.broadcast_to(columns, rows.shape)[present], rows[present]


def clean_csr(
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    width: int,
    name: str,
    first_row: int,
    clips: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy the rows into a block's form: sorted, duplicates summed, rounded, and without zeros.

    Infinity is refused, unless it `clips` to the largest float32.
    """
    if not ids_are_valid(ids, width):
        raise StreamhikError(f"{name} has column ids that are out of range for its {width} columns")
    if not ids_rise(indptr, ids):
        from scipy.sparse import csr_array

        rows = csr_array((values.astype(np.float64), ids.copy(), indptr), (len(indptr) - 1, width))
        rows.sum_duplicates()
        indptr, ids, values = rows.indptr, rows.indices, rows.data
    values = exact_values(values)
    if clips:
        values.clip(-_LARGEST, _LARGEST, out=values)
    elif np.isinf(values).any():
        place = int(np.isinf(values).argmax())
        row = first_row + np.searchsorted(indptr, place, side="right") - 1
        what = "infinity or a value too large for float32"
        raise StreamhikError(f"{name} contains {what}, at row {row}, column {ids[place]}")
    zeros = np.flatnonzero(values == 0)
    if len(zeros):
        indptr = indptr - np.searchsorted(zeros, indptr)
        ids, values = np.delete(ids, zeros), np.delete(values, zeros)
    wide = width > 2**31 and ids.max(initial=0) >= 2**31
    return indptr.astype(np.int64), ids.astype(np.int64 if wide else np.int32), values
