"""A hash table from integers other than -1 to integers, whose size ignores the largest key."""

from functools import cached_property
from typing import Any

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, prefetch, trailing_zeros, u64

ABSENT = -1
_BATCH = 2048  # keys that are hashed together
_AHEAD = 24  # keys between a prefetch and its use


class Dictionary:
    """Open addressing over slots of a key and its value, side by side, at most half full."""

    def __init__(self, expected: int = 0) -> None:
        self.slots = _empty(expected)
        self.size = 0

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "Dictionary":
        """Earlier keys get their first choice of slot, so list the frequent ones first."""
        dictionary = cls(len(keys))
        dictionary.add(keys, values)
        return dictionary

    @staticmethod
    def bytes_for(keys: int) -> int:
        return 16 * _capacity(keys)

    def add(self, keys: np.ndarray, amounts: np.ndarray | None = None, peak: bool = False) -> None:
        """Add each amount (1 by default) to its key's value, or with `peak` keep the larger."""
        keys = np.require(keys, np.int64, "W")  # one type, so that one kernel serves
        amounts = np.empty(0, np.int64) if amounts is None else amounts
        while True:
            done, self.size = _add(self.slots, self.size, keys, amounts, peak, _homes())
            if done == len(keys):
                return
            keys, amounts = keys[done:], amounts[done:]
            self._grow()

    def number(self, keys: np.ndarray) -> np.ndarray:
        """Each key's value, where a new key gets the count of the keys before it."""
        numbers, start = np.empty(len(keys), np.int64), 0
        while True:
            done, self.size = _number(
                self.slots, self.size, keys[start:], _homes(), numbers[start:]
            )
            if (start := start + done) == len(keys):
                return numbers
            self._grow()

    def get(self, keys: np.ndarray) -> np.ndarray:
        """The low 32 bits of each key's value, or ABSENT."""
        values = np.empty(len(keys), np.int32)
        _get(self.slots, keys, _homes(), values)
        return values

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys in rising order, and their values."""
        keys, values = self._unordered()
        order = np.argsort(keys)
        return keys[order], values[order]

    def _grow(self) -> None:
        grown = Dictionary(self.size + 1)
        grown.add(*self._unordered())
        self.slots = grown.slots

    def _unordered(self) -> tuple[np.ndarray, np.ndarray]:
        keys, values = self.slots[::2], self.slots[1::2]
        used = keys != ABSENT
        return keys[used], values[used]


def counted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct keys in rising order, and how often each occurs."""
    counts = Dictionary()
    counts.add(keys)
    return counts.items()


def expected_keys(counts: np.ndarray, growth: float) -> int:
    """How many distinct keys there are in `growth` times the rows, from each one's count here.

    By Heaps' law, whose exponent is the share of the keys that were seen only once.
    """
    return int(len(counts) * growth ** np.mean(counts == 1)) if len(counts) else 0


class WithLookup:
    """Has a cached `lookup`, which is built again after travel, and can be freed."""

    @cached_property
    def lookup(self) -> Any:
        return None

    def release(self) -> None:
        vars(self).pop("lookup", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lookup"}


def _capacity(keys: int) -> int:
    return max(1 << (2 * keys - 1).bit_length(), 1 << 12)


def _empty(keys: int) -> np.ndarray:
    return np.full(2 * _capacity(keys), ABSENT, np.int64)


def _homes() -> np.ndarray:
    return np.zeros(_BATCH + _AHEAD, np.uint32)


@inlined
def _find_homes(slots: np.ndarray, keys: np.ndarray, homes: np.ndarray) -> None:
    """Find where each key's search starts. On its own and in 32 bits, this loop is vectorised."""
    shift = u64(33 - trailing_zeros(len(slots))) & u64(31)
    for j in range(len(keys)):
        folded = np.uint32(u64(keys[j]) + (u64(keys[j]) >> u64(32)) * u64(0x85EBCA6B))
        homes[j] = np.uint32(folded * np.uint32(0x9E3779B1)) >> shift


@inlined
def _find(slots: np.ndarray, key: int, homes: np.ndarray, j: int) -> int:
    """Where the key's value is, or the ABSENT one of the empty slot where it belongs."""
    prefetch(slots, u64(2) * homes[u64(j + _AHEAD)])
    at = u64(2) * homes[u64(j)]
    while slots[at] != key:
        if slots[at] == ABSENT:
            break
        at = (at + u64(2)) & u64(len(slots) - 1)
    return at + u64(1)


@compiled
def _add(
    slots: np.ndarray,
    size: int,
    keys: np.ndarray,
    amounts: np.ndarray,
    peak: bool,
    homes: np.ndarray,
) -> tuple[int, int]:
    """Stops early when the table is half full. Returns the keys done and the new size."""
    for start in range(0, len(keys), _BATCH):
        batch = keys[start : start + _BATCH]
        _find_homes(slots, batch, homes)
        for j in range(len(batch)):
            at = _find(slots, batch[j], homes, j)
            amount = amounts[u64(start + j)] if len(amounts) else 1
            if slots[at] != ABSENT:
                slots[at] = max(slots[at], amount) if peak else slots[at] + amount
            elif 4 * size >= len(slots):
                return start + j, size
            else:
                slots[at - u64(1)], slots[at] = batch[j], amount
                size += 1
    return len(keys), size


@compiled
def _get(slots: np.ndarray, keys: np.ndarray, homes: np.ndarray, values: np.ndarray) -> None:
    for start in range(0, len(keys), _BATCH):
        batch, found = keys[start : start + _BATCH], values[start : start + _BATCH]
        _find_homes(slots, batch, homes)
        for j in range(len(batch)):
            found[j] = slots[_find(slots, batch[j], homes, j)]


@compiled
def _number(
    slots: np.ndarray, size: int, keys: np.ndarray, homes: np.ndarray, numbers: np.ndarray
) -> tuple[int, int]:
    """Number the keys until the table is half full. Returns the keys done and the new size."""
    for start in range(0, len(keys), _BATCH):
        batch = keys[start : start + _BATCH]
        _find_homes(slots, batch, homes)
        for j in range(len(batch)):
            at = _find(slots, batch[j], homes, j)
            if slots[at] == ABSENT:
                if 4 * size >= len(slots):
                    return start + j, size
                slots[at - u64(1)], slots[at] = batch[j], size
                size += 1
            numbers[u64(start + j)] = slots[at]
    return len(keys), size
