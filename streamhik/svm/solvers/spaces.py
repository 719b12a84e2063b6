"""The table T, and what an encoded row does with it.

T is flat float32: `width` entries a feature, then padding whose last entry is the intercept. A row
of cells scores the sum of its entries, and an update adds a row of the level matrix to each of its
features. A dense row is the same with a diagonal matrix: its words are its float32 values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from streamhik.runtime.compiler import as_float, inlined, summing, u64, vector_add

PADDING = 16
_RANK_TOLERANCE = 1e-9  # smaller eigenvalues would only magnify float32's rounding of T
_add4, _add8, _add16 = vector_add(4), vector_add(8), vector_add(16)


class Space(Protocol):
    """The feature space of a kernel. `sums` holds alpha * y, summed into the shape of T."""

    @property
    def bias(self) -> float: ...

    @property
    def size(self) -> int: ...

    @property
    def kernel(self) -> np.ndarray:
        """The (width, width) level matrix, or a dense (1, columns) diagonal."""

    def rebuild(self, sums: np.ndarray, table: np.ndarray) -> float:
        """Write the table of these sums, over them if need be, and return |w|^2."""

    def norm(self, table: np.ndarray) -> float:
        """|w|^2 of the weights that the table stands for."""


@dataclass(frozen=True)
class LevelSpace:
    matrix: np.ndarray  # float64 (width, width), zero beyond the levels
    features: int
    bias: float

    @property
    def size(self) -> int:
        return -(-self.features * len(self.matrix) // PADDING) * PADDING + PADDING

    @cached_property
    def kernel(self) -> np.ndarray:
        return self.matrix.astype(np.float32)

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """L and M, with K = L L'. A feature's row of T is `w @ L.T`, and its w is `T @ M`."""
        diagonal = np.sqrt(np.diag(self.matrix))[:, None]
        inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        # On a unit diagonal, levels of very different sizes do not look like a low rank.
        values, vectors = np.linalg.eigh(inverse * self.matrix * inverse.T)
        kept = values > _RANK_TOLERANCE * values[-1]
        roots = np.sqrt(values[kept])
        return diagonal * vectors[:, kept] * roots, inverse * vectors[:, kept] / roots

    def by_feature(self, flat: np.ndarray) -> np.ndarray:
        return flat[: self.features * len(self.matrix)].reshape(self.features, len(self.matrix))

    def rebuild(self, sums: np.ndarray, table: np.ndarray) -> float:
        total = (self.bias * sums[-1]) ** 2
        table[-1] = self.bias**2 * sums[-1]
        for piece, out in zip(self._pieces(sums), self._pieces(table), strict=True):
            product = piece @ self.matrix
            total += np.vdot(piece, product)
            out[:] = product
        return float(total)

    def norm(self, table: np.ndarray) -> float:
        weights = (piece @ self.factors[1] for piece in self._pieces(table))
        return _intercept_norm(table, self.bias) + sum(float(np.vdot(w, w)) for w in weights)

    def _pieces(self, flat: np.ndarray) -> list[np.ndarray]:
        """Small enough to stay in the cache, and for BLAS to start no threads of its own."""
        rows, step = self.by_feature(flat), max((1 << 13) // len(self.matrix), 1)
        return [rows[start : start + step] for start in range(0, self.features, step)]


@dataclass(frozen=True)
class DenseSpace:
    scale: np.ndarray  # float64: the kernel is sum_j scale[j] x[j] x'[j]
    bias: float

    @property
    def size(self) -> int:
        return -(-len(self.scale) // PADDING) * PADDING + PADDING

    @cached_property
    def kernel(self) -> np.ndarray:
        # Never square, which is how the loops tell it from a level matrix.
        return np.pad(self.scale, (0, 1)).astype(np.float32)[None]

    def rebuild(self, sums: np.ndarray, table: np.ndarray) -> float:
        columns = len(self.scale)
        total = float(self.scale @ sums[:columns] ** 2 + (self.bias * sums[-1]) ** 2)
        table[:columns], table[-1] = self.scale * sums[:columns], self.bias**2 * sums[-1]
        return total

    def norm(self, table: np.ndarray) -> float:
        used = np.flatnonzero(self.scale)
        weights = table[used] / np.sqrt(self.scale[used])
        return _intercept_norm(table, self.bias) + float(weights @ weights)


def _intercept_norm(table: np.ndarray, bias: float) -> float:
    return (float(table[-1]) / bias) ** 2 if bias else 0.0


@inlined
def _is_dense(kernel: np.ndarray) -> bool:
    return kernel.shape[0] != kernel.shape[1]


@summing
def _dot(words: np.ndarray, table: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(words)):
        total += as_float(words[j]) * table[j]
    return total


@inlined
def score(cells: np.ndarray, table: np.ndarray, kernel: np.ndarray) -> float:
    """w . x, with the intercept."""
    if _is_dense(kernel):
        return np.float64(_dot(cells, table)) + table[-1]
    # Independent scalar loads: gather instructions are slower on many processors.
    a = b = c = d = np.float32(0)
    whole = len(cells) // 8 * 8
    for step in range(0, whole, 8):
        j = u64(step)
        a += table[cells[j]] + table[cells[j + u64(1)]]
        b += table[cells[j + u64(2)]] + table[cells[j + u64(3)]]
        c += table[cells[j + u64(4)]] + table[cells[j + u64(5)]]
        d += table[cells[j + u64(6)]] + table[cells[j + u64(7)]]
    for step in range(whole, len(cells)):
        a += table[cells[u64(step)]]
    return np.float64((a + b) + (c + d)) + table[-1]


@inlined
def update(
    cells: np.ndarray, table: np.ndarray, kernel: np.ndarray, bias2: float, delta: float
) -> None:
    """w += delta * x."""
    table[-1] += delta * bias2
    step, width = np.float32(delta), u64(kernel.shape[1])
    mask = width - u64(1)
    if _is_dense(kernel):
        for j in range(len(cells)):
            table[j] += step * kernel[0, j] * as_float(cells[j])
    elif width == 1:
        step *= kernel[0, 0]
        for cell in cells:
            table[cell] += step
    elif width == 4:
        for cell in cells:
            _add4(table, u64(cell) & ~u64(3), kernel, (u64(cell) & u64(3)) * u64(4), step)
    elif width == 8:
        for cell in cells:
            _add8(table, u64(cell) & ~u64(7), kernel, (u64(cell) & u64(7)) * u64(8), step)
    elif width == 16:
        for cell in cells:
            _add16(table, u64(cell) & ~u64(15), kernel, (u64(cell) & u64(15)) * u64(16), step)
    else:
        for cell in cells:
            for lane in range(u64(0), width, u64(16)):
                level = u64(cell) & mask
                _add16(table, u64(cell) - level + lane, kernel, level * width + lane, step)


@inlined
def self_kernel(cells: np.ndarray, kernel: np.ndarray) -> float:
    """k(x, x), without the bias."""
    total = 0.0
    if _is_dense(kernel):
        for j in range(len(cells)):
            total += kernel[0, j] * np.float64(as_float(cells[j])) ** 2
        return total
    mask = u64(len(kernel) - 1)
    b = c = d = 0.0  # more sums, so that the additions overlap
    for cell in cells:
        level = u64(cell) & mask
        total, b, c, d = b, c, d, total + kernel[level, level]
    return (total + b) + (c + d)


@inlined
def accumulate(cells: np.ndarray, sums: np.ndarray, kernel: np.ndarray, amount: float) -> None:
    """Add `amount` times the row to float64 `sums`, from which T can be rebuilt."""
    sums[-1] += amount
    if _is_dense(kernel):
        for j in range(len(cells)):
            sums[j] += amount * as_float(cells[j])
    else:
        for cell in cells:
            sums[cell] += amount
