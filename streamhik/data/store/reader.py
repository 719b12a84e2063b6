"""Reading a store: ours, or an AnnData Zarr store that another tool wrote."""

import json
import os
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Schema, map_blocks
from streamhik.data.indexed import Rows, ids_are_valid, ids_rise, offsets_are_valid
from streamhik.data.labels import plain_labels
from streamhik.data.store import layout
from streamhik.data.store.chunks import ArrayReader, Folder
from streamhik.files.archive import kind_of
from streamhik.files.paths import PathLike, absolute
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads


def open_store(path: PathLike, *, label: str | None = None) -> "Store":
    """Open a store for reading, without loading its rows.

    An AnnData Zarr store opens too; `label` names the column of `obs` that holds its labels.
    """
    folder = Folder(absolute(path), os.fspath(path))
    kind = kind_of(folder.url)
    if kind is None and not folder.fs.exists(folder.path):
        raise StreamhikError(f"{folder.name}: no such store")
    if kind is None and folder.fs.isdir(folder.path):
        raise StreamhikError(f"{folder.name} is not a finished store: it has no zarr.json")
    if kind is None:
        raise StreamhikError(f"{folder.name} is not a store; `convert` makes one from LIBSVM text")
    if kind != "store":
        raise StreamhikError(f"{folder.name} is a {kind}, not a store")
    manifest = layout.read_manifest(folder)
    if manifest is not None and label in (None, "label"):
        return Store(folder, manifest)
    from streamhik.data.anndata.zarr_store import ForeignStore

    return ForeignStore(folder, label)


class Store(Rows):
    """A sparse matrix and its labels on disk. `store[a:b]` reads rows as a CSR matrix."""

    def __init__(self, folder: Folder, manifest: layout.Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.shape = (manifest.rows, manifest.columns)
        arrays = {key: ArrayReader(folder, key, info) for key, info in manifest.arrays.items()}
        self._indptr: Any = arrays[layout.INDPTR]
        self._ids: Any = arrays[layout.IDS]
        self._values: Any = arrays[layout.DATA]
        self._labels: Any = arrays.get(manifest.label_key)
        self._label_indptr: Any = arrays.get(layout.LABEL_INDPTR)
        self._names = manifest.read_names(folder) if manifest.names else None

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<store {self.name!r}: {rows:,} x {columns:,}, {self.nnz:,} non-zeros>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._folder, self._checksum)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._folder.name

    @property
    def paths(self) -> list[str]:  # type: ignore[override]
        return [self._folder.url]

    @property
    def nnz(self) -> int:
        return int(self._values.shape[0])

    @property
    def multilabel(self) -> bool:
        return self._label_indptr is not None

    @property
    def schema(self) -> Schema:
        if self._labels is None:
            return Schema(self.shape[1], None)
        numeric = self._names is None and self._labels.dtype.kind in "biuf"
        return Schema(self.shape[1], "numbers" if numeric else "strings", self.multilabel)

    @property
    def labels(self) -> Any:
        """All labels, read now: an array, a list of one list a row if multi-label, or None."""
        labels, indptr = self._read_labels(0, self.shape[0])
        if indptr is None:
            return labels
        flat, offsets = labels.tolist(), indptr.tolist()
        return [flat[offsets[row] : offsets[row + 1]] for row in range(self.shape[0])]

    def describe(self) -> dict[str, Any]:
        """What is known without reading the rows."""
        return {
            "kind": "store",
            "rows": self.shape[0],
            "features": self.shape[1],
            "nnz": self.nnz,
            "labels": self.schema.labels,
            "multilabel": self.multilabel,
        }

    def verify(self, *, n_jobs: int | None = None) -> None:
        """Read everything, and raise at the first checksum, id, offset or value that is wrong."""
        for _ in map_blocks(lambda block: None, self, choose_threads(n_jobs), "verifying"):
            pass
        self._verify_rest()

    def offsets(self, start: int, stop: int) -> np.ndarray:
        return self._offsets(self._indptr, self.nnz, start, stop, "row")

    def block(self, start: int, stop: int) -> Block:
        return Block(*self._read_rows(start, stop), *self._read_labels(start, stop))

    @cached_property
    def _checksum(self) -> int:
        return self._manifest.checksum

    def _read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = self.offsets(start, stop)
        entries = slice(int(offsets[0]), int(offsets[-1]))
        indptr, ids, values = offsets - offsets[0], self._ids[entries], self._values[entries]
        if not ids_are_valid(ids, self.shape[1]):
            fault = "feature ids that are out of range"
        elif not ids_rise(indptr, ids):
            fault = "feature ids that are repeated or out of order"
        elif not (np.isfinite(values).all() and (values != 0).all()):
            fault = "values that are zero, NaN or infinite"
        else:
            return indptr, ids, values
        raise self._folder.damaged(f"rows {start} to {stop} have {fault}")

    def _offsets(self, array: Any, total: int, start: int, stop: int, what: str) -> np.ndarray:
        offsets = array[start : stop + 1].astype(np.int64, copy=False)
        if (
            len(offsets) != stop - start + 1
            or not offsets_are_valid(offsets, total)
            or (start == 0 and offsets[0] != 0)
            or (stop == self.shape[0] and offsets[-1] != total)
        ):
            raise self._folder.damaged(
                f"rows {start} to {stop} have {what} offsets that are out of range"
            )
        return offsets

    def _read_labels(self, start: int, stop: int) -> tuple[Any, np.ndarray | None]:
        if self._labels is None:
            return None, None
        indptr = None
        if self.multilabel:
            indptr = self._offsets(self._label_indptr, self._labels.shape[0], start, stop, "label")
            start, stop, indptr = int(indptr[0]), int(indptr[-1]), indptr - indptr[0]
        labels = self._labels[start:stop]
        if self._names is not None and ids_are_valid(labels, len(self._names)):
            return self._names[labels], indptr
        if self._names is not None:
            raise StreamhikError(f"{self.name}: a label is missing, or its code is out of range")
        try:
            return plain_labels(labels), indptr
        except StreamhikError as error:
            raise StreamhikError(f"{self.name}: {error}") from None

    def _verify_rest(self) -> None:
        """Check the files that only other tools read."""
        info = self._manifest.arrays[layout.ROW_NAMES]
        for index, checksum in enumerate(info.checksums):
            self._folder.unseal(f"{layout.ROW_NAMES}/c/{index}", checksum)
        for key, expected in layout.documents(self._manifest).items():
            try:
                found = json.loads(self._folder.read(key))
                # Other tools may add attributes, and columns to obs.
                found["attributes"] = {
                    name: value if name == "column-order" else found["attributes"][name]
                    for name, value in expected["attributes"].items()
                }
                sound = all(found[name] == value for name, value in expected.items())
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                sound = False
            if not sound:
                raise self._folder.damaged(f"{key} is missing or altered")


def _reopen(folder: Folder, checksum: int) -> Store:
    manifest = layout.read_manifest(folder)
    if manifest is None or manifest.checksum != checksum:
        raise StreamhikError(f"{folder.name} was replaced or removed after it was opened")
    return Store(folder, manifest)
