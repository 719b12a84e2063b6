"""Scratch space on disk. Its files have no name, so they vanish however the process ends."""

import json
import math
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Lock

Key = int | tuple[int | str, ...]
Spans = Iterable[tuple[int, int]]  # the offset and size in a file of each next part of an array

_ARRAY_BYTES = 128  # that an array takes beside its contents


class ScratchFile:
    def __init__(self, folder: str | None, size: int = 0) -> None:
        """It starts as `size` zeros."""
        self._folder = folder or tempfile.gettempdir()
        with self._naming_the_folder():
            os.makedirs(self._folder, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            self._file.truncate(size)
        self._lock = Lock()
        self.close = weakref.finalize(self, self._file.close)

    def write(self, array: np.ndarray, offset: int) -> None:
        self.scatter(array, [(offset, array.nbytes)])

    def read_into(self, array: np.ndarray, offset: int) -> np.ndarray:
        return self.gather(array, [(offset, array.nbytes)])

    def scatter(self, array: np.ndarray, spans: Spans) -> None:
        self._move(getattr(os, "pwritev", partial(self._seeking, self._file.write)), array, spans)

    def gather(self, array: np.ndarray, spans: Spans) -> np.ndarray:
        self._move(getattr(os, "preadv", partial(self._seeking, self._file.readinto)), array, spans)
        return array

    def _seeking(
        self, call: Callable[[memoryview], int], _: int, parts: list[memoryview], at: int
    ) -> int:
        """For Windows. Elsewhere it would be slower, and forked processes would share the place."""
        with self._lock:
            self._file.seek(at)
            return call(parts[0])

    def _move(self, call: Callable[..., int], array: np.ndarray, spans: Spans) -> None:
        raw, file, at = array.reshape(-1).view(np.uint8).data, self._file.fileno(), 0
        with self._naming_the_folder():
            for offset, size in spans:
                stop = at + size
                while at < stop:
                    done = call(file, [raw[at:stop]], offset)
                    if not done:
                        raise OSError(0, "the file was cut short")
                    at, offset = at + done, offset + done

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamhikError(
                f"scratch folder {self._folder}: {error.strerror}; choose another with --scratch"
            ) from None


class DiskArray:
    """Zeros at first. It is read and written by slices of its first axis."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, folder: str | None) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._stride = math.prod(shape[1:]) * self.dtype.itemsize
        self._file = ScratchFile(folder, shape[0] * self._stride)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        array = np.empty((stop - start, *self.shape[1:]), self.dtype)
        return self._file.read_into(array, start * self._stride)

    def __setitem__(self, span: slice, values: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(values, self.dtype), span.start * self._stride)

    def gather(
        self, starts: np.ndarray, counts: np.ndarray, room: np.ndarray | None = None
    ) -> np.ndarray:
        """Several slices, one after another, at the start of `room` if that is given."""
        shape = counts.sum(), *self.shape[1:]
        array = np.empty(shape, self.dtype) if room is None else room[: shape[0]]
        return self._file.gather(array, self._spans(starts, counts))

    def scatter(self, starts: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        self._file.scatter(values, self._spans(starts, counts))

    def _spans(self, starts: np.ndarray, counts: np.ndarray) -> Spans:
        return zip((starts * self._stride).tolist(), (counts * self._stride).tolist(), strict=True)


Spillable = np.ndarray | DiskArray


def spillable(
    shape: tuple[int, ...], dtype: DTypeLike, limit: float, folder: str | None
) -> Spillable:
    """Zeros: in memory up to `limit` bytes, and otherwise on disk."""
    fits = math.prod(shape) * np.dtype(dtype).itemsize <= limit
    return np.zeros(shape, dtype) if fits else DiskArray(shape, dtype, folder)


class Tape:
    """Records of arrays, in order: in memory until they pass `limit` bytes, then all on disk."""

    def __init__(self, limit: int, folder: str | None) -> None:
        self._room, self._folder = limit, folder
        self._held: deque[Sequence[np.ndarray]] = deque()
        self._file: ScratchFile | None = None
        self._end = 0

    @property
    def is_on_disk(self) -> bool:
        return self._room < 0

    def append(self, record: Sequence[np.ndarray]) -> None:
        self._held.append(record)
        self._room -= sum(array.nbytes + _ARRAY_BYTES for array in record)
        while self._room < 0 and self._held:
            self._file = self._file or ScratchFile(self._folder)
            record = self._held.popleft()
            header = json.dumps([(array.shape, array.dtype.str) for array in record]).encode()
            for array in (np.array([len(header)]), np.frombuffer(header, np.uint8), *record):
                self._file.write(array, self._end)
                self._end += array.nbytes

    def drain(self) -> Iterator[Sequence[np.ndarray]]:
        """Each record, for the last time. Its space is then free for what is made from it."""
        while self._held:
            yield self._held.popleft()
        yield from self
        self._file, self._end = None, 0

    def __iter__(self) -> Iterator[Sequence[np.ndarray]]:
        file, at = self._file, 0

        def read(shape: int | list[int], dtype: DTypeLike) -> np.ndarray:
            nonlocal at
            assert file
            array = file.read_into(np.empty(shape, dtype), at)
            at += array.nbytes
            return array

        while at < self._end:
            header = read(int(read(1, int)[0]), np.uint8)
            yield [read(*entry) for entry in json.loads(header.tobytes())]
        yield from self._held


class ScratchArrays:
    """Arrays by key: in memory until they pass `limit` bytes, and from then on all on disk."""

    def __init__(self, limit: int, folder: str | None) -> None:
        self._limit, self._folder = limit, folder
        self._lock = Lock()
        self._held: dict[Key, np.ndarray] = {}
        self._stored: dict[Key, tuple[int, tuple[int, ...], np.dtype]] = {}
        self._file: ScratchFile | None = None
        self._size = 0

    def __setitem__(self, key: Key, array: np.ndarray) -> None:
        with self._lock:
            self._held[key] = array
            self._stored[key] = (self._size, array.shape, array.dtype)
            self._size += array.nbytes
            if self._size <= self._limit:
                return
            file = self._file = self._file or ScratchFile(self._folder)
            leaving, self._held = self._held, {}
        for each, values in leaving.items():
            file.write(values, self._stored[each][0])

    def __getitem__(self, key: Key) -> np.ndarray:
        if self._file is None:
            return self._held[key]
        offset, shape, dtype = self._stored[key]
        return self._file.read_into(np.empty(shape, dtype), offset)

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[key] for key in sorted(self._stored))
