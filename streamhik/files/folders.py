"""Zarr folders that are whole or absent: built in a draft beside their path, then moved there."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from streamhik.files import atomic
from streamhik.files.paths import PathLike, absolute, filesystem, is_stream, is_url, reaching
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

ROOT = "zarr.json"

_KEEP = ".keep"  # ends the name of a marker beside a finished draft that waits for its user
_WAITERS = Threads(16)  # they wait for a disk or a network, and use no core


class FolderKind(NamedTuple):
    """How to tell a folder that may be replaced from one that must be kept."""

    name: str
    is_marked: Callable[[dict[str, Any]], bool]  # given the attributes of a finished root
    files: re.Pattern[str]  # all that it may hold


class Folder:
    """The files under a local path or URL."""

    def __init__(self, url: str, name: str | None = None) -> None:
        self.url, self.name = url, name or url
        self.path = filesystem(url)[1]

    @property
    def fs(self) -> "AbstractFileSystem":
        """The filesystem. It is looked up each time, since a forked child needs its own."""
        return filesystem(self.url)[0]

    def __reduce__(self) -> tuple[type["Folder"], tuple[str, str]]:
        return Folder, (self.url, self.name)

    def __truediv__(self, key: str) -> "Folder":
        return Folder(f"{self.url}/{key}", self.name)

    def has_root(self) -> bool:
        return self.fs.exists(f"{self.path}/{ROOT}")

    def files(self) -> set[str]:
        keys = (path[len(self.path) + 1 :] for path in self.fs.find(self.path))
        return {key for key in keys if key and not key.endswith("/")}

    def read(self, key: str) -> bytes:
        with reaching(self.url):
            return self.fs.cat_file(f"{self.path}/{key}")

    def write(self, key: str, content: bytes) -> None:
        if not is_url(self.url):
            self.make_folders(key)
        with reaching(self.url):
            self.fs.pipe_file(f"{self.path}/{key}", content)

    def make_folders(self, key: str) -> None:
        """Make a key's folders, but not this one, so that a late writer cannot bring it back."""
        for parent in reversed(Path(key).parents[:-1]):
            Path(self.path, parent).mkdir(exist_ok=True)

    def remove(self) -> None:
        """Remove the folder. The root goes first, which tells tasks that still run to stop."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self.fs.rm_file(f"{self.path}/{ROOT}")
        if not is_url(self.url):
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.remove_files(self.files())

    def remove_files(self, keys: Iterable[str]) -> None:
        """Remove the files one by one, since fsspec's `rm` takes each path as a pattern."""
        list(_WAITERS.map(self.fs.rm_file, [f"{self.path}/{key}" for key in keys]))

    def attributes(self) -> dict[str, Any]:
        """Read the root's attributes. A folder without a root has none."""
        try:
            return {**json.loads(self.read(ROOT))["attributes"]}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, KeyError, TypeError):
            raise self.damaged(f"{ROOT} is cut short or corrupt") from None

    def mark(self) -> dict[str, Any]:
        """What we noted in the root of a store or of an unfinished folder. Empty for others."""
        mark = self.attributes().get("streamhik")
        return mark if isinstance(mark, dict) else {}

    def damaged(self, fault: str) -> StreamhikError:
        return StreamhikError(f"{self.name} is a damaged store: {fault}")


def unfinished_root(kind: FolderKind, **notes: str) -> bytes:
    """Make the root of a draft, which no tool takes for data."""
    attributes = {"streamhik": {"kind": kind.name, "complete": False, **notes}}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def check_outside_stores(path: PathLike) -> None:
    """Refuse a local destination within a store of ours, where it could replace a chunk."""
    name = os.fspath(path)
    if is_stream(name) or is_url(url := absolute(name)):
        return
    for parent in Path(url).resolve().parents:
        if (parent / ROOT).is_file() and Folder(str(parent)).mark():
            raise StreamhikError(f"{name} is inside the store {parent}; choose another path")


def destination(path: PathLike, kind: FolderKind, overwrite: bool) -> Folder:
    """Return the folder at `path`, and refuse now what publishing would refuse after the work."""
    name, url = os.fspath(path), absolute(path)
    if is_stream(name):
        raise StreamhikError(f"a {kind.name} is a folder, so it cannot be written to {name}")
    with reaching(url):
        atomic.check_folder(url)
        target = Folder(url if is_url(url) else os.path.realpath(url), name)
        check_outside_stores(path)
        _check_replaceable(target, kind, overwrite)
    return target


