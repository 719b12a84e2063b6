"""Making a store, from files or from blocks of rows in Python."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from streamhik.data.blocks import BLOCK_NNZ, Block, Source, map_blocks
from streamhik.data.libsvm.text import TextSource
from streamhik.data.sources import as_source
from streamhik.data.store import layout
from streamhik.data.store.parts import write_on_cluster
from streamhik.data.store.reader import open_store
from streamhik.data.store.writer import write_arrays
from streamhik.data.stored import Store
from streamhik.files.folders import Folder, published
from streamhik.files.paths import PathLike
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor, choose_threads


def convert(
    inputs: PathLike | Iterable[PathLike] | Store,
    path: PathLike,
    *,
    multilabel: bool = False,
    overwrite: bool = False,
    label: str | None = None,
    n_jobs: int | None = None,
) -> Store:
    """Convert LIBSVM text to a store at `path`, and open it.

    An open Dask cluster does the parsing and writing. The store has the same bytes either way.

    Parameters
    ----------
    inputs : str, path-like, iterable of these, or Store
        Paths, URLs or globs of text, plain or ending in .gz, .bz2, .xz or .zst; "-" is standard
        input. Or one store, which may be an AnnData Zarr store.
    path : str or path-like
        A new folder or an s3:// URL. The store appears there only when it is whole.
    multilabel : bool, default False
        Whether rows have any number of labels, as in ``0,4``.
    overwrite : bool, default False
        Replace a store of ours at `path`. Nothing else is ever replaced.
    label : str, optional
        The column of an AnnData input's `obs` that holds the labels.
    n_jobs : int, optional
        Threads to use; -1 is every core. By default, `OMP_NUM_THREADS` or every core.

    Returns
    -------
    Store
        The new store, open for reading.

    Raises
    ------
    StreamhikError
        If a line is not LIBSVM text, if there are no rows, or if `path` is taken.
    """
    if isinstance(inputs, Iterator):  # as Path.glob gives
        inputs = list(inputs)
    executor = choose_executor(n_jobs)
    source = as_source(inputs, multilabel=multilabel, label=label)
    with published(path, layout.STORE, overwrite) as draft:
        if isinstance(executor, Cluster) and isinstance(source, TextSource):
            manifest = write_on_cluster(draft, source, executor)
        else:
            threads = executor.local
            with closing(map_blocks(lambda block: block, source, threads, "converting")) as blocks:
                manifest = write_arrays(draft, blocks, threads)
            manifest.columns = _width_read(source)
        if manifest.rows and not manifest.columns and isinstance(source, TextSource):
            raise StreamhikError(f"{source.name} is not LIBSVM text: it has no id:value pair")
        _finish(draft, manifest, f"{source.name} is empty: it has no rows")
    return open_store(path)


def write_store(
    path: PathLike,
    blocks: Iterable[object],
    *,
    multilabel: bool = False,
    overwrite: bool = False,
    n_jobs: int | None = None,
) -> Store:
    """Write an iterable of `(X, y)`, or of `X` alone, to a store at `path`, and open it.

    Parameters
    ----------
    path : str or path-like
        A new folder or an s3:// URL. The store appears there only when it is whole.
    blocks : iterable of (X, y), or of X
        Consecutive rows, of which one item is in memory at a time. `X` is a SciPy, NumPy or Dask
        matrix. `y` holds numbers or strings, or several labels a row as a list of lists or a 0/1
        matrix.
    multilabel : bool, default False
        Keep the labels as sets, even if `y` gives one a row.
    overwrite : bool, default False
        Replace a store of ours at `path`. Nothing else is ever replaced.
    n_jobs : int, optional
        Threads to use; -1 is every core. By default, `OMP_NUM_THREADS` or every core.

    Returns
    -------
    Store
        The new store, open for reading. It is as wide as the widest `X`.

    Raises
    ------
    StreamhikError
        If a value is NaN or infinite, if the blocks differ in their kind of label or hold no
        rows, or if `path` is taken.
    """
    if hasattr(blocks, "shape"):
        blocks = [blocks]
    elif isinstance(blocks, tuple) and len(blocks) == 2 and hasattr(blocks[0], "shape"):
        raise StreamhikError("blocks is an iterable of (X, y); for one matrix, give [(X, y)]")
    threads, columns = choose_threads(n_jobs), 0

    def rows() -> Iterator[Block]:
        nonlocal columns
        with progress.stage("writing") as bar:
            for item in blocks:
                matrix, y = (
                    item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
                )
                source = as_source(matrix, y, multilabel=multilabel)
                for reader in source.readers(BLOCK_NNZ):
                    block = reader.read()
                    bar.advance(block.rows, block.rows)
                    yield block
                columns = max(columns, _width_read(source))

    with published(path, layout.STORE, overwrite) as draft:
        manifest = write_arrays(draft, rows(), threads)
        manifest.columns = columns
        _finish(draft, manifest, "the blocks hold no rows")
    return open_store(path)


def _width_read(source: Source) -> int:
    """Text tells its width only once all of it is read."""
    return source.width if isinstance(source, TextSource) else source.schema.width or 0


def _finish(draft: Folder, manifest: layout.Manifest, if_empty: str) -> None:
    if not manifest.rows:
        raise StreamhikError(if_empty)
    layout.write_documents(draft, manifest)
