"""gzip, bzip2, xz and zstd, chosen by the end of a file's name."""

import bz2
import gzip
import lzma
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase
from typing import Any, BinaryIO

from isal import igzip

from streamhik.files.paths import is_stream, reaching
from streamhik.runtime.errors import StreamhikError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SUFFIXES = {
    ".gz": "gzip",
    ".tgz": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zstd": "zstd",
}
_READ_BYTES = 1 << 16
# Each library has a file class of its own, and they share no type.
_READERS: dict[str, Callable[[Any], Any]] = {
    "gzip": igzip.open,  # twice as fast as zlib
    "bz2": lambda raw: _Streams(raw, bz2.BZ2Decompressor),
    "xz": lambda raw: _Streams(raw, lzma.LZMADecompressor),
    "zstd": lambda raw: zstd.open(raw, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_WRITERS: dict[str | None, Callable[[Any], Any]] = {
    None: nullcontext,
    "gzip": lambda raw: gzip.GzipFile("", "wb", 6, raw, mtime=0),
    "bz2": lambda raw: bz2.BZ2File(raw, "wb"),
    "xz": lambda raw: lzma.LZMAFile(raw, "wb"),  # noqa: SIM115
    "zstd": lambda raw: zstd.open(raw, "wb", options={zstd.CompressionParameter.checksum_flag: 1}),
}


def compression_of(url: str) -> str | None:
    name = url.partition("?")[0] if url.startswith(("http://", "https://")) else url
    return _SUFFIXES.get(os.path.splitext(name)[1].lower())


def zstd_window(head: bytes) -> int:
    """Read a frame's window size (RFC 8878, section 3.1.1.1), which its content bounds."""
    try:
        content = zstd.get_frame_info(head).decompressed_size
    except zstd.ZstdError:  # reading it will name the fault
        return 0
    if head[4] & 0x20 or head[:4] != b"\x28\xb5\x2f\xfd":  # one segment, or a skippable frame
        return content or 0
    window = (8 + (head[5] & 7)) << (7 + (head[5] >> 3))
    return min(window, content or window)


def compressing(raw: BinaryIO, url: str) -> AbstractContextManager[BinaryIO]:
    """Wrap `raw` so that it compresses, with a checksum, if `url` names a compression."""
    return _WRITERS[compression_of(url)](raw)


def decompressing(raw: BufferedIOBase, url: str, name: str) -> Callable[[int], bytes]:
    """Return a function that reads the content of `raw`, and refuses cut or damaged data."""
    compression = compression_of(url)
    if compression is None:
        # `read` heeds no signal between its system calls, and then may wait on a stalled pipe.
        return raw.read1 if is_stream(url) else raw.read
    stream = _READERS[compression](raw)

    def read(size: int) -> bytes:
        try:
            with reaching(url):
                text = stream.read(size)
            if compression == "gzip" and stream.mtime is None:  # no header: a file of no bytes
                raise EOFError
        except EOFError:
            raise StreamhikError(f"{name} is cut off: its {compression} data ends early") from None
        except (MemoryError, StreamhikError):
            raise
        except Exception as error:  # each library has its own class
            if "memory" in str(error):
                raise StreamhikError(
                    f"{name}: its {compression} window does not fit in memory; compress it again"
                    " with a smaller one, as without `--long`"
                ) from None
            raise StreamhikError(f"{name} is damaged or not {compression} data: {error}") from None
        return text

    return read


class _Streams:
    """Streams one after another, as pbzip2 and `cat` make them.

    `bz2.open` and `lzma.open` take a damaged later stream for the end of the file, and say nothing.
    """

    def __init__(
        self,
        raw: BufferedIOBase,
        new_decompressor: type[bz2.BZ2Decompressor | lzma.LZMADecompressor],
    ) -> None:
        self._raw, self._new = raw, new_decompressor
        self._current = new_decompressor()

    def read(self, size: int) -> bytes:
        text = b""
        while not text:
            packed = b""
            if self._current.eof:
                packed = self._current.unused_data
                while not (packed := packed.lstrip(b"\0")):  # xz allows padding between streams
                    if not (packed := self._raw.read(_READ_BYTES)):
                        return b""
                self._current = self._new()
            elif self._current.needs_input and not (packed := self._raw.read(_READ_BYTES)):
                raise EOFError
            text = self._current.decompress(packed, size)
        return text
