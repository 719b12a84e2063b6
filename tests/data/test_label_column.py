"""A table's classes stay apart, and are predicted as they were written."""

import pandas as pd
import pytest

from streamhik import HIKClassifier, HIKRegressor, StreamhikError, convert, load
from streamhik.data.labels import read_labels
from tests.commands import invoke
from tests.data.helpers import read

WIDE = [1234567890123456789, 1234567890123456790]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(labels):
    return pd.DataFrame({"a": [*"pqrs"][: len(labels)] * 3, "label": labels * 3})


def csv(labels, name="a.csv", sep=","):
    frame(labels).to_csv(name, index=False, sep=sep)
    return name


@pytest.mark.parametrize(
    "labels",
    [WIDE, [-WIDE[0], -WIDE[1]], [10**25, 10**25 + 1], ["3.1", "3.10"], ["3.9", "3.10"]],
    ids=str,
)
def test_classes_are_predicted_as_written(labels):
    invoke("train", csv(labels), "model")
    assert invoke("predict", "a.csv", "model", "out", "--json")["accuracy"] == 1
    assert pd.read_csv("out", dtype=str, header=None)[0].tolist() == [*map(str, labels)] * 3
    with open("labels", "w") as file:
        print(*labels, sep="\n", file=file)
    assert read_labels("labels").tolist() == [*map(str, labels)]


def test_wide_labels_stay_integers_from_every_table():
    frame(WIDE).to_parquet("a.parquet")
    for data in (frame(WIDE), "a.parquet", csv(WIDE)):
        assert read(data, label="label")[1] == WIDE * 3
    assert read(convert("a.csv", "store"))[1] == WIDE * 3
    assert read(csv([*WIDE, "NA"]))[1][:2] == WIDE


@pytest.mark.parametrize("first", ["3.1", "3"])
def test_labels_below_the_first_rows_stay_apart(first):
    pd.DataFrame({"a": 1, "label": [first] * 20_000 + ["3.10"]}).to_csv("a.csv", index=False)
    assert read("a.csv", nnz=1 << 16)[1][-2:] == [first, "3.10"]


@pytest.mark.parametrize("rare", ["3.10", str(WIDE[1])])
def test_a_label_that_a_large_tables_sample_misses_is_refused(rare):
    labels = ["1"] * 12_345 + [rare] + ["2"] * 100_000
    with open("a.csv", "w") as file:
        print(*"abcdefghijklmnopqrst", "label", sep=",", file=file)
        file.writelines("0," * 20 + f"{label}\n" for label in labels)
    ignored = [*"bcdefghijklmnopqrst"]
    with pytest.raises(StreamhikError, match=r"line 12347: .*`categorical`"):
        convert("a.csv", "refused", ignore=ignored)
    assert convert("a.csv", "store", ignore=ignored, categorical="label").labels[12_345] == rare


def test_a_model_tells_how_later_labels_are_read():
    model = HIKClassifier().fit(csv(["3.1", "3.10"]))
    assert model.score(csv(["3.10"])) == 0
    with pytest.raises(StreamhikError, match=r"3\.10"):
        model.partial_fit(csv(["3.100", "3.10"]))
    with pytest.raises(StreamhikError, match=r"cannot tell from 3\.1"):
        HIKClassifier().fit(csv(["3.1", "3.9"])).partial_fit(csv(["3.10", "3.9"]))


def test_an_update_never_rounds_wide_classes():
    model = HIKClassifier().fit(csv(WIDE))
    model.save("model")
    invoke("train", csv([WIDE[0], 5]), "updated", "--from", "model")
    assert load("updated").classes_.tolist() == [5, *WIDE]
    invoke("train", csv([0, 1]), "small")
    with pytest.raises(StreamhikError, match="would be rounded"):
        invoke("train", csv(WIDE), "small", "--from", "small")


def test_amounts_stay_numbers():
    assert read(csv(["0.50", "1.25"]))[1][:2] == [0.5, 1.25]
    uneven, plain = csv(["3.10", "3.9"]), csv([3.1, 3.9], "b.csv")
    model = HIKRegressor().fit(uneven)
    assert model.score(uneven) == HIKRegressor().fit(plain).score(plain)
    model.save("model")
    assert invoke("predict", uneven, "model", "out", "--json")["r2"] > 0


@pytest.mark.parametrize("sep", "\t;|")
def test_a_label_that_may_be_a_list_is_refused(sep):
    path = csv(["1", "2,3"], sep=sep)
    with pytest.raises(StreamhikError, match="line 3: the label '2,3' may be a number or several"):
        read(path)
    assert read(path, multilabel=True)[1][:2] == [[1], [2, 3]]
    assert read(path, decimal=",")[1][:2] == [1, 2.3]
    assert read(path, categorical="label")[1][:2] == ["1", "2,3"]


def test_na_is_a_class_where_a_table_has_nulls():
    table = frame(["NA", "EU", None])
    table.to_parquet("a.parquet")
    for data in (table, "a.parquet"):
        model = HIKClassifier().fit(data, label="label")
        assert model.classes_.tolist() == ["EU", "NA"]
        assert read(data, label="label", missing="NA")[1][:2] == ["", "EU"]
    assert model.score(csv(["NA", "NA"])) == 0.5
