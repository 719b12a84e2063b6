"""How a summary is made: knots from sampled pairs, then integer counts that merge in any order."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamhik.calibration.gram import matrices
from streamhik.calibration.gram.lazy import entries
from streamhik.calibration.gram.matrices import Matrix, PairSampler, Tile
from streamhik.calibration.matching import search
from streamhik.calibration.matching.summary import Summary, from_cumulative
from streamhik.data.matrix import with_known_chunks
from streamhik.data.views import FloatRows, require_visible
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import Threads

if TYPE_CHECKING:
    import dask.array as da

SAMPLED_PAIRS = 1 << 23  # with the knots below, the fewest that certify a rank error of 1e-3
_SAMPLED_KNOTS = 16_385
_FAILURE_CHANCE = 1e-6
_PILOT_PAIRS = 1 << 18
_KNOTS, _TAIL_KNOTS, _TAIL = 1501, 200, 0.02
_FAN_IN = 8


def summarize_matrix(
    matrix: Matrix,
    exact: bool | None,
    pairs: int | None,
    sampler: PairSampler,
    executor: Executor,
    chunks: tuple[int, int] | None = None,
    most_pairs: int = SAMPLED_PAIRS,
) -> Summary:
    """Summarise a recipe's entries. A sample has `pairs` of them, or by default `most_pairs`."""
    if exact is None and pairs is None and matrix.pair_cost:
        exact = math.prod(matrix.shape) <= (1 + matrix.symmetric) * matrix.pair_cost * SAMPLED_PAIRS
    pairs = most_pairs if pairs is None and exact is False else pairs
    require_visible(matrix.views, executor)
    matrix = matrix.ready(executor)
    sample = partial(_sample_matrix, matrix, sampler, executor)
    count = partial(_count_matrix, matrix, chunks or matrix.chunks, executor)
    return _summary(math.prod(matrix.shape), sample, count, exact, pairs)


def summarize_array(
    array: "da.Array", exact: bool | None, pairs: int | None, seed: int, threads: Threads
) -> Summary:
    """Summarise a Dask array that has no recipe, in its own graph, where blocks may share work."""
    array = with_known_chunks(array)
    if array.size == 0:
        raise StreamhikError(f"the Gram matrix has shape {array.shape}; expected some entries")
    array = array if array.ndim == 2 else array.reshape(-1, 1)
    sample = partial(_sample_array, array, seed, threads)
    return _summary(array.size, sample, partial(_count_array, array, threads), exact, pairs)


def _summary(
    size: int,
    sample: Callable[[int | None], np.ndarray],
    count: Callable[["_Grid"], "_Tally"],
    exact: bool | None,
    pairs: int | None,
) -> Summary:
    """Summarise `size` entries, exactly or by a sample.

    `sample(n)` gives n sorted entries, or all for None. `count(grid)` tallies all entries.
    """
    if pairs is not None and (exact or not isinstance(pairs, Integral) or pairs < 1):
        raise StreamhikError(f"pairs must be a positive whole number without exact, not {pairs!r}")
    if exact is None:
        exact = pairs is None  # the blocks are made or read either way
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
    """Place knots at equal masses, and geometrically in the tails, where values lie far apart."""
    last = len(ordered) - 1
    tail = np.geomspace(1, max(1, _TAIL * last), _TAIL_KNOTS).clip(max=last)
    at = np.concatenate([np.linspace(0, last, count), tail, last - tail])
    return np.unique(ordered[at.round().astype(np.int64)] + np.float32(0))  # -0 becomes 0


def _end_ranks(side: int) -> np.ndarray:
    """Return ranks from either end that are too fine for a sample to find.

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


def _sample_matrix(
    matrix: Matrix, sampler: PairSampler, executor: Executor, count: int | None
) -> np.ndarray:
    if count is not None:
        return sampler.sample(matrix, count, executor)
    (whole,) = executor.map(
        partial(matrix.block, slice(0, matrix.shape[0])), [slice(0, matrix.shape[1])]
    )
    return np.sort(whole, axis=None)


def _count_matrix(
    matrix: Matrix, chunks: tuple[int, int], executor: Executor, grid: _Grid
) -> _Tally:
    """Tally all entries. Each task merges a run of blocks, so that a scheduler sees few tasks."""
    blocks = math.prod(
        -(-length // step) for length, step in zip(matrix.shape, chunks, strict=True)
    )
    tiles = matrices.tiles(matrix, chunks)
    runs = iter(lambda: list(islice(tiles, min(_FAN_IN, 1 + blocks // 1024))), [])
    total = _tally(grid, np.empty(0, np.float32))
    with progress.stage("counting entries", math.prod(matrix.shape)) as bar:
        for tally in executor.map(partial(_count_run, matrix, grid), runs):
            total = _merge(grid, total, tally)
            bar.advance(int(tally.counts.sum()))
    return total


def _count_run(matrix: Matrix, grid: _Grid, run: Sequence[Tile]) -> _Tally:
    tallies = (_tally(grid, matrix.block(rows, columns), copies) for rows, columns, copies in run)
    return _merge(grid, *tallies)


def _pick(block: FloatRows, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    return entries(block)[i, j]


def _delayed_blocks(array: "da.Array") -> np.ndarray:
    """Do what `to_delayed` does, which arrays lack under query planning."""
    from dask.core import flatten
    from dask.delayed import Delayed

    graph, blocks = array.__dask_graph__(), np.empty(array.numblocks, object)
    layer = array.name if hasattr(graph, "layers") else None
    for key in flatten(array.__dask_keys__()):
        blocks[key[1:]] = Delayed(key, graph, layer=layer)
    return blocks


def _sample_array(array: "da.Array", seed: int, threads: Threads, count: int | None) -> np.ndarray:
    import dask

    if count is None:
        return np.sort(entries(array.compute(num_workers=threads.count)), axis=None)
    i, j = matrices.draw_pairs(array.shape, count, seed)
    tops, lefts = (np.cumsum((0, *sizes), dtype=i.dtype) for sizes in array.chunks)
    down, across = tops.searchsorted(i, "right") - 1, lefts.searchsorted(j, "right") - 1
    i, j, blocks = i - tops[down], j - lefts[across], _delayed_blocks(array)
    keys = down * len(lefts) + across
    order = np.argsort(keys)
    picks = [
        dask.delayed(_pick)(blocks[down[at[0]], across[at[0]]], i[at], j[at])
        for at in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    ]
    return np.sort(np.concatenate(dask.compute(*picks, num_workers=threads.count)))


def _count_array(array: "da.Array", threads: Threads, grid: _Grid) -> _Tally:
    import dask

    leaf = dask.delayed(lambda block: _tally(grid, entries(block)))
    merge = dask.delayed(partial(_merge, grid))
    level = [leaf(block) for block in _delayed_blocks(array).ravel()]
    while len(level) > 1:
        level = [merge(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return level[0].compute(num_workers=threads.count)
