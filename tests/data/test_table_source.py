"""A table is read in pieces, from any place and on any thread."""

import sqlite3

import numpy as np
import pandas as pd
import pytest

from streamhik import HIKRegressor, StreamhikError
from streamhik.data.blocks import Block
from streamhik.data.sources import as_source


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_from_the_middle_are_those_that_a_whole_read_has_there(tmp_path, suffix):
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=3000) * rng.random(3000).round(3)
    frame = pd.DataFrame({"label": np.arange(3000), "c": rng.choice(["a", "b", ""], 3000), "x": x})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"rows.{suffix}", index=False)
    source = as_source(path)
    assert source.seekable == (suffix == "csv")  # a fit copies Parquet, which seeks only forwards
    readers = list(source.readers(2000, source.size // 2))
    block = Block.joined([reader.read() for reader in readers[::-1]][::-1])
    assert len(readers) > 2
    assert 1400 < block.rows < 1600
    dense = np.zeros((block.rows, 3), np.float32)
    dense[np.repeat(np.arange(block.rows), np.diff(block.indptr)), block.indices] = block.data
    rest = frame[-block.rows :]
    assert block.labels.tolist() == rest.label.tolist()
    assert (dense == np.column_stack([rest.c == "a", rest.c == "b", rest.x]).astype("f4")).all()


def large_table(path, values):
    """It has too many cells for training to list all its categories."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice([*"ab"], (len(values), 30))).add_prefix("c").assign(c=values)
    frame.assign(label=frame.c.str.len()).to_csv(path, index=False)
    return frame


def test_rare_late_categories_are_exported(tmp_path):
    rare = [f"only in row {n}" + ", at length" * (n % 6) for n in range(12_000, 24_000, 200)]
    values = np.resize(np.array(["x", "yy"], object), 24_000)
    values[12_000::200] = rare
    rows = large_table(tmp_path / "rows.csv", values)[:120].copy()
    rows["c"] = [*rare, *["new"] * 60]
    model = HIKRegressor(C=1, tol=0.1).fit(tmp_path / "rows.csv")
    model.export(tmp_path / "model.sql")
    rows.to_sql("input", database := sqlite3.connect(":memory:"), index=False)
    found = pd.read_sql((tmp_path / "model.sql").read_text(), database).prediction
    database.close()
    with pytest.warns(UserWarning, match="new to the model"):
        assert found.to_numpy() == pytest.approx(model.predict(rows), abs=1e-4)
    assert np.corrcoef(found[:60], [*map(len, rare)])[0, 1] > 0.99


@pytest.mark.filterwarnings("ignore:.*a word of their own")
def test_values_that_never_repeat_are_not_named(tmp_path):
    large_table(tmp_path / "rows.csv", [f"person{n}@example.org" for n in range(9000)])
    model = HIKRegressor(C=1, tol=0.1).fit(tmp_path / "rows.csv")
    with pytest.raises(StreamhikError, match="only by their hashes"):
        model.export(tmp_path / "model.sql")
