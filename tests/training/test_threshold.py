"""A model's threshold: how held-out rows choose it, and what then uses it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client
from sklearn.metrics import f1_score, precision_recall_curve, precision_score, recall_score

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.models.metrics.threshold import Pooled
from streamhik.options import Goal
from streamhik.training.placement import shards, spread
from tests.commands import histograms, invoke, write_text
from tests.models.test_export import assert_agrees, in_sqlite


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tagged(rows, labels=4, seed=0):
    """Each label is rare, and follows one feature with noise, so that zero is too strict."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 9, (rows, 4)).astype(float)
    noisy = X[:, np.arange(labels) % 4] + rng.normal(0, 2.5, (rows, labels))
    return X, (noisy > np.linspace(8, 10, labels)).astype(int)


def as_text(path, X, Y):
    labels = Y if Y.ndim == 1 else [",".join(map(str, row.nonzero()[0])) for row in Y]
    return write_text(path, scipy.sparse.csr_matrix(X), labels)


@pytest.mark.parametrize("goal", [Goal("f1"), Goal("precision", 0.8), Goal("recall", 0.9)])
def test_the_choice_is_that_of_scikit_learn_s_curve(goal):
    rng = np.random.default_rng(0)
    truth, weights = rng.random((500, 3)) < 0.3, rng.random((500, 3))
    scores = (2 * truth + rng.normal(size=truth.shape)).round(1)
    halves = [Pooled.of(scores[n::2], truth[n::2], weights[n::2]) for n in (0, 1)]
    found = (halves[0] + halves[1]).decision(goal)
    p, r, cuts = precision_recall_curve(
        truth.ravel(), scores.ravel(), sample_weight=weights.ravel()
    )
    merit = {"f1": p * r / (p + r), "precision": r * (p >= 0.8), "recall": -r - (r < 0.9)}
    best = merit[goal.metric].argmax()
    assert found == pytest.approx((cuts[best] - 0.05, p[best], r[best], True), abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "labels"), [(4000, 4), (600, 100)]
)  # of many, a sample takes part
def test_several_labels_get_the_best_threshold_by_default(rows, labels):
    (X, Y), (new, truth) = tagged(rows, labels), tagged(2 * rows, labels, seed=1)
    found = invoke("train", as_text("a", X, Y), "model", "--multilabel", "--json")
    model = streamhik.load("model")
    assert found["threshold"] == model.threshold_ == invoke("info", "model", "--json")["threshold"]
    scores, predicted = model.decision_function(new), model.predict(new)
    np.testing.assert_array_equal(predicted, scores > model.threshold_)
    f1s = [f1_score(truth.ravel(), scores.ravel() > cut) for cut in (0, -0.2, -0.4, -0.6)]
    f1 = invoke("predict", as_text("b", new, truth), "model", "out", "--json")["micro_f1"]
    assert f1 == pytest.approx(f1_score(truth, predicted, average="micro"))
    assert f1 > max(f1s[0] + 0.1, max(f1s) - 0.02)
    expected = found["expected"]["precision"]
    assert expected == pytest.approx(precision_score(truth, predicted, average="micro"), abs=0.04)
    assert HIKClassifier(threshold=0).fit(X, Y).threshold_ == 0


@pytest.mark.parametrize(
    "options", [{}, {"loss": "logistic"}, {"solver": "crammer_singer", "C": 0.003}], ids=str
)
@pytest.mark.parametrize(
    ("goal", "metric"), [("precision", precision_score), ("recall", recall_score)]
)
def test_a_goal_holds_on_new_rows(goal, metric, options):
    (X, y), (new, truth) = (histograms(3000, features=8, seed=n, noise=0.2) for n in (0, 1))
    model = HIKClassifier(threshold=f"{goal}=0.85", **options).fit(X, y)
    predicted = model.predict(new)
    assert metric(truth, predicted) == pytest.approx(0.85, abs=0.04)
    assert model.score(new, truth) == np.mean(predicted == truth)
    np.testing.assert_array_equal(model.predict(new, top=1)[:, 0], predicted)


