import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamhik import HIKClassifier, StreamhikError
from tests.commands import histograms


@pytest.fixture(scope="module")
def band():
    """Only the middle values of one column mean anything, which no linear model can say."""
    values = np.random.default_rng(0).integers(0, 6, (600, 3))
    frame = pd.DataFrame(values, columns=["noise", r"cost $\x$", "more noise"])
    y = np.where(np.isin(values[:, 1], (2, 3)), "_in$^$", "_between")
    return frame, HIKClassifier(C=1, bias=1).fit(frame, y)


def test_the_feature_that_matters_comes_first_with_its_curve(band):
    frame, fitted = band
    assert next(iter(fitted.top_features())) == r"cost $\x$"
    values, scores = fitted.curve(r"cost $\x$")
    np.testing.assert_allclose(values, [0, 1, 2, 3, 4, 5], rtol=1e-6)
    assert list(scores + fitted.intercept_ > 0) == [False, False, True, True, False, False]
    probe = pd.DataFrame(np.outer(values, [0, 1, 0]), columns=frame.columns)
    probe[["noise", "more noise"]] = frame.median()[["noise", "more noise"]].to_numpy()
    np.testing.assert_allclose(scores + fitted.intercept_, fitted.decision_function(probe), 1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_contributions_add_up_to_the_score(classes):
    X, y = histograms(classes=classes)
    fitted = HIKClassifier(bias=1, scale_rows="l1").fit(X, y)
    scores, intercepts = fitted.decision_function(X), fitted.intercept_
    if classes == 2:
        scores, intercepts = np.outer(scores, [-1, 1]), intercepts * [-1, 1]
    for row in (0, 1, 299):
        for label in range(classes):
            terms = fitted.explain(X, row, label)
            assert set(terms) == set(X[row].indices)
            total = sum(terms.values()) + intercepts[label]
            assert total == pytest.approx(scores[row, label], abs=1e-5)
        assert fitted.explain(X, row) == fitted.explain(X, row, scores[row].argmax())


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_genes_that_share_a_name_each_keep_their_term():
    X, y = histograms(features=5)
    genes = pd.DataFrame(index=["A", "B", "A", "A-1", "A"])
    cells = anndata.AnnData(X.toarray() + 1, var=genes)
    fitted = HIKClassifier().fit(cells, y)
    terms = fitted.explain(cells, 0, label=1)
    assert set(terms) == set(fitted.top_features()) == {"A", "B", "A-2", "A-1", "A-3"}
    total = sum(terms.values()) + fitted.intercept_[0]
    assert total == pytest.approx(fitted.decision_function(cells)[0], abs=1e-5)
    np.testing.assert_equal(fitted.curve("A-3"), fitted.curve(4))


def test_what_does_not_exist_is_named(band):
    frame, fitted = band
    with pytest.raises(StreamhikError, match="no class 'out'"):
        fitted.top_features(label="out")
    with pytest.raises(StreamhikError, match="no row 600"):
        fitted.explain(frame, 600)
    with pytest.raises(StreamhikError, match="no feature is named 'price'"):
        fitted.curve("price")


def test_more_contributions_than_fit_in_memory_are_refused(monkeypatch):
    X = sparse.identity(3000, format="csr")
    model = HIKClassifier(C=1).fit(X, np.arange(3000) % 2)
    monkeypatch.setattr("streamhik.estimators.explanation.free_memory", lambda **_: 100_000_000)
    assert model.contributions(X[:1000]).values.shape == (1000, 3000)
    with pytest.raises(StreamhikError, match="each of 3,000 terms does not fit"):
        model.contributions(X)
