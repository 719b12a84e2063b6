"""Blocks of rows to the arrays of a store, in order and in bounded memory."""

from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.labels import INEXACT, fit_float64
from streamhik.data.store import layout
from streamhik.data.store.chunks import ArrayWriter
from streamhik.files.folders import Folder
from streamhik.files.paths import is_url
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads

_UPLOADS = 8


def write_arrays(folder: Folder, blocks: Iterable[Block], threads: Threads) -> layout.Manifest:
    """Write every chunk. The caller sets the manifest's `columns`, and writes the documents."""
    with ThreadPoolExecutor(_UPLOADS if is_url(folder.url) else threads.count) as pool:
        writer = _Writer(folder, pool)
        for block in blocks:
            if block.rows:
                writer.append(block)
        return writer.close()


def chunk_size(key: str) -> int:
    return layout.ENTRY_CHUNK if key in (layout.DATA, layout.IDS) else layout.ROW_CHUNK


class _Writer:
    def __init__(self, folder: Folder, pool: Executor) -> None:
        self._folder, self._pool = folder, pool
        self._arrays: dict[str, ArrayWriter] = {}
        self._codes: dict[str, int] = {}
        self._label_kind: str | None = None
        self._huge_labels, self._unlabelled = False, 0
        self._gaps = 0
        self._add(layout.DATA, np.empty(0, np.float32))
        self._add(layout.IDS, np.empty(0, np.int32))
        self._add(layout.INDPTR, np.zeros(1, np.int64))
        self._add(layout.ROW_NAMES, np.empty(0, np.int64))

    def append(self, block: Block) -> None:
        rows = len(self._arrays[layout.ROW_NAMES])
        self._add(layout.ROW_NAMES, np.arange(rows, rows + block.rows))
        self._add(layout.INDPTR, block.indptr[1:] + len(self._arrays[layout.DATA]))
        self._add(layout.DATA, block.data)
        self._gaps += int(np.count_nonzero(np.isnan(block.data)))
        self._add(layout.IDS, block.indices)
        self._add_labels(block)

    def close(self) -> layout.Manifest:
        if layout.LABEL_INDPTR in self._arrays and not self._codes:
            self._add(layout.LABELS, np.empty(0, bool))  # even if no row had a label
        manifest = layout.Manifest(0, {key: array.close() for key, array in self._arrays.items()})
        manifest.unlabelled = self._unlabelled
        manifest.gaps = self._gaps
        if self._has_codes:
            manifest.write_names(self._folder, list(self._codes) or [""])
        return manifest

    @property
    def _has_codes(self) -> bool:
        return any(key.endswith("/codes") for key in self._arrays)

    def _add(self, key: str, values: np.ndarray) -> None:
        if key not in self._arrays:
            chunk = chunk_size(key)
            self._arrays[key] = ArrayWriter(self._folder, key, values.dtype, chunk, self._pool)
        self._arrays[key].append(values)

    def _add_labels(self, block: Block) -> None:
        labels, key = block.labels, layout.LABEL
        kind = "no labels" if labels is None else "one label a row"
        if block.label_indptr is not None:
            kind, key = "several labels a row", layout.LABELS
        if self._label_kind not in (None, kind):
            raise StreamhikError(f"a block has {kind}, but earlier ones have {self._label_kind}")
        if block.label_indptr is not None:
            before = len(self._arrays.get(f"{key}/codes" if self._codes else key, ()))
            first = 1 if self._label_kind else 0
            self._add(layout.LABEL_INDPTR, block.label_indptr[first:] + before)
        self._label_kind = kind
        if labels is None or not len(labels):
            return
        strings = labels.dtype.kind == "U"
        if key in self._arrays if strings else self._has_codes:
            raise StreamhikError("the labels are strings in some blocks and numbers in others")
        known = np.ones(len(labels), bool) if block.unlabelled is None else ~block.unlabelled
        self._unlabelled += len(known) - int(known.sum())
        if strings:
            codes = np.full(len(labels), -1, np.int32)
            codes[known] = self._encode(labels[known])
            self._add(f"{key}/codes", codes)
        else:
            self._huge_labels |= not fit_float64(labels)
            labels = labels if known.all() else np.where(known, labels, np.nan)
            self._add(key, labels.astype(labels.dtype.newbyteorder("=")))
            if self._huge_labels and self._arrays[key].dtype.kind == "f":
                raise StreamhikError(INEXACT)

    def _encode(self, labels: np.ndarray) -> np.ndarray:
        """Number the names as they first appear, which does not depend on how rows are cut."""
        names, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        for name in names[np.argsort(first)].tolist():
            self._codes.setdefault(name, len(self._codes))
        if len(self._codes) > layout.MAX_NAMES:
            raise StreamhikError(f"the labels are past the limit of {layout.MAX_NAMES:,} names")
        return np.array([self._codes[name] for name in names.tolist()], np.int32)[inverse]
