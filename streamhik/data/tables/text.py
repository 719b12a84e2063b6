"""A delimited file as rows of text cells, with their lines. What the cells mean is not known."""

import csv
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import StringIO
from itertools import islice
from threading import Thread
from typing import NamedTuple

from streamhik.files.inputs import PlainCopy
from streamhik.runtime.errors import StreamhikError

MAX_COLUMNS = 40_000
MAX_ROW_BYTES = 2_000_000
TOO_LONG = f"the row or a cell passes the limit of {MAX_ROW_BYTES:,} bytes, or a quote stays open"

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


class DelimitedText:
    """Gives the file in the one form that DuckDB's strict mode takes, line for line.

    Its lenient mode would take more forms, but it drops cells and joins rows in silence.
    """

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
        skipped = start - 1
        for block in blocks:
            if skipped:
                *before, block = block.split("\n", skipped)
                skipped -= len(before)
            if self._backslashes:
                block = re.sub(r'\\([\\"])', lambda pair: pair[1].replace('"', '""'), block)
            yield blank_line.sub("\n", "\n" + block)[1:]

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

    def _decoded(self) -> Iterator[str]:
        """Whole lines, which all end in a line feed."""
        line = 1
        advice = f"this is not {self._encoding} text; give its --encoding, such as cp1252 or utf-16"
        with open(self._copy.path, encoding=self._encoding, errors="surrogateescape") as file:
            try:
                while block := file.read(_BLOCK):
                    rest = file.readline(MAX_ROW_BYTES)
                    if len(rest) == MAX_ROW_BYTES:
                        raise self.error(line + block.count("\n"), TOO_LONG)
                    block = (block + rest).removeprefix("\ufeff")
                    block.encode()  # fails at the first byte that was escaped
                    if line == 1 and "\0" in block[:2]:
                        raise self.error(line, advice)
                    yield block if block.endswith("\n") else block + "\n"
                    line += block.count("\n")
            except UnicodeEncodeError as error:
                raise self.error(line + block.count("\n", 0, error.start), advice) from None
            except UnicodeError:
                raise self.error(line, advice) from None


@contextmanager
def piped(blocks: Iterable[str]) -> Iterator[str]:
    """A path at which the text can be read once. What cuts the text short is raised at the end."""
    reading, writing = os.pipe()
    failures: list[Exception] = []

    def write() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            try:
                pipe.writelines(map(str.encode, blocks))
            except BrokenPipeError:
                raise
            except Exception as error:
                failures.append(error)

    Thread(target=write, daemon=True).start()
    try:
        yield f"/dev/fd/{reading}"
    except StreamhikError:
        if not failures:
            raise
    finally:
        os.close(reading)
    if failures:
        raise failures[0]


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
        if '"' in line and not _OPEN_ROW.fullmatch(row):
            whole = _WHOLE_ROW.fullmatch(row) and len(next(_reader([row], "\t"))) == width
            return count if whole else 0
        if count == len(lines):
            lines.extend(StringIO(next(blocks, "")))
    return 0
