import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, LinearSVC

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError, gram
from streamhik.runtime.threads import Threads
from tests.calibration.reference import labelled_views, write_text

VIEWS, Y = labelled_views(150)
NEW, NEW_Y = labelled_views(200, seed=1)
KERNELS = ["rbf", "hik", "linear"]
FIXTURE = Path(__file__).parent.parent / "fixtures" / "calibration-v1.cal"


@pytest.fixture(scope="module")
def fitted():
    return MultiKernelClassifier(kernels=KERNELS, template="cv", combine="average").fit(VIEWS, Y)


def positive_features(K, test):
    """The centred kernel's positive part, by brute force."""
    K, test = np.asarray(K, float), np.asarray(test, float)
    H = np.eye(len(K)) - 1 / len(K)
    values, vectors = np.linalg.eigh(H @ K @ H)
    kept = values > 1e-6 * values[-1]
    basis = H @ vectors[:, kept] / np.sqrt(values[kept])
    return (K - K.mean(0)) @ basis, (test - K.mean(0)) @ basis, values


def test_calibration_repairs_a_sum_that_noise_dominates():
    views, new = ([*each[:2], each[2] * 1e3] for each in (VIEWS, NEW))
    plain = MultiKernelClassifier(KERNELS, None).fit(views, Y)
    chosen = MultiKernelClassifier(KERNELS).fit(views, Y)
    assert chosen.score(new, NEW_Y) > 0.85 > 0.6 > plain.score(new, NEW_Y)
    assert list(chosen.template_scores_) == ["scaled", "mean", 0, 1, 2]
    assert chosen.template_scores_[chosen.template_] == max(chosen.template_scores_.values())


@pytest.mark.parametrize("template", [0, "mean", "scaled"])
def test_all_landmarks_give_liblinears_svm_on_the_positive_part(template):
    model = MultiKernelClassifier(KERNELS, template, tol=1e-6).fit(VIEWS, Y)
    train, test, values = positive_features(model.gram(VIEWS), model.gram(NEW, VIEWS))
    spread = np.square(train).sum(axis=1).mean()
    assert pytest.approx(2 / spread, rel=1e-3) == model.C_
    peer = LinearSVC(C=model.C_, intercept_scaling=spread**0.5, tol=1e-8, max_iter=10**5)
    assert_allclose(
        model.decision_function(NEW), peer.fit(train, Y).decision_function(test), atol=0.01
    )
    share = -values[values < 0].sum() / np.abs(values).sum()
    assert model.negative_share_ == pytest.approx(share, abs=1e-4)
    assert (model.negative_share_ > 0) == (template != "scaled")


def test_few_landmarks_come_near_libsvm_on_the_whole_kernel():
    (views, y), (new, new_y) = labelled_views(900, 4), labelled_views(2000, 4, seed=1)
    model = MultiKernelClassifier(KERNELS, 0, landmarks=150).fit(views, y)
    exact = SVC(kernel="precomputed", C=model.C_).fit(model.gram(views).compute(), y)
    assert model.score(new, new_y) >= exact.score(model.gram(new, views).compute(), new_y) - 0.01


@pytest.mark.parametrize(("p", "classes"), [(1.2, 3), (1.5, 2), (2, 3)])
def test_mkl_reaches_the_optimum_that_scipy_finds(p, classes):
    views, y = labelled_views(24, classes)
    views = [view[:, :2] / view.std() for view in views]
    model = MultiKernelClassifier("linear", None, "mkl", p=p, C=0.5, tol=1e-5).fit(views, y)
    blocks = [view - view.mean(axis=0, dtype=float) for view in views]
    bias = (3 ** (1 - 2 / p) * sum(block.var(axis=0).sum() for block in blocks)) ** 0.5
    X = np.column_stack([*blocks, np.full(len(y), bias)])
    size, own = 7 * classes, np.eye(classes)[y]

    def norms(z):
        W = z[:size].reshape(7, classes)
        return np.sqrt(np.square(W[:6]).reshape(3, -1).sum(axis=1) + 1e-14), W

    def objective(z):
        each, W = norms(z)
        return (np.linalg.norm(each, p) ** 2 + W[6] @ W[6]) / 2 + 0.5 * z[size:].sum()

    def margins(z):
        scores = X @ norms(z)[1]
        return (z[size:, None] + (scores * own).sum(1, keepdims=True) - scores - (1 - own)).ravel()

    start = np.append(np.random.default_rng(0).normal(0, 0.1, size), np.full(len(y), 2))
    best = minimize(
        objective,
        start,
        method="SLSQP",
        constraints={"type": "ineq", "fun": margins},
        options={"maxiter": 500, "ftol": 1e-10},
    )
    assert model.converged_
    assert model.dual_ * (1 - 1e-5) <= best.fun == pytest.approx(model.primal_, rel=1e-4)
    theta = norms(best.x)[0] ** (2 - p)
    assert_allclose(model.weights_, theta / theta.sum(), atol=0.01)
    scores = X @ norms(best.x)[1]
    expected = scores if classes > 2 else scores[:, 1] - scores[:, 0]
    assert_allclose(model.decision_function(views), expected, atol=0.05)


