"""Rows of cells, and the table T: an entry for each flag, then `width` entries for each curve.

A row scores the sum of its cells' entries, and an update adds a row of the level matrix to each of
its curves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamhik.features.ids import place
from streamhik.runtime.compiler import method, prefetch, u64, vector_add
from streamhik.solvers.spaces.table import intercept_norm, padded

_RANK_TOLERANCE = 1e-9  # smaller eigenvalues would only magnify float32's rounding of T
_CACHED_ENTRIES = 1 << 17
_add4, _add8, _add16 = vector_add(4), vector_add(8), vector_add(16)


class LevelKernel(NamedTuple):
    """What compiled loops do with any part of a row. The intercept is left to the callers."""

    matrix: np.ndarray  # float32 (width, width)
    flag: float  # the kernel of two rows that share a flag
    offset: int  # where the curves start
    bias2: float
    gains: np.ndarray  # float32: a factor on the kernel, for each 2^shift entries of the table
    shift: int

    @method
    def dot(self, cells: np.ndarray, table: np.ndarray) -> float:
        """w . x."""
        # Independent scalar loads: gather instructions are slower on many processors.
        a = b = c = d = np.float32(0)
        whole, at = len(cells) // 8 * 8, self.offset
        for step in range(0, whole, 8):
            j = u64(step)
            a += table[place(cells[j], at)] + table[place(cells[j + u64(1)], at)]
            b += table[place(cells[j + u64(2)], at)] + table[place(cells[j + u64(3)], at)]
            c += table[place(cells[j + u64(4)], at)] + table[place(cells[j + u64(5)], at)]
            d += table[place(cells[j + u64(6)], at)] + table[place(cells[j + u64(7)], at)]
        for step in range(whole, len(cells)):
            a += table[place(cells[u64(step)], at)]
        return np.float64((a + b) + (c + d))

    @method
    def update(self, cells: np.ndarray, table: np.ndarray, delta: float) -> None:
        """w += delta * x."""
        shift = u64(self.shift)
        curves = cells[: self.curves_in(cells)]
        for cell in cells[len(curves) :]:
            at = place(cell, self.offset)
            table[at] += np.float32(delta * self.flag) * self.gains[at >> shift]
        rows = table[self.offset :]
        gains = self.gains[self.offset >> self.shift :]
        matrix = self.matrix
        step = np.float32(delta)
        width = u64(len(matrix))
        if width == 1:
            step *= matrix[0, 0]
            for cell in curves:
                rows[cell] += step * gains[cell >> shift]
        elif width == 4:
            for cell in curves:
                level = u64(cell) & u64(3)
                _add4(rows, cell - level, matrix, level * u64(4), step * gains[cell >> shift])
        elif width == 8:
            for cell in curves:
                level = u64(cell) & u64(7)
                _add8(rows, cell - level, matrix, level * u64(8), step * gains[cell >> shift])
        elif width == 16:
            for cell in curves:
                level = u64(cell) & u64(15)
                _add16(rows, cell - level, matrix, level * u64(16), step * gains[cell >> shift])
        else:
            for cell in curves:
                level = u64(cell) & (width - u64(1))
                own = step * gains[cell >> shift]
                for lane in range(u64(0), width, u64(16)):
                    _add16(rows, cell - level + lane, matrix, level * width + lane, own)

    @method
    def diagonal(self, cells: np.ndarray) -> float:
        """k(x, x)."""
        mask = u64(len(self.matrix) - 1)
        a = b = c = d = 0.0  # several sums, so that the additions overlap
        for cell in cells:
            at = place(cell, self.offset)
            own = self.flag if at < u64(self.offset) else self.matrix[at & mask, at & mask]
            a, b, c, d = b, c, d, a + own * self.gains[at >> u64(self.shift)]
        return (a + b) + (c + d)

    @method
    def fetch(self, cells: np.ndarray, table: np.ndarray) -> None:
        """Start loading the entries of a row that comes soon, unless the cache holds the table."""
        for cell in cells[: len(cells) * (len(table) > _CACHED_ENTRIES)]:
            prefetch(table, place(cell, self.offset))

    @method
    def accumulate(self, cells: np.ndarray, sums: np.ndarray, amount: float) -> None:
        """Add `amount` times the row to the sums."""
        for cell in cells:
            sums[place(cell, self.offset)] += amount

    @method
    def curves_in(self, cells: np.ndarray) -> int:
        count = len(cells)
        while count and place(cells[u64(count - 1)], self.offset) < u64(self.offset):
            count -= 1
        return count


@dataclass(frozen=True)
class LevelSpace:
    matrix: np.ndarray  # float64 (width, width), zero beyond the levels
    curves: int
    flag: float  # the kernel of two rows that share a flag
    offset: int  # entries that the flags take
    bias: float
    mean_diagonal: float  # of k(x, x) over the rows, without the bias
    counts: np.ndarray | None = None  # float32: for each `unit` entries, the rows that have one

    @property
    def unit(self) -> int:
        """A curve's entries, or a vector of them."""
        return max(len(self.matrix), 4)

    @property
    def size(self) -> int:
        return padded(self.offset + self.curves * len(self.matrix))

    @cached_property
    def kernel(self) -> LevelKernel:
        return self.kernel_times(np.ones(1, np.float32))

    def kernel_times(self, gains: np.ndarray) -> LevelKernel:
        """Give the kernel with a factor for each `unit` entries, or one for all."""
        shift = self.unit.bit_length() - 1 if len(gains) > 1 else 62
        bias2 = self.bias**2 * float(gains[-1])
        return LevelKernel(
            self.matrix.astype(np.float32), self.flag, self.offset, bias2, gains, shift
        )

    def counted(self, places: np.ndarray, counts: np.ndarray, rows: int) -> "LevelSpace":
        """Knowing how many of the rows have the feature at each of these places."""
        most = np.zeros(-(-self.size // self.unit), np.float32)
        np.maximum.at(most, places // self.unit, counts)
        most[-1] = rows  # the intercept
        return replace(self, counts=most)

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """L and M, with K = L L'. A curve's row of T is `w @ L.T`, and its w is `T @ M`."""
        diagonal = np.sqrt(np.diag(self.matrix))[:, None]
        inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        # On a unit diagonal, levels of very different sizes do not look like a low rank.
        values, vectors = np.linalg.eigh(inverse * self.matrix * inverse.T)
        kept = values > _RANK_TOLERANCE * values[-1]
        roots = np.sqrt(values[kept])
        return diagonal * vectors[:, kept] * roots, inverse * vectors[:, kept] / roots

    def as_rows(self, flat: np.ndarray) -> np.ndarray:
        """View a table without its intercept, in rows of `width`. The first rows hold the flags."""
        width = len(self.matrix)
        return flat[: self.offset + self.curves * width].reshape(-1, width)

    def by_curve(self, flat: np.ndarray) -> np.ndarray:
        return self.as_rows(flat)[self.offset // len(self.matrix) :]

    def rebuild(self, sums: np.ndarray, table: np.ndarray) -> float:
        """Write the table of these sums, over them if need be, and return |w|^2."""
        flags = sums[: self.offset]
        total = (self.bias * sums[-1]) ** 2 + self.flag * _squares(flags)
        table[-1] = self.bias**2 * sums[-1]
        np.multiply(flags, self.flag, out=table[: self.offset], casting="same_kind")
        for piece, out in zip(self._pieces(sums), self._pieces(table), strict=True):
            product = piece @ self.matrix
            total += np.vdot(piece, product)
            out[:] = product
        return float(total)

    def norm(self, table: np.ndarray) -> float:
        """|w|^2 of the weights that the table stands for."""
        weights = (piece @ self.factors[1] for piece in self._pieces(table))
        curves = sum(float(np.vdot(w, w)) for w in weights)
        flags = _squares(table[: self.offset]) / self.flag
        return intercept_norm(table, self.bias) + flags + curves

    def _pieces(self, flat: np.ndarray) -> list[np.ndarray]:
        """Small enough to stay in the cache, and for BLAS to start no threads of its own."""
        rows, step = self.by_curve(flat), max((1 << 13) // len(self.matrix), 1)
        return [rows[start : start + step] for start in range(0, self.curves, step)]


def _squares(values: np.ndarray) -> float:
    return float(np.einsum("i,i", values, values, dtype=float))
