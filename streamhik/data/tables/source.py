"""A table's rows as blocks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, HeldBy, Reader, Schema, Source, exact_values
from streamhik.data.chain import Chain, name_of
from streamhik.data.labels import LabelArrays, label_cost, slice_labels
from streamhik.data.names.categories import CategoryIndex
from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.matching import require_distinct, require_overlap
from streamhik.data.names.novelty import report_new_values
from streamhik.data.names.selection import Selection
from streamhik.data.names.spelling import respelled
from streamhik.data.tables.cells import (
    BadCell,
    Column,
    Lists,
    Piece,
    Strings,
    Table,
    numbers_of,
    placed,
)
from streamhik.data.tables.dates import days_of, parts_of
from streamhik.data.tables.parquet.table import ParquetTable
from streamhik.data.tables.partitions import as_written, is_sized_in_bytes
from streamhik.data.tables.survey.label_sets import LabelSets
from streamhik.data.tables.survey.scan import nested_in
from streamhik.data.tables.survey.surveyor import Survey, survey
from streamhik.runtime.errors import StreamhikError, warn

_LARGEST = float(np.finfo(np.float32).max)
_SAMPLE_CELLS = 1 << 17
_SAMPLE_PIECES = 8
_LONG_LABEL = 128  # characters
_HOLDING: tuple[HeldBy, ...] = ("time", "group")  # the roles that say which rows are held out
_KEPT_COST = 2  # of a cell, in entries
_NAMED_BLOCKS = 8  # the first so many name their frequent values, and then one in so many


def table_source(
    tables: Sequence[Table], selection: Selection, y: LabelArrays = (None, None)
) -> Source:
    """Open tables as one source, with a model's columns or with those that a survey finds."""
    columns = selection.like
    for table in tables:
        needed = {*columns.names} if columns else {*table.headers} - {""}
        require_distinct(table.headers, needed, table.name)
        if columns:
            _require_same_numbers(as_written(table), columns)
            require_overlap(table.headers, columns, table.name, selection.excused)
    found = survey(tables, selection, y)
    columns, label, ignored = found.columns, found.label, found.ignored
    if ignored.issuperset(columns.names):
        raise StreamhikError("--ignore names all of the model's columns")
    name = name_of([table.name for table in tables])
    source = Chain([TableSource(table, found, selection, y) for table in tables], name)
    if selection.keeps_columns:
        judged = [name for name in columns.novelty if name in columns.values.keys() - ignored]
        report_new_values(source.name, _sampled(tables, judged), columns, selection.knows)
    if label and label.spellings:
        return respelled(source, np.array(label.spellings))
    return source


def _require_same_numbers(table: Table, columns: Columns) -> None:
    """Check the count of a headerless table's columns, which alone shows that one is missing."""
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


