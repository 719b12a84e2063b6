"""CSV and TSV files, which are cut at row starts into pieces that Arrow parses."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from streamhik.data.labels import NUMBER
from streamhik.data.names.columns import listed
from streamhik.data.names.selection import Selection, as_list, position
from streamhik.data.tables.cells import (
    MISSING,
    NO_MARK,
    NO_NUMBER,
    Column,
    Piece,
    Strings,
    Table,
    arrow_numbers,
    missing_in,
    with_missing,
)
from streamhik.data.tables.delimited.dialect import decimal_of, may_be_lists
from streamhik.data.tables.delimited.header import find_header
from streamhik.data.tables.delimited.text import DelimitedText, Row, TidyRows
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError, warn

_PIECE_BYTES = 2 << 20
_READER_BYTES, _COLUMN_BYTES = 56 << 20, 16 << 10
_TIDY_FORM = {"quote_char": False, "escape_char": '"'}
_HEAD_CELLS, _HEAD_ROWS, _HEAD_BYTES = 1 << 17, 20_000, 4 << 20
# The start of a line that is no number, or is a code such as 01.
_ODD_LINE = re.compile(rf"\n(?!(?!0\d+\n){NUMBER.pattern}\n|\Z)")


class DelimitedTable:
    """The first rows show the header, the decimal mark, and which columns have plain numbers."""

    categorical: Collection[str] = ()
    nested: Collection[str] = ()
    typed = False
    seekable = True

    def __init__(self, copy: PlainCopy, selection: Selection) -> None:
        self.name = copy.file.name
        self.paths = [] if is_stream(copy.file.url) else [copy.file.url]
        given = selection.dialect
        self._text = DelimitedText(copy, given.get("delimiter"), given.get("encoding"))
        rows = self._past_header(self._head(), selection)
        self._stop = self._text.size
        self.size: int | None = self._stop - self._start
        self.missing = missing_in(given)
        # A blank may follow each delimiter.
        gaps = {pad + text for text in (*self.missing, *NO_NUMBER) for pad in ("", " ")}
        lines = [row.cells for row in rows]
        cells = [{*map(itemgetter(at), lines)} for at in range(len(self.headers))]
        # Each gap that Arrow knows takes time and memory in every column, so it gets those seen.
        self._gaps = [*{""}.union(*(each & gaps for each in cells))]
        columns = [[cell.strip(" ") for cell in each - gaps] for each in cells]
        label = _label_position(self.headers, selection)
        lists = label if selection.asked.multilabel else None  # whose commas are no decimal marks
        amounts = [each for at, each in enumerate(columns) if at != lists]
        self._decimal = given.get("decimal") or decimal_of(amounts, self._text.delimiter)
        if label is not None and self._decimal == "," and "decimal" not in given:
            self._require_single_labels(rows, columns, label, selection)
        self.textual = [not self._holds_numbers(each) for each in columns]
        self.dated = [False] * len(columns)
        self.reader_bytes = _READER_BYTES + _COLUMN_BYTES * len(columns)
        if "missing" not in given and not selection.like and label is not None:
            self._warn_of_lost_class(cells[label] if self.textual[label] else set())

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        """A piece gives a column of numbers as strings if Arrow cannot read one of its cells."""
        size = min(rows * self._row_bytes, _PIECE_BYTES)
        for first, stop in self._ranges(size, self._start + start):
            read = partial(self._read, wanted, first, stop)
            yield Piece(read, stop - first, partial(self._place, first, stop))

    def split(self, rows: int) -> list[Table]:
        if not self._text.is_direct:  # Each worker would have to copy the whole file.
            return [self]
        parts: list[Table] = []
        for start, stop in self._ranges(rows * self._row_bytes, self._start):
            parts.append(part := copy(self))
            part._start, part._stop, part.size = start, stop, stop - start
        return parts or [self]

    def _ranges(self, size: int, start: int) -> Iterator[tuple[int, int]]:
        """Cuts the rows from the byte `start` on into runs of about `size` bytes."""
        start = self._text.row_start(start, self._start)
        while start < self._stop:
            stop = self._text.row_start(min(start + max(size, 1), self._stop), start)
            yield start, stop
            start = stop

    def _read(self, wanted: Mapping[int, bool], start: int, stop: int) -> list[Column]:
        from pyarrow import ArrowInvalid

        text = self._text.decodable(start, stop)
        if self._text.is_plain(text):
            with suppress(ArrowInvalid):
                return self._parsed(text, wanted)
        tidy = self._text.tidy(text, start, len(self.headers))
        self._require_even(tidy)
        try:
            return self._parsed(tidy.text, wanted)
        except ArrowInvalid:
            return self._parsed(tidy.text, dict.fromkeys(wanted, True))

    def _parsed(self, text: bytes | np.ndarray, wanted: Mapping[int, bool]) -> list[Column]:
        """Columns that are kept untouched are parsed apart, since they may be numbers too."""
        used = {at: strings or self.textual[at] for at, strings in wanted.items() if at >= 0}
        kept = {~at: True for at in wanted if at < 0}
        return [column for each in (used, kept) if each for column in self._columns(text, each)]

    def _columns(self, text: bytes | np.ndarray, as_strings: Mapping[int, bool]) -> list[Column]:
        """Parses plain rows, which are bytes, or tidy ones, which are an array."""
        import pyarrow as pa
        from pyarrow import csv

        pool = pa.system_memory_pool()  # Arrow's own would reserve a gigabyte
        # A thread of Arrow's may be the last to hold the buffer, and cannot free Python's at exit.
        buffer = pa.allocate_buffer(len(text), pool)
        np.frombuffer(buffer, np.uint8)[:] = np.frombuffer(text, np.uint8)
        names = [*map(str, range(len(self.headers)))]
        types = {names[at]: pa.string() if yes else pa.float64() for at, yes in as_strings.items()}
        table = csv.read_csv(
            pa.BufferReader(buffer),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(
                delimiter=self._text.tidy_delimiter,
                ignore_empty_lines=len(names) > 1,
                newlines_in_values=True,
                **({} if isinstance(text, bytes) else _TIDY_FORM),
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=[*types],
                null_values=self._gaps,
                check_utf8=False,
                # Where the mark is not known, a number with a point must be judged as a string.
                decimal_point=self._decimal.replace(NO_MARK, "\r"),
            ),
            pool,
        )
        arrays = (
            each.chunk(0) if each.num_chunks == 1 else pa.concat_arrays(each.chunks, pool)
            for each in table.columns
        )
        return [
            Strings(array, self.missing, self._decimal)
            if strings
            else with_missing(_numbers(array), self.missing)
            for array, strings in zip(arrays, as_strings.values(), strict=True)
        ]

    def _place(self, start: int, stop: int, row: int) -> str:
        """In a table of one column, a blank line is a row."""
        _, starts, widths = self._text.tidy(self._text.read(start, stop), start, len(self.headers))
        return self._text.place(int((starts[widths != 0] if self.headers[1:] else starts)[row]))

    def _head(self) -> list[Row]:
        rows = []
        cells = filled = 0
        for row in self._text.rows():
            rows.append(row)
            cells += len(row.cells)
            filled += bool(row.cells)
            enough = cells > _HEAD_CELLS or row.start > _HEAD_BYTES
            if filled >= (5 if enough else _HEAD_ROWS):
                break
        if not filled:
            raise StreamhikError(f"{self.name} is empty: it has no rows")
        return rows

    def _past_header(self, head: list[Row], selection: Selection) -> list[Row]:
        """Finds the columns' names and where their rows start, and returns those of the head."""
        rows = [row for row in head if row.cells]
        at = find_header(self._text, rows, selection)
        self.headerless = at is None
        if at is None:
            self.headers = [str(n + 1) for n in range(len(rows[0].cells))]
            below = rows
        else:
            self.headers = [name.strip() for name in rows[at].cells]
            below = [row for row in (rows if self.headers[1:] else head) if row > rows[at]]
            rows = rows[at + 1 :]
        self._start = below[0].start if below else self._text.size
        stop = self._text.row_start(head[-1].start + 1, head[-1].start)
        self._row_bytes = -((self._start - stop) // max(len(below), 1))
        text = self._text.read(self._start, max(stop, self._start))
        self._require_even(self._text.tidy(text, self._start, len(self.headers)))
        return rows

    def _require_even(self, rows: TidyRows) -> None:
        """Refuses the first row that has the wrong number of cells, or is badly quoted."""
        width = len(self.headers)
        for at in np.flatnonzero((rows.widths != width) & (rows.widths != 0))[:1]:
            start, cells = int(rows.starts[at]), rows.widths[at]
            if cells < 0:
                raise self._text.error(start, "a quoted cell does not end where its quotes do")
            raise self._text.error(
                start,
                f"the row has {'more' if cells > width else 'fewer'} cells than the table's {width}"
                " columns; mend it, look for an open quote, or give --delimiter if that is not"
                f" {self._text.delimiter!r}",
            )

    def _holds_numbers(self, column: list[str]) -> bool:
        """Whether Arrow may parse it as numbers. Other columns are read as strings."""
        lines = "\n".join(["", *column, ""])  # one search is quicker than one for each cell
        if self._decimal == ",":
            lines = lines.replace(".", "!").replace(",", ".")
        return 0 < len(column) == lines.count("\n") - 1 and not _ODD_LINE.search(lines)

    def _require_single_labels(
        self, rows: list[Row], columns: list[list[str]], at: int, selection: Selection
    ) -> None:
        """Refuses labels such as 2,3, where they alone suggest a decimal comma."""
        delimiter = self._text.delimiter
        classes = selection.classes
        if selection.like and (classes is None or classes.dtype.kind == "U"):
            return  # the model says that they are amounts, or words
        told = (each for text in as_list(selection.asked.categorical) for each in text.split(","))
        if at in (position(self.headers, each.strip()) for each in told):
            return
        alone = decimal_of(columns[:at] + columns[at + 1 :], delimiter) != ","
        if alone and may_be_lists([row.cells[at] for row in rows], delimiter):
            row = next(row for row in rows if "," in row.cells[at])
            raise self._text.error(
                row.start,
                f"the label {row.cells[at][:40]!r} may be a number or several labels; give"
                " --multilabel for several, --decimal ',' for a number, or name the column in"
                " --categorical for one class",
            )

    def _warn_of_lost_class(self, labels: set[str]) -> None:
        if labels.difference(MISSING) and (lost := labels.intersection(MISSING) - {""}):
            warn(
                f"{self.name}: the label {listed(sorted(lost))} is taken for a missing one; if it"
                " is a class, give --missing ''",
            )


def _label_position(headers: list[str], selection: Selection) -> int | None:
    default = selection.like.label if selection.like else "label"
    label = default if selection.asked.label is None else selection.asked.label
    return None if label is None else position(headers, str(label))


def _numbers(array: Any) -> np.ndarray:
    """Returns Arrow's floats with NaN for each null."""
    numbers = arrow_numbers(array, np.float64, len(array))
    if not array.null_count:
        return numbers
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    return np.where(np.unpackbits(bits, count=len(array), bitorder="little"), numbers, np.nan)
