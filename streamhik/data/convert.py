"""Making a store, from files or from blocks of rows in Python."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from streamhik.data.blocks import BLOCK_NNZ, Block, map_blocks
from streamhik.data.libsvm.text import TextSource
from streamhik.data.sources import as_source
from streamhik.data.store import layout
from streamhik.data.store.chunks import Folder
from streamhik.data.store.parts import write_on_cluster
from streamhik.data.store.reader import Store, open_store
from streamhik.data.store.staging import staged
from streamhik.data.store.writer import write_arrays
from streamhik.files.paths import PathLike
from streamhik.runtime import progress, workers
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads


def convert(
    inputs: Any,
    path: PathLike,
    *,
    multilabel: bool = False,
    overwrite: bool = False,
    label: str | None = None,
) -> Store:
    """Convert LIBSVM text to a store at `path`, and open it.

    `inputs` is a path, URL or glob, or a list of them; "-" is standard input. It may also be an
    AnnData Zarr store, whose labels are in the column `label` of `obs`. `overwrite` replaces a
    store of ours once the new one is whole. An open Dask cluster does the parsing and writing.
    """
    if isinstance(inputs, Iterator):  # as Path.glob gives
        inputs = list(inputs)
    source: Any = as_source(inputs, multilabel=multilabel, label=label)
    is_text = isinstance(source, TextSource)
    with staged(path, overwrite) as draft:
        if workers.cluster() and is_text:
            manifest = write_on_cluster(draft, source)
        else:
            blocks: Any = map_blocks(lambda block: block, source, choose_threads(), "converting")
            with workers.locally(), closing(blocks):
                manifest = write_arrays(draft, blocks)
            manifest.columns = source.width
        if manifest.rows and not manifest.columns and is_text:
            raise StreamhikError(f"{source.name} is not LIBSVM text: it has no id:value pair")
        _finish(draft, manifest, f"{source.name} is empty: it has no rows")
    return open_store(path)


def write_store(
    path: PathLike, blocks: Iterable[Any], *, multilabel: bool = False, overwrite: bool = False
) -> Store:
    """Write an iterable of `(X, y)`, or of `X` alone, to a store at `path`, and open it.

    `X` is a SciPy, NumPy or Dask matrix. `y` holds numbers or strings, or several labels a row
    as a list of lists or a 0/1 matrix. The store is as wide as the widest `X`.
    """
    if hasattr(blocks, "shape"):
        blocks = [blocks]
    elif isinstance(blocks, tuple) and len(blocks) == 2 and hasattr(blocks[0], "shape"):
        raise StreamhikError("blocks is an iterable of (X, y); for one matrix, give [(X, y)]")
    columns = 0

    def rows() -> Iterator[Block]:
        nonlocal columns
        with progress.stage("writing") as bar:
            for item in blocks:
                matrix, y = (
                    item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
                )
                source: Any = as_source(matrix, y, multilabel=multilabel)
                for reader in source.readers(BLOCK_NNZ):
                    block = reader.read()
                    bar.advance(block.rows, block.rows)
                    yield block
                columns = max(columns, source.width)

    with staged(path, overwrite) as draft:
        manifest = write_arrays(draft, rows())
        manifest.columns = columns
        _finish(draft, manifest, "the blocks hold no rows")
    return open_store(path)


def _finish(draft: Folder, manifest: layout.Manifest, if_empty: str) -> None:
    if not manifest.rows:
        raise StreamhikError(if_empty)
    layout.write_documents(draft, manifest)
