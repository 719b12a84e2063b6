"""A table's rows get the same sets of labels, however they are written."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamhik import HIKClassifier, StreamhikError, convert, load
from tests.commands import invoke
from tests.data.helpers import read

SETS = [["bug", "log in"], ["pay"], [], ["bug", "log in", "pay"], ["log in"], ["bug"]] * 10
TAGS = ["bug", "log in", "pay"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def features(sets=SETS):
    return pd.DataFrame({f"x{n}": [2 * (tag in row) for row in sets] for n, tag in enumerate(TAGS)})


def csv(cells, name="a.csv", sep=","):
    pd.DataFrame({"x": np.arange(len(cells)) % 2, "y": cells}).to_csv(name, index=False, sep=sep)
    return name


def marks():
    return features().assign(**{tag: [int(tag in row) for row in SETS] for tag in TAGS})


@pytest.fixture
def case(shared_data):
    """Writes a case's files, and gives its two commands."""

    def write(name):
        cases = json.loads((shared_data / "columns/cases.json").read_text())
        (case,) = (each for each in cases if each["name"] == name)
        for path, text in case["files"].items():
            Path(path).write_bytes(text.encode())
        return [shlex.split(command)[1:] for command in case["commands"]]

    return write


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("labels such as 3,4 in a TSV file", [1, 2, 3, 10]),
        ("several labels in one cell", ["billing", "bug", "login", "shipping"]),
    ],
)
def test_cells_with_several_labels_need_the_flag(case, name, labels):
    train, predict = case(name)
    with pytest.raises(StreamhikError, match="multilabel"):
        invoke(*train[:-1])
    invoke(*train)
    assert load("m").classes_.tolist() == labels
    assert invoke(*predict, "--json")["micro_f1"] >= 0.98


def test_two_label_columns(case):
    for command in case("two label columns"):
        invoke(*command)
    assert load("m").classes_.tolist() == ["billing", "login"]
    assert load("m").feature_names_in_.tolist() == ["text"]
    predicted = pd.read_csv("out.csv", skip_blank_lines=False).fillna("").iloc[:, 0]
    assert predicted.tolist() == ["billing", "login", "login", "", "billing"]


@pytest.mark.parametrize(
    "written",
    [
        ",".join,
        "; ".join,
        "|".join,
        lambda row: ",".join(row[::-1] * 2) + ",",
        str,
        json.dumps,
        lambda row: str(np.array(row)),
        lambda row: str(set(row)),
        lambda row: str(tuple(row)),
        lambda row: f"[{', '.join(row)}]",
    ],
)
def test_ways_to_write_a_cell(written):
    path = csv([*map(written, SETS)])
    assert read(path, label="y", multilabel=True, nnz=40)[1] == SETS
    assert read(pd.read_csv(path), label="y", multilabel=True)[1] == SETS
    with pytest.raises(StreamhikError, match=r"multilabel=True.*categorical"):
        read(path, label="y")
    assert read(path, label="y", categorical="y")[1][0] == written(SETS[0])


@pytest.mark.parametrize(
    ("cells", "sets"),
    [
        (["10,2", "2"], [[2, 10], [2]]),
        (["[10 2]", "[2, 3]"], [[2, 10], [2, 3]]),
        (["01,1", "1"], [["01", "1"], ["1"]]),
        (["a, b;c", "c", "a, b"], [["a, b", "c"], ["c"], ["a, b"]]),
        ([json.dumps(["é😀", 'a,"b']), str(["it's"])], [['a,"b', "é😀"], ["it's"]]),
    ],
)
@pytest.mark.parametrize("sep", ",\t")
def test_what_the_items_are(cells, sets, sep):
    assert read(csv(cells, sep=sep), label="y", multilabel=True)[1] == sets


@pytest.mark.parametrize(
    "classes", [["Salem, OR", "Bend, OR", "Reno, NV"], ["[0, 5)", "[5, 9)"], ["a|b", "a|c", "a"]]
)
def test_classes_with_a_separator_in_their_names_need_no_flag(classes):
    assert read(csv(classes), label="y")[1] == classes


