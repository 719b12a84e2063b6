"""JSON Lines give the rows that the same table gives as CSV or Parquet."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamhik.data.sources import as_source
from streamhik.runtime.errors import StreamhikError
from tests.commands import invoke

pytestmark = pytest.mark.usefixtures("in_folder")


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(rows=200):
    rng = np.random.default_rng(0)
    return [
        {
            "x": round(rng.normal(row % 2), 3),
            "user": {"town": "abc"[row % 3], "card": {"age": int(rng.integers(18, 80))}},
            "label": ["no", "yes"][row % 2],
        }
        for row in range(rows)
    ]


def write(path, rows, end="\n"):
    text = "".join((row if isinstance(row, str) else json.dumps(row)) + end for row in rows)
    data = text.encode(errors="surrogateescape")
    Path(path).write_bytes(gzip.compress(data) if path.endswith(".gz") else data)
    return path


def rows_of(*sources, nnz=1 << 12):
    blocks = [reader.read() for source in sources for reader in source.readers(nnz)]
    fields = ("indices", "data", "labels")
    return [np.concatenate([getattr(block, each) for block in blocks]) for each in fields]


def assert_like_csv(path, rows):
    pd.json_normalize(rows).to_csv("same.csv", index=False)
    found = as_source(path)
    expected = as_source("same.csv", like=found.schema.columns)
    assert found.schema.columns.kinds == as_source("same.csv").schema.columns.kinds
    np.testing.assert_equal(rows_of(found), rows_of(expected))


@pytest.mark.parametrize("path", ["a.jsonl", "a.ndjson", "a.jsonl.gz", "a.json", "part-0"])
def test_fields_are_columns(path):
    assert_like_csv(write(path, records()), records())


def test_a_mark_blank_lines_and_windows_line_ends():
    first, *others = records()
    write("a.jsonl", ["\ufeff" + json.dumps(first), *[""] * 500, *others, " "], "\r\n")
    assert_like_csv("a.jsonl", records())


@pytest.mark.parametrize(
    "change",
    [
        {"late": 2.5},
        {"user": {"late": "word"}},
        {"user": {"card": {"age": 30.5}}},
        {"user": {"card": {"age": "31"}}},
        {"user": {"town": 7}},
        {"x": None},
        {"x": float("nan")},
    ],
)
def test_keys_and_types_that_come_late(change):
    rows = records(1500)
    rows[-2] |= change
    assert_like_csv(write("a.jsonl", rows), rows)


@pytest.mark.parametrize("value", [3, "word", True])
def test_a_key_that_is_null_at_first(value):
    rows = [row | {"z": value if at > 1400 else None} for at, row in enumerate(records(1500))]
    assert_like_csv(write("a.jsonl", rows), rows)


def test_files_may_differ_in_their_keys():
    rows = records()
    rows[-1]["late"] = 1.5
    assert_like_csv([write("1.jsonl", rows[:100]), write("2.jsonl", rows[100:])], rows)


def test_parts_for_workers_and_runs_from_the_middle():
    source = as_source(write("a.jsonl", records()))
    whole = rows_of(source)
    parts = [pickle.loads(pickle.dumps(part)) for part in source.split(100)]
    assert len(parts) > 3
    np.testing.assert_equal(rows_of(*parts), whole)
    later = np.concatenate([each.read().labels for each in source.readers(99, source.size // 2)])
    assert source.seekable
    assert 95 <= len(later) <= 105
    np.testing.assert_equal(later, whole[2][-len(later) :])


@pytest.mark.parametrize(("first", "wide"), [(1, 2**53 + 1), (1, 2**64 + 1), (0.5, 2**53 + 1)])
def test_wide_whole_numbers_stay_exact(first, wide):
    rows = [row | {"id": first} for row in records(1500)]
    rows[-1]["id"] = wide
    invoke("train", write("a.jsonl", rows[:40]), "m", "--ignore", "id", "-c", 1)
    invoke("predict", write("b.jsonl", rows), "m", "out.csv", "--keep", "id,user.town")
    kept = pd.read_csv("out.csv", dtype=str)
    assert [*kept["id"][-2:]] == [str(first), str(wide)]
    assert [*kept["user.town"]] == [row["user"]["town"] for row in rows]


def test_wide_labels_stay_apart():
    rows = [row | {"label": 2**60 + at % 2} for at, row in enumerate(records())]
    assert {*rows_of(as_source(write("a.jsonl", rows)))[2].tolist()} == {2**60, 2**60 + 1}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": 1, "label": "ye', "not one whole JSON object"),
        ('{"x": 1} {"x": 2}', "not one whole JSON object"),
        ('{"x":\n1}', "not one whole JSON object"),
        ("[1, 2]", "no JSON object"),
        ("null", "no JSON object"),
        ('{"x": 1, "x": 2}', "key 'x' twice"),
        ('{"label": "caf\udce9"}', "not UTF-8"),
        ('{"x": [1, 2]}', "'x' holds a list, where it first held a single value"),
        ('{"user": 3}', "'user' holds a single value, where it first held an object"),
        ('{"x": "tall", "label": "no"}', "'tall' is not a number"),
        ('{"x": ' + "[" * 40 + "]" * 40 + "}", "limit of 32"),
        ('{"z": ' + "[" * 100_000 + "]" * 100_000 + "}", "limit of 32"),
        ('{"y": ' + '{"y":' * 100_000 + "1" + "}" * 100_001, "limit of 32"),
        (json.dumps(dict.fromkeys(map(str, range(40_001)), 1)), "limit of 40,000"),
    ],
    ids=lambda text: text[:20].encode(errors="replace").decode(),
)
def test_a_bad_line_is_named(line, cause):
    rows = [row | {"z": None} for row in records(1500)]
    write("a.jsonl", [*rows[:1400], "", line, *rows[1400:]])
    with pytest.raises(StreamhikError, match=rf"a\.jsonl, line 1402: .*{cause}"):
        rows_of(as_source("a.jsonl"))


def test_a_column_of_mixed_shapes_may_be_ignored():
    rows = [row | {"z": [1, [2], {"a": 3}][at % 3]} for at, row in enumerate(records())]
    found = as_source(write("a.jsonl", rows), ignore="z")
    np.testing.assert_equal(rows_of(found), rows_of(as_source(write("b.jsonl", records()))))


def test_flags_of_csv_are_refused():
    with pytest.raises(StreamhikError, match=r"decimal. is for CSV.* is JSON Lines"):
        as_source(write("a.jsonl", records()), decimal=",")


def test_lists_give_the_rows_of_parquet():
    rows = [
        {"items": [*"abcde"[at % 3 : at % 5]], "place": [at / 7, -1.5], "label": [*"xyz"[at % 3 :]]}
        for at in range(200)
    ]
    pd.DataFrame(rows).to_parquet("a.parquet")
    found = as_source(write("a.jsonl", rows))
    assert found.schema.multilabel
    np.testing.assert_equal(rows_of(found), rows_of(as_source("a.parquet")))


def test_dense_vectors_are_read_like_sparse_ones():
    def opened(path, vector):
        rows = [{"v": vector(at + 0.5), "label": at % 2} for at in range(50)]
        return as_source(write(path, rows))

    dense = opened("a.jsonl", lambda x: {"type": 1, "values": [0.0, x]})
    sparse = opened("b.jsonl", lambda x: {"type": 0, "size": 2, "indices": [1], "values": [x]})
    assert dense.schema.columns.kinds == {"v": "vector"}
    np.testing.assert_equal(rows_of(dense), rows_of(sparse))
