import os
import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import streamhik
from streamhik.data.sources import as_source
from streamhik.features.cells import Extent
from streamhik.files.scratch import ScratchArray, ScratchSpace
from streamhik.runtime.budget import MB, RUNTIME, Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import parse_memory
from streamhik.solvers.streaming.memory_plan import MemoryPlan, Shapes
from tests.reference import counts, fit, run, scores, sparse_floats, stages, validated
from tests.streaming import cornered


def traced(function):
    """The function's result, and the most that NumPy and Python held for it."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_groups_of_problems_in_memory_give_each_thread_as_many():
    shapes = Shapes(Extent(10**6, 10**7, 10), 17, 1, 10**6, "dual", False, False, 0, threads=4)
    plans = [MemoryPlan.of(Budget(size * MB), shapes) for size in range(400, 1200, 10)]
    assert {plan.group for plan in plans if plan.resident} == {1, 2, 3, 4, 8, 12, 16, 17}


def test_a_small_budget_holds_and_reaches_the_same_optimum(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 200, (40_000, 300), dtype=np.uint8)
    y = np.sort(rng.integers(0, 2, len(X)))
    X[:, :40] += np.uint8(25) * y[:, None].astype(np.uint8)
    whole = fit(X, y, tol=1e-3)
    streamed, peak = traced(
        lambda: fit(X, y, tol=1e-3, memory=RUNTIME + 33 * MB, scratch=str(tmp_path), threads=2)
    )
    assert peak < 33 * MB < 4 * X.size
    assert streamed.certificate.converged and not os.listdir(tmp_path)
    assert streamed.certificate.primal == pytest.approx(whole.certificate.primal, rel=1e-3)


def test_sorted_shuffled_streamed_and_in_memory_fits_agree(stream):
    X, y = sparse_floats(1500, 60, 0.2)
    by_label = np.argsort(y, kind="stable")
    models = [fit(X, y), fit(X[by_label], y[by_label])]
    stream()
    models += [fit(X, y), fit(X[by_label], y[by_label])]
    stream(tall=True)
    models += [fit(X, y), fit(X[by_label], y[by_label])]
    for model in models:
        assert model.certificate.converged
        assert model.certificate.primal == pytest.approx(models[0].certificate.primal, rel=2e-6)
        np.testing.assert_allclose(scores(model, X), scores(models[0], X), atol=5e-3)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("solver", "classes"), [("dual", 2), ("dual", 4), ("primal", 3), ("crammer_singer", 3)]
)
def test_the_seed_alone_decides_the_model(tmp_path, solver, classes):
    X, y = counts(classes=classes)
    text = tmp_path / "rows.svm"
    dump_svmlight_file(X, y, str(text))
    first = scores(fit(X, y, tol=0.01, solver=solver), X)
    on_two_threads = run(as_source(text), tol=0.01, solver=solver)
    np.testing.assert_array_equal(scores(on_two_threads, X), first)
    if solver != "primal":  # which visits rows in no random order
        assert not np.array_equal(scores(fit(X, y, tol=0.01, solver=solver, seed=1), X), first)


def noisy_rows(rows, seed=0):
    """Short rows, sorted by labels that are wrong so often that most rows are support vectors."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 4, (rows, 6), dtype=np.uint8)
    y = X[:, :3].sum(axis=1) + 3 * rng.normal(size=rows) > 4.5
    order = np.argsort(y, kind="stable")
    return X[order], y[order].astype(int)


@pytest.mark.parametrize(("loss", "passes"), [("squared_hinge", 10), ("hinge", 16)])
@pytest.mark.parametrize("memory", [None, RUNTIME + 33 * MB])
@pytest.mark.usefixtures("dual_first")
def test_tall_data_takes_few_passes(loss, passes, memory):
    model = fit(*noisy_rows(1_500_000), tol=1e-3, memory=memory, loss=loss, threads=2)
    assert model.method == "accelerated"
    assert model.certificate.converged and model.certificate.passes <= passes


def test_wide_data_keeps_the_working_set():
    assert fit(*sparse_floats(30_000, 20_000, 0.001), tol=1e-2).method == "shrinking"


