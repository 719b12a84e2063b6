"""What a table's columns are taken for, from a file, a frame or a store."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamhik import HIKClassifier, StreamhikError, convert, write_store
from streamhik.data.names.columns import Columns
from streamhik.data.sources import as_source
from tests.commands import invoke
from tests.data.helpers import read

NAN = np.nan
MANY = [str(n * 7 % 101) for n in range(100)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(name="a.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def columns_of(data, **options):
    return as_source(data, **options).schema.columns


def cells(data, **options):
    """Each row's values, by the feature's name."""
    source = as_source(data, **options)
    names = source.schema.columns.features
    return [{names[n]: value for n, value in row.items()} for row in read(source)[0]]


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["1.5", "", "2", "#DIV/0!"], "number"),
        (["True", "false"], "number"),
        (["09:30", "9:45 PM"], "number"),
        (["02134", *MANY], "categories"),
        (["0", "1", "2", "3+"] * 3, "categories"),
        (["True", "False", "unknown"] * 3, "categories"),
        (MANY + [f"PC {n}" for n in range(15)], "categories"),
        (["36 months", "60 months"], "categories"),
        (["10.0.0.1", "10.0.0.2"], "categories"),
        (["", "NA"], "empty"),
        ([str(n) for n in range(1, 41)], "row number"),
        ([str(n) for n in range(1980, 2020)], "number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_kind_is_the_same_from_a_file_and_from_text_in_a_frame(texts, kind):
    path = csv(a=texts, b=0.5)
    assert columns_of(path).kinds["a"] == kind
    np.testing.assert_equal(cells(path), cells(pd.DataFrame({"a": texts, "b": 0.5})))


@pytest.mark.parametrize(
    ("texts", "line"),
    [
        ([*MANY, "3O"], 102),
        (MANY + ["unknown"] * 50, 102),
        (["$5", "$10"] * 9, 2),
        ([f"{n} kg" for n in MANY], 2),
        (["5", "1,200"] * 9, 3),
        (["13/01/2023", "14/01/2023", "15/01/2023", "soon"], 5),
        (["13/01/2023", "14/01/2023", "01/15/2023"], 4),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_among_numbers_or_dates_is_refused_with_its_line(texts, line):
    with pytest.raises(StreamhikError, match=f"line {line}: .*`categorical`"):
        read(csv(a=texts, b=1))


def test_numeric_overrides_the_sample():
    path = csv(code=["01", "02"] * 15, id=range(30), n=[3, 4] * 15)
    assert columns_of(path).plain_numbers == [3]
    assert cells(path, numeric="code,id")[1] == {"code": 2, "id": 1, "n": 4}
    assert columns_of(path, numeric="code,id").plain_numbers == [2]
    assert columns_of(csv(id=range(30))).kinds == {"id": "number"}
    with pytest.raises(StreamhikError, match="both"):
        read(csv(a=[1]), numeric="a", categorical="a")


def test_the_last_row_counts_as_the_first_does():
    path = csv(
        words=[""] * 99 + ["red"],
        count=[*range(99), 5],
        day=["01/02/2023"] * 99 + ["01/13/2023 9:30"],
    )
    rows = cells(path)
    assert rows[0]["day"] == 19359
    assert (rows[-1]["words=red"], rows[-1]["count"], rows[-1]["day (hour)"]) == (1, 5, 9)
    with pytest.raises(StreamhikError, match="line 2: 'none' is not a number"):
        read(csv(a=["none", "0"] * 20 + [f"{n}.5" for n in range(500)], b=1))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d-%b-%Y %H:%M",
        "%b %-d, %Y %-I:%M%p",
        "%a, %d %B %Y %H:%M:%S +0000",
        "%-m/%-d/%Y %-H:%M",
        "%d/%m/%y %H:%M:%S",
        "%d.%m.%Y %I:%M %p",
    ],
)
def test_dates_as_people_write_them(form):
    moments = pd.to_datetime(["2023-01-02 09:00", None, "2024-05-19 18:00"])
    days = {"t": 19359.375, "t (month)": 1, "t (weekday)": 1, "t (hour)": 9}
    later = {"t": 19862.75, "t (month)": 5, "t (weekday)": 7, "t (hour)": 18}
    expected = [days, dict.fromkeys(days, NAN), later]
    np.testing.assert_equal(cells(csv(t=moments.strftime(form)), header=True), expected)


def test_each_column_has_its_own_order_which_prediction_keeps():
    like = columns_of(csv(eu=["13/01/70", "02/01/70"], us=["01/13/70", "01/02/70"]))
    assert like.features == ["eu", "eu (weekday)", "us", "us (weekday)"]
    (row,) = cells(csv(eu=["03/02/70"], us=["03/02/70"]), like=like)
    assert (row["eu"], row["us"]) == (33, 60)
    with pytest.raises(StreamhikError, match="line 2: '45000' in column 'eu' is no date"):
        read(csv(eu=[45000], us=[""]), like=like)


def test_dates_that_fit_both_orders_need_a_format():
    path = csv(d=["03/02/1970", "04/02/1970"], n=[19700105, 19700106])
    iso = columns_of(pd.DataFrame({"d": ["1970-01-01"], "n": 1}))
    for options in ({}, {"like": iso}):
        with pytest.raises(StreamhikError, match=r"'d' do not tell days from months.*date_format"):
            read(path, **options)
        assert cells(path, date_format="%m/%d/%Y", **options)[0]["d"] == 60
    assert cells(path, date_format="%Y%m%d", ignore="d")[0]["n"] == 4
    with pytest.raises(StreamhikError, match="fits no column"):
        read(path, date_format="%m/%d/%Y", ignore="d")
    with pytest.raises(StreamhikError, match=r"date_format.*%Q"):
        read(path, date_format="%Q")


def test_spellings_of_a_category_are_one_unless_two_are_common():
    colours = ["café", " café ", "CAFE\u0301", "tea"] * 3
    like = columns_of(csv(c=colours, gene=["Aa", "AA"] * 6, zip=["02134", "10001"] * 6))
    assert like.values == {"c": ("café", "tea"), "gene": ("AA", "Aa"), "zip": ("02134", "10001")}
    later = pd.DataFrame({"c": ["TEA"], "gene": ["Aa"], "zip": [2134]})
    expected = [{"c=tea": 1, "gene=Aa": 1, "zip=02134": 1}]
    assert cells(later, like=like) == expected
    assert cells(convert(later, "store", categorical="zip"), like=like) == expected
    assert columns_of(later, like=like, growing=True).keys == like.keys


def test_many_new_values_get_a_warning_unless_training_had_as_many():
    like = columns_of(csv(c=["red", "blue"] * 50, user=[f"u{n}" for n in range(100)]))
    path = csv(c=["red"] * 60 + ["7"] * 40, user=[f"v{n}" for n in range(100)])
    for use in (
        lambda: read(path, like=like, nnz=40),
        lambda: read(convert(path, "store"), like=like),
        lambda: pickle.dumps(as_source(path, like=like).split(100)),
    ):
        with pytest.warns(UserWarning, match="40% of the values in column 'c' .*'7'") as caught:
            use()
        assert len(caught) == 1


def test_a_gap_is_nan_and_only_prediction_takes_infinity():
    like = columns_of(path := csv(a=[0, NAN, 20240315], b=1))
    np.testing.assert_equal([row.get("a") for row in cells(path)], [None, NAN, 20240315])
    assert np.isnan(cells(csv(b=[1]), like=like, ignore="a")[0]["a"])
    largest = float(np.finfo("f4").max)
    path = csv(a=[np.inf, -1e300], b=1)
    assert [row["a"] for row in cells(path, like=like)] == [largest, -largest]
    with pytest.raises(StreamhikError, match="line 2: column 'a' has infinity"):
        read(path, like=like, growing=True)


def mixed(rows=40):
    return pd.DataFrame(
        {
            "id": range(rows),
            "note": NAN,
            "x": np.where(np.arange(rows) % 7, np.arange(rows) % 5, NAN),
            "c": ["red", "blue"] * (rows // 2),
            "t": pd.date_range("2024-01-20", periods=rows, freq="11h"),
            "label": [0, 1] * (rows // 2),
        }
    )


def test_one_table_gives_the_same_rows_from_everywhere():
    frame = mixed()
    worded = frame.assign(t=frame["t"].dt.strftime("%m/%d/%Y %H:%M"))
    worded.to_parquet("text.parquet")
    frame.to_parquet("typed.parquet")
    expected = cells(csv(**worded))
    assert not {"id", "note"} & {name for row in expected for name in row}
    for data in ("text.parquet", "typed.parquet", frame, worded, pa.table(frame)):
        np.testing.assert_equal(cells(data, label="label"), expected)
    store = convert("a.csv", "store")
    np.testing.assert_equal(cells(store), expected)
    assert columns_of(store) == columns_of("a.csv")
    assert columns_of(frame[["id", "label"]]).unused == {"id": "row number"}


def test_a_store_gives_a_model_what_did_not_vary_in_it():
    like = columns_of(mixed(), label="label")
    few = mixed(2).assign(x=NAN, note="text", t=pd.to_datetime(["2024-03-05 07:00", None]))
    expected = cells(few, like=like)
    assert expected[0]["t (hour)"] == 7
    np.testing.assert_equal(cells(convert(few, "store", label="label"), like=like), expected)
    with pytest.raises(StreamhikError, match=r"'x' is of the kind 'row number'.*`numeric`"):
        read(convert(mixed().assign(x=range(40)), "other", label="label"), like=like)


def test_the_first_block_of_a_store_does_not_empty_a_column():
    store = write_store("store", [pd.DataFrame({"a": [each], "b": 1}) for each in (NAN, 2)])
    assert cells(store)[1] == {"a": 2, "b": 1}
    assert not columns_of(store).unused


def test_an_update_keeps_the_ids_and_fills_an_empty_column():
    old = columns_of(mixed(4), label="label")
    later = mixed(4).assign(note="new", t=pd.Timestamp("2024-06-01"))
    new = Columns.restore(columns_of(later, like=old, growing=True).stored())
    assert new.features[2 : old.width] == old.features[2:]
    assert new.features[old.width :] == ["note=new", "t (month)"]
    rows = cells(later, like=old, growing=True)
    assert (rows[1]["note=new"], rows[1]["t (month)"], rows[1]["t (weekday)"]) == (1, 6, 6)
    np.testing.assert_equal(cells(later, like=new), rows)


def test_columns_from_before_kinds_read_as_they_did():
    stored = {"names": ["d", "x"], "origin": "table", "values": {}, "ignored": []}
    like = Columns.restore(stored | {"date_formats": ["%m/%d/%Y"]})
    like = Columns.restore(like.stored())
    assert cells(csv(d=["03/02/1970"], x=[""]), like=like) == [{"d": 60}]


def test_train_shows_the_kinds_in_few_lines():
    wide = {f"column{n}": n for n in range(100)}
    path = csv(**mixed().fillna({"x": 1}), **wide)
    lines = invoke("train", path, "model").splitlines()
    assert lines[0].split() == ["row", "number", "(left", "out)", "id"]
    assert len(lines) == 6 and lines[2].endswith("more") and max(map(len, lines)) < 100
    kinds = invoke("train", path, "model", "--numeric", "id", "--json")["columns"]
    assert [*kinds.values()][:5] == ["number", "empty", "number", "categories", "date"]


def test_a_column_that_is_left_out_may_hold_anything_or_be_absent():
    frame = mixed().fillna({"x": 1})
    model = HIKClassifier().fit(csv(**frame))
    expected = model.decision_function(frame)
    with warnings.catch_warnings(action="error"):
        for other in (frame.assign(id="u", note="red"), frame.drop(columns=["id", "note"])):
            np.testing.assert_array_equal(model.decision_function(other), expected)


def test_python_predicts_with_the_reading_keywords():
    model = HIKClassifier().fit(csv(d=["2023-01-11", "2023-11-01"] * 9, label=[0, 1] * 9))
    later = csv(d=["11/01/2023", "01/11/2023"], truth=[1, 0])
    assert model.predict(later, date_format="%d/%m/%Y").tolist() == [0, 1]
    assert model.score(later, date_format="%m/%d/%Y", label="truth") == 1
