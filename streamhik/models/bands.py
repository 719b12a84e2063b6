"""The tables of some problems, side by side, without what is zero or flat.

For each row of T, a band lists the problems where it is not zero, and the span of levels
outside which none of those changes. Its values lie level by level, so that a non-zero reads
one run of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamhik.features.dictionary import ABSENT
from streamhik.features.ids import DROPPED, Cells, place
from streamhik.runtime.compiler import compiled, inlined, prefetch, u64

MOST_PROBLEMS = 256
_FIRST, _COLUMN, _COUNT, _SPAN = range(4)  # of a feature, in one quarter of a cache line
_AHEAD = 16


class UsedRows(NamedTuple):
    """The rows of one problem's table that are not all zero."""

    problem: int
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, problem: int, table: np.ndarray) -> "UsedRows":
        rows = np.empty(len(table), np.uint32)
        rows = rows[: _find_used(table, rows)].copy()
        return cls(problem, rows, table[rows])


class Band(NamedTuple):
    problems: np.ndarray  # int32: of each column
    places: np.ndarray  # uint32 (features, 4)
    columns: np.ndarray  # uint8: each feature's, rising
    values: np.ndarray  # float32

    @classmethod
    def of(cls, tables: Sequence[UsedRows], features: int) -> "Band":
        counts, spans = np.zeros(features, np.uint16), np.zeros((features, 2), np.uint16)
        spans[:, 0] = tables[0].values.shape[1] - 1
        for table in tables:
            _widen(table.rows, table.values, counts, spans)
        spans[:, 0] = spans.min(axis=1)
        places, columns, values = _places(counts, spans)
        problems = np.array([table.problem for table in tables], np.int32)
        band = cls(problems, places, np.empty(columns, np.uint8), np.empty(values, np.float32))
        counts[:] = 0
        for column, table in enumerate(tables):
            _fill(band, column, table.rows, table.values, counts)
        return band

    @classmethod
    def restore(cls, stored: dict[str, np.ndarray], features: int, levels: int) -> "Band":
        """Rebuild a stored band. Raise ValueError unless the kernels can index with its arrays."""
        problems, counts, spans, columns, values = (stored[name] for name in STORED)
        if [stored[name].dtype for name in STORED] != list(STORED.values()):
            raise ValueError("a band has the wrong types")
        if (counts.shape, spans.shape, problems.ndim) != ((features,), (features, 2), 1):
            raise ValueError("a band has the wrong shape")
        if ((spans[:, 0] > spans[:, 1]) | (spans[:, 1] >= levels)).any():
            raise ValueError("a level is out of range")
        places, *sizes = _places(counts, spans)
        if [columns.shape, values.shape] != [(size,) for size in sizes] or sizes[1] >= 2**32:
            raise ValueError("a band has the wrong shape")
        if not int(columns.max(initial=0)) < len(problems) <= MOST_PROBLEMS:
            raise ValueError("a class is out of range")
        if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
            raise ValueError("a table is not finite")
        return cls(problems, places, columns, values)

    def stored(self) -> dict[str, np.ndarray]:
        spans = np.column_stack([self.places[:, _SPAN] & 0xFFFF, self.places[:, _SPAN] >> 16])
        arrays = self.problems, self.places[:, _COUNT], spans, self.columns, self.values
        pairs = zip(STORED.items(), arrays, strict=True)
        return {name: array.astype(dtype, copy=False) for (name, dtype), array in pairs}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def add_scores(self, cells: Cells, scores: np.ndarray) -> None:
        _add_scores(self, cells, np.empty(len(self.problems)), scores)

    def set_entries(self, cells: Cells, problems: np.ndarray, scores: np.ndarray) -> None:
        """Fill in each entry's score, for the rows whose one of `problems` is in this band."""
        columns = np.full(max(problems.max(initial=0), self.problems.max()) + 1, -1)
        columns[self.problems] = np.arange(len(self.problems))
        _set_entries(self, cells, columns[problems], scores)

    def table(self, column: int, levels: int) -> np.ndarray:
        table = np.zeros((len(self.places), levels), np.float32)
        _spread(self, column, table)
        return table


STORED = {
    "problems": np.int32,
    "counts": np.uint16,
    "spans": np.uint16,
    "columns": np.uint8,
    "values": np.float32,
}


