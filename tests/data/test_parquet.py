"""Parquet files, folders of them, and tables in memory."""

import os
import pickle
import subprocess
import sys
from datetime import datetime, timedelta

import dask.dataframe as dd
import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamhik import HIKClassifier, StreamhikError, convert
from streamhik.data.sources import as_source
from tests.commands import invoke, summary
from tests.data.helpers import read, saved

SALES = pd.DataFrame(
    {"a": [1, 2, 3, 4], "shop": ["a/b", "a/b", "south", "south"], "label": [0, 0, 1, 1]}
)
ROWS = [{0: 1, 1: 1}, {0: 2, 1: 1}, {0: 3, 2: 1}, {0: 4, 2: 1}], [0, 0, 1, 1]


def features(data, **options):
    return as_source(data, **options).schema.columns.features


@pytest.fixture
def sales(tmp_path):
    folder = tmp_path / "run=1" / "sales"
    SALES.to_parquet(folder, partition_cols=["shop"])
    saved(folder / "_SUCCESS", b"")
    return folder


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "shop=*/*", "**"])
def test_partition_folders_are_columns(sales, pattern):
    assert features(sales / pattern) == ["a", "shop=a/b", "shop=south"]
    assert read(sales / pattern, nnz=2) == ROWS


def test_partitions_as_a_shell_lists_them_or_a_model_needs_them(sales):
    files = sorted(sales.glob("*/*"))
    assert read(files) == ROWS
    assert features(files[1]) == ["a"]
    source = as_source(sales)
    assert read(files[1], like=source.schema.columns)[0] == ROWS[0][2:]
    assert read(sales, label="shop")[1] == SALES["shop"].tolist()
    parts = pickle.loads(pickle.dumps(source.split(1)))
    assert [row for part in parts for row in read(part)[0]] == ROWS[0]


def test_partitions_on_s3(sales, s3):
    fs, folder = fsspec.url_to_fs(f"{s3}/sales")
    for path in sales.glob("*/*"):
        fs.pipe(f"{folder}/{path.relative_to(sales)}", path.read_bytes())
    assert read(f"{s3}/sales") == read(f"{s3}/sales/*/*.parquet") == ROWS
    fs.pipe(f"{folder}/_delta_log/0.json", b"{}")
    with pytest.raises(StreamhikError, match="Delta Lake"):
        read(f"{s3}/sales/*/*.parquet")


def test_partitions_of_csv_without_a_header_do_not_move_its_numbers(tmp_path):
    for shop in ("1", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / f"shop={shop}").mkdir()
        saved(tmp_path / f"shop={shop}" / "part-0.csv", b"5,0\n6,1\n")
    expected = [{0: 5, 1: 1}, {0: 6, 1: 1}, {0: 5, 1: np.nan}, {0: 6, 1: np.nan}], [0, 1, 0, 1]
    np.testing.assert_equal(read(tmp_path, label=-1), expected)
    like = as_source(tmp_path, label=-1).schema.columns
    np.testing.assert_equal(read(tmp_path, like=like), expected)


@pytest.mark.parametrize("pattern", ["", "*", "*.parquet"])
def test_a_folder_as_dask_writes_it(tmp_path, pattern):
    rows = dd.from_pandas(SALES, npartitions=2)
    rows.to_parquet(tmp_path, write_metadata_file=True, compute_kwargs={"scheduler": "sync"})
    assert read(tmp_path / pattern) == ROWS


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "shop=south"])
def test_a_delta_table_is_refused(sales, pattern):
    (sales / "_delta_log").mkdir()
    with pytest.raises(StreamhikError, match="sales is a Delta Lake table"):
        read(sales / pattern)


def test_names_that_differ_only_in_case_are_two_columns(tmp_path):
    columns = {"n": [7, 8, 9], "Label": [4, 5, 6], "label": [0, 1, 0]}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", row_group_size=2)
    expected = [{0: 7, 1: 4}, {0: 8, 1: 5}, {0: 9, 1: 6}], [0, 1, 0]
    assert read(path) == read(pa.table(columns), label="label") == expected
    assert features(path) == ["n", "Label"]
    assert [row for part in as_source(path).split(1) for row in read(part)[0]] == expected[0]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_are_days_wherever_they_come_from(tmp_path, unit):
    moments = [datetime(1970, 1, 3, 6), None]
    table = pa.table(
        {
            "span": pa.array([timedelta(hours=36), None], pa.duration(unit)),
            "plain": pa.array(moments, pa.timestamp(unit)),
            "zoned": pa.array(moments, pa.timestamp(unit, "Asia/Tokyo")),
        }
    )
    pq.write_table(table, path := tmp_path / "a.parquet")
    for data in (path, table, table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)):
        expected = [{0: 1.5, 1: 2.25, 2: 2.25}, dict.fromkeys(range(3), np.nan)]
        np.testing.assert_equal(read(data)[0], expected)


