"""Scratch space on disk. Its files have no name, so they vanish however the process ends."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamhik.runtime.errors import StreamhikError

Key = int | tuple[int | str, ...]


class ScratchFile:
    def __init__(self, folder: str | None) -> None:
        self._folder = folder or tempfile.gettempdir()
        with self._naming_the_folder():
            os.makedirs(self._folder, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def write(self, array: np.ndarray, offset: int) -> None:
        rest = array.reshape(-1).view(np.uint8)
        with self._naming_the_folder():
            while len(rest):
                done = os.pwrite(self._file.fileno(), rest.data, offset)
                rest, offset = rest[done:], offset + done

    def read_into(self, array: np.ndarray, offset: int) -> np.ndarray:
        rest = array.reshape(-1).view(np.uint8)
        with self._naming_the_folder():
            while len(rest):
                done = os.preadv(self._file.fileno(), [rest.data], offset)
                if not done:
                    raise OSError(0, "the file was cut short")
                rest, offset = rest[done:], offset + done
        return array

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamhikError(
                f"scratch folder {self._folder}: {error.strerror}; choose another with --scratch"
            ) from None


class ScratchArrays:
    """Arrays by key: in memory until they pass `limit` bytes, and from then on all on disk."""

    def __init__(self, limit: int, folder: str | None) -> None:
        self._limit, self._folder = limit, folder
        self._lock = threading.Lock()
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

    def pop(self, key: Key) -> np.ndarray:
        array = self[key]
        with self._lock:
            self._held.pop(key, None)
            del self._stored[key]
            if not self._stored:
                self._file, self._size = None, 0
        return array
