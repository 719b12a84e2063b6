"""The logistic loss and regression, against independent solvers on the unary expansion."""

from pathlib import Path

import numba
import numpy as np
import pytest
from numba import njit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.svm import LinearSVR

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from streamhik.solvers.losses import absolute_error, hinge, logistic, squared_error, squared_hinge
from tests.reference import counts, unary
from tests.streaming import cornered

FIXTURES = Path(__file__).parent.parent / "fixtures"


def with_bias(X):
    return np.column_stack([unary(X), np.ones(len(X))])


def targets(offset=0.0):
    X, _ = counts()
    rng = np.random.default_rng(0)
    return X, offset + np.sin(X) @ rng.normal(size=X.shape[1]) + 0.3 * rng.normal(size=len(X))


@pytest.mark.parametrize(
    ("loss", "low"),
    [
        (logistic.LOSS, 0),
        (hinge.LOSS, 0),
        (squared_hinge.LOSS, 0),
        (squared_error.LOSS._replace(epsilon=0.3), -1),
        (absolute_error.LOSS._replace(epsilon=0.3), -1),
    ],
    ids=lambda each: type(each).__name__,
)
def test_no_alpha_beats_a_step_and_the_terms_are_conjugate(loss, low):
    step = numba.njit(lambda loss, *row: loss.step(*row))  # which only kernels may call
    rng = np.random.default_rng(0)
    for _ in range(200):
        cost, diagonal, margin = *10 ** rng.uniform(-2, 2, 2), 4 * rng.normal()
        alpha, *others = cost * rng.uniform(low, 1, 30)
        new = step(loss, alpha, margin, cost, diagonal)
        gains = [
            loss.terms(a, margin, cost)[1] - (a - alpha) * (margin + (a - alpha) * diagonal / 2)
            for a in (new, alpha, *others)
        ]
        assert gains[0] >= max(gains) - 1e-9 * cost
        # The row's gap vanishes at the margin that the step leaves, and is never negative.
        moved = margin + (new - alpha) * diagonal
        primal, dual = loss.terms(new, moved, cost)
        assert primal - dual + new * moved == pytest.approx(
            0, abs=1e-5 * cost * (1 + diagonal * cost)
        )
        assert np.subtract(*loss.terms(alpha, margin, cost)) + alpha * margin >= -1e-9


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_agree_with_scikit_learn(classes):
    X, y = counts(classes=classes)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    ours = HIKClassifier(0.3, bias=1, loss="logistic", tol=1e-6).fit(X, y, weights)
    peer = LogisticRegression(C=0.3, fit_intercept=False, tol=1e-10, max_iter=10_000)
    each = [
        peer.fit(with_bias(X), y == c, weights).predict_proba(with_bias(X))[:, 1]
        for c in range(classes)
    ]
    assert ours.converged_
    np.testing.assert_allclose(ours.predict_proba(X), (each / np.sum(each, axis=0)).T, atol=5e-3)


def test_only_the_logistic_loss_has_probabilities_and_labels_get_one_each():
    X, _ = counts()
    assert not hasattr(HIKClassifier(), "predict_proba")
    tags = np.column_stack([X[:, :2] > 1, np.zeros(len(X))]).astype(int)
    fitted = HIKClassifier(loss="logistic").fit(X, tags)
    expected = 1 / (1 + np.exp(-fitted.decision_function(X))) * [1, 1, 0]
    np.testing.assert_allclose(fitted.predict_proba(X), expected)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("offset", [0, 1e6])
