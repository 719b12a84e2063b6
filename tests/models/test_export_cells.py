"""An export reads a cell as `predict` does or fails, whatever its type."""

import re
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from streamhik import HIKRegressor, StreamhikError
from tests.models.test_export import (
    ROUGH,
    assert_agrees,
    assert_same,
    in_duckdb,
    in_onnxruntime,
    in_sqlite,
    query_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*new to the model")
MANUAL = Path(__file__).parent.parent.parent / "docs" / "export.md"
DAYS = pd.date_range("2023-01-01", periods=60, freq="293h")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(cells, **reading):
    """A model of the column c, in which each cell has a target of its own."""
    rows = pd.DataFrame({"c": list(cells), "label": np.arange(len(cells)) % 7})
    pd.concat([rows] * 6).to_csv("train.csv", index=False)
    return HIKRegressor(**ROUGH).fit("train.csv", **reading)


def today(cells):
    pd.DataFrame({"c": cells, "other": "x"}).to_csv("today.csv", index=False)
    return "today.csv"


def by_the_manual(query):
    recipe = re.search(r'"+\s*(CREATE OR REPLACE VIEW.*?)"+\)\n', MANUAL.read_text(), re.DOTALL)[1]
    return duckdb.connect().execute(f"{recipe}; {query}").df().prediction


def assert_agrees_as_text(model, cells):
    query = query_of(model)
    expected = model.predict(today(cells))
    assert_same(by_the_manual(query), expected)
    assert_same(in_sqlite(query, pd.DataFrame({"c": cells})).prediction, expected)


def assert_each_fails(model, cells, message):
    query = query_of(model)
    with duckdb.connect() as duck:
        for connection in (duck, lite := sqlite3.connect(":memory:")):
            connection.execute("CREATE TABLE input AS SELECT '' AS c")
            for cell in cells:
                connection.execute("UPDATE input SET c = ?", [cell])
                with pytest.raises((duckdb.Error, sqlite3.Error), match=message):
                    connection.execute(query).fetchall()
    lite.close()


@pytest.mark.parametrize(
    ("known", "cells"),
    [
        (["F", "M", "X"], ["F", "F"]),
        (["yes", "no"], ["true", "false"]),
        (["1.1", "1.10", "2.0", "beta"], ["1.10", "2.0"]),
        (["1.1", "beta"], ["1.10"]),
        (["1e3", "1000", "x"], ["1e3"]),
        (["0x10", "16", "x"], ["0x10"]),
        (["1234567890123456789", "7", "x"], ["1234567890123456789", "7.0"]),
        (["09:30", "late", "early"], ["09:30"]),
        (["03/11/2024", "never", "soon"], ["03/11/2024"]),
        (DAYS.strftime("%m/%d/%Y"), ["03/11/2024", "01/12/2023"]),
        (DAYS.strftime("%d.%m.%y"), ["23.11.24", "01.12.23"]),
    ],
)
def test_a_guessed_type_that_lost_the_text_fails_and_the_manual_s_recipe_agrees(known, cells):
    model = trained(known)
    assert_agrees_as_text(model, cells)
    with pytest.raises(duckdb.Error, match="the column c must be text"):
        duckdb.connect().execute(f"CREATE VIEW input AS FROM 'today.csv'; {query_of(model)}")


@pytest.mark.parametrize("cells", [[7, 2134, -3, 5], [7.0, 2134.0, -3.0]])
def test_a_whole_number_is_a_category_unless_the_model_tells_its_spellings_apart(cells):
    rows = pd.DataFrame({"c": cells})
    assert_agrees(trained(["7", "02134", "-3", "x"]), rows)
    for engine in (in_duckdb, in_sqlite):
        with pytest.raises(Exception, match="must be text"):
            engine(query_of(trained(["07", "007", "x"])), rows)


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_missing_token_that_is_a_number_matches_in_any_type(kind):
    model = trained([1, 2, -999, 3, 4, 5, 6], missing="-999")
    expected = model.predict(today([-999, 1, 6]))
    rows = pd.DataFrame({"c": [-999, 1, 6]}).astype(kind)
    for engine in (in_duckdb, in_sqlite):
        assert_same(engine(query_of(model), rows).prediction, expected)
    model.export("model.onnx")
    assert_same(in_onnxruntime("model.onnx", rows)["prediction"], expected)


def test_only_the_text_of_a_number_is_one():
    model = trained([-20, -1, 0, 0.5, 1, 5, 100])
    assert_agrees_as_text(model, ["5.", "+.5", "-2E1", "1.e+2", "005", "inf", "-Infinity", "1e999"])
    bad = [
        "1.2.3",
        "1e",
        "e1",
        "1e1e1",
        "1e1.5",
        "+-1",
        "1+1",
        "1-",
        ".",
        "-",
        "12 kg",
        "0x1",
        "1_0",
    ]
    assert_each_fails(model, bad, "a cell of c is no number")


def test_a_model_that_was_told_of_a_decimal_comma_reads_one():
    model = trained(["0,5", "1,2", "1,7", "950,0", "1300,5"], decimal=",")
    assert_agrees_as_text(model, ["1,7", "0,5", "950"])
    assert_each_fails(model, ["1.200"], "is no number")


def test_only_days_and_times_that_exist_are_dates():
    model = trained(DAYS.astype(str))
    assert_agrees_as_text(model, ["2000-02-29", "2024-02-29 23:59", "2023/7/31 9:05", "2023.12.1"])
    days = ["2023-02-30", "2023-02-29", "1900-02-29", "2023-04-31", "2023-13-01", "2023-01-00"]
    times = ["25:00", "10:00:61", "10:00:00:00", "10:00:00+1", "10:00:00+01x", "10:00:00 BST"]
    assert_each_fails(model, [*days, *(f"2023-01-01 {t}" for t in times)], "c is no date")


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m-%d-%y %H:%M", "%-m/%-d/%Y %-H:%M:%S", "%Y%m%d"])
def test_dates_are_read_in_the_model_s_order(form):
    model = trained(DAYS.strftime(form), date_format=form if form == "%Y%m%d" else None)
    days = DAYS.append(pd.to_datetime(["1969-05-06", "2068-05-06"]))
    assert_agrees_as_text(model, [*days.strftime(form), "2023-03-11", ""])


def test_sql_is_refused_where_it_would_misread_any_input():
    with pytest.raises(StreamhikError, match="for ISO dates"):
        query_of(trained(DAYS.strftime("%Y-%d-%m"), date_format="%Y-%d-%m"))
    rows = pd.DataFrame({"X": 1.5, "x": np.arange(30) % 7})
    with pytest.raises(StreamhikError, match="'x', 'X' apart"):
        query_of(HIKRegressor(**ROUGH).fit(rows, label="X"))


def test_no_column_of_the_input_shadows_one_of_the_query_s():
    model = trained([1, 2, 3, 4, 5])
    query = query_of(model)
    own = re.findall(r'AS "([^"]+)"', query)
    rows = pd.DataFrame({**dict.fromkeys(own, 0), "c": [1, 5]})
    for engine in (in_duckdb, in_sqlite):
        assert_same(engine(query, rows).prediction, model.predict(today([1, 5])))


@pytest.mark.parametrize(("known", "cell"), [(["a", "b", "c\rd"], "b"), ([1, 2, 3], "3")])
def test_every_blank_around_a_cell_is_stripped(known, cell):
    blanks = [each for each in map(chr, range(0x10000)) if each.isspace()]
    rows = pd.DataFrame({"c": [*map(str, known), *(each + cell + each for each in blanks)]})
    model = HIKRegressor(**ROUGH).fit(pd.DataFrame({"c": known * 9}), [1, 5, 9] * 9)
    for engine in (in_duckdb, in_sqlite):
        assert_same(engine(query_of(model), rows).prediction, model.predict(rows))
    if isinstance(known[0], str):  # ONNX takes no text for a number
        assert_agrees(model, rows, engines=())


def test_onnxruntime_matches_many_categories_in_silence(capfd):
    letters = np.random.default_rng(0).choice([*"kstuvw"], (2000, 24))
    rows = pd.DataFrame({"c": list(map("".join, letters)) * 3})
    model = HIKRegressor(**ROUGH).fit(rows, np.arange(len(rows)) % 5)
    assert_agrees(model, rows[:50], engines=())
    assert "DFA" not in capfd.readouterr().err
