"""Sparse counts are weighed unless the user gives a weighting or a C, and nothing else is."""

import json
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import streamhik
from streamhik import HIKClassifier, HIKRegressor, cross_validate
from streamhik.data.sources import as_source
from streamhik.features.steps.weighting import Weighting
from tests.reference import fit, stages

pytestmark = pytest.mark.usefixtures("one_thread")
WEIGHTING = {"tf": "log", "idf": 2, "scale_rows": "l1"}


def texts(rows=300, words=4000, seed=0):
    """Counts of words that follow Zipf's law, and whose rarer ones tell the class."""
    rng = np.random.default_rng(seed)
    y, chances = rng.integers(2, size=rows), 1 / np.arange(1, words + 1)
    by_class = chances * (1 + 2 * ((np.arange(words) > 30) & (np.arange(words) % 2 == [[0], [1]])))
    by_class /= by_class.sum(axis=1, keepdims=True)
    return sp.csr_matrix(rng.multinomial(rng.integers(40, 200, rows), by_class[y]), dtype=float), y


X, y = texts()
NEW, NEW_Y = texts(seed=1)
RANDOM = np.random.default_rng(0)


def is_weighed(rows, **options):
    return fit(rows, y, tol=0.5, **options).pipeline.step(Weighting) is not None


@pytest.fixture(scope="module")
def model():
    return HIKClassifier(n_jobs=1).fit(X, y)


def test_counts_get_the_weighting_without_another_read(model):
    with stages() as unasked:
        found = fit(X, y, tol=0.5)
    with stages() as plain:
        fit(X, y, tol=0.5, tf="raw")
    assert unasked == plain
    idf = TfidfTransformer().fit(X).idf_
    expected = TfidfTransformer(sublinear_tf=True, use_idf=False, norm=None).fit_transform(NEW)
    block = found.pipeline.values(next(as_source(NEW).readers(1 << 20)).read())
    np.testing.assert_allclose(block.data, normalize(expected.multiply(idf**2), "l1").data, 1e-5)
    asked = HIKClassifier(**WEIGHTING).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(NEW), asked.decision_function(NEW))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(normalize(X), True, id="scaled to unit length"),
        pytest.param(sp.vstack([0 * X[:2], X[2:-1], 0 * X[:1]]), True, id="some rows are empty"),
        pytest.param(TfidfTransformer().fit_transform(X), False, id="tf-idf"),
        pytest.param(X.sign(), False, id="binary"),
        pytest.param(normalize(X.sign()), False, id="binary and scaled"),
        pytest.param(X.multiply(RANDOM.choice([-1, 1], 4000)), False, id="signed"),
        pytest.param(X[:, :1000], False, id="few features"),
        pytest.param(RANDOM.poisson(2, (300, 2500)), False, id="dense histograms"),
        pytest.param(sp.hstack([X.sign(), X[:, :9]]), False, id="flags and some numbers"),
        pytest.param(sp.hstack([X, np.full((300, 1), 1999)]), False, id="beside a year"),
    ],
)
def test_only_counts_are_weighed(rows, expected):
    assert is_weighed(rows) == expected


def test_what_the_user_gives_is_meant_for_the_values_as_they_are():
    for options in ({"C": 1}, {"tf": "raw"}, {"idf": 0}, {"match_features": "no"}):
        assert not is_weighed(X, **options)
    lengths = np.ravel(X.sum(axis=1))
    assert HIKRegressor().fit(X, lengths).score(NEW, np.ravel(NEW.sum(axis=1))) > 0.8


def test_a_range_of_C_is_scored_as_a_given_C_is_and_says_so():
    with pytest.warns(UserWarning, match="`tf` to log, `idf` to 2 and `scale_rows` to l1"):
        around = cross_validate(X, y, folds=2)
    with warnings.catch_warnings(action="error"):
        given = cross_validate(X, y, folds=2, Cs=around.Cs, tf="raw")
        cross_validate(X, y, folds=2, **WEIGHTING)
    np.testing.assert_array_equal(around.scores, given.scores)


def test_it_is_explained_saved_and_fitted_again(model, tmp_path):
    _, values, baselines = model.contributions(NEW[:5])
    expected = model.decision_function(NEW)
    np.testing.assert_allclose(values.sum(axis=1) + baselines, expected[:5], atol=1e-4)
    shares, _ = model.curve(0)
    assert 0 < shares.min() < shares.max() < 1
    model.save(tmp_path / "model")
    loaded = streamhik.load(tmp_path / "model")
    assert WEIGHTING.items() <= loaded.get_params().items()
    np.testing.assert_array_equal(loaded.decision_function(NEW), expected)
    np.testing.assert_allclose(loaded.fit(X, y).decision_function(NEW), expected, atol=1e-4)


def test_it_is_exported(model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(["scores"], {"input": NEW[:20].toarray()})
    np.testing.assert_allclose(scores.ravel(), model.decision_function(NEW[:20]), atol=1e-4)


def test_updates_keep_what_the_first_rows_chose():
    unasked, asked = HIKClassifier(), HIKClassifier(**WEIGHTING)
    for each in unasked, asked:
        each.partial_fit(X, y, classes=[0, 1]).partial_fit(NEW[:9], NEW_Y[:9])
    np.testing.assert_array_equal(unasked.decision_function(NEW), asked.decision_function(NEW))
    plain = HIKClassifier().partial_fit(X.sign(), y, classes=[0, 1]).partial_fit(NEW, NEW_Y)
    assert plain._model.pipeline.step(Weighting) is None


def test_train_says_what_it_chose(cli, tmp_path):
    dump_svmlight_file(X, y, str(data := tmp_path / "counts.svm"))
    first = cli("train", data, path := tmp_path / "model")
    assert "Chosen for these rows: --tf log --idf 2 --scale-rows l1" in first.stdout + first.stderr
    later = json.loads(cli("train", data, tmp_path / "later", "--from", path, "--json").stdout)
    assert (WEIGHTING | {"chosen": ""}).items() <= later.items()
