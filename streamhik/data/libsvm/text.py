"""LIBSVM files as a source of blocks: plain ones by byte range, the others as a stream."""

import os
import select
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from typing import NoReturn

import numpy as np

from streamhik.data.blocks import Block, Reader, Schema, Source
from streamhik.data.chain import name_of
from streamhik.data.libsvm.diagnosis import BadLine
from streamhik.data.libsvm.dialect import Counts, Dialect, counts_in
from streamhik.data.libsvm.parser import parse, text_buffer
from streamhik.data.libsvm.scanner import count_marks
from streamhik.files.inputs import InputFile
from streamhik.files.paths import is_stream, is_url
from streamhik.runtime.errors import StreamhikError

MAX_LINE_BYTES = 256 << 20
_PEEK_BYTES = 1 << 16
_CACHED_BYTES = 1 << 19  # that are still in the processor's cache once they are read
_MAX_BYTES_PER_PAIR = 24
_REFILL_SECONDS = 0.005  # for a writer that is only filling the pipe again

LineEnds = tuple[int, int]  # how many line feeds and carriage returns


class TextSource:
    def __init__(self, files: list[InputFile], dialect: Dialect, live: bool = False) -> None:
        """With `live`, whole lines of a pipe that has paused make a block, however few."""
        self.files, self._dialect, self._live = files, dialect, live
        self.name = name_of([file.name for file in files])
        window = max(file.window_bytes for file in files)
        self.schema = Schema(None, dialect.labels, dialect.multilabel, None, window)
        urls = [file.url for file in files]
        self.paths = [] if any(map(is_stream, urls)) else urls
        sizes = [file.stop - file.start for file in files if file.stop is not None]
        self.size = sum(sizes) if len(sizes) == len(files) else None
        self.seekable = all(file.seekable and not self._counts(file) for file in files)
        self._widths = {0}  # a set, because threads add to it

    @property
    def width(self) -> int:
        """One more than the largest id read so far, even if its value was zero."""
        return max(self._widths)

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for file in _from(self.files, start):
            if counts := self._counts(file):
                yield from self._counted(file, counts, nnz)
            elif file.seekable:
                for first, stop, pairs in _ranges(file, nnz):
                    yield Reader(partial(self._read_range, file, first, stop), stop - first, pairs)
            else:
                yield from self._stream(file, nnz)

    def split(self, nnz: int) -> list[Source]:
        parts = []
        for file in self.files:
            if is_stream(file.url):
                raise StreamhikError(
                    f"workers cannot read {file.name}, which is a pipe; "
                    "save it to shared storage, or run without a cluster"
                )
            if file.seekable and not self._counts(file):
                parts += [replace(file, start=a, stop=b) for a, b, _ in _ranges(file, nnz)]
            else:
                parts.append(file)
        return [TextSource([part], self._dialect) for part in parts]

    def _counts(self, file: InputFile) -> Counts | None:
        return counts_in(file.head) if self._dialect.multilabel and not file.start else None

    def _counted(self, file: InputFile, counts: Counts, nnz: int) -> Iterator[Reader]:
        """Parse a file with a header on this thread, to check the number of rows that it states."""
        rows = 0
        for reader in self._stream(file, nnz, counts.length):
            block = reader.read()
            rows += block.rows
            yield reader._replace(read=partial(Block, *block))
        if rows != counts.rows:
            raise StreamhikError(
                f"{file.name}: its header promises {counts.rows:,} rows, but it has {rows:,}"
            )
        self._widths.add(counts.features)

    def _read_range(self, file: InputFile, start: int, stop: int) -> Block:
        text = text_buffer(stop - start)
        marks = np.array(count_marks(text[stop - start :]))
        step = len(text) if is_url(file.url) else _CACHED_BYTES
        with file.open() as opened:
            opened.seek(start)
            for at in range(0, stop - start, step):
                piece = text[at : min(at + step, stop - start)]
                if opened.readinto(piece.data) != len(piece):
                    raise StreamhikError(f"{file.name} became shorter while it was being read")
                marks += count_marks(piece)
        return self._parse(text, file, start, marks)

    def _stream(self, file: InputFile, nnz: int, header: int = 0) -> Iterator[Reader]:
        """Decompress here, in order, and leave the parsing to the readers."""
        with file.stream() as (read, raw, _):
            before: LineEnds = (0, 0)
            done = 0
            lines = bytearray(read(_PEEK_BYTES))
            lines[:header] = b" " * header
            step = _step(lines, nnz)
            while lines:
                cut = 0
                while len(lines) < step and not (cut := self._paused_at(lines, file, raw)):
                    if not (more := read(min(step - len(lines), 1 << 20))):
                        break
                    lines += more
                cut = cut or _line_end(lines, step - 1)
                while not cut and (more := read(_PEEK_BYTES)):
                    lines += more
                    cut = _line_end(lines, max(step - 1, len(lines) - len(more)))
                    if len(lines) > step + MAX_LINE_BYTES + _PEEK_BYTES:
                        _refuse_long_line(file, _add_line_ends(before, lines))
                cut = cut or len(lines)
                text, pairs = text_buffer(cut), lines.count(b":", 0, cut) if cut > 2 * step else 0
                text[:cut] = np.frombuffer(lines, np.uint8, cut)
                step = _step(lines[max(0, cut - _PEEK_BYTES) : cut], nnz)
                lines = lines[cut:] or bytearray(b"" if file.stop is None else read(_PEEK_BYTES))

                if file.stop is not None and not lines:
                    position = file.stop
                elif file.stop is not None and file.packed:
                    position = raw.tell()
                else:
                    position = done + cut
                yield Reader(partial(self._parse, text, file, before), position - done, pairs)
                before, done = _add_line_ends(before, text[:cut]), position
                lines = lines or bytearray(read(_PEEK_BYTES))

    def _paused_at(self, lines: bytearray, file: InputFile, raw: BufferedIOBase) -> int:
        """Return the end of the last whole line if a live pipe has paused, and otherwise 0."""
        if not self._live or not is_stream(file.url) or file.packed:
            return 0
        if os.name == "nt":  # which cannot tell whether a pipe holds more
            return lines.rfind(b"\n") + 1
        patience = _REFILL_SECONDS * (len(lines) >= _PEEK_BYTES // 4)
        waiting = select.select([raw], [], [], patience)[0]
        return 0 if waiting else max(lines.rfind(b"\n"), lines.rfind(b"\r")) + 1

    def _parse(
        self,
        text: np.ndarray,
        file: InputFile,
        before: LineEnds | int,
        marks: np.ndarray | None = None,
    ) -> Block:
        """`before` is the line ends that precede `text`, or the offset to count them up to."""
        try:
            block, width = parse(text, self._dialect, marks)
        except BadLine as bad:
            ends = _line_ends_before(file, before) if isinstance(before, int) else before
            raise _error(file, _add_line_ends(ends, text[: bad.offset]), bad.cause) from None
        if width > max(self._widths.copy()):
            self._widths.add(width)
        return block


def _from(files: list[InputFile], start: int) -> Iterator[InputFile]:
    """Yield the files without the lines that begin in the first `start` bytes of them all."""
    for file in files:
        size = (file.stop or 0) - file.start
        if not start:
            yield file
        elif start < size:
            _, line_end, _ = next(_ranges(replace(file, start=file.start + start - 1), 0))
            yield replace(file, start=line_end)
        start = max(start - size, 0)


def _ranges(file: InputFile, nnz: int) -> Iterator[tuple[int, int, int]]:
    """Cut a plain file at line ends, looking only at the bytes around each cut.

    Each range comes with about how many pairs it has.
    """
    start, end = file.start, file.stop or 0
    with file.open() as opened:
        opened.seek(start)
        peek = opened.read(_PEEK_BYTES)
        while start < end:
            stop = aim = start + _step(peek, nnz) - 1
            pairs = nnz
            while stop < end:
                opened.seek(stop)
                peek = opened.read(_PEEK_BYTES)
                cut = _line_end(peek, 0)
                stop, pairs = stop + (cut or _PEEK_BYTES), pairs + peek.count(b":", 0, cut or None)
                if cut:
                    break
                if stop - aim > MAX_LINE_BYTES:
                    _refuse_long_line(file, _line_ends_before(file, aim))
            yield start, min(stop, end), pairs
            start = stop


def _step(sample: bytes | bytearray, nnz: int) -> int:
    """How many bytes of text like `sample` hold `nnz` pairs and rows."""
    colons, _, feeds, _ = count_marks(np.frombuffer(bytearray(sample), np.uint8))
    items = colons + feeds
    return max(1, int(nnz * min(len(sample) / max(items, 1), _MAX_BYTES_PER_PAIR)))


def _line_end(text: bytes | bytearray, start: int) -> int:
    """Return the position after the first line end from `start` on, or 0 if there is none."""
    return text.find(b"\n", start) + 1 or text.find(b"\r", start) + 1


def _add_line_ends(before: LineEnds, text: np.ndarray | bytearray) -> LineEnds:
    _, _, feeds, returns = count_marks(np.frombuffer(text, np.uint8))
    return before[0] + feeds, before[1] + returns


def _line_ends_before(file: InputFile, offset: int) -> LineEnds:
    ends = (0, 0)
    with file.open() as opened:
        for start in range(0, offset, 1 << 22):
            ends = _add_line_ends(ends, bytearray(opened.read(min(1 << 22, offset - start))))
    return ends


def _error(file: InputFile, before: LineEnds, cause: str) -> StreamhikError:
    return StreamhikError(f"{file.name}, line {(before[0] or before[1]) + 1}: {cause}")


def _refuse_long_line(file: InputFile, before: LineEnds) -> NoReturn:
    raise _error(file, before, f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
