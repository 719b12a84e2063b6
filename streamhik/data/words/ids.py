"""The bits of a hashed id, which a table's word has, or a category that its column does not list.

Such an id is its column's number, counted from 1, above a hash of the value. The functions take
whole numbers or arrays of them, and a kernel can inline them.
"""

from typing import TypeVar

import numpy as np

Ids = TypeVar("Ids", int, np.ndarray)

HASH_BITS = 47
FIRST_HASHED = 1 << HASH_BITS  # the ids below it, from 0, are features as the data numbers them


def hashed_id(column: Ids, hashed: Ids | int = 0) -> Ids:
    """The id of a hash in the column with this number. That of the hash 0 stands for the column."""
    return column << HASH_BITS | hashed


def is_hashed(ids: Ids) -> Ids:
    return ids >= FIRST_HASHED  # type: ignore[return-value]


def is_numbered(ids: Ids) -> Ids:
    """Whether the ids are neither hashed nor, being negative, made by a step of the pipeline."""
    return (ids >= 0) & (ids < FIRST_HASHED)  # type: ignore[return-value]


def column_of(ids: Ids) -> Ids:
    """The number of a hashed id's column. Any other id gives less than 1."""
    return ids >> HASH_BITS


def hash_of(ids: Ids) -> Ids:
    return ids & np.int64(FIRST_HASHED - 1)  # type: ignore[return-value]