@pytest.mark.parametrize("goal", ["fit", "cv"])
def test_memory_does_not_grow_with_the_rows(tmp_path, goal):
    """Weights, folds and the checkpoint included."""
    X, y = noisy_rows(400_000)

    def peak(copies):
        store = streamhik.write_store(tmp_path / f"{copies}.zarr", [(X, y)] * copies)
        weights = (np.full(len(y), 0.5) for _ in range(copies))
        job = partial(run, checkpoint=str(tmp_path / "c"))
        job = job if goal == "fit" else partial(validated, Cs=[0.1], folds=2)
        options = {"sample_weight": weights, "tol": 0.3, "memory": RUNTIME + 40 * MB}
        return traced(lambda: job(store, **options))[1]

    fit(X[::30], y[::30], tol=0.1)  # loading the kernels is not the data's cost
    assert max(peak(1), peak(10)) < 40 * MB < 16 * 10 * len(y)


def test_scratch_arrays_give_back_what_they_got():
    parts = [np.arange(n * 3.0).reshape(n, 3) for n in range(9)]
    for limit in (0, 500, 10**6):
        scratch_space, grown = ScratchSpace(limit, None), ScratchArray(float, (0, 3), limit)
        kept = list(map(scratch_space.keep, parts))
        for part in parts:
            grown.append(part)
        np.testing.assert_equal([array[:] for array in kept], parts)
        assert scratch_space.held_bytes <= limit and (grown.held is None) == (limit < 10**6)
        np.testing.assert_array_equal(grown.hold(), np.concatenate(parts))
    array, values = ScratchArray(np.int16, (10, 2), 0), np.arange(10, dtype=np.int16).reshape(5, 2)
    array.scatter(np.array([7, 1]), np.array([2, 3]), values)
    np.testing.assert_array_equal(array[0:10][:, 1], [0, 5, 7, 9, 0, 0, 0, 1, 3, 0])
    np.testing.assert_array_equal(array.gather(np.array([7, 1]), np.array([2, 3])), values)


def test_a_huge_id_costs_no_more_than_a_small_one(tmp_path):
    def measure(last):
        path = tmp_path / f"{last}.svm"
        path.write_text(f"1 1:1 {last}:2\n-1 2:1\n1 {last}:1\n-1\n" * 10)
        return traced(lambda: run(as_source(path)))

    measure(2**40), measure(40)  # loading the kernels is not the data's cost
    (huge, huge_peak), (small, small_peak) = measure(2**40), measure(40)
    assert huge_peak <= 1.02 * small_peak
    assert 2**40 in huge.terms().features and huge.certificate.primal == small.certificate.primal


@pytest.mark.parametrize("solver", ["dual", "primal", "crammer_singer"])
@pytest.mark.parametrize("bias", [-1, None])
def test_rows_without_features_train_and_score_the_intercept(solver, bias):
    X, y = counts(classes=3)
    X[::5] = 0
    loss = "squared_hinge" if solver == "primal" else "hinge"
    model = fit(X, y, solver=solver, bias=bias, loss=loss, tol=1e-4)
    assert model.certificate.converged
    np.testing.assert_array_equal(scores(model, X)[0], model.intercepts)


def test_classes_whose_tables_do_not_fit_together_train_in_groups():
    X, _ = sparse_floats(600, 60_000, 0.005)
    y = np.arange(600) % 24
    together = fit(X, y, tol=1e-3)
    with stages() as names:
        grouped, peak = traced(lambda: fit(X, y, tol=1e-3, memory=RUNTIME + 50 * MB, threads=2))
    assert peak < 50 * MB < 24 * together.tables[0].nbytes
    assert "pass 1 of group 2" in names
    np.testing.assert_array_equal(scores(grouped, X), scores(together, X))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("solver", ["dual", "primal", cornered("crammer_singer")])
def test_a_warm_start_saves_passes_and_survives_other_labels(solver):
    X, y = counts(classes=3)
    alphas = {}
    cold, warm = (fit(X, y, alphas=alphas, solver=solver, tol=tol) for tol in (1e-6, 1e-5))
    assert warm.certificate.passes < cold.certificate.passes
    other = {"solver": solver, "C": cold.certificate.C / 10}
    moved = fit(X, y[::-1], alphas=alphas, **other)
    assert moved.certificate.primal == pytest.approx(
        fit(X, y[::-1], **other).certificate.primal, rel=2e-6
    )


def test_a_tolerance_past_float32_ends_without_claiming_it():
    report = fit(*counts(), tol=1e-30, loss="hinge").certificate
    assert report.passes < 200 and report.gap < 1e-5
    assert report.converged == (report.gap <= 1e-30)


def test_sizes():
    assert [parse_memory(size) for size in ("2GB", "1.5 GiB", "400mb", 7)] == [
        2e9,
        1.5 * 2**30,
        4e8,
        7,
    ]
    with pytest.raises(StreamhikError, match="such as 2GB"):
        Budget("plenty")
