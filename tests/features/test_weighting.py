"""Levels by rank, huge values, tf and idf."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_extraction.text import TfidfTransformer

from streamhik import StreamhikError
from streamhik.data.sources import as_source
from streamhik.models.model_file import read_model, write_model
from tests.reference import counts, fit, gram, scores, solve_gram

CANCER = load_breast_cancer(return_X_y=True)


def in_steps(X, model):
    """Each value as its signed number of steps from its column's base."""
    own, steps = model.pipeline.own, np.zeros(X.shape)
    for feature, start, stop in zip(own.features, own.offsets, own.offsets[1:], strict=False):
        levels = own.levels[start:stop]
        sides = np.sign(np.arange(stop - start) - np.flatnonzero(levels == -1)[0])
        at = own.edges[start + 1 : stop].searchsorted(np.float32(X[:, feature]), "right")
        steps[:, feature] = (sides * (levels + 1))[at]
    return steps


@pytest.mark.parametrize("signed", [False, True])
def test_a_matched_fit_is_the_svm_on_ranks(either_way, signed):
    X, y = counts(top=40, signed=signed)
    X[:, :7] += np.random.default_rng(0).normal(size=(240, 7))  # dense, so zero is no base
    X *= np.geomspace(1e-3, 1e6, X.shape[1])
    model = fit(X, y, levels=8, bias=-1)
    K = gram(in_steps(X, model), np.minimum)
    K *= 2 / model.options.C / K.diagonal().mean()
    objective, expected = solve_gram(K, 2.0 * y - 1, model.options.C, "squared_hinge")
    assert model.certificate.primal == pytest.approx(objective, rel=1e-4)
    np.testing.assert_allclose(scores(model, X)[:, 0], expected, atol=5e-3)
    plain = fit(X, y, levels=8, match_features="no", tol=0.5)
    assert pytest.approx(plain.options.C) == model.options.C  # so a given C keeps its strength


def test_ranks_resolve_a_narrow_range_in_any_order():
    rng = np.random.default_rng(0)
    X = np.c_[37.7 + 0.01 * rng.random(9000), rng.lognormal(9, 1, (9000, 5))]
    y, order = X[:, 0] > 37.705, rng.permutation(9000)
    model = fit(X, y, tol=0.01)
    assert ((scores(model, X)[:, 0] > 0) == y).mean() > 0.98
    other = fit(X[order], y[order], tol=0.5)
    np.testing.assert_equal(dict(other.pipeline.arrays()), dict(model.pipeline.arrays()))


def test_the_units_of_columns_do_not_matter():
    X, y = CANCER
    scaled = X * 10 ** np.random.default_rng(0).uniform(-6, 6, X.shape[1])
    plain, other = (scores(fit(Z, y, match_features="yes", tol=1e-4), Z) for Z in (X, scaled))
    np.testing.assert_allclose(plain, other, atol=0.03)


@pytest.mark.parametrize(
    "options",
    [{"scale_rows": "l1"}, {"scale_features": True}, {"tf": "log"}, {"idf": 1}],
)
def test_auto_yields_to_what_the_user_chose(options):
    assert not fit(*CANCER, tol=0.5, **options).pipeline.own
    assert fit(*CANCER, tol=0.5, match_features="yes", **options).pipeline.own


def test_auto_engages_only_where_scales_differ():
    X, y = load_digits(return_X_y=True)
    assert not fit(X, y, tol=0.5).pipeline.own
    assert fit(np.c_[X, 1.7e9 + np.arange(len(y))], y, tol=0.5).pipeline.own
    assert not fit(*CANCER, tol=0.5, quantizer="uniform").pipeline.own
    with pytest.raises(StreamhikError, match="by rank"):
        fit(*CANCER, quantizer="uniform", match_features="yes")


@pytest.mark.parametrize("options", [{}, {"tf": "log", "idf": 1.5}, {"tf": "sqrt", "idf": 1}])
def test_a_saved_model_keeps_its_maps_and_curves_are_in_own_units(tmp_path, options):
    X, y = counts()
    X *= np.geomspace(0.1, 1e4, X.shape[1])
    write_model(model := fit(X, y, match_features="yes", **options), tmp_path / "model")
    np.testing.assert_array_equal(scores(read_model(tmp_path / "model"), X), scores(model, X))
    terms = read_model(tmp_path / "model").terms()
    np.testing.assert_allclose(terms[9].values, np.unique(X[:, 9]), rtol=1e-5)
    alone = scores(model, np.outer(terms[9].values, np.eye(14)[9])) - scores(model, 0 * X[:1])
    np.testing.assert_allclose(alone, terms[9].scores - terms[9].scores[0], atol=1e-12)
    spread = scores(model, X * np.eye(14)[9]).std()
    assert terms.influence(0)[terms.features == 9][0] == pytest.approx(spread, rel=1e-4)


@pytest.mark.parametrize("huge", [1e4, -1e30])
def test_one_huge_value_moves_neither_C_nor_the_levels(huge):
    X, y = counts(top=30, signed=True)
    clean = fit(X, y, tol=0.5)
    X[0, X[0].nonzero()[0][0]] = huge
    dirty = fit(X, y, tol=0.5)
    assert pytest.approx(clean.options.C, rel=0.01) == dirty.options.C
    np.testing.assert_allclose(
        dirty.pipeline.levels.values, clean.pipeline.levels.values, rtol=0.02
    )


def test_tf_and_idf_are_those_of_scikit_learn():
    X, y = counts()
    X[:, 3] = 0  # unseen in training
    test = counts(seed=1)[0]
    reference = TfidfTransformer(sublinear_tf=True).fit(X)
    model = fit(X, y, tf="log", idf=1, scale_rows="l2")
    block = model.pipeline.values(next(as_source(test).readers(1 << 20)).read())
    found = sp.csr_array((block.data, block.indices, block.indptr)).toarray()
    np.testing.assert_allclose(found, reference.transform(test).toarray(), rtol=1e-5)
