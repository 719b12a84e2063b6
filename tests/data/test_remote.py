"""S3 and web servers as they really behave, on loopback."""

import gzip
import http.client
import http.server
import os
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import zarr

from streamhik import HIKClassifier, StreamhikError, gram, open_store, write_store
from streamhik.calibration.gram.lazy import recipe_of
from streamhik.calibration.gram.writing import write_gram
from streamhik.files import web
from streamhik.files.compression import zstd
from streamhik.files.folders import Folder
from streamhik.files.inputs import locate
from streamhik.runtime.threads import ONE_THREAD
from tests.data.helpers import random_matrix, read, rows_of, sample_text, saved

TEXT = sample_text(2000)


@contextmanager
def serving(answer):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # which answers an upload's "Expect: 100-continue"
        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

        def send(self, status, content, cut=None, **headers):
            self.send_response(status)
            for name, value in {
                "Content-Length": len(content),
                "Connection": "close",
                **headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content[:cut])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a reader that only wants the head hangs up
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("fault", ["break", "stall", "no ranges", "changed"])
def test_a_download_resumes_where_the_server_allows(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(web, "_SILENT_SECONDS", 0.5)

    def answer(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        same = fault != "changed" and request.headers.get("If-Range") == '"one"'
        if start and same and fault != "no ranges":
            extent = {"Content-Range": f"bytes {start}-{len(TEXT) - 1}/{len(TEXT)}"}
            request.send(206, TEXT[start:], 100_000, **extent)
        else:
            request.send(200, TEXT, 100_000, ETag='"one"')
            if fault == "stall" and request.command == "GET":
                request.rfile.read()  # until the reader gives up
        time.sleep(0.1)  # a client drops what it has not read when the connection breaks

    with serving(answer) as url:
        if fault in ("break", "stall"):
            assert read(f"{url}/a.svm") == read(saved(tmp_path / "a", TEXT))
        else:
            with pytest.raises(StreamhikError, match=r"broke off after [\d,]+ bytes"):
                read(f"{url}/a.svm")


@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz"])
def test_an_encoded_file_is_decompressed_once(tmp_path, name):
    def answer(request):
        request.send(200, gzip.compress(TEXT), **{"Content-Encoding": "gzip"})

    with serving(answer) as url:
        assert read(f"{url}/{name}") == read(saved(tmp_path / "a", TEXT))


def test_brackets_in_a_path_are_no_pattern(s3):
    old, new = random_matrix(seed=1), random_matrix(seed=2)
    write_store(f"{s3}/run1.zarr", [(old, ["a"] * 200)])
    write_store(f"{s3}/run[1].zarr", [(old, ["a"] * 200)])
    store = write_store(f"{s3}/run[1].zarr", [new], overwrite=True)
    assert read(f"{s3}/run1.zarr") == (rows_of(old), ["a"] * 200)
    assert read(f"{s3}/run[1].zarr") == (rows_of(new), [])
    write_gram(recipe_of(gram(store)), f"{s3}/K[1]", False, ONE_THREAD)
    assert zarr.open_array(f"{s3}/K[1]", mode="r").shape == (200, 200)
    assert not [
        key for key in Folder(s3).files() if "partial" in key or "[1].zarr/obs/label" in key
    ]


def test_credentials_that_are_limited_to_a_prefix(s3, s3_server, cli, tmp_path):
    def answer(request):
        url = urlsplit(request.path)
        key = unquote(url.path[1:].partition("/")[2]) or parse_qs(url.query).get("prefix", [""])[0]
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if not key.startswith("mine/"):
            return request.send(403, b"<Error><Code>AccessDenied</Code></Error>")
        server = http.client.HTTPConnection(urlsplit(s3_server).netloc)
        server.request(request.command, request.path, body, dict(request.headers))
        reply = server.getresponse()
        headers = {k: v for k, v in reply.getheaders() if k in ("Content-Length", "ETag")}
        request.send(reply.status, reply.read(), **headers)

    with serving(answer) as url:
        limited = os.environ | {"AWS_ENDPOINT_URL": url}
        done = cli("train", saved(tmp_path / "a", TEXT), f"{s3}/mine/model", "-q", env=limited)
    assert done.returncode == 0, done.stderr
    assert Folder(s3).files() == {"mine/model"}


def test_s3_reads_ahead_only_a_little(s3):
    Folder(s3).write("a.svm.gz", gzip.compress(os.urandom(12 << 20), 0))
    with locate(f"{s3}/a.svm.gz")[0].open() as file:
        file.read(100)
        assert len(file.cache.cache) < 5 << 20


@pytest.mark.parametrize("url", ["sftp://127.0.0.1/s", "az://container/s"])
def test_other_protocols_are_refused_for_writing_at_the_start(url):
    blocks = iter([random_matrix()])
    with pytest.raises(StreamhikError, match="write to a local path, s3:// or gs://"):
        write_store(url, blocks)
    assert next(blocks) is not None


def test_a_long_zstd_window_is_read_if_it_fits(tmp_path):
    with zstd.open(
        tmp_path / "a.zst", "wb", options={zstd.CompressionParameter.window_log: 31}
    ) as file:
        file.write(TEXT)
    assert read(tmp_path / "a.zst") == read(saved(tmp_path / "a", TEXT))
    with pytest.raises(StreamhikError, match="zstd window of 2148MB"):
        HIKClassifier(memory="1GB").fit(tmp_path / "a.zst")
    assert HIKClassifier(memory="3GB").fit(tmp_path / "a.zst").converged_


@pytest.mark.parametrize("start", ["a b.svm?sig=x%2Fy%3D%7E/", "moved.svm"])
def test_a_signed_url_is_sent_as_it_is(tmp_path, start):
    signed = "/a%20b.svm?sig=x%2Fy%3D%7E/"

    def answer(request):
        if request.path == "/moved.svm":
            return request.send(302, b"", Location=signed)
        request.send(*((200, TEXT) if request.path == signed else (403, b"")))

    with serving(answer) as url:
        assert read(f"{url}/{start}") == read(saved(tmp_path / "a", TEXT))


def test_reading_past_the_end_of_a_download_logs_nothing(caplog):
    with serving(lambda request: request.send(200, b"abc")) as url, web.open_web(url) as file:
        assert b"".join(file.read(10) for _ in range(20)) == b"abc"
    assert not caplog.records


def test_a_layer_is_found_on_a_server_that_lists_no_folders(tmp_path):
    import anndata

    counts = random_matrix().tocsr()
    anndata.AnnData(counts * 2, layers={"counts": counts}).write_zarr(tmp_path / "a.zarr")

    def answer(request):
        path = tmp_path / request.path[1:]
        request.send(*((200, path.read_bytes()) if path.is_file() else (404, b"")))

    with serving(answer) as url:
        assert rows_of(open_store(f"{url}/a.zarr", layer="counts")[:]) == rows_of(counts)
        with pytest.raises(StreamhikError, match="has no layer 'other'"):
            open_store(f"{url}/a.zarr", layer="other")
