"""Turns each non-zero into a cell: its index in the table T, `row * width + level`."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.svm.encoding.dictionary import ABSENT, Dictionary, find
from streamhik.svm.encoding.levels import DROPPED, Levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.machine import compiled, u64
from streamhik.svm.streaming.rows import HEADER, LENGTH

MAX_CELLS = 2**32 - 64
_TIERS = 32
_building = threading.Lock()  # or each thread would build a dictionary of its own


@dataclass(frozen=True)
class Encoder:
    features: np.ndarray  # int64: the id of each row of T
    levels: Levels
    scaling: Scaling

    def __call__(self, block: Block, stride: int = 0, sort: bool = True) -> np.ndarray:
        """The block's rows as words. Unseen features and dropped values are left out.

        `stride` is the length of a row of T, if it is not padded to the levels' width.
        With `sort` the cells of each row rise, so that a sweep walks T from front to back.
        """
        block = self.scaling(block)
        with _building:
            slots = self._rows.slots
        longest = int(np.diff(block.indptr).max(initial=0))
        words = np.empty(len(block.data) + HEADER * block.rows, np.uint32)
        used = _encode(
            *block[:3],
            slots,
            self.levels.edges.copy(),  # writable, even in a model that came from another process
            self.levels.of_interval.copy(),
            stride or self.levels.width,
            sort,
            np.empty((2, longest), np.uint32),
            np.empty(_TIERS, np.uint64),
            words,
        )
        return words[:used]

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Each id's row of T, or ABSENT."""
        found = self._rows.get(ids)
        return np.where(found == ABSENT, ABSENT, found // _TIERS)

    @cached_property
    def _rows(self) -> Dictionary:
        # A tier is a run of rising ids. Ids rise within a row of data too, so one stable
        # partition by tier sorts its cells.
        tiers = np.cumsum(np.diff(self.features, prepend=0) < 0)
        places = np.arange(len(self.features)) * _TIERS + np.minimum(tiers, _TIERS - 1)
        return Dictionary.of(self.features, places)

    def release(self) -> None:
        """Free the dictionary until it is needed again."""
        vars(self).pop("_rows", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows"}


def by_frequency(counts: np.ndarray) -> np.ndarray:
    """A stable order in tiers of falling frequency, which packs the busy rows of T together."""
    tiers = np.log2(counts.max(initial=1) / counts).astype(np.uint8) // 2
    return np.argsort(tiers, kind="stable")


@compiled
def _encode(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,
    edges: np.ndarray,
    of_interval: np.ndarray,
    width: int,
    sort: bool,
    work: np.ndarray,
    cursors: np.ndarray,
    words: np.ndarray,
) -> int:
    cells, tiers = work[0], work[1]
    at = 0
    for i in range(len(indptr) - 1):
        start = indptr[i]
        values = data[start : indptr[i + 1]]
        # An edge at a time, since that loop is vectorised and a search for each value is not.
        for j in range(len(values)):
            cells[j] = 0
        for edge in edges:
            for j in range(len(values)):
                cells[j] += np.uint32(values[j] >= edge)
        kept = u64(0)
        for j in range(len(values)):
            place = slots[find(slots, indices, start + j), 1]
            level = of_interval[cells[j]]
            cells[kept] = u64(place) // u64(_TIERS) * u64(width) + u64(level)
            tiers[kept] = u64(place) % u64(_TIERS)
            kept += u64((place != ABSENT) & (level != DROPPED))
        words[at + LENGTH] = kept
        at += HEADER
        if sort:
            for tier in range(_TIERS):
                cursors[tier] = 0
            for j in range(kept):
                cursors[tiers[j]] += u64(1)
            end = u64(at)
            for tier in range(_TIERS):
                cursors[tier], end = end, end + cursors[tier]
            for j in range(kept):
                words[cursors[tiers[j]]] = cells[j]
                cursors[tiers[j]] += u64(1)
        else:
            for j in range(kept):
                words[u64(at) + j] = cells[j]
        at += np.int64(kept)
    return at