@contextmanager
def published(path: PathLike, kind: FolderKind, overwrite: bool) -> Iterator[Folder]:
    """Give a draft to fill. It replaces `path` if the block ends well, and is removed if not."""
    target = destination(path, kind, overwrite)
    with reaching(target.url), atomic.naming(target.name):
        for abandoned in atomic.abandoned_drafts(target.url):
            # After a failed copy, the draft that the root names is the only whole one.
            named = os.path.basename(abandoned) == os.path.basename(target.mark().get("draft", ""))
            if not named and not target.fs.exists(Folder(abandoned).path + _KEEP):
                Folder(abandoned).remove()
        draft = Folder(atomic.draft_name(target.url), target.name)
        try:
            if not is_url(target.url):
                os.mkdir(draft.path)
            draft.write(ROOT, unfinished_root(kind))
            yield draft
            if not is_url(target.url):
                _rename(draft, target, kind, overwrite)
        except BaseException:
            with suppress(Exception):
                draft.remove()
            raise
        if is_url(target.url):
            _copy(draft, target, kind, overwrite)


def _check_replaceable(target: Folder, kind: FolderKind, overwrite: bool) -> bool:
    """Refuse a path that is taken. Return whether a folder of this kind is to be replaced."""
    fs, name = target.fs, target.name
    if not is_url(target.url) and os.path.ismount(target.path):  # no rename can replace it
        raise StreamhikError(f"{name} is a mount point; name a new folder inside it")
    if not fs.exists(target.path) or (fs.isdir(target.path) and not fs.ls(target.path)):
        return False
    if target.mark().get("kind") != kind.name and not kind.is_marked(target.attributes()):
        raise StreamhikError(
            f"{name} exists and is not a streamhik {kind.name}, so it is kept; choose another path"
        )
    if not overwrite:
        raise atomic.already_exists(name)
    for key in sorted(target.files()):
        if not kind.files.fullmatch(key):
            raise StreamhikError(
                f"{name} holds {key}, which is not part of the {kind.name}; move it out first"
            )
    return True


def _rename(draft: Folder, target: Folder, kind: FolderKind, overwrite: bool) -> None:
    list(_WAITERS.map(atomic.sync, [draft.path, *map(str, Path(draft.path).rglob("*"))]))
    # Not a draft's name, so it outlives a kill between the two renames.
    old = f"{draft.path}.old"
    try:
        if _check_replaceable(target, kind, overwrite):
            os.rename(target.path, old)
        try:
            os.rename(draft.path, target.path)  # fails on a folder that is not empty
        except OSError:
            if target.has_root():
                raise StreamhikError(f"another writer has just made {target.name}") from None
            raise
        atomic.sync(os.path.dirname(target.path))
    finally:
        if os.path.exists(old) and not target.has_root():
            os.rename(old, target.path)
        shutil.rmtree(old, ignore_errors=True)


def _copy(draft: Folder, target: Folder, kind: FolderKind, overwrite: bool) -> None:
    """Copy the draft, as object storage cannot rename. Meanwhile the root says unfinished."""
    fs, replacing, started = target.fs, False, False

    def copy_file(key: str) -> None:
        fs.cp_file(f"{draft.path}/{key}", f"{target.path}/{key}")

    with _locked(target, draft, kind):
        try:
            replacing = _check_replaceable(target, kind, overwrite)
            keys = draft.files() - {ROOT}
            stale = target.files() - {ROOT, *keys}
            try:
                started = True
                target.write(ROOT, unfinished_root(kind, draft=draft.url))
                target.remove_files(stale)
                list(_WAITERS.map(copy_file, keys))
                target.write(ROOT, draft.read(ROOT))
                started = False
            finally:
                if started and not replacing:
                    target.remove()
        finally:
            if not (started and replacing):  # or else the draft is the only whole copy
                draft.remove()


@contextmanager
def _locked(target: Folder, draft: Folder, kind: FolderKind) -> Iterator[None]:
    lock = f"{target.path}.lock"
    try:
        target.fs.pipe_file(lock, b"streamhik", mode="create")
    except Exception as error:
        cause = f"{target.url}.lock cannot be written ({' '.join(str(error).split())})"
        with suppress(Exception):
            target.fs.pipe_file(draft.path + _KEEP, b"streamhik")
            if target.fs.exists(lock):
                cause = f"another writer is finishing {target.name}"
                cause += f"; if none runs, delete {target.url}.lock"
        raise StreamhikError(
            f"{cause}. The {kind.name} is whole and can be used at {draft.url} ; to finish, copy"
            f" its files to {target.url}, with {ROOT} last, and delete it and its {_KEEP} file"
        ) from None
    try:
        yield
    finally:
        target.fs.rm_file(lock)
