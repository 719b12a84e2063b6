"""One table of rows, wherever it lies, that any task can read a range of."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from streamhik.calibration.gram.sums import Rows
from streamhik.data.labels import Labels, as_labels
from streamhik.data.libsvm.text import TextSource
from streamhik.data.sources import as_source
from streamhik.files.paths import absolute, filesystem, is_stream, reaching
from streamhik.runtime import workers
from streamhik.runtime.errors import StreamhikError

BLOCK_VALUES = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """Pickling one sends where the rows are, unless they are in memory."""

    data: Any  # has `.shape` and slices: a store, or a NumPy, SciPy, Zarr or Dask matrix
    name: str
    row_values: float  # how many values a row holds, on average
    paths: tuple[str, ...] = ()
    is_store: bool = False  # then a column is an id, and the width is only the largest seen
    scratch: Any = None  # keeps the folder of converted text alive

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scratch": None}

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    def rows_holding(self, values: int) -> int:
        return max(1, int(values / max(self.row_values, 1)))

    def read(self, rows: slice, columns: slice | np.ndarray | None = None) -> Rows:
        """Finite float rows: dense, or CSR with rising indices."""
        if columns is None:
            part = self.data[rows]
        elif self.is_store:
            part = self.data[rows]
            last = columns.stop - 1 if isinstance(columns, slice) else columns.max()
            part.resize(part.shape[0], max(part.shape[1], last + 1))
            part = part[:, columns]
        else:
            part = self.data[rows, columns]
        if is_dask(part):
            from distributed import futures_of

            part = part.compute(scheduler=None if futures_of(part) else "synchronous")
        part = _as_floats(part, self.name)
        require_finite(part, self.name, rows.start)
        return part

    def take(self, rows: np.ndarray, columns: np.ndarray | None = None) -> Rows:
        """The given rising rows, gathered by whoever can read them."""
        step = self.rows_holding(BLOCK_VALUES)
        if columns is not None and not self.is_store:
            step = 1 + BLOCK_VALUES // len(columns)
        runs = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        parts = list(workers.map_tasks(partial(_take, self, columns), runs))
        return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def as_view(data: Any, name: str = "X", **text_options: Any) -> View:
    """Text is converted to a temporary store, because blocks are read many times."""
    if isinstance(data, View):
        return data
    if isinstance(data, str | os.PathLike):
        view = _open(os.fspath(data), **text_options)
    elif hasattr(data, "readers"):
        view = _store_view(data)
    else:
        view = _matrix_view(data, name)
    if len(view.shape) != 2 or view.shape[0] == 0 or (view.shape[1] == 0 and not view.is_store):
        raise StreamhikError(
            f"{view.name} has shape {view.shape}; expected a matrix with rows and columns"
        )
    return view


def as_views(views: Any, **text_options: Any) -> list[View]:
    """Several views of the same rows, as a list or a dict, or a single one."""
    if isinstance(views, Mapping):
        named = [(str(name), data) for name, data in views.items()]
    elif getattr(views, "ndim", 0) == 3 or (
        isinstance(views, list | tuple) and all(map(_is_table, views))
    ):
        named = [(f"view {number}", data) for number, data in enumerate(views)]
    else:
        named = [("X", views)]
    if not named:
        raise StreamhikError("expected at least one view")
    opened: dict[Any, View] = {}  # a view given twice is converted and sent once
    result = []
    for name, data in named:
        key = data if isinstance(data, str | os.PathLike) else id(data)
        if key not in opened:
            opened[key] = as_view(data, name, **text_options)
        result.append(
            replace(opened[key], name=name) if isinstance(views, Mapping) else opened[key]
        )
    for view in result:
        if view.shape[0] != result[0].shape[0]:
            raise StreamhikError(
                f"{view.name} has {view.shape[0]:,} rows; expected {result[0].shape[0]:,} "
                f"as in {result[0].name}, since views describe the same rows"
            )
    return result


def paired(specs: Any, views: list[View]) -> tuple[list[Any], list[View]]:
    """As many kernels as views. A single one of either serves all of the other."""
    specs = list(specs) if np.iterable(specs) and not isinstance(specs, str) else [specs]
    if not specs:
        raise StreamhikError("expected at least one kernel")
    if len(specs) == 1:
        return specs * len(views), views
    if len(views) not in (1, len(specs)):
        raise StreamhikError(f"got {len(views)} views; expected {len(specs)}, one for each kernel")
    return specs, views * (len(specs) // len(views))


def as_in_training(views: Any, names: list[str], **text_options: Any) -> list[View]:
    """A view of new rows for each kernel, given the `names` of the kernels' training views."""
    distinct = list(dict.fromkeys(names))
    if isinstance(views, Mapping) and set(map(str, views)) != set(distinct):
        raise StreamhikError(
            f"the views are named {', '.join(map(str, views))}; expected {', '.join(distinct)} "
            "as in training, or a list in that order"
        )
    opened = as_views(views, **text_options)
    if isinstance(views, Mapping):
        by_name = {view.name: view for view in opened}
        return [by_name[name] for name in names]
    if len(opened) == len(distinct) == 1:
        return opened * len(names)
    if len(opened) != len(names):
        raise StreamhikError(
            f"got {len(opened)} view{'s' * (len(opened) > 1)}; expected {len(names)}, "
            f"as in training: {', '.join(names)}"
        )
    return opened


