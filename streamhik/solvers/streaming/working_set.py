"""The rows that matter most, kept in memory and swept between the streamed blocks."""

from collections.abc import Callable

import numpy as np

from streamhik.features.cells import HEADER, Rows, copy_row
from streamhik.features.packing import SLACK
from streamhik.runtime.compiler import compiled
from streamhik.solvers.streaming.pages import Pages

_WIDEST_MARGIN = 1.3  # rows beyond it seldom become support vectors
_KEPT = 0.8  # the share that survives an eviction, so that evictions are rare
_SAMPLE = 4096

Margins = Callable[[np.ndarray], np.ndarray]  # from the numbers of rows


class WorkingSet:
    """Copies of the rows with the smallest margins."""

    def __init__(self, size: int, pages: Pages) -> None:
        extent = pages.extent
        share = min(size / (pages.nbytes + 8 * extent.rows), 1)  # 8: a margin and its temporary
        places = int(share * extent.rows)
        self._store = Rows(
            np.empty(int(share * pages.words) + SLACK, np.uint32),
            np.empty(places, np.int64),
            np.empty(places, np.uint32),
            pages.packing,
            extent.longest,
        )
        self._member = np.zeros(extent.rows, bool)
        self._count = self._used = self._cursor = 0
        self._cutoff = _WIDEST_MARGIN

    @property
    def rows(self) -> Rows:
        return self._store.part(0, self._count)

    @property
    def has_room(self) -> bool:
        """Whether it has taken every row near the margin since it was last reopened."""
        return self._cutoff == _WIDEST_MARGIN

    def reopen(self) -> None:
        """Margins have moved since the last eviction, so let the next one set the bar anew."""
        self._cutoff = _WIDEST_MARGIN

    def offer(self, block: Rows, margins_of: Margins) -> None:
        margins = margins_of(block.numbers)
        if not self._take(block, (margins < self._cutoff) & ~self._member[block.numbers]):
            self._evict(margins_of)
            self._take(block, (margins < self._cutoff) & ~self._member[block.numbers])

    def next_rows(self, count: int) -> Rows:
        """Give up to `count` rows, going round the set from call to call."""
        start = self._cursor if self._cursor < self._count else 0
        self._cursor = min(start + count, self._count)
        return self._store.part(start, self._cursor)

    def _take(self, rows: Rows, wanted: np.ndarray) -> bool:
        self._count, self._used, all_fit = _append(
            rows, wanted, self._store, self._count, self._used, self._member
        )
        return all_fit

    def _evict(self, margins_of: Margins) -> None:
        rows = self.rows
        if self._count:
            margins = margins_of(rows.numbers)
            sample = np.sort(margins[:: -(-self._count // _SAMPLE)])
            self._cutoff = min(float(sample[int(_KEPT * len(sample))]), _WIDEST_MARGIN)
            self._member[rows.numbers] = False
            self._count = self._used = self._cursor = 0
            self._take(rows, margins < self._cutoff)


@compiled
def _append(
    rows: Rows, wanted: np.ndarray, store: Rows, count: int, used: int, member: np.ndarray
) -> tuple[int, int, bool]:
    (words, starts, numbers), (out, out_starts, out_numbers) = rows[:3], store[:3]
    for i in range(len(starts)):
        if wanted[i]:
            start, number = starts[i], numbers[i]
            if count == len(out_starts) or used + HEADER + words[start] > len(out) - SLACK:
                return count, used, False
            out_starts[count], out_numbers[count] = used, number
            member[number] = True
            used += copy_row(words, start, out, used)
            count += 1
    return count, used, True
