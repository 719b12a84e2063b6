"""Parquet files and Arrow tables, which carry their columns' types.

Arrow is optional, so the modules that need it are imported where they are used.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from streamhik.data.tables.cells import Column, Lists, Piece, Strings, Table, with_missing
from streamhik.data.tables.delimited.text import MAX_COLUMNS, MAX_ROW_BYTES
from streamhik.data.tables.frame import row_place
from streamhik.data.tables.parquet.pages import large_texts
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError

START = b"PAR1"
_LIBRARY_BYTES, _COLUMN_BYTES = 50 << 20, 80 << 10
_PAGE_BYTES = 2 << 20  # of each column at a time
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas, and of Dask


class _TypedTable:
    """A table whose columns Arrow's schema describes."""

    headerless, typed, seekable = False, True, True
    size: int | None

    def __init__(
        self, name: str, schema: Any, missing: tuple[str, ...], intervals: Collection[int] = ()
    ) -> None:
        """`intervals` are the positions of Parquet's intervals, which Arrow takes for bytes."""
        from pyarrow import types

        from streamhik.data.tables.arrow.arrays import is_dated, is_textual, value_type

        self.name, self.missing = name, missing
        self._schema, self._intervals = schema, intervals
        self.headers = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in schema.names]
        self.textual = [
            is_textual(kind) and at not in intervals for at, kind in enumerate(schema.types)
        ]
        self.dated = list(map(is_dated, schema.types))
        self.nested: Collection[str] = {
            field.name for field in schema if types.is_nested(value_type(field.type))
        }
        # Parquet keeps only a dictionary of strings as such, but pandas notes its categories.
        try:
            notes = (schema.pandas_metadata or {}).get("columns", ())
            noted = {each["name"] for each in notes if each["pandas_type"] == "categorical"}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StreamhikError(f"{self.name}: pandas' notes on its columns are damaged") from None
        self.categorical: Collection[str] = {
            *(field.name for field in schema if types.is_dictionary(field.type)),
            *noted,
        }

    def _column(self, at: int, as_strings: bool, chunks: Any) -> Column:
        """Converts Arrow's chunked array of the column at this position."""
        from streamhik.data.tables.arrow import arrays

        array = arrays.decoded(chunks)
        if self.headers[at] in self.nested:
            return Lists(array, self.missing)
        if at in self._intervals:
            array = arrays.from_numpy(arrays.interval_days(array))
        if as_strings or self.textual[at]:
            return Strings(arrays.as_strings(array), self.missing)
        return with_missing(arrays.as_numbers(array), self.missing, self.dated[at])


class ArrowTable(_TypedTable):
    """A table or a batch of Arrow's, in memory."""

    reader_bytes = 0

    def __init__(self, table: Any, missing: tuple[str, ...]) -> None:
        from pyarrow import Table as Whole

        super().__init__("X", table.schema, missing)
        table = table if isinstance(table, Whole) else Whole.from_batches([table])
        self._table, self.size, self.paths = table, len(table), list[str]()

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        for first in range(start, len(self._table), rows):
            part = self._table.slice(first, rows)
            place = partial(row_place, self.name, first)
            yield Piece(partial(self._read, wanted, part), len(part), place)

    def _read(self, wanted: Mapping[int, bool], part: Any) -> list[Column]:
        return [self._column(at, as_strings, part[at]) for at, as_strings in wanted.items()]

    def split(self, rows: int) -> list[Table]:
        return [self]


