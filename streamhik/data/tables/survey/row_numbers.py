"""Columns that only tell a row's place in the file, and so say nothing about new rows."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from streamhik.data.labels import FIRST_WIDE
from streamhik.data.tables.cells import BadCell, Column, numbers_of

LEAST_COUNTED = 20  # Fewer rows may be in order by chance.

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = {"id", "uid", "rowid", "idx", "pk"}
_LAST_ID_WORDS = {"index", "key", "no", "nr", "number"}
_MOST_LABELS = 1 << 16


class RowNumbers:
    """Finds out whether a column's numbers are whole and only rise or only fall, as ids do."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._last = np.zeros(0)
        self._first = 0
        self.rows = 0
        self._gaps = 0  # as rows of bare delimiters leave
        self._counts = self._rises = self._falls = True

    @property
    def in_order(self) -> bool:
        return (self._rises or self._falls) and 10 * self._gaps <= self.rows

    @property
    def is_id(self) -> bool:
        """Whether it counts the rows from 0 or 1, or is in order and has the name of an id."""
        return self.in_order and (self._counts or _names_an_id(self._column))

    def add(self, cells: Column) -> bool:
        """Returns whether the order is broken, so that more rows would tell no more."""
        try:
            numbers = numbers_of(cells, self._column)
        except BadCell:  # which is refused when the rows are read
            self._rises = self._falls = False
            return True
        self._gaps += int(np.isnan(numbers).sum())
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers) and not self.rows:
            self._first = int(numbers[0] == 1)
        self._counts &= np.array_equal(numbers, self._first + self.rows + np.arange(len(numbers)))
        self.rows += len(numbers)
        numbers = np.append(self._last, numbers)
        self._rises &= bool(rise(numbers))
        self._falls &= bool(rise(-numbers))
        self._last = numbers[-1:]
        return not (self._rises or self._falls)


def starts_in_order(head: Column) -> bool:
    """Whether a column's first cells may be row numbers, so that the others are worth reading."""
    has_fractions = isinstance(head, np.ndarray) and (head > np.floor(head)).any()
    return not (has_fractions or RowNumbers("").add(head))


def rise(numbers: np.ndarray) -> np.ndarray:
    """Whether each column is whole and rising. As floats, wide neighbours may be equal."""
    before, after = numbers[:-1], numbers[1:]
    steps = (after > before) | ((after == before) & (np.abs(after) >= FIRST_WIDE))
    return steps.all(axis=0) & (numbers == np.round(numbers)).all(axis=0)


def are_sorted(batches: Iterable[np.ndarray]) -> bool:
    """Whether neighbours' labels differ under a quarter as often as shuffled rows' would."""
    counts = Counter[object]()
    changes = 0
    last: list[object] = []
    for labels in filter(len, batches):
        changes += int((labels[1:] != labels[:-1]).sum()) + (last not in ([], [labels[0]]))
        last = [labels[-1]]
        counts.update(labels.tolist())
        if len(counts) > _MOST_LABELS:
            return False
    rows = counts.total()
    return 4 * changes * rows < rows**2 - sum(count**2 for count in counts.values())


def _names_an_id(column: str) -> bool:
    words = [word.lower() for word in _WORD.findall(column)]
    return bool(_ID_WORDS.intersection(words) or _LAST_ID_WORDS.intersection(words[-1:]))
