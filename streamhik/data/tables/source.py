"""A table's rows as blocks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Block, Reader, Schema, Source, exact_values
from streamhik.data.chain import Chain, name_of
from streamhik.data.labels import LabelArrays, label_cost, slice_labels
from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.matching import excused, require_distinct, require_overlap
from streamhik.data.names.novelty import NewValues
from streamhik.data.names.selection import Selection, as_list, position
from streamhik.data.names.spelling import respelled
from streamhik.data.tables.cells import BadCell, Column, Strings, Table, numbers_of, placed
from streamhik.data.tables.dates import Formats, days_of, parts_of
from streamhik.data.tables.label_column import LabelColumn, label_column
from streamhik.data.tables.partitions import as_written, rows_in
from streamhik.data.tables.survey import (
    date_formats,
    ignored_in,
    label_of,
    roles_in,
    survey,
)
from streamhik.runtime.errors import StreamhikError, warn

_LARGEST = float(np.finfo(np.float32).max)
_SAMPLE_CELLS = 1 << 18
_KEPT_COST = 2  # of a cell, in entries
_NAMED_BLOCKS = 8  # the first so many name their frequent values, and then one in so many


class Reading(NamedTuple):
    """How all the tables of a source become rows."""

    columns: Columns
    ignored: Collection[str]
    formats: Mapping[str, Formats]  # of the columns that are read as dates
    clips: bool  # whether a value that is too large takes the largest, and is not refused
    label: LabelColumn | None  # without which the labels are `y`
    y: LabelArrays
    naming: bool  # whether the names of frequent hashed values are gathered
    last_cells: dict[str, Any] | None
    roles: Mapping[str, str]  # the column for each
    kept: Sequence[str] = ()


def table_source(
    tables: Sequence[Table], selection: Selection, y: LabelArrays = (None, None)
) -> Source:
    """A model's columns are taken as they are. Other tables are surveyed for theirs."""
    columns = selection.like
    for table in tables:
        needed = {*columns.names} if columns else {*table.headers} - {""}
        require_distinct(table.headers, needed, table.name)
        if columns:
            _require_same_numbers(as_written(table), columns)
            require_overlap(table.headers, columns, table.name, excused(selection))
    if not columns or selection.growing:
        columns = survey(tables, selection, y)
    named = label_of(tables[0], selection)
    label = None if named is None else label_column(tables, named, selection)
    ignored = ignored_in(tables[0], selection)
    if ignored.issuperset(columns.names):
        raise StreamhikError("--ignore names all of the model's columns")
    roles = roles_in(tables, selection)
    others = named if label and not label.as_words else None, roles.get("time")
    formats = date_formats(tables, columns, others, selection)
    keeps = selection.keeps_columns
    reading = Reading(
        columns, ignored, formats, keeps, label, y, not keeps, selection.last_cells, roles
    )
    reading = reading._replace(kept=_kept(tables, selection))
    name = name_of([table.name for table in tables])
    new = NewValues(columns, name, selection.knows) if keeps and columns.novelty else None
    source = Chain([TableSource(each, reading, new, each is tables[-1]) for each in tables], name)
    if label and label.spellings:
        return respelled(source, np.array(label.spellings))
    return source


def _kept(tables: Sequence[Table], selection: Selection) -> list[str]:
    """The names of the columns to keep. Commas part them, except in a column's name."""
    headers = tables[0].headers
    names = []
    for text in as_list(selection.keep):
        for column in [text] if text in headers else map(str.strip, text.split(",")):
            at = position(headers, column)
            names.append(column if at is None else headers[at])
    for table in tables:
        if lacking := [name for name in names if name not in table.headers]:
            raise StreamhikError(
                f"--keep: {table.name} has no column {listed(lacking)};"
                f" it has {listed(table.headers, 20)}"
            )
    return [*dict.fromkeys(names)]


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