class ParquetTable(_TypedTable):
    """`pieces` decodes the pages, which must be done in order, and each piece converts its rows.

    Pieces at scattered starts are cheap if the starts rise, since the last cursor is used again.
    """

    def __init__(self, plain: PlainCopy, missing: tuple[str, ...]) -> None:
        name = plain.file.name
        from streamhik.data.tables.parquet.row_groups import leaves_of, open_parquet, require_sound

        with _reading(name):
            reader = open_parquet(plain.path)
            schema, footer = reader.schema_arrow, reader.metadata
            if len(schema) > MAX_COLUMNS:
                raise StreamhikError(
                    f"{name} has {len(schema):,} columns, and the limit is {MAX_COLUMNS:,};"
                    " wider data can be LIBSVM text or AnnData"
                )
            require_sound(plain.path, footer)
            self._large = large_texts(plain.path, footer)
            intervals = {
                at
                for at, leaves in enumerate(leaves_of(schema))
                if any(footer.schema.column(n).converted_type == "INTERVAL" for n in leaves)
            }
            super().__init__(name, schema, missing, intervals)
        self._copy, self._start, self.size = plain, 0, footer.num_rows
        self._idle: dict[tuple[int, ...], Any] = {}  # at most one cursor, by its positions
        self.paths = [] if is_stream(plain.file.url) else [plain.file.url]
        groups = (footer.row_group(n).total_byte_size for n in range(footer.num_row_groups))
        # A page is held both compressed and not, and is never larger than its group of rows.
        pages = min(_PAGE_BYTES * len(schema), 2 * max(groups, default=0))
        of_group = Counter[int]()
        for (group, _), each in self._large.items():
            of_group[group] += max(each.held_bytes - _PAGE_BYTES, 0)
        pages += max(of_group.values(), default=0)
        self.reader_bytes = _LIBRARY_BYTES + _COLUMN_BYTES * len(schema) + pages

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": {}}

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        from streamhik.data.tables.parquet.row_groups import Cursor

        positions = tuple(sorted({max(at, ~at) for at in wanted}))
        row, stop = self._start + start, self._start + (self.size or 0)
        while row < stop:
            with _reading(self.name):
                # While it reads, a cursor is out of the reach of other threads.
                cursor = self._idle.pop(positions, None)
                self._idle.clear()
                cursor = cursor or Cursor(self._copy.path, self._schema, positions, self._large)
                count, found = cursor.read(row, min(rows, stop - row))
            place = partial(row_place, self.name, row)
            row += count
            if row < stop:
                self._idle[positions] = cursor
            del cursor
            yield Piece(partial(self._read, wanted, found, place), count, place)
        self._copy.file.require_unchanged()

    def _read(
        self, wanted: Mapping[int, bool], found: Mapping[int, Any], place: Callable[[int], str]
    ) -> list[Column]:
        with _reading(self.name):
            for chunks in found.values():
                chunks.validate(full=True)  # since Arrow decodes text that is not UTF-8 too
            columns = {
                at: self._kept(~at, found[~at]) if at < 0 else self._column(at, each, found[at])
                for at, each in wanted.items()
            }
        for at, column in columns.items():
            if at >= 0 and isinstance(column, Strings):
                self._require_short(column, self.headers[at], place)
        return [*columns.values()]

    def _kept(self, at: int, chunks: Any) -> Strings:
        from streamhik.data.tables.arrow.arrays import POOL

        if at in self._intervals:
            raise StreamhikError(
                f"--keep: {self.name} has intervals in {self.headers[at]!r}, which cannot be"
                " written"
            )
        return Strings(chunks.combine_chunks(POOL), metadata=self._schema.field(at).metadata)

    def _require_short(self, column: Strings, name: str, place: Callable[[int], str]) -> None:
        if (long := column.sizes() > MAX_ROW_BYTES).any():
            raise StreamhikError(
                f"{place(int(long.argmax()))}: the cell in {name!r} passes the limit of"
                f" {MAX_ROW_BYTES:,} bytes"
            )

    def split(self, rows: int) -> list[Table]:
        if not self._copy.is_direct or not self.size:  # each part would fetch the whole file
            return [self]
        parts: list[Table] = []
        for start in range(0, self.size, rows):
            parts.append(part := copy(self))
            part._start, part.size = self._start + start, min(rows, self.size - start)
        return parts


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Names the file in Arrow's errors."""
    from pyarrow import ArrowException

    try:
        yield
    except MemoryError:
        raise
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        raise StreamhikError(f"{name}: {' '.join(str(error).split())}") from None
