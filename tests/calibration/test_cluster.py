"""The same answers from a real scheduler and two workers."""

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError, TagTransfer, gram, summarize
from streamhik.calibration.gram import matrices, writing
from streamhik.calibration.gram.lazy import recipe_of
from streamhik.calibration.learning import combination, embedding
from streamhik.calibration.views import placement
from streamhik.data.indexed import IndexedSource
from streamhik.runtime.budget import TooSmall
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.executor import choose_executor
from streamhik.runtime.threads import one_blas_thread
from tests.calibration.reference import labelled_views
from tests.commands import invoke

VIEWS, Y = labelled_views(600)
KERNELS = ["hik", "rbf"]


@pytest.fixture
def stores(tmp_path):
    return [streamhik.write_store(tmp_path / f"{k}.zarr", [(VIEWS[k], Y)]) for k in (0, 1)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrices, "_side", lambda rows: 150)


@pytest.fixture
def spread(monkeypatch):
    """Spread even the smallest job over the workers."""
    monkeypatch.setattr(placement, "SHARED_TERMS", 0)


def assert_same_counts(found, expected):
    assert_array_equal(found.knots, expected.knots)
    assert_array_equal(found.counts, expected.counts)


def test_workers_read_their_own_rows_and_give_the_same_answers(
    dask_cluster, stores, small_blocks, spread, monkeypatch
):
    def everything():
        K = gram(stores[0])
        matcher = streamhik.HistogramMatcher().fit(K, gram(stores[1], kernel="rbf"))
        model = MultiKernelClassifier(KERNELS, 1, landmarks=50, tol=0.1).fit(stores, Y)
        tagger = TagTransfer("l1", 0).fit(stores, Y)
        return (
            matcher.source_.counts,
            summarize(K, pairs=1000).knots,
            matcher.transform(K).compute(),
            model.decision_function(stores),
            *tagger.kneighbors(stores),
        )

    expected = everything()
    monkeypatch.setattr(
        IndexedSource, "__getitem__", lambda *_: pytest.fail("the client read rows")
    )
    with Client(dask_cluster.address):
        for found, wanted in zip(everything(), expected, strict=True):
            assert_array_equal(found, wanted)


def test_workers_read_from_s3_and_write_the_kernel_there(dask_cluster, s3, small_blocks):
    store = streamhik.write_store(f"{s3}/rows", [VIEWS[0][:200]])
    with Client(dask_cluster.address):
        writing.write_gram(recipe_of(gram(store)), f"{s3}/K", False, choose_executor())
    assert_array_equal(gram(f"{s3}/K", kernel="precomputed"), gram(VIEWS[0][:200]))


def test_persisted_dask_arrays(dask_cluster):
    K = gram(VIEWS[0]).compute()
    expected = summarize(K)
    with Client(dask_cluster.address):
        assert_same_counts(summarize(da.from_array(K, 250).persist()), expected)
        assert_same_counts(summarize(gram(da.from_array(VIEWS[0], 250).persist())), expected)


@pytest.mark.parametrize("stage", ["counting entries", "landmark features"])
def test_a_killed_worker_changes_nothing(
    dask_cluster, stores, small_blocks, spread, monkeypatch, stage
):
    monkeypatch.setattr(embedding, "BLOCK_VALUES", 1)  # more tasks than are ever in flight
    model = MultiKernelClassifier(KERNELS, landmarks=50, tol=0.1)
    alone = model.fit(stores).model_
    with dask_cluster.losing_a_worker(during=stage):
        together = model.fit(stores).model_
    assert together.calibration.scores == alone.calibration.scores
    assert_same_counts(together.calibration.summaries[0], alone.calibration.summaries[0])
    assert_array_equal(together.classifier.coefficients, alone.classifier.coefficients)


def test_a_small_job_runs_whole_on_one_worker(dask_cluster, stores, monkeypatch):
    model = MultiKernelClassifier(KERNELS, 0, "mkl", landmarks=50, tol=0.05)
    tagger = TagTransfer("l1", 0)
    alone, summary = model.fit(stores).model_, tagger.fit(stores).tagger_.calibration.summaries[0]
    monkeypatch.setattr(Cluster, "map", lambda *_: pytest.fail("the job was spread"))
    with Client(dask_cluster.address):
        in_memory = model.fit(VIEWS[:2], Y).model_
        monkeypatch.setattr(IndexedSource, "__getitem__", lambda *_: pytest.fail("read here"))
        sent = model.fit(stores).model_
        assert_same_counts(tagger.fit(stores).tagger_.calibration.summaries[0], summary)
    assert in_memory.classifier.certificate.converged
    assert_array_equal(sent.classifier.coefficients, alone.classifier.coefficients)


def test_a_job_is_spread_if_it_does_not_fit_one_worker(dask_cluster, stores, monkeypatch):
    def too_small(*_):
        raise TooSmall("no room")

    model = MultiKernelClassifier(KERNELS, 0, landmarks=50, tol=0.1)
    primal = model.fit(stores).primal_
    monkeypatch.setattr(combination, "_on_worker", too_small)
    with Client(dask_cluster.address):
        assert model.fit(stores).primal_ == primal


def test_tasks_have_one_blas_thread_and_give_the_others_back(dask_cluster):
    def threads(_=None):
        found = threadpool_info()
        return {each["num_threads"] for each in found if "numpy" in each["filepath"]}

    with Client(dask_cluster.address):
        assert list(choose_executor().map(threads, range(2))) == [{1}, {1}]
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_a_path_that_workers_cannot_see_is_refused_at_once(dask_cluster):
    hidden = streamhik.write_store("memory://calibration/rows.zarr", [(VIEWS[0], Y)])
    with Client(dask_cluster.address):
        for job in (gram, MultiKernelClassifier().fit, TagTransfer().fit):
            with pytest.raises(StreamhikError, match="cannot see memory://"):
                job(hidden)


def test_the_command_writes_the_same_files_on_a_cluster(
    dask_cluster, stores, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command = ["calibrate", "0.zarr", "1.zarr", "--landmarks", "50", "--template", "0", "-q"]
    for name, flags in {"here": [], "there": ["--scheduler", dask_cluster.address]}.items():
        invoke(*command, name, "--gram", f"{name}.zarr", *flags)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    assert_array_equal(
        *(np.array(zarr.open_array(tmp_path / f"{n}.zarr")) for n in ("here", "there"))
    )
