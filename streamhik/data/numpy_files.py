"""Matrices in NumPy's files, read a range of rows at a time."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeGuard

import numpy as np

from streamhik.data.names.selection import NoSuchLabel
from streamhik.files.atomic import naming
from streamhik.files.inputs import PlainCopy, locate
from streamhik.files.paths import PathLike, absolute
from streamhik.runtime.errors import StreamhikError

_LABELS = ("y", "label", "labels")


class NpyFile:
    """A .npy file. It is mapped anew for each read, so that its pages do not pile up."""

    def __init__(self, path: str) -> None:
        self.path = absolute(path)
        self.shape = self._map().shape

    def __getitem__(self, index: slice | tuple[slice, slice | np.ndarray]) -> np.ndarray:
        return np.array(self._map()[index])

    def _map(self) -> np.ndarray:
        try:
            return np.load(self.path, mmap_mode="r", allow_pickle=False)
        except FileNotFoundError:
            raise StreamhikError(f"{self.path}: no such file") from None
        except (ValueError, EOFError):
            raise StreamhikError(f"{self.path} is not a whole .npy file of numbers") from None


def is_npz(data: object) -> TypeGuard[PathLike]:
    return isinstance(data, str | os.PathLike) and os.fspath(data).endswith(".npz")


class NpzFile:
    """What `numpy.savez` writes: matrices of the same rows, and perhaps their labels."""

    def __init__(self, path: PathLike, label: str | None, scratch: str | None) -> None:
        self.name = os.fspath(path)
        self._copy = PlainCopy(locate(self.name)[0], scratch)
        with self._opened() as bundle:
            keys = [name[:-4] for name in bundle.namelist() if name.endswith(".npy")]
            axes = {key: self._axes(bundle, key) for key in keys}
        if {"format", "shape", "data"} <= set(keys):
            raise StreamhikError(
                f"{self.name} holds a SciPy sparse matrix; save it with streamhik.write_store"
            )
        if label is not None and label not in keys:
            raise NoSuchLabel(f"{self.name} has no array {label!r}; it has {', '.join(keys)}")
        self._label = next((key for key in (label, *_LABELS) if key in keys), None)
        self.matrices = [key for key in keys if axes[key] > 1 and key not in (label, *_LABELS)]
        if not self.matrices:
            raise StreamhikError(f"{self.name} holds no matrix")

    @cached_property
    def labels(self) -> np.ndarray | None:
        if self._label is None:
            return None
        with self._opened() as bundle, bundle.open(f"{self._label}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def extract(self, key: str, folder: str) -> NpyFile:
        """Copy an array into the folder, since a compressed one cannot be read from the middle."""
        path = os.path.join(folder, "view.npy")
        with (
            self._opened() as bundle,
            bundle.open(f"{key}.npy") as member,
            naming(path),
            open(path, "wb") as copy,
        ):
            shutil.copyfileobj(member, copy)
        try:
            return NpyFile(path)
        except StreamhikError:
            raise StreamhikError(f"{self.name}: {key} is not a whole array of numbers") from None

    def _axes(self, bundle: zipfile.ZipFile, key: str) -> int:
        with bundle.open(f"{key}.npy") as member:
            np.lib.format.read_magic(member)
            return len(np.lib.format.read_array_header_1_0(member)[0])

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        path = self._copy.path
        try:
            with zipfile.ZipFile(path) as bundle:
                yield bundle
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise StreamhikError(f"{self.name} cannot be read as a .npz file: {error}") from None
