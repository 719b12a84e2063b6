"""Predictions, plots and reports: which files they may replace, and how they are known again.

Content cannot tell predictions from true labels. So each output has a *record*: a hidden file
beside it, with the digest of what was written. That needs nothing of the file system, and holds
for the next run on any machine.
"""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import RawIOBase
from pathlib import Path
from typing import Any, BinaryIO, cast

from streamhik.files.archive import HDF5, kind_of
from streamhik.files.atomic import atomic_file, check_file
from streamhik.files.paths import READ_AHEAD, absolute, filesystem, is_stream, is_url, reaching
from streamhik.runtime.errors import StreamhikError, warn

_LONGEST_NAME = 50  # characters, which at 4 bytes each leave room in a record's name


def check_output(output: str, inputs: Iterable[str | None], overwrite: bool = True) -> None:
    """Refuse an input, a store or a model; and without `overwrite`, any file of the user's."""
    if is_stream(output):
        return
    kind = kind_of(output)
    if kind and not (kind == HDF5 and output.lower().endswith(".h5ad")):  # as predictions may be
        raise StreamhikError(f"{output} is a {kind}; choose another name for the output")
    if any((folder / "zarr.json").exists() for folder in Path(output).resolve().parents):
        raise StreamhikError(f"{output} is inside a store; choose another name for the output")
    if any(_same_file(absolute(output), path) for path in inputs if path):
        raise StreamhikError(f"{output} is also the input; choose another name for the output")
    check_file(output)
    if not overwrite and not _is_free(absolute(output)):
        raise StreamhikError(
            f"{output} exists and is not on record as an unchanged output of streamhik, so it is"
            " kept; choose another name, or use --overwrite to replace it"
        )


@contextmanager
def output_file(output: str, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Write a file that is whole or absent, and then the record that marks it as ours."""
    with atomic_file(output, overwrite=overwrite) as file:
        if is_stream(output):
            yield file
            return
        hashing = _Hashing(file)
        yield cast(BinaryIO, hashing)
    try:
        with atomic_file(_record_of(absolute(output))) as record:
            record.write(_line(hashing.digest))
    except (OSError, StreamhikError) as error:  # the output itself is whole
        warn(f"{output} has no record, so replacing it will need --overwrite: {error}")


class _Hashing(RawIOBase):
    """Passes bytes on to a file. It cannot seek, so the digest is that of the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, content: Any) -> int:
        self.digest.update(content)
        return self._file.write(content)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()


def _is_free(url: str) -> bool:
    """Whether the file is absent, is empty, or has the bytes that its record vouches for."""
    fs, inner = filesystem(url)
    record = filesystem(_record_of(url))[1]
    with reaching(url):
        if not fs.isfile(inner) or not fs.size(inner):
            return True
        if not fs.isfile(record):
            return False
        with fs.open(inner, "rb", block_size=READ_AHEAD) as file:
            line = _line(hashlib.file_digest(file, "sha256"))
        return bool(fs.cat_file(record, start=0, end=len(line)) == line)


def _record_of(url: str) -> str:
    folder, _, name = (url if is_url(url) else Path(url).resolve().as_posix()).rpartition("/")
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{zlib.crc32(os.fsencode(name)):08x}"
    return f"{folder}/.{name}.streamhik"


def _line(digest: Any) -> bytes:
    return f"sha256 {digest.hexdigest()}\n".encode()


def _same_file(output: str, path: str) -> bool:
    try:
        return os.path.samestat(os.stat(output), os.stat(0 if path == "-" else path))
    except OSError:  # a new file, or a URL
        return output == path
