"""A hash table from non-negative integers to integers. Its size never depends on the largest key."""

import numpy as np

from streamhik.svm.machine import compiled, inlined, prefetch, u64

ABSENT = -1
_AHEAD = 16  # keys between a prefetch and its use


class Dictionary:
    """Open addressing over (key, value) slots, at most half full."""

    def __init__(self, expected: int = 0) -> None:
        self.slots = _empty(expected)
        self.size = 0

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "Dictionary":
        """Earlier keys get their first choice of slot, so list the frequent ones first."""
        dictionary = cls(len(keys))
        dictionary.add(np.require(keys, requirements="W"), values)
        return dictionary

    @staticmethod
    def bytes_for(keys: int) -> int:
        return 16 * _capacity(keys)

    def add(self, keys: np.ndarray, amounts: np.ndarray | None = None, peak: bool = False) -> None:
        """Add each amount (1 by default) to its key's value, or with `peak` keep the larger."""
        amounts = np.empty(0, np.int64) if amounts is None else amounts
        done = 0
        while True:
            done, self.size = _add(self.slots, self.size, keys, amounts, peak, done)
            if done == len(keys):
                return
            grown = Dictionary(self.size + 1)
            grown.add(*self._unordered())
            self.slots = grown.slots

    def get(self, keys: np.ndarray) -> np.ndarray:
        values = np.empty(len(keys), np.int64)
        _get(self.slots, keys, values)
        return values

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Keys, rising, and their values."""
        keys, values = self._unordered()
        order = np.argsort(keys)
        return keys[order], values[order]

    def _unordered(self) -> tuple[np.ndarray, np.ndarray]:
        used = self.slots[:, 0] != ABSENT
        return self.slots[:, 0][used], self.slots[:, 1][used]


def _capacity(keys: int) -> int:
    return max(1 << (2 * keys - 1).bit_length(), 1 << 12)


def _empty(keys: int) -> np.ndarray:
    return np.full((_capacity(keys), 2), ABSENT, np.int64)


@inlined
def _home(slots: np.ndarray, key: int) -> int:
    scrambled = (u64(key) * u64(0x9E3779B97F4A7C15)) >> u64(32)
    return (scrambled * u64(len(slots))) >> u64(32)


@inlined
def find(slots: np.ndarray, keys: np.ndarray, j: int) -> int:
    """The slot of `keys[j]`, or the empty one where it belongs, whose value is ABSENT."""
    ahead = min(u64(j) + u64(_AHEAD), u64(len(keys) - 1))
    prefetch(slots, u64(2) * _home(slots, keys[ahead]))
    key = keys[u64(j)]
    slot = _home(slots, key)
    while slots[slot, 0] != key and slots[slot, 0] != ABSENT:
        slot = (slot + u64(1)) & u64(len(slots) - 1)
    return slot


@compiled
def _add(
    slots: np.ndarray, size: int, keys: np.ndarray, amounts: np.ndarray, peak: bool, start: int
) -> tuple[int, int]:
    """Stops early when the table is half full. Returns the keys done and the new size."""
    for j in range(start, len(keys)):
        slot = find(slots, keys, j)
        amount = amounts[u64(j)] if len(amounts) else 1
        if slots[slot, 0] != ABSENT:
            slots[slot, 1] = max(slots[slot, 1], amount) if peak else slots[slot, 1] + amount
        elif 2 * size >= len(slots):
            return j, size
        else:
            slots[slot, 0], slots[slot, 1] = keys[j], amount
            size += 1
    return len(keys), size


@compiled
def _get(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    for j in range(len(keys)):
        values[j] = slots[find(slots, keys, j), 1]
