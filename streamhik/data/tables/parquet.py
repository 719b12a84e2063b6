"""Parquet files and Arrow tables, which carry their columns' types."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from typing import Any

from streamhik.data.tables import database
from streamhik.data.tables.cells import DAY_SECONDS, Column, Strings, Table, with_missing
from streamhik.data.tables.database import call, connected
from streamhik.data.tables.delimited.text import MAX_COLUMNS, MAX_ROW_BYTES
from streamhik.data.tables.partitions import rows_in
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError

START = b"PAR1"
_WORDS = ("VARCHAR", "ENUM", "UUID", "BLOB", "JSON")
_PAGE_BYTES = 2 << 20  # of each column at a time
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas, and of Dask
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class _TypedTable(ABC):
    """Queries call the columns c0, c1 and so on, since DuckDB does not tell `a` from `A`."""

    name: str
    size: int | None
    missing: tuple[str, ...]
    headerless = False
    typed = True

    @abstractmethod
    def _rows(self, connection: Any) -> str:
        """What follows FROM."""

    def _describe(self, schema: Any, types: list[Any]) -> None:
        """From Arrow's schema and DuckDB's types."""
        import pyarrow

        self.headers = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in schema.names]
        self._types = list(map(str, types))
        self.textual = [kind.startswith(_WORDS) for kind in self._types]
        self.dated = [kind.startswith(("DATE", "TIMESTAMP")) for kind in self._types]
        # Parquet keeps only a dictionary of strings as such, but pandas notes its categories.
        try:
            notes = (schema.pandas_metadata or {}).get("columns", ())
            noted = {each["name"] for each in notes if each["pandas_type"] == "categorical"}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StreamhikError(f"{self.name}: pandas' notes on its columns are damaged") from None
        self.categorical: Collection[str] = {
            *(field.name for field in schema if pyarrow.types.is_dictionary(field.type)),
            *noted,
        }
        # Parquet has no durations: they are whole numbers, whose unit only Arrow's schema tells.
        self._ticks_a_day = {
            at: DAY_SECONDS * _TICKS_A_SECOND[kind.unit]
            for at, kind in enumerate(schema.types)
            if pyarrow.types.is_duration(kind) and self._types[at] == "BIGINT"
        }

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Column]]:
        fields = ", ".join(self._field(at, words) for at, words in as_words.items())
        with connected(self.name) as connection:
            query = f"SELECT {fields} FROM {self._rows(connection)}"
            for batch in database.batches_of(connection, query, rows):
                yield [
                    cells if at < 0 else with_missing(cells, self.missing, self.dated[at])
                    for at, cells in zip(as_words, batch, strict=True)
                ]

    def _field(self, at: int, as_words: bool) -> str:
        if at < 0:
            return "''"  # holds the place of a kept column, which Arrow reads
        if (kind := self._types[at]).endswith("]") or kind.startswith(("STRUCT", "MAP")):
            raise StreamhikError(
                f"{self.name}: column {self.headers[at]!r} holds several values a row; give"
                " each a column, or name it in --ignore"
            )
        column = f"(c{at} / {self._ticks_a_day[at]})" if at in self._ticks_a_day else f"c{at}"
        return database.selected(column, kind, as_words or self.textual[at])


class ParquetTable(_TypedTable):
    def __init__(self, plain: PlainCopy, missing: tuple[str, ...]) -> None:
        self.missing = missing
        self._copy = plain
        self._start = 0
        self.name = plain.file.name
        self.paths = [] if is_stream(plain.file.url) else [plain.file.url]
        with connected(self.name) as connection:
            from pyarrow import ArrowException, parquet, system_memory_pool

            reader = parquet.ParquetReader(system_memory_pool())
            try:
                reader.open(plain.path)
            except ArrowException as error:
                raise database.Unreadable(self.name, str(error)) from None
            if (count := len(reader.schema_arrow)) > MAX_COLUMNS:
                raise StreamhikError(
                    f"{self.name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}; wider"
                    " data can be LIBSVM text or AnnData"
                )
            types = connection.sql(f"FROM {self._call()}").types
        self._describe(reader.schema_arrow, types)
        footer = reader.metadata
        self.size = footer.num_rows
        groups = (footer.row_group(n).total_byte_size for n in range(footer.num_row_groups))
        # A page is held both compressed and not, and is never larger than its group of rows.
        pages = min(_PAGE_BYTES * len(types), 2 * max(groups, default=0))
        self.reader_bytes = database.READER_BYTES + database.COLUMN_BYTES * len(types) + pages

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Column]]:
        from streamhik.data.tables.kept import KeptColumns

        start, kept = 0, None
        if positions := [~at for at in as_words if at < 0]:
            kept = KeptColumns(self._copy.path, self.name, positions, self._start, rows)
        for batch in super().batches(as_words, rows):
            if kept:
                batch[-len(positions) :] = kept.next(rows_in(batch))
            for at, cells in zip(as_words, batch, strict=True):
                if at >= 0 and isinstance(cells, Strings):
                    self._require_short(cells, self.headers[at], start)
            yield batch
            start += rows_in(batch)
        self._copy.file.require_unchanged()

    def _require_short(self, cells: Strings, column: str, start: int) -> None:
        if (long := cells.sizes() > MAX_ROW_BYTES).any():
            raise StreamhikError(
                f"{self.name}, {self.place(start + int(long.argmax()))}: the cell in {column!r}"
                f" passes the limit of {MAX_ROW_BYTES:,} bytes"
            )

    def split(self, rows: int) -> list[Table]:
        if not self._copy.is_direct or not self.size:  # each part would fetch the whole file
            return [self]
        parts: list[Table] = []
        for start in range(0, self.size, rows):
            parts.append(part := copy(self))
            part._start, part.size = self._start + start, min(rows, self.size - start)
        return parts

    def place(self, row: int) -> str:
        return f"row {self._start + row}"

    def _rows(self, connection: Any) -> str:
        names = ", ".join(_aliases(len(self._types)))
        last = self._start + (self.size or 0) - 1
        return f"{self._call()} t({names}) WHERE file_row_number BETWEEN {self._start} AND {last}"

    def _call(self) -> str:
        return call("read_parquet", self._copy.path, hive_partitioning=False)


class ArrowTable(_TypedTable):
    name = "X"
    reader_bytes = database.READER_BYTES

    def __init__(self, table: Any, missing: tuple[str, ...]) -> None:
        import pyarrow

        self.missing = missing
        self._table = pyarrow.table([*map(_readable, table.columns)], _aliases(table.num_columns))
        self.paths: list[str] = []
        self.size = len(table)
        with connected(self.name) as connection:
            self._describe(table.schema, connection.from_arrow(self._table).types)

    def split(self, rows: int) -> list[Table]:
        return [self]

    def place(self, row: int) -> str:
        return f"row {row}"

    def _rows(self, connection: Any) -> str:
        connection.register("t", self._table)
        return "t"


def _readable(column: Any) -> Any:
    """DuckDB takes neither Arrow's narrowest floats nor its widest decimals."""
    import pyarrow.compute

    kind, pool = column.type, pyarrow.system_memory_pool()
    if pyarrow.types.is_float16(kind):
        return pyarrow.compute.cast(column, pyarrow.float32(), memory_pool=pool)
    if pyarrow.types.is_decimal256(kind):
        return pyarrow.compute.cast(column, pyarrow.string(), memory_pool=pool)
    return column


def _aliases(count: int) -> list[str]:
    return [f"c{at}" for at in range(count)]
