"""Scratch space on disk. Its files have no name, so they vanish however the process ends."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Lock

Spans = Iterable[tuple[int, int]]  # the offset and size in a file of each next part of an array


class ScratchError(StreamhikError):
    """The scratch folder cannot be written or read, as when its disk is full."""


class ScratchFile:
    def __init__(self, folder: str | None, size: int = 0) -> None:
        """Open a file of `size` zeros in the folder."""
        self._folder = folder or tempfile.gettempdir()
        with self._naming_the_folder():
            os.makedirs(self._folder, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            self._file.truncate(size)
            if hasattr(os, "posix_fadvise"):
                # Reading ahead fills the cache with huge pages, and a short write walks all of one.
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        self._lock = Lock()
        self.close = weakref.finalize(self, self._file.close)

    def scatter(self, array: np.ndarray, spans: Spans) -> None:
        self._move(getattr(os, "pwritev", partial(self._seeking, self._file.write)), array, spans)

    def gather(self, array: np.ndarray, spans: Spans) -> np.ndarray:
        self._move(getattr(os, "preadv", partial(self._seeking, self._file.readinto)), array, spans)
        return array

    def move_many(
        self, array: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, writes: bool
    ) -> None:
        """Read or write many spans in a compiled loop. Python does any rest, and reports errors."""
        from streamhik.files.spans import move_spans

        raw = array.reshape(-1).view(np.uint8)
        assert sizes.sum() == len(raw)
        file = self._file.fileno()
        done = move_spans(file, writes, raw.ctypes.data, offsets, sizes) if os.name != "nt" else 0
        rest = zip(offsets[done:].tolist(), sizes[done:].tolist(), strict=True)
        (self.scatter if writes else self.gather)(raw[sizes[:done].sum() :], rest)

    def mapped(self, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        with self._naming_the_folder(), self._lock:
            return np.asarray(np.memmap(self._file, dtype, "r+", offset, shape))

    def expect(self, offsets: np.ndarray, sizes: np.ndarray) -> None:
        """Have the system start on these spans, so that the disk works while we compute."""
        if hasattr(os, "posix_fadvise"):
            from streamhik.files.spans import advise_spans

            advise_spans(self._file.fileno(), os.POSIX_FADV_WILLNEED, offsets, sizes)

    def _seeking(
        self, call: Callable[[memoryview], int], _: int, parts: list[memoryview], at: int
    ) -> int:
        """Seek, and then read or write, for Windows, which has no call that does both."""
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
            raise ScratchError(
                f"scratch folder {self._folder}: {error.strerror}; choose another with --scratch"
            ) from None


class ScratchArray:
    """Zeros at first: in memory up to `limit` bytes, and on disk beyond.

    It is read and written by slices of its first axis. In memory those are views, which must not
    be used after an `append`.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        shape: tuple[int, ...] = (0,),
        limit: float = math.inf,
        folder: str | None = None,
    ) -> None:
        self.dtype, self.shape, self.limit, self._folder = np.dtype(dtype), shape, limit, folder
        self._stride = math.prod(shape[1:]) * self.dtype.itemsize
        self._start = 0  # in the file
        self.held: np.ndarray | None = None  # with room to grow
        if shape[0] * self._stride <= limit:
            self.held = np.zeros(shape, dtype)
        else:
            self._file = ScratchFile(folder, shape[0] * self._stride)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        if self.held is not None:
            return self.held[start:stop]
        array = np.empty((stop - start, *self.shape[1:]), self.dtype)
        return self._file.gather(array, [(self._start + start * self._stride, array.nbytes)])

    def __setitem__(self, span: slice, values: np.ndarray) -> None:
        if self.held is not None:
            self.held[span] = values
        else:
            values = np.ascontiguousarray(values, self.dtype)
            self._file.scatter(values, [(self._start + span.start * self._stride, values.nbytes)])

    def mapped(self) -> np.ndarray:
        """View the whole array. Only the parts that are used take memory, while the view lasts."""
        held = self.held is not None
        return self[:] if held else self._file.mapped(self._start, self.dtype, self.shape)

    def reserve(self, length: int) -> None:
        """Make room for this length, or move to disk if that passes the limit."""
        if length * self._stride > self.limit:
            self.spill()
        elif self.held is not None and length > len(self.held):
            room = min(max(length, len(self.held) * 5 // 4), self.limit / self._stride)
            if len(self):
                self.held.resize((int(room), *self.shape[1:]), refcheck=False)  # mostly in place
            else:
                self.held = np.empty((int(room), *self.shape[1:]), self.dtype)

    def grow(self, count: int) -> slice:
        """Lengthen the array by so many entries, and return their place."""
        self.reserve(len(self) + count)
        self.shape = (len(self) + count, *self.shape[1:])
        return slice(len(self) - count, len(self))

    def append(self, values: np.ndarray) -> None:
        self[self.grow(len(values))] = values

    def spill(self) -> None:
        if self.held is not None:
            values, self.held = self[:], None
            self._file = ScratchFile(self._folder)
            self[0 : len(self)] = values

    def hold(self) -> np.ndarray:
        """Return the whole array, and keep it in memory from now on."""
        if self.held is None:
            self.held = self[:]
            del self._file
        self.held.resize(self.shape, refcheck=False)
        return self.held

    def gather(
        self, starts: np.ndarray, counts: np.ndarray, room: np.ndarray | None = None
    ) -> np.ndarray:
        """Read several slices from disk into one array, which is the start of `room` if given."""
        shape = counts.sum(), *self.shape[1:]
        array = np.empty(shape, self.dtype) if room is None else room[: shape[0]]
        self._file.move_many(array, starts * self._stride, counts * self._stride, writes=False)
        return array

    def expect(self, starts: np.ndarray, counts: np.ndarray) -> None:
        """Tell the system that these slices on disk will be gathered soon."""
        self._file.expect(starts * self._stride, counts * self._stride)

    def scatter(self, starts: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        self._file.move_many(values, starts * self._stride, counts * self._stride, writes=True)


Array = np.ndarray | ScratchArray


class ScratchSpace:
    """Keeps arrays as they are until they take `limit` bytes, and further ones in one file."""

    def __init__(self, limit: int, folder: str | None) -> None:
        self._limit, self._folder = limit, folder
        self._file: ScratchFile | None = None
        self._end = self.held_bytes = 0

    def keep(self, array: np.ndarray) -> Array:
        if self.held_bytes + array.nbytes <= self._limit or not array.nbytes:
            self.held_bytes += array.nbytes
            return array if array.flags.owndata else array.copy()  # without the rest of its base
        self._file = self._file or ScratchFile(self._folder)
        kept = ScratchArray(array.dtype, (0, *array.shape[1:]))
        kept.held, kept._file, kept._start = None, self._file, self._end
        kept.append(array)
        self._end += -(-array.nbytes // 16) * 16  # so that the next one is aligned if it is mapped
        return kept
