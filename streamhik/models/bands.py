"""The tables of some problems, side by side, without what is zero or flat.

A band has *sections*, each with up to 256 problems of one node. For each row of T, a section lists
the problems where it is not zero, and the span of levels outside which none of those changes. Its
values lie level by level, so that a non-zero reads one run of them. A section that uses few rows
of T has only those, in buckets by their lowest bits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamhik.features.dictionary import ABSENT
from streamhik.features.ids import DROPPED, Cells, place
from streamhik.files.archive import require
from streamhik.models.curves import Curves
from streamhik.runtime.compiler import (
    DOUBLES,
    add_as_doubles,
    compiled,
    inlined,
    method,
    prefetch,
    u64,
)

MOST_PROBLEMS = 256  # of a section
STORED: dict[str, list[type]] = {
    "sections": [np.int64],  # each one's node, and how many problems and rows it has
    "problems": [np.int32],
    "scales": [np.float32],
    "rows": [np.uint32],  # of the sections that lack some
    "counts": [np.uint16],
    "spans": [np.uint16],
    "columns": [np.uint8],
    "values": [np.float32, np.int8],
}
Stored = dict[str, np.ndarray]

_NODE, _PROBLEM, _PLACE, _BUCKET = range(4)  # of a section: its node, and where its parts start
_ROW, _FIRST, _COLUMN, _SHAPE = range(4)  # of a place, in one quarter of a cache line
_BITS, _MASK = 10, 1023  # of each part of a shape: the count, the lowest level and the highest
_LISTED = 3  # a section lists its rows if T has more than so many times as many
_BATCH = 128  # entries of a row


class AllScores(NamedTuple):
    """Takes every problem's score for every row. `Beam` has the same methods."""

    scores: np.ndarray  # (rows, problems), which are added to

    @method
    def visits(self, node: int) -> tuple[int, int]:
        """Give the range of the visits to a node. Each is by one row."""
        return 0, len(self.scores)

    @method
    def row(self, visit: int) -> int:
        """Give the visit's row, or -1 to skip it."""
        return visit

    @method
    def take(self, visit: int, problems: np.ndarray, scores: np.ndarray) -> None:
        for k in range(len(problems)):
            self.scores[visit, problems[k]] += scores[k]


