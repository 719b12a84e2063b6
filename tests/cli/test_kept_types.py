"""`predict --keep` copies Parquet's columns exactly, whatever their types."""

import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamhik import StreamhikError
from streamhik.data import blocks
from tests.commands import invoke

ROWS = 600


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a model of `x`, and a file of many types in uneven groups of rows."""
    folder = tmp_path_factory.mktemp("kept")
    numbers = [None, *range(-1, ROWS - 2)]

    def column(make, kind=None):
        return pa.array([None if n is None else make(n) for n in numbers], kind)

    table = pa.table(
        {
            "x": np.arange(ROWS) % 10 / 10,
            "wide": column(lambda n: Decimal(10**45 + n), pa.decimal256(50, 0)),
            "price": column(lambda n: Decimal(n) / 100, pa.decimal128(20, 2)),
            "wait": column(lambda n: n * 3_600_500_000_001, pa.duration("ns")),
            "pause": column(int, pa.duration("s")),
            "at": column(lambda n: 10**18 + n, pa.timestamp("ns", "Asia/Tokyo")),
            "clock": column(lambda n: n + 1, pa.time64("ns")),
            "count": column(lambda n: 2**63 + n, pa.uint64()),
            "half": pa.array(np.arange(ROWS, dtype=np.float16)),
            "key": column(lambda n: uuid.UUID(int=n + 200).bytes, pa.uuid()),
            "a.b": column(lambda n: "SML"[n % 3]).dictionary_encode(),
            "a": column(lambda n: {"b": n, "c": [n, None]}),
            "nothing": pa.nulls(ROWS),
        }
    )
    months = pa.Table.from_pandas(pd.DataFrame({"m": pd.period_range("2020", None, ROWS, "M")}))
    table = table.append_column("month", months["m"])
    pq.write_table(table, folder / "a.parquet", row_group_size=170)
    pd.DataFrame({"x": table["x"], "label": np.arange(ROWS) % 10 > 4}).to_csv(
        folder / "train.csv", index=False
    )
    invoke("train", folder / "train.csv", folder / "model")
    return folder


def kept(folder, output, names, *flags, data="a.parquet"):
    invoke("predict", folder / data, folder / "model", output, "--keep", ",".join(names), *flags)
    return output


@pytest.mark.parametrize("on_workers", [False, True])
def test_parquet_has_every_type_and_value(folder, tmp_path, monkeypatch, request, on_workers):
    monkeypatch.setattr(blocks, "TASK_NNZ", 130)
    flags = ["--scheduler", request.getfixturevalue("dask_cluster").address] if on_workers else []
    table = pq.read_table(folder / "a.parquet")
    names = table.column_names[::-1]
    written = pq.read_table(kept(folder, tmp_path / "out.parquet", names, *flags))
    assert written.schema.types[:-1] == table.schema.types[::-1]
    assert [name for name in names if written[name].to_pylist() != table[name].to_pylist()] == []


def test_text_has_the_same_values(folder, tmp_path):
    table = pq.read_table(folder / "a.parquet")
    readers = {
        "wide": Decimal,
        "price": Decimal,
        "wait": pd.Timedelta,
        "pause": pd.Timedelta,
        "at": pd.Timestamp,
        "count": int,
        "key": uuid.UUID,
        "a.b": str,
    }
    written = pd.read_csv(kept(folder, tmp_path / "out.csv", readers), dtype=str)
    for name, read in readers.items():
        assert pd.isna(written[name][0])
        assert [*map(read, written[name][1:])] == table[name].to_pylist()[1:], name
    assert written["at"][1].endswith("+0900")
    with pytest.raises(StreamhikError, match=r"'month' needs an OUTPUT named \.parquet"):
        kept(folder, tmp_path / "out.csv", ["month"])


def test_the_types_of_other_writers(folder, tmp_path):
    key, last = uuid.UUID(int=2**127 + 5), np.array(["9999-12-31"], "M8[us]")
    columns = f"0.5::DOUBLE x, '{key}'::UUID \"key\", '[1]'::JSON doc, INTERVAL 1 MONTH term"
    duckdb.sql(f"SELECT {columns}").to_parquet(str(folder / "duck.parquet"))
    output = kept(folder, tmp_path / "out.csv", ["key", "doc"], data="duck.parquet")
    assert pd.read_csv(output).iloc[0, :2].tolist() == [str(key), "[1]"]
    with pytest.raises(StreamhikError, match="has intervals in 'term'"):
        kept(folder, tmp_path / "out.parquet", ["term"], data="duck.parquet")

    (folder / "spark/x=0.5").mkdir(parents=True)  # so that the file gives only kept columns
    pq.write_table(pa.table({"end": last}), folder / "spark/x=0.5/part-0.parquet", flavor="spark")
    output = kept(folder, tmp_path / "out.parquet", ["end"], data="spark")
    assert pq.read_table(output)["end"].to_numpy() == last
