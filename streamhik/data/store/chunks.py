"""One-dimensional Zarr arrays, a chunk at a time: Blosc lz4, then crc32c.

Chunks are read here and not through zarr, which reads a missing one as zeros.
"""

from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import lru_cache, partial

import google_crc32c
import numpy as np
from numcodecs import blosc

from streamhik.files.folders import Folder

# As zarr does: we bring our own threads, and Blosc's would order a chunk's blocks at random.
blosc.use_threads = False

LEVEL = 5
_CACHED_CHUNKS = 2
_PENDING_CHUNKS = 8


@dataclass
class ArrayInfo:
    dtype: str
    chunk: int
    length: int = 0
    # Each chunk's checksum again, which tells it from a sound chunk of another place or store.
    checksums: list[int] = field(default_factory=list)


def shuffled(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


def encode(values: np.ndarray, chunk: int) -> bytes:
    if len(values) < chunk:  # Zarr stores the last chunk at full size
        values = np.concatenate([values, np.zeros(chunk - len(values), values.dtype)])
    return sealed(blosc.compress(values, b"lz4", LEVEL, int(shuffled(values.dtype)), 0))


def sealed(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(4, "little")


def checksum_of(encoded: bytes) -> int:
    return int.from_bytes(encoded[-4:], "little")


def unseal(folder: Folder, key: str, checksum: int) -> bytes:
    try:
        encoded = folder.read(key)
    except FileNotFoundError:
        raise folder.damaged(f"chunk {key} is missing") from None
    payload = encoded[:-4]
    if len(encoded) < 4 or google_crc32c.value(payload) != checksum_of(encoded):
        raise folder.damaged(f"chunk {key} fails its checksum; it is cut short or corrupt")
    if checksum_of(encoded) != checksum:
        raise folder.damaged(f"chunk {key} belongs elsewhere; was the store replaced while open?")
    return payload


class ArrayReader:
    """Gives `[start:stop]` as a new array. Any thread may read."""

    def __init__(self, folder: Folder, key: str, info: ArrayInfo) -> None:
        self._info, self._decode = info, partial(_decode, folder, key, info)
        self.dtype = np.dtype(info.dtype)
        self.shape: tuple[int, ...] = (info.length,)
        self._shared = lru_cache(_CACHED_CHUNKS)(self._decode)  # chunks that two blocks share

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self._info.length)
        size = self._info.chunk
        values = np.empty(max(stop - start, 0), self.dtype)
        for index in range(start // size, -(-stop // size) if len(values) else 0):
            first, last = max(start, index * size), min(stop, (index + 1) * size)
            into = values[first - start : last - start]
            if last - first == size:
                self._decode(index, into)
            else:
                into[:] = self._shared(index)[first - index * size : last - index * size]
        return values


def _decode(
    folder: Folder, array: str, info: ArrayInfo, index: int, into: np.ndarray | None = None
) -> np.ndarray:
    key = f"{array}/c/{index}"
    payload = unseal(folder, key, info.checksums[index])
    into = np.empty(info.chunk, info.dtype) if into is None else into
    # Blosc trusts its header: bytes 4 to 8 hold the decoded size, 12 to 16 the encoded one.
    sizes = [int.from_bytes(payload[at : at + 4], "little") for at in (4, 12)]
    if sizes != [into.nbytes, len(payload)]:
        raise folder.damaged(f"chunk {key} has the wrong size")
    try:
        blosc.decompress(payload, into)
    except RuntimeError:
        raise folder.damaged(f"chunk {key} cannot be decompressed") from None
    return into


class ArrayWriter:
    """Appends values, and has `pool` encode and write each chunk as it fills."""

    def __init__(
        self, folder: Folder, key: str, dtype: np.dtype, chunk: int, pool: Executor
    ) -> None:
        self._folder, self._key, self._pool = folder, key, pool
        self._info = ArrayInfo(dtype.str, chunk)
        self._tail = np.empty(0, dtype)
        self._pending: deque[Future[int]] = deque()

    def __len__(self) -> int:
        return self._info.length

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._info.dtype)

    def append(self, values: np.ndarray) -> None:
        """`values` must not change afterwards. A wider type widens the whole array."""
        dtype = np.promote_types(self._info.dtype, values.dtype)
        if dtype != self._info.dtype:
            self._widen(dtype)
        self._info.length += len(values)
        size = self._info.chunk
        room = size - len(self._tail)
        self._tail = np.concatenate([self._tail, values[:room]], dtype=dtype)
        if len(self._tail) == size:
            self._submit(self._tail)
            whole = room + (len(values) - room) // size * size
            for start in range(room, whole, size):
                self._submit(np.ascontiguousarray(values[start : start + size], dtype))
            self._tail = values[whole:].astype(dtype)

    def close(self) -> ArrayInfo:
        if len(self._tail):
            self._submit(self._tail)
        self._wait(0)
        return self._info

    def _submit(self, values: np.ndarray) -> None:
        index = len(self._info.checksums) + len(self._pending)
        self._pending.append(self._pool.submit(self._write, index, values))
        self._wait(_PENDING_CHUNKS)

    def _wait(self, pending: int) -> None:
        while len(self._pending) > pending:
            self._info.checksums.append(self._pending.popleft().result())

    def _write(self, index: int, values: np.ndarray) -> int:
        encoded = encode(values, self._info.chunk)
        self._folder.write(f"{self._key}/c/{index}", encoded)
        return checksum_of(encoded)

    def _widen(self, dtype: np.dtype) -> None:
        self._wait(0)
        for index in range(len(self._info.checksums)):
            values = _decode(self._folder, self._key, self._info, index).astype(dtype)
            self._info.checksums[index] = self._write(index, values)
        self._info.dtype = dtype.str