@pytest.mark.parametrize("notes", ["{", "[1]", '{"columns": 1}', '{"columns": [{}]}'])
def test_damaged_notes_of_pandas_are_refused(tmp_path, notes):
    pq.write_table(pa.table({"a": [1, 2]}, metadata={"pandas": notes}), tmp_path / "a.parquet")
    with pytest.raises(StreamhikError, match=r"a\.parquet: pandas' notes"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize("cells", [["a" * (5 << 20), "b"], [[1], [2]]], ids=["texts", "lists"])
def test_a_damaged_entry_in_the_footer_is_refused(tmp_path, cli, cells):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": ["u", "v"], "x": cells}), path)
    data = bytearray(path.read_bytes())
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # The column is now required, and its entry still counts nulls.
    data[data.index(b"\x02\x18\x01x", footer)] = 0
    path.write_bytes(data)
    done = cli("convert", path, tmp_path / "store")
    assert done.returncode == 1 and "a.parquet: " in done.stderr and "histogram" in done.stderr


def test_the_time_zone_of_the_machine_changes_nothing(tmp_path, cli):
    plain = pd.to_datetime(["1970-01-03 06:00"])
    zoned = plain.tz_localize("UTC")
    path = tmp_path / "a.parquet"
    pd.DataFrame({"plain": plain, "zoned": zoned, "word": zoned}).to_parquet(path)
    arguments = "convert", path, tmp_path / "far", "--categorical", "word", "--json"
    summary(cli(*arguments, env=os.environ | {"TZ": "Asia/Tokyo"}))
    assert read(tmp_path / "far")[0] == [{0: 2.25, 1: 2.25, 2: 1}]
    assert features(tmp_path / "far")[2] == "word=1970-01-03 06:00:00+00"


def test_an_arrow_table_keeps_its_names(tmp_path):
    table = pa.table({"a": [1.0, 2, 3, 4], "b": [9.0, 7, 2, 1]})
    model = HIKClassifier().fit(table, SALES["label"])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.predict(table).tolist() == [0, 0, 1, 1]
    SALES.to_parquet(tmp_path / "a.parquet")
    model = HIKClassifier().fit(tmp_path / "a.parquet")
    scores = model.decision_function(pa.table(SALES.iloc[:, ::-1]))
    np.testing.assert_array_equal(scores, model.decision_function(SALES))


def test_a_missing_column_is_refused_unless_it_is_ignored(tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    frames = {
        "whole": SALES,
        "renamed": SALES.rename(columns={"shop": "store"}),
        "empty": SALES.assign(shop=None),
    }
    for name, frame in frames.items():
        frame.to_parquet(tmp_path / name)
    convert(tmp_path / "renamed", tmp_path / "store")
    invoke("train", tmp_path / "whole", model)
    for name in ("renamed", "store"):
        with pytest.raises(StreamhikError, match=r"lacks 1 .*'shop'.*has 'store'.*--ignore"):
            invoke("predict", tmp_path / name, model, out)
    invoke("predict", tmp_path / "empty", model, out, "--scores")
    expected = out.read_text()
    for name in ("renamed", "store", "whole"):
        invoke("predict", tmp_path / name, model, out, "--scores", "--ignore", "shop")
        assert out.read_text() == expected
    with pytest.raises(StreamhikError, match="no column 'shpo'"):
        invoke("predict", tmp_path / "whole", model, out, "--ignore", "shpo")


def test_a_small_wide_file_asks_for_little_memory(tmp_path):
    pq.write_table(pa.table({f"c{n}": [n] for n in range(500)}), tmp_path / "a.parquet")
    assert as_source(tmp_path / "a.parquet").schema.reader_bytes < 200e6


def test_a_column_of_distinct_values_is_not_listed(tmp_path):
    ids = [f"u{n}" for n in range(1000)]
    pq.write_table(pa.table({"id": ids, "label": np.arange(len(ids)) % 2}), tmp_path / "a")
    with pytest.warns(UserWarning, match="most rows have a word of their own in 'id'"):
        columns = as_source(tmp_path / "a", training=True).schema.columns
    assert columns.values == {"id": ()}
    assert [*columns.hashed] == ["id"]


def test_a_file_that_is_cut_or_past_a_limit_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": [1, 2], "note": ["x", "x" * 32_000_001]}), path)
    with pytest.raises(StreamhikError, match="row 1: the cell in 'note' passes the limit"):
        read(path)
    assert read(path, ignore="note")[0] == [{0: 1}, {0: 2}]
    with pytest.raises(StreamhikError, match=r"cut: .*Parquet"):
        read(saved(tmp_path / "cut", path.read_bytes()[:-9]))
    monkeypatch.setattr("streamhik.data.tables.parquet.table.MAX_COLUMNS", 1)  # 40,001 take seconds
    with pytest.raises(StreamhikError, match="has 2 columns, and the limit is 1"):
        read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the size of a process's data")
def test_a_command_reserves_no_memory_for_arrow(tmp_path):
    SALES.to_parquet(path := tmp_path / "a.parquet")
    program = (
        "import atexit, psutil; from streamhik.cli.main import main;"
        "atexit.register(lambda: print(psutil.Process().memory_info().data)); main()"
    )
    words = [sys.executable, "-c", program, "convert", path, tmp_path / "store"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("ARROW")}
    assert int(subprocess.check_output(words, env=env).split()[-1]) < 1 << 30


def test_text_that_is_not_utf8_is_refused(tmp_path):
    pq.write_table(pa.table({"a": pa.array([b"caf\xe9"]).view(pa.string())}), tmp_path / "a")
    with pytest.raises(StreamhikError, match=r"a: .*UTF8"):
        read(tmp_path / "a")


@pytest.mark.parametrize("repeated", [False, True], ids=["large page", "small dictionary"])
def test_long_texts_after_short_ones_take_what_the_budget_counts(tmp_path, repeated):
    short = [f"please refund order {n}" for n in range(2048)]
    long = [f"{0 if repeated else n} " + "x" * 107_000 for n in range(600)]
    pq.write_table(pa.table({"t": short + long}), path := tmp_path / "a.parquet")
    source = as_source(path, like=as_source(pd.DataFrame({"t": short})).schema.columns)
    pool = pa.system_memory_pool()
    before = pool.bytes_allocated()
    taken = [pool.bytes_allocated() - before for _ in source.readers(1 << 20)]
    assert len(taken) > 20  # so that a block has a few MB of the 64
    assert max(taken) < source.schema.reader_bytes - 20e6  # which Arrow's library takes


def test_rows_are_found_from_any_start(tmp_path):
    table = pa.table({"x": np.arange(1000) + 0.5, "shop": ["a", "b", "c", "d"] * 250})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=300)
    source = as_source(path)
    for start in (0, 7, 290, 299, 300, 950, 5, 999, 600):
        block = next(source.readers(200, start)).read()
        rows = np.arange(start, start + block.rows)
        np.testing.assert_array_equal(block.data[::2], rows + 0.5)
        np.testing.assert_array_equal(block.indices[1::2], block.indices[1] - start % 4 + rows % 4)


@pytest.mark.parametrize(
    "values",
    [
        "0.1::FLOAT, 16777216",
        "12345678901.0::DOUBLE, 1e-5, 1e22, 2.5",
        "1.50::DECIMAL(9, 2), -3",
        "0.00000001::DECIMAL(12, 8), 0",
        "true, false",
        "DATE '2023-01-31'",
        "TIMESTAMP '2023-01-31 10:00:00', TIMESTAMP '2023-01-31 10:00:00.250'",
        "TIME '10:20:00', TIME '10:20:00.5'",
        "'\\xFF\\x00a'::BLOB",
        "uuid '00000000-0000-0000-0000-00000000002a'",
    ],
)
def test_typed_categories_are_spelled_as_earlier_models_know_them(tmp_path, values):
    """Those were read by DuckDB."""
    rows = duckdb.sql(f"SELECT unnest([{values}, NULL]) a")
    rows.to_parquet(path := str(tmp_path / "a.parquet"))
    texts = [text for (text,) in rows.select("a::VARCHAR").fetchall() if text]
    expected = sorted(f"a={text.removesuffix('.0')}" for text in texts)
    assert sorted(features(path, categorical="a")) == expected


def test_intervals_are_days(tmp_path):
    rows = duckdb.sql("SELECT unnest([INTERVAL '14 months 2 days 6 hours', NULL]) a")
    rows.to_parquet(path := str(tmp_path / "a.parquet"))
    for data in (path, rows):
        np.testing.assert_equal(read(data)[0], [{0: 365.25 + 60 + 2.25}, {0: np.nan}])
