import pickle
import warnings

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from tests.commands import histograms, invoke, write_text

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeating a row moves the levels and the"
    " default C, which weights do not, and the check wants 1e-7 of a solver that stops at 1e-3."
    for kind in ("dense", "sparse")
}


@pytest.mark.usefixtures("one_thread")
@parametrize_with_checks(
    [HIKClassifier(), HIKClassifier(loss="logistic"), HIKRegressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_weights_equal_repeats_where_levels_are_lossless():
    X, y = histograms(rows=60, noise=0.2)
    repeats = np.arange(60) % 3
    rows = np.repeat(np.arange(60), repeats)
    classifier = HIKClassifier(C=0.05, bias=1, levels=16, tol=1e-7)
    weighted = clone(classifier).fit(X, y, sample_weight=repeats).decision_function(X)
    repeated = clone(classifier).fit(X[rows], y[rows]).decision_function(X[rows])
    np.testing.assert_allclose(weighted[rows], repeated, atol=2e-3)


def test_every_kind_of_input_gives_one_model(tmp_path):
    X, y = histograms(classes=3, noise=0.2)
    text = write_text(tmp_path / "a.svm", X, y)
    store = streamhik.convert(text, tmp_path / "a.zarr")
    dense = X.toarray()
    expected = HIKClassifier().fit(X, y)
    matrices = [X.tocsc(), dense, dense.tolist(), pd.DataFrame(dense), dask.array.from_array(dense)]
    cases = [(each, y) for each in matrices]
    cases += [(each, None) for each in (text, [str(text)], store, str(tmp_path / "a.zarr"))]
    for data, labels in cases:
        fitted = HIKClassifier().fit(data, labels)
        np.testing.assert_array_equal(fitted.decision_function(data), expected.decision_function(X))
        assert fitted.score(data, labels) == accuracy_score(y, expected.predict(X))


def test_pipeline_search_and_calibration():
    X, y = histograms(classes=3)
    names = np.array(["pear", "apple", "fig"])[y]
    pipeline = make_pipeline(MaxAbsScaler(), HIKClassifier())
    search = GridSearchCV(pipeline, {"hikclassifier__C": [1e-6, 0.1]}, cv=2).fit(X, names)
    assert list(search.classes_) == ["apple", "fig", "pear"]
    assert search.best_score_ > 0.95
    chances = CalibratedClassifierCV(HIKClassifier(), cv=2).fit(X, names).predict_proba(X)
    assert np.mean(search.classes_[chances.argmax(axis=1)] == names) > 0.95


def test_saved_and_pickled_models_predict_the_same(tmp_path):
    X, y = histograms(classes=3)
    names = np.array(["a", "b", "c"])[y]
    fitted = HIKClassifier(C=0.5, kernel="chi2", class_weight={"b": 2}).fit(X, names)
    fitted.save(tmp_path / "m")
    for copy in (streamhik.load(tmp_path / "m"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.decision_function(X), fitted.decision_function(X))
        np.testing.assert_array_equal(copy.predict(X), fitted.predict(X))
        assert (copy.C, copy.kernel, copy.gap_) == (0.5, "chi2", fitted.gap_)
        assert clone(copy).fit(X, names).primal_ == fitted.primal_


def test_a_callable_kernel_is_not_needed_to_load(tmp_path):
    X, y = histograms()
    fitted = HIKClassifier(kernel=lambda value: np.log1p(value)).fit(X, y)
    fitted.save(tmp_path / "m")
    loaded = streamhik.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.decision_function(X), fitted.decision_function(X))


def test_warm_start_saves_passes():
    X, y = histograms(noise=0.3)
    warm = HIKClassifier(C=0.1, tol=1e-6, warm_start=True).fit(X, y)
    warm.set_params(C=0.101).fit(X, y)
    cold = HIKClassifier(C=0.101, tol=1e-6).fit(X, y)
    assert warm.n_iter_ < cold.n_iter_
    assert warm.primal_ == pytest.approx(cold.primal_, rel=2e-4)


def test_a_missing_label_is_named():
    with pytest.raises(StreamhikError, match="missing"):
        HIKClassifier().fit(np.eye(3), pd.Series(["a", "b", None]))


def test_arguments_of_the_wrong_shape_are_named():
    X, y = histograms()
    fitted = HIKClassifier().fit(X, y)
    with pytest.raises(StreamhikError, match="rows and columns"):
        fitted.predict(dask.array.ones(40))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        fitted.score(X, y, sample_weight=[1, 2])
    with pytest.raises(StreamhikError, match="0 or more"):
        fitted.top_features(-1)
    with pytest.raises(StreamhikError, match="a list of values"):
        streamhik.cross_validate(X, y, Cs=1.0)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="short of 1e-09"):
        fitted = HIKClassifier(C=100, tol=1e-9, max_passes=2).fit(*histograms(noise=0.5))
    assert not fitted.converged_


def test_a_width_off_by_one_explains_the_ids(tmp_path):
    text = write_text(tmp_path / "a.svm", *histograms())
    fitted = HIKClassifier().fit(text)
    shifted, _ = load_svmlight_file(text)
    with pytest.raises(StreamhikError, match=r"39 features.*40 features.*zero_based=True"):
        fitted.predict(shifted)
    with pytest.raises(StreamhikError, match=r"30 features.*zero_based=True"):
        fitted.predict(shifted[:, :30])
    assert fitted.score(*load_svmlight_file(text, zero_based=True)) == fitted.score(text)


def test_multilabel_in_every_form():
    X, y = histograms(rows=400, classes=4, noise=0.1)
    marks = np.column_stack([y & 1, 0 * y, y >> 1])  # one label never occurs
    fitted = HIKClassifier().fit(X, marks)
    predicted = fitted.predict(X)
    assert fitted.score(X, marks) == accuracy_score(marks, predicted) > 0.8
    np.testing.assert_array_equal(fitted.decision_function(X) > fitted.threshold_, predicted)
    (value, *_), (terms, *_) = fitted.curve(1)
    lone = fitted.decision_function(value * np.eye(1, 40, 1))
    np.testing.assert_allclose([fitted.intercept_ + terms], lone, rtol=1e-5)
    sparse = HIKClassifier().fit(X, scipy.sparse.csr_array(marks))
    np.testing.assert_array_equal(sparse.predict(X), predicted)

    lists = [[(), ("cat",), ("dog",), ("cat", "dog")][label] for label in y]
    named = HIKClassifier().fit(X, lists)
    assert list(named.classes_) == ["cat", "dog"]
    np.testing.assert_array_equal(named.predict(X), predicted[:, [0, 2]])
    assert named.score(X, lists) == named.score(X, marks[:, [0, 2]]) == fitted.score(X, marks)


def test_cross_validate_finds_the_better_C():
    X, y = histograms(rows=301, classes=3, features=12)
    found = streamhik.cross_validate(X, y, Cs=[1e-7, 0.03], folds=3, kernel="chi2")
    assert found.scores.shape == (2, 3)
    assert found.best_C == 0.03


def test_a_logistic_model_of_rare_events_is_not_told_to_weigh_its_classes(tmp_path):
    X, _ = histograms(rows=600)
    y = np.arange(600) % 50 == 0
    data, model, out = write_text(tmp_path / "a", X, 1 * y), tmp_path / "model", tmp_path / "out"
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert not HIKClassifier(loss="logistic").fit(X, y).predict(X).any()
        invoke("train", data, model, "--loss", "logistic")
        invoke("predict", data, model, out, "--probabilities")
    with pytest.warns(UserWarning, match="same class; ask for --probabilities"):
        invoke("predict", data, model, out)


@pytest.mark.parametrize(
    "name", ["format", "tocsr", "toarray", "compute", "dtype", "sparse", "fit", "data", "columns"]
)
def test_a_column_is_not_taken_for_an_attribute(tmp_path, name):
    X, y = histograms(rows=60, features=3)
    marks = np.eye(2, dtype=int)[y]
    frame = pd.DataFrame(X.toarray(), columns=["a", name, "b"])
    plain = frame.set_axis(["a", "c", "b"], axis=1)
    expected = HIKClassifier().fit(plain, y).decision_function(plain)
    for fitted in (
        HIKClassifier().fit(frame, y),
        HIKClassifier().fit(frame.assign(t=y), label="t"),
        HIKClassifier().fit(streamhik.write_store(tmp_path / "store", [(frame, y)])),
    ):
        np.testing.assert_allclose(fitted.decision_function(frame), expected, atol=1e-6)
    named_marks = pd.DataFrame(marks, columns=[name, "b"])
    expected = HIKClassifier().fit(X, marks).score(X, marks)
    assert HIKClassifier().fit(X, named_marks).score(X, named_marks) == expected
    assert streamhik.write_store(tmp_path / "marks", [(X, named_marks)]).shape == X.shape


@pytest.mark.parametrize("estimator", [HIKClassifier, HIKRegressor])
def test_a_frame_is_read_as_the_one_that_the_model_was_fitted_on(estimator):
    X, y = histograms(features=4)
    frame = pd.DataFrame(X.toarray(), columns=list("abcd")).assign(t=y, id=range(300))
    fitted = estimator().fit(frame, label="t", ignore="id")
    assert fitted.score(frame) == pytest.approx(fitted.score(frame[list("abcd")], y))
    assert fitted.partial_fit(frame).feature_names_in_.tolist() == list("abcd")


@pytest.mark.parametrize(
    "train",
    [
        HIKClassifier().fit,
        HIKClassifier().partial_fit,
        HIKRegressor().fit,
        HIKRegressor().partial_fit,
        streamhik.cross_validate,
    ],
)
def test_the_keywords_that_say_how_to_read_reach_the_reader(train):
    X, y = histograms(rows=30)
    with pytest.raises(StreamhikError, match=r"delimiter.* is for CSV"):
        train(X, y, delimiter=";")
    for name in ("lable", "growing"):
        with pytest.raises(TypeError, match=name):
            train(X, y, **{name: True})
