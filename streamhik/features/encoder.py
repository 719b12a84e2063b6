"""Turns each non-zero into a cell: its index in the table T, `row * width + level`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.cells import HEADER
from streamhik.features.compact import Compact
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.levels.ranks import Ranks
from streamhik.features.levels.shared import DROPPED, Levels
from streamhik.features.weighting import Weighting
from streamhik.runtime.compiler import compiled, u64

MAX_CELLS = 2**32 - 64
_TIERS = 32
_LONGEST_SORTED = 1 << 16  # since each tier needs room for a whole row
_BATCH = 1024  # values that stay in the fastest cache


class _Lookup(NamedTuple):
    rows: Dictionary
    tiers: np.ndarray  # uint8, of each row of T
    edges: np.ndarray  # writable copies, as kernels expect, even in a model that was unpickled
    of_interval: np.ndarray


@dataclass(frozen=True)
class Encoder:
    features: np.ndarray  # int64: the id of each row of T
    levels: Levels
    scaling: Weighting
    ranks: Ranks | None = None  # if each feature has levels of its own

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each non-zero's row of T, or ABSENT if it adds nothing; and its level."""
        rows, values = self.lookup.rows.get(block.indices), self.scaling(block).data
        if self.ranks:
            levels = self.ranks.assign(rows, values)
            rows[levels == DROPPED] = ABSENT
        else:
            levels = np.empty(len(rows), np.int32)
            _assign(rows, values, self.lookup.edges, self.lookup.of_interval, levels)
        return rows, levels

    def finish(self, batch: Compact, sort: bool) -> np.ndarray:
        """Compact rows as words. With `sort` a row's cells rise, so it walks T front to back."""
        rows, tiers = self.lookup.rows.get(batch.ids), self.lookup.tiers
        if self.ranks:  # then a value's number is its level, plus 1
            numbers = self.ranks.assign(rows[batch.id_numbers], batch.exact_values()) - DROPPED
            batch = batch._replace(value_numbers=numbers)
            levels = np.arange(DROPPED, len(self.levels.values), dtype=np.int32)
        else:
            levels = self.levels.assign(batch.values)
        rows = rows.view(np.uint32)
        longest = int(batch.lengths.max(initial=0))
        longest = min(longest, _LONGEST_SORTED) * sort
        count = int(tiers[-1]) + 1 if len(tiers) else 1
        words = np.empty(len(batch.id_numbers) + HEADER * len(batch.lengths), np.uint32)
        used = _to_words(
            *(numbers.astype(np.uint32, copy=False) for numbers in batch[:3]),
            rows,
            self.levels.width,
            tiers,
            levels,
            np.empty(count, np.uint64),
            np.empty((count, longest), np.uint32),
            words,
        )
        return words[:used]

    def prepare(self) -> None:
        """Build the dictionaries, or each thread that encodes would build its own."""
        self.lookup, self.scaling.lookup  # noqa: B018

    @cached_property
    def lookup(self) -> _Lookup:
        # A tier is a run of rising ids. Ids rise within a row of data too, so one stable
        # partition by tier sorts its cells.
        tiers = np.zeros(len(self.features), np.uint8)
        for start in np.flatnonzero(np.diff(self.features) < 0)[:_TIERS]:
            tiers[start + 1 :] += 1
        rows = Dictionary.of(self.features, np.arange(len(self.features)))
        edges, of_interval = self.levels.edges.copy(), self.levels.of_interval.copy()
        return _Lookup(rows, tiers, edges, of_interval)

    def release(self) -> None:
        """Free the dictionaries until they are needed again."""
        vars(self).pop("lookup", None)
        vars(self.scaling).pop("lookup", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lookup"}


def by_frequency(counts: np.ndarray) -> np.ndarray:
    """A stable order in tiers of falling frequency, which packs the busy rows of T together."""
    tiers = np.log2(counts.max(initial=1) / counts).astype(np.uint8) // 2
    return np.argsort(tiers, kind="stable")


@compiled
def _assign(
    all_rows: np.ndarray,
    data: np.ndarray,
    edges: np.ndarray,
    of_interval: np.ndarray,
    all_levels: np.ndarray,
) -> None:
    """An edge at a time, since those loops are vectorised and a search for each value is not."""
    for start in range(0, len(data), _BATCH):
        batch = slice(start, start + _BATCH)
        rows, values, levels = all_rows[batch], data[batch], all_levels[batch]
        for j in range(len(rows)):
            levels[j] = of_interval[0]
        for k in range(len(edges)):
            edge, step = edges[k], np.int32(of_interval[k + 1] - of_interval[k])
            for j in range(len(rows)):
                levels[j] += step if values[j] >= edge else np.int32(0)
        for j in range(len(rows)):
            rows[j] = ABSENT if levels[j] == DROPPED else rows[j]


@compiled
def _to_words(
    lengths: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    width: int,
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
                level, row = levels[values[j]], rows[ids[j]]
                own = tiers[row]
                by_tier[own, cursors[own]] = row * width + level
                cursors[own] += u64(level != DROPPED)
            for tier in range(len(cursors)):
                cells, out = by_tier[tier, : cursors[tier]], words[end : end + cursors[tier]]
                for k in range(len(cells)):
                    out[k] = cells[k]
                end += cursors[tier]
        else:
            for j in range(start, stop):
                level = levels[values[j]]
                words[end] = rows[ids[j]] * width + level
                end += u64(level != DROPPED)
        words[at] = end - at - u64(HEADER)
        at, start = end, stop
    return at
