"""Gram matrices that are never held: recipes from which any task makes the block it needs.

Every kind of `Matrix` has, beside its `shape`:

- `views`, everything that its tasks read;
- `chunks`, the shape of a block that one task can well afford;
- `panels`, how many rows one task can hold on each side to draw pairs from;
- `pair_cost`, how many entries of a block cost as much as one pair, or 0 if pairs need blocks;
- `symmetric`, whether the upper triangle is known to tell all;
- `ready`, which gives the matrix with each mean distance measured, as the next two need;
- `block(rows, columns)`, and `pairs(rows, columns, i, j)`, which is that block at `[i, j]`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.data.blocks import slices
from streamhik.data.views import FloatRows, View, dense
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD

_DENSE_PAIR_COST, _SPARSE_PAIR_COST, _SPARSE = 12, 48, 0.15  # the last is a density
_EXACT_MEAN_ENTRIES = 1 << 24
_MEAN_PAIRS = 1 << 20
_PAIRS_A_TASK = 1 << 19

Tile = tuple[slice, slice, int]  # rows, columns, and how many blocks it stands for
Chosen = np.ndarray | None  # the places of some of a block's rows, if not all are wanted
Elementwise = Callable[[np.ndarray], np.ndarray]  # gives a new float32 array


@dataclass(eq=False)
class Computed:
    """A kernel between two views. The right one holds the training rows."""

    kernel: Kernel
    left: View
    right: View

    def __post_init__(self) -> None:
        left, right = self.left, self.right
        if left.shape[1] != right.shape[1] and not left.is_store:
            off_by_one = left.shape[1] + 1 == right.shape[1]
            hint = " (a column is the id as written)" if off_by_one else ""
            raise StreamhikError(
                f"{left.name} has {left.shape[1]:,} columns; "
                f"expected {right.shape[1]:,} as in {right.name}{hint}"
            )
        self.shape, self.views = (left.shape[0], right.shape[0]), [left, right]
        side = min(_side(max(self.shape)), _side_within(left.room))
        affordable = left.rows_holding(left.room // 2), right.rows_holding(right.room // 2)
        self.chunks = _smallest([(side, side), affordable])
        self.panels = left.rows_holding(left.room), right.rows_holding(right.room)
        sparse = left.row_values < _SPARSE * left.shape[1]
        self.pair_cost = _SPARSE_PAIR_COST if sparse else _DENSE_PAIR_COST
        self.symmetric = left is right and self.kernel.function is None

    def ready(self, executor: Executor) -> "Computed":
        distance = self.kernel.unscaled_distance
        if distance is None:
            return self
        gamma = _inverse_mean(Computed(distance, self.right, self.right), executor)
        return replace(self, kernel=replace(self.kernel, gamma=gamma))

    def block(self, rows: slice, columns: slice, chosen: Chosen = None) -> np.ndarray:
        left = self.left.read(rows)
        right = left if self.left is self.right and rows == columns else self.right.read(columns)
        return self.kernel.block(left if chosen is None else left[chosen], right)

    def pairs(self, rows: slice, columns: slice, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        (left, i), (right, j) = _needed(self.left, rows, i), _needed(self.right, columns, j)
        return self.kernel.pairs(left, right, i, j)


@dataclass(eq=False)
class Stored:
    """A matrix that the user computed. `training` is the one whose mean scales distances."""

    kernel: Kernel
    view: View
    columns: np.ndarray | None = None  # where each of our columns is in the view; None: in place
    training: "Stored | None" = None

    def __post_init__(self) -> None:
        rows, width = self.view.shape
        self.shape = rows, width if self.columns is None else len(self.columns)
        self.views: list[View] = [self.view, *(self.training.views if self.training else [])]
        down = across = min(_side(max(self.shape)), _side_within(self.view.room))
        if self.view.is_store:  # whose rows can only be read whole
            down, across = (
                max(1, self.view.room // 2 // max(width, self.shape[1], 1)),
                self.shape[1],
            )
        self.chunks = self.panels = down, across
        self.symmetric, self.pair_cost = False, 0

    def ready(self, executor: Executor) -> "Stored":
        distance = self.kernel.unscaled_distance
        if distance is None:
            return self
        gamma = _inverse_mean(replace(self.training or self, kernel=distance), executor)
        return replace(self, kernel=replace(self.kernel, gamma=gamma), training=None)

    def block(self, rows: slice, columns: slice, chosen: Chosen = None) -> np.ndarray:
        values = self.view.read(rows, columns if self.columns is None else self.columns[columns])
        return self.kernel.finish(dense(values if chosen is None else values[chosen]))

    def pairs(self, rows: slice, columns: slice, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.block(rows, columns)[i, j]


@dataclass(eq=False)
class Combined:
    """A weighted sum of mapped matrices."""

    parts: Sequence["Matrix"]
    maps: Sequence[Elementwise]
    weights: Sequence[float]

    def __post_init__(self) -> None:
        self.shape: tuple[int, int] = self.parts[0].shape
        self.views: list[View] = [view for part in self.parts for view in part.views]
        self.chunks: tuple[int, int] = _smallest([part.chunks for part in self.parts])
        self.panels: tuple[int, int] = _smallest([part.panels for part in self.parts])
        self.symmetric: bool = all(part.symmetric for part in self.parts)
        self.pair_cost: int = min(part.pair_cost for part in self.parts)

    def ready(self, executor: Executor) -> "Combined":
        return replace(self, parts=[part.ready(executor) for part in self.parts])

    def block(self, rows: slice, columns: slice, chosen: Chosen = None) -> np.ndarray:
        blocks = (part.block(rows, columns, chosen) for part in self.parts)
        return combine(blocks, self.maps, self.weights)

    def pairs(self, rows: slice, columns: slice, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        values = (part.pairs(rows, columns, i, j) for part in self.parts)
        return combine(values, self.maps, self.weights)


@dataclass(eq=False)
class Product:
    """The dot products of features that are made of the rows, such as a kernel's positive part."""

    left: Callable[[slice], np.ndarray]
    right: Callable[[slice], np.ndarray]
    like: Combined  # of the same rows

    def __post_init__(self) -> None:
        self.shape: tuple[int, int] = self.like.shape
        self.views: list[View] = self.like.views
        self.chunks: tuple[int, int] = self.like.chunks
        self.panels, self.symmetric, self.pair_cost = self.chunks, self.left is self.right, 0

    def ready(self, executor: Executor) -> "Product":
        return self

    def block(self, rows: slice, columns: slice, chosen: Chosen = None) -> np.ndarray:
        left = self.left(rows).astype(float)[slice(None) if chosen is None else chosen]
        return (left @ self.right(columns).T.astype(float)).astype(np.float32)

    def pairs(self, rows: slice, columns: slice, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.block(rows, columns)[i, j]


Matrix = Computed | Stored | Combined | Product


def combine(
    blocks: Iterable[np.ndarray], maps: Sequence[Elementwise], weights: Sequence[float]
) -> np.ndarray:
    total = None
    for block, mapping, weight in zip(blocks, maps, weights, strict=True):
        mapped = mapping(block)
        mapped *= np.float32(weight)
        total = mapped if total is None else np.add(total, mapped, out=total)
    assert total is not None
    return total


def tiles(matrix: Matrix, chunks: tuple[int, int], mirror: bool = True) -> Iterator[Tile]:
    """Yield the blocks to visit: all of them, or the upper triangle of a symmetric matrix."""
    mirrored = mirror and matrix.symmetric and chunks[0] == chunks[1]
    for rows in slices(matrix.shape[0], chunks[0]):
        for columns in slices(matrix.shape[1], chunks[1]):
            if not mirrored or columns.start >= rows.start:
                yield rows, columns, 2 if mirrored and columns != rows else 1


def draw_pairs(shape: tuple[int, int], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw independent uniform pairs, which depend on the shape but not on any chunking."""
    random = np.random.default_rng(seed)
    dtype = np.uint32 if max(shape) < 2**32 else np.uint64
    i, j = (random.integers(length, size=count, dtype=dtype) for length in shape)
    return i, j


class PairSampler:
    """Draws random pairs and sorts them by region, once for all these matrices of one shape."""

    def __init__(self, matrices: Sequence[Matrix], seed: int) -> None:
        self._matrices, self._seed = matrices, seed
        self._kept: dict[tuple[int, bool, int, int], np.ndarray] = {}  # only the last places

    def sample(self, matrix: Matrix, count: int, executor: Executor) -> np.ndarray:
        """Compute the entries at `count` pairs, sorted. A task has the pairs of one region."""
        height, width = self._region(matrix, count)
        key = count, matrix.symmetric, height, width
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = self._places(matrix.shape, *key)
        places, across, area = self._kept[key], -(-matrix.shape[1] // width), height * width

        def batches() -> Iterator[tuple[int, int, np.ndarray]]:
            start = 0
            while start < count:
                region = int(places[start]) // area
                stop = min(start + _PAIRS_A_TASK, int(places.searchsorted((region + 1) * area)))
                top, left = region // across * height, region % across * width
                yield top, left, places[start:stop] - region * area
                start = stop

        values, filled = np.empty(count, np.float32), 0
        with progress.stage("sampling pairs", count) as bar:
            for part in executor.map(partial(_at, matrix, width), batches()):
                values[filled : filled + len(part)] = part
                filled += len(part)
                bar.advance(len(part))
        values.sort()
        return values

    def _region(self, matrix: Matrix, count: int) -> tuple[int, int]:
        """Choose a region's height and width.

        A task holds only the rows that its pairs need. So however many rows there are, a grid of
        about sqrt(count / panel) regions a side is fine enough, and the data is read that often.
        """
        if not matrix.pair_cost:
            return _smallest([matrix.panels, matrix.shape])
        panels = [each.panels for each in self._matrices if each.pair_cost]
        height, width = _smallest([matrix.shape, *panels])
        grid = math.ceil(((1 + matrix.symmetric) * count / min(height, width)) ** 0.5)
        return max(height, -(-matrix.shape[0] // grid)), max(width, -(-matrix.shape[1] // grid))

    def _places(
        self, shape: tuple[int, int], count: int, symmetric: bool, height: int, width: int
    ) -> np.ndarray:
        """Number the pairs region by region, so that sorting groups them."""
        across, area = -(-shape[1] // width), height * width
        drawn, places = draw_pairs(shape, count, self._seed), np.empty(count, np.int64)
        for run in slices(count, _PAIRS_A_TASK):
            i, j = (side[run].astype(np.int64) for side in drawn)
            if symmetric:
                i, j = np.minimum(i, j), np.maximum(i, j)
            (down, i), (along, j) = np.divmod(i, height), np.divmod(j, width)
            places[run] = (down * across + along) * area + i * width + j
        places.sort()
        return places


def _at(matrix: Matrix, width: int, batch: tuple[int, int, np.ndarray]) -> np.ndarray:
    top, left, places = batch
    i, j = np.divmod(places, width)
    rows = slice(top + int(i[0]), top + int(i[-1]) + 1)
    return matrix.pairs(rows, slice(left, left + int(j.max()) + 1), i - i[0], j)


def _needed(view: View, span: slice, places: np.ndarray) -> tuple[FloatRows, np.ndarray]:
    """Read at least the span's rows at `places`, and return them with those rows' new places."""
    if span.stop - span.start <= view.rows_holding(view.room):
        return view.read(span), places
    distinct, places = np.unique(places, return_inverse=True)
    return view.take(span.start + distinct, None, ONE_THREAD), places


def _inverse_mean(distances: Matrix, executor: Executor) -> float:
    entries = distances.shape[0] * distances.shape[1]
    if entries <= _EXACT_MEAN_ENTRIES:
        parts = executor.map(partial(_total, distances), tiles(distances, distances.chunks))
        mean = sum(parts) / entries
    else:
        values = PairSampler([distances], seed=0).sample(distances, _MEAN_PAIRS, executor)
        mean = float(values.mean(dtype=float))
    return 1 / mean if mean > 0 else 1.0  # where all rows are equal, any scale will do


def _total(matrix: Matrix, tile: Tile) -> float:
    rows, columns, copies = tile
    return copies * float(matrix.block(rows, columns).sum(dtype=float))


def _side(rows: int) -> int:
    """Choose a block's side, larger for more rows: a million make 245 x 245 blocks of 64 MB."""
    return 2048 if rows <= 1 << 17 else 4096


def _side_within(room: int) -> int:
    return max(math.isqrt(2 * room), 64)


def _smallest(shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return min(shape[0] for shape in shapes), min(shape[1] for shape in shapes)
