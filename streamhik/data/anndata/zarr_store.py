"""AnnData Zarr stores that other tools wrote, read through zarr whatever their codecs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np
import zarr

from streamhik.data.blocks import Block
from streamhik.data.labels import Labels, plain_labels
from streamhik.data.matrix import as_matrix, clean_csr, dense_to_csr
from streamhik.data.stored import Store, StoredArray
from streamhik.files.folders import Folder
from streamhik.files.paths import reaching
from streamhik.runtime.errors import StreamhikError


class AnnDataStore(Store):
    """`X` is CSR or dense. Without `label`, a column named "label" is used if there is one."""

    def __init__(self, folder: Folder, label: str | None) -> None:
        super().__init__(folder)
        self._label, self._indptr = label, None
        with self._reading("its metadata"):
            root = zarr.open_group(folder.url, mode="r")
            if "X" not in root:
                raise StreamhikError(f"{self.name} is a Zarr group, but not AnnData: it has no X")
            self._open_matrix(root["X"])
            self._open_labels(root, label)

    def __reduce__(self) -> tuple[type[Store], tuple[Folder, str | None]]:
        return AnnDataStore, (self._folder, self._label)

    @cached_property
    def nnz(self) -> int:
        if self._indptr is not None:
            return int(self._values.shape[0])
        return sum(len(self._read_rows(*cut)[1]) for cut in self.cuts(0, self.shape[0], 1 << 22))

    def offsets(self, start: int, stop: int) -> np.ndarray:
        if self._indptr is None:
            return np.arange(start, stop + 1) * self.shape[1]
        with self._reading("X/indptr"):
            return self._read_offsets(self._indptr, self.nnz, start, stop, "row")

    def block(self, start: int, stop: int) -> Block:
        return Block(*self._read_rows(start, stop), *self._read_labels(start, stop))

    # Another tool's nodes may be groups or arrays of any type; `_reading` reports a surprise.
    def _open_matrix(self, matrix: Any) -> None:
        if isinstance(matrix, zarr.Array):
            as_matrix(np.empty((0,) * matrix.ndim, matrix.dtype))
            self.shape = (matrix.shape[0], matrix.shape[1])
            self._values: Any = matrix
            return
        if matrix.attrs.get("encoding-type") != "csr_matrix":
            raise StreamhikError(
                f"{self.name}: X is a {matrix.attrs.get('encoding-type')}, which cannot be read "
                "by rows; save it again after `adata.X = adata.X.tocsr()`"
            )
        rows, columns = map(int, matrix.attrs["shape"])
        self.shape = (rows, columns)
        self._indptr, self._ids, self._values = matrix["indptr"], matrix["indices"], matrix["data"]
        as_matrix(np.empty((0, 0), self._values.dtype))
        if self._indptr.shape != (rows + 1,) or self._ids.shape != self._values.shape:
            raise self._folder.damaged("the lengths of X's arrays disagree with its shape")
        if self._ids.dtype.kind not in "iu":
            raise self._folder.damaged("X's feature ids are not integers")
        # Zarr leaves out a chunk of zeros, which sparse values never fill. HTTP has no listing.
        listable = not self._folder.url.startswith("http")
        if self.nnz and listable and self._values.nchunks_initialized < self._values.nchunks:
            raise self._folder.damaged("a chunk of X/data is missing")
        # Ids fill one with zeros only in a matrix of one column, or as a last chunk of one id.
        if self.nnz and listable and self._ids.nchunks_initialized < self._ids.nchunks:
            last = self.nnz % self._ids.chunks[0]
            if columns > 1 and self._ids.nchunks_initialized + (last == 1) < self._ids.nchunks:
                raise self._folder.damaged("a chunk of X/indices is missing")

    def _open_labels(self, root: Any, label: str | None) -> None:
        columns = list(root["obs"].attrs.get("column-order", [])) if "obs" in root else []
        if label is None and "label" not in columns:
            return
        label = "label" if label is None else label
        if label not in columns:
            has = ", ".join(map(repr, columns[:20])) or "none"
            raise StreamhikError(f"{self.name}: obs has no column {label!r}; it has {has}")
        column = root["obs"][label]
        if isinstance(column, zarr.Array):
            labels = cast(StoredArray, column)
        elif "codes" in column:
            labels = column["codes"]
            self._names = plain_labels(column["categories"][:])
        elif column["mask"][:].any():  # a nullable column
            raise StreamhikError(f"{self.name}: a label is missing in the column {label!r}")
        else:
            labels = column["values"]
        if labels.shape != self.shape[:1]:
            raise self._folder.damaged(f"the column {label!r} does not have one label a row")
        self._labels = labels

    def _read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = self.offsets(start, stop)
        entries = slice(int(offsets[0]), int(offsets[-1]))
        with self._reading(f"rows {start} to {stop} of X"):
            if self._indptr is None:
                csr = dense_to_csr(self._values[start:stop])
            else:
                csr = offsets - offsets[0], self._ids[entries], self._values[entries]
        return clean_csr(*csr, self.shape[1], self.name, start)

    def _read_labels(self, start: int, stop: int) -> Labels:
        with self._reading("the labels"):
            return super()._read_labels(start, stop)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            with reaching(self._folder.url):
                yield
        except (MemoryError, PermissionError, StreamhikError):
            raise
        except Exception as error:  # each codec has its own class
            cause = " ".join(str(error).split())
            raise self._folder.damaged(f"{part} cannot be read ({cause})") from error
