"""Opens whatever a user gives as data, as a source of blocks."""

import os
from typing import Any

import numpy as np

from streamhik.data.blocks import Source
from streamhik.data.chain import Chain, name_of
from streamhik.data.labels import as_labels
from streamhik.data.libsvm.dialect import dialect_of, has_pairs
from streamhik.data.matrix import (
    as_frame,
    as_matrix,
    is_anndata,
    is_arrow,
    is_dask_frame,
    is_frame,
    is_pandas,
    matrix_source,
)
from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.matching import grown, united, weighted_by, with_ids_of
from streamhik.data.names.selection import DIALECT, ONE_WAY, TABLE_FLAGS, Selection, as_list
from streamhik.data.names.spelling import respelled
from streamhik.data.spool import Spool
from streamhik.data.stored import Store
from streamhik.data.tables.cells import Table, missing_in
from streamhik.data.tables.frame import DaskFrameTable, FrameTable, TextTable, is_plain
from streamhik.data.tables.lines.formats import TABLE_SUFFIXES, line_format, line_tables
from streamhik.data.tables.lines.texts import TEXT
from streamhik.data.tables.parquet import table as parquet
from streamhik.data.tables.partitions import partition_of, partitioned
from streamhik.files.archive import HDF5_START, STORE_KINDS, kind_of
from streamhik.files.inputs import InputFile, PlainCopy, expand, locate, require_no_log
from streamhik.files.scratch import ScratchSpace
from streamhik.runtime.errors import StreamhikError, warn

_BLOCK_NNZ = 1 << 18
_SPREADSHEETS = (".xls", ".xlsx", ".ods")


def is_stored(X: object) -> bool:
    """Whether X brings its own labels: paths, stores or AnnData, rather than a matrix."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | os.PathLike | Store) or is_anndata(X) or isinstance(X, Source)


def as_source(
    data: object, y: object = None, columns: Columns | None = None, **selected: Any
) -> Source:
    """Open paths, URLs or globs, stores, AnnData, or a matrix or data frame with its labels `y`.

    `columns` names a matrix's. `selected` are the fields of `Selection` and `ReadOptions`.
    """
    selection = Selection.of(**selected)
    if is_anndata(data):
        from streamhik.data.anndata.objects import anndata_source

        source = anndata_source(data, y, selection)
    elif is_stored(data):
        source = _stored(list(data) if isinstance(data, list | tuple) else [data], selection)
        if y is not None:
            raise StreamhikError(f"{source.name} is read with its own labels; leave y out")
    elif isinstance(data, list | tuple) and not data:
        raise StreamhikError("no data was given")
    else:
        source = _in_memory(as_frame(data), y, columns, selection)
    like = selection.like
    if like and selection.needs_weights(bool(source.schema.labels)) and not source.schema.weighted:
        source = weighted_by(source, str(like.weight))
    if selection.growing and selection.like and source.schema.columns:
        return grown(source, selection.like, selection.excused)
    return with_ids_of(source, selection.like, selection.excused) if "like" in selected else source


def validation_source(training: Source, data: object, y: object, scratch: str | None) -> Source:
    """Open validation rows with the training rows' ids and labels, to be read repeatedly."""
    schema = training.schema
    if schema.held_by:
        raise StreamhikError(ONE_WAY)
    source = as_source(
        data,
        y,
        like=schema.columns,
        classes=np.zeros(0, str) if schema.labels == "strings" else None,
        multilabel=schema.multilabel,
        weighing="all",
        scratch=scratch,
    )
    if source.size == 0 or not source.schema.labels:
        raise StreamhikError(f"--validate: {source.name} has no labelled rows")
    width = source.schema.width
    if not source.paths and width and schema.width and width != schema.width:
        raise StreamhikError(
            f"--validate: {source.name} has {width} features, and the training rows {schema.width}"
        )
    if not source.paths and source.size is None:  # a pipe
        blocks = (reader.read() for reader in source.readers(_BLOCK_NNZ))
        source = Spool.of(source, blocks, ScratchSpace(0, scratch))
    if schema.labels == "strings" and (first := next(training.readers(_BLOCK_NNZ), None)):
        source = respelled(source, np.unique(np.asarray(first.read().labelled().labels)))
    elif schema.labels == "numbers":
        source = respelled(source, np.zeros(1))
    return source


def needs_reading(frame: Any, selection: Selection) -> bool:
    """Whether X is a data frame that is more than a matrix of numbers."""
    chosen = any(as_list(getattr(selection.asked, flag)) for flag in TABLE_FLAGS)
    if not is_frame(frame):
        return isinstance(frame, TextTable)
    like = selection.like
    as_table = like and (like.values or like.texts or like.dates or like.origin == "table")
    chosen |= "missing" in selection.dialect
    return bool(chosen or as_table or not is_pandas(frame) or not is_plain(frame))


def is_matrix(data: object, like: Columns | None) -> bool:
    """Whether `as_source` would take the columns of X as they stand, with no more to read."""
    names = frame_columns(data)
    reordered = names and like and names.names != like.names
    return not (is_stored(data) or reordered or needs_reading(data, Selection(like=like)))


def frame_columns(frame: Any) -> Columns | None:
    """The names of a frame's columns if, as scikit-learn asks, they are all strings."""
    names = list(frame.schema.names if is_arrow(frame) else getattr(frame, "columns", ()))
    return Columns(tuple(names), "frame") if {*map(type, names)} == {str} else None