def test_squared_error_agrees_with_ridge(offset):
    X, y = targets(offset)
    weights = np.random.default_rng(1).integers(0, 3, len(y))
    mean = np.average(y, weights=weights)
    peer = Ridge(1 / (2 * 0.2), fit_intercept=False).fit(with_bias(X), y - mean, weights)
    ours = HIKRegressor(0.2, bias=1, tol=1e-6).fit(X, y, weights)
    assert ours.converged_
    np.testing.assert_allclose(ours.predict(X) - mean, peer.predict(with_bias(X)), atol=5e-3)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("loss", "theirs", "power"),
    [
        ("squared_hinge", "squared_epsilon_insensitive", 2),
        cornered("hinge", "epsilon_insensitive", 1),
    ],
)
@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_regression_agrees_with_liblinear(loss, theirs, power, epsilon):
    X, y = targets(3)
    rows, centred = with_bias(X), y - y.mean()
    # Through scikit-learn, since LIBLINEAR's own package takes no seed and no limit on iterations.
    peer = LinearSVR(C=0.1, epsilon=epsilon, dual=True, fit_intercept=False, random_state=0)
    w = peer.set_params(loss=theirs, tol=1e-7, max_iter=10**7).fit(rows, centred).coef_
    errors = np.maximum(np.abs(rows @ w - centred) - epsilon, 0)
    optimum = w @ w / 2 + 0.1 * (errors**power).sum()
    ours = HIKRegressor(0.1, bias=1, loss=loss, epsilon=epsilon, tol=1e-5).fit(X, y)
    assert ours.converged_ and ours.dual_ <= optimum * (1 + 1e-6)
    assert ours.primal_ == pytest.approx(optimum, rel=1e-4)
    np.testing.assert_allclose(ours.predict(X) - y.mean(), rows @ w, atol=2e-2)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("scale", [2.0**-14, 2.0**20])
def test_the_defaults_make_the_targets_unit_irrelevant(loss, scale):
    X, y = targets()
    plain, scaled = (HIKRegressor(loss=loss).fit(X, y * each) for each in (1, scale))
    assert scaled.converged_
    np.testing.assert_allclose(scaled.predict(X) / scale, plain.predict(X), atol=0.1)


def test_a_constant_target_is_its_own_prediction():
    X, _ = counts()
    np.testing.assert_allclose(HIKRegressor().fit(X, np.full(len(X), 7.1)).predict(X), 7.1)


@pytest.mark.usefixtures("either_way")
def test_cross_validated_errors_are_near_those_of_held_out_rows():
    X, y = targets(100)
    found = {
        metric: streamhik.cross_validate(X, y, regression=True, Cs=[1e-4, 1], metric=metric)
        for metric in ("r2", "rmse")
    }
    held = np.arange(len(y)) % 5 == 0
    expected = r2_score(y[held], HIKRegressor(1).fit(X[~held], y[~held]).predict(X[held]))
    assert found["r2"].scores[1].mean() == pytest.approx(expected, abs=0.03)
    assert found["r2"].best_C == found["rmse"].best_C == 1


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (HIKRegressor(loss="logistic"), "in regression, not logistic"),
        (HIKRegressor(epsilon=-1), "epsilon"),
        (HIKClassifier(loss="logistic", solver="primal"), "squared_hinge"),
        (HIKClassifier(loss="logistic", solver="crammer_singer"), "dual solver"),
    ],
)
def test_options_that_do_not_go_together_are_refused(estimator, cause):
    with pytest.raises(StreamhikError, match=cause):
        estimator.fit(*counts())


def test_model_version_2_opens():
    loaded, rows = (
        streamhik.load(FIXTURES / "model-2.model"),
        np.loadtxt(FIXTURES / "model-2.scores"),
    )
    assert isinstance(loaded, HIKRegressor) and loaded.epsilon == 0.1 and loaded.matched_
    assert loaded.feature_names_in_[0] == "a" and loaded.idf == 1
    np.testing.assert_allclose(loaded.predict(rows[:, :-1]), rows[:, -1], atol=1e-5)


def test_the_logistic_step_is_the_best_one_at_any_margin():
    rng, count = np.random.default_rng(0), 20_000
    costs, diagonals = 10 ** rng.uniform([[-1], [-1]], [[4], [1]], (2, count))
    alphas, margins = costs * rng.random(count) ** 8, rng.uniform(-15, 15, count)
    step = njit(lambda loss, *row: loss.step(*row))
    rows = zip(alphas, margins, costs, diagonals, strict=True)
    best = np.array([step(logistic.LOSS, *row) for row in rows])
    moved = margins + diagonals * (best - alphas)
    np.testing.assert_allclose(best / costs, np.exp(-np.logaddexp(0, moved)), atol=1e-3)
