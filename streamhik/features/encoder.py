"""Turns the training rows into words, and numbers the features that the sample did not have."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.cells import HEADER, Extent
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import DROPPED, FIRST_FLAG, FLAG, Cells, Ids
from streamhik.features.pipeline import Pipeline
from streamhik.files.scratch import ScratchArray
from streamhik.runtime.compiler import compiled, u64

_TIERS = 16
_LONGEST_SORTED = 1 << 16  # since each tier needs room for a whole row


class Encoded(NamedTuple):
    words: np.ndarray
    extent: Extent
    misfits: np.ndarray  # the rows with a value that the levels do not cover
    # The cells of new features, which so far hold only their level:
    places: np.ndarray
    keys: np.ndarray
    flagged: np.ndarray


class Encoder:
    """Any thread may call it. One thread finishes the blocks in order, whatever their cuts."""

    def __init__(self, pipeline: Pipeline, sort: bool) -> None:
        """With `sort` a row's cells rise, so that it walks the table from front to back."""
        self._pipeline, self._sort = pipeline, sort
        pipeline.prepare()
        # A tier is a run of rising ids. Ids rise within a row of data too, so one stable
        # partition by tier sorts its cells.
        self._tiers = np.zeros(len(pipeline.ids.curves), np.uint8)
        for start in np.flatnonzero(np.diff(pipeline.ids.curves) < 0)[: _TIERS - 1]:
            self._tiers[start + 1 :] += 1
        self._numbers = Dictionary()  # of the new features
        self._cells = ScratchArray(np.uint32)
        self._counts = ScratchArray(np.uint32)
        self._curves = ScratchArray(np.int64)
        self._flags = ScratchArray(np.int64)

    def __call__(self, block: Block) -> Encoded:
        values = self._pipeline.values(block)
        levels = self._pipeline.levels
        rows = levels(values)
        cells = self._pipeline.ids(rows)
        longest = int(np.diff(rows.indptr).max(initial=0))
        by_tier = np.empty((_TIERS, min(longest, _LONGEST_SORTED) * self._sort), np.uint32)
        words = np.empty(len(rows.keys) + HEADER * block.rows, np.uint32)
        listed = np.empty((np.count_nonzero(cells.firsts == ABSENT), 2), np.int64)
        cursors = np.empty(_TIERS, np.uint64)
        used, count = _to_words(cells, self._tiers, cursors, by_tier, words, listed)
        entries, places = listed[:count].T
        return Encoded(
            words[:used],
            Extent(block.rows, used - HEADER * block.rows, longest),
            np.unique(values.indptr.searchsorted(levels.misfits(values), "right") - 1),
            places,
            rows.keys[entries],
            rows.levels[entries] == FLAG,
        )

    def finish(self, encoded: Encoded) -> np.ndarray:
        keys = encoded.keys
        numbers = self._numbers.get(keys)
        if len(new := np.flatnonzero(numbers == ABSENT)):
            firsts = new[np.sort(np.unique(keys[new], return_index=True)[1])]
            self._number(keys[firsts], encoded.flagged[firsts])
            numbers[new] = self._numbers.get(keys[new])
        _complete(encoded.words, encoded.places.copy(), numbers, self._cells[:], self._counts[:])
        return encoded.words

    @property
    def sizes(self) -> tuple[int, int]:
        """How many curves and flags there are so far."""
        ids = self._pipeline.ids
        return len(ids.curves) + len(self._curves), len(ids.flags) + len(self._flags)

    def found(self) -> Ids:
        """The new features. Their frequencies are counts."""
        curves, flags = self._curves.hold(), self._flags.hold()
        counts = self._counts[:][self._numbers.get(np.append(curves, flags))]
        return Ids(curves, flags, counts.astype(np.float32), self._pipeline.ids.width)

    def _number(self, keys: np.ndarray, flagged: np.ndarray) -> None:
        curves, flags = self.sizes
        of_curves = (curves + np.cumsum(~flagged) - 1) * self._pipeline.ids.width
        of_flags = FIRST_FLAG - (flags + np.cumsum(flagged) - 1)
        self._numbers.add(keys, len(self._cells) + np.arange(len(keys)))
        self._cells.append(np.where(flagged, of_flags, of_curves).astype(np.uint32))
        self._counts.append(np.zeros(len(keys), np.uint32))
        self._curves.append(keys[~flagged])
        self._flags.append(keys[flagged])


def renumber(words: np.ndarray, cells: np.ndarray, own: Ids) -> None:
    """Give rows that were encoded with `own` ids the first `cells` of its keys in another table."""
    curves, flags = np.split(cells.view(np.uint32), [len(own.curves)])
    _renumber(words, curves, flags, own.width)


@compiled
def _to_words(
    cells: Cells,
    tiers: np.ndarray,
    cursors: np.ndarray,
    by_tier: np.ndarray,
    words: np.ndarray,
    listed: np.ndarray,
) -> tuple[int, int]:
    """Write each row's known curves, then its new ones, then its flags.

    Lists each new feature's entry and word. Returns how many words and new entries there are.
    """
    indptr, firsts, levels = cells.indptr, cells.firsts, cells.levels
    at = count = u64(0)
    for i in range(len(indptr) - 1):
        start = u64(indptr[i])
        stop = u64(indptr[i + 1])
        end = at + u64(HEADER)
        if stop - start <= u64(by_tier.shape[1]):
            for tier in range(len(cursors)):
                cursors[tier] = 0
            for j in range(start, stop):
                if (firsts[j] != ABSENT) & (levels[j] >= 0):
                    own = tiers[np.uint32(firsts[j]) >> u64(cells.shift)]
                    by_tier[own, cursors[own]] = firsts[j] + levels[j]
                    cursors[own] += u64(1)
            for tier in range(len(cursors)):
                sorted_cells = by_tier[tier, : cursors[tier]]
                out = words[end : end + cursors[tier]]
                for k in range(len(sorted_cells)):
                    out[k] = sorted_cells[k]
                end += cursors[tier]
        else:
            for j in range(start, stop):
                words[end] = firsts[j] + levels[j]
                end += u64((firsts[j] != ABSENT) & (levels[j] >= 0))
        for flags in (False, True):
            if end - at - u64(HEADER) == stop - start:
                break
            for j in range(start, stop):
                if (levels[j] == FLAG) if flags else (firsts[j] == ABSENT) & (levels[j] > DROPPED):
                    words[end] = firsts[j]
                    if firsts[j] == ABSENT:
                        words[end] = max(levels[j], 0)
                        listed[count, 0] = j
                        listed[count, 1] = end
                        count += u64(1)
                    end += u64(1)
        words[at] = end - at - u64(HEADER)
        at = end
    return int(at), int(count)


@compiled
def _complete(
    words: np.ndarray,
    places: np.ndarray,
    numbers: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
) -> None:
    for j in range(len(places)):
        words[u64(places[j])] += cells[u64(numbers[j])]
        counts[u64(numbers[j])] += 1


@compiled
def _renumber(words: np.ndarray, curves: np.ndarray, flags: np.ndarray, width: int) -> None:
    at = 0
    while at < len(words):
        end = at + HEADER + words[at]
        for j in range(at + HEADER, end):
            cell = np.int64(words[j])
            flag = 2**32 + FIRST_FLAG - cell
            words[j] = flags[flag] if flag < len(flags) else curves[cell // width] + cell % width
        at = end
