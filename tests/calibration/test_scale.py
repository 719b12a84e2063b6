"""Reads, memory, workers and checkpoints."""

import tracemalloc
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError, gram, summarize
from streamhik.calibration.gram import matrices
from streamhik.calibration.matching import tallies
from streamhik.data.views import View, as_view
from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES
from streamhik.runtime.budget import RUNTIME
from streamhik.runtime.memory import parse_memory
from streamhik.runtime.progress import Bar
from streamhik.solvers import checkpoint
from streamhik.training import linear
from tests.calibration.reference import labelled_views
from tests.commands import invoke

VIEWS, Y = labelled_views(600)


def test_sampling_reads_the_rows_a_bounded_number_of_times(monkeypatch):
    read, rows_read = View.read, []

    def counted(view, rows, columns=None):
        rows_read.append(rows.stop - rows.start)
        return read(view, rows, columns)

    monkeypatch.setattr(View, "read", counted)
    for count in (10_000, 100_000):
        X = np.random.default_rng(0).random((count, 4))
        rows_read.clear()
        summarize(gram(replace(as_view(X), room=4000), chunks=count), pairs=2000)
        assert sum(rows_read) <= 3 * count  # a grid of 2 x 2, where panels would give 100 x 100


def test_counting_is_exact_while_that_is_quicker(monkeypatch):
    monkeypatch.setattr(tallies, "SAMPLED_PAIRS", 10_000)
    dense, sparse = VIEWS[0], sp.random_array((600, 100), density=0.05, rng=0)
    assert summarize(gram(dense[:400])).exact and not summarize(gram(dense)).exact
    assert summarize(gram(sparse)).exact and summarize(gram(dense).compute()).exact


def test_a_budget_is_refused_at_the_start_or_covers_every_stage(tmp_path):
    X = sp.random_array((20_000, 2000), density=0.02, rng=0, format="csr")
    store = streamhik.write_store(tmp_path / "store", [(X, X[:, :999].sum(axis=1) > 10)])
    model = MultiKernelClassifier(["hik", "linear"], 0, exact=False, tol=0.1, landmarks=400)
    with pytest.raises(StreamhikError, match="too small for 20,000 rows") as refusal:
        model.set_params(memory=RUNTIME + SCIKIT_LEARN_BYTES + 40_000_000).fit(store)
    advised = str(refusal.value).rpartition(" ")[2]
    MultiKernelClassifier(["hik", "linear"], 0, exact=False, memory=advised).calibrate(store[:50])
    tracemalloc.start()
    try:
        model.set_params(memory=advised).fit(store)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < parse_memory(advised) - RUNTIME - SCIKIT_LEARN_BYTES


def test_all_kernels_share_one_draw_of_pairs(monkeypatch):
    draws, draw = [], matrices.draw_pairs
    monkeypatch.setattr(matrices, "draw_pairs", lambda *given: draws.append(given) or draw(*given))
    model = MultiKernelClassifier(["hik", "rbf", "exp_chi2"], 0, landmarks=20).calibrate(VIEWS)
    assert len(draws) == 1
    alone = summarize(gram(VIEWS[2], kernel="exp_chi2"))
    assert np.array_equal(model.summaries_[2].knots, alone.knots)


@pytest.mark.parametrize("combine", ["average", "mkl"])
def test_workers_keep_their_features_and_reach_the_same_optimum(dask_cluster, monkeypatch, combine):
    order = np.argsort(Y)  # as files often are
    model = MultiKernelClassifier("rbf", 0, combine, landmarks=30, tol=0.02)
    data = [view[order] for view in VIEWS[:2]], Y[order], np.linspace(0.5, 1.5, 600)
    dual, primal = model.fit(*data).dual_, model.primal_
    monkeypatch.setattr(linear, "SHARED_VALUES", 1)
    monkeypatch.setattr(linear, "Pages", lambda *_: pytest.fail("the client took the features"))
    with Client(dask_cluster.address):
        model.fit(*data)
    assert model.converged_ and max(dual, model.dual_) <= min(primal, model.primal_)


def test_features_survive_a_killed_worker(dask_cluster, monkeypatch):
    model = MultiKernelClassifier("rbf", 0, landmarks=30)
    primal = model.fit(VIEWS[:2], Y).primal_
    monkeypatch.setattr(linear, "SHARED_VALUES", 1)
    with dask_cluster.losing_a_worker(during="pass 3"):
        assert model.fit(VIEWS[:2], Y).primal_ == pytest.approx(primal, rel=2e-3)


@pytest.mark.parametrize(
    ("stage", "flags"),
    [
        ("choosing the template", []),
        ("landmark features", []),
        ("pass 3", []),
        ("pass 2", ["--combine", "mkl"]),
    ],
)
def test_a_stopped_run_resumes_to_the_same_result(tmp_path, monkeypatch, stage, flags):
    def display(name, total):
        if name == stage:
            raise SystemError
        return nullcontext(Bar())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    for number in (0, 1):
        streamhik.write_store(f"{number}.zarr", [(VIEWS[number][:200], Y[:200])])
    flags = ["--kernel", "rbf", "--tol", 1e-5, "--landmarks", 40, "--json", *flags]
    fresh = invoke("calibrate", "0.zarr", "1.zarr", "fresh", *flags)
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr("streamhik.cli.common.stderr_display", lambda: display)
        invoke("calibrate", "0.zarr", "1.zarr", "out", *flags)
    with pytest.raises(StreamhikError, match="other data"):
        invoke("calibrate", "1.zarr", "0.zarr", "out", *flags, "--resume")
    monkeypatch.setattr(tallies, "_summary", lambda *_: pytest.fail("a summary was made again"))
    resumed = invoke("calibrate", "0.zarr", "1.zarr", "out", *flags, "--resume")
    assert resumed["template_scores"] == fresh["template_scores"]
    assert resumed["primal"] == pytest.approx(fresh["primal"], rel=2e-5)
    assert not (tmp_path / "out.checkpoint").exists()
