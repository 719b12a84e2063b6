"""Parquet files, which carry their columns' types."""

from collections.abc import Iterator, Mapping
from copy import copy

from streamhik.data.tables import database
from streamhik.data.tables.cells import Cells, Table
from streamhik.data.tables.database import call, connected
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError

START = b"PAR1"
_WORDS = ("VARCHAR", "ENUM", "UUID", "BLOB", "JSON")
_COLUMN_BYTES = 2 << 20  # for a page of each column at a time
_PANDAS_INDEX = "__index_level_"


class ParquetTable:
    headerless = False
    date_formats: tuple[str, ...] = ()

    def __init__(self, plain: PlainCopy) -> None:
        self._copy, self.name, self._start = plain, plain.file.name, 0
        self.paths = [] if is_stream(plain.file.url) else [plain.file.url]
        with connected(self.name) as connection:
            whole = connection.sql(f"FROM {self._call()}")
            self.headers = [name * (not name.startswith(_PANDAS_INDEX)) for name in whole.columns]
            self._types = list(map(str, whole.types))
            self.size: int | None = whole.aggregate("count(*)").fetchall()[0][0]
        self.textual = [kind.startswith(_WORDS) for kind in self._types]
        self.reader_bytes = database.READER_BYTES + _COLUMN_BYTES * len(self._types)

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Cells]]:
        fields = []
        for at, words in as_words.items():
            if (kind := self._types[at]).endswith("]") or kind.startswith(("STRUCT", "MAP")):
                raise StreamhikError(
                    f"{self.name}: column {self.headers[at]!r} holds several values a row; give"
                    " each a column, or name it in --ignore"
                )
            fields.append(database.selected(f"#{at + 1}", kind, words or self.textual[at]))
        first, last = self._start, self._start + (self.size or 0) - 1
        query = f"SELECT {', '.join(fields)} FROM {self._call()}"
        query += f" WHERE file_row_number BETWEEN {first} AND {last}"
        with connected(self.name) as connection:
            yield from database.batches_of(connection, query, rows)
        self._copy.file.require_unchanged()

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

    def _call(self) -> str:
        return call("read_parquet", self._copy.path, hive_partitioning=False)
