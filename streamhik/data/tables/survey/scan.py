"""The reads that a survey makes: of a sample from all over the tables, or of whole columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from streamhik.data.tables.cells import Coded, Column, Lists, Piece, Strings, Table, placed
from streamhik.runtime import progress
from streamhik.runtime.threads import Threads

# A tally is shown one column, piece by piece, until it returns True.
Tally = Callable[[Column], bool | None]

SAMPLE_ROWS = 1 << 14
SAMPLE_CELLS = 1 << 18
_SMALL_CELLS, _SMALL_BYTES = 1 << 21, 1 << 26  # a table within both is its own sample
_HELD_BYTES = 4 << 20  # of strings, in a sample or a piece
_LEAST_ROWS = 16
_MOST_PLACES = 128
_MOST_ARRAYS = 1 << 12  # in a sample, since each column of each piece takes some time


class Scan:
    """Reads some columns of tables that have the same ones."""

    def __init__(self, tables: Sequence[Table], names: Sequence[str], threads: Threads) -> None:
        """The first rows of the columns `names` tell how many rows there are, and how long."""
        self._tables = [table for table in tables if table.size != 0]
        self._threads = threads
        self._size = sum(table.size or 0 for table in tables)
        self.rows = self._size  # about
        self._most_rows = 2 * SAMPLE_ROWS  # at a time
        row_bytes = 0  # of strings and lists
        for table in self._tables[:1] if names else ():
            strings = {*marked([table], "textual"), *nested_in([table])}.intersection(names)
            wanted = _positions(table, dict.fromkeys(strings or names[:1], bool(strings)))
            if first := next(table.pieces(wanted, _LEAST_ROWS), None):
                with placed(first.place):
                    columns = first.read()
                rows = max(len(columns[0]), 1)
                held = sum(int(each.sizes().sum()) for each in columns if isinstance(each, Strings))
                held += sum(each.array.nbytes for each in columns if isinstance(each, Lists))
                self._most_rows = min(self._most_rows, _HELD_BYTES * rows // (held + 1) + 1)
                self.rows = self._size * rows // max(first.size, 1)
                row_bytes = held // rows
        is_small = self.rows * len(tables[0].headers) <= _SMALL_CELLS
        # Only a CSV file must be parsed whole for any of its columns.
        is_small &= tables[0].typed or self.rows * row_bytes <= _SMALL_BYTES
        is_small |= self.rows <= _LEAST_ROWS
        self.seekable = all(table.seekable for table in tables)
        self.samples_all = is_small or not self.seekable

    def sample(
        self, tallies: Mapping[str, Tally], as_strings: Collection[str], seen: int = 0
    ) -> None:
        """Shows the tallies short runs of rows, spread evenly from after the `seen` to the last.

        No row is in two runs, since a value that is counted again would no longer look rare.
        """
        if not tallies:
            return
        rows = max(min(SAMPLE_ROWS, SAMPLE_CELLS // len(tallies), self._most_rows), _LEAST_ROWS)
        places = max(min(_MOST_PLACES, _MOST_ARRAYS // len(tallies), rows // 8), 2)
        last = max(self._size - self._size * (rows // places) // self.rows, 0)
        first = self._size * seen // self.rows
        starts = np.linspace(first, max(first, last), places).astype(np.int64)
        waiting = dict(tallies)
        for table in self._tables:
            inside = starts[(starts >= 0) & (starts < (table.size or 0))]
            starts = starts - (table.size or 0)
            wanted = _positions(table, {name: name in as_strings for name in tallies})
            runs, end = [], 0
            for start in inside.tolist():
                start = max(start, end)
                if piece := next(table.pieces(wanted, rows // places, start), None):
                    runs.append((piece.place, piece.read()))
                    end = start + piece.size
            # The first run stays apart, since its rows follow each other.
            groups = [runs[:1], runs[1:]]
            if nested_in([table]).intersection(tallies):  # whose type may differ between runs
                groups = [[run] for run in runs]
            for some in filter(None, groups):
                columns = zip(*(columns for _, columns in some), strict=True)
                _show(some[0][0], [*map(_joined, columns)], tallies, waiting)

    def read(self, tallies: Mapping[str, Tally], as_strings: Collection[str]) -> None:
        """Shows the tallies all rows, in order."""
        if not (waiting := dict(tallies)):
            return
        pieces = self.pieces({name: name in as_strings for name in tallies})
        read = self._threads.map(lambda piece: (piece, piece.read()), pieces)
        with progress.stage("columns", self._size) as bar, closing(read):
            for piece, columns in read:
                _show(piece.place, columns, tallies, waiting)
                bar.advance(piece.size, len(columns[0]))
                if not waiting:
                    break

    def pieces(self, as_strings: Mapping[str, bool]) -> Iterator[Piece]:
        """Yields all pieces of these columns, each of which is read as strings or as numbers."""
        rows = min(max(2 * SAMPLE_CELLS // len(as_strings), _LEAST_ROWS), self._most_rows)
        for table in self._tables:
            yield from table.pieces(_positions(table, as_strings), rows)


def marked(tables: Iterable[Table], marks: str) -> set[str]:
    """Returns the columns that are `textual`, or `dated`, in any of the tables."""
    pairs = (pair for t in tables for pair in zip(t.headers, getattr(t, marks), strict=True))
    return {name for name, mark in pairs if mark}


def nested_in(tables: Iterable[Table]) -> set[str]:
    """Returns the columns whose cells hold several values in any of the tables."""
    return {name for table in tables for name in table.nested}


def _positions(table: Table, as_strings: Mapping[str, bool]) -> dict[int, bool]:
    positions = {name: at for at, name in enumerate(table.headers)}
    return {positions[name]: each for name, each in as_strings.items()}


def _joined(parts: Sequence[Column]) -> Column:
    """Joins a column's runs, since a tally takes about as long for a short one as for all."""
    if isinstance(parts[0], Lists):  # which come one at a time
        return parts[0]
    runs = [part for part in parts if isinstance(part, Strings)]
    if not runs:
        return np.concatenate(parts)  # type: ignore[arg-type]
    if isinstance(runs[0].cells, Coded):  # a frame's, which may be read without Arrow
        texts = [text for run in runs for text in np.array([*run.texts, ""], object)[run.codes]]
        return replace(runs[0], cells=Coded(np.arange(len(texts)), texts))
    import pyarrow

    joined = pyarrow.concat_arrays([run.cells for run in runs], pyarrow.system_memory_pool())
    return replace(runs[0], cells=joined)


def _show(
    place: Callable[[int], str],
    columns: Sequence[Column],
    names: Iterable[str],
    waiting: dict[str, Tally],
) -> None:
    """Removes from `waiting` the tallies that have seen enough."""
    with placed(place):
        for name, cells in zip(names, columns, strict=True):
            if name in waiting and waiting[name](cells):
                del waiting[name]
