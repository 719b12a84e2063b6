"""A table's rows as blocks."""

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np

from streamhik.data.blocks import Block, Reader, Schema, Source
from streamhik.data.chain import Chain, name_of
from streamhik.data.labels import LabelArrays, if_any, label_cost, slice_labels
from streamhik.data.names.columns import Columns
from streamhik.data.names.matching import excused, require_distinct, require_overlap
from streamhik.data.names.selection import Selection
from streamhik.data.names.spelling import respelled
from streamhik.data.tables.cells import Cells, Table, Words, not_a_number, number_of
from streamhik.data.tables.partitions import as_written, rows_in
from streamhik.data.tables.survey import (
    ignored_in,
    label_is_words,
    label_of,
    label_spellings,
    survey,
)
from streamhik.runtime.errors import StreamhikError, warn

_LARGEST = float(np.finfo(np.float32).max)


def table_source(
    tables: Sequence[Table], selection: Selection, y: LabelArrays = (None, None)
) -> Source:
    """A model's columns are taken as they are. Other tables are surveyed for theirs."""
    columns = selection.like
    for table in tables:
        needed = set(columns.names if columns else table.headers) - {""}
        require_distinct(table.headers, needed, table.name)
        if columns:
            _require_same_numbers(as_written(table), columns)
            require_overlap(table.headers, columns, table.name, excused(selection))
    if not columns or selection.growing:
        columns = survey(tables, selection)
    label = label_of(tables[0], selection)
    if label is not None and (bare := [t.name for t in tables if label not in t.headers]):
        raise StreamhikError(f"{bare[0]} lacks the column of labels, {label!r}")
    words = label is not None and label_is_words(tables, label, selection)
    ignored = ignored_in(tables[0], selection)
    if ignored.issuperset(columns.names):
        raise StreamhikError("--ignore names all of the model's columns")
    parts = [TableSource(table, columns, label, words, y, ignored) for table in tables]
    source = Chain(parts, name_of([table.name for table in tables]))
    if label is not None and words and (classes := label_spellings(tables, label, selection)):
        return respelled(source, np.array(classes))
    return source


def _require_same_numbers(table: Table, columns: Columns) -> None:
    """Without names, only the count of columns can show that one is missing."""
    found, expected = len(table.headers), columns.headerless
    if not (table.headerless and expected) or found == expected:
        return
    if found != expected - 1 or columns.label is None:
        raise StreamhikError(
            f"{table.name} has {found} columns and no header to match them by, but the training"
            f" data had {expected}"
        )
    table.headers = [str(n) for n in range(1, expected + 1) if str(n) != columns.label]
    warn(
        f"{table.name} has one column fewer than the training data, which is taken to be the"
        f" label's, {columns.label}"
    )


def _sliced(cells: Cells, rows: slice) -> Cells:
    if not isinstance(cells, Words):
        return cells[rows]
    used, codes = np.unique(cells.codes[rows], return_inverse=True)
    texts = [cells.texts[code] if code >= 0 else "" for code in used.tolist()]
    return Words(codes, texts, cells.missing)


