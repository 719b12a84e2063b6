"""Every value of some columns of categories, counted in all rows."""

from collections import Counter
from collections.abc import Iterable
from math import inf

import numpy as np

from streamhik.data.names.categories import hashes_of
from streamhik.data.tables.cells import Column, Strings
from streamhik.data.tables.survey.kinds import ValueCounts
from streamhik.data.tables.survey.scan import SAMPLE_CELLS
from streamhik.data.words.strings import taken

MOST_LISTED = 1 << 16  # categories of all columns, beyond those of a sample's worth of cells


class Listing:
    """Counts all values of some columns, and gives up the columns with too many."""

    def __init__(self, names: Iterable[str]) -> None:
        self._columns = {name: _Spellings() for name in names}
        self._cells = self._values = 0
        self._most = MOST_LISTED

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def add(self, name: str, cells: Column) -> bool:
        if name in self._columns:
            assert isinstance(cells, Strings)
            new = self._columns[name].add(cells)
            self._values += new
            self._most += new * (self._cells < SAMPLE_CELLS)
            self._cells += len(cells)
        while self._values > self._most:
            largest = max(self._columns, key=lambda each: self._columns[each].values)
            self._values -= self._columns.pop(largest).values
        return name not in self._columns

    def counts(self) -> dict[str, ValueCounts]:
        """Return the counts of the columns that were not given up."""
        return {name: each.counts() for name, each in self._columns.items()}


class _Spellings:
    """Counts cells by their hashes, so that a value becomes a string of Python's only once."""

    def __init__(self) -> None:
        self.values = 0  # that are not missing
        self._texts: list[str | None] = []
        self._hashes = self._rows = np.empty(0, np.int64)

    def add(self, cells: Strings) -> int:
        """Return how many values are new."""
        from streamhik.data.words.lookup import places_in

        hashes = hashes_of(cells.array)[1]
        places = places_in(self._hashes, hashes)
        unknown = np.flatnonzero(places < 0)
        new, firsts, rows = np.unique(hashes[unknown], return_index=True, return_counts=True)
        self._rows += np.bincount(places + 1, minlength=len(self._rows) + 1)[1:]
        if not len(new):
            return 0
        order = firsts.argsort()
        self._hashes = np.append(self._hashes, new[order])
        self._rows = np.append(self._rows, rows[order])
        texts = Strings(taken(cells.array, unknown[firsts[order]]), cells.missing).cleaned()[:-1]
        self._texts += texts
        self.values += (filled := sum(map(bool, texts)))
        return filled

    def counts(self) -> ValueCounts:
        texts = Counter[str]()
        for text, rows in zip(self._texts, self._rows.tolist(), strict=True):
            if text:
                texts[text] += rows
        return ValueCounts(inf, texts=texts, rows=int(self._rows.sum()))
