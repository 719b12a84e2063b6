"""`summarize`: knots from sampled pairs, then integer counts that merge in any order."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamhik.calibration.gram import matrices
from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.lazy import entries, recipe, recipe_of
from streamhik.calibration.gram.matrices import Matrix, Tile
from streamhik.calibration.gram.views import as_view, is_dask, require_visible
from streamhik.calibration.matching import search
from streamhik.calibration.matching.summary import Summary, from_cumulative
from streamhik.runtime import progress, workers
from streamhik.runtime.errors import StreamhikError

EXACT_ENTRIES = 1 << 32
SAMPLED_PAIRS = 1 << 23  # with the knots below, the fewest that certify a rank error of 1e-3
_SAMPLED_KNOTS = 16_385
_FAILURE_CHANCE = 1e-6
_PILOT_PAIRS = 1 << 18
_KNOTS, _TAIL_KNOTS, _TAIL = 1501, 200, 0.02
_FAN_IN = 8


def summarize(
    K: Any, *, exact: bool | None = None, pairs: int | None = None, seed: int = 0
) -> Summary:
    """The distribution of all entries of a Gram matrix, found block by block.

    Parameters
    ----------
    K : a result of `gram`, any other Dask array, or a NumPy, SciPy or Zarr matrix
    exact : bool, optional
        Count every entry, or only sampled pairs. By default, sample beyond 2**32 entries.
    pairs : int, optional
        How many pairs to sample. The default, 2**23, bounds the rank error by 1e-3.
    seed : int
        Of the sampled pairs, which also place the knots of an exact summary.
    """
    if not is_dask(K):
        stored = recipe(Kernel("precomputed"), as_view(K, "the Gram matrix"))
        return summarize_matrix(stored, exact, pairs, seed)
    matrix = recipe_of(K)
    if matrix is not None:
        return summarize_matrix(matrix, exact, pairs, seed, K.chunksize)
    array = _as_matrix(K)
    sample, count = partial(_sample_array, array, seed), partial(_count_array, array)
    return _summary(array.size, sample, count, exact, pairs)


def summarize_matrix(
    matrix: Matrix,
    exact: bool | None = None,
    pairs: int | None = None,
    seed: int = 0,
    chunks: tuple[int, int] | None = None,
) -> Summary:
    require_visible(matrix.views)
    matrix = matrix.ready()
    height, width = matrix.shape

    def sample(count: int | None) -> np.ndarray:
        if count is None:
            (whole,) = workers.map_tasks(partial(_whole, matrix), [None])
            return np.sort(whole, axis=None)
        return matrices.sample(matrix, count, seed)

    count = partial(_count_matrix, matrix, chunks or matrix.chunks)
    return _summary(height * width, sample, count, exact, pairs)


def _summary(size: int, sample: Any, count: Any, exact: bool | None, pairs: Any) -> Summary:
    """`sample(n)` gives n sorted entries, or all for None. `count(grid)` tallies all entries."""
    if pairs is not None and (exact or not isinstance(pairs, Integral) or pairs < 1):
        raise StreamhikError(f"pairs must be a positive whole number without exact, not {pairs!r}")
    if exact is None:
        exact = pairs is None and size <= EXACT_ENTRIES
    if not exact:
        values = sample(int(pairs or SAMPLED_PAIRS))
        dkw = math.sqrt(math.log(2 / _FAILURE_CHANCE) / (2 * len(values)))
        return _of_sorted(values, _knots(values, _SAMPLED_KNOTS), dkw)
    side = math.isqrt(size)
    if size <= _PILOT_PAIRS:  # the pilot would be all of them
        values, ends = sample(None), _end_ranks(side).clip(max=size - 1)
        knots = np.union1d(_knots(values, _KNOTS), values[np.append(ends, -1 - ends)])
        return _of_sorted(values, knots, None)
    pilot = sample(_PILOT_PAIRS)
    edge = max(64, 3 * len(pilot) // side)  # beyond it lie about three diagonals' worth of entries
    grid = _Grid(_knots(pilot, _KNOTS), pilot[edge], pilot[-edge - 1], 2 * side)
    return _finish(grid, count(grid), side)


def _knots(ordered: np.ndarray, count: int) -> np.ndarray:
    """Equal masses, and geometric ones in the tails, where ranks are close and values are not."""
    last = len(ordered) - 1
    tail = np.geomspace(1, max(1, _TAIL * last), _TAIL_KNOTS).clip(max=last)
    at = np.concatenate([np.linspace(0, last, count), tail, last - tail])
    return np.unique(ordered[at.round().astype(np.int64)] + np.float32(0))  # -0 becomes 0


def _end_ranks(side: int) -> np.ndarray:
    """Ranks from either end that are too fine for a sample to find.

    They crowd at the outliers, and `side` entries in: there a template jumps to its diagonal.
    """
    steps = np.geomspace(1, side, 64).round().astype(np.int64)
    return np.unique(np.concatenate([steps - 1, side - steps, side + steps - 1]))


def _of_sorted(values: np.ndarray, knots: np.ndarray, sampling_error: float | None) -> Summary:
    below, through = values.searchsorted(knots, "left"), values.searchsorted(knots, "right")
    return from_cumulative(knots, below, through, sampling_error)


class _Grid(NamedTuple):
    knots: np.ndarray
    low: np.float32  # entries beyond these two are counted value by value,
    high: np.float32
    extremes: int  # for this many distinct values at each end


_Extremes = tuple[np.ndarray, np.ndarray]  # the smallest distinct values, and their counts


class _Tally(NamedTuple):
    counts: np.ndarray
    lowest: _Extremes
    highest: _Extremes  # negated


def _tally(grid: _Grid, block: np.ndarray, copies: int = 1) -> _Tally:
    ends = (block[block < grid.low], -block[block > grid.high])
    lowest, highest = (_smallest(grid, end, np.full(len(end), copies)) for end in ends)
    return _Tally(copies * search.count(block, grid.knots), lowest, highest)


def _merge(grid: _Grid, *tallies: _Tally) -> _Tally:
    counts, *ends = zip(*tallies, strict=True)
    joined = (map(np.concatenate, zip(*end, strict=True)) for end in ends)
    lowest, highest = (_smallest(grid, *end) for end in joined)
    return _Tally(np.sum(counts, axis=0), lowest, highest)


def _smallest(grid: _Grid, values: np.ndarray, counts: np.ndarray) -> _Extremes:
    order = np.argsort(values, kind="stable")  # which merges sorted runs in linear time
    values, counts = values[order], counts[order]
    starts = np.flatnonzero(values != np.append(np.nan, values[:-1]))
    return values[starts[: grid.extremes]], np.add.reduceat(counts, starts)[: grid.extremes].copy()


def _finish(grid: _Grid, tally: _Tally, side: int) -> Summary:
    """Add knots among the extremes, whose ranks are known without another pass."""
    cumulative = np.cumsum(tally.counts)
    total = cumulative[-1]
    parts = [(grid.knots, cumulative[:-1:2], cumulative[1::2])]
    for sign, (values, counts) in ((1, tally.lowest), (-1, tally.highest)):
        through = np.cumsum(counts)
        keep = through.searchsorted(_end_ranks(side), "right")
        keep = keep[keep < len(values)]
        below, through = through[keep] - counts[keep], through[keep]
        ranks = (below, through) if sign > 0 else (total - through, total - below)
        parts.append((sign * values[keep] + np.float32(0), *ranks))
    knots, below, through = map(np.concatenate, zip(*parts, strict=True))
    knots, first = np.unique(knots, return_index=True)
    return from_cumulative(knots, below[first], through[first])


def _whole(matrix: Matrix, _: None) -> np.ndarray:
    return matrix.block(slice(0, matrix.shape[0]), slice(0, matrix.shape[1]))


def _count_matrix(matrix: Matrix, chunks: tuple[int, int], grid: _Grid) -> _Tally:
    """Tasks merge runs of blocks and we merge theirs, so a scheduler sees few tasks at a time."""
    blocks = math.prod(
        -(-length // step) for length, step in zip(matrix.shape, chunks, strict=True)
    )
    tiles = matrices.tiles(matrix, chunks)
    runs = iter(lambda: list(islice(tiles, min(_FAN_IN, 1 + blocks // 1024))), [])
    total = _tally(grid, np.empty(0, np.float32))
    with progress.stage("counting entries", math.prod(matrix.shape)) as bar:
        for tally in workers.map_tasks(partial(_count_run, matrix, grid), runs):
            total = _merge(grid, total, tally)
            bar.advance(int(tally.counts.sum()))
    return total


def _count_run(matrix: Matrix, grid: _Grid, run: Sequence[Tile]) -> _Tally:
    tallies = (_tally(grid, matrix.block(rows, columns), copies) for rows, columns, copies in run)
    return _merge(grid, *tallies)


def _as_matrix(array: Any) -> Any:
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if array.size == 0:
        raise StreamhikError(f"the Gram matrix has shape {array.shape}; expected some entries")
    return array if array.ndim == 2 else array.reshape(-1, 1)


def _pick(block: Any, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    return entries(block)[i, j]


def _sample_array(array: Any, seed: int, count: int | None) -> np.ndarray:
    """Other Dask arrays run in their own graph, where their blocks may share work."""
    import dask

    if count is None:
        return np.sort(entries(array.compute()), axis=None)
    i, j = matrices.draw_pairs(array.shape, count, seed)
    tops, lefts = (np.cumsum((0, *sizes), dtype=i.dtype) for sizes in array.chunks)
    down, across = tops.searchsorted(i, "right") - 1, lefts.searchsorted(j, "right") - 1
    i, j, blocks = i - tops[down], j - lefts[across], array.to_delayed()
    keys = down * len(lefts) + across
    order = np.argsort(keys)
    picks = [
        dask.delayed(_pick)(blocks[down[at[0]], across[at[0]]], i[at], j[at])
        for at in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    ]
    return np.sort(np.concatenate(dask.compute(*picks)))


def _count_array(array: Any, grid: _Grid) -> _Tally:
    import dask

    leaf = dask.delayed(lambda block: _tally(grid, entries(block)))
    merge = dask.delayed(partial(_merge, grid))
    level = [leaf(block) for block in array.to_delayed().ravel()]
    while len(level) > 1:
        level = [merge(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return level[0].compute()
