"""Opens whatever a user gives as data, as a matrix of which any task can read some rows."""

import os
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
import scipy.sparse as sp

from streamhik.data.blocks import slices
from streamhik.data.matrix import as_matrix, compute_here, is_dask, is_sparse
from streamhik.data.names.columns import Columns, listed
from streamhik.data.numpy_files import NpyFile, NpzFile, is_npz
from streamhik.data.sources import as_source, frame_columns, is_matrix
from streamhik.data.stored import Store
from streamhik.files.paths import absolute, filesystem, is_stream, reaching
from streamhik.files.temporary import TemporaryFolder
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor

if TYPE_CHECKING:
    import zarr

FloatRows: TypeAlias = np.ndarray | sp.csr_array  # finite; if sparse, with rising indices

ROOM = 1 << 23  # values of rows that a task may hold on each side, unless a budget says less
_DIGESTED_VALUES = 1 << 18
_MEDIAN_VALUES, _MEDIAN_RUNS = 1 << 18, 16


class PathOptions(NamedTuple):
    """How a path is opened. Text is converted to a store, because its rows are read many times."""

    n_jobs: int | None = None
    scratch: str | None = None
    multilabel: bool = False
    label: str | None = None
    like: Columns | None = None  # the training rows' names, to which the features are matched
    dialect: dict[str, Any] | None = None  # how every view is written, if all are CSV files


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """One kernel's features. Pickling it sends where its rows are, unless they are in memory."""

    data: Any  # has `.shape` and slices: a store, or a NumPy, SciPy, Zarr or Dask matrix
    name: str
    row_values: float  # how many values a row holds, on average
    paths: tuple[str, ...] = ()
    is_store: bool = False  # then a column is an id, and the width is only the largest seen
    scratch: TemporaryFolder | None = None  # keeps the folder of converted text alive
    columns: Columns | None = None  # of `data`, if they have names
    picked: slice | np.ndarray | None = None  # the columns of `data` that the view is made of
    room: int = ROOM
    labels: np.ndarray | None = None  # that came with an array; a store has its own
    medians: np.ndarray | None = None  # that fill a store's gaps, by column; 0 past their end

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"scratch": None, "labels": None}

    @property
    def shape(self) -> tuple[int, int]:
        if self.picked is None:
            return self.data.shape
        ids = self.picked
        return self.data.shape[0], ids.stop - ids.start if isinstance(ids, slice) else len(ids)

    def rows_holding(self, values: int) -> int:
        return max(1, int(values / max(self.row_values, 1)))

    def digest(self, executor: Executor) -> int:
        """Compute a checksum of all the view's values."""
        parts = slices(self.shape[0], self.rows_holding(_DIGESTED_VALUES))
        runs = iter(lambda: list(islice(parts, 32)), [])
        return zlib.crc32(np.array([*executor.map(partial(_digest, self), runs)]).tobytes())

    def read(self, rows: slice, columns: slice | np.ndarray | None = None) -> FloatRows:
        if self.picked is not None:  # then the view is no precomputed kernel, so all are wanted
            columns = self.picked
        if columns is None:
            part = self._of_store(rows) if self.is_store else self.data[rows]
        elif self.is_store:
            part = self._of_store(rows)
            last = columns.stop - 1 if isinstance(columns, slice) else columns.max()
            part.resize(part.shape[0], max(part.shape[1], last + 1))
            part = part[:, columns]
        else:
            part = self.data[rows, columns]
        return _finite_floats(compute_here(part) if is_dask(part) else part, self.name, rows.start)

    def take(self, rows: np.ndarray, columns: np.ndarray | None, executor: Executor) -> FloatRows:
        """Gather these rising rows, on the executor's threads or workers."""
        step = self.rows_holding(self.room // 8)
        if columns is not None and not self.is_store:
            step = 1 + self.room // 8 // len(columns)
        runs = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        parts = list(executor.map(partial(_take, self, columns), runs))
        return sp.vstack(parts, format="csr") if is_sparse(parts[0]) else np.concatenate(parts)

    def _of_store(self, rows: slice) -> sp.csr_matrix:
        """Read rows in float32, so that precision does not depend on which are read together."""
        part = self.data[rows].astype(np.float32, copy=False)
        if self.medians is not None and (gaps := np.isnan(part.data)).any():
            part.data[gaps] = np.append(self.medians, 0).take(part.indices[gaps], mode="clip")
            part.eliminate_zeros()
        return part


def as_view(data: object, name: str = "X", options: PathOptions | None = None) -> View:
    """Open a path or a store, or take a NumPy, SciPy, Zarr or Dask matrix."""
    if isinstance(data, View):
        return data
    options = options or PathOptions()
    if isinstance(data, str | os.PathLike):
        view = _open(os.fspath(data), options)
    elif is_matrix(data, options.like):
        view = _matrix_view(data, name)
    else:
        view = _converted(data, name, options)
    if len(view.shape) != 2 or view.shape[0] == 0 or (view.shape[1] == 0 and not view.is_store):
        raise StreamhikError(
            f"{view.name} has shape {view.shape}; expected a matrix with rows and columns"
        )
    return replace(view, medians=_medians(view)) if view.columns and not options.like else view


def npz_view(file: NpzFile, key: str, name: str, scratch: str | None) -> View:
    folder = TemporaryFolder(scratch)
    array = file.extract(key, folder.path)
    if len(array.shape) != 2 or 0 in array.shape:
        raise StreamhikError(f"{file.name}: {key} has shape {array.shape}; expected a matrix")
    return View(array, name, array.shape[1], (array.path,), scratch=folder, labels=file.labels)


def require_visible(views: Sequence[View], executor: Executor) -> None:
    executor.require_visible(sorted({path for view in views for path in view.paths}))


def dense(rows: FloatRows) -> np.ndarray:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows)


