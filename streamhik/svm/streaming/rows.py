"""Encoded rows. Each is a run of 32-bit words: its number, its length, then its cells."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, u64, viewing

NUMBER, LENGTH, HEADER = 0, 1, 2
MAX_ROWS = 2**32 - 1
# Beside its cells, a row in memory has a header, a start, a number and a place in a sweep's order.
_ROW_OVERHEAD = 4 * HEADER + 8 + 4 + 4


class Extent(NamedTuple):
    rows: int
    nnz: int
    longest: int

    @property
    def words(self) -> int:
        return self.nnz + HEADER * self.rows

    @property
    def nbytes(self) -> int:
        """What the rows take when they are all in memory."""
        return 4 * self.nnz + _ROW_OVERHEAD * self.rows

    def plus(self, other: "Extent") -> "Extent":
        return Extent(
            self.rows + other.rows, self.nnz + other.nnz, max(self.longest, other.longest)
        )


class Rows(NamedTuple):
    words: np.ndarray  # uint32
    starts: np.ndarray  # int64: where each row's header is
    numbers: np.ndarray  # uint32: each row's place in the input

    @classmethod
    def of(cls, words: np.ndarray, count: int) -> "Rows":
        rows = cls(words, np.empty(count, np.int64), np.empty(count, np.uint32))
        _index(*rows)
        return rows

    def part(self, start: int, stop: int) -> "Rows":
        return Rows(self.words, self.starts[start:stop], self.numbers[start:stop])


@viewing
def cells_at(words: np.ndarray, start: int) -> np.ndarray:
    return words[start + HEADER : start + HEADER + words[u64(start + LENGTH)]]


@viewing
def cells_of(rows: Rows, i: int) -> np.ndarray:
    return cells_at(rows.words, rows.starts[i])


@inlined
def copy_row(words: np.ndarray, start: int, out: np.ndarray, at: int) -> np.int64:
    """Returns the number of words copied. Within one array, `at` must not lie past `start`."""
    size = HEADER + np.int64(words[u64(start + LENGTH)])
    source, target = words[start : start + size], out[at : at + size]
    for j in range(len(source)):
        target[j] = source[j]
    return size


@compiled
def _index(words: np.ndarray, starts: np.ndarray, numbers: np.ndarray) -> None:
    at = 0
    for i in range(len(starts)):
        starts[i], numbers[i] = at, words[at + NUMBER]
        at += HEADER + words[at + LENGTH]
