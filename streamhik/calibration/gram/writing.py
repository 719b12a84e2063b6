"""A Gram matrix as a plain Zarr array: built aside by the workers, then moved into place."""

import re
from contextlib import closing
from functools import partial

from streamhik.calibration.gram.matrices import Matrix, Tile, tiles
from streamhik.files.folders import ROOT, FolderKind, destination, published
from streamhik.runtime import progress
from streamhik.runtime.executor import Executor

_MARK = {"streamhik": "gram"}
_KERNEL = FolderKind(
    "kernel", lambda attributes: attributes == _MARK, re.compile(r"zarr\.json|c/.+|\.DS_Store")
)


def check_writable(path: str, overwrite: bool) -> None:
    """Refuse now what `write_gram` would refuse after the work is done."""
    destination(path, _KERNEL, overwrite)


def write_gram(matrix: Matrix, path: str, overwrite: bool, executor: Executor) -> None:
    """Each task writes whole chunks, so tasks never collide and may run twice."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    chunks = min(matrix.chunks[0], matrix.shape[0]), min(matrix.chunks[1], matrix.shape[1])
    with published(path, _KERNEL, overwrite) as draft:
        draft.remove_files([ROOT])  # zarr's `overwrite` would take the path as a pattern
        zarr.create_array(
            draft.url,
            shape=matrix.shape,
            chunks=chunks,
            dtype="float32",
            fill_value=float("nan"),  # so that a lost chunk does not pass for zeros
            compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
            attributes=dict(_MARK),
        )
        executor.require_visible([draft.url])
        task = partial(_write_tile, matrix, draft.url)
        with (
            progress.stage("writing the kernel", matrix.shape[0] * matrix.shape[1]) as bar,
            closing(executor.map(task, tiles(matrix, chunks))) as written,
        ):
            for entries in written:
                bar.advance(entries)


def _write_tile(matrix: Matrix, url: str, tile: Tile) -> int:
    import zarr

    rows, columns, copies = tile
    block = matrix.block(rows, columns)
    array = zarr.open_array(url, mode="r+")  # after the work: a cancelled job's draft is gone
    array[rows, columns] = block
    if copies == 2:
        array[columns, rows] = block.T
    return copies * block.size