def stored_labels(views: list[View]) -> Labels:
    """The labels that the stores among the views hold. They must agree."""
    found: Any = (None, None)
    for view in dict.fromkeys(view for view in views if view.is_store):
        labels: Any = as_labels(view.data.labels, view.shape[0], view.data.multilabel)
        if found[0] is None:
            found, first = labels, view
        elif labels[0] is not None and not all(map(np.array_equal, found, labels)):
            raise StreamhikError(
                f"{view.name} and {first.name} have different labels; "
                "expected views of the same rows in the same order"
            )
    return found


def labels_of(views: list[View]) -> np.ndarray | None:
    labels, indptr = stored_labels(views)
    if indptr is not None:
        raise StreamhikError(
            "the views have several labels a row; expected one, or use TagTransfer"
        )
    return labels


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def require_visible(views: Sequence[View]) -> None:
    workers.require_visible(sorted({path for view in views for path in view.paths}))


def require_finite(rows: Rows, name: str, first_row: int | None = None) -> None:
    finite = np.isfinite(rows.data if sp.issparse(rows) else rows)
    if not finite.all():
        where = ""
        if first_row is not None:
            at = int(finite.argmin())
            ends = rows.indptr[1:] if sp.issparse(rows) else None
            row = at // rows.shape[1] if ends is None else ends.searchsorted(at, "right")
            where = f" in row {first_row + row} (counting from 0)"
        raise StreamhikError(f"{name} has NaN or infinity{where}; expected finite values")


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def _is_table(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and np.ndim(data[0]) > 0
    return isinstance(data, str | os.PathLike) or len(getattr(data, "shape", ())) >= 2


def _open(
    path: str, scratch: str | None = None, multilabel: bool = False, label: str | None = None
) -> View:
    if path.endswith(".npy"):
        file = _NpyFile(path)
        return View(file, path, file.shape[-1] if file.shape else 0, (file.path,))
    if (array := zarr_array(path)) is not None:
        return View(array, path, array.shape[-1] if array.shape else 0, (absolute(path),))
    source = as_source(path, label=label)
    if not isinstance(source, TextSource):
        return replace(_store_view(source), name=path)
    if scratch is not None and not os.path.isdir(scratch):
        raise StreamhikError(f"there is no scratch folder {scratch}")
    from streamhik.data.convert import convert

    folder = _Scratch(scratch)
    store = convert(path, os.path.join(folder.path, "view.zarr"), multilabel=multilabel)
    return replace(_store_view(store), name=path, scratch=folder)


def zarr_array(path: str) -> Any:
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


def _store_view(store: Any) -> View:
    per_row = store.nnz / max(store.shape[0], 1)
    return View(store, store.name, per_row, tuple(store.paths), is_store=True)


def _matrix_view(data: Any, name: str) -> View:
    if isinstance(data, np.memmap) or is_dask(data) or hasattr(data, "store_path"):
        if np.isnan(data.shape).any():
            raise StreamhikError(f"{name} has chunks of unknown size; call compute_chunk_sizes()")
        root = getattr(getattr(data, "store", None), "root", None)  # of a local Zarr array
        return View(data, name, data.shape[-1], () if root is None else (os.fspath(root),))
    data = _as_floats(data, name)
    if data.ndim != 2:
        return View(data, name, 0)
    require_finite(data, name, 0)
    return View(data, name, data.size / max(data.shape[0], 1))


def _as_floats(data: Any, name: str) -> Rows:
    try:
        data = sp.csr_array(data) if sp.issparse(data) else np.asarray(data)
        if data.dtype.kind == "c":
            raise TypeError("they are complex")
        data = data.astype(np.promote_types(_numeric(data.dtype), np.float32), copy=False)
    except (TypeError, ValueError) as error:
        raise StreamhikError(f"{name} must be a matrix of real numbers: {error}") from None
    if sp.issparse(data) and not data.has_canonical_format:
        data = data.copy()
        data.sum_duplicates()
    return data


def _numeric(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "biuf" and dtype.itemsize <= 8 else np.dtype(float)


def _take(view: View, columns: np.ndarray | None, rows: np.ndarray) -> Rows:
    return view.read(slice(int(rows[0]), int(rows[-1]) + 1), columns)[rows - rows[0]]


class _Scratch:
    """A folder that is removed with its last user, or when Python exits."""

    def __init__(self, parent: str | None) -> None:
        self.path = tempfile.mkdtemp(prefix="streamhik-", dir=parent)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class _NpyFile:
    """Mapped for one read at a time, so its pages do not pile up and it pickles as its path."""

    def __init__(self, path: str) -> None:
        self.path = absolute(path)
        self.shape = self._map().shape

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._map()[index])

    def _map(self) -> np.ndarray:
        try:
            return np.load(self.path, mmap_mode="r", allow_pickle=False)
        except FileNotFoundError:
            raise StreamhikError(f"{self.path}: no such file") from None
        except (ValueError, EOFError):
            raise StreamhikError(f"{self.path} is not a whole .npy file of numbers") from None
