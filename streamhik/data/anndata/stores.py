"""AnnData on disk, as Zarr or as HDF5, read through their libraries whatever the codecs."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.anndata.bands import Banded
from streamhik.data.anndata.frames import Annotation, Frame, is_array, text_of
from streamhik.data.blocks import Block, Schema
from streamhik.data.labels import if_any
from streamhik.data.matrix import as_matrix, clean_csr, dense_to_csr
from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.selection import NoSuchLabel, Selection
from streamhik.data.stored import Store, StoredLabels
from streamhik.files.archive import HDF5, kind_of
from streamhik.files.folders import Folder
from streamhik.files.paths import READ_AHEAD, is_url, reaching, storage_options
from streamhik.runtime.errors import StreamhikError, missing_extra, warn

_LIBRARY_BYTES = 20 << 20


def open_anndata(folder: Folder, selection: Selection) -> "AnnDataStore":
    selection.asked.only("label", "layer", "row_names", name=folder.name, kind="AnnData")
    with _reading(folder.name, "its metadata"):
        root = _open_root(folder)
        obs = Frame(root, "obs")
        label = chosen_label(obs.names, selection, folder.name)
        layer = chosen_layer(_layers(root, selection), selection, folder.name)
        if layer is None and "X" not in root:
            raise StreamhikError(f"{folder.name} is not AnnData, or needs --layer: it has no X")
        matrix, var = ("X" if layer is None else f"layers/{layer}"), "var"
        if layer == "raw" and matrix not in root:
            matrix, var = ("raw/X", "raw/var") if "raw/X" in root else ("raw.X", "raw.var")
        genes = Frame(root, var)
        names = genes.column(genes.index).texts(slice(None)).tolist() if genes.index else []
        store = AnnDataStore(
            folder.name,
            root[matrix],
            columns_of(names, label, layer),
            None if label is None else obs.column(label),
            obs.column(obs.index or "_index") if selection.asked.row_names else None,
            selection.predicting,
        )
        store.paths = [folder.url]
        store.reopen = (folder, replace(selection.asking(label=label, layer=layer), like=None))
    return store


def chosen_label(names: list[str], selection: Selection, name: str) -> str | None:
    """Choose the labels' column: the user's, or else the model's, or else the one named "label"."""
    if selection.asked.label is None:
        usual = (selection.like and selection.like.label, "label")
        return next((each for each in usual if each in names), None)
    if str(selection.asked.label) not in names:
        has = listed(names, 20) or "none"
        raise NoSuchLabel(f"{name}: obs has no column {selection.asked.label!r}; it has {has}")
    return str(selection.asked.label)


def chosen_layer(layers: list[str], selection: Selection, name: str) -> str | None:
    """Choose the user's layer, or else the model's. None stands for X."""
    layer = selection.asked.layer or (selection.like.layer if selection.like else None)
    if layer in layers or layer in (None, "X"):
        return layer if layer in layers else None
    whose = "" if selection.asked.layer else ", on which the model was trained"
    raise StreamhikError(
        f"{name} has no layer {layer!r}{whose}; give --layer one of {listed(['X', *layers], 20)}"
    )


def columns_of(names: list[str], label: str | None, layer: str | None) -> Columns | None:
    return Columns(tuple(names), "anndata", label=label, layer=layer) if names else None


