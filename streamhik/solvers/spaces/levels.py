"""Rows of cells, and the table T with `width` entries a feature.

A row scores the sum of its cells' entries, and an update adds a row of the level matrix to each of
its features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import method, u64, vector_add
from streamhik.solvers.spaces.table import intercept_norm, padded

_RANK_TOLERANCE = 1e-9  # smaller eigenvalues would only magnify float32's rounding of T
_add4, _add8, _add16 = vector_add(4), vector_add(8), vector_add(16)


class LevelKernel(NamedTuple):
    matrix: np.ndarray  # float32 (width, width)
    bias2: float

    @method
    def score(self, cells: np.ndarray, table: np.ndarray) -> float:
        """w . x, with the intercept."""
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

    @method
    def update(self, cells: np.ndarray, table: np.ndarray, delta: float) -> None:
        """w += delta * x."""
        table[-1] += delta * self.bias2
        matrix, step, width = self.matrix, np.float32(delta), u64(len(self.matrix))
        if width == 1:
            step *= matrix[0, 0]
            for cell in cells:
                table[cell] += step
        elif width == 4:
            for cell in cells:
                _add4(table, u64(cell) & ~u64(3), matrix, (u64(cell) & u64(3)) * u64(4), step)
        elif width == 8:
            for cell in cells:
                _add8(table, u64(cell) & ~u64(7), matrix, (u64(cell) & u64(7)) * u64(8), step)
        elif width == 16:
            for cell in cells:
                _add16(table, u64(cell) & ~u64(15), matrix, (u64(cell) & u64(15)) * u64(16), step)
        else:
            for cell in cells:
                level = u64(cell) & (width - u64(1))
                for lane in range(u64(0), width, u64(16)):
                    _add16(table, u64(cell) - level + lane, matrix, level * width + lane, step)

    @method
    def diagonal(self, cells: np.ndarray) -> float:
        """k(x, x), with the bias."""
        mask = u64(len(self.matrix) - 1)
        a = b = c = d = 0.0  # several sums, so that the additions overlap
        for cell in cells:
            level = u64(cell) & mask
            a, b, c, d = b, c, d, a + self.matrix[level, level]
        return (a + b) + (c + d) + self.bias2

    @method
    def accumulate(self, cells: np.ndarray, sums: np.ndarray, amount: float) -> None:
        """Add `amount` times the row to the sums."""
        sums[-1] += amount
        for cell in cells:
            sums[cell] += amount


@dataclass(frozen=True)
class LevelSpace:
    matrix: np.ndarray  # float64 (width, width), zero beyond the levels
    features: int
    bias: float
    mean_diagonal: float  # of k(x, x) over the rows, without the bias

    @property
    def size(self) -> int:
        return padded(self.features * len(self.matrix))

    @cached_property
    def kernel(self) -> LevelKernel:
        return LevelKernel(self.matrix.astype(np.float32), self.bias**2)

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
        """Write the table of these sums, over them if need be, and return |w|^2."""
        total = (self.bias * sums[-1]) ** 2
        table[-1] = self.bias**2 * sums[-1]
        for piece, out in zip(self._pieces(sums), self._pieces(table), strict=True):
            product = piece @ self.matrix
            total += np.vdot(piece, product)
            out[:] = product
        return float(total)

    def norm(self, table: np.ndarray) -> float:
        """|w|^2 of the weights that the table stands for."""
        weights = (piece @ self.factors[1] for piece in self._pieces(table))
        return intercept_norm(table, self.bias) + sum(float(np.vdot(w, w)) for w in weights)

    def _pieces(self, flat: np.ndarray) -> list[np.ndarray]:
        """Small enough to stay in the cache, and for BLAS to start no threads of its own."""
        rows, step = self.by_feature(flat), max((1 << 13) // len(self.matrix), 1)
        return [rows[start : start + step] for start in range(0, self.features, step)]
