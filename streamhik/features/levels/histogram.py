"""How often each non-zero value occurs. Exact counts merge, whatever the order of the rows."""

import numpy as np

from streamhik.features.dictionary import Dictionary

EXACT_VALUES = 4096
STEP = 1 << 15  # between the bits of two rounded values, which moves one by at most 0.2%


class Histogram:
    """Counts distinct values exactly while they are few, and rounded ones after that."""

    def __init__(self) -> None:
        self._counts = Dictionary()
        self.is_rounded = False

    def add(self, values: np.ndarray, counts: np.ndarray, is_rounded: bool = False) -> None:
        values, counts = values[counts > 0], counts[counts > 0]
        values = rounded(values) if self.is_rounded else values
        self._counts.add(values.view(np.int32), counts)  # only a NaN has the bits of ABSENT
        if not self.is_rounded and (is_rounded or self._counts.size > EXACT_VALUES):
            items = self.items()
            self._counts, self.is_rounded = Dictionary(), True
            self.add(*items)

    def merge(self, other: "Histogram") -> None:
        self.add(*other.items(), other.is_rounded)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """The float32 values, rising, and their counts."""
        bits, counts = self._counts.items()
        values = np.nan_to_num(bits.astype(np.uint32).view(np.float32))  # rounded up to infinity
        order = np.argsort(values)
        order = order[values[order] != 0]
        return values[order], counts[order]


def rounded(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.int32) + np.int32(STEP // 2)
    return np.bitwise_and(bits, np.int32(-STEP), out=bits).view(np.float32)


def between_rounded(edges: np.ndarray) -> np.ndarray:
    """The edges, moved so that each value is on the same side of them as its rounded one."""
    bits = edges.view(np.int32).astype(np.int64)
    positive = -(-bits // STEP) * STEP - STEP // 2
    negative = bits // STEP * STEP + STEP // 2 - 1
    return np.where(bits > 0, positive, negative).astype(np.int32).view(np.float32)
