"""Scaling that is done as rows are read: first each feature, then each row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamhik.data.blocks import Block
from streamhik.runtime.compiler import compiled
from streamhik.svm.encoding.dictionary import ABSENT, Dictionary


@dataclass(frozen=True)
class Scaling:
    rows: str | None = None  # "l1" or "l2"
    features: np.ndarray | None = None  # ids, int64
    peaks: np.ndarray | None = None  # each one's largest magnitude, float32

    def __call__(self, block: Block) -> Block:
        data = block.data
        if self.peaks is not None:
            with np.errstate(over="ignore"):
                data = np.nan_to_num(data / self.divisors(block.indices), copy=False)
        if self.rows is not None:
            unscaled, data = data, np.empty_like(data)
            _normalise(block.indptr, unscaled, self.rows == "l2", data)
        return block._replace(data=data)

    def divisors(self, ids: np.ndarray) -> np.ndarray:
        """What each feature is divided by: 1 for one that training never saw."""
        bits = self._peak_bits.get(ids)
        return np.where(bits == ABSENT, np.float32(1), bits.view(np.float32))

    @cached_property
    def _peak_bits(self) -> Dictionary:
        if self.features is None or self.peaks is None:
            return Dictionary()
        return Dictionary.of(self.features, magnitude_bits(self.peaks))


def magnitude_bits(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the float32 magnitudes that they spell."""
    return np.abs(values).view(np.int32).astype(np.int64)


@compiled
def _normalise(indptr: np.ndarray, data: np.ndarray, squared: bool, out: np.ndarray) -> None:
    for i in range(len(indptr) - 1):
        row, scaled = data[indptr[i] : indptr[i + 1]], out[indptr[i] : indptr[i + 1]]
        total = 0.0
        for value in row:
            total += np.float64(value) * value if squared else abs(value)
        length = np.sqrt(total) if squared else total
        for j in range(len(row)):
            scaled[j] = row[j] / length if length else 0.0
