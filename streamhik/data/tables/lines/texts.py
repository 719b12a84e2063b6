"""Files with a text on each line: fastText's, whose lines have labels too, and plain ones."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from streamhik.data.names.selection import Selection
from streamhik.data.tables.cells import Column, Lists, Piece, Strings, Table, placed
from streamhik.data.tables.delimited.text import MAX_ROW_BYTES
from streamhik.data.tables.lines.table import PIECE_BYTES, TOO_LONG, LineTable, decoded_lines
from streamhik.data.words.strings import strings
from streamhik.files.inputs import InputFile, PlainCopy
from streamhik.runtime.errors import StreamhikError

TEXT = "text"
_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*", re.ASCII)


def only_text(selection: Selection) -> str | None:
    """Returns the model's column of text, if it needs no other."""
    if not (like := selection.like):
        return None
    names = {*like.names} - like.unused.keys() - selection.excused
    return names.pop() if len(names) == 1 and names <= {*like.texts} else None


class PlainLines(LineTable):
    """Each line is a row of the model's one column, even a blank one."""

    missing: tuple[str, ...] = ("",)
    _skips_blanks = False

    def __init__(self, plain: PlainCopy, selection: Selection) -> None:
        super().__init__(plain)
        self._describe(selection)

    def _describe(self, selection: Selection) -> None:
        self.headers, self.textual, self.dated = [only_text(selection) or TEXT], [True], [False]
        self._encoding = selection.asked.encoding or "UTF-8"

    def _columns(self, wanted: Mapping[int, bool], text: bytes) -> list[Column]:
        texts = strings([*decoded_lines(self._rows(text), self._encoding)])
        return [Strings(texts, self.missing) for _ in wanted]


class ArrivingLines(PlainLines):
    """The plain lines of a pipe, which are read once. Those that have arrived make a piece."""

    seekable = False

    def __init__(self, file: InputFile, selection: Selection) -> None:
        self._file, self.name, self.paths, self.size = file, file.name, [], None
        self._describe(selection)

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        def place(before: int, row: int) -> str:
            return f"{self.name}, line {before + row + 1}"

        def read(text: bytes, before: int) -> list[Column]:
            with placed(partial(place, before)):
                return self._columns(wanted, text if before else text.removeprefix(BOM_UTF8))

        before, waiting = 0, bytearray()
        with self._file.stream() as stream:
            while (more := stream.read(PIECE_BYTES)) or waiting:
                waiting += more
                if not more or b"\n" in more:
                    text = bytes(waiting[: waiting.rfind(b"\n") + 1 if more else None])
                    del waiting[: len(text)]
                    yield Piece(partial(read, text, before), len(text), partial(place, before))
                    before += text.count(b"\n")
                elif len(waiting) > MAX_ROW_BYTES:
                    raise StreamhikError(f"{place(before, 0)}: {TOO_LONG}")

    def split(self, rows: int) -> list[Table]:
        return [self]


class FastText(PlainLines):
    """A word that begins with __label__ is a label, wherever it stands in its line."""

    _skips_blanks = True

    def __init__(self, plain: PlainCopy, selection: Selection, several: bool) -> None:
        """With `several`, each row has a list of labels, and otherwise at most one."""
        super().__init__(plain, selection)
        label = (selection.like and selection.like.label) or "label"
        self.headers, self.textual = [*self.headers, label], [True, not several]
        self.dated = [False, False]
        self.nested = {label} if several else ()

    def _columns(self, wanted: Mapping[int, bool], text: bytes) -> list[Column]:
        import pyarrow

        from streamhik.data.tables.arrow.arrays import POOL, from_numpy

        # A line's parts are text and labels in turn.
        rows = [*map(_LABEL.split, decoded_lines(self._rows(text), self._encoding))]
        texts = Strings(strings(["".join(row[::2]).strip() for row in rows]), self.missing)
        labels: Column
        if self.nested:
            ends = from_numpy(np.cumsum([0, *(len(row) // 2 for row in rows)]))
            items = strings([label for row in rows for label in row[1::2]])
            labels = Lists(pyarrow.LargeListArray.from_arrays(ends, items, pool=POOL), self.missing)
        else:
            labels = Strings(strings([row[1] if row[1:] else "" for row in rows]), self.missing)
        kept = Strings(labels.array)
        return [{1: labels, ~1: kept}.get(at, texts) for at in wanted]


def has_several_labels(plain: PlainCopy) -> bool:
    """Whether any line of a file of fastText's has two labels."""
    with open(plain.path, "rb") as file:
        lines = iter(partial(file.readline, MAX_ROW_BYTES), b"")
        likely = (line.removeprefix(BOM_UTF8) for line in lines if line.count(b"__label__") > 1)
        return any(_LABEL.findall(line.decode("latin-1"))[1:] for line in likely)
