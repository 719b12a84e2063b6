"""How shards, whether threads or workers, sweep one problem on their own copies of its table.

Between two merges, several shards may correct the same error in a feature. So each steps on it as
if all that are *touching* it did the same, and a merge divides the sum of their changes by that
number. Busy features are damped more to make up for it, and rare ones need hardly any damping.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import compiled, u64, vector_add
from streamhik.solvers.spaces import Space

_ROWS = 160  # that a feature has, for it to be damped as on one shard
_CAUTION = 3  # times the rows that a feature has; with the mean count, chance overshoots
_LEAST = 0.25  # of that damping
_VECTOR = 8  # entries, whose marks make one 64-bit word
_CHUNK = 1024  # entries that stay in the fastest cache
_add4 = vector_add(4)


class Sharding(NamedTuple):
    """How shards step on each `unit` entries of a table."""

    touching: np.ndarray  # float32: how many shards change them between two merges
    damping: np.ndarray  # float32: a factor on the problem's
    unit: int

    @classmethod
    def of(cls, space: Space, shards: int, merges: int) -> "Sharding":
        """Work out the factors for so many shards, and so many merges in a pass."""
        if shards == 1 or space.counts is None:
            every = np.full(1, shards, np.float32)
            return cls(every, every, 1 << 62)
        touching = 1 - (shards - 1) * np.expm1(-_CAUTION * space.counts / (shards * merges))
        damping = np.clip(np.sqrt(space.counts / _ROWS), _LEAST * touching, shards)
        return cls(touching, damping, space.unit)

    def merge(
        self, tables: np.ndarray, copies: np.ndarray, average: np.ndarray, share: float, part: slice
    ) -> None:
        """Bring a part of the tables and their copies together, and give it a share in the mean."""
        shift = self.unit.bit_length() - 1
        changes = np.empty(_CHUNK, np.float32)
        span = part.start, part.stop
        _merge(tables, copies, average, np.float32(share), self.touching, shift, *span, changes)


class Changes(NamedTuple):
    """The vectors of a shard's copy that have changed, as they travel between workers."""

    marks: np.ndarray  # a bit for each vector of the tables
    vectors: np.ndarray

    @classmethod
    def of(cls, tables: np.ndarray, copy: np.ndarray) -> "Changes":
        before, after = tables.reshape(-1, _VECTOR), copy.reshape(-1, _VECTOR)
        changed = (before != after).view(np.uint64).ravel() != 0
        return cls(np.packbits(changed), after[changed] - before[changed])

    @classmethod
    def summed(cls, parts: Sequence["Changes"]) -> "Changes":
        marks = np.bitwise_or.reduce([part.marks for part in parts])
        changed = np.unpackbits(marks).view(bool)
        vectors = np.zeros((np.count_nonzero(changed), _VECTOR), np.float32)
        for part in parts:
            vectors[np.unpackbits(part.marks).view(bool)[changed]] += part.vectors
        return cls(marks, vectors)

    def apply(self, tables: np.ndarray, copy: np.ndarray) -> None:
        changed = np.flatnonzero(np.unpackbits(self.marks))
        copy.reshape(-1, _VECTOR)[changed] = tables.reshape(-1, _VECTOR)[changed] + self.vectors


@compiled
def _merge(
    tables: np.ndarray,
    copies: np.ndarray,
    averages: np.ndarray,
    share: np.float32,
    touching: np.ndarray,
    shift: int,
    first: int,
    last: int,
    changes: np.ndarray,
) -> None:
    for number in range(len(tables)):
        for start in range(first, last, _CHUNK):
            stop = min(start + _CHUNK, last)
            table = tables[number, start:stop]
            if len(copies):
                for j in range(len(table)):
                    changes[j] = 0
                for shard in range(len(copies)):
                    copy = copies[shard, number, start:stop]
                    for j in range(len(table)):
                        changes[j] += copy[j] - table[j]
                for j in range(0, len(table), 4):
                    factor = np.float32(1) / touching[u64(start + j) >> u64(shift)]
                    _add4(table, u64(j), changes, u64(j), factor)
                for shard in range(len(copies)):
                    copy = copies[shard, number, start:stop]
                    for j in range(len(table)):
                        copy[j] = table[j]
            average = averages[number, start:stop]
            for j in range(len(table)):
                average[j] += share * (table[j] - average[j])
