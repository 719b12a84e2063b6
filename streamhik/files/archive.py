"""The one-file container of models, calibrations and checkpoints: a zip of JSON and arrays."""

import json
import math
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from streamhik.files.atomic import already_exists, atomic_file, check_folder
from streamhik.files.paths import (
    READ_AHEAD,
    PathLike,
    absolute,
    filesystem,
    is_stream,
    is_url,
    reaching,
)
from streamhik.files.web import open_web
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_HEADER = "header.json"
# The first bytes tell the kind, so that a file without its end is still known as ours.
_START = re.compile(rb'PK\x03\x04.{26}header\.json\{"format": "streamhik", "kind": "(\w+)"', re.S)
_READ_BYTES = 1 << 20
HDF5, HDF5_START = "file of HDF5", b"\x89HDF"
STORE_KINDS = ("store", HDF5)


def kind_of(path: PathLike) -> str | None:
    """What `path` holds: "store" for any Zarr group, HDF5, an archive's kind, or None."""
    if is_stream(os.fspath(path)):
        return None
    url = absolute(path)
    fs, inner = filesystem(url)
    with reaching(url):
        for root in (f"{inner}/zarr.json", f"{inner}/.zgroup"):
            # A web server may answer any path below a file, or take it as part of the query.
            if fs.isfile(root) and (not url.startswith("http") or _head(fs, root)[:1] == b"{"):
                return "store"
        if not fs.isfile(inner):
            return None
        head = _head(fs, inner)
    if start := _START.match(head):
        return start[1].decode()
    return HDF5 if head.startswith(HDF5_START) else None


def _head(fs: "AbstractFileSystem", path: str) -> bytes:
    """Read the first bytes, without fetching the rest from a web server that ignores ranges."""
    with open_web(path) if path.startswith("http") else fs.open(path, block_size=4096) as file:
        return file.read(256)


def check_writable(path: PathLike, kind: str, *, overwrite: bool) -> None:
    """Refuse now what `write_archive` would refuse after the work is done."""
    name = os.fspath(path)
    if is_stream(name):
        return
    url = absolute(name)
    with reaching(url):
        check_folder(url)
        fs, inner = filesystem(url)
        if not fs.exists(inner):
            return
        found = kind_of(url)
        if found != kind and (fs.isdir(inner) or fs.size(inner)):
            what = f"is a {found}, not a {kind}" if found else f"is not a streamhik {kind}"
            raise StreamhikError(f"{name} exists and {what}, so it is kept; choose another path")
    if not overwrite:
        raise already_exists(name)


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: Iterable[tuple[str, np.ndarray]],
    *,
    overwrite: bool,
    tidy: bool = True,
    read: Callable[["Archive"], object] | None = None,
) -> None:
    """Write the same bytes for the same contents, holding one array at a time.

    The file is put in place only after `read` has taken it without an error.
    """
    check_writable(path, kind, overwrite=overwrite)
    envelope = {"format": "streamhik", "kind": kind, "version": version, "header": header}
    with (
        atomic_file(path, overwrite=overwrite, tidy=tidy) as target,
        _read_back(target, os.fspath(path), kind, read) if read else nullcontext(target) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(envelope, default=_plain))
        for name, array in arrays:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                array = np.asarray(array, order="C")
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
            del array


@contextmanager
def _read_back(
    target: BinaryIO, name: str, kind: str, read: Callable[["Archive"], object]
) -> Iterator[BinaryIO]:
    """Give a file that can be read back. An upload or a pipe gets a copy of it afterwards."""
    is_local = not (is_stream(name) or is_url(absolute(name)))
    with nullcontext(target) if is_local else tempfile.TemporaryFile() as file:
        yield file
        try:
            archive = Archive(file, "the result", kind)
            with archive.checking_contents():
                read(archive)
        except StreamhikError as error:
            raise StreamhikError(f"{name} is left as it was, because {error}") from error
        if not is_local:
            file.seek(0)
            shutil.copyfileobj(file, target)


