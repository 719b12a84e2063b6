"""Probabilities, regression, metrics, thresholds and LIBLINEAR's flags, from the command line."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamhik
from streamhik import HIKClassifier, StreamhikError
from tests.commands import error_of, histograms, write_text


@pytest.fixture
def prices(run):
    X, _ = histograms()
    y = 1e6 + np.sqrt(X.toarray()) @ np.random.default_rng(0).normal(size=40)
    return write_text("prices.svm", X, y.tolist()), y


def test_probabilities_metrics_and_a_threshold(run, text):
    run("train", text, "m", "--loss", "logistic")
    found = run("predict", text, "m", "out", "--probabilities", "--json")
    run("predict", "-b", 1, text, "m", "same")
    assert Path("out").read_text().startswith("# -1 1\n")
    assert Path("same").read_text() == Path("out").read_text()
    chances, y = streamhik.load("m").predict_proba(text), histograms(noise=0.2)[1]
    np.testing.assert_allclose(np.loadtxt("out")[:, 1:], chances, rtol=1e-6)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, chances))
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, chances[:, 1]))

    strict = run("predict", text, "m", "out", "--threshold", 0.7, "--json")
    np.testing.assert_array_equal(np.loadtxt("out") > 0, chances[:, 1] > 0.7)
    assert strict["recall"][1] == metrics.recall_score(y, chances[:, 1] > 0.7) < found["recall"][1]
    assert "precision" in run("predict", text, "m", "out")
    with pytest.raises(StreamhikError, match="a probability"):
        run("predict", text, "m", "out", "--threshold", 2)


@pytest.mark.parametrize(
    "line",
    [
        "predict train.svm first.model out -b 1",
        "cv train.svm --metric log_loss",
        "explain first.model train.svm --plot-reliability r.png",
    ],
)
def test_other_losses_name_the_flag(run, model, line):
    with pytest.raises(StreamhikError, match="--loss logistic"):
        run(*line.split())


@pytest.mark.parametrize("metric", ["roc_auc", "log_loss", "balanced_accuracy"])
def test_cv_chooses_by_the_metric(run, text, metric):
    found = run("cv", text, "-s", 0, "-c", "1e-7,0.02,100", "--metric", metric, "--json")
    best = (min if metric == "log_loss" else max)(found["mean_scores"])
    assert found["metric"] == metric
    assert found["best_C"] == found["Cs"][found["mean_scores"].index(best)] != 100


@pytest.mark.parametrize("classes", [2, 3])
def test_one_class_for_every_row_is_warned_of(run, classes):
    X, _ = histograms(rows=600)
    write_text("rare.svm", X, np.arange(600) % 50 * (np.arange(600) % 50 < classes))
    advice = "--class-weight.*--threshold"
    with pytest.warns(UserWarning, match=f"every training row.*{advice}"):
        run("train", "rare.svm", "m", "-c", 0.001)
    with pytest.warns(UserWarning, match=f"every row.*{advice}"):
        run("predict", "rare.svm", "m", "out")
    with warnings.catch_warnings(action="error", category=UserWarning):
        run("train", "rare.svm", "m", "--class-weight", "balanced")
        run("predict", "rare.svm", "m", "out")


def test_regression_from_training_to_explanation(run, prices):
    data, y = prices
    assert run("train", data, "m", "--regression", "--json")["regression"]
    found = run("predict", data, "m", "out", "--json")
    predicted = np.loadtxt("out")
    assert found["r2"] == pytest.approx(metrics.r2_score(y, predicted), abs=1e-4)
    assert found["r2"] == pytest.approx(streamhik.load("m").score(data)) and found["r2"] > 0.95
    row = run("explain", "m", data, "--row", 3, "--plot-curves", "c.png", "--json")
    assert row["score"] == pytest.approx(predicted[3], abs=1e-3)
    assert (
        run("cv", data, "--regression", "--metric", "mae", "--json")["mean_scores"][2] < y.std() / 2
    )
    for flag in ("--scores", "--threshold=1"):
        with pytest.raises(StreamhikError, match="classes"):
            run("predict", data, "m", "out", flag)


def test_the_guard_refuses_only_what_cannot_be_classes(run, prices):
    with pytest.raises(StreamhikError, match="--regression"):
        run("train", prices[0], "m")
    X, y = histograms(5000, classes=30)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert (
            run("train", write_text("codes.svm", X, 250.01 + y / 100), "m", "--json")["classes"]
            == 30
        )
    with pytest.warns(UserWarning, match="--regression"):
        run("train", write_text("ages.svm", X[:336], np.arange(336) % 155), "m")


def test_a_real_whole_number_target_is_warned_of(run, shared_data):
    with pytest.warns(UserWarning, match="155 distinct values in 336 rows.*--regression"):
        run("train", shared_data / "inputs/svmlight-regression.dat", "m")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-s 0 -e 0.01", "--loss logistic --tol 0.01"),
        ("-s 2 -w1 5 -w-1 2", "--class-weight 1=5,-1=2"),
        ("-s 3 -w+1 0.5", "--loss hinge --class-weight 1=0.5"),
        ("-s 4", "--solver crammer_singer"),
        ("-s 11", "--regression"),
        ("-s 13 -p 0.2", "--regression --loss hinge --epsilon 0.2"),
    ],
)
def test_liblinears_flags_and_model_name(run, text, theirs, ours):
    run("train", *theirs.split(), text)
    run("train", text, "m", *ours.split())
    assert Path("train.svm.model").read_bytes() == Path("m").read_bytes()


def test_v_validates_and_saves_nothing(run, text):
    found = run("train", "-v", 3, text, "--json")
    expected = streamhik.cross_validate(text, Cs=[HIKClassifier().fit(text).C_], folds=3)
    assert found["scores"] == expected.scores.tolist()
    assert [path.name for path in Path().iterdir()] == ["train.svm"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-s 5", "L1-regularised"),
        ("-s 21", "one-class"),
        ("-s 0 --loss hinge", "--loss"),
        ("-p 1", "--regression"),
    ],
)
def test_what_cannot_be_solved_is_refused_by_name(cli, run, text, flags, cause):
    assert cause in error_of(cli("train", text, *flags.split()))


@pytest.mark.parametrize("chosen", [[], ["--class", "-1"]])
def test_the_plots_of_test_rows(run, text, chosen):
    run("train", text, "m", "-s", 0)
    area = run("predict", text, "m", "out", "--json")["roc_auc"]
    plots = "--plot-roc", "a.svg", "--plot-precision-recall", "b.svg", "--plot-reliability", "c.svg"
    run("explain", "m", text, *plots, *chosen)
    assert f"AUC {area:.3f}" in Path("a.svg").read_text()
    assert "recall" in Path("b.svg").read_text() and "probability" in Path("c.svg").read_text()
