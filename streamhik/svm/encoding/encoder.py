"""Turns each non-zero into a cell: its index in the table T, `row * width + level`."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.runtime.compiler import compiled, u64
from streamhik.svm.encoding.dictionary import ABSENT, Dictionary
from streamhik.svm.encoding.levels import DROPPED, Levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.streaming.rows import HEADER, LENGTH

MAX_CELLS = 2**32 - 64
_TIERS = 32
_BATCH = 1024  # values that stay in the fastest cache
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
            rows, tier_starts = self._lookup
        cells, tiers = rows.get(block.indices).view(np.uint32), np.empty(len(block.data), np.uint8)
        tier_starts = tier_starts if sort else tier_starts[:0]
        _to_cells(
            cells,
            block.data,
            self.levels.edges.copy(),  # writable, even in a model that came from another process
            self.levels.of_interval.copy(),
            stride or self.levels.width,
            tier_starts,
            np.empty((2, _BATCH), np.int32),
            tiers,
        )
        words = np.empty(len(cells) + HEADER * block.rows, np.uint32)
        cursors = np.empty(len(tier_starts) + 2, np.uint64)
        return words[: _to_words(block.indptr, cells, tiers, cursors, words)]

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Each id's row of T, or ABSENT."""
        found = self._lookup[0].get(ids)
        return np.where(found == ABSENT, ABSENT, found.view(np.uint32).astype(np.int64))

    @cached_property
    def _lookup(self) -> tuple[Dictionary, np.ndarray]:
        # A tier is a run of rising ids. Ids rise within a row of data too, so one stable
        # partition by tier sorts its cells.
        tier_starts = np.flatnonzero(np.diff(self.features) < 0)[:_TIERS] + 1
        rows = Dictionary.of(self.features, np.arange(len(self.features)))
        return rows, tier_starts.astype(np.uint32)

    def release(self) -> None:
        """Free the dictionary until it is needed again."""
        vars(self).pop("_lookup", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lookup"}


def by_frequency(counts: np.ndarray) -> np.ndarray:
    """A stable order in tiers of falling frequency, which packs the busy rows of T together."""
    tiers = np.log2(counts.max(initial=1) / counts).astype(np.uint8) // 2
    return np.argsort(tiers, kind="stable")


@compiled
def _to_cells(
    cells: np.ndarray,
    data: np.ndarray,
    edges: np.ndarray,
    of_interval: np.ndarray,
    width: int,
    tier_starts: np.ndarray,
    work: np.ndarray,
    tiers: np.ndarray,
) -> None:
    """Turn rows of T into cells, and give each its tier: the last for one that is left out.

    An edge at a time, since those loops are vectorised and a search for each value is not.
    """
    for start in range(0, len(cells), _BATCH):
        rows, values = cells[start : start + _BATCH], data[start : start + _BATCH]
        levels, passed, out = work[0], work[1], tiers[start : start + _BATCH]
        for j in range(len(rows)):
            levels[j], passed[j] = of_interval[0], 0
        for k in range(len(edges)):
            edge, step = edges[k], np.int32(of_interval[k + 1] - of_interval[k])
            for j in range(len(rows)):
                levels[j] += step if values[j] >= edge else np.int32(0)
        for first in tier_starts:
            for j in range(len(rows)):
                passed[j] += np.int32(rows[j] >= first)
        for j in range(len(rows)):
            left_out = (np.int32(rows[j]) == ABSENT) | (levels[j] == DROPPED)
            out[j] = len(tier_starts) + 1 if left_out else passed[j]
            rows[j] = rows[j] * np.uint32(width) + np.uint32(levels[j])


@compiled
def _to_words(
    indptr: np.ndarray, cells: np.ndarray, tiers: np.ndarray, cursors: np.ndarray, words: np.ndarray
) -> int:
    """Write each row's cells by tier. The next row overwrites those of the last tier."""
    at = u64(0)
    for i in range(len(indptr) - 1):
        start, stop, first = u64(indptr[i]), u64(indptr[i + 1]), at + u64(HEADER)
        end = first
        if len(cursors) == 2:
            for j in range(start, stop):
                words[end] = cells[j]
                end += u64(1) - tiers[j]
        else:
            for tier in range(len(cursors)):
                cursors[tier] = 0
            for j in range(start, stop):
                cursors[tiers[j]] += u64(1)
            for tier in range(len(cursors)):
                cursors[tier], end = end, end + cursors[tier]
            end = cursors[-1]
            for j in range(start, stop):
                cursor = cursors[tiers[j]]
                words[cursor], cursors[tiers[j]] = cells[j], cursor + u64(1)
        words[at + u64(LENGTH)] = end - first
        at = end
    return at
