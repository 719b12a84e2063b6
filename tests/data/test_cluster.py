import gzip
import os
import threading
from contextlib import contextmanager

import dask.array as da
import pytest
from distributed import Client

from streamhik import StreamhikError, convert
from streamhik.data.blocks import map_blocks
from streamhik.data.sources import as_source
from streamhik.data.store import parts
from streamhik.files.folders import Folder
from streamhik.runtime import progress
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import choose_executor, choose_threads
from tests.data.helpers import contents, names_in, random_matrix, sample_text, saved
from tests.servers import wait_until


@pytest.fixture
def client(dask_cluster, monkeypatch):
    monkeypatch.setattr(parts, "TASK_NNZ", 50_000)
    monkeypatch.setattr(parts, "_CHUNKS_PER_TASK", 1)
    with Client(dask_cluster.address) as client:
        yield client


@pytest.fixture
def text(tmp_path):
    """Several chunks of entries and of rows."""
    return saved(tmp_path / "a.svm", sample_text() * 350)


def alone(inputs, path, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamhik.data.convert.choose_executor", choose_threads)
        convert(inputs, path, **options)
    return contents(path)


def on_first_progress(stage, action):
    actions = [action]

    @contextmanager
    def display(name, total):
        class Bar(progress.Bar):
            def advance(self, size, rows=0):
                if name == stage and actions:
                    actions.pop()()

        yield Bar()

    return progress.shown_by(display)


def idle(client):
    return not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values())


@pytest.mark.parametrize("multilabel", [False, True])
def test_workers_write_the_same_bytes(client, tmp_path, multilabel):
    inputs = [
        saved(tmp_path / "comment", b"# no rows\n"),
        saved(tmp_path / "first", b" 1:1" if multilabel else b"1"),
        saved(tmp_path / "a.svm", sample_text(multilabel=multilabel) * 350),
        saved(tmp_path / "b.gz", gzip.compress(sample_text(seed=1) + b"1 4294967299:2")),
    ]
    convert(inputs, tmp_path / "s", multilabel=multilabel)
    assert contents(tmp_path / "s") == alone(inputs, tmp_path / "one", multilabel=multilabel)
    assert names_in(tmp_path / "s") == names_in(tmp_path / "one")


def test_every_task_may_run_twice(client, tmp_path, text, monkeypatch):
    real = Cluster.map

    def twice(cluster, function, items):
        return list(real(cluster, function, [item for item in items for _ in range(2)]))[::2]

    expected = alone(text, tmp_path / "one")
    monkeypatch.setattr(Cluster, "map", twice)
    convert(text, tmp_path / "s")
    assert contents(tmp_path / "s") == expected


def test_on_s3(client, s3, tmp_path, text, monkeypatch):
    monkeypatch.setattr(parts, "TASK_NNZ", 300_000)
    bucket = Folder(s3)
    bucket.write("a.svm", text.read_bytes())
    store = convert(f"{s3}/a.svm", f"{s3}/s")
    expected = alone(text, tmp_path / "one")
    assert len(bucket.fs.find(bucket.path)) == len(expected) + 1
    assert {key: bucket.read(f"s/{key}") for key in expected} == expected
    assert sum(map_blocks(lambda block: block.rows, store, choose_executor(), "counting")) == 70_000


@pytest.mark.parametrize("stage", ["converting", "joining"])
def test_a_killed_worker_changes_nothing(client, dask_cluster, tmp_path, text, stage):
    with on_first_progress(stage, dask_cluster.kill_worker):
        convert(text, tmp_path / "s")
    assert len(dask_cluster.workers) == 1
    assert contents(tmp_path / "s") == alone(text, tmp_path / "one")


@pytest.mark.parametrize(
    ("stage", "remote"), [("converting", 0), ("joining", 0), ("converting", 1)]
)
def test_ctrl_c_leaves_nothing(request, client, tmp_path, text, stage, remote):
    def interrupt():
        raise KeyboardInterrupt

    (tmp_path / "out").mkdir()
    folder = Folder(request.getfixturevalue("s3") if remote else str(tmp_path / "out"))
    with pytest.raises(KeyboardInterrupt), on_first_progress(stage, interrupt):
        convert(text, f"{folder.url}/s")
    wait_until(lambda: not any(client.processing().values()) and idle(client), "the workers")
    assert folder.fs.ls(folder.path) == []


def test_errors_name_the_line(client, tmp_path, text):
    saved(text, text.read_bytes() + b"1 2:x\n")
    with pytest.raises(StreamhikError, match=r"a\.svm, line 70001: the value 'x'"):
        convert(text, tmp_path / "s")
    wait_until(lambda: names_in(tmp_path) == ["a.svm"], "the draft to go")


def test_what_workers_cannot_see_is_refused(client, tmp_path, text):
    Folder("memory://mine").write("a.svm", sample_text())  # exists in this process alone
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=["1 1:1\n"], daemon=True).start()
    for source, target, cause in [
        ("memory://mine/a.svm", tmp_path / "s", "cannot see memory://mine/a.svm"),
        (text, "memory://mine/s", "cannot see memory://mine/"),
        (tmp_path / "pipe", tmp_path / "s", "is a pipe"),
    ]:
        with pytest.raises(StreamhikError, match=cause):
            convert(source, target)
    assert names_in(tmp_path) == ["a.svm", "pipe"]


@pytest.mark.parametrize("persisted", [False, True])
def test_dask_arrays_are_read_on_the_workers(client, persisted):
    X = random_matrix()
    lazy = da.from_array(X.toarray(), chunks=(70, 25)) * 2
    source = as_source(lazy.persist() if persisted else lazy)
    assert (
        sum(map_blocks(lambda block: len(block.data), source, choose_executor(), "counting"))
        == X.nnz
    )
    assert (source[:] != X * 2).nnz == 0
