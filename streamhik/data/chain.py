"""Sources that are made of others: several read as one, or one with its blocks changed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from streamhik.data.blocks import Block, Reader, Schema, Source
from streamhik.runtime.errors import StreamhikError


class Chain:
    """The rows of several sources, one after another."""

    def __init__(self, parts: Sequence[Source], name: str | None = None) -> None:
        first, widths = parts[0].schema, [part.schema.width for part in parts]
        for part in parts:
            if (part.schema.labels, part.schema.multilabel) != (first.labels, first.multilabel):
                raise StreamhikError(
                    f"{parts[0].name} and {part.name} differ in their labels' kind"
                )
        self._parts, self.name = parts, name or parts[0].name
        self.schema = first._replace(
            width=None if None in widths else max(width or 0 for width in widths),
            reader_bytes=max(part.schema.reader_bytes for part in parts),
            sized_in_bytes=any(part.schema.sized_in_bytes for part in parts),
        )
        self.paths = list(dict.fromkeys(path for part in parts for path in part.paths))
        self.seekable = all(part.seekable for part in parts)
        sizes = [part.size for part in parts if part.size is not None]
        self.size = sum(sizes) if len(sizes) == len(parts) else None

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for part in self._parts:
            if not start or start < (part.size or 0):
                yield from part.readers(nnz, start)
            start = max(start - (part.size or 0), 0)

    def split(self, nnz: int) -> list[Source]:
        return [piece for part in self._parts for piece in part.split(nnz)]


class Mapped:
    """A source whose blocks pass through a function, on the thread or worker that reads them."""

    def __init__(self, source: Source, function: Callable[[Block], Block], schema: Schema) -> None:
        self._source, self._function, self.schema = source, function, schema
        self.name, self.paths, self.size = source.name, source.paths, source.size
        self.seekable = source.seekable

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for reader in self._source.readers(nnz, start):
            yield reader._replace(read=partial(self._read, reader))

    def split(self, nnz: int) -> list[Source]:
        return [Mapped(part, self._function, self.schema) for part in self._source.split(nnz)]

    def _read(self, reader: Reader) -> Block:
        return self._function(reader.read())


def name_of(names: Sequence[str]) -> str:
    """Name several inputs in a message."""
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
