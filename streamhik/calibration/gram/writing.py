"""A Gram matrix as a plain Zarr array: built aside by the workers, then moved into place."""

import os
from functools import partial

from streamhik.calibration.gram.matrices import Matrix, Tile, tiles
from streamhik.calibration.gram.views import zarr_array
from streamhik.data.store.chunks import Folder
from streamhik.data.store.staging import remove
from streamhik.files import atomic
from streamhik.files.paths import absolute, filesystem, is_url, reaching
from streamhik.runtime import progress, workers
from streamhik.runtime.errors import StreamhikError

_MARK = {"streamhik": "gram"}


def check_writable(path: str, overwrite: bool) -> None:
    url = absolute(path)
    fs, inner = filesystem(url)
    with reaching(url):
        atomic.check_folder(url)
        if not fs.exists(inner):
            return
        array = zarr_array(url)
    if array is None or dict(array.attrs) != _MARK:
        raise StreamhikError(
            f"{path} exists and is not a kernel that streamhik wrote, so it is kept"
        )
    if not overwrite:
        raise atomic.already_exists(path)


def write_gram(matrix: Matrix, path: str, overwrite: bool) -> None:
    """Each task writes whole chunks, so tasks never collide and may run twice."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    url = absolute(path)
    url = url if is_url(url) else os.path.realpath(url)
    draft = atomic.draft_name(url)
    for abandoned in atomic.abandoned_drafts(url):
        remove(Folder(abandoned))
    chunks = min(matrix.chunks[0], matrix.shape[0]), min(matrix.chunks[1], matrix.shape[1])
    try:
        with reaching(url), atomic.naming(path):
            zarr.create_array(
                draft,
                shape=matrix.shape,
                chunks=chunks,
                dtype="float32",
                fill_value=float("nan"),  # so that a lost chunk does not pass for zeros
                compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
                attributes=dict(_MARK),
            )
            workers.require_visible([draft])
            task = partial(_write_tile, matrix, draft)
            with progress.stage("writing the kernel", matrix.shape[0] * matrix.shape[1]) as bar:
                for entries in workers.map_tasks(task, tiles(matrix, chunks)):
                    bar.advance(entries)
            check_writable(path, overwrite)
            remove(Folder(url))
            _move(draft, url)
    finally:
        remove(Folder(draft))


def _write_tile(matrix: Matrix, url: str, tile: Tile) -> int:
    import zarr

    rows, columns, copies = tile
    block = matrix.block(rows, columns)
    array = zarr.open_array(url, mode="r+")  # after the work: a cancelled job's draft is gone
    array[rows, columns] = block
    if copies == 2:
        array[columns, rows] = block.T
    return copies * block.size


def _move(draft: str, url: str) -> None:
    if is_url(url):
        (fs, target), source = filesystem(url), filesystem(draft)[1]
        # The metadata sorts after the chunks, so the array opens only once it is whole.
        for file in sorted(fs.find(source)):
            fs.cp_file(file, target + file.removeprefix(source))
        return
    for folder, _, names in os.walk(draft):
        for name in [*names, "."]:
            atomic.sync(os.path.join(folder, name))
    os.rename(draft, url)
    atomic.sync(os.path.dirname(url))
