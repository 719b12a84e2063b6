from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

import streamhik
from streamhik import StreamhikError
from tests.commands import histograms, write_text


def test_labels_are_written_as_typed_and_counted(run, text, model):
    found = run("predict", text, model, "out", "--json")
    predicted = Path("out").read_text().splitlines()
    truth = [line.split()[0].lstrip("+") for line in text.read_text().splitlines()]
    assert set(predicted) == {"1", "-1"}
    assert found["rows"] == 300
    assert found["accuracy"] == np.mean(np.array(predicted) == truth) > 0.8
    assert f"({round(found['accuracy'] * 300)}/300)" in run("predict", text, model, "out")


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_are_the_decision_values(run, classes):
    X, y = histograms(classes=classes)
    run("train", write_text("a.svm", X, 10 * y), "m")
    run("predict", "a.svm", "m", "out", "--scores")
    assert Path("out").read_text().splitlines()[0] == "# " + " ".join(["0", "10", "20"][:classes])
    table, classifier = np.loadtxt("out"), streamhik.load("m")
    np.testing.assert_array_equal(table[:, 0], classifier.predict(X))
    np.testing.assert_allclose(table[:, 1:].squeeze(), classifier.decision_function(X), rtol=1e-7)


def test_order_is_kept_over_many_blocks_and_from_a_store(run, model, monkeypatch):
    X, y = histograms(rows=2000, seed=5)
    streamhik.convert(write_text("test.svm", X, 2 * y - 1), "test.zarr")
    expected = streamhik.load(model).predict(X)
    monkeypatch.setattr("streamhik.models.scoring.BLOCK_NNZ", 2048)
    for data in ("test.svm", "test.zarr"):
        run("predict", data, model, "out")
        np.testing.assert_array_equal(np.loadtxt("out"), expected)


def test_unseen_features_are_ignored_and_empty_rows_predicted(run, model):
    Path("test.svm").write_text(f"1 3:2\n1 3:2 {2**40}:7\n1\n7 999:1\n")
    found = run("predict", "test.svm", model, "out", "--scores", "--json")
    _, seen, wider, empty, only_unseen = Path("out").read_text().splitlines()
    assert seen == wider != empty == only_unseen
    assert found["unknown_labels"] == 1


def test_rows_without_labels(run, model):
    streamhik.write_store("bare.zarr", [(histograms()[0], None)])
    assert run("predict", "bare.zarr", model, "out", "--json") == {"rows": 300, "accuracy": None}
    assert len(Path("out").read_text().splitlines()) == 300


def test_string_labels_are_quoted_only_where_they_could_be_misread(run):
    X, y = histograms(classes=3)
    streamhik.write_store("cells.zarr", [(X, np.array(["B", "T cell", "100%s"])[y])])
    run("train", "cells.zarr", "m", "--class-weight", "T cell=2,B=1")
    assert run("predict", "cells.zarr", "m", "out", "--json")["accuracy"] > 0.95
    assert Path("out").read_text().splitlines()[:3] == ["B", "T cell", "100%s"]
    run("predict", "cells.zarr", "m", "out", "--scores")
    assert Path("out").read_text().splitlines()[0] == '# 100%s B "T cell"'


def test_multilabel(run):
    X, y = histograms(rows=400, classes=4, noise=0.2)
    truth = np.column_stack([y & 1, y >> 1]) > 0
    run("train", write_text("a.svm", X, np.array(["", "3", "8", "3,8"])[y]), "m", "--multilabel")
    found = run("predict", "a.svm", "m", "out", "--json")
    lines = Path("out").read_text().splitlines()
    assert set(lines) == {"", "3", "8", "3,8"}
    predicted = np.array([["3" in line, "8" in line] for line in lines])
    assert found["accuracy"] == (predicted == truth).all(axis=1).mean()
    assert found["micro_f1"] == pytest.approx(f1_score(truth, predicted, average="micro"))


def test_output_never_replaces_data_a_store_or_a_model(run, text, model):
    streamhik.convert(text, "train.zarr")
    Path("link.svm").symlink_to(text)
    before = text.read_bytes(), model.read_bytes()
    for output in ("train.svm", "./link.svm", model, "train.zarr", "train.zarr/zarr.json"):
        with pytest.raises(StreamhikError, match=r"another name|name the output"):
            run("predict", "tr*.svm", model, output)
    assert (text.read_bytes(), model.read_bytes()) == before


@pytest.mark.parametrize(("content", "cause"), [("1 2:1\n1 2:\n", "line 2"), ("", "no rows")])
def test_bad_data_keeps_the_old_output(run, model, content, cause):
    Path("out").write_text("old")
    Path("bad.svm").write_text(content)
    with pytest.raises(StreamhikError, match=cause):
        run("predict", "bad.svm", model, "out", "--overwrite")
    assert Path("out").read_text() == "old"


def test_in_a_pipeline(cli, run, text, model):
    run("predict", text, model, "out")
    done = cli("predict", "-", model, "-", input=text.read_text())
    assert done.stdout == Path("out").read_text()
    assert "Accuracy" in done.stderr
