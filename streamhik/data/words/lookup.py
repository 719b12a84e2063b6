"""A small table from hashes to whole numbers, of which each column of categories has its own."""

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, u64

_FREE = 0  # which no hash is


class Lookup:
    """Open addressing by a hash's low bits. It is so empty that the first slot mostly decides."""

    def __init__(self, hashes: np.ndarray, values: np.ndarray) -> None:
        """Of equal hashes, the first keeps its value."""
        size = 1 << (4 * len(hashes) + 64).bit_length()
        self._slots = np.full((size, 2), _FREE, np.int64)
        _fill(self._slots, hashes, values)

    def overwrite(self, hashes: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Set `found` to the value of each hash that is in the table, and return it."""
        _look_up(self._slots, hashes, found)
        return found


def places_in(distinct: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The place of each hash among the distinct ones, or -1."""
    return Lookup(distinct, np.arange(len(distinct))).overwrite(hashes, np.full(len(hashes), -1))


@inlined
def _slot(slots: np.ndarray, hashed: int) -> int:
    """The slot that has the hash, or the free one where it belongs."""
    mask = u64(len(slots) - 1)
    at = u64(hashed) & mask
    while min(u64(slots[at, 0] ^ hashed), u64(slots[at, 0])):  # one branch, which is seldom taken
        at = (at + u64(1)) & mask
    return at


@compiled
def _fill(slots: np.ndarray, hashes: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(hashes) - 1, -1, -1):
        at = _slot(slots, hashes[i])
        slots[at, 0], slots[at, 1] = hashes[i], values[i]


@compiled
def _look_up(slots: np.ndarray, hashes: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(hashes)):
        at = _slot(slots, hashes[i])
        found[i] ^= (found[i] ^ slots[at, 1]) & -np.int64(slots[at, 0] != _FREE)  # without a branch
