"""Every library's frame gives the rows that pandas' does."""

from datetime import date

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamhik import HIKClassifier
from streamhik.data.sources import as_source
from tests.data.helpers import read


def sales():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 300, 60)
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "x": rng.random(60)})
    return frame.assign(colour=rng.choice(["red", "blue"], 60)), days > 150


@pytest.mark.parametrize(
    "other",
    [
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("day").dt.cast_time_unit("ms")),
        lambda frame: pa.table(frame).to_reader(),
        lambda frame: duckdb.connect().from_df(frame),
        lambda frame: dd.from_pandas(frame, npartitions=3),
    ],
    ids=["polars", "stream", "duckdb", "dask"],
)
def test_a_frame_is_a_table(other):
    frame, y = sales()
    model = HIKClassifier().fit(frame, y)
    expected = model.decision_function(frame)
    np.testing.assert_array_equal(model.decision_function(other(frame)), expected)
    for fitted in (
        HIKClassifier().fit(other(frame), y),
        HIKClassifier().fit(other(frame.assign(y=y)), label="y"),
    ):
        np.testing.assert_allclose(fitted.decision_function(frame), expected, atol=0.02)


def test_a_dask_frame_is_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    model = HIKClassifier().fit(frame, frame["a"] > 0.5)
    swapped = dd.from_pandas(frame[["b", "a"]], npartitions=2)
    np.testing.assert_array_equal(model.predict(swapped), model.predict(frame))


def test_a_category_of_integers_is_categories(tmp_path):
    frame = pd.DataFrame({"shop": pd.Categorical([7, 3, None, 7]), "x": 1})
    frame.to_parquet(path := tmp_path / "a.parquet")
    worded = pl.DataFrame({"shop": pl.Series(["7", "3"], dtype=pl.Categorical)})
    for data in (frame, path, pa.table(frame), worded):
        assert as_source(data).schema.columns.values == {"shop": ("3", "7")}
        assert as_source(data, numeric="shop").schema.columns.kinds["shop"] == "number"


@pytest.mark.parametrize(
    ("column", "first"),
    [
        (pa.array([date(1970, 1, 3), None]), 2),
        (pa.array([86_400, None], pa.timestamp("s", "Asia/Tokyo")), 1),
        (pa.array([43_200, None], pa.duration("s")), 0.5),
        (pa.array(np.array([1.5, 0], "f2"), mask=np.array([False, True])), 1.5),
        (pa.array([7, None], pa.decimal256(50, 0)), 7),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrows_types_with_a_null(column, first):
    table = pa.table({"a": column})
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_equal(read(data)[0], [{0: first}, {0: np.nan}])


def test_float16_is_a_feature_and_a_label():
    frame = pd.DataFrame({"a": [0.5, 2] * 4, "y": [0, 1] * 4}).astype("f2")
    table = pa.table(frame)
    for data in (frame, table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert HIKClassifier().fit(data, label="y").score(data) == 1
    assert HIKClassifier().fit(frame[["a"]], frame["y"]).score(frame[["a"]], frame["y"]) == 1


def test_missing_tokens_hold_in_typed_tables_too(tmp_path):
    frame = pd.DataFrame({"x": [-999, 2], "c": ["NA", "-"]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    like = as_source(tmp_path / "a.csv", missing="-999,-").schema.columns
    (tmp_path / "b.csv").write_text("x,c\n-999.00,NA\n2,-\n")
    for data in (frame, tmp_path / "a.parquet", tmp_path / "b.csv"):
        for options in ({"like": like}, {"missing": "-999,-"}):
            np.testing.assert_equal(read(data, **options)[0], [{0: np.nan, 1: 1}, {0: 2}])
