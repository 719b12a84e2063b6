"""Rows between their one read and their encoding, while the levels are still unknown."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.svm.encoding.dictionary import number_keys
from streamhik.svm.encoding.histogram import EXACT_VALUES, rounded


class Compact(NamedTuple):
    """A block names few ids and values, so a non-zero is two small numbers: mostly 3 or 4 bytes."""

    lengths: np.ndarray  # of the rows
    id_numbers: np.ndarray
    value_numbers: np.ndarray
    ids: np.ndarray
    values: np.ndarray


class Counts(NamedTuple):
    ids: np.ndarray
    values: np.ndarray
    is_rounded: bool


def compact(block: Block) -> tuple[Compact, Counts]:
    """Values are rounded only if they are so many that the histogram of all rows rounds too."""
    most = max(len(block.data), 1)
    by_id, exact = (
        number_keys(block.indices, most),
        number_keys(block.data.view(np.int32), EXACT_VALUES),
    )
    by_value = exact or number_keys(rounded(block.data).view(np.int32), most)
    assert by_id and by_value
    lengths = np.diff(block.indptr)
    lengths = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))
    rows = Compact(lengths, by_id[0], by_value[0], by_id[1], by_value[1].view(np.float32))
    return rows, Counts(by_id[2], by_value[2], exact is None)