class Band(NamedTuple):
    sections: np.ndarray  # int64 (sections + 1, 4)
    problems: np.ndarray  # of each column of each section
    scales: np.ndarray  # of those problems' values
    buckets: np.ndarray  # uint32: where each one's places start
    places: np.ndarray  # uint32 (places, 4): one for each row of each section
    columns: np.ndarray  # each place's, rising
    values: np.ndarray  # float32 or int8

    @classmethod
    def of(cls, stored: Stored, features: int) -> "Band":
        """Lay out sections of a table with so many rows."""
        nodes, problems, places = stored["sections"].T
        buckets = np.where(places < features, _buckets_for(places) + 1, 0)
        sections = np.zeros((len(nodes) + 1, 4), np.int64)
        sections[:-1, _NODE] = nodes
        sections[1:, _PROBLEM:] = np.cumsum([problems, places, buckets], axis=1).T
        band = cls(
            sections,
            stored["problems"],
            stored["scales"],
            np.zeros(sections[-1, _BUCKET], np.uint32),
            np.empty((sections[-1, _PLACE], 4), np.uint32),
            stored["columns"],
            stored["values"],
        )
        _lay_out(band, stored["rows"], stored["counts"], stored["spans"])
        return band

    @classmethod
    def restore(cls, stored: Stored, features: int, levels: int) -> "Band":
        """Rebuild a stored band. Raise ValueError unless the kernels can index with its arrays."""
        sections, problems, scales, rows, counts, spans, columns, values = map(
            stored.__getitem__, STORED
        )
        typed = all(stored[name].dtype in kinds for name, kinds in STORED.items())
        require(typed, "a band has the wrong types")
        _, widths, lengths = sections.T
        fit = (widths > 0) & (widths <= MOST_PROBLEMS) & (lengths >= 0) & (lengths <= features)
        shapes = [each.shape for each in (problems, scales, rows, counts, spans)]
        sizes = widths.sum(), widths.sum(), lengths[lengths < features].sum(), lengths.sum()
        expected = [*((size,) for size in sizes), (sizes[-1], 2)]
        require(fit.all() and shapes == expected, "a band has the wrong shape")
        low, high = spans.T
        require(((low <= high) & (high < levels)).all(), "a level is out of range")
        require(rows.max(initial=0) < max(features, 1), "a feature is out of range")
        size = _values_in(counts, spans)
        fits = (columns.shape, values.shape) == ((counts.sum(dtype=int),), (size,)) and size < 2**32
        require(fits and counts.max(initial=0) <= MOST_PROBLEMS, "a band has the wrong shape")
        require(columns.max(initial=0) < widths.max(), "a class is out of range")
        extremes = values.min(initial=0), values.max(initial=0), scales.sum()
        require(np.isfinite(extremes).all(), "a table is not finite")
        return cls.of(stored, features)

    def stored(self) -> Stored:
        _, problems, places, buckets = np.diff(self.sections, axis=0).T
        shapes = self.places[:, _SHAPE]
        arrays = (
            np.column_stack([self.sections[:-1, _NODE], problems, places]),
            self.problems,
            self.scales,
            self.places[np.repeat(buckets > 0, places), _ROW],
            (shapes & _MASK).astype(np.uint16),
            np.column_stack([shapes >> _BITS & _MASK, shapes >> 2 * _BITS]).astype(np.uint16),
            self.columns,
            self.values,
        )
        return dict(zip(STORED, arrays, strict=True))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @property
    def parents(self) -> np.ndarray:
        """The node of each problem."""
        return self.sections[:-1, _NODE].repeat(np.diff(self.sections[:, _PROBLEM]))

    def score(self, cells: Cells, taker: Any) -> None:
        """Give `AllScores` or a `Beam` the scores that it asks for, without the intercepts."""
        _score(self, cells, taker, np.zeros(MOST_PROBLEMS), np.empty((_BATCH, 2), np.int64))

    def add_entries(self, cells: Cells, wanted: np.ndarray, scores: np.ndarray) -> None:
        """Add each entry's score. A row wants the problem at one place of `problems`, or -1."""
        _add_entries(self, cells, wanted, scores)

    def curves(self, at: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the kept rows of the problem at this place of `problems`, and their values."""
        section = self.sections[:, _PROBLEM].searchsorted(at, "right") - 1
        most = self.sections[section + 1, _PLACE] - self.sections[section, _PLACE]
        rows, values = np.empty(most, np.uint32), np.empty((most, levels), np.float32)
        count = _list_curves(self, section, at, rows, values)
        return rows[:count], values[:count]


def section_of(node: int, pieces: Sequence[Curves], features: np.ndarray, total: int) -> Stored:
    """Turn curves into a section. Their rows are places in `features`, which are rows of T."""
    counts, spans = np.zeros(len(features), np.uint16), np.zeros((len(features), 2), np.uint16)
    spans[:, 0] = pieces[0].values.shape[1] - 1
    for piece in pieces:
        _widen(piece.rows, piece.values, counts, spans)
    spans[:, 0] = np.minimum(*spans.T)
    used = np.flatnonzero(counts)
    places: np.ndarray
    rows = features[used].astype(np.uint32)
    if _LISTED * len(used) < total:
        order = np.argsort(rows & np.uint32(_buckets_for(len(used)) - 1), kind="stable")
        used, rows, places, length = used[order], rows[order], np.arange(len(used)), len(used)
    else:
        rows, places, length = rows[:0], rows, total
    problems = np.concatenate([piece.problems for piece in pieces])
    stored = {
        "sections": np.array([[node, len(problems), length]], np.int64),
        "problems": problems,
        "scales": np.concatenate([piece.scales for piece in pieces]),
        "rows": rows,
        "counts": np.zeros(length, np.uint16),
        "spans": np.zeros((length, 2), np.uint16),
        "columns": np.empty(counts.sum(dtype=int), np.uint8),
        "values": np.empty(_values_in(counts, spans), pieces[0].values.dtype),
    }
    stored["counts"][places], stored["spans"][places] = counts[used], spans[used]
    band, column = Band.of(stored, total), 0
    place_of = np.empty(len(features), np.uint32)
    place_of[used], counts[:] = places, 0
    for piece in pieces:
        _fill(band, column, piece.ends, piece.rows, piece.values, place_of, counts)
        column += len(piece.problems)
    return stored


def _buckets_for(rows: Any) -> Any:
    """Give a power of two, so that a bucket has one or two rows."""
    return 1 << np.maximum(np.frexp(rows)[1].astype(np.int64) - 1, 0)


@compiled
def _values_in(counts: np.ndarray, spans: np.ndarray) -> int:
    total = np.int64(0)
    for at in range(len(counts)):
        total += np.int64(counts[at]) * (np.int64(spans[at, 1]) - np.int64(spans[at, 0]) + 1)
    return int(total)


@compiled
def _lay_out(band: Band, rows: np.ndarray, counts: np.ndarray, spans: np.ndarray) -> None:
    sections, places = band.sections, band.places
    columns = values = listed = np.int64(0)
    for section in range(len(sections) - 1):
        first = sections[section, _PLACE]
        buckets = band.buckets[sections[section, _BUCKET] : sections[section + 1, _BUCKET]]
        for at in range(first, sections[section + 1, _PLACE]):
            count, low, high = np.int64(counts[at]), np.int64(spans[at, 0]), np.int64(spans[at, 1])
            places[at, _ROW], places[at, _FIRST], places[at, _COLUMN] = at - first, values, columns
            places[at, _SHAPE] = count | low << _BITS | high << 2 * _BITS
            columns, values = columns + count, values + count * (high - low + 1)
            if len(buckets):
                places[at, _ROW] = rows[listed]
                buckets[1 + (np.int64(rows[listed]) & len(buckets) - 2)] += 1
                listed += 1
        for bucket in range(len(buckets)):
            buckets[bucket] += buckets[bucket - 1] if bucket else first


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
def _fill(
    band: Band,
    column: int,
    ends: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    place_of: np.ndarray,
    done: np.ndarray,
) -> None:
    for number, end in enumerate(ends):
        for i in range(ends[number - 1] if number else 0, end):
            at, k = u64(place_of[rows[i]]), u64(done[rows[i]])
            _, low, high = _shape(band.places, at)
            band.columns[band.places[at, _COLUMN] + k] = column + number
            for level in range(low, high + 1):
                band.values[_run(band.places, at, level) + k] = values[i, level]
            done[rows[i]] += 1


@inlined
def _shape(places: np.ndarray, at: int) -> tuple[int, int, int]:
    """Return how many problems a place has, and its lowest and highest stored level."""
    shape = int(np.int64(places[at, _SHAPE]))  # or numba would mix signs, and compute in floats
    return shape & _MASK, shape >> _BITS & _MASK, shape >> 2 * _BITS


@inlined
def _run(places: np.ndarray, at: int, level: int) -> int:
    """Return where a place's values for a level start."""
    count, low, high = _shape(places, at)
    return u64(places[at, _FIRST] + (min(max(level, low), high) - low) * count)


@inlined
def _locate(places: np.ndarray, first: int, buckets: np.ndarray, cells: Cells, j: int) -> Any:
    """Return an entry's place in a section, or -1 if it has none, and its level."""
    if cells.firsts[j] == ABSENT or cells.levels[j] == DROPPED:
        return -1, 0
    entry = np.int64(place(cells.firsts[j] + max(cells.levels[j], 0), cells.offset))
    row, level = entry >> cells.shift, entry & (1 << cells.shift) - 1
    if not len(buckets):
        return first + row, level
    bucket = u64(row & len(buckets) - 2)
    for at in range(np.int64(buckets[bucket]), np.int64(buckets[bucket + u64(1)])):
        if places[u64(at), _ROW] == row:
            return at, level
    return -1, 0


@inlined
def _find_column(band: Band, at: int, column: int) -> int:
    """Return which of a place's values is this column's, or -1."""
    for k in range(_shape(band.places, at)[0]):
        if band.columns[band.places[at, _COLUMN] + k] == column:
            return k
    return -1


@compiled
def _list_curves(band: Band, section: int, own: int, rows: np.ndarray, values: np.ndarray) -> int:
    count, column = 0, own - band.sections[section, _PROBLEM]
    for at in range(band.sections[section, _PLACE], band.sections[section + 1, _PLACE]):
        k = _find_column(band, at, column)
        if k >= 0:
            rows[count] = band.places[at, _ROW]
            for level in range(values.shape[1]):
                value = band.values[_run(band.places, at, level) + u64(k)]
                values[count, level] = band.scales[own] * value
            count += 1
    return count


@inlined
def _list_places(
    places: np.ndarray,
    first: int,
    buckets: np.ndarray,
    cells: Cells,
    start: int,
    stop: int,
    found: np.ndarray,
) -> int:
    """Write the place and level of each of these entries that has one. Return their count."""
    count = u64(0)
    for j in range(u64(start), u64(stop)):
        at, level = _locate(places, first, buckets, cells, u64(j))
        prefetch(places, u64(4) * u64(at))
        found[count, 0], found[count, 1] = at, level
        count += u64(at >= 0)
    return count


@inlined
def _add_places(band: Band, found: np.ndarray, listed: int, width: int, totals: np.ndarray) -> None:
    """Values for all problems are added in whole vectors, which spoils totals past the `width`."""
    places, columns, values = band.places, band.columns, band.values
    for n in range(listed):
        at = _run(places, u64(found[n, 0]), found[n, 1])
        prefetch(values, at)
        prefetch(values, at + width - u64(1))
        found[n, 1] = at
    if width == 1:
        lone = 0.0
        for n in range(listed):
            if _shape(places, u64(found[n, 0]))[0]:
                lone += values[u64(found[n, 1])]
        totals[0] += lone
        return
    for n in range(listed):
        own, at = u64(found[n, 0]), u64(found[n, 1])
        count = u64(_shape(places, own)[0])
        if count == width and at + count + u64(DOUBLES) <= u64(len(values)):
            for k in range((width + u64(DOUBLES - 1)) // u64(DOUBLES)):
                add_as_doubles(totals, k * u64(DOUBLES), values, at + k * u64(DOUBLES))
        else:
            first = u64(places[own, _COLUMN])
            for k in range(count):
                totals[columns[first + k]] += values[at + k]


@compiled
def _score(band: Band, cells: Cells, taker: Any, totals: np.ndarray, found: np.ndarray) -> None:
    """Entries go in batches through short loops, each of which fetches what the next will read."""
    sections = band.sections
    for section in range(len(sections) - 1):
        node, own, first, bucket = sections[section]
        problems = band.problems[own : sections[section + 1, _PROBLEM]]
        buckets = band.buckets[bucket : sections[section + 1, _BUCKET]]
        width, (start, stop) = u64(len(problems)), taker.visits(node)
        for visit in range(start, stop):
            i = taker.row(visit)
            if i < 0:
                continue
            for k in range(width):
                totals[k] = 0.0
            for j in range(cells.indptr[i], cells.indptr[i + 1], _BATCH):
                end = min(j + _BATCH, cells.indptr[i + 1])
                listed = _list_places(band.places, first, buckets, cells, j, end, found)
                _add_places(band, found, listed, width, totals)
            for k in range(width):
                totals[k] *= band.scales[u64(own) + k]
            taker.take(visit, problems, totals)


@compiled
def _add_entries(band: Band, cells: Cells, wanted: np.ndarray, scores: np.ndarray) -> None:
    sections = band.sections
    for i, own in enumerate(wanted):
        if own < 0:
            continue
        section = 0
        while sections[section + 1, _PROBLEM] <= own:
            section += 1
        _, problem, first, bucket = sections[section]
        buckets = band.buckets[bucket : sections[section + 1, _BUCKET]]
        for j in range(cells.indptr[i], cells.indptr[i + 1]):
            at, level = _locate(band.places, first, buckets, cells, j)
            k = _find_column(band, at, own - problem) if at >= 0 else -1
            if k >= 0:
                scores[j] += band.scales[own] * band.values[_run(band.places, at, level) + u64(k)]
