"""A delimited file as rows of text cells, with their lines. What the cells mean is not known."""

import codecs
import csv
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from io import StringIO
from itertools import islice
from threading import Thread
from typing import NamedTuple

import numpy as np

from streamhik.files.inputs import PlainCopy
from streamhik.runtime.errors import StreamhikError

MAX_COLUMNS = 40_000
MAX_ROW_BYTES = 32_000_000
TOO_LONG = f"the row or a cell passes the limit of {MAX_ROW_BYTES:,} bytes, or a quote stays open"
UNCLOSED = "a quoted cell does not end where its quotes do"

_BLOCK = 1 << 18  # characters
_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 1000
_INSIDE = r'"(?:[^"]++|"")*+'
_CELL = rf'(?:{_INSIDE}"|(?! ?")[^\t\n]*+)'
_WHOLE_ROW = re.compile(rf"(?:{_CELL}\t)*+{_CELL}\n")
_OPEN_ROW = re.compile(rf"(?:{_CELL}\t)*+{_INSIDE}")


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]


class Piece(NamedTuple):
    line: int  # where it starts, from 1
    text: bytes  # whole rows


class DelimitedText:
    """Gives the file in the one form that DuckDB's strict mode takes, line for line.

    Its lenient mode would take more forms, but it drops cells and joins rows in silence.
    """

    # A part of the file starts at this byte and line, and has so many lines.
    _offset = 0
    _first_line = 1
    _line_count: int | None = None

    def __init__(self, copy: PlainCopy, delimiter: str | None, encoding: str | None) -> None:
        self._copy = copy
        self._encoding = encoding or "UTF-8"
        head = "".join(islice(self._decoded(), 2))
        shapes = {each: _shape(head, each) for each in delimiter or _DELIMITERS}
        self.delimiter = delimiter or _likeliest(shapes, head, copy.file.suffix)
        self.usual_width = shapes[self.delimiter].width
        self._backslashes = self.delimiter != "\t" and bool(re.search(r'\\"\w', head))

    def blocks(self, start: int = 1) -> Iterator[str]:
        """Whole lines from the line `start` on, where lines of blanks are empty."""
        blanks = " \t".replace(self.delimiter, "")
        blank_line = re.compile(rf"\n[{blanks}]+(?=\n)")
        blocks = self._decoded()
        if self.delimiter == "\t":
            blocks = _requoted(blocks, self.usual_width)
        skipped = start - self._first_line
        for block in blocks:
            if skipped:
                *before, block = block.split("\n", skipped)
                skipped -= len(before)
            if self._backslashes:
                block = re.sub(r'\\([\\"])', lambda pair: pair[1].replace('"', '""'), block)
            yield (
                blank_line.sub("\n", "\n" + block)[1:] if any(b in block for b in blanks) else block
            )

    def pieces(self, start: int) -> Iterator[Piece]:
        """Only a long row makes a long piece."""
        for text, is_whole in _whole_rows(map(str.encode, self.blocks(start)), self.delimiter):
            if not is_whole:
                raise self.error(start, TOO_LONG if len(text) > MAX_ROW_BYTES else UNCLOSED)
            yield Piece(start, text)
            start += _line_feeds(text)

    def split(self, start: int, lines: int) -> dict[int, "DelimitedText"]:
        """Parts of whole rows and about so many lines, by their first line."""
        is_utf8 = codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")
        is_plain = is_utf8 and self.delimiter.isascii() and not self._backslashes
        if self._offset or self._line_count or not (is_plain and self._copy.is_direct):
            return {start: self}
        part = copy(self)
        parts = {start: part}
        for offset, line in self._row_starts(start):
            if line - start >= lines:
                part._line_count = line - part._first_line
                part = parts[line] = copy(self)
                part._offset = offset
                part._first_line = start = line
        return parts

    def rows(self, start: int = 1) -> Iterator[Row]:
        """An empty line is a row without cells."""
        lines = (line for block in self.blocks(start) for line in StringIO(block))
        reader = _reader(lines, self.delimiter)
        line = start
        try:
            for cells in reader:
                if len(cells) > MAX_COLUMNS:
                    cause = f"it has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}"
                    raise self.error(line, f"{cause}; wider data can be LIBSVM text or AnnData")
                yield Row(line, cells)
                line = start + reader.line_num  # type: ignore[attr-defined]
        except csv.Error:
            raise self.error(line, TOO_LONG) from None

    def error(self, line: int, cause: str) -> StreamhikError:
        return StreamhikError(f"{self._copy.file.name}, line {line}: {cause}")

    def _row_starts(self, line: int) -> Iterator[tuple[int, int]]:
        """The byte and line of a row in each block, for as long as they are certain."""
        with open(self._copy.path, encoding="latin-1", newline="") as file:  # a character a byte
            offset = 3 * (file.buffer.read(3) == codecs.BOM_UTF8)
            file.seek(offset)
            offset += sum(map(len, islice(file, line - 1)))
            blocks = iter(lambda: file.read(_BLOCK) + file.readline(MAX_ROW_BYTES), "")
            for text, _ in _whole_rows((each.encode("latin-1") for each in blocks), self.delimiter):
                yield offset, line
                if len(text) >= MAX_ROW_BYTES or (self.delimiter == "\t" and b'"' in text):
                    return
                offset += len(text)
                line += _line_feeds(text)
                if b"\r" in text:
                    line += text.count(b"\r") - text.count(b"\r\n")

    def _decoded(self) -> Iterator[str]:
        """Whole lines, which all end in a line feed."""
        line = self._first_line
        left = self._line_count
        advice = f"this is not {self._encoding} text; give its --encoding, such as cp1252 or utf-16"
        with open(self._copy.path, encoding=self._encoding, errors="surrogateescape") as file:
            if self._offset:
                file.seek(self._offset)
            try:
                while left != 0 and (block := file.read(_BLOCK)):
                    rest = file.readline(MAX_ROW_BYTES)
                    if len(rest) == MAX_ROW_BYTES:
                        raise self.error(line + block.count("\n"), TOO_LONG)
                    block = (block + rest).removeprefix("\ufeff")
                    count = _line_feeds(block.encode())  # fails at the first byte that was escaped
                    if left is not None:
                        if count >= left:
                            block = block[: len(block) - len(block.split("\n", left)[-1])]
                        left = max(left - count, 0)
                    if line == 1 and "\0" in block[:2]:
                        raise self.error(line, advice)
                    yield block if block.endswith("\n") else block + "\n"
                    line += count
            except UnicodeEncodeError as error:
                raise self.error(line + block.count("\n", 0, error.start), advice) from None
            except UnicodeError:
                raise self.error(line, advice) from None


