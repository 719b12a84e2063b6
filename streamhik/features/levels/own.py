"""Levels of each feature's own, by rank.

The interval of a feature's median, its base, adds nothing. The intervals above it are one curve,
whose levels count outwards, and those below are another. A side with a single interval is a flag,
and so is a feature that is not listed here, such as one whose only value is 1. But a
step's weight takes the nearest of all the levels.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary, WithLookup, counted
from streamhik.features.ids import (
    DROPPED,
    FLAG,
    Ids,
    Kind,
    Levelled,
    derived_ids,
    is_weight,
    kinds_of,
)
from streamhik.features.levels.coverage import Coverage
from streamhik.features.levels.ranks import TINY, Distinct, Intervals, last_reached, rank_intervals
from streamhik.features.levels.splitting import OldIntervals, split
from streamhik.runtime.compiler import compiled, inlined, u64

MAKER = 1  # of the keys
_SPANS = 1024
_TYPES = {"keys": np.int64, "levels": np.int32, "edges": float, "means": float, "shares": float}


class _Search(NamedTuple):
    offsets: np.ndarray
    edges: np.ndarray
    keys: np.ndarray
    levels: np.ndarray
    middles: np.ndarray  # between the levels' values
    guesses: np.ndarray  # the level of the least weight in each of `_SPANS` equal spans, and of 1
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
    # What only training needs, and no model stores:
    coverage: Coverage | None = None
    # (2, n): the intervals that an update added, and the old ones that they were cut from
    heirs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), int))

    unit = 1.0

    @classmethod
    def empty(cls, count: int, weights: np.ndarray | None = None) -> Self:
        """Start without features: `count` steps on each side, and further levels at `weights`."""
        columns = {name: np.empty(0, dtype) for name, dtype in _TYPES.items()}
        steps = np.arange(1, count + 1) / max(count, 1)
        values = steps if weights is None else np.union1d(steps, weights)
        ladder = values.searchsorted(steps if count else values)
        none = np.empty(0, np.int64)
        return cls(values, ladder, none, np.empty(0), np.zeros(1, np.int64), **columns)  # type: ignore[arg-type]

    def extended(self, sample: Block, known: Ids | None = None) -> Self:
        """Add intervals for the sample's new features, and for old ones that need more.

        `known` are the ids of the model that an update goes on from.
        """
        curves = curve_features(sample)
        old = self._listing_flags(curves, known) if known else self
        count, ladder = len(old.features), self.ladder
        features = np.append(old.features, np.setdiff1d(curves, old.features))
        found = Distinct.of(sample, features)
        fresh = rank_intervals(found, found.medians(), len(ladder))
        pieces, parents, edges = split(
            OldIntervals(old.owners(), old.edges, old.means, old.tops),
            found.where(slice(found.owners.searchsorted(count))),
            fresh.where(fresh.owners < count),
            len(ladder),
        )
        del found
        added = fresh.where(fresh.owners >= count)
        pieces = pieces._replace(owners=len(features) + pieces.owners)
        made = Intervals(*map(np.append, pieces, added))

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
        del side, alone, levels
        owners = np.concatenate([old.owners(), old.owners()[parents], added.owners])
        tops = np.append(old.tops, np.full(len(features) - count, -np.inf))
        np.maximum.at(tops, owners[len(edges) :], made.most)
        order = np.lexsort((np.append(edges, made.edges), owners))
        old = replace(old, edges=edges)
        for name, dtype in _TYPES.items():
            columns[name] = np.append(getattr(old, name), columns[name])[order].astype(dtype)
        totals = np.bincount(owners[order], columns["shares"])
        columns["shares"] /= np.maximum(totals, 1)[owners[order]]
        return type(self)(
            self.values,
            ladder,
            features,
            tops,
            owners[order].searchsorted(np.arange(len(features) + 1)),
            coverage=Coverage.of(fresh, features, sample),
            heirs=order.argsort()[np.array([len(edges) + np.arange(len(parents)), parents])],
            **columns,
        )

    def _listing_flags(self, features: np.ndarray, known: Ids) -> Self:
        """Those of these features that were flags get intervals for 0 and 1, which can be cut."""
        flags = np.setdiff1d(np.intersect1d(features, known.flags), self.features)
        order = known.flags.argsort()
        places = len(known.curves) + order[known.flags.searchsorted(flags, sorter=order)]
        shares = known.frequencies[places]
        columns = {
            "edges": np.tile([0, TINY], len(flags)),
            "keys": flags.repeat(2),
            "levels": np.tile(np.array([DROPPED, FLAG], np.int32), len(flags)),
            "means": np.tile([0.0, 1.0], len(flags)),
            "shares": np.column_stack([1 - shares, shares]).ravel(),
            "features": flags,
            "tops": np.ones(len(flags)),
            "offsets": len(self.edges) + 2 * np.arange(1, len(flags) + 1),
        }
        longer = {name: np.append(getattr(self, name), more) for name, more in columns.items()}
        return replace(self, **longer)  # type: ignore[arg-type]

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

    def uncovered(self, block: Block) -> np.ndarray:
        """The rows with values that the levels do not cover."""
        if not self.coverage:
            return np.empty(0, int)
        return self.coverage.uncovered(block, self.lookup[0].get(block.indices))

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
            self.levels_of_weights(np.arange(_SPANS + 1) / _SPANS),
            zeros[adds],
            zero_of,
        )
        search = _Search(*(np.require(array, requirements=["C", "W"]) for array in arrays))
        return Dictionary.of(self.features, np.arange(count)), search


def curve_features(block: Block) -> np.ndarray:
    """List the features that need a curve, since they have a value other than 1."""
    ids = counted(block.indices[block.data != 1])[0]
    return ids[kinds_of(ids) == Kind.NUMBER]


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
    """Give each value its level. `met` notes the last row that had each feature, from 1."""
    offsets, edges = search.offsets, search.edges
    end = np.int64(0)
    for i in range(len(indptr) - 1):
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            if numbers[j] == ABSENT:
                out.keys[u64(end)] = ids[j]
                out.levels[u64(end)] = FLAG
                if is_weight(ids[j]):
                    out.levels[u64(end)] = _level_of_weight(search, values[j])
                end += 1
                continue
            number = u64(numbers[j])
            met[u64(search.zero_of[number])] = i + 1
            at = last_reached(edges, offsets[number], offsets[number + u64(1)], values[j])
            end = _put(search, at, out, end)
        for k in range(len(search.zeros)):
            if met[k] != i + 1:
                end = _put(search, search.zeros[k], out, end)
        out.indptr[i + 1] = end
    return int(end)


@inlined
def _level_of_weight(search: _Search, weight: float) -> int:
    level = search.guesses[u64(min(weight, 1.0) * _SPANS if weight > 0 else 0.0)]
    while level + 1 < len(search.middles) and search.middles[u64(level + 1)] <= weight:
        level += 1
    return level


@inlined
def _put(search: _Search, interval: int, out: Levelled, end: np.int64) -> np.int64:
    out.keys[u64(end)] = search.keys[u64(interval)]
    out.levels[u64(end)] = search.levels[u64(interval)]
    return end + (search.levels[u64(interval)] != DROPPED)
