"""Cuts each feature's values into intervals of equal rank, on both sides of its median.

Equal ranks alone would put the top few percent in one interval, so the outermost is cut again and
again, down to two rows.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.runtime.compiler import inlined, u64

_AT_ONCE = 1 << 16  # distinct values, each of which takes 200 bytes meanwhile
TINY = float(np.finfo(np.float32).smallest_subnormal)
_TAIL_RATIO, _TAIL_ROWS = 2**0.5, 2  # of the rows beyond neighbouring cuts; and beyond the last


class Distinct(NamedTuple):
    """The distinct values of each feature in turn, in rising order and with zero among them."""

    owners: np.ndarray  # the feature's number
    values: np.ndarray
    counts: np.ndarray  # of rows

    @classmethod
    def of(cls, sample: Block, features: np.ndarray) -> "Distinct":
        """Count each feature's distinct values, leaving out the missing ones."""
        numbers = Dictionary.of(features, np.arange(len(features))).get(sample.indices)
        absent = sample.rows - np.bincount(numbers - ABSENT, minlength=len(features) + 1)[1:]
        wanted = (numbers != ABSENT) & ~np.isnan(sample.data)
        ranks, values_of = _in_32_bits(np.append(sample.data[wanted], np.float32(0)))
        zeros = np.arange(len(features)) << 32 | ranks[-1]
        keys = np.append(numbers[wanted].astype(np.int64) << 32 | ranks[:-1], zeros)
        keys, counts = np.unique(keys, return_counts=True)
        counts[keys.searchsorted(zeros)] += absent - 1
        return cls(keys >> 32, values_of(keys & 0xFFFFFFFF).astype(float), counts).where(counts > 0)

    def where(self, kept: np.ndarray) -> "Distinct":
        return Distinct(*(array[kept] for array in self))

    def medians(self) -> np.ndarray:
        """Find the place of each feature's median. Of two, the one nearer to zero is taken."""
        starts, run = runs(self.owners)
        ends = np.cumsum(self.counts)
        middles = (ends - self.counts)[starts] + np.bincount(run, self.counts) / 2
        lower, upper = ends.searchsorted(middles), ends.searchsorted(middles, "right")
        return np.where(np.abs(self.values[upper]) < np.abs(self.values[lower]), upper, lower)


def _in_32_bits(values: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Map the values to whole numbers in the same order, and give the function that maps back."""
    if values.itemsize > 4:
        distinct, ranks = np.unique(values, return_inverse=True)
        return ranks, distinct.take

    def flipped(bits: np.ndarray) -> np.ndarray:
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    ranks = flipped((values + np.float32(0)).view(np.int32)).astype(np.int64) + 2**31
    return ranks, lambda found: flipped((found - 2**31).astype(np.int32)).view(np.float32)


class Intervals(NamedTuple):
    """The intervals of many features, one feature after another, each in rising order."""

    owners: np.ndarray
    steps: np.ndarray  # of the kernel from the base: negative below it
    edges: np.ndarray  # halfway from the interval before; a feature's first is its least value
    most: np.ndarray
    means: np.ndarray
    counts: np.ndarray

    def where(self, kept: np.ndarray) -> "Intervals":
        return Intervals(*(array[kept] for array in self))


@inlined
def last_reached(edges: np.ndarray, start: int, stop: int, value: float) -> int:
    """Find the last of these edges at or below the value, or else the first.

    Counting is vectorised. A binary search mispredicts its branches, and takes eight times as long.
    """
    at = np.int64(start)
    for k in range(u64(start + 1), u64(stop)):
        at += edges[k] <= value
    return int(at)


def rank_intervals(found: Distinct, bases: np.ndarray, levels: int) -> Intervals:
    """Cut each feature into up to `levels` steps on each side of its value at `bases`."""
    starts = runs(found.owners)[0]
    firsts = runs(starts // _AT_ONCE)[0]  # the features that start a piece
    bounds = np.append(starts, len(found.owners))
    pieces = [
        _intervals(
            Distinct(*(array[bounds[first] : bounds[last]] for array in found)),
            bases[first:last] - bounds[first],
            levels,
        )
        for first, last in pairwise([0, *firsts[1:], len(starts)])
    ]
    return Intervals(*map(np.concatenate, zip(*pieces, strict=True)))


def _intervals(found: Distinct, bases: np.ndarray, levels: int) -> Intervals:
    owners, values, counts = found
    steps = _steps(found, bases, levels)
    starts, interval = runs(owners * (2 * levels + 1) + steps)
    least = values[starts]
    most = values[np.append(starts, len(values))[1:] - 1]
    before = np.roll(most, 1)
    edges = np.clip(before / 2 + least / 2, np.nextafter(before, np.inf), least)
    # In sparse data, a value that the sample missed must not pass for an absent one.
    is_absent = (least == 0) & (most == 0) & (steps[starts] == 0)
    edges[is_absent] = 0
    edges[np.roll(is_absent, 1)] = TINY
    firsts = runs(owners[starts])[0]
    edges[firsts] = least[firsts]
    sizes = np.bincount(interval, counts)
    means = np.clip(np.bincount(interval, counts * values) / sizes, least, most)
    return Intervals(owners[starts], steps[starts], edges, most, means, sizes)


def runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts, and each key's run."""
    starts = np.diff(keys, prepend=keys[:1] - 1) != 0
    return np.flatnonzero(starts), np.cumsum(starts) - 1


def _steps(found: Distinct, bases: np.ndarray, levels: int) -> np.ndarray:
    """Give each value the step that the middle of its rank falls in."""
    counts, owner = found.counts, runs(found.owners)[1]
    base = bases[owner]
    away = np.arange(len(counts)) - base  # in distinct values
    side = np.sign(away)
    starts, run = runs(3 * owner + side)
    mass = np.bincount(run, counts)[run]
    before = np.cumsum(counts) - counts
    rank = before - before[starts][run] + counts / 2
    within = np.where(side < 0, mass - rank, rank)  # rows between the base and the value

    off_base = np.maximum(np.bincount(owner, counts * np.abs(side))[owner], 1)
    ranks = np.clip(np.rint(levels * mass / off_base), 1, levels - levels // 4)
    size = mass / ranks  # of an interval, in rows
    steps = np.floor((within + np.minimum(counts[base], size) / 2) / size + 0.5)

    beyond = np.maximum(mass - within, _TAIL_ROWS)
    span = np.log(np.maximum(size / _TAIL_ROWS, 1))
    ratio = np.maximum(span / np.maximum(levels - ranks, 1), np.log(_TAIL_RATIO))
    steps += np.floor(np.maximum(np.log(size / beyond), 0) / ratio + 1e-9)
    steps = np.clip(steps, 0, levels).astype(int)
    return side * _kept_apart(steps, away, run, levels)


def _kept_apart(steps: np.ndarray, away: np.ndarray, run: np.ndarray, levels: int) -> np.ndarray:
    """On a side with no more values than levels, each gets a step of its own, however rare."""
    distance, distinct = np.abs(away), np.bincount(run)[run]
    order = np.lexsort((distance, run))
    lead = np.clip(steps - distance, 0, np.maximum(levels - distinct, 0))
    lead[order] = np.maximum.accumulate((lead + run * levels)[order]) - (run * levels)[order]
    return np.where(distinct <= levels, lead + distance, steps)
