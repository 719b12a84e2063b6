"""A model's tables, in bands. Those that do not fit in memory are read as they are needed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamhik.features.ids import Cells
from streamhik.files.scratch import Array, ScratchSpace
from streamhik.models.bands import MOST_PROBLEMS, Band, UsedRows

_LARGEST_BAND = 48 << 20


class Tables:
    """A sequence with a float32 array of shape (rows, levels) for each problem."""

    def __init__(
        self,
        read: Callable[[int], Band],
        problems: Sequence[np.ndarray],
        sizes: Sequence[int],
        levels: int,
        paths: Sequence[str] = (),
    ) -> None:
        """`read(k)` gives band k, which has `problems[k]` and `sizes[k]` bytes, from `paths`."""
        self._read, self.sizes, self._levels, self.paths = read, sizes, levels, paths
        self._places = {
            problem: (band, column)
            for band, own in enumerate(problems)
            for column, problem in enumerate(own.tolist())
        }
        self._last: tuple[int, Band] | None = None
        self.is_held = False

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, problem: int) -> np.ndarray:
        number, column = self._places[problem]
        if (last := self._last) is None or last[0] != number:
            last = self._last = number, self._read(number)
        return last[1].table(column, self._levels)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    @property
    def nbytes(self) -> int:
        """The memory that the bands take while they are read in turn."""
        return sum(self.sizes) if self.is_held else 2 * max(self.sizes)

    def bands(self) -> Iterator[Band]:
        return map(self._read, range(len(self.sizes)))

    def scores(self, cells: Cells, start: np.ndarray | float) -> np.ndarray:
        """Add each row's entries to `start`, and return a column for each problem."""
        scores = np.empty((len(cells.indptr) - 1, len(self)))
        scores[:] = start
        for band in self.bands():
            band.add_scores(cells, scores)
        return scores

    def entry_scores(self, cells: Cells, problems: np.ndarray) -> np.ndarray:
        """Return what each entry adds to its row's score, in that row's one of `problems`."""
        scores = np.zeros(len(cells.firsts), np.float32)
        for band in self.bands():
            band.set_entries(cells, problems, scores)
        return scores

    def hold(self, bands: Sequence[Band] | None = None) -> None:
        """Keep all bands in memory from now on."""
        if not self.is_held:
            self._read, self.paths = list(bands or self.bands()).__getitem__, ()
            self.is_held = True

    def __getstate__(self) -> dict[str, Any]:
        if not self.paths:
            self.hold()
        return vars(self) | {"_last": None}


class TablesWriter:
    """Gathers tables, in any order, into bands. Past `limit` bytes, those go to scratch disk."""

    def __init__(self, limit: int, scratch: str | None) -> None:
        self._scratch_space, self._limit = ScratchSpace(limit // 2, scratch), limit // 2
        self._bands: list[list[Array]] = []
        self._waiting: list[UsedRows] = []
        self._problems: list[np.ndarray] = []
        self._sizes: list[int] = []

    def add(self, problem: int, table: np.ndarray) -> None:
        self._shape = table.shape
        self._waiting.append(UsedRows.of(problem, table))
        size = sum(used.rows.nbytes + used.values.nbytes for used in self._waiting)
        if len(self._waiting) == MOST_PROBLEMS or size > min(self._limit, _LARGEST_BAND):
            self._finish_band()

    def close(self) -> Tables:
        if self._waiting:
            self._finish_band()
        return Tables(partial(_band, self._bands), self._problems, self._sizes, self._shape[1])

    def _finish_band(self) -> None:
        band, self._waiting = Band.of(self._waiting, self._shape[0]), []
        self._bands.append(list(map(self._scratch_space.keep, band)))
        self._problems.append(band.problems)
        self._sizes.append(band.nbytes)


def _band(bands: list[list[Array]], number: int) -> Band:
    return Band(*(array[:] for array in bands[number]))
