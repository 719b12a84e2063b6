"""Levels of each feature's own, by rank.

The interval of a feature's median, its base, adds nothing. The intervals above it are one curve,
whose levels count outwards, and those below are another. A side with a single interval is a flag,
and so is a feature that is not listed here, such as one whose only value is 1. But a
step's weight takes the nearest of all the levels.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.words.ids import FIRST_HASHED
from streamhik.features.dictionary import ABSENT, Dictionary, WithLookup
from streamhik.features.ids import DROPPED, FLAG, Kind, Levelled, derived_ids, is_weight, kinds_of
from streamhik.features.levels.ranks import Distinct, Intervals, rank_intervals, runs
from streamhik.features.levels.shared import FAR, NOTABLE
from streamhik.runtime.compiler import compiled, inlined, u64

MAKER = 1  # of the keys
_NARROW = 1 << 11  # features; of more, a sample cannot show each one's range
_TYPES = {"keys": np.int64, "levels": np.int32, "edges": float, "means": float, "shares": float}


class _Search(NamedTuple):
    offsets: np.ndarray
    edges: np.ndarray
    keys: np.ndarray
    levels: np.ndarray
    middles: np.ndarray  # between the levels' values
    zeros: np.ndarray  # the intervals of 0 that add something, so that an absent value has a cell
    zero_of: np.ndarray  # for each feature, its place in `zeros`, or else one past their end


@dataclass(frozen=True, eq=False)
class OwnLevels(WithLookup):
    values: np.ndarray  # float64: what the kernel sees of each level
    ladder: np.ndarray  # int64: the levels of a side's steps
    features: np.ndarray  # int64
    tops: np.ndarray  # the largest value that each feature's intervals were made for
    offsets: np.ndarray  # int64: where each feature's intervals start
    # One for each interval:
    edges: np.ndarray  # where it starts; a feature's first interval has all lower values too
    keys: np.ndarray
    levels: np.ndarray
    means: np.ndarray  # of its training values
    shares: np.ndarray  # of the training rows
    # (features + 1, 2): the values that the levels cover. The last is for unlisted features.
    covered: np.ndarray = field(default_factory=lambda: np.array([[-np.inf, np.inf]]))

    unit = 1.0

    @classmethod
    def empty(cls, count: int, weights: np.ndarray | None = None) -> Self:
        """With `count` steps on each side, further levels at `weights`, and no features yet."""
        columns = {name: np.empty(0, dtype) for name, dtype in _TYPES.items()}
        steps = np.arange(1, count + 1) / max(count, 1)
        values = steps if weights is None else np.union1d(steps, weights)
        ladder = values.searchsorted(steps if count else values)
        none = np.empty(0, np.int64)
        return cls(values, ladder, none, np.empty(0), np.zeros(1, np.int64), **columns)  # type: ignore[arg-type]

    def extended(self, sample: Block, settled: np.ndarray) -> Self:
        """With intervals for the sample's new features, and for values past an old one's range.

        The `settled` features stay flags.
        """
        fresh = np.setdiff1d(curve_features(sample), np.append(self.features, settled))
        found = Distinct.of(sample, np.append(self.features, fresh))
        new = found.where(found.owners >= len(self.features))
        ladder = self.ladder
        added = rank_intervals(new, new.medians(), len(ladder))
        beyond = self._beyond(found.where(found.owners < len(self.features)), len(ladder))
        made = Intervals(*map(np.append, beyond, added)) if len(beyond.owners) else added
        del found, new

        side = 2 * made.owners + (made.steps > 0)
        alone = np.bincount(side, made.steps != 0)[side] == 1
        levels = np.where(alone, FLAG, ladder[np.abs(made.steps) - 1])
        columns = {
            "edges": made.edges,
            "keys": derived_ids(MAKER, len(self.edges) << 26 | side),
            "levels": np.where(made.steps == 0, DROPPED, levels),
            "means": made.means,
            "shares": made.counts / max(sample.rows, 1),
        }
        owners = np.append(self.owners(), made.owners)
        order = np.lexsort((np.append(np.zeros(len(self.edges)), np.sign(made.steps)), owners))
        del side, alone, levels
        for name, dtype in _TYPES.items():
            columns[name] = np.append(getattr(self, name), columns[name])[order].astype(dtype)
        count = len(self.features) + len(fresh)
        totals = np.bincount(owners[order], columns["shares"])
        columns["shares"] /= np.maximum(totals, 1)[owners[order]]
        tops = np.append(self.tops, np.full(len(fresh), -np.inf))
        np.maximum.at(tops, made.owners, made.most)
        unchecked = np.tile([-np.inf, np.inf], (len(self.features), 1))
        return type(self)(
            self.values,
            ladder,
            np.append(self.features, fresh),
            tops,
            owners[order].searchsorted(np.arange(count + 1)),
            covered=np.vstack([unchecked, _covered(added, sample)]),
            **columns,
        )

    def _beyond(self, found: Distinct, levels: int) -> Intervals:
        """Intervals past each feature's range, where enough rows lie. The range is their base."""
        bottoms = self.edges[self.offsets[:-1]]
        side = (found.values > self.tops[found.owners]).astype(int)
        side -= found.values < bottoms[found.owners]
        group = 3 * found.owners + side + 1
        outside = found.where((side != 0) & (np.bincount(group, found.counts)[group] >= NOTABLE))
        owners = np.unique(outside.owners)
        ranges = Distinct(owners, self.tops[owners], np.full(len(owners), found.counts.sum()))
        joined = Distinct(*map(np.append, ranges, outside))
        order = np.lexsort((joined.values, joined.owners))
        made = rank_intervals(joined.where(order), np.flatnonzero(order < len(owners)), levels)
        return Intervals(*(array[made.steps != 0] for array in made))

    def heirs(self, earlier: "OwnLevels") -> tuple[np.ndarray, np.ndarray]:
        """The intervals past the earlier levels' ranges, and the outer one that had those."""
        owners = self.owners()
        old = np.flatnonzero(owners < len(earlier.features))
        starts = earlier.offsets[owners[old]]
        above = self.means[old] > earlier.tops[owners[old]]
        outer = np.where(above, earlier.offsets[owners[old] + 1] - 1, starts)
        new = ~np.isin(self.keys[old], earlier.keys) & (self.levels[old] != DROPPED)
        return old[new], outer[new]

    def __call__(self, block: Block) -> Levelled:
        numbers, search = self.lookup
        room = len(block.data) + block.rows * len(search.zeros)
        rows = Levelled(
            np.zeros(block.rows + 1, np.int64), np.empty(room, np.int64), np.empty(room, np.int32)
        )
        met = np.zeros(len(search.zeros) + 1, np.int64)
        found = numbers.get(block.indices)
        used = _assign(search, block.indptr, block.indices, found, block.data, met, rows)
        return Levelled(rows.indptr, rows.keys[:used], rows.levels[:used])

    def misfits(self, block: Block) -> np.ndarray:
        """The places of the values that the levels do not cover."""
        # Hashed values and most of the steps' features have no range to leave.
        entries = np.flatnonzero((block.indices >= 0) & (block.indices < FIRST_HASHED))
        numbers, values = self.lookup[0].get(block.indices[entries]), block.data[entries]
        low, high = self.covered.T
        return entries[(values < low[numbers]) | (values > high[numbers])]

    @property
    def middles(self) -> np.ndarray:
        """The least weight that takes each level."""
        roots = np.sqrt(np.abs(self.values))
        return np.append(0, np.square(roots[1:] + roots[:-1]) / 4)

    def levels_of_weights(self, weights: np.ndarray) -> np.ndarray:
        return self.middles[1:].searchsorted(weights, "right").astype(np.int32)

    def owners(self) -> np.ndarray:
        """Each interval's feature, by its place in `features`."""
        return np.repeat(np.arange(len(self.features)), np.diff(self.offsets))

    def check(self, count: int) -> None:
        if self.offsets.shape != (self.features.size + 1,) or self.offsets.dtype != np.int64:
            raise ValueError("the offsets have the wrong shape")
        if not 0 <= self.ladder.min() <= self.ladder.max() < count:
            raise ValueError("a level is out of range")
        if self.tops.shape != self.features.shape:
            raise ValueError("the tops have the wrong shape")
        if self.offsets[0] != 0 or not (np.diff(self.offsets) > 0).all():
            raise ValueError("the offsets do not rise")
        for name, dtype in _TYPES.items():
            if (getattr(self, name).dtype, getattr(self, name).shape) != (dtype, self.offsets[-1:]):
                raise ValueError(f"the intervals' {name} have the wrong shape")
        if ((self.levels < FLAG) | (self.levels >= count)).any():
            raise ValueError("a level is out of range")
        if len(np.setdiff1d(self.features, [ABSENT])) < len(self.features):
            raise ValueError("a feature id is repeated")

    @cached_property
    def lookup(self) -> tuple[Dictionary, _Search]:
        owners, count = self.owners(), len(self.features)
        reached = np.bincount(owners, self.edges <= 0, count).astype(np.int64)
        zeros = self.offsets[:-1] + np.maximum(reached - 1, 0)
        adds = self.levels[zeros] != DROPPED
        zero_of = np.where(adds, np.cumsum(adds) - 1, adds.sum())
        arrays = (
            self.offsets,
            self.edges,
            self.keys,
            self.levels,
            self.middles,
            zeros[adds],
            zero_of,
        )
        search = _Search(*(np.require(array, requirements=["C", "W"]) for array in arrays))
        return Dictionary.of(self.features, np.arange(count)), search


