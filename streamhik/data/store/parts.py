"""Converting text on a cluster, into the very bytes that one process would write.

Where a part's rows go is known only when all earlier parts are parsed. So workers first write
each part aside, and then each task joins whole chunks of the store from the parts that they span.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from streamhik.data.blocks import BLOCK_NNZ, TASK_NNZ, Block
from streamhik.data.libsvm.text import TextSource
from streamhik.data.store import layout
from streamhik.data.store.chunks import ArrayInfo, ArrayReader, checksum_of, encode
from streamhik.data.store.writer import chunk_size, write_arrays
from streamhik.files.atomic import sync
from streamhik.files.folders import ROOT, Folder, unfinished_root
from streamhik.files.paths import is_url
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import ONE_THREAD

_PARTS = "parts"
_CHUNKS_PER_TASK = 32
# The arrays that hold positions, and what each counts. A part's positions start from zero.
_COUNTS = {
    layout.INDPTR: layout.DATA,
    layout.LABEL_INDPTR: layout.LABELS,
    layout.ROW_NAMES: layout.ROW_NAMES,
}


class _Piece(NamedTuple):
    """One part's share of an array: its values from `skip` on, plus `shift`, go to `start`."""

    part: str
    info: ArrayInfo
    skip: int
    shift: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.info.length - self.skip


class _Join(NamedTuple):
    key: str
    dtype: str
    start: int
    stop: int
    pieces: list[_Piece]


def write_on_cluster(draft: Folder, source: TextSource, cluster: Cluster) -> layout.Manifest:
    cluster.require_visible([*source.paths, draft.url])
    draft.write(f"{_PARTS}/{ROOT}", unfinished_root(layout.STORE))
    parts: dict[str, layout.Manifest] = {}
    texts = cast(list[TextSource], source.split(TASK_NNZ))
    with progress.stage("converting", source.size) as bar:
        for name, part, size in cluster.map(partial(_parse, draft), texts):
            bar.advance(size, part.rows)
            if part.rows:
                parts[name] = part

    if not parts:
        return write_arrays(draft, [], ONE_THREAD)
    manifest = layout.Manifest(max(part.columns for part in parts.values()), {})
    joins = []
    for key in next(iter(parts.values())).arrays:
        pieces = list(_pieces(parts, key))
        dtype = np.result_type(*{piece.info.dtype for piece in pieces}).str
        length, step = pieces[-1].stop, chunk_size(key) * _CHUNKS_PER_TASK
        manifest.arrays[key] = ArrayInfo(dtype, chunk_size(key), length)
        for start in range(0, length, step):
            stop = min(start + step, length)
            spanned = [piece for piece in pieces if piece.start < stop and piece.stop > start]
            joins.append(_Join(key, dtype, start, stop, spanned))
    with progress.stage("joining", len(joins)) as bar:
        for key, checksums in cluster.map(partial(_join, draft), joins):
            manifest.arrays[key].checksums += checksums
            bar.advance(1)
    (draft / _PARTS).remove()
    return manifest


def _pieces(parts: dict[str, layout.Manifest], key: str) -> Iterator[_Piece]:
    start = shift = 0
    for name, part in parts.items():
        skip = int(start > 0 and key in (layout.INDPTR, layout.LABEL_INDPTR))  # the leading zero
        piece = _Piece(name, part.arrays[key], skip, shift, start)
        yield piece
        start = piece.stop
        shift += part.arrays[_COUNTS[key]].length if key in _COUNTS else 0


def _parse(draft: Folder, source: TextSource) -> tuple[str, layout.Manifest, int]:
    """Write one part aside. Each attempt has its own folder, since a task may run twice."""
    name = f"{_PARTS}/{secrets.token_hex(8)}"

    def blocks() -> Iterator[Block]:
        for reader in source.readers(BLOCK_NNZ):
            _check_wanted(draft)
            yield reader.read()

    with _while_wanted(draft):
        draft.write(f"{name}/{ROOT}", unfinished_root(layout.STORE))
        manifest = write_arrays(draft / name, blocks(), ONE_THREAD)
    manifest.columns = source.width
    return name, manifest, source.size or 0


def _join(draft: Folder, join: _Join) -> tuple[str, list[int]]:
    """Write whole chunks, each in one step. A second run writes the same bytes."""
    size = chunk_size(join.key)
    readers = [ArrayReader(draft / piece.part, join.key, piece.info) for piece in join.pieces]
    checksums = []
    with _while_wanted(draft):
        for start in range(join.start, join.stop, size):
            values = np.empty(min(size, join.stop - start), join.dtype)
            for piece, reader in zip(join.pieces, readers, strict=True):
                first, last = max(start, piece.start), min(start + len(values), piece.stop)
                if first < last:
                    into, offset = values[first - start : last - start], piece.skip - piece.start
                    into[:] = reader[first + offset : last + offset]
                    if piece.shift:
                        into += piece.shift
            encoded = encode(values, size)
            _write_whole(draft, f"{join.key}/c/{start // size}", encoded)
            checksums.append(checksum_of(encoded))
    return join.key, checksums


def _write_whole(draft: Folder, key: str, content: bytes) -> None:
    if is_url(draft.url):
        draft.write(key, content)
    else:
        aside = secrets.token_hex(8)
        (draft / _PARTS).write(aside, content)
        sync(f"{draft.path}/{_PARTS}/{aside}")  # here, or the client would wait for all of them
        draft.make_folders(key)
        os.replace(f"{draft.path}/{_PARTS}/{aside}", f"{draft.path}/{key}")


def _check_wanted(draft: Folder) -> None:
    if not (draft.has_root() and (draft / _PARTS).has_root()):
        raise StreamhikError(f"the conversion to {draft.name} was stopped")


@contextmanager
def _while_wanted(draft: Folder) -> Iterator[None]:
    """Dask cannot stop a running task, so one that outlives the draft clears up after itself."""
    try:
        _check_wanted(draft)
        yield
    finally:
        for folder in (draft, draft / _PARTS):
            if not folder.has_root():
                folder.remove()
