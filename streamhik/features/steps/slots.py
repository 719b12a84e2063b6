"""Where a table has more words and categories than there is room for, the rare ones share slots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.words.ids import column_of, hashed_id, is_hashed
from streamhik.features.dictionary import ABSENT, Dictionary, expected_keys
from streamhik.features.steps import FitContext, Step
from streamhik.runtime.compiler import compiled, inlined, u64

_CATEGORY_BYTES, _WORD_BYTES = 110, 320  # in the dictionary and the solver's tables
_MOST_WORDS = 1 << 20  # rarer ones teach little, and push the table out of the cache
_FULL = 0.9  # of a dictionary's room


@dataclass(frozen=True, eq=False)
class Slots(Step):
    number = 5

    frequent: np.ndarray  # int64: the ids that stay as they are
    slots: np.ndarray  # int64: how many each column has, by an id's high bits; 0 if it needs none

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self | None:
        if not (context.columns and context.is_table and sample.rows):
            return None
        ids, counts = np.unique(sample.indices[is_hashed(sample.indices)], return_counts=True)
        columns = column_of(ids.astype(np.int64))
        growth = context.rows / sample.rows
        expected = np.zeros(len(context.columns.names) + 1)
        for column in np.unique(columns):
            expected[column] = expected_keys(counts[columns == column], growth)
        has_words = bool(context.columns.texts)
        room = context.room // (_WORD_BYTES if has_words else _CATEGORY_BYTES)
        room = min(1 << room.bit_length() >> 1, _MOST_WORDS if has_words else room)
        if expected.sum() <= _FULL * room:
            return None
        frequent = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), room // 2)]
        rare = expected - np.bincount(columns[frequent], minlength=len(expected))
        # The square root spares columns of few values, where a collision costs most.
        weights = np.sqrt(np.maximum(rare, 0))
        slots = np.ceil((_FULL * room - len(frequent)) * weights / weights.sum())
        return cls(ids[frequent], np.where(slots < rare, slots, 0).astype(np.int64))

    def __call__(self, block: Block) -> Block:
        ids = block.indices.astype(np.int64)
        _share(ids, self.lookup.get(ids), self.slots.copy())
        return block._replace(indices=ids)

    def check(self) -> None:
        if self.slots.dtype != np.int64 or self.slots.ndim != 1 or self.slots.min() < 0:
            raise ValueError("the slots have the wrong form")

    @cached_property
    def lookup(self) -> Dictionary:
        return Dictionary.of(self.frequent, np.zeros(len(self.frequent), np.int64))


_column_of, _hashed_id = inlined(column_of), inlined(hashed_id)


@compiled
def _share(ids: np.ndarray, found: np.ndarray, slots: np.ndarray) -> None:
    """Put each rare id into a slot of its column, which is a hash that no value has."""
    for j in range(len(ids)):
        column = _column_of(ids[j])
        count = slots[min(u64(column), u64(len(slots) - 1))]
        shares = (found[j] == ABSENT) & (u64(column - 1) < u64(len(slots) - 1)) & (count != 0)
        slot = (ids[j] & 0xFFFFFFFF) * count >> 32
        ids[j] ^= (ids[j] ^ _hashed_id(column, slot)) & -np.int64(shares)  # without a branch
