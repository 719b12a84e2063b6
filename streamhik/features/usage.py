"""What --scale-features and --idf need of all rows, which a sample cannot tell."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import Dictionary
from streamhik.options import Options


@dataclass
class Usage:
    """How large each feature gets and how many rows have it, as far as the options ask."""

    rows: int = 0
    peaks: Dictionary = field(default_factory=Dictionary)  # the bits of magnitudes
    counts: Dictionary = field(default_factory=Dictionary)

    @classmethod
    def merged(cls, parts: Iterable["Usage"]) -> "Usage":
        whole, *others = parts
        for part in others:
            whole.rows += part.rows
            whole.peaks.add(*part.peaks.items(), peak=True)
            whole.counts.add(*part.counts.items())
        return whole

    def add(self, block: Block, options: Options) -> None:
        self.rows += block.rows
        if options.scale_features:
            self.peaks.add(block.indices, magnitude_bits(block.data), peak=True)
        if options.idf:
            self.counts.add(block.indices)


def magnitude_bits(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the float32 magnitudes that they spell."""
    return np.nan_to_num(np.abs(values, dtype=np.float32)).view(np.int32).astype(np.int64)
