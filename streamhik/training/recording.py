"""Piped, compressed or remote rows are read once, even if they must be seen before the survey."""

from collections.abc import Iterator
from functools import partial

from streamhik.data.blocks import Block, Reader, Source
from streamhik.files.scratch import ScratchArrays


class RecordedSource:
    """A source that records another on its first read, and plays the record back after that."""

    rereadable = True

    def __init__(self, source: Source, arrays: ScratchArrays) -> None:
        self._source, self._arrays = source, arrays
        self.name, self.paths, self.size = source.name, source.paths, source.size
        self.schema = source.schema
        self._blocks: list[Reader] | None = None

    def readers(self, nnz: int) -> Iterator[Reader]:
        if self._blocks is not None:
            yield from self._blocks
            return
        blocks = []
        for number, reader in enumerate(self._source.readers(nnz)):
            kept: list[str] = []
            blocks.append(reader._replace(read=partial(self._play, number, kept)))
            yield reader._replace(read=partial(_record, self._arrays, number, kept, reader))
        self._blocks = blocks

    def split(self, nnz: int) -> list[Source]:
        return self._source.split(nnz)

    def _play(self, number: int, kept: list[str]) -> Block:
        return Block(**{name: self._arrays[number, name] for name in kept})


def _record(arrays: ScratchArrays, number: int, kept: list[str], reader: Reader) -> Block:
    block = reader.read()
    for name, array in block._asdict().items():
        if array is not None:
            arrays[number, name] = array
            kept.append(name)
    return block
