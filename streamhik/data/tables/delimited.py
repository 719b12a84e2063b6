"""CSV and TSV files, in the dialect that DuckDB finds."""

import csv
import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from typing import Any

from streamhik.data.names.selection import Selection
from streamhik.data.tables import database
from streamhik.data.tables.cells import MISSING, Cells, Table, not_a_number
from streamhik.data.tables.database import call, connected
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError

_TYPES = ["DOUBLE", "TIME", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR"]
_LONGEST_LINE = 2 << 20
# The sniffer would guess these from its sample, and then drop or split later rows.
_FIXED = {"quote": '"', "comment": "", "buffer_size": 2 * _LONGEST_LINE}
_SAMPLE_CELLS = 1 << 18


class DelimitedTable:
    size: int | None = None

    def __init__(self, copy: PlainCopy, selection: Selection) -> None:
        self._copy, self.name = copy, copy.file.name
        self.paths = [] if is_stream(copy.file.url) else [copy.file.url]
        with connected(self.name) as connection:
            first = self._first_rows(connection, self._sniff(connection))
            # A spreadsheet pads its title to the table's width, which makes it look like a header.
            titles = len([*takewhile(lambda row: _is_title(row, first), first)])
            if titles:
                lines = self._line_of(titles, header=False) - 1
                first = self._first_rows(connection, self._sniff(connection, skip=lines))
        self.headerless = not self._has_header(first, selection)
        self._dialect["header"] = not self.headerless
        numbers = range(1, len(self._types) + 1)
        self.headers = [*map(str, numbers)] if self.headerless else [*map(str.strip, first[0])]
        self.textual = [kind == "VARCHAR" for kind in self._types]
        self.reader_bytes = database.READER_BYTES + database.COLUMN_BYTES * len(self._types)
        self._settle_dates(first[not self.headerless :], selection)

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Cells]]:
        words = [as_words.get(at, True) or textual for at, textual in enumerate(self.textual)]
        types = {f"c{at}": "VARCHAR" if words[at] else t for at, t in enumerate(self._types)}
        fields = ", ".join(
            database.selected(f"c{at}", self._types[at], words[at]) for at in as_words
        )
        source = self._call(columns=types, nullstr=MISSING, **self._dialect)
        try:
            with connected(self.name, len(types)) as connection:
                yield from database.batches_of(connection, f"SELECT {fields} FROM {source}", rows)
            self._copy.file.require_unchanged()
        except database.Unreadable as error:
            cell = re.search(r'converting column "c(\d+)"[^"]*"(.*?)" (to|accord|\()', error.report)
            if not cell:
                raise
            cause = not_a_number(cell[2], self.headers[int(cell[1])])
            raise StreamhikError(f"{error.place}: {cause}") from None

    def split(self, rows: int) -> list[Table]:
        return [self]

    def place(self, row: int) -> str:
        return f"line {self._line_of(row, not self.headerless)}"

    def _sniff(self, connection: Any, **known: object) -> dict[str, Any]:
        """One uneven row can pass for another dialect, and a title for an uneven row."""
        options = {"nullstr": MISSING, "auto_type_candidates": _TYPES, **_FIXED, **known}
        guesses, failure = [], None
        for lenient in (True, False):
            sniff = call("sniff_csv", self._copy.path, ignore_errors=lenient, **options)
            try:
                found = connection.sql(f"FROM {sniff}")
                guesses.append(dict(zip(found.columns, found.fetchall()[0], strict=True)))
            except Exception as error:
                failure = error
        if failure and not any(len(each["Columns"]) > 1 for each in guesses):
            raise failure
        best = max(guesses, key=lambda each: len(each["Columns"]))
        self._types: list[str] = [column["type"] for column in best["Columns"]]
        self._dialect: dict[str, Any] = {
            "delim": best["Delimiter"],
            "escape": "\\" if best["Escape"] == "\\" else '"',
            "skip": best["SkipRows"],
            "header": best["HasHeader"],
        }
        formats = {"dateformat": best["DateFormat"], "timestampformat": best["TimestampFormat"]}
        self._dialect |= {key: form for key, form in formats.items() if _is_local(form)}
        return self._dialect

    def _first_rows(self, connection: Any, dialect: dict[str, Any]) -> list[list[str]]:
        """As they are written, since DuckDB renames a header's repeated and empty names."""
        types = {f"c{at}": "VARCHAR" for at in range(len(self._types))}
        source = self._call(columns=types, **{**dialect, "header": False})
        rows = connection.sql(f"FROM {source} LIMIT {_SAMPLE_CELLS // len(types) + 2}").fetchall()
        return [[cell or "" for cell in row] for row in rows]

    def _call(self, **options: object) -> str:
        fixed = {**_FIXED, "auto_detect": False, "hive_partitioning": False}
        return call("read_csv", self._copy.path, **options, **fixed)

    def _has_header(self, first: list[list[str]], selection: Selection) -> bool:
        if not first:
            return False
        if len(first[0]) > 2 and first[0] == list(map(str, range(len(first[0])))):
            return True  # as pandas writes unnamed columns
        if set(self._types) != {"VARCHAR"}:
            return self._dialect["header"]
        # Among words the sniffer cannot tell, but a row's label comes again, and a name does not.
        if selection.like:
            return not selection.like.headerless
        at = int(label) if re.fullmatch(r"-?\d{1,9}", label := str(selection.label)) else 0
        if not 0 < abs(at) <= len(first[0]):
            return True
        labels = [row[at - (at > 0)] for row in first]
        return labels[0] not in labels[1:]

    def _settle_dates(self, rows: list[list[str]], selection: Selection) -> None:
        """01/02/2024 is read as the training data's dates were, or else with a warning."""
        known = selection.like.date_formats if selection.like else ()
        keys = [key for key in ("dateformat", "timestampformat") if key in self._dialect]
        dates = [at for at, kind in enumerate(self._types) if kind in ("DATE", "TIMESTAMP")]
        starts = (re.match(r"\s*(\d+)\D(\d+)", row[at]) for row in rows for at in dates)
        if all(max(int(start[1]), int(start[2])) <= 12 for start in starts if start):
            for key in keys:
                form = self._dialect[key]
                other = re.sub("%[dm]", lambda part: "%m" if part[0] == "%d" else "%d", form)
                if other in known:
                    self._dialect[key] = other
                elif form not in known:
                    warnings.warn(
                        f"{self.name}: its first dates do not tell days from months, and are read"
                        f" as {form}; write them as 2024-01-31 to be sure",
                        stacklevel=1,
                    )
        self.date_formats = tuple(self._dialect[key] for key in keys)

    def _line_of(self, row: int, header: bool) -> int:
        with open(self._copy.path, encoding="utf-8-sig", errors="replace", newline="") as file:
            skip = self._dialect["skip"]
            records = csv.reader(islice(file, skip, None), delimiter=self._dialect["delim"][0])
            next(islice(filter(None, records), row + header, None), None)
            return skip + records.line_num


def _is_title(row: list[str], rows: list[list[str]]) -> bool:
    """Whether a row has nothing past its first cell, in a table where some have."""
    alone = not any(row[1:]) and not re.fullmatch(r"[-+.\d]+", row[0])
    return alone and any(any(each[1:]) for each in rows)


def _is_local(form: str | None) -> bool:
    """Whether a date format is another than ISO's, which DuckDB reads in all its variants."""
    return bool(form) and not str(form).startswith("%Y-%m-%d")
