"""Turns each non-zero into a cell: its index in the table T, `row * width + level`."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.runtime.compiler import compiled, u64
from streamhik.svm.encoding.compact import Compact
from streamhik.svm.encoding.dictionary import ABSENT, Dictionary
from streamhik.svm.encoding.levels import DROPPED, Levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.streaming.rows import HEADER

MAX_CELLS = 2**32 - 64
_TIERS = 32
_LONGEST_SORTED = 1 << 16  # since each tier needs room for a whole row
_BATCH = 1024  # values that stay in the fastest cache
_building = threading.Lock()  # or each thread would build a dictionary of its own


@dataclass(frozen=True)
class Encoder:
    features: np.ndarray  # int64: the id of each row of T
    levels: Levels
    scaling: Scaling

    def __call__(self, block: Block) -> np.ndarray:
        """Each non-zero's index in a table without padding, or ABSENT if it adds nothing."""
        with _building:
            rows = self._lookup[0]
        cells = rows.get(block.indices)
        _to_cells(
            cells,
            self.scaling(block).data,
            self.levels.edges.copy(),  # writable, even in a model that came from another process
            self.levels.of_interval.copy(),
            len(self.levels.values),
            np.empty(_BATCH, np.int32),
        )
        return cells

    def finish(self, record: Sequence[np.ndarray], sort: bool) -> np.ndarray:
        """Compact rows as words. With `sort` a row's cells rise, so it walks T front to back."""
        batch = Compact(*record)
        with _building:
            dictionary, tier_starts = self._lookup
        rows = dictionary.get(batch.ids).view(np.uint32)
        longest = int(batch.lengths.max(initial=0))
        longest = min(longest, _LONGEST_SORTED) * sort
        tiers = np.searchsorted(tier_starts, rows, "right") if longest else np.empty(0)
        words = np.empty(len(batch.id_numbers) + HEADER * len(batch.lengths), np.uint32)
        used = _to_words(
            *(numbers.astype(np.uint32, copy=False) for numbers in batch[:3]),
            rows * np.uint32(self.levels.width),
            tiers.astype(np.uint8),
            self.levels.assign(batch.values),
            np.empty(len(tier_starts) + 1, np.uint64),
            np.empty((len(tier_starts) + 1, longest), np.uint32),
            words,
        )
        return words[:used]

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
    levels: np.ndarray,
) -> None:
    """An edge at a time, since those loops are vectorised and a search for each value is not."""
    for start in range(0, len(cells), _BATCH):
        rows, values = cells[start : start + _BATCH], data[start : start + _BATCH]
        for j in range(len(rows)):
            levels[j] = of_interval[0]
        for k in range(len(edges)):
            edge, step = edges[k], np.int32(of_interval[k + 1] - of_interval[k])
            for j in range(len(rows)):
                levels[j] += step if values[j] >= edge else np.int32(0)
        for j in range(len(rows)):
            left_out = (rows[j] == ABSENT) | (levels[j] == DROPPED)
            rows[j] = ABSENT if left_out else rows[j] * np.int32(width) + levels[j]


@compiled
def _to_words(
    lengths: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    first_cells: np.ndarray,
    tiers: np.ndarray,
    levels: np.ndarray,
    cursors: np.ndarray,
    by_tier: np.ndarray,
    words: np.ndarray,
) -> int:
    """Write each row's cells, by tier if `by_tier` has room, without those of dropped values."""
    at = start = u64(0)
    for length in lengths:
        stop, end = start + length, at + u64(HEADER)
        if length <= by_tier.shape[1]:
            for tier in range(len(cursors)):
                cursors[tier] = 0
            for j in range(start, stop):
                level, own = levels[values[j]], tiers[ids[j]]
                by_tier[own, cursors[own]] = first_cells[ids[j]] + np.uint32(level)
                cursors[own] += u64(level != DROPPED)
            for tier in range(len(cursors)):
                cells, out = by_tier[tier, : cursors[tier]], words[end : end + cursors[tier]]
                for k in range(len(cells)):
                    out[k] = cells[k]
                end += cursors[tier]
        else:
            for j in range(start, stop):
                level = levels[values[j]]
                words[end] = first_cells[ids[j]] + np.uint32(level)
                end += u64(level != DROPPED)
        words[at] = end - at - u64(HEADER)
        at, start = end, stop
    return at