def visits(users, seed=0):
    """Each user has 20 consecutive rows and a bias, which a model learns from the user's flag."""
    rng, user = np.random.default_rng(seed), np.arange(20 * users) // 20
    x = rng.uniform(0, 8, len(user))
    y = x - 4 + rng.normal(0, 1.5, users)[user] + rng.normal(0, 0.3, len(user)) > 0
    flags = scipy.sparse.csr_array((np.ones(len(user)), (np.arange(len(user)), user)))
    return scipy.sparse.hstack([x[:, None], flags], "csr"), y.astype(int)


@pytest.mark.parametrize("order", ["user", "label", "none"])
@pytest.mark.parametrize(
    ("goal", "metric"), [("precision", precision_score), ("recall", recall_score)]
)
def test_a_goal_holds_for_the_rows_that_follow_in_any_order(goal, metric, order):
    """After a sorted file come new users, and after a shuffled one more rows of the same."""
    X, y = visits(4000)
    rows = np.random.default_rng(0).permutation(len(y)) if order == "none" else np.arange(len(y))
    old, new = np.split(rows, 2)
    old = old[np.argsort(y[old], kind="stable")] if order == "label" else old
    model = HIKClassifier(C=1, levels=32, tol=0.05, threshold=f"{goal}=0.9").fit(X[old], y[old])
    assert metric(y[new], model.predict(X[new])) == pytest.approx(0.9, abs=0.03)


def test_one_stretch_cannot_vouch_for_a_precision():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    lucky = Pooled.of(5.0 * y[:, None], y[:, None] > 0, np.ones((2000, 1)))
    blind = Pooled.of(rng.random((2000, 1)), y[:, None] > 0, np.ones((2000, 1)))
    both, goal = lucky + blind, Goal("precision", 0.999)
    assert both.decision(goal).reached and not both.decision(goal, [lucky, blind]).reached


def test_workers_that_share_the_rows_cut_the_same_stretches(tmp_path, dask_cluster, monkeypatch):
    X, y = visits(100)
    halves = slice(1000), slice(1000, None)
    data = [write_text(tmp_path / str(n), X[rows], y[rows]) for n, rows in enumerate(halves)]
    model = HIKClassifier(C=0.1, tol=0.05, threshold="recall=0.9")
    here = model.fit(data).threshold_
    monkeypatch.setattr(shards, "SHARED_NNZ", 1)
    monkeypatch.setattr(spread, "FEWEST_MERGES", 2)
    with Client(dask_cluster.address):
        assert model.fit(data).threshold_ == pytest.approx(here, abs=0.08)


def test_a_goal_out_of_reach_is_reported():
    X, Y = tagged(600)
    with pytest.warns(UserWarning, match="could not reach a precision of 0.99"):
        found = invoke(
            "train", as_text("a", X, Y[:, 0]), "m", "--threshold=precision=0.99", "--json"
        )
    assert not found["expected"]["reached"] and found["expected"]["precision"] < 0.9
    with pytest.warns(UserWarning, match="fewer than 40 rows"):
        assert HIKClassifier(threshold="f1").fit(X[:30], Y[:30]).threshold_ == 0


@pytest.mark.parametrize("held_by", ["time", "validate"])
def test_the_rows_that_the_user_holds_out_choose(held_by):
    """Only among the late rows does one threshold part the classes."""
    rng, when = np.random.default_rng(0), np.arange(1200)
    x = rng.integers(1, 11, 1200)
    y = np.where(when < 1000, rng.random(1200) < (x / 10) ** 2, x > 6)
    frame = pd.DataFrame({"x": x, "when": when, "y": y.astype(int)})
    early, late = frame[:1000], frame[1000:]
    model = HIKClassifier(C=0.1, threshold="recall=0.95")
    if held_by == "time":
        model.fit(frame, label="y", ignore=["when"], time="when")
    else:
        model.fit(early, label="y", ignore=["when"], validate=late)
    assert precision_score(late.y, model.predict(late)) == 1
    assert recall_score(late.y, model.predict(late)) >= 0.95