def _in_memory(data: Any, y: object, columns: Columns | None, selection: Selection) -> Source:
    if needs_reading(data, selection):
        from streamhik.data.tables.source import table_source

        selection.asked.only(*TABLE_FLAGS, "missing", name="X", kind="a frame")
        if y is not None and selection.asked.label is not None:
            raise StreamhikError("give y or label, not both")
        table = data if isinstance(data, TextTable) else _frame_table(data, selection)
        return table_source(
            [table], selection, as_labels(y, table.size or 0, selection.asked.multilabel)
        )
    selection.asked.only(name="X", kind="a matrix, whose labels are y")
    matrix = as_matrix(data)
    labels = as_labels(y, matrix.shape[0], selection.asked.multilabel)
    return matrix_source(matrix, labels, columns or frame_columns(data), None, selection.predicting)


def _frame_table(frame: Any, selection: Selection) -> Table:
    missing = missing_in(selection.dialect)
    if is_arrow(frame):
        return parquet.ArrowTable(frame, missing)
    return (DaskFrameTable if is_dask_frame(frame) else FrameTable)(frame, missing)


def _stored(items: list[Any], selection: Selection) -> Source:
    stores: list[Source] = []
    files: list[InputFile] = []
    # A store's columns are settled, but it may be read without some that a model has.
    only_excuses = selection.excused == selection.ignored
    of_store = selection.asking(ignore=None) if only_excuses else selection
    for item in items:
        if isinstance(item, Source) and not (selection.asked.label or selection.asked.layer):
            of_store.asked.only(name=item.name, kind="a store")
            stores.append(item)
            continue
        for name in item.paths if isinstance(item, Source) else expand(os.fspath(item)):
            if (kind := kind_of(name)) in STORE_KINDS:
                from streamhik.data.store.reader import open_selected

                stores.append(open_selected(name, of_store))
            elif kind is None:
                files += locate(name)
            else:
                raise StreamhikError(
                    f"{name} is a {kind}, not data; give LIBSVM text, a table or a store, "
                    "and check the order of the arguments"
                )
    if stores and files:
        raise StreamhikError(f"{stores[0].name} is a store, which cannot be read along with files")
    if files:
        return _files(files, [str(item) for item in items], selection)
    for store in stores:
        if selection.asked.multilabel and store.schema.labels and not store.schema.multilabel:
            raise StreamhikError(f"{store.name} is not multi-label; convert it with --multilabel")
    if len(stores) == 1:
        return stores[0]
    parts = (
        [with_ids_of(s, selection.like, selection.excused) for s in stores]
        if selection.like and not selection.growing
        else united(stores)
    )
    return Chain(parts, name_of([store.name for store in stores]))


def _files(files: list[InputFile], inputs: list[str], selection: Selection) -> Source:
    """Open files as tables or as LIBSVM text, whichever the first that is not empty is."""
    first = next((file for file in files if file.head.strip()), files[0])
    if first.head.startswith(HDF5_START):
        raise StreamhikError(
            f"{first.name} holds HDF5, which must be a plain file; unpack it first"
        )
    if first.suffix in _SPREADSHEETS:
        raise StreamhikError(f"{first.name} is a spreadsheet; save it as CSV")
    form = line_format(first, selection)
    if form or _is_table(first, selection):
        from streamhik.data.tables.source import table_source

        selection.asked.only(*TABLE_FLAGS, *DIALECT, "keep", name=first.name, kind="a table")
        if first.head.startswith(parquet.START):
            require_no_log(file.url for file in files if file.stop is not None)
        copies = [PlainCopy(file, selection.scratch) for file in files if file.head.strip()]
        if odd := [copy.file.name for copy in copies if line_format(copy.file, selection) != form]:
            raise StreamhikError(f"{first.name} and {odd[0]} are not of one format")
        if form == "fastText" and not selection.like:
            selection = selection.asking(text=selection.asked.text or TEXT)
        opened = (
            line_tables(form, copies, selection)
            if form
            else [_table(copy, selection) for copy in copies]
        )
        tables = [
            partitioned(table, partition_of(table.name, inputs, selection)) for table in opened
        ]
        return table_source(tables, selection)
    kind = "LIBSVM text" if first.head.strip() else "empty"
    selection.asked.only(name=first.name, kind=kind)
    if columns := partition_of(first.name, inputs, selection):
        warn(
            f"{first.name} is {kind}, so its folders' names ({listed(columns)}) are no features",
        )
    from streamhik.data.libsvm.text import TextSource

    return TextSource(files, dialect_of(first.head, selection.asked.multilabel), selection.live)


def _is_table(file: InputFile, selection: Selection) -> bool:
    if file.head.startswith(parquet.START):
        return True
    expected = selection.asked.label is not None or (selection.like and selection.like.is_table)
    named = file.suffix in TABLE_SUFFIXES or selection.asked.delimiter is not None
    return bool(file.head.strip() and (named or expected) and not has_pairs(file.head))


def _table(copy: PlainCopy, selection: Selection) -> Table:
    file = copy.file
    if file.head.startswith(parquet.START):
        selection.asked.only(*TABLE_FLAGS, "missing", "keep", name=file.name, kind="Parquet")
        return parquet.ParquetTable(copy, missing_in(selection.dialect))
    from streamhik.data.tables.delimited.table import DelimitedTable

    return DelimitedTable(copy, selection)
