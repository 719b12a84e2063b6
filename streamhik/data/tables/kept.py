"""The columns of a Parquet file that `--keep` copies. Arrow reads them, as DuckDB changes types."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from streamhik.data.tables.cells import Strings
from streamhik.runtime.errors import StreamhikError

_BUFFER_BYTES = 1 << 18  # without a buffer, Arrow holds a column's whole group of rows


class KeptColumns:
    """Gives the columns at some positions, from the row `start` on, in batches of any length."""

    def __init__(self, path: str, name: str, positions: Sequence[int], start: int, rows: int):
        """`name` is the file's in messages, and `rows` how many to read at a time."""
        pool = pa.system_memory_pool()  # Arrow's own would reserve a gigabyte
        reader = parquet.ParquetReader(pool)
        reader.open(
            path,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # Spark's year 9999 would overflow in nanoseconds
            arrow_extensions_enabled=True,
        )
        footer, schema = reader.metadata, reader.schema_arrow
        self._fields = [schema.field(at) for at in positions]
        sizes = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        first = int(np.cumsum(sizes).searchsorted(start, "right"))
        self._columns = []
        for field in self._fields:
            leaves = [n for n, names in enumerate(reader.column_paths) if names[0] == field.name]
            if any(footer.schema.column(n).converted_type == "INTERVAL" for n in leaves):
                raise StreamhikError(
                    f"--keep: {name} has intervals in {field.name!r}, which cannot be written"
                )
            batches = reader.iter_batches(rows, range(first, len(sizes)), leaves, use_threads=False)
            self._columns.append(_Column(batches, start - sum(sizes[:first]), pool))

    def next(self, rows: int) -> list[Strings]:
        return [
            Strings(column.next(rows), metadata=field.metadata)
            for column, field in zip(self._columns, self._fields, strict=True)
        ]


class _Column:
    def __init__(self, batches: Iterator[Any], skipped: int, pool: Any) -> None:
        self._batches, self._pool = batches, pool
        self._rest: Any = ()
        for _ in self._pieces(skipped):
            pass

    def next(self, rows: int) -> Any:
        return pa.concat_arrays([*self._pieces(rows)], self._pool)

    def _pieces(self, rows: int) -> Iterator[Any]:
        while rows:
            if not len(self._rest):
                self._rest = next(self._batches).column(0)
            piece, self._rest = self._rest[:rows], self._rest[rows:]
            rows -= len(piece)
            yield piece