class AnnDataStore(Store):
    reopen: tuple[Folder, Selection]
    _mask: Any

    def __init__(
        self,
        name: str,
        matrix: Any,
        columns: Columns | None,
        labels: Annotation | None,
        row_names: Annotation | None,
        clips: bool,
    ) -> None:
        """`matrix` is a dense array, or the group of a CSR matrix."""
        self.name, self.paths, self._columns, self._row_names = name, [], columns, row_names
        self._clips = clips
        self._indptr: Banded | None = None
        self._ids_have_gaps, self._process = False, os.getpid()
        if is_array(matrix):
            as_matrix(np.empty((0,) * matrix.ndim, matrix.dtype))
            self.shape, self._values = (matrix.shape[0], matrix.shape[1]), Banded(matrix)
        else:
            self._open_sparse(matrix)
        self._reader_bytes = _LIBRARY_BYTES + self._values.nbytes * (1 + bool(self._indptr))
        self._labels, self._names, self._mask = labels or (None, None, None)
        if self._labels is not None and self._labels.shape != self.shape[:1]:
            raise self._damaged("its column of labels does not have one for each row")
        if columns and columns.width != self.shape[1]:
            raise self._damaged("var does not have one name for each feature")

    def __reduce__(self) -> tuple[Callable[..., Store], tuple[Folder, Selection]]:
        return _reopened, self.reopen

    @property
    def schema(self) -> Schema:
        return super().schema._replace(stays_here=not self.paths)

    @cached_property
    def nnz(self) -> int:
        if self._indptr is not None:
            return int(self._values.shape[0])
        return sum(len(self._read_rows(*cut)[1]) for cut in self.cuts(0, self.shape[0], 1 << 22))

    def offsets(self, start: int, stop: int) -> np.ndarray:
        if self.paths and self._process != os.getpid():  # forked, with the parent's connections
            vars(self).update(vars(_reopened(*self.reopen)))
        if self._indptr is None:
            return np.arange(start, stop + 1) * self.shape[1]
        with _reading(self.name, "X/indptr"):
            return self._read_offsets(self._indptr, self.nnz, start, stop, "row")

    def block(self, start: int, stop: int) -> Block:
        rows = self._read_rows(start, stop)
        with _reading(self.name, "the rows' names"):
            names = self._row_names.texts(slice(start, stop)) if self._row_names else None
        return Block(*rows, *self._read_labels(start, stop), names)

    def _open_sparse(self, matrix: Any) -> None:
        attributes = matrix.attrs
        kind = text_of(attributes.get("encoding-type") or attributes.get("h5sparse_format"))
        if not kind.startswith("csr"):
            raise StreamhikError(
                f"{self.name}: X is a {kind}, which cannot be read by rows; save it again after"
                " `adata.X = adata.X.tocsr()`"
            )
        rows, columns = map(int, attributes.get("shape", attributes.get("h5sparse_shape")))
        self.shape = (rows, columns)
        self._indptr, self._ids, self._values = (
            Banded(matrix[key]) for key in ("indptr", "indices", "data")
        )
        as_matrix(np.empty((0, 0), self._values.dtype))
        if self._indptr.shape != (rows + 1,) or self._ids.shape != self._values.shape:
            raise self._damaged("the lengths of X's arrays disagree with its shape")
        if self._ids.dtype.kind not in "iu":
            raise self._damaged("X's feature ids are not integers")
        if self.nnz and not self.name.startswith(("http://", "https://")):  # HTTP has no listing
            self._ids_have_gaps = _has_gaps(matrix["indices"])
            if _has_gaps(matrix["data"]):
                warn(
                    f"{self.name}: chunks of X/data are absent, and are read as zeros. Zarr leaves"
                    " such chunks out, but so does an unfinished copy."
                )

    def _read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = self.offsets(start, stop)
        entries = slice(int(offsets[0]), int(offsets[-1]))
        with _reading(self.name, f"rows {start} to {stop} of X"):
            if self._indptr is None:
                csr = dense_to_csr(self._values[start:stop])
            else:
                csr = offsets - offsets[0], self._ids[entries], self._values[entries]
        if self._ids_have_gaps:  # read as id 0, which a row has only once
            zeros = np.searchsorted(np.flatnonzero(csr[1] == 0), csr[0])
            if np.diff(zeros).max(initial=0) > 1:
                raise self._damaged("a chunk of X/indices is missing")
        return clean_csr(*csr, self.shape[1], self.name, start, self._clips)

    def _read_labels(self, start: int, stop: int) -> StoredLabels:
        with _reading(self.name, "the labels"):
            if self._labels is not None and self._labels.dtype.kind in "OST":
                labels, missing = Annotation(self._labels).texts(slice(start, stop)), None
            else:
                labels, _, missing = super()._read_labels(start, stop)  # type: ignore[assignment]
            if self._mask is not None:
                missing = if_any(self._mask[start:stop])
        return labels, None, missing


def _layers(root: Any, selection: Selection) -> list[str]:
    """List the layers. A web server lists no folders, so the wanted one is first tried by name."""
    wanted = selection.asked.layer or (selection.like and selection.like.layer)
    if not wanted:
        return []
    if f"layers/{wanted}" in root:
        return [wanted]
    raw = ["raw"] * ("raw/X" in root or "raw.X" in root)
    with suppress(KeyError, FileNotFoundError):
        return [*root["layers"].keys(), *raw]
    return raw


def _open_root(folder: Folder) -> Any:
    if kind_of(folder.url) != HDF5:
        import zarr

        # The consolidated list would have us parse all of `uns`, where zarr may fail.
        options = storage_options(folder.url) or None
        return zarr.open_group(
            folder.url, mode="r", use_consolidated=False, storage_options=options
        )
    try:
        import h5py
    except ImportError:
        raise missing_extra("h5ad", f"reading {folder.name}") from None
    return h5py.File(
        folder.fs.open(folder.path, block_size=READ_AHEAD) if is_url(folder.url) else folder.path,
        "r",
    )


def _reopened(folder: Folder, selection: Selection) -> Store:
    with warnings.catch_warnings(action="ignore"):  # the first opening has said it
        return open_anndata(folder, selection)


def _has_gaps(array: Any) -> bool:
    return getattr(array, "nchunks_initialized", 0) < getattr(array, "nchunks", 0)


@contextmanager
def _reading(name: str, part: str) -> Iterator[None]:
    try:
        with reaching(name):
            yield
    except (MemoryError, PermissionError, StreamhikError):
        raise
    except Exception as error:  # each codec has its own class
        cause = " ".join(str(error).split())
        raise StreamhikError(
            f"{name} is a damaged store: {part} cannot be read ({cause})"
        ) from error
