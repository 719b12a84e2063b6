"""A tree's explanations, against its dense tables and the scores of all its labels."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from streamhik import HIKClassifier
from streamhik.data.blocks import Block
from streamhik.estimators import explanation
from streamhik.models.reasons import Reasons

CLASSES, SHARED = 150, 10


@pytest.fixture(scope="module", params=["squared_hinge", "logistic"])
def fitted(request):
    """Each class has a feature of its own, and one that it shares."""
    rng = np.random.default_rng(0)
    y = np.arange(12 * CLASSES) % CLASSES
    X = (rng.random((len(y), CLASSES + SHARED)) < 0.02) * rng.integers(1, 4, (len(y), 1))
    X[np.arange(len(y)), y] = X[np.arange(len(y)), CLASSES + y % SHARED] = 3
    X = csr_array(X.astype(np.float32))
    estimator = HIKClassifier(tree="yes", loss=request.param, C=1, match_features="no").fit(X, y)
    assert not estimator._model.tree.is_flat
    return estimator, X


def block_of(X):
    return Block(X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data)


@pytest.mark.parametrize("label", [None, 7])
def test_baseline_and_contributions_add_up_to_the_score(fitted, label):
    estimator, X = fitted
    scores = estimator._model.scores(block_of(X[:200]))
    _, values, baselines = estimator.contributions(X[:200], label)
    expected = scores.max(axis=1) if label is None else scores[:, label]
    assert baselines + values.sum(axis=1) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("label", [None, 7])
def test_one_rows_terms_are_the_curves_of_its_label(fitted, label):
    estimator, X = fitted
    model, row = estimator._model, X[3:4]
    found, intercept, terms = explanation.contributions(model, block_of(row), label)
    assert found == (3 if label is None else label)
    score = model.scores(block_of(row))[0, found]
    assert intercept + sum(dict(terms).values()) == pytest.approx(score, abs=1e-9)
    for feature, term in terms:
        values, scores = estimator.curve(feature)
        assert term == pytest.approx(scores[values == row[0, feature], found].item(), abs=1e-6)


def test_a_lacking_feature_counts_by_the_mean_table_of_the_path(fitted):
    estimator, X = fitted
    terms = estimator._model.terms()
    names, values, _ = estimator.contributions(csr_array((1, X.shape[1])), 7)
    expected = [-terms[name].shares @ terms[name].scores[:, 7] for name in names]
    assert np.count_nonzero(expected) > SHARED
    assert values[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("count", [1, 8, CLASSES + SHARED])
def test_largest_reasons_are_the_largest_contributions(fitted, count):
    estimator, X = fitted
    model, block = estimator._model, block_of(X[:300])
    reasons = Reasons(model)
    values = reasons.all(block, None)[:, 1:]
    for scored in (model.searched(block, model.rule, 5), model.scored(block)):
        found = reasons.largest(scored, count)
        assert all(len(set(row)) == count for row in found.reasons.tolist())
        assert np.allclose(
            found.contributions, np.take_along_axis(values, found.reasons, 1), 0, 1e-6
        )
        assert np.allclose(abs(found.contributions), -np.sort(-abs(values))[:, :count], 0, 1e-6)


def test_top_features_are_a_labels_own_or_the_roots(fitted):
    estimator, _ = fitted
    found = estimator.top_features(3, label=7)
    assert next(iter(found)) == CLASSES + 7
    for feature, influence in found.items():
        term = estimator._model.terms()[feature]
        variance = np.cov(term.scores[:, 7], aweights=term.shares, ddof=0)
        assert influence == pytest.approx(variance**0.5, rel=1e-4)
    assert min(estimator.top_features(2)) >= CLASSES


def test_a_plot_shows_the_labels_that_its_features_move(fitted):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    estimator, _ = fitted
    figure = estimator.plot_curves([7, 31])
    assert {"7", "31"} <= {text.get_text() for text in figure.legends[0].get_texts()}
    assert "class 7" in estimator.plot_curves(label=7).get_suptitle()
    pyplot.close("all")
