"""`predict --reasons` for columns of several values a row."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.commands import invoke


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([["a", "b"], ["b"]] * 30), {"x=a", "x=a (absent)"}),
        (
            pa.array([{"a": 2, "b": 1}, {"b": 1}] * 30, pa.map_(pa.string(), pa.float64())),
            {"x=a=2", "x=a=0"},
        ),
    ],
    ids=["list", "map"],
)
def test_an_item_is_a_reason_of_its_own(tmp_path, cells, expected):
    data, model, output = (tmp_path / name for name in ("a.parquet", "model", "out.csv"))
    pq.write_table(pa.table({"x": cells, "y": [1, 0] * 30}), data)
    invoke("train", data, model, "--label", "y", "-c", 1)
    invoke("predict", data, model, output, "--reasons", 1)
    assert set(pd.read_csv(output).reason_1) == expected
