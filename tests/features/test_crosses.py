"""Crosses: what they find, that they are still one certified problem, and how they are read."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import streamhik
from streamhik import HIKClassifier, HIKRegressor
from streamhik.data.sources import as_source
from streamhik.features.ids import DROPPED, FLAG
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.annotations import _deal
from streamhik.training.trials import choices
from tests import reference
from tests.commands import invoke, write_text


def shops(rows=2000, seed=0):
    """No column tells anything alone."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) + 50, columns=["age", "price", "noise"])
    frame["shop"] = rng.choice(["north", "south", "east", "west"], rows)
    side = np.where(frame["shop"].isin(["north", "east"]), 1, -1)
    odds = (frame["age"] - 50) * side + (frame["age"] - 50) * (frame["price"] - 50)
    frame.loc[::17, "noise"] = np.nan
    return frame, odds.to_numpy()


@pytest.fixture(scope="module")
def crossed():
    X, odds = shops()
    return HIKClassifier(crosses="auto").fit(X, odds > 0)


def test_crosses_find_what_no_column_tells_alone(crossed):
    X, odds = shops(seed=1)
    assert HIKClassifier().fit(X[:1000], odds[:1000] > 0).score(X[1000:], odds[1000:] > 0) < 0.65
    assert crossed.score(X, odds > 0) > 0.9
    assert {"age*price", "age*shop"} & {*crossed.top_features(3)}


@pytest.mark.parametrize("kind", ["logistic", "classes", "regression"])
def test_they_serve_every_task(kind):
    (X, odds), (new, truth) = shops(), shops(seed=1)
    model = HIKRegressor() if kind == "regression" else HIKClassifier()
    model.set_params(crosses=10, **({"loss": kind} if kind == "logistic" else {}))
    edges = [0] if kind == "logistic" else [-0.5, 0.5]
    y, wanted = (
        each if kind == "regression" else np.digitize(each, edges) for each in (odds, truth)
    )
    assert model.fit(X, y).score(new, wanted) > 0.75


def test_noise_gets_no_cross():
    rng = np.random.default_rng(0)
    model = HIKClassifier(crosses="auto").fit(rng.normal(size=(3000, 8)), rng.random(3000) < 0.5)
    assert not any("*" in str(name) for name in model.top_features(100))


def test_the_certificate_brackets_an_independent_optimum():
    X, odds = shops(rows=200)
    X, y = X[["age", "price"]].to_numpy(), odds > 0
    model = reference.fit(X, y, crosses="0*1", C=0.01, bias=0.0, tol=1e-4)
    (reader,) = as_source(X).readers(1 << 20)
    rows = model.pipeline.levelled(reader.read())
    owners = np.repeat(np.arange(len(X)), np.diff(rows.indptr))
    assert np.diff(rows.indptr).max() == 4  # two columns, and each one's curve over the other
    K = np.zeros((len(X), len(X)))
    for key in np.unique(rows.keys):
        own = (rows.keys == key) & (rows.levels != DROPPED)
        levels = rows.levels[own]
        part = model.flag if FLAG in levels else model.matrix[np.ix_(levels, levels)]
        K[np.ix_(owners[own], owners[own])] += part
    optimum, decisions = reference.solve_gram(K, np.where(y, 1, -1), 0.01, "squared_hinge")
    assert model.certificate.dual * (1 - 1e-6) <= optimum <= model.certificate.primal * (1 + 1e-6)
    np.testing.assert_allclose(reference.scores(model, X)[:, 0], decisions, atol=0.03)


@pytest.mark.filterwarnings("ignore:.*new to the model")
def test_saved_models_single_rows_and_terms_give_the_same_scores(crossed, tmp_path):
    X, _ = shops(rows=40, seed=2)
    X.loc[3, "shop"], X.loc[4, "age"] = "new", np.nan
    scores = crossed.decision_function(X)
    crossed.save(tmp_path / "model")
    loaded = streamhik.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(X), scores)
    X.to_csv(tmp_path / "rows.csv", index=False)
    for row in (0, 3, 4):
        assert loaded.decision_function(X[row : row + 1])[0] == pytest.approx(scores[row], abs=1e-5)
        words = tmp_path / "model", tmp_path / "rows.csv", "--row", row, "--top", 999
        found = invoke("explain", *words, "--class", "True", "--json")
        total = found["intercept"] + sum(found["contribution"])
        assert total == pytest.approx(scores[row], abs=1e-4)


def test_a_pair_is_a_heat_map_of_its_term_in_the_columns_units():
    X, odds = shops()
    model = HIKRegressor(crosses="age*price").fit(X, odds)
    terms = model._model.terms()
    term = terms[terms.find("age*price")]
    (age, price), scores = term.pair()
    row = X[5:6]
    at = (np.searchsorted(each.edges, row[each.name].item(), "right") for each in (age, price))
    assert scores[*at, 0] == pytest.approx(model.explain(row)["age*price"], abs=1e-5)
    axes = model.plot_curves(["age*price"]).axes[0]
    assert all(47 < float(tick.get_text()) < 53 for tick in axes.get_xticklabels())
    with pytest.raises(StreamhikError, match="names 'size'"):
        HIKRegressor(crosses="age*size").fit(X, odds)


def test_libsvm_text_is_crossed_and_updated(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1500, 60)).astype(float)
    y = (X[:, 3] + X[:, 40] + X[:, 3] * X[:, 40] * (rng.random(1500) < 0.2) == 1).astype(int)
    X[:, 3] *= 1 + (y * (rng.random(1500) < 0.3))  # so that they are among the telling columns
    X[:, 40] *= 1 + (y * (rng.random(1500) < 0.3))
    data = write_text(tmp_path / "data", csr_matrix(X), y)
    first = invoke("train", data, tmp_path / "first", "--crosses", "5", "--json")
    assert first["crosses_gain"] > 0.5
    second = invoke("train", data, tmp_path / "second", "--from", tmp_path / "first", "--json")
    assert second["crosses"] == first["crosses"]
    assert (
        invoke("predict", data, tmp_path / "second", tmp_path / "out", "--json")["accuracy"] > 0.97
    )


def test_a_fold_does_not_choose_the_crosses_that_score_it(monkeypatch):
    X, odds = shops(rows=900)
    X["noise"] = np.arange(900) * 7 % 900 + 0.5  # tells the rows apart
    seen, search = [], choices.search_crosses

    def watched(encoding, best, trials, columns):
        seen.append({*trials.values().data.tolist()} & {*X["noise"]})
        return search(encoding, best, trials, columns)

    monkeypatch.setattr(choices, "search_crosses", watched)
    weights = np.ones(900)
    found = streamhik.cross_validate(X, odds > 0, folds=3, crosses=4, sample_weight=weights)
    assert found.scores.max(axis=0).min() > 0.75
    folds = np.zeros(900, np.uint16)
    _deal((odds > 0).astype(np.int32), 3, 0, np.zeros(3, np.int64), folds)
    assert seen == [{*X["noise"][folds != fold]} for fold in range(3)]
