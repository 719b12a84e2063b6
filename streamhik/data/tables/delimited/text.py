"""A delimited file as bytes of UTF-8: where its rows start, and the text of their cells."""

import codecs
import csv
import os
import re
from bisect import bisect_right, insort
from collections.abc import Iterator
from functools import cached_property
from io import StringIO
from typing import NamedTuple

import numpy as np

from streamhik.data.tables.delimited.dialect import delimiter_of
from streamhik.files.atomic import naming
from streamhik.files.inputs import PlainCopy
from streamhik.files.temporary import TemporaryPath
from streamhik.runtime.errors import StreamhikError

MAX_COLUMNS = 40_000
MAX_ROW_BYTES = 32_000_000

_BLOCK = 1 << 18  # bytes that are scanned at a time
_MARGINS = (1 << 12, 1 << 16, 1 << 19, 1 << 22, MAX_ROW_BYTES)  # in which a row's end is sought


class Row(NamedTuple):
    start: int  # its first byte in the file
    cells: list[str]  # none, for a blank line


class TidyRows(NamedTuple):
    """Rows in the form that `tidying` describes."""

    text: np.ndarray
    starts: np.ndarray  # the first byte of each in the file
    widths: np.ndarray  # the number of cells in each


class DelimitedText:
    """Places in the file are bytes. Lines are counted only for a message."""

    def __init__(self, copy: PlainCopy, delimiter: str | None, encoding: str | None) -> None:
        self._copy = copy
        self._encoding = encoding or "UTF-8"
        self._is_utf8 = codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")
        self.is_direct = copy.is_direct and self._is_utf8  # whether it is read without a copy
        self.size = os.path.getsize(self._path)
        # These are some known starts of rows, about one in each block that has been scanned.
        self._index = [len(codecs.BOM_UTF8) * (self.read(0, 3) == codecs.BOM_UTF8)]
        with open(self._path, encoding="utf-8-sig", errors="replace") as file:
            head = "".join(file.read(_BLOCK) + file.readline(MAX_ROW_BYTES) for _ in range(2))
        if "\0" in head[:2]:
            raise self._undecodable(0)
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
        self.delimiter, self.usual_width = delimiter_of(head, delimiter, copy.file.suffix)
        self.tidy_delimiter = self.delimiter if self.delimiter.isascii() else ","
        self._backslashes = self.delimiter != "\t" and bool(re.search(r'\\"\w', head))
        blanks = " \t".replace(self.delimiter, "")
        self._before_row = re.compile(rf"[\r\n](?=[{blanks}]*[^{blanks}\r\n])".encode())

    def __getstate__(self) -> dict[str, object]:
        """Another process makes its own copy of the file, and its own index."""
        own = {name: value for name, value in vars(self).items() if name not in ("_path", "_utf8")}
        return own | {"_index": self._index[:1]}

    def read(self, start: int, stop: int) -> bytes:
        with open(self._path, "rb") as file:
            file.seek(start)
            text = file.read(stop - start)
        if self._copy.is_direct:  # A copy was checked when it was made.
            self._copy.file.require_unchanged()
        return text

    def decodable(self, start: int, stop: int) -> bytes:
        """Reads whole rows, and refuses them unless they are in the file's encoding."""
        text = self.read(start, stop)
        try:
            if not text.isascii():
                text.decode()
        except UnicodeDecodeError as error:
            raise self._undecodable(start + error.start) from None
        return text

    def is_plain(self, text: bytes) -> bool:
        """Whether Arrow either reads the rows as their tidy form has them, or refuses them."""
        if self._backslashes or not self.delimiter.isascii():
            return False
        if b'"' not in text:
            return True
        if (quotes := self._enclosing_quotes(text)) is None or len(quotes) % 2:
            return False
        # Tidying turns a cell's returns into line feeds, and judges a TSV cell of several lines.
        breaks = _places(text, b"\r\n" if self.delimiter == "\t" else b"\r")
        return not (quotes.searchsorted(breaks) % 2).any()

    def tidy(self, text: bytes, start: int, width: int = 1 << 62, whole: bool = True) -> TidyRows:
        """Tidies the text that was read at `start`, and drops empty cells past `width`."""
        from streamhik.data.tables.delimited.tidying import Syntax, tidied

        delimiter = np.frombuffer(self.delimiter.encode(), np.uint8)
        syntax = Syntax(delimiter, ord(self.tidy_delimiter), self._backslashes, self.usual_width)
        out, starts, widths = tidied(np.frombuffer(text, np.uint8), syntax, width, whole)
        return TidyRows(out, starts + start, widths)

    def rows(self) -> Iterator[Row]:
        """Yields the rows from the top, as Python's strings, which is too slow for all of them."""
        start = self._index[0]
        while start < self.size:
            stop = self.row_start(start + _BLOCK, start)
            tidy = self.tidy(self.decodable(start, stop), start)
            reader = csv.reader(
                StringIO(tidy.text.tobytes().decode()),
                delimiter=self.tidy_delimiter,
                quotechar=None,
                escapechar='"',
                skipinitialspace=self.delimiter != " ",
            )
            for row in map(Row, tidy.starts.tolist(), reader):
                if len(row.cells) > MAX_COLUMNS:
                    raise self.error(
                        row.start,
                        f"it has {len(row.cells):,} columns, and the limit is {MAX_COLUMNS:,};"
                        " wider data can be LIBSVM text or AnnData",
                    )
                yield row
            start = stop

    def row_start(self, at: int, known: int) -> int:
        """Finds the first row at or after the byte `at`, given an earlier one at `known`.

        Only a scan from a known row can tell whether a line break lies within quotes.
        """
        if at >= self.size:
            return self.size
        start = max(known, self._index[bisect_right(self._index, at) - 1])
        while start < at:
            start = self._row_after(start, min(at - start, _BLOCK))
            if start >= self._index[-1] + _BLOCK:
                insort(self._index, start)
        return start

    def place(self, at: int) -> str:
        """Names the file, and the line that has this byte."""
        line = 1
        with open(self._path, encoding="latin-1", newline="") as file:  # a character a byte
            while at > 0 and (block := file.read(min(at, _BLOCK))):
                while block.endswith("\r") and len(block) < at and (more := file.read(1)):
                    block += more
                line += block.count("\n") + block.count("\r") - block.count("\r\n")
                at -= len(block)
        return f"{self._copy.file.name}, line {line}"

    def error(self, at: int, cause: str) -> StreamhikError:
        return StreamhikError(f"{self.place(at)}: {cause}")

    def _row_after(self, start: int, distance: int) -> int:
        """Finds the first row that is not blank and is at least so far from the one at `start`."""
        for margin in (each for each in _MARGINS if 4 * each >= distance):
            text = self.read(start, stop := start + distance + margin)
            if line := self._before_row.search(text, distance - 1):
                is_quoted = b'"' in text and self.delimiter != "\t"
                if is_quoted and (quotes := self._enclosing_quotes(text)) is not None:
                    breaks = line.start() + _places(text[line.start() :], b"\r\n")
                    for at in breaks[quotes.searchsorted(breaks) % 2 == 0][:1]:
                        if found := self._before_row.search(text, at):
                            return start + found.end()
                    if stop < self.size and margin < MAX_ROW_BYTES:
                        continue
                elif self.is_plain(text[: line.end()]):
                    return start + line.end()
                _, starts, widths = self.tidy(text, start, whole=stop >= self.size)
                if len(later := starts[(starts >= start + distance) & (widths != 0)]):
                    return int(later[0])
            if stop >= self.size:
                return self.size
        raise self.error(
            int(self.tidy(text, start, whole=False).starts[-1]),
            f"the row or a cell passes the limit of {MAX_ROW_BYTES:,} bytes, or a quote stays open",
        )

    def _enclosing_quotes(self, text: bytes) -> np.ndarray | None:
        """Lists the quotes if all enclose whole cells. Their count then shows where rows end."""
        if self._backslashes or not self.delimiter.isascii():
            return None
        padded = np.frombuffer(b"\n" + text + b"\n", np.uint8)
        quotes = np.flatnonzero(padded == ord('"'))
        outside = np.append(padded[quotes[::2] - 1], padded[quotes[1::2] + 1])
        edges = f'"\r\n{self.delimiter}'.encode()
        return None if outside.tobytes().translate(None, edges) else quotes - 1

    def _undecodable(self, at: int) -> StreamhikError:
        advice = "give its --encoding, such as cp1252 or utf-16"
        return self.error(at, f"this is not {self._encoding} text; {advice}")

    @cached_property
    def _path(self) -> str:
        """Text in another encoding is copied, and what is invalid there is invalid in the copy."""
        if self._is_utf8:
            return self._copy.path
        self._utf8 = TemporaryPath(self._copy.scratch)
        with (
            open(self._copy.path, encoding=self._encoding, errors="surrogateescape") as file,
            naming(self._utf8.folder),
            open(self._utf8.path, "wb") as copy,
        ):
            try:
                while block := file.read(_BLOCK):
                    copy.write(block.encode(errors="surrogatepass"))
            except UnicodeError:
                copy.write(b"\xff")
        return self._utf8.path


def _places(text: bytes, wanted: bytes) -> np.ndarray:
    """Lists where the text has any of these bytes."""
    array = np.frombuffer(text, np.uint8)
    return np.flatnonzero(np.logical_or.reduce([array == byte for byte in wanted]))