def test_mkl_turns_the_noise_down():
    model = MultiKernelClassifier(KERNELS, "scaled", "mkl", p=1.1).fit(VIEWS, Y)
    assert model.weights_[2] < 0.2 * model.weights_[:2].min()
    assert model.score(NEW, NEW_Y) > 0.85


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda K: K, lambda K: da.from_array(np.array(K), 64)]
)
def test_precomputed_kernels_give_the_same_model(fitted, wrap, tmp_path):
    train = [wrap(gram(view, kernel=k)) for view, k in zip(VIEWS, KERNELS, strict=True)]
    test = [wrap(gram(*each)) for each in zip(NEW, VIEWS, KERNELS, strict=True)]
    MultiKernelClassifier("precomputed").fit(train, Y).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    assert_allclose(model.decision_function(test), fitted.decision_function(NEW), atol=1e-6)
    with pytest.raises(StreamhikError, match="149 columns; expected 150"):
        model.predict([K[:, 1:] for K in test])


def test_stores_text_and_sparse_rows_give_the_same_model(fitted, tmp_path):
    texts = [write_text(tmp_path / f"{k}.svm", view, Y) for k, view in enumerate(VIEWS)]
    views = [streamhik.convert(texts[0], tmp_path / "0.zarr"), texts[1], sp.csc_matrix(VIEWS[2])]
    model = clone(fitted).fit(views)
    assert_allclose(model.decision_function(NEW), fitted.decision_function(NEW), atol=1e-6)
    assert model.score(views) == fitted.score(VIEWS, Y)


def test_features_beyond_memory_stream_through_scratch(stream, tmp_path):
    views, y = labelled_views(1500)
    model = MultiKernelClassifier("rbf", "scaled", landmarks=200, scratch=tmp_path)
    held = clone(model).fit(views, y)
    stream()
    model.fit(views, y)
    assert not list(tmp_path.iterdir())
    assert model.primal_ == pytest.approx(held.primal_, rel=2e-3)


@pytest.mark.parametrize("combine", ["average", "mkl"])
def test_saved_and_pickled_models_predict_the_same(combine, tmp_path):
    names = np.array(["ash", "<b>", "yew"])[Y]
    views = {"a": sp.csr_array(VIEWS[0]), "b": VIEWS[1], "c": VIEWS[2]}
    model = MultiKernelClassifier(KERNELS, 1, combine, landmarks=40).fit(views, list(names))
    model.save(tmp_path / "model")
    for copy in (streamhik.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.decision_function(NEW), model.decision_function(NEW))
        assert_array_equal(copy.weights_, model.weights_)
        assert set(copy.predict(NEW)) == set(names)


def test_format_version_1_keeps_opening():
    model = streamhik.load(FIXTURE)
    assert model.template_ == 0
    when_saved = [[-0.84581, 0.61483, -1.08153], [-0.97487, 0.39828, -0.72586]]
    assert_allclose(model.decision_function([view[:2] for view in NEW]), when_saved, atol=1e-4)


def test_summary_format_version_1_keeps_opening():
    summary = streamhik.load(FIXTURE.with_name("summary-v1.summary"))
    assert (summary.count, summary.quantile(0.5)) == (400, pytest.approx(0.4181978))


def test_one_view_serves_several_kernels_inside_scikit_learn():
    model = MultiKernelClassifier(["linear", "poly", lambda a, b: np.tanh(a @ b.T / 50)], "mean")
    assert cross_val_score(model, VIEWS[0], Y, cv=2).mean() > 0.7


def test_maps_alone_need_no_labels():
    model = MultiKernelClassifier(KERNELS, 0).calibrate(VIEWS)
    each = [gram(view, kernel=k) for view, k in zip(VIEWS, KERNELS, strict=True)]
    matched = [streamhik.HistogramMatcher().fit_transform(K, each[0]) for K in each]
    assert_allclose(model.gram(VIEWS), sum(matched) / 3, rtol=1e-6)
    with pytest.raises(StreamhikError, match="only maps"):
        model.predict(NEW)


