"""Encoded rows. Each is a run of 32-bit words, of which the first says how many follow.

In a plain row those are its curves' cells and then its flags'. `packing` has the other form.
"""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, mix, prefetch, random_below, u64

HEADER = 1
_AHEAD = 512  # words
MAX_ROWS = 2**32 - 1
# Beside its cells, a row in memory has a header, a start, a number and a place in a sweep's order.
ROW_BYTES = 4 * HEADER + 8 + 4 + 4


class Extent(NamedTuple):
    rows: int
    nnz: int
    longest: int

    @property
    def words(self) -> int:
        return self.nnz + HEADER * self.rows

    @property
    def nbytes(self) -> int:
        """What the rows take when they are all in memory, and plain."""
        return 4 * self.nnz + ROW_BYTES * self.rows

    def plus(self, other: "Extent") -> "Extent":
        return Extent(
            self.rows + other.rows, self.nnz + other.nnz, max(self.longest, other.longest)
        )


class Packing(NamedTuple):
    stripes: int = 0  # of each row; 0 if the rows are plain
    shift: int = 0  # the logarithm of a chunk's entries


class Rows(NamedTuple):
    words: np.ndarray  # uint32
    starts: np.ndarray  # int64: where each row's header is
    numbers: np.ndarray  # uint32: each row's place in the problems' states
    packing: Packing
    longest: int  # no row has more cells

    def part(self, start: int, stop: int) -> "Rows":
        return self._replace(starts=self.starts[start:stop], numbers=self.numbers[start:stop])


@inlined
def copy_row(words: np.ndarray, start: int, out: np.ndarray, at: int) -> np.int64:
    """Returns the number of words copied. Within one array, `at` must not lie past `start`."""
    size = HEADER + np.int64(words[u64(start)])
    source, target = words[start : start + size], out[at : at + size]
    for j in range(len(source)):
        target[j] = source[j]
    return size


@compiled
def shuffle(order: np.ndarray, seed: int) -> None:
    counter = mix(seed)
    for i in range(1, len(order)):
        j = random_below(i + 1, counter + u64(i))
        order[i], order[j] = order[j], order[i]


@compiled
def find_rows(words: np.ndarray, room: int, starts: np.ndarray) -> tuple[int, int]:
    """Note where rows start, while `starts` and `room` words last. Returns the rows and words."""
    count = at = 0
    while count < len(starts) and at < len(words) and at + HEADER + words[at] <= room:
        for line in range(3):  # each step waits for the last, so the processor cannot look ahead
            prefetch(words, u64(at + _AHEAD + 16 * line))
        starts[count] = at
        at += HEADER + words[at]
        count += 1
    return count, at
