"""Several sources, read as one."""

from collections.abc import Iterator, Sequence

from streamhik.data.blocks import Reader, Source


class Chain:
    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts, self.name, self.schema = parts, parts[0].name, parts[0].schema
        self.paths = list(dict.fromkeys(path for part in parts for path in part.paths))
        self.rereadable = all(part.rereadable for part in parts)
        sizes = [part.size for part in parts if part.size is not None]
        self.size = sum(sizes) if len(sizes) == len(parts) else None

    def readers(self, nnz: int) -> Iterator[Reader]:
        return (reader for part in self._parts for reader in part.readers(nnz))

    def split(self, nnz: int) -> list[Source]:
        return [piece for part in self._parts for piece in part.split(nnz)]
