"""The values that the sample's levels cover. Rows with others show that these may be wrong."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.words.ids import is_numbered
from streamhik.features.dictionary import ABSENT
from streamhik.features.levels.ranks import Intervals, last_reached
from streamhik.features.levels.shared import COMMON, FAR
from streamhik.runtime.compiler import compiled, u64

_NARROW = 1 << 11  # features; of more, a sample cannot show each one's range


class Coverage(NamedTuple):
    """Each feature's intervals in the sample. One more feature stands for all unlisted ones."""

    offsets: np.ndarray  # where each feature's intervals start
    edges: np.ndarray
    lows: np.ndarray  # the least value that each interval covers
    highs: np.ndarray
    needed: np.ndarray  # for each feature, whether 0 is not covered, so that every row must have it

    @classmethod
    def of(cls, found: Intervals, features: np.ndarray, sample: Block) -> "Coverage":
        """Find what each interval covers. A common value of a discrete feature covers only itself.

        A value past the sample's is covered if it is near, and the outer interval holds few rows.
        """
        count = len(features)
        if count > _NARROW or not sample.rows:
            ends = FAR * float(sample.data.min(initial=0)), FAR * float(sample.data.max(initial=0))
            arrays = (np.full(count + 1, each) for each in (0.0, *ends, False))
            return cls(np.arange(count + 2), *arrays)
        owners, common = found.owners, found.counts > COMMON
        offsets = owners.searchsorted(np.arange(count + 1))
        first, last = offsets[:-1], offsets[1:] - 1
        lows, highs = np.full(len(owners), -np.inf), np.full(len(owners), np.inf)
        reach = FAR * (found.most[last] - found.edges[first])
        lows[first] = found.edges[first] - reach * ~common[first]
        highs[last] = found.most[last] + reach * ~common[last]
        is_discrete = np.bincount(owners, found.means != found.most, count) == 0
        exact = common & is_discrete[owners]
        lows[exact] = highs[exact] = found.most[exact]
        zeros = first + np.maximum(np.bincount(owners, found.edges <= 0, count).astype(int) - 1, 0)
        needed = ((lows[zeros] > 0) | (highs[zeros] < 0)) & is_numbered(features)
        # A rare 0 just below a column of counts is not worth another read.
        away = np.maximum(found.edges[first], -found.most[last])
        needed &= is_discrete | (away > found.most[last] - found.edges[first])
        ours = offsets, found.edges, lows, highs, needed
        return cls(*map(np.append, ours, (len(owners) + 1, 0.0, 1.0, 1.0, False)))

    def uncovered(self, block: Block, numbers: np.ndarray) -> np.ndarray:
        """Find the rows with an uncovered value. `numbers` gives each entry's feature here."""
        marks = np.zeros(block.rows, bool)
        own = Coverage(*(np.require(array, requirements="W") for array in self))
        _mark(own, block.indptr, numbers, is_numbered(block.indices), block.data, marks)
        return np.flatnonzero(marks)


@compiled
def _mark(
    coverage: Coverage,
    indptr: np.ndarray,
    numbers: np.ndarray,
    checked: np.ndarray,
    values: np.ndarray,
    marks: np.ndarray,
) -> None:
    offsets, needed = coverage.offsets, coverage.needed
    total = 0
    for each in needed:
        total += each
    for i in range(len(marks)):
        lacking = total
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            if checked[j]:
                number = len(needed) - 1 if numbers[j] == ABSENT else numbers[j]
                at = last_reached(coverage.edges, offsets[number], offsets[number + 1], values[j])
                marks[i] |= (values[j] < coverage.lows[at]) | (values[j] > coverage.highs[at])
                lacking -= needed[number]
        marks[i] |= lacking > 0