def test_a_constant_view_and_a_class_of_one_row_do_no_harm():
    y = np.append(Y[:-1], 7)
    model = MultiKernelClassifier("rbf").fit([*VIEWS[:2], np.ones((150, 2))], y)
    assert 2 not in model.template_scores_
    assert model.score([*NEW[:2], np.ones((200, 2))], NEW_Y) > 0.85


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning):
        MultiKernelClassifier("rbf", 0, tol=1e-9, max_passes=2).fit(VIEWS, Y)


@pytest.mark.parametrize(
    ("parameters", "views", "y", "message"),
    [
        ({}, [VIEWS[0], VIEWS[1][:9]], Y, "view 1 has 9 rows; expected 150"),
        ({}, [VIEWS[0], VIEWS[1] * np.nan], Y, "view 1 has NaN"),
        ({"template": 1}, [VIEWS[0], np.ones((150, 2))], Y, "template is constant"),
        ({}, [np.ones((150, 2))] * 2, Y, "every kernel is constant"),
        ({}, np.ones((150, 2)), Y, "combined kernel is constant"),
        ({"memory": "10MB"}, VIEWS, Y, "give at least"),
        ({"kernels": "precomputed"}, VIEWS, Y, "expected a square training kernel"),
        ({"kernels": "precomputed"}, 1 - np.eye(150), Y, "exp_precomputed"),
        ({"kernels": ["hik", "rbf"]}, VIEWS, Y, "got 3 views; expected 2"),
        ({"kernels": None}, VIEWS, Y, "unknown kernel None"),
        ({}, "missing.npy", Y, "missing.npy: no such file"),
        ({"kernels": "l1"}, VIEWS, Y, "is a distance"),
        ({"template": 3}, VIEWS, Y, "from 0 to 2"),
        ({"combine": "sum"}, VIEWS, Y, "average or mkl"),
        ({"p": 1}, VIEWS, Y, "above 1"),
        ({}, VIEWS, None, "no labels"),
        ({}, VIEWS, Y * 0, "at least two classes"),
        ({}, VIEWS, Y + 0.5, "continuous"),
        ({}, VIEWS, np.eye(3)[Y], "TagTransfer"),
    ],
)
def test_errors_say_what_was_expected(parameters, views, y, message):
    with pytest.raises(StreamhikError, match=message):
        MultiKernelClassifier(**parameters).fit(views, y)


def test_new_rows_of_the_wrong_shape_are_refused(fitted):
    with pytest.raises(StreamhikError, match="got 2 views; expected 3"):
        fitted.predict(NEW[:2])
    with pytest.raises(StreamhikError, match="view 0 has 4 columns; expected 6"):
        fitted.predict(NEW[::-1])


def test_one_view_does_not_stand_in_for_several():
    views = [VIEWS[0][:, :4], VIEWS[1][:, :4]]
    with pytest.raises(StreamhikError, match="got 1 view; expected 2"):
        MultiKernelClassifier("rbf", 0).fit(views, Y).predict(views[0])


def test_a_dict_of_views_goes_by_its_names(tmp_path):
    a, b = VIEWS[0][:, :4], VIEWS[1][:, :4]
    store = streamhik.write_store(tmp_path / "a.zarr", [(a, Y)])
    MultiKernelClassifier("rbf", 0).fit({"a": store, "b": b}).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    assert_array_equal(model.decision_function({"b": b, "a": a}), model.decision_function([a, b]))
    with pytest.raises(StreamhikError, match="named a, c; expected a, b"):
        model.predict({"a": a, "c": b})


def test_scikit_learn_splits_a_precomputed_kernel_both_ways():
    K = gram(VIEWS[0], kernel="linear").compute()
    assert_array_equal(
        cross_val_score(MultiKernelClassifier("precomputed"), K, Y, cv=2),
        cross_val_score(MultiKernelClassifier("linear"), VIEWS[0], Y, cv=2),
    )


def test_n_jobs_bounds_the_threads_and_changes_nothing(monkeypatch):
    counts, ordered_map = set(), Threads.map

    def counting_map(threads, function, items):
        counts.add(threads.count)
        return ordered_map(threads, function, items)

    monkeypatch.setattr(Threads, "map", counting_map)
    one = MultiKernelClassifier("rbf", n_jobs=1).fit(VIEWS, Y).decision_function(VIEWS)
    assert counts == {1}
    three = MultiKernelClassifier("rbf", n_jobs=3).fit(VIEWS, Y).decision_function(VIEWS)
    assert max(counts) == 3
    assert np.array_equal(one, three)
