"""Local paths and URLs, and the fsspec filesystems behind them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

PathLike = str | os.PathLike[str]

READ_AHEAD = 4 << 20  # of a remote file; s3fs would take 50 MiB, outside any budget

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::.*://)")
_WEB = ("http://", "https://")
# What a URL may not hold. Escapes that it has stay as they are, since a signature covers them.
_UNESCAPED = re.compile(r'[^!-~]|["<>\\^`{|}]|%(?![0-9A-Fa-f]{2})')
_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)$|/dev/fd/|/proc/self/fd/")


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def absolute(path: PathLike) -> str:
    """The name under which any process finds `path`, wherever it was started."""
    name = os.fspath(path).removeprefix("file://")
    if not name:
        raise StreamhikError("the path is empty")
    if name.startswith(_WEB):
        parts = name.split("/", 3)  # the last is all that follows the host
        parts[3:] = [_UNESCAPED.sub(lambda found: quote(found[0]), rest) for rest in parts[3:]]
        name = "/".join(parts)
        return name if "?" in name else name.rstrip("/")
    return name.rstrip("/") if is_url(name) else os.path.abspath(os.path.expanduser(name))


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe or device, which only this process can use, and only once."""
    if path == "-" or _DESCRIPTOR.match(path):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def identity(path: str) -> object:
    """What all names of a file or a folder share, links included. A URL stands for itself."""
    try:
        found = os.stat(path)
    except OSError:
        return path
    return found.st_dev, found.st_ino


def filesystem(url: str) -> tuple["AbstractFileSystem", str]:
    """The filesystem of an absolute path or URL, and the path within it."""
    import fsspec

    if not is_url(url):
        return fsspec.filesystem("file"), url
    try:
        if url.startswith(_WEB):
            import tenacity  # noqa: F401 (of the same extra as aiohttp)
        # Other processes write there too, so a remembered listing would be wrong.
        return fsspec.url_to_fs(url, use_listings_cache=False, **storage_options(url))
    except (ImportError, ValueError) as error:
        fix = next((f"install streamhik[{x}]" for x in ("s3", "http") if url.startswith(x)), error)
        raise StreamhikError(f"cannot open {url}: {fix}") from None


def storage_options(url: str) -> dict[str, Any]:
    """Give fsspec's options for a URL, without which aiohttp would send %2F as a slash."""
    if not url.startswith(_WEB):
        return {}
    return {"encoded": True, "client_kwargs": {"requote_redirect_url": False}}


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Name the URL in what a storage client raises: no credentials, no network, no bucket."""
    try:
        yield
    except Exception as error:
        client = type(error).__module__.partition(".")[0] in ("botocore", "aiobotocore", "aiohttp")
        if client or (is_url(url) and isinstance(error, PermissionError)):
            raise StreamhikError(f"cannot reach {url}: {' '.join(str(error).split())}") from None
        raise
