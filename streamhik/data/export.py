"""A store back to LIBSVM text."""

import os
from contextlib import closing
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, map_blocks
from streamhik.data.labels import fit_float64
from streamhik.data.libsvm.printer import EMPTY_ROW, print_rows
from streamhik.data.store.reader import open_store
from streamhik.data.stored import Store
from streamhik.files.archive import kind_of
from streamhik.files.atomic import atomic_file
from streamhik.files.compression import compressing
from streamhik.files.folders import check_outside_stores
from streamhik.files.paths import PathLike
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads

_BLOCK_NNZ = 1 << 17  # smaller blocks cost time in Python, larger ones memory


def export(
    store: Store | PathLike,
    path: PathLike,
    *,
    overwrite: bool = False,
    label: str | None = None,
    layer: str | None = None,
    n_jobs: int | None = None,
) -> None:
    """Write LIBSVM text that converts back to the same store.

    Parameters
    ----------
    store : Store, str or path-like
        An open store, or the path or URL of one. Its labels must be numbers.
    path : str or path-like
        A file or URL, compressed if it ends in .gz, .bz2, .xz or .zst; "-" is standard output.
        A file appears only when it is whole.
    overwrite : bool, default False
        Replace a file at `path`. A store, a model or a calibration is never replaced.
    label : str, optional
        The column of AnnData's `obs` that holds the labels.
    layer : str, optional
        The layer of AnnData to read in place of `X`, or "raw".
    n_jobs : int, optional
        Threads to use; -1 is every core. By default, `OMP_NUM_THREADS` or every core.

    Raises
    ------
    StreamhikError
        If the store has no labels or has strings as labels, if a value is missing, or if `path`
        is taken.
    """
    if not isinstance(store, Store) or (label, layer) != (None, None):
        where = store.paths[0] if isinstance(store, Store) else store
        store = open_store(where, label=label, layer=layer)
    if kind := kind_of(path):
        raise StreamhikError(f"{os.fspath(path)} is a {kind}, so it is kept; choose another path")
    check_outside_stores(path)
    threads = choose_threads(n_jobs)
    texts = map_blocks(partial(_format, store), store, threads, "exporting", _BLOCK_NNZ)
    with (
        atomic_file(path, overwrite=overwrite) as raw,
        compressing(raw, os.fspath(path)) as file,
        closing(texts),
    ):
        width, ending = 0, b""
        for text, used in texts:  # the last line's ending is held back, to give the width
            file.write(ending)
            ending = _ending(text)
            file.write(text[: -len(ending)])
            width = max(width, used)
        if ending and width < store.shape[1]:
            ending = b" %d:0\n" % (store.shape[1] - 1)
        file.write(ending)


def _ending(text: memoryview) -> bytes:
    """Return the end of the last line, which a pair that gives the store's width may replace."""
    empty_line = EMPTY_ROW + b"\n"
    return empty_line if text[-len(empty_line) :] == empty_line else b"\n"


def _format(store: Store, block: Block) -> tuple[memoryview, int]:
    """Return the block's lines, and one more than its largest id."""
    if block.labels is None or block.labels.dtype.kind == "U":
        has = "no labels (name a column with --label)" if block.labels is None else "string labels"
        raise StreamhikError(f"{store.name} has {has}, but LIBSVM text needs a number for each row")
    if block.unlabelled is not None:
        raise StreamhikError(f"{store.name} lacks some labels, but LIBSVM text needs each row's")
    if not fit_float64(block.labels):
        raise StreamhikError(f"{store.name} has a label past 2^53, which text cannot keep exactly")
    if np.isnan(block.data).any():
        feature = int(block.indices[np.isnan(block.data).argmax()])
        columns = store.schema.columns
        which = repr(columns.features[feature]) if columns else feature
        raise StreamhikError(
            f"{store.name} has missing values (NaN) of feature {which}, which LIBSVM text cannot"
            " tell from zeros; train on the store itself"
        )
    return print_rows(block), int(block.indices.max(initial=-1)) + 1
