"""Streamed metrics against scikit-learn's."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from sklearn import metrics

from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.tally import tally_of


def streamed(rule, scores, labels, blocks=7):
    parts = zip(np.array_split(scores, blocks), np.array_split(labels, blocks), strict=True)
    return reduce(add, (tally_of(rule, *part, None) for part in parts))


@pytest.mark.parametrize(
    ("rows", "share", "shape"),
    [
        (500, 0.5, np.round),  # many ties
        (600_000, 0.3, lambda x: x),
        (600_000, 0.001, lambda x: -1 + 0.01 * x),  # rare, with all scores close together
    ],
)
def test_two_classes(rows, share, shape):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < share
    scores = shape(rng.normal(size=rows) + 2 * y - 1)
    tally = streamed(Rule(np.array([-1.0, 1.0]), logistic=True), scores[:, None], 2 * y - 1)
    expected = {
        "accuracy": metrics.accuracy_score(y, scores > 0),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, scores > 0),
        "f1_macro": metrics.f1_score(y, scores > 0, average="macro"),
        "roc_auc": metrics.roc_auc_score(y, scores),
        "average_precision": metrics.average_precision_score(y, scores),
        "log_loss": metrics.log_loss(y, 1 / (1 + np.exp(-scores))),
    }
    assert tally.metrics() == pytest.approx(expected, abs=1e-3)
    assert len(tally.ranking.keys) <= 1 << 17


def test_many_classes():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 200_000, p=[0.7, 0.2, 0.09, 0.01])
    scores = rng.normal(size=(len(y), 4)) + 1.5 * np.eye(4)[y]
    chances = 1 / (1 + np.exp(-scores))
    chances /= chances.sum(axis=1, keepdims=True)
    tally, decided = streamed(Rule(np.arange(4), logistic=True), scores, y), scores.argmax(axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(y, decided),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, decided),
        "f1_macro": metrics.f1_score(y, decided, average="macro"),
        "roc_auc": metrics.roc_auc_score(y, chances, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(y, chances),
        "log_loss": metrics.log_loss(y, chances),
    }
    assert tally.metrics() == pytest.approx(expected, abs=1e-3)
    by_class = metrics.precision_recall_fscore_support(y, decided)[:2]
    np.testing.assert_allclose([tally.precision, tally.recall], by_class)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_classes_that_only_the_model_or_the_data_has():
    rng = np.random.default_rng(0)
    y, scores = rng.choice([0, 1, 7, 8], 300), rng.normal(size=(300, 3))
    found, decided = streamed(Rule(np.arange(3)), scores, y).metrics(), scores.argmax(axis=1)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, decided))
    assert found["f1_macro"] == pytest.approx(metrics.f1_score(y, decided, average="macro"))
    assert "log_loss" not in found


def test_several_labels_a_row():
    rng = np.random.default_rng(0)
    truth = rng.random((2000, 5)) < 0.2
    scores = rng.normal(size=truth.shape) + 2 * truth - 1.5
    indptr = np.cumsum(np.append(0, truth.sum(axis=1)))
    rule = Rule(np.arange(5), multilabel=True, logistic=True)
    expected = {
        "accuracy": metrics.accuracy_score(truth, scores > 0),
        "micro_f1": metrics.f1_score(truth, scores > 0, average="micro"),
        "f1_macro": metrics.f1_score(truth, scores > 0, average="macro"),
        "roc_auc": metrics.roc_auc_score(truth, scores),
        "average_precision": metrics.average_precision_score(truth, scores),
        "log_loss": metrics.log_loss(truth.ravel(), 1 / (1 + np.exp(-scores.ravel()))),
    }
    found = tally_of(rule, scores, truth.nonzero()[1], indptr).metrics()
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_regression_far_from_zero():
    rng = np.random.default_rng(0)
    y = 1e9 + np.sort(rng.normal(size=5000))
    predicted = y + 0.5 * rng.normal(size=5000)
    expected = {
        "r2": metrics.r2_score(y, predicted),
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
    }
    assert streamed(Rule(np.empty(0)), predicted[:, None], y).metrics() == pytest.approx(
        expected, abs=1e-6
    )