class Archive:
    """An open archive. Each member's CRC is checked as it is read."""

    def __init__(self, file: BinaryIO, name: str, kind: str) -> None:
        self._name, self._kind = name, kind
        with self._checking("its list of members"):
            self._zip = zipfile.ZipFile(file)
        # What is read from it then takes no more memory than the file is long.
        members = self._zip.infolist()
        packed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
        if packed or sum(member.file_size for member in members) > file.seek(0, os.SEEK_END):
            raise StreamhikError(
                f"{name} is a damaged {kind}: its members are compressed or larger than the file"
            )
        with self._checking(_HEADER):
            envelope = json.loads(self._zip.read(_HEADER))
            self.kind: str = envelope["kind"]
            self.version = int(envelope["version"])
            self.header: dict[str, Any] = dict(envelope["header"])

    def array(self, name: str) -> np.ndarray:
        with self._checking(f"{name}.npy"), self._zip.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
            size = self._zip.getinfo(f"{name}.npy").file_size - member.tell()
            plain = dtype.itemsize and not dtype.hasobject and not fortran
            if not plain or math.prod(shape) * dtype.itemsize != size:
                raise ValueError("not the array that its header describes")
            array = np.empty(shape, dtype)
            raw = array.reshape(-1).view(np.uint8)
            for start in range(0, size, _READ_BYTES):
                raw[start : start + _READ_BYTES] = np.frombuffer(member.read(_READ_BYTES), np.uint8)
            return array

    def numbers(self, name: str, dtype: type, *shape: int) -> np.ndarray:
        """Read a finite array of this type and shape, or by default of one axis."""
        array = self.array(name)
        if array.dtype != dtype:
            raise ValueError(f"{name} is not {np.dtype(dtype)}")
        if array.shape != (shape or (array.size,)):
            raise ValueError(f"{name} has the wrong shape")
        if not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array

    @contextmanager
    def checking_contents(self) -> Iterator[None]:
        """Report the file as damaged if its contents make no sense, though its checksums hold."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            if isinstance(error, StreamhikError) and self._name in str(
                error
            ):  # a refusal of our own
                raise
            raise StreamhikError(f"{self._name} is a damaged {self._kind}: {error}") from None

    @contextmanager
    def _checking(self, part: str) -> Iterator[None]:
        try:
            with reaching(self._name):
                yield
        except (MemoryError, StreamhikError):
            raise
        except Exception as error:  # a flipped bit can make zipfile or NumPy raise nearly anything
            cause = "fails its checksum" if "CRC" in str(error) else "is missing, cut or unreadable"
            raise StreamhikError(
                f"{self._name} is a damaged {self._kind}: {part} {cause}"
            ) from error


@contextmanager
def open_archive(path: PathLike, kind: str, version: int) -> Iterator[Archive]:
    """Open an archive of `kind`, in format `version` or an older one."""
    name, url = os.fspath(path), absolute(path)
    if is_stream(name):
        raise StreamhikError(f"{name} is a pipe; a {kind} must be read from a file")
    found = kind_of(url)
    fs, inner = filesystem(url)
    if found is None and not fs.exists(inner):
        raise StreamhikError(f"{name}: no such file")
    if found is None:
        raise StreamhikError(f"{name} is not a streamhik {kind}, or its first bytes are damaged")
    if found in STORE_KINDS:
        raise StreamhikError(f"{name} is a {found}, not a {kind}")
    with fs.open(inner, "rb", block_size=READ_AHEAD) as file:
        archive = Archive(file, name, kind)
        if archive.kind != kind:
            raise StreamhikError(f"{name} is a {archive.kind}, not a {kind}")
        if archive.version > version:
            raise newer_format(name, kind, archive.version, version)
        yield archive


def require(holds: object, otherwise: str) -> None:
    """Refuse a file unless this holds. Call it within `Archive.checking_contents`."""
    if not holds:
        raise ValueError(otherwise)


def newer_format(name: str, kind: str, found: int, known: int) -> StreamhikError:
    return StreamhikError(
        f"{name} is a {kind} of format version {found}, newer than this streamhik reads ({known}); "
        "upgrade streamhik"
    )


def _plain(value: np.generic | np.ndarray) -> object:
    return value.tolist()
