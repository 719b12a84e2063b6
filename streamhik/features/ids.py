"""Which entries of the table belong to which feature.

A curve has a row of `width` cells, one for each level, and a flag has a single cell. Curves' cells
count up from 0 and flags' count down from -2, so both can grow while the rows are read. The table
holds the flags first.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhik.features.dictionary import ABSENT, Dictionary, WithLookup
from streamhik.runtime.compiler import inlined, u64

DROPPED, FLAG = -1, -2  # in place of a level
MAX_CELLS = 2**32 - 1024
FIRST_FLAG = -2

# A derived id is the complement of: who made it, its kind, and a payload of 54 bits.
_MAKER_SHIFT, _KIND_SHIFT = 56, 54
_VECTOR = 16  # entries


class Kind(IntEnum):
    """What a feature that a step adds stands for."""

    NUMBER = 0  # which gets levels as a column does
    WEIGHT = 1  # whose value, up to 1, is already what the kernel should see
    FLAG = 2  # which a row has or lacks


class Levelled(NamedTuple):
    """Rows whose values have become levels."""

    indptr: np.ndarray
    keys: np.ndarray  # which curve or flag
    levels: np.ndarray  # int32, or DROPPED, or FLAG


class Cells(NamedTuple):
    """Rows as a model scores them."""

    indptr: np.ndarray
    firsts: np.ndarray  # int32: the flag's cell or the curve's first one, or ABSENT
    levels: np.ndarray
    offset: int
    shift: int  # the logarithm of the width


@dataclass(frozen=True, eq=False)
class Ids(WithLookup):
    curves: np.ndarray  # int64: the key of each, in the order of the table
    flags: np.ndarray
    frequencies: np.ndarray  # float32: for each of `keys`, the share of the rows that have it
    width: int

    @classmethod
    def busiest_first(cls, rows: Levelled, width: int) -> "Ids":
        """Order the features in tiers of falling frequency, so that the busy ones lie together.

        The frequencies are counts.
        """
        seen = Dictionary()
        seen.add(rows.keys)
        keys, counts = seen.items()
        flagged = np.isin(keys, rows.keys[rows.levels == FLAG])
        tiers = np.log2(counts.max(initial=1) / counts).astype(np.uint8) // 2
        order = np.lexsort((tiers, flagged))
        curves, flags = np.split(keys[order], [np.count_nonzero(~flagged)])
        return cls(curves, flags, counts[order].astype(np.float32), width)

    def __len__(self) -> int:
        return len(self.curves) + len(self.flags)

    def __call__(self, rows: Levelled) -> Cells:
        firsts = self.lookup.get(rows.keys)
        return Cells(rows.indptr, firsts, rows.levels, self.offset, self.width.bit_length() - 1)

    @property
    def keys(self) -> np.ndarray:
        return np.append(self.curves, self.flags)

    @property
    def offset(self) -> int:
        """Where the curves start in the table."""
        step = max(self.width, _VECTOR)
        return (len(self.flags) // step + 1) * step if len(self.flags) else 0

    @property
    def entries(self) -> int:
        return self.offset + len(self.curves) * self.width

    @property
    def firsts(self) -> np.ndarray:
        """The first cell of each key."""
        curves = np.arange(len(self.curves)) * self.width
        return np.append(curves, FIRST_FLAG - np.arange(len(self.flags)))

    def places(self, keys: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Find the table's entries for these known keys at these levels."""
        cells = self.lookup.get(keys).astype(np.int64) + np.maximum(levels, 0)
        return (cells + self.offset) % 2**32

    def __add__(self, other: "Ids") -> "Ids":
        """Append the other's new keys, and add up the frequencies."""
        numbers = Dictionary.of(self.keys, np.arange(len(self))).get(other.keys)
        new = numbers == ABSENT
        frequencies = self.frequencies.copy()
        frequencies[numbers[~new]] += other.frequencies[~new]
        new_curves, new_flags = np.split(new, [len(other.curves)])
        places = np.repeat([len(self.curves), len(self)], [new_curves.sum(), new_flags.sum()])
        return Ids(
            np.append(self.curves, other.curves[new_curves]),
            np.append(self.flags, other.flags[new_flags]),
            np.insert(frequencies, places, other.frequencies[new]),
            self.width,
        )

    def only_new(self, known: "Ids") -> "Ids":
        """Set the frequency of the known keys to 0."""
        return replace(self, frequencies=self.frequencies * ~np.isin(self.keys, known.keys))

    def scaled(self, factor: float) -> "Ids":
        return replace(self, frequencies=self.frequencies * np.float32(factor))

    @cached_property
    def lookup(self) -> Dictionary:
        return Dictionary.of(self.keys, self.firsts)


def derived_ids(maker: int, payloads: np.ndarray, kind: int = Kind.NUMBER) -> np.ndarray:
    """Make the ids of a step's own features. They are negative, so that no source has them."""
    return ~(maker << _MAKER_SHIFT | kind << _KIND_SHIFT | payloads.astype(np.int64, copy=False))


def maker_and_payload(features: Any) -> tuple[Any, Any]:
    return ~features >> _MAKER_SHIFT, ~features & (1 << _KIND_SHIFT) - 1


def kinds_of(features: np.ndarray) -> np.ndarray:
    """Tell each feature's `Kind`. A source's own features are numbers."""
    return np.where(features < 0, ~features.astype(np.int64, copy=False) >> _KIND_SHIFT & 3, 0)


def are_flags(features: np.ndarray) -> np.ndarray:
    return kinds_of(features) == Kind.FLAG


@inlined
def is_weight(feature: int) -> bool:
    return (feature < 0) & (~np.int64(feature) >> _KIND_SHIFT & 3 == 1)


@inlined
def place(cell: int, offset: int) -> int:
    """Where a cell is in the table."""
    return u64(np.uint32(np.uint32(cell) + np.uint32(offset)))
