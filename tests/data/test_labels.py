"""A label is the same class however it is spelled."""

import numpy as np
import pandas as pd
import pytest

from streamhik import HIKClassifier, HIKRegressor, convert
from streamhik.data.labels import read_labels
from streamhik.data.names.spelling import ClassIndex
from streamhik.data.sources import as_source
from tests.commands import invoke

SPELLINGS = {
    "python.csv": ["False", "True"],
    "excel.csv": ["FALSE", "TRUE"],
    "numbers.csv": [0, 1],
    "padded.csv": ["00", "01"],
    "booleans.parquet": [False, True],
}


def table(path, labels):
    frame = pd.DataFrame({"a": [1, 9] * len(labels), "label": labels * 2})
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return path


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_label_are_one_class(tmp_path, name):
    paths = {each: table(tmp_path / each, labels) for each, labels in SPELLINGS.items()}
    model = HIKClassifier().fit(paths[name])
    classes = model.classes_.tolist()
    for path in paths.values():
        assert model.score(path) == 1
        assert model.partial_fit(path).classes_.tolist() == classes


@pytest.mark.parametrize("labels", [["False", "True", "FALSE", "true"], ["01", "02", "1", "2"]])
def test_spellings_in_one_file_are_one_class(tmp_path, labels):
    model = HIKClassifier().fit(path := table(tmp_path / "a.csv", labels))
    assert len(model.classes_) == 2
    assert model.score(path) == 1


def test_classes_that_differ_only_in_spelling_stay_apart():
    index = ClassIndex(["1.1", "1.10", str(2**53), "a"])
    labels = np.array(["1.10", "1.1", "1.100", str(2**53 + 1), "A"])
    assert index.codes(labels).tolist() == [1, 0, -1, -1, -1]


def test_codes_are_predicted_as_they_were_written(tmp_path):
    path = table(tmp_path / "a.csv", ["01", "02"])
    invoke("train", path, tmp_path / "model")
    assert invoke("predict", path, tmp_path / "model", tmp_path / "out", "--json")["accuracy"] == 1
    assert (tmp_path / "out").read_text().split() == ["01", "02"] * 2
    (tmp_path / "labels").write_text("01\n10\n")
    assert read_labels(str(tmp_path / "labels")).tolist() == ["01", "10"]


def test_padded_numbers_are_still_a_target_of_regression(tmp_path):
    padded, plain = table(tmp_path / "a.csv", ["01", "12"]), table(tmp_path / "b.csv", [1, 12])
    assert HIKRegressor().fit(padded).score(padded) == HIKRegressor().fit(plain).score(plain)


def test_labels_that_are_no_classes_give_no_accuracy(tmp_path):
    invoke("train", table(tmp_path / "a.csv", ["high", "low"]), tmp_path / "model")
    test = table(tmp_path / "b.csv", ["high.", "low."])
    arguments = "predict", test, tmp_path / "model", tmp_path / "out"
    with pytest.warns(UserWarning, match=r"the data has 'high\.', and the model has 'high'"):
        assert invoke(*arguments, "-q", "--json")["accuracy"] is None


def test_one_long_label_does_not_widen_all_rows(tmp_path):
    labels = ["a", "b"] * 2500
    labels[1234] = "x" * 3000
    path = table(tmp_path / "a.csv", labels)
    for data in (path, convert(path, tmp_path / "store")):
        blocks = [reader.read() for reader in as_source(data).readers(1 << 16)]
        assert max(block.labels.nbytes for block in blocks) < 3e6
        assert [label for block in blocks for label in block.labels.tolist()] == labels * 2
