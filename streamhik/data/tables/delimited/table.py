"""CSV and TSV files, whose cells DuckDB parses."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

from streamhik.data.labels import is_padded
from streamhik.data.names.columns import listed
from streamhik.data.names.selection import Selection, as_list, position
from streamhik.data.tables import database
from streamhik.data.tables.cells import (
    MISSING,
    NO_MARK,
    NO_NUMBER,
    THOUSANDS,
    Column,
    Strings,
    Table,
    missing_in,
    not_a_number,
    with_missing,
)
from streamhik.data.tables.database import call, connected
from streamhik.data.tables.delimited.decimals import NUMBER, decimal_of, may_be_lists
from streamhik.data.tables.delimited.header import find_header
from streamhik.data.tables.delimited.text import (
    MAX_ROW_BYTES,
    TOO_LONG,
    UNCLOSED,
    DelimitedText,
    Piece,
    Row,
    piped,
)
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError, warn

_FIXED = {"quote": '"', "escape": '"', "comment": "", "header": False, "skip": 0}
_FIXED["parallel"] = False  # or it guesses where rows start, and errs in cells of many lines
_NAN = "'NaN'::DOUBLE"
_USUAL_ROOM, _QUERY_BYTES = 2 << 20, 10 << 20
_SAMPLE_CELLS, _SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1 << 17, 20_000, 4 << 20


class DelimitedTable:
    size: int | None = None
    categorical: Collection[str] = ()
    typed = False

    def __init__(self, copy: PlainCopy, selection: Selection) -> None:
        self._copy, self.name = copy, copy.file.name
        self.paths = [] if is_stream(copy.file.url) else [copy.file.url]
        given = selection.dialect
        self._text = DelimitedText(copy, given.get("delimiter"), given.get("encoding"))
        rows = self._past_header(self._sample(), selection)
        self.missing = missing_in(given)
        # A blank may follow each delimiter.
        self._gaps = [pad + text for text in (*self.missing, *NO_NUMBER) for pad in ("", " ")]
        cells = [[row.cells[at] for row in rows] for at in range(len(self.headers))]
        gaps = set(self._gaps)
        columns = [[cell for cell in dict.fromkeys(each) if cell not in gaps] for each in cells]
        self._decimal = given.get("decimal") or decimal_of(columns, self._text.delimiter)
        label = _label_position(self.headers, selection)
        if label is not None and self._decimal == "," and "decimal" not in given:
            self._require_single_labels(rows, columns, label, selection)
        self._types = ["DOUBLE" if self._holds_numbers(each) else "VARCHAR" for each in columns]
        self.textual = [kind == "VARCHAR" for kind in self._types]
        self.dated = [False] * len(self._types)
        self.reader_bytes = database.READER_BYTES + database.COLUMN_BYTES * len(self._types)
        if "missing" not in given and not selection.like and label is not None:
            self._warn_of_lost_class({*cells[label]} if self.textual[label] else set())

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Column]]:
        untouched = [f"c{~at}" for at in as_words if at < 0]
        as_words = {at: words for at, words in as_words.items() if at >= 0}
        words = [as_words.get(at, True) or textual for at, textual in enumerate(self.textual)]
        types = {f"c{at}": "VARCHAR" if words[at] else t for at, t in enumerate(self._types)}
        fields = {at: database.selected(f"c{at}", self._types[at], words[at]) for at in as_words}
        gaps = self._gaps
        # "None" is a word, and `nullstr` is for all columns.
        if untouched or self._decimal == NO_MARK or any(words[at] for at in as_words):
            # Each is compared with every cell, so only the user's, which may be numbers, are given.
            given = ("",) if self.missing == MISSING else self.missing
            gaps = [""] if untouched else [gap for gap in gaps if gap.strip() in given]
            for at in as_words:
                if types[f"c{at}"] == "DOUBLE":
                    types[f"c{at}"] = "VARCHAR"
                    fields[at] = _number(f"c{at}", self._decimal, self.missing)
                    if untouched and len(given) > 1:
                        gap = f"list_contains({database.literal(given)}, trim(c{at}))"
                        fields[at] = f"CASE WHEN {gap} THEN {_NAN} ELSE {fields[at]} END"
        options: dict[str, Any] = {
            "columns": types,
            "delim": self._text.delimiter,
            "decimal_separator": self._decimal.replace(NO_MARK, "."),
            "nullstr": [gap for gap in gaps if self._text.delimiter not in gap],
            "auto_detect": False,
        }
        # Buffers hold the longest row, so long rows have a query of their own.
        for room, pieces in groupby(self._text.pieces(self._start), _room):
            yield from self._parsed(pieces, room, [*fields.values(), *untouched], options, rows)
        self._copy.file.require_unchanged()

    def _parsed(
        self,
        pieces: Iterator[Piece],
        room: int,
        fields: Iterable[str],
        options: dict[str, Any],
        rows: int,
    ) -> Iterator[list[Column]]:
        sizes = {"max_line_size": min(room, MAX_ROW_BYTES), "buffer_size": 2 * room}
        # DuckDB holds 2,048 rows at a time, however long they are, so a query gets only so much.
        most = _QUERY_BYTES + database.COLUMN_BYTES // 2 * len(self._types)
        line = self._start
        try:
            with connected(self.name, len(self._types), 8 * (room - _USUAL_ROOM)) as connection:
                for first in pieces:
                    line = first.line
                    with piped(_up_to(most, chain([first], pieces))) as path:
                        source = call("read_csv", path, **options, **_FIXED, **sizes)
                        query = f"SELECT {', '.join(fields)} FROM {source}"
                        for batch in database.batches_of(connection, query, rows):
                            yield [
                                replace(cells, missing=self.missing, decimal=self._decimal)
                                if isinstance(cells, Strings)
                                else with_missing(cells, self.missing)
                                for cells in batch
                            ]
        except database.Unreadable as error:
            raise self._explained(error, line) from None

    def split(self, rows: int) -> list[Table]:
        parts: list[Table] = []
        for start, text in self._text.split(self._start, rows).items():
            parts.append(part := copy(self))
            part._start = start
            part._text = text
        return parts

    def place(self, row: int) -> str:
        rows = (each for each in self._text.rows(self._start) if each.cells or not self.headers[1:])
        return f"line {next(islice(rows, row, None)).line}"

    def _sample(self) -> list[Row]:
        rows = []
        cells = characters = 0
        for row in self._text.rows():
            rows += [row] if row.cells else []
            cells += len(row.cells)
            characters += sum(map(len, row.cells))
            enough = cells > _SAMPLE_CELLS or characters > _SAMPLE_CHARACTERS
            if len(rows) >= (5 if enough else _SAMPLE_ROWS):
                break
        if not rows:
            raise StreamhikError(f"{self.name} is empty: it has no rows")
        return rows

    def _past_header(self, rows: list[Row], selection: Selection) -> list[Row]:
        at = find_header(self._text, rows, selection)
        self.headerless = at is None
        if at is None:
            self.headers = [str(n + 1) for n in range(len(rows[0].cells))]
            self._start = rows[0].line
        else:
            line, names = rows[at]
            self.headers = [name.strip() for name in names]
            self._start = line + 1 + sum(name.count("\n") for name in names)
            rows = rows[at + 1 :]
        for row in rows:
            self._require_width(row)
        return rows

    def _require_width(self, row: Row) -> None:
        width = len(self.headers)
        if len(row.cells) < width or any(row.cells[width:]):
            more = "more" if len(row.cells) > width else "fewer"
            raise self._text.error(
                row.line,
                f"the row has {more} cells than the table's {width} columns; mend it, look for an"
                f" open quote, or give --delimiter if that is not {self._text.delimiter!r}",
            )

    def _explained(self, error: database.Unreadable, start: int) -> StreamhikError:
        """DuckDB's line is a count of rows and empty lines, however many lines a row has."""
        if cell := re.search(r"no number in c(\d+): (\w*)", error.report):
            at = int(cell[1])
            text = bytes.fromhex(cell[2]).decode().strip()
            rows = self._text.rows(start)
            lines = (row.line for row in rows if row.cells[at:] and row.cells[at].strip() == text)
            cause = not_a_number(text, self.headers[at], self._decimal)
            return self._text.error(next(lines, start), cause)
        count = re.search(r"CSV Error on Line: (\d+)", error.report)
        row = count and next(islice(self._text.rows(start), int(count[1]) - 1, None), None)
        if not row:
            return error
        if "Maximum line size" in error.report:
            return self._text.error(row.line, TOO_LONG)
        if "unterminated quote" in error.report:
            return self._text.error(row.line, UNCLOSED)
        self._require_width(row)
        if column := re.search(r'converting column "c(\d+)"', error.report):
            at = int(column[1])
            cause = not_a_number(row.cells[at], self.headers[at], self._decimal)
            return self._text.error(row.line, cause)
        return self._text.error(row.line, error.cause)

    def _holds_numbers(self, column: list[str]) -> bool:
        """Whether DuckDB may parse it. Other columns are read as words, whatever they mean."""
        if self._decimal == ",":
            column = [cell.replace(".", "!").replace(",", ".") for cell in column]
        plain = all(NUMBER.fullmatch(cell) and not is_padded(cell.strip()) for cell in column)
        return plain and bool(column)

    def _require_single_labels(
        self, rows: list[Row], columns: list[list[str]], at: int, selection: Selection
    ) -> None:
        """Refuses labels such as 2,3, where they alone suggest a decimal comma."""
        delimiter = self._text.delimiter
        classes = selection.classes
        if selection.like and (classes is None or classes.dtype.kind == "U"):
            return  # the model says that they are amounts, or words
        told = (each for text in as_list(selection.categorical) for each in text.split(","))
        if at in (position(self.headers, each.strip()) for each in told):
            return
        alone = decimal_of(columns[:at] + columns[at + 1 :], delimiter) != ","
        if alone and may_be_lists([row.cells[at] for row in rows], delimiter):
            row = next(row for row in rows if "," in row.cells[at])
            raise self._text.error(
                row.line,
                f"the label {row.cells[at][:40]!r} may be a number or several labels, which a table"
                " cannot have; give --decimal ',' for a number, or name the column in"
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
    label = default if selection.label is None else selection.label
    return None if label is None else position(headers, str(label))


def _room(piece: Piece) -> int:
    """In bytes, and in few steps, since each change starts a query."""
    room = _USUAL_ROOM
    while room < min(len(piece.text), MAX_ROW_BYTES):
        room *= 4
    return room


def _up_to(size: int, pieces: Iterator[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield piece.text
        if (size := size - len(piece.text)) <= 0:
            break


def _number(column: str, decimal: str, missing: tuple[str, ...]) -> str:
    """As SQL, from a column of text."""
    text = f"replace(replace({column}, '.', '!'), ',', '.')" if decimal == "," else column
    if decimal == NO_MARK:
        grouped = f"regexp_full_match(trim({column}), {database.literal(THOUSANDS.pattern)})"
        text = f"CASE WHEN contains({column}, '.') AND {grouped} THEN NULL ELSE {column} END"
    gaps = database.literal((*missing, *NO_NUMBER))
    gap = f"list_contains({gaps}, trim({column}))"
    refusal = f"error('no number in {column}: ' || hex({column}))"
    other = f"CASE WHEN {column} IS NULL THEN {_NAN} WHEN {gap} THEN {_NAN} ELSE {refusal} END"
    return f"coalesce(try_cast({text} AS DOUBLE), {other})"
