"""Dense rows, whose words are their float32 values. The methods are those of `levels`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import as_float, method, summing
from streamhik.solvers.spaces.table import intercept_norm, padded


class DenseKernel(NamedTuple):
    scale: np.ndarray  # float32
    bias2: float

    @method
    def dot(self, cells: np.ndarray, table: np.ndarray) -> float:
        return np.float64(_dot(cells, table))

    @method
    def update(self, cells: np.ndarray, table: np.ndarray, delta: float) -> None:
        for j in range(len(cells)):
            table[j] += np.float32(delta) * self.scale[j] * as_float(cells[j])

    @method
    def diagonal(self, cells: np.ndarray) -> float:
        total = 0.0
        for j in range(len(cells)):
            total += self.scale[j] * np.float64(as_float(cells[j])) ** 2
        return total

    @method
    def fetch(self, cells: np.ndarray, table: np.ndarray) -> None:
        """Fetch nothing, since the whole table is in the cache."""

    @method
    def accumulate(self, cells: np.ndarray, sums: np.ndarray, amount: float) -> None:
        for j in range(len(cells)):
            sums[j] += amount * as_float(cells[j])


@dataclass(frozen=True)
class DenseSpace:
    scale: np.ndarray  # float64: the kernel is sum_j scale[j] x[j] x'[j]
    bias: float
    mean_diagonal: float = 1.0  # of k(x, x) over the rows, without the bias
    counts = None  # every row has every feature
    unit = 1

    @property
    def size(self) -> int:
        return padded(len(self.scale))

    @cached_property
    def kernel(self) -> DenseKernel:
        return DenseKernel(self.scale.astype(np.float32), self.bias**2)

    def kernel_times(self, gains: np.ndarray) -> DenseKernel:
        (gain,) = gains
        return DenseKernel(self.kernel.scale * gain, self.bias**2 * float(gain))

    def rebuild(self, sums: np.ndarray, table: np.ndarray) -> float:
        columns = len(self.scale)
        total = float(self.scale @ sums[:columns] ** 2 + (self.bias * sums[-1]) ** 2)
        table[:columns], table[-1] = self.scale * sums[:columns], self.bias**2 * sums[-1]
        return total

    def norm(self, table: np.ndarray) -> float:
        used = np.flatnonzero(self.scale)
        weights = table[used] / np.sqrt(self.scale[used])
        return intercept_norm(table, self.bias) + float(weights @ weights)


@summing
def _dot(words: np.ndarray, table: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(words)):
        total += as_float(words[j]) * table[j]
    return total
