"""Tells when a column has far more new categories than training led one to expect."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from typing import Any

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import FIRST_HASHED
from streamhik.runtime.errors import warn

_LEAST_EXCESS = 0.1  # of the rows
_DEVIATIONS = 4
_MOST_WARNINGS = 5
_JUDGED_CELLS = 128  # of each batch of a column that is hashed


def expected_novelty(counts: Counter[str]) -> float:
    """Good and Turing's estimate of the share of later cells that will have a new value."""
    once = sum(count == 1 for count in counts.values())
    return (once + 1) / (counts.total() + 2)


class NewValues:
    def __init__(self, columns: Columns, source: str, knows: Callable[[Any], Any] | None) -> None:
        """`knows` tells which hashed ids the model has."""
        self._knows = knows
        self._columns = columns
        self._source = source
        self._cells: Counter[str] = Counter()
        self._new: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, column: str, cells: Iterable[tuple[str | None, int, int]]) -> None:
        """From each distinct cell's text, its id or -1, and its count of rows."""
        for text, number, count in cells:
            if text and count:
                self._cells[column] += count
                if number < 0:
                    self._new[column] += count
                    self._examples.setdefault(column, text)

    def add_hashed(self, column: str, cells: Any, missing: Sequence[str] = ("",)) -> None:
        """From Arrow's strings."""
        from streamhik.data.words.unlisted import taken

        if not self._knows:
            return
        some = taken(cells, np.arange(0, len(cells), len(cells) // _JUDGED_CELLS + 1))
        ids = self._columns.hashed_categories[column].find(some, missing)
        new = (ids >= FIRST_HASHED) & ~self._knows(ids)
        self._cells[column] += int((ids >= 0).sum())
        if new.any():
            self._new[column] += int(new.sum())
            self._examples.setdefault(column, some[int(new.argmax())].as_py())

    def report(self) -> None:
        """Warn, and start anew."""
        for column in [*filter(self._is_surprising, self._new)][:_MOST_WARNINGS]:
            share = self._new[column] / self._cells[column]
            known = "".join(f" {each[:40]!r}" for each in self._columns.values[column][-1:])
            warn(
                f"{self._source}: {share:.0%} of the values in column {column!r} are new to the"
                f" model, and add nothing; it has {self._examples[column][:40]!r}"
                + f", where training had such as{known}"
                * bool(known)
            )
        self._cells.clear()
        self._new.clear()

    def _is_surprising(self, column: str) -> bool:
        if (expected := self._columns.novelty.get(column)) is None:
            return False
        cells = self._cells[column]
        variance = expected * (1 - expected)
        excess = self._new[column] / cells - expected
        return excess > max(_LEAST_EXCESS + variance, _DEVIATIONS * sqrt(variance / cells))
