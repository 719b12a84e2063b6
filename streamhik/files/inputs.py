"""The files that a user names as data: globs, folders of parts, pipes and URLs."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase, BytesIO, TextIOWrapper
from typing import Any, NamedTuple, cast

from streamhik.files.atomic import naming
from streamhik.files.bundles import is_bundle, unpacked
from streamhik.files.compression import compression_of, zstd_window
from streamhik.files.paths import READ_AHEAD, absolute, filesystem, is_stream, is_url, reaching
from streamhik.files.temporary import TemporaryPath
from streamhik.files.web import open_web
from streamhik.runtime.errors import StreamhikError

HEAD_BYTES = 1 << 16
_WHOLE_ROW = re.compile(rb"^[ \t]*[^\s#].*[\r\n]", re.MULTILINE)
PARTITION = re.compile(r"[^=?&]+=[^=?]*")  # a folder such as shop=north
_PART = re.compile(r"part[-.]")
_MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|.*\.crc|\..*\.streamhik"
)
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Stream(NamedTuple):
    """A file's content, unpacked and decompressed."""

    read: Callable[[int], bytes]
    raw: BufferedIOBase
    inner: str  # the name of the file in a zip or tar, or else the URL


@dataclass(frozen=True)
class InputFile:
    """Bytes `start` to `stop` of a file. A pipe has no `stop`."""

    name: str
    url: str
    stop: int | None
    start: int = 0
    version: object = None  # as it was found, if the filesystem tells

    @property
    def packed(self) -> bool:
        return bool(compression_of(self.url)) or is_bundle(self.url)

    @property
    def seekable(self) -> bool:
        # Not every web server gives byte ranges.
        return not (self.stop is None or self.packed or self.url.startswith("http"))

    @property
    def head(self) -> bytes:
        """The first bytes of the content. A pipe is not waited for beyond its first row."""
        return self._peeked[0]

    @property
    def suffix(self) -> str:
        """The suffix of the content's name, without that of a compression."""
        name = self._peeked[1].inner
        name = name.partition("?")[0] if name.startswith("http") else name
        stem, suffix = os.path.splitext(name.lower())
        return os.path.splitext(stem)[1] if compression_of(name) else suffix

    @contextmanager
    def open(self) -> Iterator[BufferedIOBase]:
        with reaching(self.url):
            opened: AbstractContextManager[BufferedIOBase]
            if self.url == "-":
                opened = nullcontext(cast(BufferedIOBase, sys.stdin.buffer))
            elif self.url.startswith("http"):
                opened = open_web(self.url)
            elif is_url(self.url):
                fs, path = filesystem(self.url)
                cache = "none" if self.seekable else "readahead"
                opened = fs.open(path, "rb", cache_type=cache, block_size=READ_AHEAD)
            else:
                opened = open(self.url, "rb")  # noqa: SIM115
            with opened as file:
                yield file
            self.require_unchanged()

    def require_unchanged(self) -> None:
        """Refuse a file that has changed, since its rows would come from two versions."""
        if self.version is not None:
            with reaching(self.url):
                if _version(_info(self.url)) != self.version:
                    raise StreamhikError(f"{self.name} changed while it was being read")

    @property
    def window_bytes(self) -> int:
        """How much of the content decompressing it keeps in memory."""
        if compression_of(self.url) != "zstd" or is_stream(self.url):
            return 0
        with self.open() as raw:
            return zstd_window(raw.read(32))

    @contextmanager
    def stream(self) -> Iterator[Stream]:
        if is_stream(self.url):
            head, stream, held = self._peeked
            again = BytesIO(head)
            with held:
                yield stream._replace(read=lambda size: again.read(size) or stream.read(size))
        else:
            with self._opened() as stream:
                yield stream

    @contextmanager
    def _opened(self) -> Iterator[Stream]:
        with self.open() as raw:
            if sys.platform == "linux" and is_stream(self.url):
                import fcntl

                with suppress(OSError):  # a wider pipe wakes both ends less often
                    fcntl.fcntl(raw, fcntl.F_SETPIPE_SZ, 1 << 20)
            read, inner = unpacked(raw, self.url, self.name)
            yield Stream(read, raw, inner)

    @cached_property
    def _peeked(self) -> tuple[bytes, Stream, ExitStack]:
        """The first bytes and their stream. A pipe stays open, since it can be read only once."""
        with ExitStack() as held:
            stream, head, pipe = held.enter_context(self._opened()), b"", is_stream(self.url)
            while len(head) < HEAD_BYTES and (more := stream.read(HEAD_BYTES - len(head))):
                head += more
                if pipe and _WHOLE_ROW.search(head):
                    break
            return head, stream, held.pop_all() if pipe else held

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_peeked"}


class PlainCopy:
    """A local path to a file's content, for a library that needs one. Each process has its own."""

    def __init__(self, file: InputFile, scratch: str | None) -> None:
        self.file, self.scratch = file, scratch
        self.is_direct = file.seekable and not is_url(file.url)

    def __reduce__(self) -> tuple[type["PlainCopy"], tuple[InputFile, str | None]]:
        return PlainCopy, (self.file, self.scratch)

    @cached_property
    def path(self) -> str:
        if self.is_direct:
            return self.file.url
        self._temporary = TemporaryPath(self.scratch)
        path = self._temporary.path
        with naming(self._temporary.folder), open(path, "wb") as copy, self.file.stream() as stream:
            copy.writelines(iter(lambda: stream.read(1 << 20), b""))
        return path


