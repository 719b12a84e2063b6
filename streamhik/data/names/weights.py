"""A model's column of weights, in a store that was converted with it as a feature."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Reader, Source
from streamhik.runtime.errors import StreamhikError, warn


def weighted_by(source: Source, column: str) -> Source:
    """The source with that column's numbers as its rows' weights, if it has them."""
    columns = source.schema.columns
    if columns and columns.kinds.get(column) == "number":
        return _Weighted(source, column, columns.numbers[column, None])
    warn(f"{source.name} lacks the weights of column {column!r}, so each row counts once")
    return source


class _Weighted:
    def __init__(self, source: Source, column: str, feature: int) -> None:
        self._source, self._column, self._feature = source, column, feature
        self.name, self.paths, self.size = source.name, source.paths, source.size
        self.seekable = source.seekable
        self.schema = source.schema._replace(weighted=True)

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for reader in self._source.readers(nnz, start):
            yield reader._replace(read=partial(self._read, reader))

    def split(self, nnz: int) -> list[Source]:
        return [_Weighted(part, self._column, self._feature) for part in self._source.split(nnz)]

    def _read(self, reader: Reader) -> Block:
        block = reader.read()
        entries = np.flatnonzero(block.indices == self._feature)
        weights = np.zeros(block.rows, np.float32)
        weights[block.indptr.searchsorted(entries, "right") - 1] = block.data[entries]
        if block.unlabelled is not None:
            weights[block.unlabelled] = 0
        if not (weights >= 0).all():
            raise StreamhikError(
                f"{self.name}: each row needs a weight in column {self._column!r}:"
                " a number, 0 or more"
            )
        return block._replace(weights=weights)
