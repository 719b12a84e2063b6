"""Columns mean what they say, with default options."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import streamhik
from streamhik import HIKClassifier, HIKRegressor
from streamhik.data.blocks import Block
from streamhik.data.sources import as_source
from streamhik.features.levels.ranks import Distinct, rank_intervals


@pytest.fixture(params=["array", "frame", "csv"])
def trained(request, tmp_path):
    """Fits to the first half of the rows, and gives the model with the other half."""

    def trained(estimator, X, y):
        half, frame = len(X) // 2, pd.DataFrame(X, columns=list("abc")[: X.shape[1]])
        if request.param != "csv":
            X = X if request.param == "array" else frame
            return estimator.fit(X[:half], y[:half]), X[half:], y[half:]
        frame.assign(label=y)[:half].to_csv(tmp_path / "train.csv", index=False)
        frame[half:].to_csv(tmp_path / "test.csv", index=False)
        return estimator.fit(tmp_path / "train.csv"), tmp_path / "test.csv", y[half:]

    return trained


@pytest.mark.parametrize("trained", ["array", "csv"], indirect=True)
def test_the_tail_of_an_amount(trained):
    X = np.random.default_rng(2).lognormal(3, 1, (20_000, 2))
    model, test, y = trained(HIKClassifier(), X, (X[:, 0] > np.quantile(X[:, 0], 0.995)) * 1)
    assert average_precision_score(y, model.decision_function(test)) > 0.95
    model, test, y = trained(HIKRegressor(), X, 2 * X[:, 0])
    assert model.score(test, y) > 0.98


def test_places_within_one_city(trained):
    offsets = np.random.default_rng(0).uniform(-0.05, 0.05, (4000, 2))
    near = (np.hypot(*offsets.T) < 0.04) * 1
    model, test, y = trained(HIKClassifier(), offsets + np.array([40.75, -73.95]), near)
    assert model.score(test, y) > 0.94


def test_whole_numbers_past_float32_stay_apart(trained):
    days = np.random.default_rng(0).integers(20240311, 20240319, (400, 1)).astype(float)
    model, test, y = trained(HIKClassifier(), days, days[:, 0] % 2)
    assert model.score(test, y) == 1


def test_a_gap_is_not_a_zero(trained):
    X = np.random.default_rng(0).integers(0, 3, (400, 2)).astype(float)
    X[::3, 0] = np.nan
    model, test, y = trained(HIKClassifier(), X, np.isnan(X[:, 0]) * 1)
    assert model.score(test, y) == 1
    assert next(iter(model.top_features(1))).endswith(" is missing")


@pytest.mark.parametrize("match", ["auto", "no"])
def test_a_gap_that_training_never_saw_is_a_typical_value(tmp_path, match):
    ages = np.random.default_rng(0).uniform(20, 80, (500, 1))
    HIKRegressor(match_features=match).fit(ages, 10 * ages[:, 0]).save(tmp_path / "model")
    odd = np.array([[np.nan], [np.inf], [-np.inf if match == "auto" else 1]])
    assert streamhik.load(tmp_path / "model").predict(odd) == pytest.approx([500, 800, 200], abs=45)


def test_users_and_items_as_whole_numbers(tmp_path):
    rng = np.random.default_rng(0)
    users, items, size = rng.integers(300, size=(3, 12_000))
    tastes = rng.normal(size=(2, 300))
    y = tastes[0, users] + tastes[1, items] + size / 150 + rng.normal(size=12_000) > 1
    frame = pd.DataFrame({"user": users + 1, "item": items + 1, "size": size})
    HIKClassifier().fit(frame[:9000], y[:9000]).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    named = HIKClassifier().fit(frame[:9000], y[:9000], categorical=["user", "item"])
    found, best = (
        roc_auc_score(y[9000:], m.decision_function(frame[9000:])) for m in (model, named)
    )
    assert found > best - 0.01
    terms = model.explain(frame, row=0, label=True)
    assert f"user={users[0] + 1}" in terms and f"size={size[0]}" not in terms


def test_probabilities_are_bold_enough_and_match_the_base_rate():
    X, y = load_breast_cancer(return_X_y=True)
    model = HIKClassifier(loss="logistic").fit(X[::2], y[::2])
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.14
    rng = np.random.default_rng(0)
    X = rng.integers(0, 100, (100, 1))
    y = rankdata(X[:, 0] + 30 * rng.normal(size=100)) > 90
    chances = HIKClassifier(loss="logistic").fit(X, y).predict_proba(X)[:, 1]
    assert chances.mean() == pytest.approx(0.1, abs=0.005)


def test_a_target_that_was_never_negative_is_never_predicted_negative(tmp_path):
    X = np.random.default_rng(0).random((500, 4))
    y = np.round(50 * X.prod(axis=1))
    HIKRegressor().fit(X, y).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    assert model.predict(X).min() == 0
    assert model.partial_fit(X, y).predict(X).min() == 0
    assert model.partial_fit(X, y - 1).predict(X).min() < 0


def test_an_update_gains_levels_past_the_old_range_and_keeps_the_old_curve(tmp_path):
    values = 10 * np.random.default_rng(0).random((300, 1))
    model = HIKRegressor().fit(values, 2 * values[:, 0])
    for shift in (10, -10, 20):
        model.partial_fit(values + shift, 2 * (values[:, 0] + shift)).save(tmp_path / "model")
        model = streamhik.load(tmp_path / "model")
    probes = np.array([[-8], [-2], [2], [8], [12], [18], [22], [28]])
    np.testing.assert_allclose(model.predict(probes), 2 * probes[:, 0], atol=1.5)


@pytest.mark.parametrize("seed", range(12))
def test_intervals_rise_hold_their_values_and_keep_few_values_apart(seed):
    rng = np.random.default_rng(seed)
    rows, levels = int(rng.integers(2, 3000)), int(rng.choice([1, 2, 8, 32]))
    X = rng.standard_cauchy((rows, 6)) * (rng.random((rows, 6)) < rng.random(6) * 2)
    X[:, :3] = np.round(np.clip(X[:, :3], -4, 4))
    block = Block.joined([reader.read() for reader in as_source(X).readers(1 << 20)])
    found = Distinct.of(block, np.arange(6))
    made = rank_intervals(found, found.medians(), levels)
    for feature, column in enumerate(np.float32(X).T):
        own = made.owners == feature
        steps, at = made.steps[own], made.edges[own][1:].searchsorted(column, "right")
        assert (np.diff(steps) > 0).all() and 0 in steps and np.abs(steps).max() <= levels
        np.testing.assert_array_equal(np.bincount(at), made.counts[own])
        assert max((steps[at] < 0).mean(), (steps[at] > 0).mean()) <= 0.5
        assert feature >= 3 or levels < 8 or len(steps) == len(np.unique(column))
