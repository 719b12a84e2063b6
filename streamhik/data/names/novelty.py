"""Tells when a column has far more new categories than training led one to expect."""

from collections import Counter
from collections.abc import Iterable
from math import sqrt

from streamhik.data.names.columns import Columns
from streamhik.runtime.errors import warn

_LEAST_EXCESS = 0.1  # of the rows
_DEVIATIONS = 4
_MOST_WARNINGS = 5


def expected_novelty(counts: Counter[str]) -> float:
    """Good and Turing's estimate of the share of later cells that will have a new value."""
    once = sum(count == 1 for count in counts.values())
    return (once + 1) / (counts.total() + 2)


class NewValues:
    def __init__(self, columns: Columns, source: str) -> None:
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
