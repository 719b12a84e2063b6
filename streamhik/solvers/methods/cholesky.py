"""Solves with a positive definite matrix, on one thread and without Python's lock.

Problems are solved side by side, where LAPACK's own threads would get in each other's way.
"""

import numpy as np

from streamhik.runtime.compiler import aligned_zeros, compiled, summing, u64

_ROWS = 4  # that are factored together, so that each earlier row is loaded once for all
_LANES, _LINE = 32, 8  # entries that a vectorised loop takes at a time; and a cache line's


def room_for(size: int) -> np.ndarray:
    """Give zeros for a matrix, with the padding that `factor` needs."""
    rows = -(-size // _ROWS) * _ROWS
    matrix = aligned_zeros((rows, (rows // _LANES + 1) * _LANES + _LINE), float)
    np.fill_diagonal(matrix[size:, size:], 1)
    return matrix


@compiled
def factor(matrix: np.ndarray) -> None:
    """Replace the lower triangle by L. The inverses of L's diagonal move to the last column."""
    last = u64(matrix.shape[1] - 1)
    for first in range(0, len(matrix), _ROWS):
        for j in range(first + _ROWS):
            pivot, matrix[u64(j), u64(j)] = matrix[u64(j), u64(j)], 0.0
            dots = _dots(matrix, u64(first), u64(j))
            if j >= first:  # rounding may have left nothing of the pivot
                matrix[j, last] = 1 / np.sqrt(max(pivot - dots[j - first], 1e-14 * pivot))
            for row in range(_ROWS):
                if first + row > j:
                    at = u64(first + row), u64(j)
                    matrix[at] = (matrix[at] - dots[row]) * matrix[u64(j), last]


@compiled
def solve(factored: np.ndarray, vector: np.ndarray) -> None:
    """Multiply the vector by the matrix's inverse, in place."""
    for i in range(len(vector)):
        vector[i] = (vector[i] - _dot(factored[i], vector, u64(i))) * factored[i, -1]
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = known = vector[i] * factored[i, -1]
        for k in range(u64(i)):
            vector[k] -= known * factored[u64(i), k]


@summing
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@summing
def _dots(matrix: np.ndarray, first: int, j: int) -> tuple[float, float, float, float]:
    """Multiply row j with four others. Its zeros past the diagonal fill the last vectors."""
    a = b = c = d = 0.0
    for k in range((j + u64(_LANES - 1)) // u64(_LANES) * u64(_LANES)):
        own = matrix[j, k]
        a += own * matrix[first, k]
        b += own * matrix[first + u64(1), k]
        c += own * matrix[first + u64(2), k]
        d += own * matrix[first + u64(3), k]
    return a, b, c, d
