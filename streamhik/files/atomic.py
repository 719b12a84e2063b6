"""Files that are whole or absent: built under another name, synced, then renamed."""

import errno
import os
import re
import secrets
import shutil
import socket
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from streamhik.files.paths import PathLike, absolute, filesystem, is_stream, is_url, reaching
from streamhik.runtime.errors import StreamhikError

# Where a file appears at once when its upload ends, and can be created on condition that it is new.
_WRITABLE = ("s3://", "s3a://", "gs://", "gcs://", "memory://")


@contextmanager
def atomic_file(path: PathLike, *, overwrite: bool = True, tidy: bool = True) -> Iterator[BinaryIO]:
    """A binary file that appears at `path` only if the block ends without an error.

    Pipes and devices, and "-" for standard output, are written directly. `tidy` first removes
    what killed writers left, which takes a listing of the folder.
    """
    name = os.fspath(path)
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif is_stream(name):
        with open(name, "ab") as stream:
            yield stream
    else:
        url = absolute(name)
        with reaching(url):
            check_file(name, overwrite)
            for abandoned in (
                abandoned_drafts(os.path.realpath(url)) if tidy and not is_url(url) else ()
            ):
                with suppress(OSError):
                    os.unlink(abandoned)
            with naming(name), (_upload if is_url(url) else _rename)(url, overwrite) as file:
                yield file


def check_file(name: str, overwrite: bool = True) -> None:
    """Refuse a path at which `atomic_file` could not write."""
    if is_stream(name):
        return
    check_folder(url := absolute(name))
    fs, inner = filesystem(url)
    if fs.isdir(inner):
        raise StreamhikError(f"{name} is a folder; give the name of a file")
    if not overwrite and fs.exists(inner):
        raise already_exists(name)


def already_exists(name: str) -> StreamhikError:
    return StreamhikError(f"{name} already exists; use --overwrite to replace it")


def check_folder(url: str) -> None:
    """Refuse a destination whose folder or bucket is missing or closed to us."""
    if is_url(url):
        if not url.startswith(_WRITABLE):
            cause = (
                "HTTP is read-only" if url.startswith("http") else "that could not be done safely"
            )
            raise StreamhikError(
                f"cannot write {url}: {cause}; write to a local path, s3:// or gs://"
            )
        fs, inner = filesystem(url)
        bucket, _, key = inner.partition("/")
        try:  # credentials may be limited to a prefix, or to writing, so ask about nothing else
            if url.startswith("s3"):
                fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        except FileNotFoundError:
            raise StreamhikError(f"cannot write {url}: there is no bucket {bucket}") from None
        except PermissionError:
            pass
        return
    folder = os.path.dirname(os.path.realpath(url))
    if not os.path.isdir(folder):
        raise StreamhikError(f"cannot write {url}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StreamhikError(f"cannot write {url}: no permission to write in {folder}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Make a full disk's error say what was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = name
        raise


def draft_name(url: str) -> str:
    """Make a unique name beside `url`, which tells the machine and the process that writes it."""
    return f"{_draft_prefix(url)}{os.getpid()}-{secrets.token_hex(4)}"


def abandoned_drafts(url: str) -> list[str]:
    """List the drafts of `url` that killed processes of this machine left."""
    import psutil

    folder, _, prefix = _draft_prefix(url).rpartition("/")
    fs, inner = filesystem(folder or "/")
    try:
        entries = fs.ls(inner, detail=False) if is_url(url) else os.listdir(inner)
    except OSError:
        return []
    pattern = re.compile(re.escape(prefix) + r"(\d{1,9})-[0-9a-f]{8}")
    matches = (pattern.fullmatch(entry.rstrip("/").rpartition("/")[2]) for entry in entries)
    return [f"{folder}/{m[0]}" for m in matches if m and not psutil.pid_exists(int(m[1]))]


def is_being_written(name: str) -> bool:
    """Whether a file's name is that of a draft whose process still runs on this machine."""
    import psutil

    draft = re.search(rf"{_machine_mark()}(\d{{1,9}})-[0-9a-f]{{8}}$", name)
    return draft is not None and psutil.pid_exists(int(draft[1]))


def sync(path: str) -> None:
    """Put a local file, or a folder's list of names, on the disk."""
    if os.name == "nt" and os.path.isdir(path):  # where a folder cannot be opened
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _draft_prefix(url: str) -> str:
    folder, _, name = url.rpartition("/")
    return f"{folder}/.{name[:50]}{_machine_mark()}"


def _machine_mark() -> str:
    return f".partial-{zlib.crc32(socket.gethostname().encode()):08x}-"


@contextmanager
def _rename(path: str, overwrite: bool) -> Iterator[BinaryIO]:
    path = os.path.realpath(path)  # write through a symbolic link
    draft = draft_name(path)
    try:
        with open(draft, "x+b") as file:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(path, draft)
            yield file
        sync(draft)
        if overwrite:
            os.replace(draft, path)
        else:
            _link_new(draft, path)
        sync(os.path.dirname(path))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _link_new(draft: str, path: str) -> None:
    try:
        os.link(draft, path)  # unlike a rename, fails if another writer came first
    except OSError:
        if os.path.lexists(path):
            raise already_exists(path) from None
        os.replace(draft, path)  # a filesystem without hard links


@contextmanager
def _upload(url: str, overwrite: bool) -> Iterator[BinaryIO]:
    fs, path = filesystem(url)
    file = fs.open(path, "wb", autocommit=False, block_size=16 << 20)
    try:
        yield file
        file.close()
        if not overwrite and fs.exists(path):
            raise already_exists(url)
        file.commit()
    except BaseException:
        with suppress(Exception):
            file.discard()
            file.closed = True  # or collecting it would upload the rest
        raise
