"""A problem's states on scratch disk, for rows that are too many to keep theirs in memory."""

import numpy as np

from streamhik.files.scratch import ScratchArray
from streamhik.runtime.compiler import compiled
from streamhik.solvers.streaming.pages import Pages


class ScratchStates:
    """Within a page they lie field by field, so that a pass moves only the fields that it needs."""

    def __init__(self, pages: Pages, tables: int, fields: int, folder: str | None) -> None:
        self._pages, self._tables, self._fields = pages, tables, fields
        self._file = ScratchArray(np.float32, (pages.extent.rows * tables * fields,), -1, folder)

    def __getitem__(self, run: slice) -> np.ndarray:
        return self.read(self._pages.pages_of(run), slice(None))

    def __setitem__(self, run: slice, states: np.ndarray) -> None:
        self.write(self._pages.pages_of(run), slice(None), states)

    def read(self, pages: np.ndarray, fields: slice) -> np.ndarray:
        """Read these pages' states, by row, table and field. The other fields are 0."""
        starts, counts, first, last = self._spans(pages, fields)
        states = np.zeros((counts.sum() // self._tables, self._tables, self._fields), np.float32)
        stored = self._file.gather(starts, counts * (last - first))
        _transpose(stored, states.reshape(-1, self._fields), counts, first, last, False)
        return states

    def expect(self, pages: np.ndarray) -> None:
        starts, counts, *_ = self._spans(pages, slice(None))
        self._file.expect(starts, counts * self._fields)

    def write(self, pages: np.ndarray, fields: slice, states: np.ndarray) -> None:
        starts, counts, first, last = self._spans(pages, fields)
        stored = np.empty(counts.sum() * (last - first), np.float32)
        _transpose(stored, states.reshape(-1, self._fields), counts, first, last, True)
        self._file.scatter(starts, counts * (last - first), stored)

    def _spans(self, pages: np.ndarray, fields: slice) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Where each page's part begins, how many numbers it has in a field, and the fields."""
        first, last, _ = fields.indices(self._fields)
        before, counts = (self._tables * each for each in self._pages.rows_in(pages))
        return before * self._fields + counts * first, counts, first, last


@compiled
def _transpose(
    stored: np.ndarray, states: np.ndarray, counts: np.ndarray, first: int, last: int, stores: bool
) -> None:
    at = start = 0
    for count in counts:
        page = states[start : start + count]
        for field in range(first, last):
            column = stored[at : at + count]
            for i in range(len(page)):
                if stores:
                    column[i] = page[i, field]
                else:
                    page[i, field] = column[i]
            at += count
        start += count