class TableSource:
    seekable = False

    def __init__(
        self,
        table: Table,
        columns: Columns,
        label: str | None,
        words: bool,
        y: LabelArrays,
        ignored: Collection[str],
    ) -> None:
        """The labels are the column `label`, as numbers or `words`, or else `y`."""
        self._table, self._columns, self._label, self._y = table, columns, label, y
        self.name, self.paths, self.size = table.name, table.paths, table.size
        place = {name: at for at, name in enumerate(table.headers)}
        self._names = [name for name in columns.names if name in place and name not in ignored]
        if label in self._names:
            raise StreamhikError(f"{label!r} is a feature of the model, so it cannot be the label")
        self._wanted = {place[name]: name in columns.values for name in self._names}
        self._wanted |= {} if label is None else {place[label]: words}
        words = words or (y[0] is not None and y[0].dtype.kind == "U")
        self.schema = Schema(
            columns.width,
            None if label is None and y[0] is None else "strings" if words else "numbers",
            y[1] is not None,
            columns,
            table.reader_bytes,
        )

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for batch in self._table.batches(self._wanted, nnz // 2 // len(self._wanted) + 1):
            for piece in self._pieces(batch, nnz):
                rows = rows_in(piece)
                yield Reader(partial(self._block, piece, start, rows), rows)
                start += rows

    def _pieces(self, batch: list[Cells], nnz: int) -> Iterator[list[Cells]]:
        """A block's labels all take the room of its longest."""
        labels = batch[-1]
        texts = labels.texts if self._label is not None and isinstance(labels, Words) else []
        step = nnz // label_cost(max(map(len, texts), default=0)) + 1
        if step >= rows_in(batch):
            yield batch
            return
        for start in range(0, rows_in(batch), step):
            yield [_sliced(cells, slice(start, start + step)) for cells in batch]

    def split(self, nnz: int) -> list[Source]:
        parts: list[Source] = []
        for table in self._table.split(nnz // len(self._wanted) + 1):
            parts.append(part := copy(self))
            part._table, part.size = table, table.size
        return parts

    @cached_property
    def _ids(self) -> dict[tuple[str, str | None], int]:
        return {key: n for n, key in enumerate(self._columns.keys)}

    def _block(self, batch: list[Cells], start: int, rows: int) -> Block:
        ids = np.empty((len(self._names), rows), np.int32)
        values = np.empty(ids.shape, np.float32)
        for at, (name, cells) in enumerate(zip(self._names, batch, strict=False)):
            if name in self._columns.values:
                assert isinstance(cells, Words)
                if "missing" in self._columns.dialect:  # so NA may be a value, in a frame too
                    cells = cells._replace(missing=("",))
                found = [self._ids.get((name, text), -1) for text in cells.cleaned()]
                ids[at] = np.array(found, np.int32)[cells.codes]
                values[at] = ids[at] >= 0
            else:
                ids[at] = self._ids[name, None]
                values[at] = self._numbers(cells, name, start, _LARGEST)
        kept = np.ascontiguousarray((np.abs(values) > 0).T)  # neither zero nor empty
        indptr = np.append(0, np.cumsum(np.count_nonzero(kept, axis=1)))
        return Block(indptr, ids.T[kept], values.T[kept], *self._labels(batch[-1], start, rows))

    def _labels(self, cells: Cells, start: int, rows: int) -> tuple[np.ndarray | None, ...]:
        if self._label is None:
            return slice_labels(*self._y, start, start + rows)
        if self.schema.labels == "strings":
            assert isinstance(cells, Words)
            labels = np.array([text or "" for text in cells.cleaned()])[cells.codes]
            return labels, None, if_any(labels == "")
        labels = self._numbers(cells, self._label, start, float(np.finfo(float).max))
        return np.nan_to_num(labels) + 0.0, None, if_any(np.isnan(labels))

    def _numbers(self, cells: Cells, name: str, start: int, largest: float) -> np.ndarray:
        if isinstance(cells, Words):
            texts, codes = cells.cleaned(), cells.codes
            numbers = [np.nan if text is None else number_of(text) for text in texts]
            if None in numbers:
                row = int(np.array([number is None for number in numbers])[codes].argmax())
                raise self._error(start + row, not_a_number(texts[codes[row]] or "", name))
            cells = np.array(numbers)[codes]
        if (huge := np.abs(cells) > largest).any():
            cause = f"column {name!r} has infinity, or a value past the limit of {largest:.2g}"
            raise self._error(start + int(huge.argmax()), cause)
        return cells

    def _error(self, row: int, cause: str) -> StreamhikError:
        return StreamhikError(f"{self.name}, {self._table.place(row)}: {cause}")
