"""Files of earlier releases open whole, and give what they gave when they were written.

Commit 2fa3739 wrote all in fixtures/formats-2, and e77d301 all in fixtures/formats-3, so none of
it may be made again with later code. NAME.scores is what `predict` wrote for the new rows. The
checkpoints were left halfway. Both releases read the same LIBSVM text, which is in formats-2.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamhik
from tests.commands import invoke

FIXTURES = Path(__file__).parent / "fixtures"
TABLE = "table.csv --label label"
WEIGHTED = "counts.svm --tf log --idf 2 --scale-rows l1"
# By version and name: the new rows; and for their row 1, the intercept and the strongest term.
MODELS = {
    # TABLE
    (2, "table"): ("table-new.csv", -0.056707, "balance", 1.428635),
    # counts.svm --match-features yes
    (2, "matched"): ("counts-new.svm", 0.368325, 2, 0.563136),
    # WEIGHTED --levels 8
    (2, "weighted"): ("counts-new.svm", 0.092568, 2, 0.820522),
    # counts.svm --scale-features --kernel chi2 --loss logistic
    (2, "scaled"): ("counts-new.svm", 0.165318, 2, 1.048060),
    # targets.svm --regression --levels 8
    (2, "regression"): ("targets-new.svm", 99.618685, 2, -2.454954),
    # tags.svm --multilabel --levels 8
    (2, "multilabel"): ("tags-new.svm", -0.272112, 1000, 1.675642),
    # TABLE --crosses 'age*colour,member*status'. Of its columns, `balance` has gaps, `member` is a
    # flag, `colour` is listed, `user` is hashed, `status` has codes, and `note` is text.
    (3, "table"): ("table-new.csv", -0.172572, "age*colour", -0.977139),
    # TABLE, with room for only 128 words, so that the rare ones share slots
    (3, "slots"): ("table-new.csv", -0.271428, "status=319", 1.002982),
    # TABLE --ignore user,note --loss logistic
    (3, "logistic"): ("table-new.csv", -0.749813, "status=319", 3.171000),
    # counts.svm
    (3, "plain"): ("counts-new.svm", -0.172814, 2, 0.446714),
    # WEIGHTED
    (3, "weighted"): ("counts-new.svm", 0.040684, 2, 0.997692),
    # targets.svm --regression
    (3, "regression"): ("targets-new.svm", 99.730471, 2, -1.804108),
    # tags.svm --multilabel
    (3, "multilabel"): ("tags-new.svm", -0.351735, 1000, 1.594981),
}
each_model = pytest.mark.parametrize(("version", "name"), MODELS)
each_version = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(autouse=True)
def copies(version, tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / f"formats-{version}", tmp_path / "copies")
    for text in FIXTURES.glob("formats-2/*.svm"):
        shutil.copyfile(text, folder / text.name)
    monkeypatch.chdir(folder)


@pytest.fixture
def new_rows(version, name):
    return MODELS[version, name][0]


def read_predictions(path):
    """The labels, and a row of scores for each. Regression has only the scores."""
    lines = [line.split(" ") for line in Path(path).read_text().splitlines() if line[0] != "#"]
    if len(lines[0]) == 1:
        return [], np.array(lines, float)
    return [line[0] for line in lines], np.array([line[1:] for line in lines], float)


def assert_predicts_as_it_did(name, *data_and_model):
    flags = [] if name == "regression" else ["--scores"]
    invoke("predict", *data_and_model, "predicted", *flags)
    labels, scores = read_predictions("predicted")
    old_labels, old_scores = read_predictions(f"{name}.scores")
    np.testing.assert_allclose(scores, old_scores, rtol=0, atol=1e-5)
    assert labels == old_labels


@each_model
def test_a_model_gives_its_old_scores(name, new_rows):
    assert invoke("info", f"{name}.model", "--verify", "--json")["verified"]
    assert_predicts_as_it_did(name, new_rows, f"{name}.model")


@each_model
def test_a_model_that_is_saved_again_gives_its_old_scores(name, new_rows):
    streamhik.load(f"{name}.model").save("again.model")
    assert_predicts_as_it_did(name, new_rows, "again.model")


@each_version
def test_a_table_s_model_gives_a_frame_its_old_scores():
    frame = pd.read_csv("table-new.csv", parse_dates=["day"]).drop(columns="label")
    scores = streamhik.load("table.model").decision_function(frame)
    np.testing.assert_allclose(scores, read_predictions("table.scores")[1][:, 0], atol=1e-5)


@each_model
def test_a_model_gives_its_old_explanation(version, name):
    new_rows, intercept, strongest, term = MODELS[version, name]
    found = invoke("explain", f"{name}.model", new_rows, "--row", 1, "--top", 99, "--json")
    terms = found["contribution"]
    assert found["features"][0] == strongest
    assert (found["intercept"], terms[0]) == pytest.approx((intercept, term), abs=1e-5)
    assert intercept + sum(terms) == pytest.approx(found["score"], abs=1e-5)
    assert strongest in invoke("explain", f"{name}.model", "--top", 99, "--json")["features"]


@each_model
def test_a_model_learns_from_new_rows(name, new_rows):
    update = "train", new_rows, "updated.model", "--from", f"{name}.model", "--json"
    unmoved = invoke(*update, "-c", 1e-12)  # errors cost nothing, so the old model is the optimum
    assert_predicts_as_it_did(name, new_rows, "updated.model")
    moved = invoke(*update, "-c", 100)
    assert moved["converged"] and moved["batches"] == 2
    assert moved["primal"] / moved["C"] < unmoved["primal"] / unmoved["C"] / 2


@pytest.mark.parametrize("version", [2])
def test_a_store_has_the_cells_of_its_table():
    store = streamhik.open_store("table.zarr")
    store.verify()
    table = pd.read_csv("table.csv", parse_dates=["day"])
    table["day"] = (table["day"] - pd.Timestamp(0)).dt.days
    cells = pd.get_dummies(table, columns=["colour"], prefix_sep="=").fillna(0)
    assert store.labels.tolist() == cells.pop("label").tolist()
    assert sorted(store.feature_names) == sorted(cells)
    np.testing.assert_array_equal(store[:].toarray(), cells[store.feature_names].astype("f4"))


@pytest.mark.parametrize(
    ("version", "store", "name"),
    [
        (2, "table.zarr", "table"),
        (3, "table.zarr", "logistic"),  # convert table.csv --ignore user,note
        (3, "hashed.zarr", "table"),  # convert table.csv, whose text makes it a store of version 4
    ],
)
def test_a_store_stands_for_its_table_in_prediction_and_training(store, name):
    assert invoke("info", store, "--verify", "--json")["verified"]
    model = streamhik.load(f"{name}.model")
    expected = model.decision_function("table.csv")
    np.testing.assert_allclose(model.decision_function(store), expected, atol=1e-6)
    invoke("train", store, "new.model")
    assert invoke("predict", "table.csv", "new.model", "out", "--json")["accuracy"] > 0.9


@pytest.mark.parametrize("version", [3])
def test_a_calibration_gives_its_old_scores():
    # Of two views of table.csv, one with gaps: --kernel rbf:gamma=1e-5,hik --landmarks 40
    assert invoke("info", "views.cal", "--verify", "--json")["verified"]
    streamhik.load("views.cal").save("again.cal")
    for calibration in ("views.cal", "again.cal"):
        assert_predicts_as_it_did("views", "money-new.csv", "visits-new.csv", calibration)


@pytest.mark.parametrize(
    ("version", "name", "arguments"),
    [
        (2, "table", f"{TABLE} -c 2"),
        (2, "weighted", f"{WEIGHTED} -c 2"),
        (3, "table", f"{TABLE} -c 0.01"),
        (3, "wide", "wide.svm -c 2"),  # by the method `shrinking`
        (3, "tall", "tall.svm.xz -c 0.1"),  # by `accelerated`, with its momentum
    ],
)
def test_a_checkpoint_gives_its_alphas_to_a_run_that_reaches_the_optimum(name, arguments):
    for packed in Path().glob(f"{name}.checkpoint.tar.xz"):
        shutil.unpack_archive(packed, filter="data")
    data, *flags = f"{arguments} --tol 1e-5 --json".split()
    fresh = invoke("train", data, "fresh", *flags)
    resumed = invoke("train", data, name, *flags, "--resume")
    assert resumed["converged"] and resumed["primal"] != fresh["primal"]
    assert resumed["primal"] == pytest.approx(fresh["primal"], rel=2e-5)