def require_finite(rows: FloatRows, name: str, first_row: int | None = None) -> None:
    finite = np.isfinite(rows.data if is_sparse(rows) else rows)
    if not finite.all():
        where = ""
        if first_row is not None:
            at = int(finite.argmin())
            ends = rows.indptr[1:] if is_sparse(rows) else None
            row = at // rows.shape[1] if ends is None else ends.searchsorted(at, "right")
            where = f" in row {first_row + row} (counting from 0)"
        raise StreamhikError(f"{name} has NaN or infinity{where}; expected finite values")


def is_zarr(data: object) -> TypeGuard["zarr.Array"]:
    return "zarr" in sys.modules and isinstance(data, sys.modules["zarr"].Array)


def _zarr_array(path: str) -> "zarr.Array | None":
    """The plain Zarr array at `path`, if that is what it holds."""
    import zarr

    if is_stream(path):
        return None
    url = absolute(path)
    fs, inner = filesystem(url)
    with reaching(url):
        if url.startswith("http") or not fs.isdir(inner):
            return None
        try:
            return zarr.open_array(url, mode="r")
        except (ValueError, FileNotFoundError):
            return None


def _open(path: str, options: PathOptions) -> View:
    if options.dialect and (path.endswith((".npy", ".npz")) or _zarr_array(path) is not None):
        raise StreamhikError(f"--{next(iter(options.dialect))} is for CSV, but {path} is an array")
    if is_npz(path):
        file = NpzFile(path, options.label, options.scratch)
        if len(file.matrices) > 1:
            raise StreamhikError(f"{path} holds {len(file.matrices)} views; expected one here")
        return npz_view(file, file.matrices[0], path, options.scratch)
    if path.endswith(".npy"):
        return _dense_view(NpyFile(path), path, absolute(path))
    if (array := _zarr_array(path)) is not None:
        return _dense_view(array, path, absolute(path))
    return _converted(path, path, options)


def _matrix_view(data: Any, name: str) -> View:
    """View a matrix as it is, since blocks would change its precision and layout."""
    if is_zarr(data):
        root = getattr(data.store, "root", None)  # only a local array has one
        return _dense_view(data, name, *([os.fspath(root)] if root else []))
    if isinstance(data, np.memmap) or is_dask(data):
        if np.isnan(data.shape).any():
            raise StreamhikError(f"{name} has chunks of unknown size; call compute_chunk_sizes()")
        return _dense_view(data, name)
    rows = _finite_floats(data, name, 0)
    return View(rows, name, rows.size / max(rows.shape[0], 1), columns=frame_columns(data))


def _converted(data: object, name: str, options: PathOptions) -> View:
    """View any DATA. Unless it is a store with the right ids, it is converted on scratch disk."""
    if isinstance(data, Store):  # whose labels were chosen when it was opened
        name = data.name
        options = options._replace(label=None)
    selected = ({"like": options.like} if options.like else {}) | (options.dialect or {})
    source = as_source(data, label=options.label, scratch=options.scratch, **selected)  # type: ignore[arg-type]
    if (columns := source.schema.columns) and columns.hashed:
        raise StreamhikError(
            f"{name} has text or too many categories in {listed(columns.hashed)}, which a view"
            " cannot have; convert it with those in --ignore"
        )
    folder = None
    if not isinstance(source, Store) or source.schema.stays_here:
        from streamhik.data.convert import convert

        if options.multilabel and source.schema.width is None:
            source = as_source(data, multilabel=True)
        folder = TemporaryFolder(options.scratch)
        source = convert(source, os.path.join(folder.path, "view.zarr"), n_jobs=options.n_jobs)  # type: ignore[arg-type]
    values = source.nnz / max(source.shape[0], 1)
    return View(source, name, values, tuple(source.paths), True, folder, source.schema.columns)


def _medians(view: View) -> np.ndarray:
    """Estimate each column's median, from runs of rows that are spread over the view."""
    count, width = view.shape
    step = view.rows_holding(_MEDIAN_VALUES // _MEDIAN_RUNS)
    starts = range(0, count, max(step, -(-count // _MEDIAN_RUNS)))
    sample = sp.vstack([sp.csr_array(view.data[at : at + step]) for at in starts], format="csc")
    filled = 2 * np.diff(sample.indptr) >= sample.shape[0]  # the others are mostly zero
    medians = np.zeros(width)
    medians[filled] = np.ma.median(np.ma.masked_invalid(sample[:, filled].toarray()), 0).filled(0)
    return medians


def _dense_view(array: Any, name: str, *paths: str) -> View:
    """View an array that is not in memory. Its values are checked as they are read."""
    return View(array, name, array.shape[-1] if array.shape else 0, paths)


def _finite_floats(data: object, name: str, first_row: int) -> FloatRows:
    rows = as_matrix(data, name)
    dtype = np.promote_types(rows.dtype, np.float32) if rows.dtype.itemsize <= 8 else float
    rows = (sp.csr_array(rows) if is_sparse(rows) else rows).astype(dtype, copy=False)
    if is_sparse(rows) and not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    require_finite(rows, name, first_row)
    return rows


def _take(view: View, columns: np.ndarray | None, rows: np.ndarray) -> FloatRows:
    return view.read(slice(int(rows[0]), int(rows[-1]) + 1), columns)[rows - rows[0]]


def _digest(view: View, runs: list[slice]) -> int:
    digest = 0
    for rows in map(view.read, runs):
        for array in (rows.indptr, rows.indices, rows.data) if is_sparse(rows) else [rows]:
            digest = zlib.crc32(np.ascontiguousarray(array, float).data, digest)
    return digest