def test_groups_are_held_out_whole():
    """Only its group tells a row's label, so no precision is within reach on new groups."""
    group = np.arange(600) % 60
    frame = pd.DataFrame({"name": [f"n{n}" for n in group], "group": group, "y": group % 2})
    model = HIKClassifier(C=1, threshold="precision=0.9")
    assert model.fit(frame, label="y", ignore=["group"]).score(frame) == 1
    with pytest.warns(UserWarning, match="could not reach"):
        model.fit(frame, label="y", group="group")


def test_cross_validation_scores_the_decision():
    X, Y = tagged(2000)
    data, model = as_text("a", X, Y), HIKClassifier(C=0.1).fit(X, Y)
    new, truth = tagged(4000, seed=1)
    for flags, threshold in ([], None), (["--threshold", 0], 0), (["--threshold", -0.8], -0.8):
        (found,) = invoke("cv", data, "-c", 0.1, "--multilabel", *flags, "--json")["mean_scores"]
        expected = f1_score(truth, model.predict(new, threshold=threshold), average="micro")
        assert found == pytest.approx(expected, abs=0.05)


def test_top_limits_the_labels_that_pass():
    X, Y = tagged(200)
    model = HIKClassifier().fit(X, Y)
    model.save("model")
    scores = model.decision_function(X)
    best = [[n for n in np.argsort(-row, kind="stable")[:2] if row[n] > -0.6] for row in scores]
    assert set(map(len, best)) == {0, 1, 2}
    marked = model.predict(X, top=2, threshold=-0.6)
    assert [row.nonzero()[0].tolist() for row in marked] == list(map(sorted, best))
    flags = "--top", 2, "--threshold", -0.6, "--json"
    found = invoke("predict", as_text("a", X, Y), "model", "out", *flags)
    with open("out") as file:
        assert file.read().splitlines() == [",".join(map(str, each)) for each in best]
    assert found["micro_f1"] == pytest.approx(f1_score(Y, marked, average="micro"))


def test_an_update_keeps_the_threshold():
    X, Y = tagged(300)
    model = HIKClassifier(threshold="recall=0.8").partial_fit(X, Y[:, 0])
    chosen = model.threshold_
    assert model.partial_fit(X, Y[:, 0]).threshold_ == chosen < 0
    with pytest.raises(StreamhikError, match="holds no rows out"):
        model.set_params(threshold="f1").partial_fit(X, Y[:, 0])
    model.set_params(threshold=0.25).partial_fit(X, Y[:, 0]).save("model")
    assert streamhik.load("model").threshold_ == 0.25
    with pytest.warns(UserWarning, match="threshold is dropped"):
        found = invoke("train", as_text("a", X, Y[:, 0] + Y[:, 1]), "m", "--from=model", "--json")
    assert found["threshold"] is None


@pytest.mark.parametrize("labels", [0, slice(None)])
def test_exports_use_it(labels):
    X, Y = tagged(200)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = HIKClassifier(C=1, loss="logistic", threshold=0.2).fit(frame, Y[:, labels])
    predicted = model.predict(frame)
    chances = model.predict_proba(frame)
    np.testing.assert_array_equal(predicted, (chances if labels else chances[:, 1]) > 0.2)
    assert_agrees(model, frame, engines=())
    model.export("model.sql")
    with open("model.sql") as file:
        found = in_sqlite(file.read(), frame).prediction.tolist()
    joined = [",".join(map(str, row.nonzero()[0])) for row in predicted] if labels else predicted
    assert found == list(joined)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--threshold=f1"], "two classes"),
        (["--threshold=0.5"], "two classes"),
        (["--threshold=precision=90"], "must be f1"),
        (["--threshold=nan"], "must be f1"),
        (["--threshold=f1", "--regression"], "needs classes"),
    ],
)
@pytest.mark.parametrize("command", ["train", "cv"])
def test_a_threshold_in_vain_is_refused(command, flags, message):
    with pytest.raises(StreamhikError, match=message):
        invoke(command, write_text("a", *histograms(60, classes=3)), *flags)
