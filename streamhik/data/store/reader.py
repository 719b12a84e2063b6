"""Opening a store of either kind, and reading our own."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from streamhik.data.blocks import Block, exact_values
from streamhik.data.indexed import ids_are_valid, ids_rise
from streamhik.data.names.columns import Columns
from streamhik.data.names.selection import Selection
from streamhik.data.store import layout
from streamhik.data.store.chunks import ArrayReader, checksum_of, unseal
from streamhik.data.stored import Store
from streamhik.files.archive import STORE_KINDS, kind_of
from streamhik.files.folders import Folder
from streamhik.files.paths import PathLike, absolute
from streamhik.runtime.errors import StreamhikError


def open_store(path: PathLike, *, label: str | None = None, layer: str | None = None) -> Store:
    """Open a store for reading, without loading its rows.

    Parameters
    ----------
    path : str or path-like
        The folder or URL of a store, or of AnnData, as Zarr or .h5ad, whose `X` is CSR or dense.
    label : str, optional
        The column of AnnData's `obs` that holds the labels. By default, the column "label" if
        there is one.
    layer : str, optional
        The layer of AnnData to read in place of `X`, or "raw".

    Returns
    -------
    Store
        Its rows are read, and checked, when they are asked for.

    Raises
    ------
    StreamhikError
        If `path` holds no store, or one that is unfinished, damaged or of a newer format.
    """
    return open_selected(path, Selection.of(label=label, layer=layer))


def open_selected(path: PathLike, selection: Selection) -> Store:
    folder = Folder(absolute(path), os.fspath(path))
    kind = kind_of(folder.url)
    if kind is None and not folder.fs.exists(folder.path):
        raise StreamhikError(f"{folder.name}: no such store")
    if kind is None and folder.fs.isdir(folder.path):
        raise StreamhikError(f"{folder.name} is not a finished store: it has no zarr.json")
    if kind is None:
        raise StreamhikError(f"{folder.name} is not a store; `convert` makes one from LIBSVM text")
    if kind not in STORE_KINDS:
        raise StreamhikError(f"{folder.name} is a {kind}, not a store")
    manifest = layout.read_manifest(folder) if kind == "store" else None
    asked = selection.asked
    own_label = ((manifest and manifest.features) or {}).get("label")
    if manifest is not None and asked.label in (None, "label", own_label):
        if asked.layer != (manifest.features or {}).get("layer") or not asked.layer:
            asked.only("label", name=folder.name, kind="a converted store")
        return NativeStore(folder, manifest)
    from streamhik.data.anndata.stores import open_anndata

    return open_anndata(folder, selection)


class NativeStore(Store):
    """A store that we wrote. Every chunk is checked against the manifest as it is read."""

    def __init__(self, folder: Folder, manifest: layout.Manifest) -> None:
        self._folder, self.name, self.paths = folder, folder.name, [folder.url]
        self._manifest = manifest
        self.shape = (manifest.rows, manifest.columns)
        arrays = {key: ArrayReader(folder, key, info) for key, info in manifest.arrays.items()}
        self._indptr = arrays[layout.INDPTR]
        self._ids, self._values = arrays[layout.IDS], arrays[layout.DATA]
        self._labels = arrays.get(manifest.label_key)
        self._label_indptr = arrays.get(layout.LABEL_INDPTR)
        self._names = manifest.read_names(folder) if manifest.names else None
        self._columns = Columns.restore(manifest.features) if manifest.features else None
        if self._columns and self._columns.origin == "frame":  # whose strict order ends with it
            self._columns = replace(self._columns, origin="table")
        if self._columns and self._columns.id_limit != manifest.columns:
            raise self._damaged("it has not one name for each feature")

    def __reduce__(self) -> tuple[Callable[[Folder, int], Store], tuple[Folder, int]]:
        return _reopen, (self._folder, self._checksum)

    @cached_property
    def _checksum(self) -> int:
        return self._manifest.checksum

    @property
    def nnz(self) -> int:
        return self._values.shape[0]

    def offsets(self, start: int, stop: int) -> np.ndarray:
        return self._read_offsets(self._indptr, self.nnz, start, stop, "row")

    def block(self, start: int, stop: int) -> Block:
        offsets = self.offsets(start, stop)
        entries = slice(int(offsets[0]), int(offsets[-1]))
        indptr, ids, values = offsets - offsets[0], self._ids[entries], self._values[entries]
        if values.dtype != np.float32:  # for the sake of other rows, perhaps
            values = exact_values(values)
        allowed = ~np.isinf(values) if self._manifest.gaps else np.isfinite(values)
        if not ids_are_valid(ids, self.shape[1]):
            fault = "feature ids that are out of range"
        elif not ids_rise(indptr, ids):
            fault = "feature ids that are repeated or out of order"
        elif not (allowed.all() and (values != 0).all()):
            fault = "values that are zero, NaN or infinite"
        else:
            return Block(indptr, ids, values, *self._read_labels(start, stop))
        raise self._folder.damaged(f"rows {start} to {stop} have {fault}")

    def verify(self, *, n_jobs: int | None = None) -> None:
        super().verify(n_jobs=n_jobs)
        # The rest is read only by other tools.
        info = self._manifest.arrays[layout.ROW_NAMES]
        for index, checksum in enumerate(info.checksums):
            unseal(self._folder, f"{layout.ROW_NAMES}/c/{index}", checksum)
        if self._columns and not self._columns.hashed:
            key, names = layout.feature_names_chunk(self._columns)
            unseal(self._folder, key, checksum_of(names))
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
    return NativeStore(folder, manifest)
