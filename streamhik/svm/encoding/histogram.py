"""How often each non-zero value occurs. Exact counts merge, whatever the order of the rows."""

import numpy as np

from streamhik.runtime.compiler import compiled, u64
from streamhik.svm.encoding.dictionary import Dictionary

_EXACT_VALUES = 4096
_DROPPED_BITS = 15  # of float32's 23, which moves a value by at most 0.2%


class Histogram:
    """Counts distinct values exactly while they are few, and rounded ones after that."""

    def __init__(self) -> None:
        self._exact: Dictionary | None = Dictionary()
        self._rounded = np.zeros(1 << (32 - _DROPPED_BITS), np.int64)

    def add(self, values: np.ndarray, counts: np.ndarray | None = None) -> None:
        if self._exact is None:
            weights = np.empty(0, np.int64) if counts is None else counts
            _count_rounded(values.view(np.uint32), weights, self._rounded)
            return
        self._exact.add(values.view(np.int32), counts)  # only a NaN has the bits of ABSENT
        if self._exact.size > _EXACT_VALUES:
            self._round()

    def merge(self, other: "Histogram") -> None:
        if other._exact is None:
            self._round()
        self.add(*other.items())

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """The float32 values, rising, and their counts."""
        if self._exact is None:
            bins = np.flatnonzero(self._rounded)
            bits, counts = bins << _DROPPED_BITS, self._rounded[bins]
        else:
            bits, counts = self._exact.items()
        values = np.nan_to_num(bits.astype(np.uint32).view(np.float32))  # rounded up to infinity
        order = np.argsort(values)
        order = order[values[order] != 0]
        return values[order], counts[order]

    def _round(self) -> None:
        if self._exact is not None:
            items = self.items()
            self._exact = None
            self.add(*items)


@compiled
def _count_rounded(bits: np.ndarray, counts: np.ndarray, bins: np.ndarray) -> None:
    for j in range(len(bits)):
        nearest = (u64(bits[j]) + u64(1 << (_DROPPED_BITS - 1))) >> u64(_DROPPED_BITS)
        bins[nearest] += counts[j] if len(counts) else 1
