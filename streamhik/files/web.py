"""A file on a web server, as one stream that outlasts slow hours and broken connections."""

import gzip
import io
from typing import Any

from streamhik.files.compression import compression_of
from streamhik.files.paths import filesystem
from streamhik.runtime.errors import StreamhikError

_SILENT_SECONDS = 120
_FIRST_PAUSE_SECONDS = 0.125  # it doubles, so all pauses take 16 s
_ATTEMPTS = 8


def open_web(url: str) -> io.BufferedIOBase:
    """Open a URL, and undo a gzip encoding, unless the file's name has it decompressed later."""
    download = _Download(url)
    stream = io.BufferedReader(download)
    if "gzip" in download.encoding and compression_of(url) != "gzip":
        return _Decoded(fileobj=stream)
    return stream


class _Decoded(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size or 0)
        except StreamhikError:
            raise
        except Exception as error:
            raise StreamhikError(f"the web server sent damaged gzip data: {error}") from None

    def close(self) -> None:
        self.myfileobj: Any = self.myfileobj or self.fileobj  # which is then closed as well
        super().close()


class _Download(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url, self._place = url, 0
        self._file: Any = None
        self._file = self._request({})
        headers = self._file.r.headers
        self.encoding: str = headers.get("Content-Encoding", "").lower()
        tag = headers.get("ETag", "W/")
        self._version = headers.get("Last-Modified") if tag.startswith("W/") else tag

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def readinto(self, buffer: Any) -> int:
        import aiohttp
        import tenacity

        if self._file.r.content.at_eof():  # aiohttp logs a stack for reads past the end
            return 0
        breaks = (aiohttp.ClientError, OSError)  # timeouts too
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(breaks),
            wait=tenacity.wait_exponential(_FIRST_PAUSE_SECONDS),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            reraise=True,
        )
        try:
            for attempt in attempts:
                with attempt:
                    if attempt.retry_state.attempt_number > 1:
                        self._resume()
                    content = self._file.read(len(buffer))
        except breaks as error:
            cause = " ".join(str(error).split()) or "it stayed silent"
            raise StreamhikError(
                f"{self._url} broke off after {self._place:,} bytes: {cause}"
            ) from None
        buffer[: len(content)] = content
        self._place += len(content)
        return len(content)

    def close(self) -> None:
        if self._file and not self.closed:
            self._file.close()
        super().close()

    def _resume(self) -> None:
        self._file.close()
        condition = {"If-Range": self._version} if self._version else {}
        self._file = self._request({"Range": f"bytes={self._place}-", **condition})
        if not self._file.r.headers.get("Content-Range", "").startswith(f"bytes {self._place}-"):
            raise StreamhikError(
                f"{self._url} broke off after {self._place:,} bytes, and it has changed or the"
                " server cannot resume; download it first"
            )

    def _request(self, headers: dict[str, str]) -> Any:
        import aiohttp

        fs, path = filesystem(self._url)
        return fs.open(
            path,
            block_size=0,
            size=1,  # unused in a stream, and it spares a request
            headers={**fs.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers},
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS),
        )
