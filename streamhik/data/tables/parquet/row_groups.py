"""Reading some columns of a Parquet file from any row on, in bounded memory.

Arrow decodes a group of rows only from its start, so a cursor skips the rows before those it wants.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import FileIO
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from streamhik.data.tables.arrow.arrays import POOL, is_bytes, stored_type
from streamhik.data.tables.cells import MAX_ITEMS
from streamhik.data.tables.parquet.pages import PageSizes

_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow holds a column's whole group of rows
_STEP_BYTES = 2 << 20  # that are decoded at a time, and that the texts of a piece may take
_TEXT_STEP_ROWS = 128  # at most, since a small dictionary may repeat a long text

LargeTexts = Mapping[tuple[int, int], PageSizes]


def open_parquet(path: str) -> Any:
    reader = parquet.ParquetReader(POOL)
    reader.open(
        path,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Spark's year 9999 would overflow in nanoseconds
        arrow_extensions_enabled=True,
    )
    return reader


class _Unread(FileIO):
    def read(self, size: int | None = -1) -> bytes:
        raise EOFError


def require_sound(path: str, footer: Any) -> None:
    """Has Arrow check the footer's entries of texts and lists, and stops it before the first page.

    Its reader reports a damaged entry, whereas `RowGroupMetaData.column` aborts the process.
    """
    leaves = [
        leaf
        for leaf, column in enumerate(map(footer.schema.column, range(footer.num_columns)))
        if column.max_repetition_level or column.physical_type == "BYTE_ARRAY"
    ]
    with _Unread(path) as file:
        reader = parquet.ParquetReader(POOL)
        reader.open(file, metadata=footer, buffer_size=1, pre_buffer=False)
        for group in range(footer.num_row_groups):
            with suppress(EOFError):
                next(reader.iter_batches(1, [group], leaves, use_threads=False), None)


def leaves_of(schema: Any) -> list[range]:
    """Parquet stores a nested column as several plain ones. These are their numbers, by column."""

    def count(kind: Any) -> int:
        kind = stored_type(kind)
        return sum(count(kind.field(n).type) for n in range(kind.num_fields)) or 1

    starts = [0, *accumulate(map(count, schema.types))]
    return list(map(range, starts, starts[1:]))


class Cursor:
    """Reads the columns at some positions. Moving on costs only the rows that are passed."""

    def __init__(self, path: str, schema: Any, positions: Sequence[int], large: LargeTexts) -> None:
        self._parts = []
        for texts in (True, False):  # the texts come first, and decide how many rows fit
            own = [at for at in positions if _varies(schema.field(at).type) == texts]
            self._parts += [_Columns(path, own, texts, large)] if own else []

    def read(self, start: int, rows: int) -> tuple[int, dict[int, Any]]:
        """How many of these rows fit in a piece, and their chunked arrays by position."""
        found: dict[int, Any] = {}
        for part in self._parts:
            table = pa.Table.from_batches(part.read(start, rows))
            found.update(zip(part.positions, table.columns, strict=True))
            rows = len(table)
        return rows, found


def _varies(kind: Any) -> bool:
    """Whether a cell may have any length. Such a column is read as a text is."""
    return is_bytes(kind) or pa.types.is_nested(stored_type(kind))


class _Columns:
    """Columns that are decoded together, in steps of the same number of rows."""

    def __init__(self, path: str, positions: list[int], are_texts: bool, large: LargeTexts) -> None:
        self.positions, self._are_texts, self._large = positions, are_texts, large
        self._reader = open_parquet(path)  # whose size of a batch holds for all that it reads
        leaves = leaves_of(self._reader.schema_arrow)
        self._leaves = [leaf for at in positions for leaf in leaves[at]]
        footer = self._reader.metadata
        groups = map(footer.row_group, range(footer.num_row_groups))
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self._restart(0)

    def read(self, start: int, rows: int) -> list[Any]:
        """Gives so many rows or, of long texts, fewer."""
        group = bisect_right(self._starts, start) - 1
        if not self._starts[group] <= self._row <= start:
            self._restart(group)
        while self._row < start:
            self._advance(start - self._row)
        batches, room = [], _STEP_BYTES
        while (count := start + rows - self._row) and room > 0:
            if self._are_texts:
                count = min(count, len(self._decoded()))
                while (size := self._decoded()[:count].nbytes) > _STEP_BYTES and count > 1:
                    count //= 2
                room -= size
            batches.append(self._advance(count))
        return batches

    def _restart(self, group: int) -> None:
        self._steps = _steps(self._reader, self._leaves, group, self._are_texts, self._large)
        self._row = self._starts[group]
        self._rest: Any = ()

    def _decoded(self) -> Any:
        """The rows of the current step that are still to be given."""
        while not len(self._rest):
            self._rest = next(self._steps)
        return self._rest

    def _advance(self, rows: int) -> Any:
        batch = self._decoded()[:rows]
        self._rest = self._rest[len(batch) :] if rows < len(self._rest) else ()
        self._row += len(batch)
        return batch


def _items_a_row(reader: Any, group: Any, leaves: list[int]) -> int:
    """How many items the lists have, on average. A few bytes may encode billions."""
    columns = {leaf: reader.metadata.schema.column(leaf) for leaf in leaves}
    items = 0
    for leaf in (leaf for leaf, column in columns.items() if column.max_repetition_level):
        items += (mean := group.column(leaf).num_values // max(group.num_rows, 1))
        if mean > MAX_ITEMS:
            name = columns[leaf].path.split(".")[0]
            raise pa.ArrowInvalid(f"a cell in {name!r} passes the limit of {MAX_ITEMS:,} items")
    return items


def _steps(
    reader: Any, leaves: list[int], first: int, are_texts: bool, large: LargeTexts
) -> Iterator[Any]:
    """Arrow's batches, from the start of the group `first` on."""
    for number in range(first, reader.num_row_groups):
        group = reader.metadata.row_group(number)
        texts = sum(large[number, leaf].cell_bytes for leaf in leaves if (number, leaf) in large)
        row_bytes = 8 * len(leaves) + max(group.total_byte_size // max(group.num_rows, 1), texts)
        rows = _STEP_BYTES // (row_bytes + 8 * _items_a_row(reader, group, leaves)) + 1
        rows = min(rows, _TEXT_STEP_ROWS) if are_texts else rows
        yield from reader.iter_batches(rows, [number], leaves, use_threads=False)
    raise pa.ArrowInvalid("the Parquet file has fewer rows than its footer says")
