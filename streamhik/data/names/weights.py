"""A model's column of weights, in a store that was converted with it as a feature."""

from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.data.chain import Mapped
from streamhik.runtime.errors import StreamhikError, warn


def weighted_by(source: Source, column: str) -> Source:
    """Take that column's numbers as the rows' weights, or warn if the source lacks it."""
    columns = source.schema.columns
    if columns and columns.kinds.get(column) == "number":
        weighted = partial(_weighted, source.name, column, columns.numbers[column, None])
        return Mapped(source, weighted, source.schema._replace(weighted=True))
    warn(f"{source.name} lacks the weights of column {column!r}, so each row counts once")
    return source


def _weighted(source: str, column: str, feature: int, block: Block) -> Block:
    entries = np.flatnonzero(block.indices == feature)
    weights = np.zeros(block.rows, np.float32)
    weights[block.indptr.searchsorted(entries, "right") - 1] = block.data[entries]
    if block.unlabelled is not None:
        weights[block.unlabelled] = 0
    if not (weights >= 0).all():
        raise StreamhikError(
            f"{source}: each row needs a weight in column {column!r}: a number, 0 or more"
        )
    return block._replace(weights=weights)
