"""Files of format version 2 open whole, and give what they gave when they were written.

Commit 2fa3739 wrote all in fixtures/formats-2, so none of it may be made again with later code.
NAME.scores is what `predict` wrote for the new rows. The checkpoints were left halfway.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamhik
from tests.commands import invoke

FIXTURES = Path(__file__).parent / "fixtures/formats-2"
TABLE = "table.csv --label label"
WEIGHTED = "counts.svm --tf log --idf 2 --scale-rows l1"
NEW_ROWS = {  # of each model, beside how it was trained
    "table": "table-new.csv",  # TABLE
    "matched": "counts-new.svm",  # counts.svm --match-features yes
    "weighted": "counts-new.svm",  # WEIGHTED --levels 8
    "scaled": "counts-new.svm",  # counts.svm --scale-features --kernel chi2 --loss logistic
    "regression": "targets-new.svm",  # targets.svm --regression --levels 8
    "multilabel": "tags-new.svm",  # tags.svm --multilabel --levels 8
}
each_model = pytest.mark.parametrize("name", NEW_ROWS)


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copies"))


def read_predictions(path):
    """The labels, and a row of scores for each. Regression has only the scores."""
    lines = [line.split(" ") for line in Path(path).read_text().splitlines() if line[0] != "#"]
    if len(lines[0]) == 1:
        return [], np.array(lines, float)
    return [line[0] for line in lines], np.array([line[1:] for line in lines], float)


def assert_predicts_as_it_did(model, name):
    flags = [] if name == "regression" else ["--scores"]
    invoke("predict", NEW_ROWS[name], model, "predicted", *flags)
    labels, scores = read_predictions("predicted")
    old_labels, old_scores = read_predictions(f"{name}.scores")
    np.testing.assert_allclose(scores, old_scores, rtol=0, atol=1e-5)
    assert labels == old_labels


@each_model
def test_a_model_gives_its_old_scores(name):
    assert invoke("info", f"{name}.model", "--verify", "--json")["verified"]
    assert_predicts_as_it_did(f"{name}.model", name)


@each_model
def test_a_model_that_is_saved_again_gives_its_old_scores(name):
    streamhik.load(f"{name}.model").save("again.model")
    assert_predicts_as_it_did("again.model", name)


def test_a_table_s_model_gives_a_frame_its_old_scores():
    frame = pd.read_csv("table-new.csv", parse_dates=["day"]).drop(columns="label")
    scores = streamhik.load("table.model").decision_function(frame)
    np.testing.assert_allclose(scores, read_predictions("table.scores")[1][:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "intercept", "strongest", "term"),
    [
        ("table", -0.056707, "balance", 1.428635),
        ("matched", 0.368325, 2, 0.563136),
        ("weighted", 0.092568, 2, 0.820522),
        ("scaled", 0.165318, 2, 1.048060),
        ("regression", 99.618685, 2, -2.454954),
        ("multilabel", -0.272112, 1000, 1.675642),
    ],
)
def test_a_model_gives_its_old_explanation(name, intercept, strongest, term):
    found = invoke("explain", f"{name}.model", NEW_ROWS[name], "--row", 1, "--top", 99, "--json")
    terms = found["contribution"]
    assert found["features"][0] == strongest
    assert (found["intercept"], terms[0]) == pytest.approx((intercept, term), abs=1e-5)
    assert intercept + sum(terms) == pytest.approx(found["score"], abs=1e-5)
    assert strongest in invoke("explain", f"{name}.model", "--json")["features"]


@each_model
def test_a_model_learns_from_new_rows(name):
    update = "train", NEW_ROWS[name], "updated.model", "--from", f"{name}.model", "--json"
    unmoved = invoke(*update, "-c", 1e-12)  # errors cost nothing, so the old model is the optimum
    assert_predicts_as_it_did("updated.model", name)
    moved = invoke(*update, "-c", 100)
    assert moved["converged"] and moved["batches"] == 2
    assert moved["primal"] / moved["C"] < unmoved["primal"] / unmoved["C"] / 2


def test_a_store_has_the_cells_of_its_table():
    store = streamhik.open_store("table.zarr")
    store.verify()
    table = pd.read_csv("table.csv", parse_dates=["day"])
    table["day"] = (table["day"] - pd.Timestamp(0)).dt.days
    cells = pd.get_dummies(table, columns=["colour"], prefix_sep="=").fillna(0)
    assert store.labels.tolist() == cells.pop("label").tolist()
    assert sorted(store.feature_names) == sorted(cells)
    np.testing.assert_array_equal(store[:].toarray(), cells[store.feature_names].astype("f4"))


def test_a_table_s_model_gives_its_store_the_scores_of_the_table():
    model = streamhik.load("table.model")
    expected = model.decision_function("table.csv")
    np.testing.assert_allclose(model.decision_function("table.zarr"), expected, atol=1e-6)


def test_a_store_trains_a_model_that_reads_its_table():
    invoke("train", "table.zarr", "new.model")
    assert invoke("predict", "table.csv", "new.model", "out", "--json")["accuracy"] > 0.9


@pytest.mark.parametrize(("name", "arguments"), [("table", TABLE), ("weighted", WEIGHTED)])
def test_a_checkpoint_gives_its_alphas_to_a_run_that_reaches_the_optimum(name, arguments):
    data, *flags = f"{arguments} -c 2 --tol 1e-5 --json".split()
    fresh = invoke("train", data, "fresh", *flags)
    resumed = invoke("train", data, name, *flags, "--resume")
    assert resumed["converged"] and resumed["primal"] != fresh["primal"]
    assert resumed["primal"] == pytest.approx(fresh["primal"], rel=2e-5)
