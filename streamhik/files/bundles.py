"""A zip or a tar that holds one file, known by the end of its name."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from types import SimpleNamespace
from typing import Any

from streamhik.files.compression import decompressing
from streamhik.runtime.errors import StreamhikError

_ZIP = re.compile(r"\.zip(\?.*)?$", re.IGNORECASE)
_TAR = re.compile(r"\.(tgz|tar(\.(gz|bz2|xz|zstd?))?)(\?.*)?$", re.IGNORECASE)
_MACOS_EXTRAS = re.compile(r"(^|/)(__MACOSX/|\._|\.DS_Store$)")


def is_bundle(url: str) -> bool:
    return bool(_ZIP.search(url) or _TAR.search(url))


def unpacked(raw: BufferedIOBase, url: str, name: str) -> tuple[Callable[[int], bytes], str]:
    """Return a function that reads the content of `raw`, and the name of the file inside."""
    if not is_bundle(url):
        return decompressing(raw, url, name), url
    members = _zipped(raw, url, name) if _ZIP.search(url) else _tarred(raw, url, name)
    with _checking(name):
        inner, member = next(members, ("", None))
    if member is None:
        raise StreamhikError(f"{name} holds no file")
    content = decompressing(member, inner, f"{inner} in {name}")

    def read(size: int) -> bytes:
        with _checking(name):
            text = content(size)
            if not text and (other := next(members, None)):  # a tar has no list of its files
                raise _several(name, [inner, other[0]])
        return text

    return read, inner


def _zipped(raw: BufferedIOBase, url: str, name: str) -> Iterator[tuple[str, Any]]:
    if url.startswith("http") or not raw.seekable():
        raise StreamhikError(f"{name} is a zip, which is read from its end; download it first")
    bundle = zipfile.ZipFile(raw)
    names = [n for n in bundle.namelist() if not (n.endswith("/") or _MACOS_EXTRAS.search(n))]
    if len(names) > 1:
        raise _several(name, names)
    for inner in names:
        if bundle.getinfo(inner).header_offset < 0:
            raise zipfile.BadZipFile("its list of files is damaged")
        yield inner, bundle.open(inner)


def _tarred(raw: BufferedIOBase, url: str, name: str) -> Iterator[tuple[str, Any]]:
    read = decompressing(raw, url, name)
    outer: Any = SimpleNamespace(read=read)
    bundle = tarfile.open(fileobj=outer, mode="r|")  # noqa: SIM115
    for member in bundle:
        if member.isfile() and not _MACOS_EXTRAS.search(member.name):
            yield member.name, bundle.extractfile(member)
    while read(1 << 16):  # to the compression's checksum
        pass


def _several(name: str, names: list[str]) -> StreamhikError:
    return StreamhikError(
        f"{name} holds several files, such as {names[0]!r} and {names[1]!r}; unpack the one to read"
    )


@contextmanager
def _checking(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise StreamhikError(f"{name} cannot be unpacked: {error}") from None
