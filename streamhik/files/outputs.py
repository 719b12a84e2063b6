"""Which files an output of plain text or a picture may replace."""

import os
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

from streamhik.files.archive import kind_of
from streamhik.files.atomic import check_file
from streamhik.files.compression import compression_of, decompressing
from streamhik.files.paths import absolute, filesystem, is_stream, reaching
from streamhik.runtime.errors import StreamhikError

HEAD_BYTES = 1 << 20


def check_output(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse what no flag allows: an input, a store, a model or a calibration."""
    if is_stream(output):
        return
    if kind := kind_of(output):
        raise StreamhikError(f"{output} is a {kind}; choose another name for the output")
    if any((folder / "zarr.json").exists() for folder in Path(output).resolve().parents):
        raise StreamhikError(f"{output} is inside a store; choose another name for the output")
    if any(_same_file(absolute(output), path) for path in inputs if path):
        raise StreamhikError(f"{output} is also the input; choose another name for the output")
    check_file(output)


def holds_other(output: str, is_ours: Callable[[bytes], bool], by_end: bool = False) -> bool:
    """Whether `output` is a file with content whose first or last bytes `is_ours` does not know."""
    if is_stream(output):
        return False
    url = absolute(output)
    fs, inner = filesystem(url)
    with reaching(url):
        if not fs.isfile(inner) or not fs.size(inner):
            return False
        start = max(fs.size(inner) - HEAD_BYTES, 0) if by_end else 0
        content = fs.cat_file(inner, start=start, end=start + HEAD_BYTES)
    if compression_of(url):
        try:
            content = decompressing(BytesIO(content), url, output)(HEAD_BYTES)
        except StreamhikError:
            return True
    return not is_ours(content)


def _same_file(output: str, path: str) -> bool:
    try:
        return os.path.samestat(os.stat(output), os.stat(0 if path == "-" else path))
    except OSError:  # a new file, or a URL
        return output == path
