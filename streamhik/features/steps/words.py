"""Weighs the words of each text column by tf-idf, to a sum of 1, so that others keep their say."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.words.ids import column_of, hash_of, hashed_id
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import Kind
from streamhik.features.steps import FitContext, Step
from streamhik.runtime.compiler import as_float, compiled, inlined, u64
from streamhik.runtime.errors import StreamhikError

MAX_TEXTS = column_of(1 << 54)
_DAMPED = (1 + np.log(np.maximum(np.arange(256), 1))).astype(np.float32)  # of small counts


@dataclass(frozen=True, eq=False)
class Words(Step):
    number = 15
    joins_updates = True

    columns: np.ndarray  # int64: the high bits of each text column's ids
    features: np.ndarray  # int64: the words of the sample
    weights: np.ndarray  # float32: their idf
    unseen: float
    damps: bool  # unless the user has weighed the counts already

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self | None:
        if not (context.columns and context.columns.texts):
            return None
        if len(context.columns.texts) > MAX_TEXTS:
            raise StreamhikError(f"more than {MAX_TEXTS} columns of text, the limit")
        columns = np.array(
            [context.columns.names.index(name) + 1 for name in context.columns.texts]
        )
        options = context.options
        power = 1 if context.columns.grams else 2  # in long texts, common words need more damping
        power *= options.idf is None
        words = sample.indices[np.isin(column_of(sample.indices.astype(np.int64)), columns)]
        ids, counts = np.unique(words.astype(np.int64), return_counts=True)
        # A word of one row weighs as an unseen one, or training rows would differ from new ones.
        ids, counts = ids[counts > 1], counts[counts > 1]
        weights = (np.log((1 + sample.rows) / (1 + np.append(counts, 1))) + 1) ** power
        return cls(
            columns, ids, weights[:-1].astype(np.float32), float(weights[-1]), not options.tf
        )

    def updated(self, sample: Block, context: FitContext) -> Self:
        """Old columns keep their weights, and a new one gets those of this sample."""
        if not (new := self.fit(sample, context)):
            return self
        columns = np.setdiff1d(new.columns, self.columns)
        own = np.isin(column_of(new.features), columns)
        # All columns share the weight of an unseen word. Their sums of 1 undo this factor.
        weights = new.weights[own] * np.float32(self.unseen / new.unseen)
        return replace(
            self,
            columns=np.append(self.columns, columns),
            features=np.append(self.features, new.features[own]),
            weights=np.append(self.weights, weights),
        )

    def __call__(self, block: Block) -> Block:
        dictionary, firsts = self.lookup
        ids, data = block.indices.astype(np.int64), block.data.copy()
        _weigh(block.indptr, ids, data, dictionary.get(ids), firsts, self.unseen, self.damps)
        return block._replace(indices=ids, data=data)

    def check(self) -> None:
        if self.weights.dtype != np.float32 or self.weights.shape != (len(self.features),):
            raise ValueError("the words' weights have the wrong form")
        if not (len(self.columns) <= MAX_TEXTS and 0 < self.columns.min() < 1 << 16):
            raise ValueError("a text column is out of range")

    def name(self, payload: int, name_of: Callable[[int], str]) -> str:
        return name_of(int(self.hashed(np.array(payload))))

    def hashed(self, payloads: np.ndarray) -> np.ndarray:
        """Give the hashed ids that these words had before this step."""
        return hashed_id(self.columns[column_of(payloads)], hash_of(payloads))

    @cached_property
    def lookup(self) -> tuple[Dictionary, np.ndarray]:
        """Each word's weight as bits, and each column's first new id, or 0 if it is no text."""
        firsts = np.zeros(self.columns.max() + 1, np.int64)
        firsts[self.columns] = self.ids(hashed_id(np.arange(len(self.columns))), Kind.WEIGHT)
        return Dictionary.of(self.features, self.weights.view(np.int32).astype(np.int64)), firsts


_column_of, _hash_of = inlined(column_of), inlined(hash_of)


@compiled
def _weigh(
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    firsts: np.ndarray,
    unseen: float,
    damps: bool,
) -> None:
    """Weight and renumber the words in place. A column's entries lie together in their row."""
    for i in range(len(indptr) - 1):
        start = stop = indptr[i]
        while (start := stop) < indptr[i + 1]:
            column = _column_of(ids[start])
            while stop < indptr[i + 1] and _column_of(ids[u64(stop)]) == column:
                stop += 1
            if not (0 < column < len(firsts) and firsts[column]):
                continue
            total = 0.0
            for j in range(u64(start), u64(stop)):
                count = values[j]
                if damps:
                    small = count < len(_DAMPED) and count == np.rint(count)
                    count = _DAMPED[u64(count)] if small else 1 + np.log(max(count, 1))
                values[j] = count * (
                    unseen if weights[j] == ABSENT else as_float(np.uint32(weights[j]))
                )
                total += values[j]
                ids[j] = firsts[column] - _hash_of(ids[j])
            for j in range(u64(start), u64(stop)):
                values[j] /= total
