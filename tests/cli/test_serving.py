"""A model in service."""

import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import ndcg_score, top_k_accuracy_score

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.features.ids import Cells
from streamhik.models import tables
from streamhik.models.model_file import read_model
from tests.commands import histograms, running, write_text
from tests.reference import scores

X, Y = histograms(classes=6, noise=0.3)


@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_sparse_tables_lose_nothing(limit):
    count = 2 * tables.MOST_PROBLEMS + 1  # which takes three bands
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(count, 50, 8)) * (rng.random((count, 50, 8)) < 0.1)
    dense, writer = (
        steps.cumsum(axis=2).astype(np.float32),
        tables.TablesWriter((50, 8), limit, None),
    )
    for problem in rng.permutation(count).tolist():
        writer.add(problem, dense[problem])
    kept = writer.close()
    np.testing.assert_array_equal(list(kept), dense)
    rows, levels = rng.integers([[50], [8]], size=(2, 60), dtype=np.int32)
    found = kept.scores(Cells(np.arange(0, 61, 10), 8 * rows, levels, 0, 3), 0.0)
    np.testing.assert_allclose(found.T, dense[:, rows, levels].reshape(-1, 6, 10).sum(2), atol=1e-5)


def test_tables_that_do_not_fit_are_read_from_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_PROBLEMS", 2)
    fitted = HIKClassifier().fit(X, Y)
    fitted.save(tmp_path / "model")
    model = read_model(tmp_path / "model", room=0)
    assert not model.tables.is_held and len(model.tables.sizes) == 3
    np.testing.assert_array_equal(scores(model, X), fitted.decision_function(X))
    HIKClassifier(C=3).fit(X, Y).save(tmp_path / "model")
    with pytest.raises(StreamhikError, match="replaced while it was in use"):
        scores(model, X)


def test_a_few_rows_get_the_same_answers_and_errors_from_many_threads(tmp_path):
    HIKClassifier(scale_rows="l1").fit(X, Y).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    with ThreadPoolExecutor(8) as pool:
        found = np.vstack(list(pool.map(model.decision_function, X)))
    expected = model.decision_function(X.tocsc())
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(model.decision_function(X[:3].toarray()), expected[:3])
    untidy = sp.csr_array(([1.0, 0, 2, 1], [7, 2, 3, 7], [0, 4]), shape=(1, 40))
    np.testing.assert_array_equal(*map(model.decision_function, (untidy, untidy.toarray())))
    with pytest.raises(ValueError, match="30 features"):
        model.predict(X[0, :30])


def test_each_line_is_answered_as_it_arrives(run, text, model):
    expected = run("predict", text, model, "-", "-q").splitlines(keepends=True)
    with running("predict", "-", model, "-", stdin=subprocess.PIPE) as process:
        for line, answer in zip(text.read_text().splitlines()[:5], expected, strict=False):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == answer
        assert process.communicate()[0] == "" and process.returncode == 0


def test_scores_of_short_rows_keep_to_the_budget(run, tmp_path):
    HIKClassifier().fit(*histograms(classes=40)).save("model")
    (tmp_path / "short").write_text("3:1\n" * 30_000)
    run("predict", "short", "model", "out", "-q")
    tracemalloc.start()
    try:
        run("predict", "short", "model", "out", "--scores", "--memory", "300MB")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert len((tmp_path / "out").read_text().splitlines()) == 30_001


def test_top_classes(run, tmp_path):
    fitted = HIKClassifier().fit(X, Y)
    fitted.save("model")
    found = run("predict", write_text("a", X, Y), "model", "out", "--top", 3, "--scores", "--json")
    values = fitted.decision_function(X)
    best = np.argsort(-values, axis=1)[:, :3]
    written = np.loadtxt((tmp_path / "out").read_text().replace(",", " ").splitlines())
    np.testing.assert_allclose(written, np.c_[best, -np.sort(-values)[:, :3]], rtol=1e-6)
    np.testing.assert_array_equal(fitted.predict(X, top=3), best)
    assert 3 * found["precision_at_3"] == pytest.approx(top_k_accuracy_score(Y, values, k=3))


def test_top_labels_are_judged_as_scikit_learn_does(run):
    marks = np.eye(6, dtype=int)[Y] | (X[:, 1:7].toarray() > 1)
    text = write_text("a", X, [",".join(map(str, row.nonzero()[0])) for row in marks])
    run("train", text, "model", "--multilabel")
    found = run("predict", text, "model", "out", "--top", 2, "--json")
    values = streamhik.load("model").decision_function(X)
    for k in (1, 3, 5):
        assert found[f"ndcg_at_{k}"] == pytest.approx(ndcg_score(marks, values, k=k))
        hits = np.take_along_axis(marks, np.argsort(-values)[:, :k], axis=1)
        assert found[f"precision_at_{k}"] == pytest.approx(hits.mean())