def curve_features(block: Block) -> np.ndarray:
    """Those with another value than 1."""
    return np.unique(block.indices[(block.data != 1) & (kinds_of(block.indices) == Kind.NUMBER)])


def _covered(found: Intervals, sample: Block) -> np.ndarray:
    """A value past the sample's is covered if it is near, and the outer interval holds few rows."""
    first = runs(found.owners)[0]
    last = np.flatnonzero(np.diff(found.owners, append=-1))
    if len(first) > _NARROW:
        ends = sample.data.min(initial=0), sample.data.max(initial=0)
        return np.tile(FAR * np.array(ends, float), (len(first) + 1, 1))
    least, most = found.edges[first], found.most[last]
    reach = FAR * (most - least)
    low = least - reach * (found.counts[first] <= 2 * NOTABLE)
    high = most + reach * (found.counts[last] <= 2 * NOTABLE)
    return np.vstack([np.column_stack([low, high]), [1, 1]])


@compiled
def _assign(
    search: _Search,
    indptr: np.ndarray,
    ids: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    met: np.ndarray,
    out: Levelled,
) -> int:
    """`met` has, for each of the zeros, the last row that had a value in its place, from 1."""
    offsets, edges = search.offsets, search.edges
    levels = len(search.middles)
    end = np.int64(0)
    for i in range(len(indptr) - 1):
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            if numbers[j] == ABSENT:
                out.keys[u64(end)] = ids[j]
                out.levels[u64(end)] = FLAG
                if is_weight(ids[j]):
                    out.levels[u64(end)] = _last_reached(search.middles, 0, levels, values[j])
                end += 1
                continue
            number = u64(numbers[j])
            met[u64(search.zero_of[number])] = i + 1
            at = _last_reached(edges, offsets[number], offsets[number + u64(1)], values[j])
            end = _put(search, at, out, end)
        for k in range(len(search.zeros)):
            if met[k] != i + 1:
                end = _put(search, search.zeros[k], out, end)
        out.indptr[i + 1] = end
    return int(end)


@inlined
def _last_reached(edges: np.ndarray, start: int, stop: int, value: float) -> int:
    """The last of these edges at or below the value, or else the first.

    Counting is vectorised. A binary search mispredicts its branches, and takes eight times as long.
    """
    at = np.int64(start)
    for k in range(u64(start + 1), u64(stop)):
        at += edges[k] <= value
    return int(at)


@inlined
def _put(search: _Search, interval: int, out: Levelled, end: np.int64) -> np.int64:
    out.keys[u64(end)] = search.keys[u64(interval)]
    out.levels[u64(end)] = search.levels[u64(interval)]
    return end + (search.levels[u64(interval)] != DROPPED)
