"""Levels of each feature's own: a value's level is its rank among that feature's non-zeros."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamhik.features.dictionary import ABSENT
from streamhik.features.levels.shared import DROPPED
from streamhik.runtime.compiler import compiled, u64

BIN_BYTES = 96  # while summaries merge
_ALL_BINS, _FEWEST_BINS, _MOST_BINS = 1 << 22, 16, 1024
_LOW, _ZERO = 2**32 - 1, 2**31  # a key's bits of the value, and those of the value 0
_FLOAT32 = np.finfo(np.float32)


class RankSummary(NamedTuple):
    """Counts of each feature's values, which lose their lowest bits until few enough are left.

    That depends only on which values there are, so summaries merge exactly, in any order.
    """

    keys: np.ndarray  # rising: the feature's number, then the value's place among floats
    counts: np.ndarray
    dropped: np.ndarray  # bits, for each feature

    @classmethod
    def of(cls, numbers: np.ndarray, values: np.ndarray) -> "RankSummary":
        bits = values.view(np.int32).astype(np.int64)
        keys = numbers.astype(np.int64) << 32 | np.where(bits < 0, ~bits, bits + _ZERO)
        return cls(*np.unique(keys, return_counts=True), np.zeros(0, np.int8))

    @classmethod
    def merged(cls, parts: Iterable["RankSummary"], features: int, bins: int) -> "RankSummary":
        """Parts wait until they are as large as the whole, so that the time stays linear."""
        waiting = [cls(np.empty(0, np.int64), np.empty(0, np.int64), np.zeros(features, np.int8))]
        size = 0
        for part in parts:
            waiting.append(part)
            if (size := size + len(part.keys)) > max(len(waiting[0].keys), features):
                waiting, size = [_joined(waiting, bins)], 0
        return _joined(waiting, bins)


class Ranks(NamedTuple):
    """Each feature has a run of intervals, in the order of the table's rows."""

    offsets: np.ndarray  # int64, from 0
    edges: np.ndarray  # float32: where an interval starts
    levels: np.ndarray  # uint8
    values: np.ndarray  # float32: the mean of its training values
    shares: np.ndarray  # float32: of the feature's non-zeros

    @classmethod
    def of(cls, summary: RankSummary, below: int, above: int) -> "Ranks":
        """Negative values get the first `below` levels, and positive ones `above` more."""
        keys, counts, dropped = summary
        features, positive = keys >> 32, keys & _ZERO > 0
        low = _value_of(keys)
        high = _value_of(keys | (1 << dropped[features].astype(np.int64)) - 1)

        sides, side = _runs(keys >> 31)
        before = np.cumsum(counts) - counts
        rank = (before - before[sides][side] + counts / 2) / np.bincount(side, counts)[side]
        levels = np.where(positive, below + rank * above, rank * below).astype(np.int64)
        edges = np.where(positive, _FLOAT32.smallest_subnormal, _FLOAT32.min).astype(np.float32)
        inner = np.flatnonzero(side[1:] == side[:-1]) + 1
        middles = ((high[inner - 1] + low[inner]) / 2).astype(np.float32)
        edges[inner] = np.where(middles > high[inner - 1], middles, low[inner])

        # A sign without levels is left out, as it is where all features share theirs.
        counts = counts * np.where(positive, above > 0, below > 0)
        firsts, interval = _runs(side << 9 | levels)
        sizes, sums = (np.bincount(interval, w) for w in (counts, counts * (low + high) / 2))
        firsts, sums, sizes = firsts[sizes > 0], sums[sizes > 0], sizes[sizes > 0]
        owners = features[firsts]
        return cls(
            owners.searchsorted(np.arange(len(dropped) + 1)),
            edges[firsts],
            levels[firsts].astype(np.uint8),
            (sums / sizes).astype(np.float32),
            (sizes / np.bincount(owners, sizes)[owners]).astype(np.float32),
        )

    @classmethod
    def joined(cls, parts: Sequence["Ranks"]) -> "Ranks":
        lengths = [np.zeros(1, int), *(np.diff(part.offsets) for part in parts)]
        rest = (np.concatenate(arrays) for arrays in zip(*(p[1:] for p in parts), strict=True))
        return cls(np.cumsum(np.concatenate(lengths)), *rest)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def owners(self) -> np.ndarray:
        """Each interval's row of the table."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def assign(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        levels = np.empty(len(rows), np.int32)
        _assign(self, rows, values, levels)
        return levels


def bins_for(features: int, levels: int) -> int:
    """Of each feature's summary."""
    return max(min(_ALL_BINS // max(features, 1), _MOST_BINS), 2 * levels, _FEWEST_BINS)


def _joined(parts: list[RankSummary], bins: int) -> RankSummary:
    keys, counts = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    dropped = reduce(np.maximum, (p.dropped for p in parts if len(p.dropped)), parts[0].dropped)
    keys &= -1 << dropped[keys >> 32].astype(np.int64)
    order = np.argsort(keys, kind="stable")  # which merges sorted runs in linear time
    keys, counts = keys[order], counts[order]
    while len(keys):
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        keys, counts = keys[firsts], np.add.reduceat(counts, firsts)
        crowded = np.bincount(keys >> 32, minlength=len(dropped)) > bins
        if not crowded.any():
            break
        dropped = dropped + crowded
        keys &= -1 << dropped[keys >> 32].astype(np.int64)
    return RankSummary(keys, counts, dropped.astype(np.int8))


def _value_of(keys: np.ndarray) -> np.ndarray:
    places = keys & _LOW
    bits = np.where(places < _ZERO, ~places, places - _ZERO).astype(np.int32)
    return np.nan_to_num(bits.view(np.float32)).astype(float)


def _runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts, and each key's run."""
    starts = np.diff(keys, prepend=-1) != 0
    return np.flatnonzero(starts), np.cumsum(starts) - 1


@compiled
def _assign(ranks: Ranks, rows: np.ndarray, values: np.ndarray, levels: np.ndarray) -> None:
    offsets, edges = ranks.offsets, ranks.edges
    for j in range(len(rows)):
        levels[j], row, value = DROPPED, np.uint32(rows[j]), values[j]
        if rows[j] == ABSENT or value == 0:
            continue
        at, count = offsets[row], offsets[row + 1] - offsets[row]
        while count > 1:
            half = count >> 1
            at, count = at + half * (edges[u64(at + half)] <= value), count - half
        if count and (ranks.values[u64(at)] > 0) == (value > 0):
            levels[j] = ranks.levels[u64(at)]
