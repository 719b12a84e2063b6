"""What all files with a row on each line share: they are cut into pieces at line ends."""

import os
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from functools import partial

from streamhik.data.tables.cells import BadCell, Column, Piece, Table, placed
from streamhik.data.tables.delimited.text import MAX_ROW_BYTES
from streamhik.files.inputs import PlainCopy
from streamhik.files.paths import is_stream
from streamhik.runtime.errors import StreamhikError

PIECE_BYTES = 1 << 20
TOO_LONG = f"the line passes the limit of {MAX_ROW_BYTES:,} bytes"


class LineTable(ABC):
    """A file with a row on each line. It is cut by bytes, and lines are counted only for errors."""

    headers: list[str]
    textual: list[bool]
    dated: list[bool]
    missing: tuple[str, ...]
    categorical: Collection[str] = ()
    nested: Collection[str] = ()
    headerless, typed, seekable = False, False, True
    reader_bytes = 56 << 20
    _skips_blanks = True  # or else a blank line is a row

    def __init__(self, plain: PlainCopy) -> None:
        file = plain.file
        self._copy, self.name = plain, file.name
        self.paths = [] if is_stream(file.url) else [file.url]
        self._start = len(BOM_UTF8) * file.head.startswith(BOM_UTF8)
        self._stop = os.path.getsize(plain.path)
        self.size: int | None = self._stop - self._start
        self._row_bytes = len(file.head) // max(file.head.count(b"\n"), 1) + 1
        self._most_bytes = PIECE_BYTES  # of a piece
        if b"\n" not in file.head and b"\r" in file.head.strip():
            raise StreamhikError(f"{self.name} ends its lines with CR alone; save it with LF")

    @abstractmethod
    def _columns(self, wanted: Mapping[int, bool], text: bytes) -> list[Column]:
        """Parses whole lines. The row of a `BadCell` counts among those that `_rows` gives."""

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        for first, stop in self._ranges(rows, start):
            place = partial(self._place, first, stop)
            yield Piece(partial(self._read, wanted, first, stop), stop - first, place)

    def split(self, rows: int) -> list[Table]:
        if not self._copy.is_direct:  # Each worker would have to copy the whole file.
            return [self]
        parts: list[Table] = []
        start = self._start
        while start < self._stop:
            stop = self._line_start(start + max(rows, 1) * self._row_bytes)
            parts.append(part := copy(self))
            part._start, part._stop, part.size = start, stop, stop - start
            start = stop
        return parts or [self]

    def _ranges(self, rows: int = PIECE_BYTES, skipped: int = 0) -> Iterator[tuple[int, int]]:
        """Cuts the lines that begin after the `skipped` bytes into runs of about so many."""
        start = self._line_start(self._start + skipped) if skipped else self._start
        while start < self._stop:
            stop = self._line_start(start + min(max(rows, 1) * self._row_bytes, self._most_bytes))
            yield start, stop
            start = stop

    def _line_start(self, at: int) -> int:
        """Finds the first line that begins at or after this byte."""
        with open(self._copy.path, "rb") as file:
            file.seek(min(at, self._stop) - 1)
            if len(file.readline(MAX_ROW_BYTES)) == MAX_ROW_BYTES:
                raise StreamhikError(f"{self._line_at(at - 1)}: {TOO_LONG}")
            return min(file.tell(), self._stop)

    def _text(self, start: int, stop: int) -> bytes:
        with open(self._copy.path, "rb") as file:
            file.seek(start)
            text = file.read(stop - start)
        if self._copy.is_direct:  # A copy was checked when it was made.
            self._copy.file.require_unchanged()
        return text

    def _read(self, wanted: Mapping[int, bool], start: int, stop: int) -> list[Column]:
        with placed(partial(self._place, start, stop)):
            return self._columns(wanted, self._text(start, stop))

    def _rows(self, text: bytes) -> list[bytes]:
        lines = text.removesuffix(b"\n").split(b"\n")
        return [*filter(bytes.strip, lines)] if self._skips_blanks else lines

    def _place(self, start: int, stop: int, row: int) -> str:
        if self._skips_blanks:
            lines = self._text(start, stop).split(b"\n")
            row = [number for number, line in enumerate(lines) if line.strip()][row]
        return self._line_at(start, row)

    def _line_at(self, at: int, later: int = 0) -> str:
        """Names the line that has this byte, or the one so many lines `later`."""
        blocks = (self._text(n, min(n + PIECE_BYTES, at)) for n in range(0, at, PIECE_BYTES))
        before = sum(block.count(b"\n") for block in blocks)
        return f"{self.name}, line {before + later + 1}"


def decoded_lines(lines: list[bytes], encoding: str) -> Iterator[str]:
    for row, line in enumerate(lines):
        try:
            yield line.decode(encoding).removesuffix("\r")
        except UnicodeError:
            raise BadCell(row, f"this is not {encoding} text; save the file as UTF-8") from None