def _sampled(tables: Sequence[Table], names: Sequence[str]) -> dict[str, Counter[str]]:
    """How often each value of these columns occurs, in a few pieces from all over the tables."""
    counts = {name: Counter[str]() for name in names}
    for table in tables[:: len(tables) // _SAMPLE_PIECES + 1]:
        wanted = {table.headers.index(name): True for name in names if name in table.headers}
        rows = _SAMPLE_CELLS // _SAMPLE_PIECES // len(table.headers) + 1
        count = max(_SAMPLE_PIECES // len(tables), 1) if table.seekable else 1
        start = 0
        for number in range(count if wanted else 0):
            start = max(start, number * (table.size or 0) // count)
            if not (piece := next(table.pieces(wanted, rows, start), None)):
                break
            start += piece.size
            for at, cells in zip(wanted, piece.read(), strict=True):
                counts[table.headers[at]] += _strings(cells).counts()
    return counts


class TableSource:
    """Each piece of a table becomes a block on the thread that reads it."""

    def __init__(self, table: Table, found: Survey, selection: Selection, y: LabelArrays) -> None:
        self._table, self._survey, self._y = table, found, y
        # With a model's columns, huge values are clipped, and hashed values get no new names.
        self._settled = selection.keeps_columns
        self._separator = selection.asked.separator if selection.like else None
        self._last_cells = selection.last_cells
        self._early_blocks = _NAMED_BLOCKS
        # Parquet seeks cheaply only forwards, and a fit's sample is drawn on several threads.
        self.seekable = table.seekable and not isinstance(as_written(table), ParquetTable)
        self._columns = columns = found.columns
        self._label = found.label
        label = found.label.name if found.label else None
        self.name, self.paths, self.size = table.name, table.paths, table.size
        place = {name: at for at, name in enumerate(table.headers)}
        read = place.keys() - found.ignored - columns.unused.keys()
        self._names = [name for name in columns.names if name in read]
        dated = {name for name, marked in zip(table.headers, table.dated, strict=True) if marked}
        for name in dated.intersection(self._names):
            if columns.kinds[name] == "number" and not columns.untyped:
                raise StreamhikError(f"{table.name} has dates in {name!r}, a column of numbers")
        single = {*self._names}.difference(columns.nested).union(found.roles.values())
        if odd := sorted(single & nested_in([table])):
            raise StreamhikError(f"{table.name} has several values a row in {listed(odd)}, not one")
        as_words = {*columns.values, *columns.texts, *found.formats.keys() - dated}
        as_words.update(columns.nested)
        self._wanted = {place[name]: name in as_words for name in self._names}
        for role, name in found.roles.items():
            self._wanted[place[name]] = role == "group" or name in as_words
        if self._label:
            for name in self._label.columns:
                self._wanted[place[name]] = self._label.as_words or name in as_words
        self._wanted = self._wanted or {0: True}  # which still tells how many rows there are
        self._read = [table.headers[at] for at in self._wanted]
        self._wanted |= {~place[name]: True for name in found.kept}
        self._texts = [name for name in self._names if name in columns.texts]
        self._sparse = [name for name in self._names if name in columns.sparse]
        self._categories = [name for name in self._names if name in columns.values]
        self._features = np.array([n for name in self._names for n in self._ids_of(name)], np.int64)
        # A block's labels all take the room of its longest.
        sets = self._label if isinstance(self._label, LabelSets) else None
        worded = [self._label.name] if self._label and self._label.as_words and not sets else []
        labels = (text for counts in _sampled([table], worded).values() for text in counts)
        self._long_labels = any(len(text) > _LONG_LABEL for text in labels)
        self._row_cost = (
            len(self._features)
            + _KEPT_COST * len(found.kept)
            + (sets.cost if sets else 1)
            + sum(each.items for each in columns.nested.values())
            + sum(int(self._cost(name, length)) for name, length in columns.lengths.items())
        )
        words = y[0] is not None and y[0].dtype.kind == "U"
        words |= self._label is not None and self._label.kind == "words"
        self.schema = Schema(
            columns.width,
            None if label is None and y[0] is None else "strings" if words else "numbers",
            y[1] is not None or sets is not None,
            columns,
            table.reader_bytes,
            weighted="weight" in found.roles,
            sized_in_bytes=is_sized_in_bytes(table),
            held_by=next((role for role in _HOLDING if role in found.roles), None),
        )

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        pieces = self._table.pieces(self._wanted, nnz // 2 // self._row_cost + 1, start)
        if self._texts or self._sparse or self._long_labels:
            pieces = (part for piece in pieces for part in self._by_cost(piece, nnz))
        # Rows from the middle are a sample, and a whole read will name their values.
        is_named = not (start or self._settled)
        for number, piece in enumerate(pieces):
            is_due = number < self._early_blocks or number % _NAMED_BLOCKS == 0
            naming = is_due if is_named else None
            yield Reader(partial(self._block, piece, start, naming), piece.size)
            start += piece.size

    def split(self, nnz: int) -> list[Source]:
        parts: list[Source] = []
        for table in self._table.split(nnz // self._row_cost + 1):
            part = copy(self)
            part._table, part.size = table, table.size
            part._early_blocks = 0 if parts else _NAMED_BLOCKS
            parts.append(part)
        return parts

    def _by_cost(self, piece: Piece, nnz: int) -> Iterator[Piece]:
        """Cut a piece whose rows may differ widely in size, which only its cells can show."""
        batch = piece.read()
        cells = dict(zip(self._read, batch, strict=False))
        labels = cells.get(self._label.name) if self._label else None
        longest = int(labels.sizes().max(initial=0)) if isinstance(labels, Strings) else 0
        costs = np.full(rows := len(batch[0]), float(label_cost(longest)))
        for name in self._texts:
            costs += self._cost(name, _strings(cells[name]).sizes())
        for each in map(cells.__getitem__, self._sparse):  # a written item takes two characters
            costs += each.sizes() if isinstance(each, Lists) else _strings(each).sizes() / 2
        cuts = np.flatnonzero(np.diff((costs.cumsum() - costs) // nnz)) + 1
        for first, stop in pairwise([0, *cuts.tolist(), rows]):
            yield Piece(
                partial(list, [column[first:stop] for column in batch] if len(cuts) else batch),
                piece.size * stop // rows - piece.size * first // rows if rows else piece.size,
                lambda row, first=first: piece.place(first + row),  # type: ignore[misc]
            )

    def _block(self, piece: Piece, start: int, naming: bool | None) -> Block:
        """Turn a piece into a block. If the labels are `y`, `start` is its first row there."""
        columns = self._columns
        batch = piece.read()
        cells, rows = dict(zip(self._read, batch, strict=False)), len(batch[0])
        if self._last_cells is not None:
            hashed = columns.hashed.keys() - self._sparse
            self._last_cells.update({n: cells[n] for n in self._names if n in hashed})
        with placed(piece.place):
            block = self._entries(cells, rows, naming)
            labels = self._labels(cells, start, rows)
            skipped = labels[2] if labels[2:] else None
            weights, keys = self._weights(cells, skipped), self._keys(cells, skipped)
        kept = self._as_arrow(batch[len(self._read) :])
        return Block(*block[:3], *labels)._replace(kept=kept, weights=weights, keys=keys)

    def _ids_of(self, name: str) -> list[int]:
        """Return the ids of a column's numbers, or -1 if it is a column of categories."""
        columns = self._columns
        if name in columns.values or name in columns.texts or name in columns.sparse:
            return [-1] * (name in columns.values)
        if name in columns.arrays:
            return [columns.numbers[name, str(place)] for place in range(columns.arrays[name])]
        parts = columns.dates[name].parts if name in columns.dates else []
        return [columns.numbers[name, part] for part in (None, *parts)]

    def _entries(self, cells: Mapping[str, Column], rows: int, naming: bool | None) -> Block:
        """Turn the rows' numbers, categories, words and lists into a block's entries."""
        from streamhik.data.names import entries

        columns = self._columns
        categories = np.empty((len(self._categories), rows), np.int64)
        for ids, name in zip(categories, self._categories, strict=True):
            each = _strings(cells[name])
            ids[:] = entries.category_ids(columns, name, each.array, each.missing, naming)
        numbers = np.empty((len(self._features) - len(categories), rows))
        for values, found in zip(numbers, self._numbers_in(cells), strict=True):
            values[:] = found
        if columns.untyped:
            numbers[np.isnan(numbers)] = 0
        block = entries.as_rows(self._features, numbers, categories)
        if (huge := np.abs(block.data) > _LARGEST).any() and not self._settled:
            entry = huge.argmax()
            row = int(block.indptr.searchsorted(entry, "right")) - 1
            raise BadCell(row, _too_large(columns.keys[block.indices[entry]][0], _LARGEST))
        block.data[huge] = np.copysign(_LARGEST, block.data[huge])
        ids = block.indices if columns.hashed else block.indices.astype(np.int32)
        block = Block(block.indptr, ids, exact_values(block.data))
        if columns.added:  # whose ids are out of the columns' order
            block = block.sorted()
        for name in self._texts:
            texts = _strings(cells[name]).array
            block = block.beside(entries.word_counts(columns, name, texts, naming))
        for name in self._sparse:
            block = block.beside(self._sparse_entries(name, cells[name], naming))
        return block

    def _sparse_entries(self, name: str, cells: Column, naming: bool | None) -> Block:
        from streamhik.data.tables.nested import item_entries, vector_entries

        columns = self._columns
        if columns.kinds[name] == "vector":
            return vector_entries(columns, name, cells)
        separator = self._separator or columns.nested[name].separator
        block, items = item_entries(columns, name, cells, separator, naming)
        if self._last_cells is not None:
            self._last_cells[name] = items
        return block

    def _numbers_in(self, cells: Mapping[str, Column]) -> Iterator[np.ndarray]:
        """The values of each feature that is a number, a place of an array, a date or its part."""
        columns = self._columns
        for name in self._names:
            if (name, None) in columns.numbers:
                yield (numbers := self._numbers(cells[name], name))
            if name in columns.arrays:
                from streamhik.data.tables.nested import array_numbers

                yield from array_numbers(cells[name], name, columns.arrays[name]).T
            if name in columns.dates:
                parts = parts_of(numbers.clip(-_LARGEST, _LARGEST))
                yield from (parts[part] for part in columns.dates[name].parts)

    def _as_arrow(self, columns: list[Any]) -> Any:
        if not columns:
            return None
        import pyarrow

        schema = pyarrow.schema(
            pyarrow.field(name, each.array.type, metadata=each.metadata)
            for name, each in zip(self._survey.kept, columns, strict=True)
        )
        return pyarrow.RecordBatch.from_arrays([each.array for each in columns], schema=schema)

    def _cost(self, name: str, size: int | np.ndarray) -> np.ndarray:
        """About how many entries a text of this size gives, at most."""
        return np.multiply(size, self._columns.cut(name).tokens_a_byte)

    def _labels(
        self, cells: Mapping[str, Column], start: int, rows: int
    ) -> tuple[np.ndarray | None, ...]:
        """Return the block's `labels` and `label_indptr`, and for a single label `unlabelled`."""
        if (label := self._label) is None:
            return slice_labels(*self._y, start, start + rows)
        if isinstance(label, LabelSets):
            return label.of_cells(cells)
        if label.as_words:
            labels, absent = label.of_words(cells[label.name])
        else:
            numbers = self._numbers(cells[label.name], label.name)
            if (huge := np.isinf(numbers)).any():
                raise BadCell(int(huge.argmax()), _too_large(label.name, np.finfo(float).max))
            labels, absent = label.of_numbers(numbers)
        return labels, None, absent

    def _weights(
        self, cells: Mapping[str, Column], skipped: np.ndarray | None
    ) -> np.ndarray | None:
        if (name := self._survey.roles.get("weight")) is None:
            return None
        weights = self._filled(cells, "weight", "a number, 0 or more", skipped)
        if (bad := (weights < 0) | (weights > _LARGEST)).any():
            cause = f"the weight in column {name!r} is {weights[bad][0]:g}"
            raise BadCell(int(bad.argmax()), f"{cause}, and must be from 0 to {_LARGEST:.2g}")
        return weights.astype(np.float32)

    def _keys(self, cells: Mapping[str, Column], skipped: np.ndarray | None) -> np.ndarray | None:
        """Return each row's time, or the hash of its group. The empty cells are one group."""
        roles = self._survey.roles
        if "group" in roles:
            return CategoryIndex({}, 0).find(_strings(cells[roles["group"]]).array).astype(float)
        meant = "a number, or a date such as --date-format gives"
        return self._filled(cells, "time", meant, skipped) if "time" in roles else None

    def _filled(
        self, cells: Mapping[str, Column], role: str, meant: str, skipped: np.ndarray | None
    ) -> np.ndarray:
        """Read the weights or the times. Only the `skipped` rows, without labels, may lack one."""
        name = self._survey.roles[role]
        cause = f"each row needs a {role} in column {name!r}: {meant}"
        try:
            numbers = self._numbers(cells[name], name)
        except BadCell as cell:
            raise BadCell(cell.row, cause) from None
        numbers = np.where(False if skipped is None else skipped, 0.0, numbers)
        if np.isnan(numbers).any():
            raise BadCell(int(np.isnan(numbers).argmax()), cause)
        return numbers

    def _numbers(self, cells: Column, name: str) -> np.ndarray:
        formats = self._survey.formats.get(name)
        return numbers_of(cells, name) if formats is None else days_of(cells, formats, name)


def _strings(cells: Column) -> Strings:
    assert isinstance(cells, Strings)
    return cells


def _too_large(column: str, largest: float) -> str:
    return f"column {column!r} has infinity, or a value past the limit of {largest:.2g}"
