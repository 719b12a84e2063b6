"""A store is built in a draft beside its path, and takes the path only when it is whole."""

import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from streamhik.data.store import layout
from streamhik.data.store.chunks import Folder
from streamhik.files.atomic import (
    abandoned_drafts,
    already_exists,
    check_folder,
    draft_name,
    naming,
    sync,
)
from streamhik.files.paths import PathLike, absolute, is_stream, is_url, reaching
from streamhik.runtime.errors import StreamhikError

_SYNC_THREADS = 16


@contextmanager
def staged(path: PathLike, overwrite: bool) -> Iterator[Folder]:
    """Give a draft to fill. It replaces `path` if the block ends well, and is removed if not."""
    name, url = os.fspath(path), absolute(path)
    if is_stream(name):
        raise StreamhikError(f"a store is a folder, so it cannot be written to {name}")
    target = Folder(url if is_url(url) else os.path.realpath(url), name)
    with reaching(url), naming(name):
        check_folder(url)
        layout.check_outside_stores(path)
        _check_replaceable(target, overwrite)
        for abandoned in map(Folder, abandoned_drafts(target.url)):
            # On S3, a finished draft may be the only copy of a store that was being replaced.
            if not (is_url(url) and _is_finished(abandoned)):
                remove(abandoned)
        draft = Folder(draft_name(target.url), name)
        try:
            if not is_url(url):
                os.mkdir(draft.path)
            draft.write(layout.ROOT, layout.unfinished_root())
            yield draft
            if not is_url(url):
                _rename(draft, target, overwrite)
        except BaseException:
            with suppress(Exception):
                remove(draft)
            raise
        if is_url(url):
            _copy(draft, target, overwrite)


def remove(folder: Folder) -> None:
    """Remove a folder of ours. The root goes first: tasks that still run take that as a stop."""
    with suppress(FileNotFoundError, NotADirectoryError):
        folder.fs.rm_file(f"{folder.path}/{layout.ROOT}")
    if not is_url(folder.url):
        shutil.rmtree(folder.path, ignore_errors=True)
    elif files := folder.fs.find(folder.path):
        folder.fs.rm(files)


def _is_finished(folder: Folder) -> bool:
    try:
        return layout.read_manifest(folder) is not None
    except StreamhikError:
        return False


def _keys(folder: Folder) -> list[str]:
    keys = (path[len(folder.path) + 1 :] for path in folder.fs.find(folder.path))
    return [key for key in keys if key and not key.endswith("/")]


def _check_replaceable(target: Folder, overwrite: bool) -> bool:
    """Refuse all but a free path, an empty folder or, to overwrite, a store of ours (True)."""
    fs = target.fs
    if not is_url(target.url) and os.path.ismount(target.path):  # no rename can replace it
        raise StreamhikError(f"{target.name} is a mount point; name a new folder inside it")
    if not fs.exists(target.path) or (fs.isdir(target.path) and not fs.ls(target.path)):
        return False
    if layout.our_mark(target) is None:
        raise StreamhikError(
            f"{target.name} exists and is not a streamhik store, so it is kept; choose another path"
        )
    if not overwrite:
        raise already_exists(target.name)
    for key in _keys(target):
        if not layout.is_our_file(key):
            raise StreamhikError(
                f"{target.name} holds {key}, which is not part of the store; move it out first"
            )
    return True


def _rename(draft: Folder, target: Folder, overwrite: bool) -> None:
    paths = []
    for folder, _, files in os.walk(draft.path):
        paths += [folder, *(os.path.join(folder, file) for file in files)]
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        list(pool.map(sync, paths))
    # Not a draft's name, so it outlives a kill between the two renames.
    old = f"{draft.path}.old"
    try:
        if _check_replaceable(target, overwrite):
            os.rename(target.path, old)
        try:
            os.rename(draft.path, target.path)  # fails on a folder that is not empty
        except OSError:
            if os.path.exists(f"{target.path}/{layout.ROOT}"):
                raise StreamhikError(f"another writer has just made {target.name}") from None
            raise
        sync(os.path.dirname(target.path))
    finally:
        if os.path.exists(old) and not os.path.exists(f"{target.path}/{layout.ROOT}"):
            os.rename(old, target.path)
        shutil.rmtree(old, ignore_errors=True)


def _copy(draft: Folder, target: Folder, overwrite: bool) -> None:
    """Object storage cannot rename: copy under a lock, with the root saying unfinished."""
    fs, replacing, started = target.fs, False, False
    try:
        with _locked(target):
            replacing = _check_replaceable(target, overwrite)
            root = json.loads(layout.unfinished_root())
            root["attributes"]["streamhik"]["draft"] = draft.url
            keys = sorted(set(_keys(draft)) - {layout.ROOT})
            stale = set(_keys(target)) - {layout.ROOT, *keys}
            try:
                started = True
                target.write(layout.ROOT, json.dumps(root).encode())
                if stale:
                    fs.rm([f"{target.path}/{key}" for key in stale])
                sources = [f"{draft.path}/{key}" for key in keys]
                targets = [f"{target.path}/{key}" for key in keys]
                with ThreadPoolExecutor(_SYNC_THREADS) as pool:
                    list(pool.map(fs.cp_file, sources, targets))
                target.write(layout.ROOT, draft.read(layout.ROOT))
                started = False
            finally:
                if started and not replacing:
                    remove(target)
    finally:
        if not (started and replacing):  # or else the draft is the only whole store
            remove(draft)


@contextmanager
def _locked(target: Folder) -> Iterator[None]:
    lock = f"{target.path}.lock"
    try:
        target.fs.pipe_file(lock, b"streamhik", mode="create")
    except OSError:
        if not target.fs.exists(lock):
            raise
        raise StreamhikError(
            f"another writer is finishing {target.name}; if none runs, delete {target.url}.lock"
        ) from None
    try:
        yield
    finally:
        target.fs.rm_file(lock)
