"""`streamhik demo`: tell libraries apart by the byte trigrams of their source code."""

import contextlib
import tempfile
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import click

from streamhik.runtime.errors import StreamhikError

_LIBRARIES = ("numpy", "scipy", "numba", "sklearn", "dask")  # dependencies, so always there
_PIECE_BYTES = 4096
_PIECES_A_FILE = 4
_PIECES_A_LIBRARY = 800
_STEPS = (
    "convert train.svm train.zarr",
    "train train.zarr libraries.model --memory 1GB",
    "predict test.svm libraries.model predictions.txt",
)


@click.command()
@click.pass_context
def demo(ctx: click.Context) -> None:
    """Convert, train and predict on real data, with no download.

    The data is the source code of five installed libraries. It is written to a temporary
    folder, which is removed at the end.
    """
    classes = ", ".join(f"{label} {name}" for label, name in enumerate(_LIBRARIES, 1))
    click.echo(
        f"Which library is this code from? Classes: {classes}.\n"
        f"A row counts the byte trigrams of {_PIECE_BYTES:,} bytes of source, so ids go up to 2^24."
        "\nThe test rows come from other files. The first run also compiles the inner loops."
    )
    with tempfile.TemporaryDirectory(prefix="streamhik-demo-") as folder, contextlib.chdir(folder):
        _write_corpus()
        for step in _STEPS:
            click.secho(f"\n$ streamhik {step}", bold=True)
            ctx.find_root().command.main(step.split(), "streamhik", standalone_mode=False)


def _write_corpus() -> None:
    with open("train.svm", "w") as train, open("test.svm", "w") as test:
        for label, library in enumerate(_LIBRARIES, 1):
            for _, (file, piece) in zip(range(_PIECES_A_LIBRARY), _pieces(library), strict=False):
                print(label, _trigram_counts(piece), file=train if file % 5 else test)


def _pieces(library: str) -> Iterator[tuple[int, bytes]]:
    """Cut pieces from all over a library's files, each with its file's number."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        raise StreamhikError(f"the demo reads the source of {library}, which is not installed")
    root = Path(spec.origin).parent
    paths = sorted(root.rglob("*.py"), key=lambda path: zlib.crc32(bytes(path.relative_to(root))))
    for number, path in enumerate(paths):
        source = path.read_bytes()
        for piece in range(min(len(source) // _PIECE_BYTES, _PIECES_A_FILE)):
            yield number, source[piece * _PIECE_BYTES : (piece + 1) * _PIECE_BYTES]


def _trigram_counts(piece: bytes) -> str:
    import numpy as np

    byte = np.frombuffer(piece, np.uint8).astype(np.int32)
    ids, counts = np.unique(byte[:-2] << 16 | byte[1:-1] << 8 | byte[2:], return_counts=True)
    return " ".join(map("{}:{}".format, ids.tolist(), counts.tolist()))
