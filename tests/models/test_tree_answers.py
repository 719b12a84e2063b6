"""The answers and metrics of a search equal those of all scores, if the beam spans the tree."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import ConvergenceWarning

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.models import model as model_module
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.tally import NEED_ALL_SCORES, Hits
from streamhik.models.tables import Tables
from tests.commands import histograms, invoke

LABELS = 120
QUICK = {"C": 1, "n_jobs": 1}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A tree and its folder, with noisy test rows. Column 7 of the labels has no 1 in training."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("tagged")
    Y = rng.random((800, LABELS)) < 0.03
    Y[:600, 7], Y[:, 0] = False, ~Y[:, 8:].any(axis=1)
    X = (Y ^ (rng.random(Y.shape) < 0.005)) * rng.integers(1, 4, Y.shape)
    tree = HIKClassifier(tree="yes", threshold=0, **QUICK).fit(X[:600], Y[:600].astype(int))
    tree.save(folder / "m")
    rows = sp.csr_matrix(X[600:]), Y[600:].astype(int)
    dump_svmlight_file(*rows, str(folder / "test.svm"), multilabel=True)
    return tree, folder, *rows


def lines(path):
    return Path(path).read_text().splitlines()


def test_python_gives_the_labels_of_all_scores_in_a_sparse_indicator(tagged, monkeypatch):
    tree, _, X, Y = tagged
    scores = tree.decision_function(X)
    scores[:, 7] = -np.inf
    best = np.argsort(-scores, axis=1)
    monkeypatch.setattr(model_module, "_CROWDED", 5000)  # so that a low threshold cuts up the block
    for threshold in (0, np.median(scores) + 1e-6, -100):
        found = tree.predict(X, threshold=threshold)
        assert found.format == "csr"
        np.testing.assert_array_equal(found.toarray(), scores > threshold)
    np.testing.assert_array_equal(tree.predict(X, top=5), best[:, :5])
    np.testing.assert_array_equal(tree.predict(X[:1], top=5), best[:1, :5])
    capped = (scores > 0) & (best.argsort(axis=1) < 2)
    np.testing.assert_array_equal(tree.predict(X, top=2, threshold=0).toarray(), capped)
    assert 0 < tree.score(X, Y) == metrics.accuracy_score(Y, scores > 0) < 1


def test_a_beam_that_finds_too_few_labels_is_widened(tagged, monkeypatch):
    tree, _, X, _ = tagged
    expected, search = tree.predict(X, top=100), Tables.search

    def narrow(tables, cells, intercepts, logistic, count, beam=0):
        return search(tables, cells, intercepts, logistic, count, beam or 1)

    monkeypatch.setattr(Tables, "search", narrow)
    np.testing.assert_array_equal(tree.predict(X, top=100), expected)


def test_the_metrics_of_a_search_are_scikit_learns_and_those_of_all_scores(tagged):
    tree, folder, X, Y = tagged
    command = "predict", folder / "test.svm", folder / "m"
    searched = invoke(*command, "searched", "--json")
    full = invoke(*command, "full", "--scores", "--json")
    assert set(full) - set(searched) == {"roc_auc", "average_precision"}
    assert searched == {name: full[name] for name in searched}
    assert lines("searched") == [line.split(" ")[0] for line in lines("full")[1:]]
    scores = tree.decision_function(X)
    scores[:, 7] = -100
    assert searched["unknown_labels"] == Y[:, 7].sum() > 0
    assert searched["accuracy"] == metrics.accuracy_score(Y, scores > 0)
    for name, average in ("micro_f1", "micro"), ("f1_macro", "macro"):
        used = np.flatnonzero((Y | (scores > 0)).any(axis=0))
        expected = metrics.f1_score(Y, scores > 0, average=average, labels=used)
        assert searched[name] == pytest.approx(expected)
    assert searched["ndcg_at_5"] == pytest.approx(metrics.ndcg_score(Y, scores, k=5))
    assert invoke(*command, "top.csv", "--top", 3, "--scores", "--json")["precision_at_5"] > 0
    written = pd.read_csv("top.csv")
    np.testing.assert_allclose(written.iloc[:, 1:], -np.sort(-scores)[:, :3], atol=1e-6)
    assert written.prediction[0] == ",".join(map(str, np.argsort(-scores[0])[:3]))


def test_a_cluster_writes_the_same_lines(tagged, dask_cluster):
    command = "predict", tagged[1] / "test.svm", tagged[1] / "m", "--json"
    there = invoke(*command, "there", "--scheduler", dask_cluster.address)
    assert there == invoke(*command, "here")
    assert lines("there") == lines("here")


def test_a_weighted_tally_of_a_million_classes_holds_no_mask_of_them():
    rng, rule = np.random.default_rng(0), Rule(np.arange(10**6), multilabel=True)
    candidates = rng.choice(10**6, (2000, 5), replace=False)
    scores, weights = -np.sort(rng.normal(size=(2000, 5))), rng.random(2000)
    codes = candidates[:, [1, 1]].ravel()  # one label, given twice
    tracemalloc.start()
    hits = Hits.of(rule, scores, codes, np.arange(0, 4001, 2), weights, candidates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    truth = np.arange(5) == np.ones((2000, 1))
    expected = metrics.f1_score(truth, scores > 0, average="micro", sample_weight=weights)
    found = hits.metrics()
    assert found["micro_f1"] == pytest.approx(expected)
    assert [found["precision_at_1"], found["precision_at_3"]] == pytest.approx([0, 1 / 3])
    assert not set(found) & set(NEED_ALL_SCORES)


def test_competing_classes_get_the_probabilities_of_all_scores():
    X, y = histograms(300, 6, noise=0.3)
    dump_svmlight_file(X, y, "a.svm")
    options = "--tree", "yes", "--loss", "logistic", "-c", 1
    assert "nodes" in invoke("train", "a.svm", "m", *options)
    tree = streamhik.load("m")
    described = invoke("info", "m", "--json")
    assert (described["tree"], described["nodes"], tree.tol) == ("yes", 3, None)
    chances = tree.predict_proba("a.svm")
    labels = tree.classes_[chances.argmax(axis=1)]
    np.testing.assert_array_equal(tree.predict("a.svm"), labels)
    found = invoke("predict", "a.svm", "m", "top", "--top", 1, "--probabilities", "--json")
    np.testing.assert_allclose(np.loadtxt("top"), np.c_[labels, chances.max(axis=1)], rtol=1e-6)
    assert found["accuracy"] == tree.score("a.svm") == np.mean(labels == y)
    invoke("predict", "a.svm", "m", "out.csv")
    np.testing.assert_array_equal(pd.read_csv("out.csv").prediction, labels)


def test_a_given_tol_is_honoured_and_named_in_the_warning():
    X, y = histograms(300, 6, noise=0.3)
    assert HIKClassifier(tree="yes", tol=1e-3, **QUICK).fit(X, y).gap_ <= 1e-3
    with pytest.warns(ConvergenceWarning, match=r" 0\.1;"):
        HIKClassifier(C=1e4, tree="yes", max_passes=1).fit(X, y)


def test_only_a_flat_model_is_exported_also_if_it_is_pruned(tagged):
    with pytest.raises(StreamhikError, match=r"tree.*no"):
        tagged[0].export("tree.onnx")
    X, y = histograms(300, 4, noise=0.3)
    X = sp.csr_array(X).toarray()
    flat = HIKClassifier(prune=0.05, **QUICK).fit(X, y)
    flat.export("flat.onnx")
    session = onnxruntime.InferenceSession("flat.onnx")
    (given,) = session.get_inputs()
    found = session.run(None, {given.name: X.astype(float if "double" in given.type else "f")})
    np.testing.assert_array_equal(found[0].ravel(), flat.predict(X))
    np.testing.assert_allclose(found[1], flat.decision_function(X), atol=1e-5)
