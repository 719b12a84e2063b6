"""`partial_fit` and `train --from`."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from distributed import Client

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from streamhik.training.placement import shards
from tests.commands import histograms, invoke, write_text
from tests.reference import counts, unary

LOSSES = {
    "squared_hinge": lambda f, y: (
        np.maximum(1 - y * f, 0) ** 2,
        -2 * y * np.maximum(1 - y * f, 0),
    ),
    "logistic": lambda f, y: (np.logaddexp(0, -y * f), -y / (1 + np.exp(y * f))),
    "regression": lambda f, y: ((f - y) ** 2, 2 * (f - y)),
}


@pytest.mark.parametrize("kind", [*LOSSES, "primal"])
def test_an_update_minimises_the_distance_from_the_old_model(either_way, kind):
    X, y = counts(rows=300)
    X[:150, -2:] = 0  # features that only the second batch has
    if kind == "regression":
        model, y = HIKRegressor(C=0.1, bias=1, tol=1e-6), y + X[:, 0] + 1e6
    else:
        solver = {"solver": "primal"} if kind == "primal" else {"loss": kind}
        model, y = HIKClassifier(C=0.1, bias=1, tol=1e-6, **solver), 2 * y - 1
    decide = getattr(model, "decision_function", model.predict)
    model.partial_fit(X[:150], y[:150])
    before, U = decide(X), np.c_[unary(X), np.ones(300)]

    def objective(change):
        terms, slopes = LOSSES.get(kind, LOSSES["squared_hinge"])(
            (before + U @ change)[150:], y[150:]
        )
        C = 0.1 / 2**0.5
        return change @ change / 2 + C * terms.sum(), change + C * slopes @ U[150:]

    best = scipy.optimize.minimize(objective, np.zeros(U.shape[1]), jac=True, tol=1e-10)
    model.partial_fit(X[150:], y[150:])
    assert model.dual_ * (1 - 1e-5) <= best.fun <= model.primal_ * (1 + 1e-5)
    np.testing.assert_allclose(decide(X), before + U @ best.x, atol=5e-3, rtol=0)


@pytest.mark.working_set
def test_crammer_singer_with_two_classes_is_the_hinge_loss_at_twice_the_cost(either_way):
    X, y = counts()
    models = HIKClassifier(0.05, solver="crammer_singer"), HIKClassifier(0.1, loss="hinge")
    for model in models:
        model.set_params(tol=1e-5).partial_fit(X[:120], y[:120]).partial_fit(X[120:], y[120:])
    np.testing.assert_allclose(*(model.decision_function(X) for model in models), atol=0.02)


def test_classes_are_those_of_the_first_call():
    X, y = histograms(classes=3)
    model = HIKClassifier().partial_fit(X[y == 0], y[y == 0], classes=[0, 1, 2])
    assert model.partial_fit(X, y).score(X, y) > 0.9
    with pytest.raises(StreamhikError, match="the class '7', which was not among the classes"):
        model.partial_fit(X, y + 5 * (y == 2))
    with pytest.raises(StreamhikError, match="`kernel` is hik, which cannot become chi2"):
        model.set_params(kernel="chi2").partial_fit(X, y)
    assert model.score(X, y) > 0.9  # a refusal changes nothing


@pytest.mark.parametrize(
    ("estimator", "name", "value"),
    [
        (HIKClassifier, "class_weight", {0: 9}),
        (HIKClassifier, "solver", "crammer_singer"),
        (HIKClassifier, "C", 1e-4),
        (HIKRegressor, "epsilon", 0.4),
    ],
)
@pytest.mark.parametrize("saved", [False, True])
def test_a_parameter_goes_back_to_its_default(tmp_path, estimator, name, value, saved):
    X, y = histograms(noise=0.2)
    model = estimator(**{name: value}).fit(X, y)
    if saved:
        model.save(tmp_path / "model")
        model = streamhik.load(tmp_path / "model")
    assert getattr(model.partial_fit(X, y)._model.options, name) == value
    expected = getattr(estimator().fit(X, y)._model.options, name)
    model.set_params(**{name: getattr(estimator(), name)})
    for _ in range(2):
        assert getattr(model.partial_fit(X, y)._model.options, name) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "value"), [("kernel", "chi2"), ("loss", "hinge"), ("idf", 1), ("levels", 4)]
)
def test_what_a_model_keeps_cannot_go_back_to_its_default(name, value):
    X, y = histograms()
    model = HIKClassifier(**{name: value}).fit(X, y)
    with pytest.raises(StreamhikError, match=f"{value}, which cannot become"):
        model.set_params(**{name: getattr(HIKClassifier(), name)}).partial_fit(X, y)


def test_from_takes_a_flag_at_its_default(tmp_path):
    data, old, new = write_text(tmp_path / "a", *histograms()), tmp_path / "old", tmp_path / "new"
    invoke("train", data, old, "-s", 4, "--class-weight", "balanced")

    def updated(*flags):
        found = invoke("train", data, new, "--from", old, "--json", *flags)
        return found["solver"], found["class_weight"]

    assert updated() == ("crammer_singer", "balanced")
    assert updated("--class-weight", "none") == ("crammer_singer", None)
    assert updated("-s", 1) == updated("--solver", "dual") == ("dual", "balanced")
    invoke("train", data, old, "--regression")
    with pytest.raises(StreamhikError, match="regression"):
        updated("-s", 1)


def test_a_wider_matrix_and_an_indicator(tmp_path):
    X, y = histograms(classes=3)
    marks = np.eye(4, dtype=int)[y]
    HIKClassifier().fit(X[y < 2, :20], marks[y < 2]).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    assert model.predict(X[:, :20]).shape == (300, 4)
    assert model.partial_fit(X, marks).score(X, marks) > 0.9
    with pytest.raises(StreamhikError, match="20 features"):
        model.partial_fit(X[:, :20], marks)


@pytest.mark.parametrize(
    "flags", [[], ["--idf", 1, "--scale-features"], ["--match-features", "yes"]]
)
def test_from_adds_a_class_and_keeps_the_levels(tmp_path, flags):
    X, y = histograms(600, classes=3)
    first = np.flatnonzero(y[:300] < 2)
    old, new = write_text(tmp_path / "a", X[first, :30], y[first]), tmp_path / "b"
    path = tmp_path / "model"
    invoke("train", old, path, *flags)
    before = streamhik.load(path).curve(5)[0]
    found = invoke("train", write_text(new, X[300:], y[300:]), path, "--from", path, "--json")
    assert (found["classes"], found["batches"]) == (3, 2)
    np.testing.assert_array_equal(streamhik.load(path).curve(5)[0], before)
    assert streamhik.load(path).score(X[:300], y[:300]) > 0.9
    with pytest.raises(StreamhikError, match="--loss is squared_hinge"):
        invoke("train", new, path, "--from", path, "--loss", "logistic")


def test_a_table_keeps_its_names_and_gains_values(tmp_path):
    def table(name, colours):
        frame = pd.DataFrame({"id": range(60), "colour": colours * 30, "hot": [0, 1] * 30})
        frame.iloc[:, :: -1 if name == "b.csv" else 1].to_csv(tmp_path / name, index=False)
        return tmp_path / name

    model = tmp_path / "model"
    invoke("train", table("a.csv", ["blue", "red"]), model, "--label", "hot", "--ignore", "id")
    invoke("train", table("b.csv", ["aqua", "pink"]), model, "--from", model)
    loaded = streamhik.load(model)
    assert loaded.feature_names_in_.tolist() == ["colour"]
    assert loaded.score([tmp_path / "a.csv", tmp_path / "b.csv"]) == 1


def test_shared_rows_reach_the_same_optimum(tmp_path, dask_cluster, monkeypatch):
    X, y = histograms(2000, noise=0.2)
    second = streamhik.write_store(tmp_path / "store", [(X[999:], y[999:])])
    HIKClassifier(match_features="yes").fit(X[:999], y[:999]).save(tmp_path / "model")
    here = streamhik.load(tmp_path / "model").partial_fit(second)
    monkeypatch.setattr(shards, "SHARED_NNZ", 1000)
    monkeypatch.setattr(shards, "TASK_NNZ", 1000)
    with Client(dask_cluster.address):
        spread = streamhik.load(tmp_path / "model").partial_fit(second)
        matched = HIKClassifier(match_features="yes", idf=1, tol=0.5).fit(second)
    assert "2 shards" in spread._model.method and "2 shards" in matched._model.method
    assert spread.primal_ == pytest.approx(here.primal_, rel=2e-3)
    alone = HIKClassifier(match_features="yes", idf=1, tol=0.5).fit(second)
    np.testing.assert_equal(matched._model.pipeline.own.edges, alone._model.pipeline.own.edges)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_update_learns_a_sign_that_the_first_rows_lacked(tmp_path, sign):
    rng = np.random.default_rng(0)
    first = rng.random((600, 3))
    later = rng.random((600, 3)) * [1, 1, -1]
    rules = first[:, 0] > 0.5, later[:, 2] < -0.5
    first[:, 2] = later[:, 0] = 0
    model = HIKClassifier(match_features="no").fit(sign * first, rules[0])
    before = model.decision_function(sign * first)
    barely = deepcopy(model).set_params(C=1e-12).partial_fit(sign * later, rules[1])
    assert barely.decision_function(sign * first) == pytest.approx(before, abs=1e-5)
    model.partial_fit(sign * later, rules[1]).save(tmp_path / "model")
    assert streamhik.load(tmp_path / "model").score(sign * later, rules[1]) > 0.93