class TableSource:
    seekable = False

    def __init__(self, table: Table, reading: Reading, new: NewValues | None, last: bool) -> None:
        """`new` is shared among a source's tables, of which the `last` reports."""
        self._table = table
        self._reading = reading
        self._new = new
        self._last = last
        self._columns = columns = reading.columns
        self._label = reading.label
        label = reading.label.name if reading.label else None
        self.name, self.paths, self.size = table.name, table.paths, table.size
        place = {name: at for at, name in enumerate(table.headers)}
        read = place.keys() - reading.ignored - columns.unused.keys()
        self._names = [name for name in columns.names if name in read]
        if label in self._names:
            raise StreamhikError(f"{label!r} is a feature of the model, so it cannot be the label")
        dated = {name for name, marked in zip(table.headers, table.dated, strict=True) if marked}
        for name in dated.intersection(self._names):
            if columns.kinds[name] == "number" and not columns.untyped:
                raise StreamhikError(f"{table.name} has dates in {name!r}, a column of numbers")
        as_words = {*columns.values, *columns.texts, *reading.formats.keys() - dated}
        self._wanted = {place[name]: name in as_words for name in self._names}
        self._roles = {role: place[name] for role, name in reading.roles.items()}
        for role, name in reading.roles.items():
            self._wanted[place[name]] = role == "group" or name in as_words
        if self._label:
            self._wanted[place[self._label.name]] = self._label.as_words or label in as_words
        self._wanted = self._wanted or {0: True}  # which still tells how many rows there are
        self._entries = len(self._wanted) + sum(len(d.parts) for d in columns.dates.values())
        self._row_cost = self._entries + sum(
            int(self._cost(name, length)) for name, length in columns.lengths.items()
        )
        y = reading.y
        words = y[0] is not None and y[0].dtype.kind == "U"
        words |= self._label is not None and self._label.kind == "words"
        self.schema = Schema(
            columns.width,
            None if label is None and y[0] is None else "strings" if words else "numbers",
            y[1] is not None,
            columns,
            table.reader_bytes,
            weighted="weight" in self._roles,
            held_by="time"
            if "time" in self._roles
            else "group"
            if "group" in self._roles
            else None,
        )

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        kept = {~self._table.headers.index(name): True for name in self._reading.kept}
        most = nnz // 2 // (self._row_cost + _KEPT_COST * len(kept)) + 1
        for batch in self._table.batches(self._wanted | kept, most):
            untouched = self._as_arrow(batch[len(self._wanted) :])
            for piece in self._pieces(self._with_ids(self._arranged(batch)), nnz):
                rows = rows_in(piece)
                read = partial(self._block, piece, start, rows)
                if kept:
                    read = partial(_with_kept, read, untouched[:rows])
                    untouched = untouched[rows:]
                yield Reader(read, rows)
                start += rows
        if self._new and self._last:
            self._new.report()

    def _arranged(self, batch: list[Column]) -> list[Column]:
        """The features, the roles, of which one may be a feature again, and last any label."""
        cells = dict(zip(self._wanted, batch, strict=False))
        roles = [cells[at] for at in self._roles.values()]
        return [*batch[: len(self._names)], *roles, batch[len(self._wanted) - 1]]

    def _as_arrow(self, columns: list[Any]) -> Any:
        if not columns:
            return None
        import pyarrow

        schema = pyarrow.schema(
            pyarrow.field(name, each.array.type, metadata=each.metadata)
            for name, each in zip(self._reading.kept, columns, strict=True)
        )
        return pyarrow.RecordBatch.from_arrays([each.array for each in columns], schema=schema)

    def _with_ids(self, batch: list[Column]) -> list[Column]:
        """In place of the categories' words, where -1 is an empty cell or a new value.

        Those that are hashed are left for the threads.
        """
        for at, name in enumerate(self._names):
            if index := self._columns.categories.get(name):
                cells = batch[at]
                assert isinstance(cells, Strings)
                if name in self._columns.hashed:
                    if self._new:
                        self._new.add_hashed(name, cells.array, cells.missing)
                    continue
                texts = cells.cleaned()
                ids = [index.find(text) if text else -1 for text in texts]
                if self._new:
                    self._new.add(name, zip(texts, ids, cells.rows_of_each(), strict=True))
                batch[at] = np.array(ids, np.int32)[cells.codes]
        return batch

    def _pieces(self, batch: list[Column], nnz: int) -> Iterator[list[Column]]:
        """A block's labels all take the room of its longest, and its texts differ in size."""
        labels = batch[-1]
        worded = self._label is not None and isinstance(labels, Strings)
        longest = int(labels.sizes().max(initial=0)) if worded else 0  # type: ignore[union-attr]
        costs = np.full(rows_in(batch), float(label_cost(longest)))
        for name, cells in self._texts(batch):
            costs += self._cost(name, cells.sizes())
        starts = np.flatnonzero(np.diff((costs.cumsum() - costs) // nnz)) + 1
        if not len(starts):
            yield batch
            return
        for start, stop in pairwise([0, *starts.tolist(), len(costs)]):
            yield [cells[start:stop] for cells in batch]

    def split(self, nnz: int) -> list[Source]:
        if self._new and self._last:  # a worker's warning reaches nobody, so judge by a sample
            next(self.readers(_SAMPLE_CELLS), None)
            self._new.report()
        parts: list[Source] = []
        for table in self._table.split(nnz // self._row_cost + 1):
            parts.append(part := copy(self))
            part._table, part.size = table, table.size
            part._new = None
        return parts

    def _block(self, batch: list[Column], start: int, rows: int) -> Block:
        hashed = self._columns.hashed
        number = start // max(rows, 1)  # of the block, about
        naming = self._reading.naming and (number < _NAMED_BLOCKS or number % _NAMED_BLOCKS == 0)
        if (last := self._reading.last_cells) is not None:
            last |= {
                name: cells
                for name, cells in zip(self._names, batch, strict=False)
                if name in hashed
            }
        ids = np.zeros((rows, self._entries), np.int64 if hashed else np.int32)
        values = np.zeros(ids.shape)
        with placed(lambda row: f"{self.name}, {self._table.place(start + row)}"):
            for at, (feature, column) in enumerate(self._features(batch, naming)):
                ids[:, at] = feature
                values[:, at] = column
            labels = self._labels(batch[-1], start, rows)
            roles = dict(zip(self._roles, batch[len(self._names) :], strict=False))
            skipped = labels[2] if labels[2:] else None
            weights = self._weights(roles["weight"], skipped) if "weight" in roles else None
            keys = self._times(roles["time"], skipped) if "time" in roles else None
        if "group" in roles:
            keys = _groups(roles["group"])
        if self._columns.added:  # their ids are out of the columns' order
            order = ids.argsort(axis=1)
            ids = np.take_along_axis(ids, order, 1)
            values = np.take_along_axis(values, order, 1)
        if self._columns.untyped:
            values[np.isnan(values)] = 0
        values = exact_values(values)
        kept = values != 0
        indptr = np.append(0, np.cumsum(np.count_nonzero(kept, axis=1)))
        block = Block(indptr, ids[kept], values[kept], *labels)._replace(weights=weights, keys=keys)
        for name, cells in self._texts(batch):
            from streamhik.data.names import entries

            words = entries.words(self._columns, name, cells.array, naming)
            block = block.beside(words)
        return block

    def _texts(self, batch: list[Column]) -> Iterator[tuple[str, Strings]]:
        for name, cells in zip(self._names, batch, strict=False):
            if name in self._columns.texts:
                assert isinstance(cells, Strings)
                yield name, cells

    def _cost(self, name: str, size: int | np.ndarray) -> np.ndarray:
        """About how many entries a text of this size gives, at most."""
        return np.multiply(size, 1.25 if name in self._columns.grams else 0.25)

    def _features(
        self, batch: list[Column], naming: bool
    ) -> Iterator[tuple[int | np.ndarray, np.ndarray]]:
        """The ids and values that each column gives the rows."""
        columns = self._columns
        for name, cells in zip(self._names, batch, strict=False):
            if name in columns.texts:
                continue
            if name in columns.values:
                if isinstance(cells, Strings):
                    from streamhik.data.names import entries

                    cells = entries.categories(columns, name, cells.array, cells.missing, naming)
                yield cells, cells >= 0
                continue
            numbers = self._numbers(cells, name, _LARGEST, clip=self._reading.clips)
            yield columns.numbers[name, None], numbers
            if name in columns.dates:
                parts = parts_of(numbers)
                for part in columns.dates[name].parts:
                    yield columns.numbers[name, part], parts[part]

    def _labels(self, cells: Column, start: int, rows: int) -> tuple[np.ndarray | None, ...]:
        if self._label is None:
            return slice_labels(*self._reading.y, start, start + rows)
        if self._label.as_words:
            labels, absent = self._label.of_words(cells)
        else:
            numbers = self._numbers(cells, self._label.name, float(np.finfo(float).max), clip=False)
            labels, absent = self._label.of_numbers(numbers)
        return labels, None, absent

    def _weights(self, cells: Column, skipped: np.ndarray | None) -> np.ndarray:
        weights = self._filled(cells, "weight", "a number, 0 or more", skipped)
        if (bad := (weights < 0) | (weights > _LARGEST)).any():
            name = self._reading.roles["weight"]
            cause = f"the weight in column {name!r} is {weights[bad][0]:g}"
            raise BadCell(int(bad.argmax()), f"{cause}, and must be from 0 to {_LARGEST:.2g}")
        return weights.astype(np.float32)

    def _times(self, cells: Column, skipped: np.ndarray | None) -> np.ndarray:
        return self._filled(
            cells, "time", "a number, or a date such as --date-format gives", skipped
        )

    def _filled(
        self, cells: Column, role: str, meant: str, skipped: np.ndarray | None
    ) -> np.ndarray:
        """A role's numbers. Only the rows that are `skipped`, for lack of a label, may lack one."""
        name = self._reading.roles[role]
        cause = f"each row needs a {role} in column {name!r}: {meant}"
        try:
            numbers = self._numbers(cells, name, np.inf, clip=False)
        except BadCell as cell:
            raise BadCell(cell.row, cause) from None
        numbers = np.where(False if skipped is None else skipped, 0.0, numbers)
        if np.isnan(numbers).any():
            raise BadCell(int(np.isnan(numbers).argmax()), cause)
        return numbers

    def _numbers(self, cells: Column, name: str, largest: float, clip: bool) -> np.ndarray:
        formats = self._reading.formats.get(name)
        numbers = numbers_of(cells, name) if formats is None else days_of(cells, formats, name)
        if clip:
            return numbers.clip(-largest, largest)
        if (huge := np.abs(numbers) > largest).any():
            cause = f"column {name!r} has infinity, or a value past the limit of {largest:.2g}"
            raise BadCell(int(huge.argmax()), cause)
        return numbers


def _groups(cells: Column) -> np.ndarray:
    """A hash of each, whatever its spelling. The empty cells are one group."""
    from streamhik.data.words.unlisted import HashedIndex

    assert isinstance(cells, Strings)
    return HashedIndex({}, 0).find(cells.array).astype(float)


def _with_kept(read: Callable[[], Block], kept: Any) -> Block:
    return read()._replace(kept=kept)
