"""A missing number takes its feature's median, and sets a flag of its own.

So a gap that training never saw is harmless, and one that it did see can mean something.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block, slices
from streamhik.data.words.ids import is_numbered
from streamhik.features.dictionary import Dictionary, counted
from streamhik.features.ids import Kind
from streamhik.features.levels.ranks import Distinct
from streamhik.features.steps import FitContext, Step

_AT_ONCE = 1 << 18  # features; a few very long rows have millions


@dataclass(frozen=True, eq=False)
class Missing(Step):
    number = 30

    features: np.ndarray  # int64: those whose median is not zero
    medians: np.ndarray

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0)).updated(sample, context)

    def updated(self, sample: Block, context: FitContext) -> Self:
        ids, rows = counted(sample.indices)
        dense = np.setdiff1d(ids[(2 * rows > sample.rows) & is_numbered(ids)], context.known)
        features, medians = self.features, self.medians
        for some in slices(len(dense), _AT_ONCE):
            found = Distinct.of(sample, dense[some])
            found = found.where(found.medians())
            features = np.append(features, dense[some][found.owners])
            medians = np.append(medians, found.values)
        return replace(self, features=features, medians=medians)

    def __call__(self, block: Block) -> Block:
        if not np.isnan(block.data.min(initial=0)):
            return block
        gaps = np.flatnonzero(np.isnan(block.data))
        ids = block.indices[gaps]
        medians = np.append(self.medians, 0)[self.lookup.get(ids)]
        exact = (medians.astype(block.data.dtype) == medians).all()
        data = block.data.astype(block.data.dtype if exact else float)
        data[gaps] = medians
        rows = block.indptr.searchsorted(gaps, "right") - 1
        marked = block._replace(data=data).with_entries(
            rows, self.ids(ids, Kind.FLAG), np.ones(len(ids))
        )
        return marked if medians.all() else marked.without(marked.data == 0)

    def check(self) -> None:
        if self.medians.shape != (len(self.features),) or not np.isfinite(self.medians).all():
            raise ValueError("the medians have the wrong form")

    def name(self, payload: int, name_of: Callable[[int], str]) -> str:
        return f"{name_of(payload)} is missing"

    @cached_property
    def lookup(self) -> Dictionary:
        return Dictionary.of(self.features, np.arange(len(self.features)))