def _places(counts: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Lay a band out, and return its places with the number of its columns and of its values."""
    places = np.empty((len(counts), 4), np.uint32)
    columns, values = _place(counts, spans, places)
    return places, columns, values


@compiled
def _place(counts: np.ndarray, spans: np.ndarray, places: np.ndarray) -> tuple[int, int]:
    columns = values = np.int64(0)
    for row in range(len(counts)):
        count, low, high = np.int64(counts[row]), np.int64(spans[row, 0]), np.int64(spans[row, 1])
        places[row, _FIRST], places[row, _COLUMN] = values, columns
        places[row, _COUNT], places[row, _SPAN] = count, low | high << 16
        columns, values = columns + count, values + count * (high - low + 1)
    return int(columns), int(values)


@compiled
def _find_used(table: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for row in range(len(table)):
        used = False
        for level in range(table.shape[1]):
            used |= table[row, level] != 0
        rows[count] = row
        count += used
    return count


@compiled
def _widen(rows: np.ndarray, values: np.ndarray, counts: np.ndarray, spans: np.ndarray) -> None:
    for i in range(len(rows)):
        row = rows[i]
        counts[row] += 1
        for level in range(1, values.shape[1]):
            if values[i, level] != values[i, level - 1]:
                spans[row, 0] = min(spans[row, 0], level - 1)
                spans[row, 1] = max(spans[row, 1], level)


@compiled
def _fill(band: Band, column: int, rows: np.ndarray, values: np.ndarray, done: np.ndarray) -> None:
    for i in range(len(rows)):
        row = rows[i]
        low, high = _span(band.places, row)
        band.columns[band.places[row, _COLUMN] + done[row]] = column
        for level in range(low, high + 1):
            band.values[_run(band.places, row, level) + done[row]] = values[i, level]
        done[row] += 1


@inlined
def _span(places: np.ndarray, row: int) -> tuple[int, int]:
    """Return a feature's lowest and highest stored level."""
    span = int(np.int64(places[row, _SPAN]))  # or numba would mix signs, and compute in floats
    return span & 0xFFFF, span >> 16


@inlined
def _run(places: np.ndarray, row: int, level: int) -> int:
    """Return where a feature's values for a level start."""
    low, high = _span(places, row)
    return u64(places[row, _FIRST] + (min(max(level, low), high) - low) * places[row, _COUNT])


@compiled
def _spread(band: Band, column: int, table: np.ndarray) -> None:
    for row in range(len(table)):
        for k in range(band.places[row, _COUNT]):
            if band.columns[band.places[row, _COLUMN] + k] == column:
                for level in range(table.shape[1]):
                    table[row, level] = band.values[_run(band.places, row, level) + u64(k)]


@compiled
def _add_scores(band: Band, cells: Cells, totals: np.ndarray, scores: np.ndarray) -> None:
    problems, places, columns, values = band
    indptr, firsts, levels, offset, shift = cells
    width = u64(len(totals))
    last = len(firsts) - 1
    for i in range(len(scores)):
        lone = 0.0
        for k in range(width):
            totals[k] = 0.0
        for j in range(indptr[i], indptr[i + 1]):
            coming = place(firsts[u64(min(j + _AHEAD, last))], offset)
            prefetch(places, u64(4) * (coming >> u64(shift)))
            if firsts[u64(j)] == ABSENT or levels[u64(j)] == DROPPED:
                continue
            entry = np.int64(place(firsts[u64(j)] + max(levels[u64(j)], 0), offset))
            row = np.uint32(entry >> shift)
            at = _run(places, row, entry & (1 << shift) - 1)
            count = u64(places[row, _COUNT])
            if count != width:
                first = u64(places[row, _COLUMN])
                for k in range(count):
                    totals[columns[first + k]] += values[at + k]
            elif width == 1:
                lone += values[at]
            else:
                for k in range(width):
                    totals[k] += values[at + k]
        totals[0] += lone
        for k in range(width):
            scores[i, problems[k]] += totals[k]


@compiled
def _set_entries(band: Band, cells: Cells, wanted: np.ndarray, scores: np.ndarray) -> None:
    _, places, columns, values = band
    indptr, firsts, levels, offset, shift = cells
    for i in range(len(wanted)):
        for j in range(u64(indptr[i]), u64(indptr[i + 1] if wanted[i] >= 0 else indptr[i])):
            if firsts[j] == ABSENT or levels[j] == DROPPED:
                continue
            entry = np.int64(place(firsts[j] + max(levels[j], 0), offset))
            row = np.uint32(entry >> shift)
            for k in range(u64(places[row, _COUNT])):
                if columns[places[row, _COLUMN] + k] == wanted[i]:
                    scores[j] = values[_run(places, row, entry & (1 << shift) - 1) + k]
                    break
