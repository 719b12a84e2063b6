"""Turns the training rows into words, and numbers the features that the sample did not have."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.cells import HEADER, Extent
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import DROPPED, FIRST_FLAG, FLAG, Cells, Ids
from streamhik.features.packing import SLACK
from streamhik.features.pipeline import Pipeline
from streamhik.files.scratch import ScratchArray
from streamhik.runtime.compiler import compiled, u64


class Encoded(NamedTuple):
    words: np.ndarray
    extent: Extent
    uncovered: np.ndarray  # the rows with values that the levels do not cover
    # The cells of new features, which so far hold only their level:
    places: np.ndarray
    keys: np.ndarray
    levels: np.ndarray


class Encoder:
    """Turns blocks into plain rows on any thread. One thread then finishes them in order."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        pipeline.prepare()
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
        others = np.empty(longest + 1, np.uint32)
        words = np.empty(len(rows.keys) + HEADER * block.rows + SLACK, np.uint32)
        listed = np.empty((3, np.count_nonzero(cells.firsts == ABSENT)), np.int64)
        used, count = _to_words(cells, rows.keys, others, words, listed)
        extent = Extent(block.rows, used - HEADER * block.rows, longest)
        return Encoded(words[:used], extent, levels.uncovered(values), *listed[:, :count])

    def finish(self, encoded: Encoded) -> np.ndarray:
        known = self._numbers.size
        numbers = self._numbers.number(encoded.keys)
        if self._numbers.size > known:
            new = np.flatnonzero(numbers >= known)
            entries = np.empty(self._numbers.size - known, int)  # one of each new key
            entries[numbers[new] - known] = new
            self._add(encoded.keys[entries], encoded.levels[entries] == FLAG)
        _complete(encoded.words, encoded.places, numbers, self._cells[:], self._counts[:])
        return encoded.words

    @property
    def sizes(self) -> tuple[int, int]:
        """How many curves and flags there are so far."""
        ids = self._pipeline.ids
        return len(ids.curves) + len(self._curves), len(ids.flags) + len(self._flags)

    def found(self) -> Ids:
        """Return the features that the plan lacked, with their counts as frequencies."""
        curves, flags = self._curves.hold(), self._flags.hold()
        counts = self._counts[:][self._numbers.get(np.append(curves, flags))]
        return Ids(curves, flags, counts.astype(np.float32), self._pipeline.ids.width)

    def _add(self, keys: np.ndarray, flagged: np.ndarray) -> None:
        curves, flags = self.sizes
        of_curves = (curves + np.cumsum(~flagged) - 1) * self._pipeline.ids.width
        of_flags = FIRST_FLAG - (flags + np.cumsum(flagged) - 1)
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
    cells: Cells, keys: np.ndarray, others: np.ndarray, words: np.ndarray, listed: np.ndarray
) -> tuple[int, int]:
    """Write each row's known curves, then its new ones, then its flags.

    Lists each new feature's place, key and level. Returns the counts of words and of those.
    """
    at = count = u64(0)
    for i in range(len(cells.indptr) - 1):
        start = cells.indptr[i]
        firsts = cells.firsts[start : cells.indptr[i + 1]]
        levels = cells.levels[start : cells.indptr[i + 1]]
        end, rest = at + u64(HEADER), u64(0)
        for j in range(len(firsts)):
            known = u64((firsts[j] != ABSENT) & (levels[j] >= 0))
            words[end], others[rest] = firsts[j] + levels[j], j
            end += known
            rest += u64(1) - known
        for flags in (False, True):
            for j in others[:rest]:
                if levels[j] == DROPPED or (levels[j] == FLAG) != flags:
                    continue
                words[end] = firsts[j]
                if firsts[j] == ABSENT:
                    words[end] = max(levels[j], 0)
                    listed[0, count] = end
                    listed[1, count] = keys[u64(start + j)]
                    listed[2, count] = levels[j]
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
