import gzip

import numpy as np
import pandas as pd
import pytest

from streamhik import HIKClassifier, StreamhikError, convert
from streamhik.data.sources import as_source
from tests.commands import invoke
from tests.data.helpers import read, saved

CLEAN = """size,colour,day,kind
1.5,red,1970-01-03,a
-2,blue,1970-01-11,b
,red,NA,a
4.25,,1970-01-02,b
"""
FEATURES = ["size", "colour=blue", "colour=red", "day", "day (weekday)"]
ROWS = [
    {0: 1.5, 2: 1, 3: 2, 4: 6},
    {0: -2, 1: 1, 3: 10, 4: 7},
    {0: np.nan, 2: 1, 3: np.nan, 4: np.nan},
    {0: 4.25, 3: 1, 4: 5},
]
EXPECTED = ROWS, [*"abab"]
SAVED_AS = {
    "clean.csv": CLEAN.encode(),
    "no-suffix": CLEAN.encode(),
    "semicolons.csv": CLEAN.replace(",", ";").encode(),
    "tabs.tsv": CLEAN.replace(",", "\t").encode(),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode(),
    "title.csv": f"Sales of 2024\n{CLEAN}".encode(),
    "padded-title.csv": f"Sales of 2024,,,\n,,,\n{CLEAN}".encode(),
    "empty-rows.csv": CLEAN.replace("a\n", "a\n\n").encode() + b"\n",
    "blanks.csv": CLEAN.replace(",", ", ").encode(),
    "quoted.csv": CLEAN.replace("red", '"red"').replace("1.5", '"1.5"').encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "[a]*'.csv": CLEAN.encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_as_people_save_it(tmp_path, name):
    source = as_source(saved(tmp_path / name, SAVED_AS[name]), label="kind")
    np.testing.assert_equal(read(source, nnz=8), EXPECTED)
    assert source.schema.columns.features == FEATURES


def test_rows_of_empty_cells_change_no_model(tmp_path):
    clean = HIKClassifier().fit(saved(tmp_path / "a.csv", CLEAN.encode()), label=4)
    with pytest.warns(UserWarning, match="2 of 6 rows have no label"):
        padded = saved(tmp_path / "b.csv", f"{CLEAN},,,\n,,,\n".encode())
        assert HIKClassifier().fit(padded, label=4).primal_ == clean.primal_


def test_parquet_frames_and_stores_agree_with_csv(tmp_path):
    frame = pd.read_csv(saved(tmp_path / "a.csv", CLEAN.encode()), parse_dates=["day"])
    frame.to_parquet(tmp_path / "a.parquet")
    store = convert(tmp_path / "a.parquet", tmp_path / "store", label="kind")
    np.testing.assert_equal([read(store), read(frame, label="kind")], [EXPECTED] * 2)
    np.testing.assert_equal(read(frame.drop(columns="kind"), frame["kind"]), EXPECTED)
    assert store.feature_names == FEATURES


def test_columns_by_number_where_there_is_no_header(tmp_path):
    path = saved(tmp_path / "a.csv", b"7,10,0.5,1\n8,20,1.5,0\n9,10,2.5,1\n")
    chosen = {"label": 4, "ignore": 1, "categorical": "2"}
    assert read(path, **chosen) == ([{0: 1, 2: 0.5}, {1: 1, 2: 1.5}, {0: 1, 2: 2.5}], [1, 0, 1])
    assert as_source(path, **chosen).schema.columns.features[1:] == ["column 2=20", "column 3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('x,y\n"1,5",a\n"2,25",b\n', "line 2: '1,5'.*decimal comma"),
        ("x,y\n1,a\n2,b\n\n3O,a\n", "line 5: '3O' is not a number"),
        pytest.param(
            "x,y\n" + "".join(f"{n % 50},a\n" for n in range(30_000)) + "3O,a\n",
            "line 30002: '3O'",
            id="late",
        ),
        ("x,y\n1,a\n2,b,c\n3,a\n4,b\n", "line 3: the row has more cells"),
        ("x,y\n1,a\n,\n\n2,b\ninf,b\n", "line 6: column 'x' has infinity"),
        ("x,y\n10 Aug 2024,a\n32 Aug 2024,b\n", "line 3: .*is no date"),
        ("x,x,y\n1,2,a\n", "several features named 'x'"),
        ("x,z\n1,a\n", "no column 'y'; it has 'x', 'z'"),
        ("x,y\n1,caf\xe9\n", "not UTF-8"),
    ],
)
def test_errors_name_the_line_and_the_cause(tmp_path, content, cause):
    with pytest.raises(StreamhikError, match=cause):
        read(saved(tmp_path / "a.csv", content.encode("latin-1")), label="y")


def test_an_unseen_value_adds_nothing_and_explain_names_values(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.random(60), "colour": rng.choice(["red", "blue"], 60)})
    frame.assign(hot=frame["colour"] == "red").to_csv(tmp_path / "a.csv", index=False)
    invoke("train", tmp_path / "a.csv", tmp_path / "model", "--label", "hot")
    named = invoke("explain", tmp_path / "model", "--json")["features"]
    assert set(named[:2]) == {"colour=red", "colour=blue"}
    model = HIKClassifier().fit(frame, frame["colour"] == "red")
    with pytest.warns(UserWarning, match="100% of the values in column 'colour' are new"):
        unseen, empty = (model.decision_function(frame.assign(colour=c)) for c in ("green", None))
    np.testing.assert_array_equal(unseen, empty)