def test_lists_and_columns_of_marks_need_no_flag():
    lists = features().assign(y=[row or None for row in SETS])
    lists.to_parquet("lists.parquet")
    marks().to_parquet("marks.parquet")
    marks().astype({"bug": bool}).to_csv("marks.csv", index=False)
    expected = read(features(), SETS)
    for data in (lists, "lists.parquet"):
        assert read(data, label="y", nnz=40) == expected
    for data in (marks(), "marks.parquet", "marks.csv"):
        assert read(data, label=TAGS[::-1], nnz=40) == read(data, label="4,5,6") == expected
    assert read(convert("marks.csv", "store", label=TAGS)) == expected


@pytest.mark.parametrize("cell", [2, None, "maybe"])
def test_a_mark_is_0_or_1(cell):
    table = marks().astype({"pay": object})
    table.loc[3, "pay"] = cell
    table.to_csv("a.csv", index=False)
    with pytest.raises(StreamhikError, match=r"line 5: column 'pay' .* must be 0 or 1"):
        read("a.csv", label=TAGS)


def test_a_list_of_marks_is_not_taken_for_the_labels_0_and_1():
    with pytest.raises(StreamhikError, match="holds lists of 0 and 1"):
        read(pd.DataFrame({"x": [1, 2], "y": [[0, 1, 0], [1, 1, 0]]}), label="y")


def test_json_lines_give_the_same_rows():
    features().assign(y=SETS).to_json("a.jsonl", orient="records", lines=True)
    marks().to_json("b.jsonl", orient="records", lines=True)
    assert read("a.jsonl", label="y") == read("b.jsonl", label=TAGS) == read(features(), SETS)


def test_a_word_far_below_whole_labels_is_named():
    path = csv(["1,2"] * 100_000 + ["1,x"])
    with pytest.raises(StreamhikError, match=r"line 100002: the label 'x'.*categorical"):
        convert(path, "store", label="y", multilabel=True)


def test_a_model_remembers_its_separator():
    features().assign(y=[*map("/".join, SETS)]).to_csv("a.csv", index=False)
    with pytest.warns(UserWarning, match="give `separator`"):
        read("a.csv", label="y", multilabel=True)
    invoke("train", "a.csv", "m", "--label", "y", "--multilabel", "--separator", "/")
    assert invoke("predict", "a.csv", "m", "out", "--json")["micro_f1"] == 1


def test_a_model_from_python_reads_a_csv_file():
    HIKClassifier().fit(features(), SETS).save("m")
    for separator, flags in ((";", ()), ("/", ("--separator", "/"))):
        features().assign(y=[*map(separator.join, SETS)]).to_csv("a.csv", index=False)
        summary = invoke("predict", "a.csv", "m", "out", "--label", "y", *flags, "--json")
        assert summary["micro_f1"] == 1
    invoke("predict", "a.csv", "m", "out.parquet", "--keep", "y")
    assert pd.read_parquet("out.parquet").iloc[:, 1].tolist() == [*map(",".join, SETS)]


def test_columns_of_marks_are_validated_and_updated():
    marks().to_csv("a.csv", index=False)
    marks().to_parquet("b.parquet")
    flags = "--label", "bug,log in,pay", "-c", 1, "--validate", "b.parquet"
    assert "100" in invoke("cv", "a.csv", *flags)
    model = HIKClassifier().fit(marks().drop(columns="pay"), label=TAGS[:2])
    model.partial_fit(marks().drop(columns="pay")).save("first")
    invoke("train", "a.csv", "m", "--from", "first", "--label", "bug,log in,pay")
    model = load("m")
    assert model.classes_.tolist() == TAGS
    assert model.feature_names_in_.tolist() == ["x0", "x1", "x2"]
    assert invoke("predict", "a.csv", "m", "out", "--json")["micro_f1"] == 1


def test_a_model_of_one_label_a_row_refuses_lists():
    model = HIKClassifier().fit(features().assign(y=["a", "b"] * 30), label="y")
    with pytest.raises(StreamhikError, match="several labels a row, unlike the training rows"):
        model.score(features().assign(y=SETS))