@contextmanager
def piped(blocks: Iterable[bytes]) -> Iterator[str]:
    """A path at which the text can be read once. What cuts the text short is raised at the end."""
    reading, writing = os.pipe()
    failures: list[Exception] = []

    def write() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            try:
                pipe.writelines(blocks)
            except BrokenPipeError:
                raise
            except Exception as error:
                failures.append(error)

    Thread(target=write, daemon=True).start()
    try:
        yield f"/dev/fd/{reading}"
    except Exception:
        if not failures:
            raise
    finally:
        os.close(reading)
    if failures:
        raise failures[0]


def _line_feeds(text: bytes) -> int:
    """Several times as fast as `count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _whole_rows(blocks: Iterable[bytes], delimiter: str) -> Iterator[tuple[bytes, bool]]:
    """Joins whole lines, so that no cut is within quotes. Last may come a row that is not whole."""
    held: list[bytes] = []
    for block in blocks:
        end = 0 if held else len(block)
        if b'"' in block:
            from streamhik.data.tables.delimited.quotes import rows_end

            end = rows_end(block, delimiter.encode(), bool(held))
        if end:
            yield b"".join([*held, block[:end]]), True
            held = []
        if block[end:]:
            held.append(block[end:])
        if sum(map(len, held)) > MAX_ROW_BYTES:
            break
    if held:
        yield b"".join(held), False


class _Shape(NamedTuple):
    share: float  # of the rows that have the width
    rows: int
    width: int


def _shape(head: str, delimiter: str) -> _Shape:
    """The commonest number of cells in a row."""
    lines = [*islice(filter(str.strip, StringIO(head)), _SAMPLE_ROWS)]
    readings: list[Counter[int]] = [Counter()]
    with suppress(csv.Error):
        readings[0].update(map(len, _reader(lines, delimiter)))
    if delimiter == "\t":  # where a quote may be text
        readings.append(Counter(line.count("\t") + 1 for line in lines))
    shapes = [_Shape(n / each.total(), n, width) for each in readings for width, n in each.items()]
    wide = [shape for shape in shapes if shape.width > 1 and shape.share > 0.2]
    return max(wide, default=_Shape(0, 0, 1))


def _likeliest(shapes: dict[str, _Shape], head: str, suffix: str) -> str:
    tabs = all("\t" in line for line in StringIO(head) if line.strip()) and ",\t" not in head
    if tabs or (suffix in (".tsv", ".tab") and shapes["\t"].share > 0.5):
        return "\t"
    # Decimal commas alone can make one more cell than the true delimiter does.
    ranks = {each: (shape.share, shape.width + (each in "\t;")) for each, shape in shapes.items()}
    best = max(ranks, key=ranks.__getitem__)
    return best if shapes[best].share else ","


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def _requoted(blocks: Iterator[str], width: int) -> Iterator[str]:
    """In TSV a quote is text, unless the row is quoted as pandas and spreadsheets do it."""
    for block in blocks:
        if '"' not in block:
            yield block
            continue
        lines = deque(StringIO(block))
        rows = []
        while lines:
            if count := _quoted_lines(lines, blocks, width):
                rows += [lines.popleft() for _ in range(count)]
            else:
                cells = lines.popleft()[:-1].replace('"', '""').split("\t")
                rows.append("\t".join(f'"{cell}"' if '"' in cell else cell for cell in cells))
                rows.append("\n")
        yield "".join(rows)


def _quoted_lines(lines: deque[str], blocks: Iterator[str], width: int) -> int:
    """How many lines make a well-quoted row, or 0. Lines that are rows themselves never join."""
    if '"' not in lines[0]:
        return 1
    row = ""
    count = full = 0
    while count < len(lines) and len(row) < MAX_ROW_BYTES:
        line = lines[count]
        row += line
        count += 1
        full += line.count("\t") >= width - 1
        if full > 1:
            break
        if '"' in line and not _OPEN_ROW.fullmatch('"' * (count > 1) + line):
            whole = _WHOLE_ROW.fullmatch(row) and len(next(_reader([row], "\t"))) == width
            return count if whole else 0
        if count == len(lines):
            lines.extend(StringIO(next(blocks, "")))
    return 0
