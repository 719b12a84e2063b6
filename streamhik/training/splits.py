"""Rows whose use the user has settled, by giving validation data or a splitter."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Reader, Source
from streamhik.data.chain import Chain
from streamhik.files.paths import identity
from streamhik.runtime.errors import StreamhikError
from streamhik.training.sample import weights_of

HELD = -1  # a row's use. Any other is how many times it is trained on.


class MarkedSource:
    """A source whose rows have the key 1 if they are held out, and otherwise 0."""

    def __init__(self, source: Source, uses: int | np.ndarray) -> None:
        """`uses` is for all rows, or for each of a source whose size is in rows."""
        self._source = source
        self._uses = uses
        self.name = source.name
        self.paths = source.paths
        self.size = source.size
        self.seekable = source.seekable
        self.schema = source.schema._replace(held_by="validate")

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for reader in self._source.readers(nnz, start):
            yield reader._replace(read=partial(_read, reader, self._span(start, reader.size)))
            start += reader.size

    def split(self, nnz: int) -> list[Source]:
        parts: list[Source] = []
        start = 0
        for part in self._source.split(nnz):
            parts.append(MarkedSource(part, self._span(start, part.size or 0)))
            start += part.size or 0
        return parts

    def _span(self, start: int, size: int) -> int | np.ndarray:
        return self._uses if isinstance(self._uses, int) else self._uses[start : start + size]


def require_apart(source: Source, validation: Source) -> None:
    """Refuse a file or a store that is in both, by whatever pattern, folder or link."""
    trained = set(map(identity, source.paths))
    for path in validation.paths:
        if identity(path) in trained:
            raise StreamhikError(f"--validate: {path} is also trained on; give other rows")


def with_validation(source: Source, validation: Source) -> Source:
    name = f"{source.name} and {validation.name}"
    both = Chain([MarkedSource(source, 1), MarkedSource(validation, HELD)], name)
    apart = bool(source.paths) != bool(validation.paths)  # workers cannot read one of them
    both.schema = both.schema._replace(stays_here=source.schema.stays_here or apart)
    return both


def uses_of(train: object, test: object, rows: int) -> np.ndarray:
    """Give each row's use, from the indices or masks of one of a splitter's splits."""
    try:
        trained, tested = (np.arange(rows)[np.asarray(each)] for each in (train, test))
    except IndexError as error:
        raise StreamhikError(f"a split does not fit the {rows:,} rows: {error}") from None
    uses = np.bincount(trained, minlength=rows).astype(np.int32)
    if uses[tested].any():
        raise StreamhikError("a split has rows that it both trains on and scores")
    uses[tested] = HELD
    return uses


def used(block: Block, uses: int | np.ndarray) -> Block:
    each = np.broadcast_to(uses, block.rows)
    weights = np.abs(each).astype(np.float32)
    return block._replace(
        weights=weights * weights_of(block),
        keys=(each == HELD).astype(float),
    )


def _read(reader: Reader, uses: int | np.ndarray) -> Block:
    return used(reader.read(), uses)