def expand(pattern: str) -> list[str]:
    """List a glob's matches, with part-2 before part-10. A name that exists is never a glob."""
    if pattern.startswith(("http://", "https://")) or not re.search(r"[*?\[]", pattern):
        return [pattern]
    fs, path = filesystem(absolute(pattern))
    with reaching(pattern):
        if fs.exists(path):
            return [pattern]
        if is_url(pattern):
            matches = [fs.unstrip_protocol(match) for match in fs.glob(path)]
        else:
            matches = glob.glob(os.path.expanduser(pattern), recursive=True)
    # `**` matches a folder and also what is in it, which would then be read twice.
    folders = {match.rstrip("/") for match in matches}
    matches = [
        match
        for match in matches
        if not _MARKER.fullmatch(os.path.basename(match)) and folders.isdisjoint(_above(match))
    ]
    if not matches:
        raise StreamhikError(f"{pattern}: no such file, and none matches it as a pattern")
    return sorted(matches, key=_by_number)


def locate(name: str) -> list[InputFile]:
    """Find the file, or the parts in a folder as Spark, Hadoop and Dask write it."""
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise StreamhikError("'-' reads standard input, but nothing is piped into it")
        return [InputFile("standard input", name, None)]
    url = absolute(name)
    if is_stream(url):
        return [InputFile(name, url, None)]
    try:
        with reaching(url):
            info = _info(url)
    except (FileNotFoundError, NotADirectoryError) as error:
        if error.__cause__ and url.startswith("http"):
            raise StreamhikError(f"cannot reach {name}: {error.__cause__}") from None
        raise StreamhikError(f"{name}: no such file or store") from None
    if info["type"] != "directory":
        return [
            InputFile(
                name, url, info["size"], version=None if url.startswith("http") else _version(info)
            )
        ]
    if not (files := _parts(name.rstrip("/"))):
        raise StreamhikError(
            f"{name} is a folder, but not a finished store (it has no zarr.json), and it has no "
            f"part-* files; for other files in it, give '{name.rstrip('/')}/*'"
        )
    return files


def _parts(folder: str) -> list[InputFile]:
    require_no_log([f"{folder}/part"])
    fs, path = filesystem(url := absolute(folder or "/"))
    with reaching(url):
        listed = fs.ls(path, detail=True)
    kinds = {entry["name"].rstrip("/").rpartition("/")[2]: entry["type"] for entry in listed}
    if "_temporary" in kinds and "_SUCCESS" not in kinds:
        raise StreamhikError(
            f"{folder} holds _temporary, so the job that writes it has not finished"
        )
    entries = [e for e in sorted(kinds, key=_by_number) if not _MARKER.fullmatch(e)]
    partitions = {e for e in entries if kinds[e] == "directory" and PARTITION.fullmatch(e)}
    has_parts = any(map(_PART.match, entries))
    is_partition = PARTITION.fullmatch(os.path.basename(folder))
    files = []
    for entry in entries:
        if entry in partitions:
            files += _parts(f"{folder}/{entry}")
        elif entry.startswith(("_", ".")):
            continue
        elif has_parts:  # and other writers may have added to them
            if _PART.match(entry) or entry.endswith(".parquet"):
                files += locate(f"{folder}/{entry}")
        elif is_partition or "_SUCCESS" in kinds:
            files += locate(f"{folder}/{entry}")
    return files


def require_no_log(names: Iterable[str]) -> None:
    """Refuse the files of a table in which only a log tells which rows still count."""
    urls = (absolute(name) for name in names if not name.startswith("http"))
    for folder in sorted({folder for url in urls for folder in _above(url)}):
        fs, path = filesystem(folder)
        for log, kind in _LOGS.items():
            if fs.isdir(f"{path}/{log}"):
                raise StreamhikError(
                    f"{folder} is a {kind} table (it has {log}), whose files also hold deleted and"
                    " replaced rows; write its current rows to plain Parquet, and give that"
                )


def _above(name: str) -> list[str]:
    """The folders that a path leads through."""
    return [name[: slash.start()] for slash in re.finditer(r"(?<=[^:/])/(?=.)", name)]


def text_lines(name: str) -> Iterator[str]:
    """Read the lines of a small file, such as one of weights, from wherever data may come."""
    for file in locate(name):
        with file.stream() as stream:
            yield from TextIOWrapper(_Readable(stream.read), "utf-8-sig", "replace")  # type: ignore[type-var]


class _Readable(BufferedIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read1 = read  # type: ignore[assignment]

    def readable(self) -> bool:
        return True


def _info(url: str) -> dict[str, Any]:
    fs, path = filesystem(url)
    return fs.info(path if is_url(url) else os.path.realpath(path))


def _version(info: dict[str, Any]) -> object:
    return info["size"], info.get("ETag") or info.get("mtime")


def _by_number(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
