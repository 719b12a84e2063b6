"""A model's tables, in bands. Those that do not fit in memory are read as they are needed."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamhik.features.ids import Cells
from streamhik.files.scratch import Array, ScratchArray, ScratchSpace
from streamhik.models.bands import MOST_PROBLEMS, AllScores, Band, section_of
from streamhik.models.curves import Curves, Pruning
from streamhik.models.tree import NONE, ROOT, Beam, Best, Tree, as_score

LARGEST_BAND = 48 << 20
_BEAM = 10  # nodes that a row visits at each depth


class Tables:
    """A sequence with a float32 array of shape (rows, levels) for each label's problem.

    In a tree, that is the mean of the tables on the label's path.
    """

    def __init__(
        self,
        read: Callable[[int], Band],
        problems: Sequence[np.ndarray],
        sizes: Sequence[int],
        shape: tuple[int, int],
        tree: Tree,
        paths: Sequence[str] = (),
    ) -> None:
        """`read(k)` gives band k, which has `problems[k]` and `sizes[k]` bytes, from `paths`."""
        self._read, self.sizes, self.shape, self.tree, self.paths = read, sizes, shape, tree, paths
        self._bands = np.full(len(tree.parents), NONE, np.int32)  # of each problem
        self._places = np.zeros(len(tree.parents), np.int32)  # in that band
        for band, own in enumerate(problems):
            self._bands[own], self._places[own] = band, np.arange(len(own))
        self._last: tuple[int, Band] | None = None
        self.is_held = False

    def __len__(self) -> int:
        return self.tree.labels

    def __getitem__(self, label: int) -> np.ndarray:
        table = np.zeros(self.shape, np.float32)
        path = [int(problem) for _, (problem,) in self.tree.paths(np.array([label]))]
        for rows, values in self.curves(np.array(path)):
            table[rows] += values / len(path)
        return table

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    @property
    def nbytes(self) -> int:
        """The memory that the bands take while they are read in turn."""
        return sum(self.sizes) if self.is_held else 2 * max(self.sizes)

    def bands(self) -> Iterator[Band]:
        return map(self._read, range(len(self.sizes)))

    def curves(self, problems: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows that each problem's own table keeps, and their values."""
        last = self._last
        for number, place in zip(self._bands[problems], self._places[problems], strict=True):
            if last is None or last[0] != number:
                last = self._last = number, self._read(number)
            yield last[1].curves(place, self.shape[1])

    def scores(self, cells: Cells, start: np.ndarray | float) -> np.ndarray:
        """Add each row's entries to `start`, and return a column for each problem of each node."""
        scores = np.empty((len(cells.indptr) - 1, len(self.tree.parents)))
        scores[:] = start
        for band in self.bands():
            band.score(cells, AllScores(scores))
        return scores

    def search(
        self, cells: Cells, intercepts: np.ndarray, logistic: bool, count: int, beam: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the scores of each row's `count` best labels, falling, and those labels.

        At each depth a row visits only its `beam` best nodes. Empty places have the label NONE.
        """
        tree, length = self.tree, len(cells.indptr) - 1
        beam = min(beam or max(_BEAM, -(-2 * count * tree.nodes // tree.labels)), tree.nodes)
        found = Best.empty(length, min(count, tree.labels))
        nodes, rows, merits = np.full(length, ROOT), np.arange(length), np.full(length, np.inf)
        while len(nodes):
            coming = Best.empty(length, beam)
            visits = np.bincount(nodes + 1, minlength=tree.nodes + 1)
            step = Beam(
                visits.cumsum(), rows, merits, intercepts, len(self), logistic, found, coming
            )
            for number in self._bands_of(visits[1:] > 0):
                self._read(number).score(cells, step)
            (places,) = (coming.items.ravel() != NONE).nonzero()
            nodes = tree.node_of(coming.items.ravel()[places])
            order = nodes.argsort(kind="stable")  # so that a node's table stays in the cache
            rows, merits = places[order] // beam, coming.values.ravel()[places[order]]
        merits, labels = found.falling()
        return as_score(merits, logistic), labels

    def entry_scores(self, cells: Cells, labels: np.ndarray) -> np.ndarray:
        """Return what each entry adds to its row, in the table of that row's one of `labels`."""
        scores = np.zeros(len(cells.firsts), np.float32)
        for rows, problems in self.tree.paths(labels):
            bands = self._bands[problems]
            for number in np.unique(bands).tolist():
                wanted = np.full(len(labels), NONE)
                wanted[rows[bands == number]] = self._places[problems[bands == number]]
                self._read(number).add_entries(cells, wanted, scores)
        if not self.tree.is_flat:
            scores /= self.tree.depths(labels).repeat(np.diff(cells.indptr))
        return scores

    def hold(self, bands: Sequence[Band] | None = None) -> None:
        """Keep all bands in memory from now on."""
        if not self.is_held:
            own = [
                Band(*(np.require(x, None, "O") for x in each)) for each in bands or self.bands()
            ]
            self._read, self.paths, self.is_held = own.__getitem__, (), True

    def to_scratch(self) -> None:
        """Lay the bands out on scratch disk, from which a search reads only what it needs."""
        scratch_space = ScratchSpace(0, None)
        bands = [list(map(scratch_space.keep, band)) for band in self.bands()]
        self._read, self.paths = partial(_band, bands), ()

    def _bands_of(self, marked: np.ndarray) -> list[int]:
        """List the bands that have a problem of some marked node."""
        nodes, bands = self._nodes_in_bands
        return sorted(set(bands[marked[nodes]].tolist()))

    @cached_property
    def _nodes_in_bands(self) -> tuple[np.ndarray, np.ndarray]:
        solved, count = self._bands != NONE, np.int64(max(len(self.sizes), 1))
        return np.divmod(np.unique(self.tree.parents[solved] * count + self._bands[solved]), count)

    def __getstate__(self) -> dict[str, Any]:
        if not self.paths:
            self.hold()
        return vars(self) | {"_last": None}


class TablesWriter:
    """Gathers tables or whole bands, in any order. Past `limit` bytes, they go to scratch disk."""

    def __init__(
        self,
        shape: tuple[int, int],
        limit: int,
        scratch: str | None,
        pruning: Pruning | None = None,
    ) -> None:
        self._scratch_space, self._limit = ScratchSpace(limit // 2, scratch), limit // 2
        self._shape, self._pruning = shape, pruning
        self._bands: list[list[Array]] = []
        self._waiting: list[Curves] = []
        self._problems: list[np.ndarray] = []
        self._sizes: list[int] = []

    def add(self, problem: int, table: np.ndarray) -> None:
        """Take a table of a flat model."""
        self._waiting.append(Curves.of(problem, table, self._pruning))
        size = sum(curves.nbytes for curves in self._waiting)
        if len(self._waiting) == MOST_PROBLEMS or size > min(self._limit, LARGEST_BAND):
            self._finish_band()

    def add_band(self, band: Band) -> None:
        self._bands.append(list(map(self._scratch_space.keep, band)))
        self._problems.append(band.problems)
        self._sizes.append(band.nbytes)

    def close(self, tree: Tree | None = None) -> Tables:
        if self._waiting:
            self._finish_band()
        tree = tree or Tree.flat(sum(map(len, self._problems)))
        return Tables(partial(_band, self._bands), self._problems, self._sizes, self._shape, tree)

    def _finish_band(self) -> None:
        rows = self._shape[0]
        section = section_of(ROOT, self._waiting, np.arange(rows, dtype=np.uint32), rows)
        self._waiting = []
        self.add_band(Band.of(section, rows))


def _band(bands: list[list[Array]], number: int) -> Band:
    return Band(*(x.mapped() if isinstance(x, ScratchArray) else x for x in bands[number]))
