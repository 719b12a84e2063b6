"""Making a store, from files or from blocks of rows in Python."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

from streamhik.data.blocks import BLOCK_NNZ, Block, Source, map_blocks
from streamhik.data.libsvm.text import TextSource
from streamhik.data.names.columns import Columns
from streamhik.data.names.matching import with_ids_of
from streamhik.data.names.selection import ColumnList
from streamhik.data.sources import as_source
from streamhik.data.store import layout
from streamhik.data.store.parts import write_on_cluster
from streamhik.data.store.reader import open_store
from streamhik.data.store.writer import write_arrays
from streamhik.data.stored import Store
from streamhik.files.folders import Folder, destination, published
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
    label: ColumnList = None,
    layer: str | None = None,
    ignore: ColumnList = None,
    categorical: ColumnList = None,
    numeric: ColumnList = None,
    text: ColumnList = None,
    list: ColumnList = None,
    separator: str | None = None,
    ngrams: int | None = None,
    date_format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    missing: str | Iterable[str] | None = None,
    n_jobs: int | None = None,
) -> Store:
    """Convert LIBSVM text, a table or AnnData to a store at `path`, and open it.

    An open Dask cluster parses and writes LIBSVM text. The store has the same bytes either way.

    Parameters
    ----------
    inputs : str, path-like, iterable of these, or Store
        Paths, URLs or globs of text or tables, plain, compressed or in a zip or tar; "-" is
        standard input. Or stores, AnnData or a data frame.
    path : str or path-like
        A new folder or an s3:// URL. The store appears there only when it is whole.
    multilabel : bool, default False
        Whether rows have any number of labels, as in ``0,4``. A column of lists needs no flag.
    overwrite : bool, default False
        Replace a store of ours at `path`. Nothing else is ever replaced.
    label : str, int or list, optional
        The column of a table, or of AnnData's `obs`, that holds the labels. Several columns of a
        table hold 0 and 1, and each is a label.
    layer : str, optional
        The layer of AnnData to read in place of `X`, or "raw".
    ignore : list, optional
        A table's columns to leave out, by name or by number from 1.
    categorical : list, optional
        A table's columns whose numbers are categories.
    numeric : list, optional
        A table's columns that are numbers, whatever they look like.
    text : list, optional
        A table's columns that are text, whatever they look like.
    list : list, optional
        A table's columns that have several categories a row.
    separator : str, optional
        The character between the items or labels of a cell. By default, a comma, semicolon or bar.
    ngrams : int, optional
        Cut text into every run of so many characters, in place of words.
    date_format : str, optional
        How a table's dates are written, such as ``%d/%m/%Y``. By default, as each column shows.
    delimiter : str, optional
        The character between a CSV's cells. By default, a comma, semicolon, tab or bar.
    decimal : {".", ","}, optional
        A CSV's decimal mark. By default, as its first rows show.
    encoding : str, optional
        A CSV's encoding, such as "cp1252". By default, UTF-8.
    header : bool, optional
        Whether a CSV's first row names the columns. By default, as its first rows show.
    missing : list of str, optional
        The cells of a CSV that are missing besides empty ones, in place of NA, NULL and the like.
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
        inputs = [*inputs]
    executor = choose_executor(n_jobs)
    destination(path, layout.STORE, overwrite)  # refused before a table is surveyed
    source = as_source(
        inputs,
        multilabel=multilabel,
        label=label,
        layer=layer,
        ignore=ignore,
        categorical=categorical,
        numeric=numeric,
        text=text,
        list=list,
        separator=separator,
        ngrams=ngrams,
        date_format=date_format,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        header=header,
        missing=missing,
        threads=executor.local,
    )
    # Words are numbered as they first appear, which only one writer can know.
    spread = isinstance(source, TextSource) and source.schema.labels != "strings"
    with published(path, layout.STORE, overwrite) as draft:
        if isinstance(executor, Cluster) and isinstance(source, TextSource) and spread:
            manifest = write_on_cluster(draft, source, executor)
        else:
            threads = executor.local
            if executor is not threads:
                warnings.warn(
                    "only LIBSVM text with numeric labels is converted on a cluster, so this"
                    " process does the work",
                    stacklevel=2,
                )
            with closing(
                map_blocks(partial(_as_stored, source), source, threads, "converting")
            ) as blocks:
                manifest = write_arrays(draft, blocks, threads)
            manifest.columns = _width_read(source)
            manifest.features = source.schema.columns.stored() if source.schema.columns else None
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
        If a value is infinite, if the blocks differ in their kind of label or hold no
        rows, or if `path` is taken.
    """
    if hasattr(blocks, "shape"):
        blocks = [blocks]
    elif isinstance(blocks, tuple) and len(blocks) == 2 and hasattr(blocks[0], "shape"):
        raise StreamhikError("blocks is an iterable of (X, y); for one matrix, give [(X, y)]")
    threads, columns = choose_threads(n_jobs), 0
    named: list[Columns | None] = []  # as the first block is

    def rows() -> Iterator[Block]:
        nonlocal columns
        with progress.stage("writing") as bar:
            for item in blocks:
                matrix, y = (
                    item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
                )
                texts = named[0].texts if named and named[0] else None
                source = as_source(matrix, y, multilabel=multilabel, partial=True, text=texts)
                found = source.schema.columns
                if not named:
                    named.append(found)
                elif named[0] and found and {*found.keys} <= {*named[0].keys}:
                    source = with_ids_of(source, named[0])
                elif any(each and (each.values or each.texts) for each in (found, named[0])):
                    raise StreamhikError(
                        "a block has categories that the first lacks; give one data frame, or"
                        " convert a file"
                    )
                else:  # the names disagree, so columns go by position
                    named[0] = None
                for reader in source.readers(BLOCK_NNZ):
                    block = _as_stored(source, reader.read())
                    bar.advance(block.rows, block.rows)
                    yield block
                columns = max(columns, _width_read(source))

    with published(path, layout.STORE, overwrite) as draft:
        manifest = write_arrays(draft, rows(), threads)
        manifest.columns = columns
        manifest.features = named[0].stored() if named and named[0] else None
        _finish(draft, manifest, "the blocks hold no rows")
    return open_store(path)


def _as_stored(source: Source, block: Block) -> Block:
    columns = source.schema.columns
    return block.sorted() if columns and columns.hashed else block


def _width_read(source: Source) -> int:
    """Return the source's width. That of LIBSVM text is known only after it has been read."""
    if source.schema.columns:
        return source.schema.columns.id_limit
    return source.width if isinstance(source, TextSource) else source.schema.width or 0


def _finish(draft: Folder, manifest: layout.Manifest, if_empty: str) -> None:
    if not manifest.rows:
        raise StreamhikError(if_empty)
    layout.write_documents(draft, manifest)
