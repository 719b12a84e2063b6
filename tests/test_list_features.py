"""Lists, arrays, vectors and maps as features, against the same rows written plainly."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

import streamhik
from streamhik import HIKClassifier, StreamhikError

ROWS = 240
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def vector(ids, values, size):
    return {"type": 0, "size": size, "indices": list(ids), "values": list(values)}


def written(path, **columns):
    parquet.write_table(pa.table(columns), path, row_group_size=100)
    return str(path)


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.3, (ROWS, 80)).astype(float)
    return sparse.csr_matrix(X), (X[:, :20].sum(1) > X[:, 20:40].sum(1)).astype(int)


@pytest.fixture(scope="module")
def tags():
    rng = np.random.default_rng(1)
    rows = [[f"t{n}" for n in rng.choice(12, rng.integers(5), replace=False)] for _ in range(ROWS)]
    return rows, np.array(["t3" in row for row in rows], int)


def test_a_lone_vector_gives_the_model_of_the_matrix(counts, tmp_path):
    X, y = counts
    cells = [vector(row.indices[::-1], row.data[::-1], 80) for row in X]
    cells[5] = {"type": 1, "size": None, "indices": None, "values": X[5].toarray()[0]}
    path = written(tmp_path / "v.parquet", features=pa.array(cells, VECTOR), label=y)
    plain = HIKClassifier().fit(X, y)
    expected = plain.decision_function(X)
    model = HIKClassifier().fit(path)
    np.testing.assert_allclose(model.decision_function(path), expected, atol=1e-4)
    np.testing.assert_allclose(plain.decision_function(path), expected, atol=1e-6)
    frame = pd.read_parquet(path)[["features"]]
    from_frame = HIKClassifier().fit(frame, y).decision_function(frame)
    np.testing.assert_allclose(from_frame, expected, atol=1e-4)
    streamhik.convert(path, tmp_path / "store")
    stored = HIKClassifier().fit(tmp_path / "store").decision_function(path)
    np.testing.assert_allclose(stored, expected, atol=1e-4)


def test_a_map_gives_the_model_of_the_matrix(counts, tmp_path):
    X, y = counts
    cells = [{f"w{n}": v for n, v in zip(row.indices, row.data, strict=True)} for row in X]
    maps = pa.array(cells, pa.map_(pa.string(), pa.float64()))
    path = written(tmp_path / "m.parquet", words=maps, label=y)
    expected = HIKClassifier().fit(X, y).decision_function(X)
    model = HIKClassifier().fit(path)
    for rows in (path, pd.DataFrame({"words": cells}), pd.read_parquet(path)):
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-3)


def test_a_huge_vector_beside_a_column(counts, tmp_path):
    X, y = counts
    cells = [vector(row.indices * 10**7, row.data, 2**31 - 1) for row in X]
    path = written(
        tmp_path / "v.parquet", v=pa.array(cells, VECTOR), shop=["a", "b"] * 120, label=y
    )
    model = HIKClassifier(C=10).fit(path)
    assert model.score(path) > 0.9
    assert {f"v[{n * 10**7}]" for n in X[0].indices} & model.explain(path, 0).keys()


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (vector([4], [1], 4), "id 4, which is outside its size of 4"),
        (vector([-1], [1], 4), "id -1"),
        (vector([1, 1], [1, 2], 4), "an id twice"),
        (vector([1, 2], [1], 4), "not one id a value"),
        (vector([1], [1], 5), "size 5"),
        (vector([1], [np.nan], 4), "NaN"),
    ],
)
def test_a_bad_vector_is_named_by_its_row(cell, cause, tmp_path):
    cells = pa.array([vector([0], [1], 4), None, cell], VECTOR)
    with pytest.raises(StreamhikError, match=f"row 2: .*{cause}"):
        HIKClassifier().fit(written(tmp_path / "v.parquet", v=cells, label=[0, 1, 0]))


@pytest.mark.parametrize("spell", ["|".join, "; ".join, ",".join, repr, lambda row: row * 2, set])
def test_items_are_flags_however_they_are_written(spell, tags, tmp_path):
    rows, y = tags
    path = written(tmp_path / "t.parquet", tags=rows, label=y)
    expected = HIKClassifier(C=1).fit(path)
    assert expected.score(path) == 1
    frame = pd.DataFrame({"tags": map(spell, rows)})
    model = HIKClassifier(C=1).fit(frame, y)
    scores = expected.decision_function(path)
    np.testing.assert_allclose(model.decision_function(path), scores, atol=1e-5)
    np.testing.assert_allclose(expected.decision_function(frame), scores, atol=1e-6)


def test_a_model_remembers_its_separator_and_names_its_items(tags, tmp_path):
    rows, y = tags
    path = tmp_path / "t.csv"
    pd.DataFrame({"tags": map("/".join, rows), "label": y}).to_csv(path, index=False)
    HIKClassifier().fit(path, list="tags", separator="/").save(tmp_path / "m")
    model = streamhik.load(tmp_path / "m")
    assert model.score(path) == 1
    assert "tags=t3" in str(model.explain(path, int(y.argmax())))
    assert "t3" in str(model.plot_curves(["tags"]).axes[0].get_yticklabels())
    assert model.partial_fit(path).score(path) == 1
    with pytest.raises(StreamhikError, match=r"cannot be exported: 'tags' \(list\)"):
        model.export(tmp_path / "m.sql")
    with pytest.raises(StreamhikError, match="is for the columns of"):
        HIKClassifier().fit(path, separator="/")


def test_an_array_is_a_column_for_each_place(tmp_path):
    X = np.random.default_rng(2).normal(size=(ROWS, 3)).round(3)
    y = (X[:, 1] > 0).astype(int)
    X[7] = np.nan
    cells = [None if n == 7 else row for n, row in enumerate(X.tolist())]
    plain = pd.DataFrame(X, columns=[*"abc"])
    expected = HIKClassifier(C=1).fit(plain, y).decision_function(plain)
    pd.DataFrame({"e": cells, "label": y}).to_csv(tmp_path / "e.csv", index=False)
    for path in (written(tmp_path / "e.parquet", e=cells, label=y), tmp_path / "e.csv"):
        model = HIKClassifier(C=1).fit(path)
        np.testing.assert_allclose(model.decision_function(path), expected, atol=1e-5)
    assert "e[1]" in str(model.explain(path, 0))
    with pytest.raises(StreamhikError, match=r"row 1: .*size 2"):
        model.predict(pd.DataFrame({"e": [[1.0, 2, 3], [1.0, 2]]}))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (lambda: [[["a"]], [["b"]]], "plain values"),
        (lambda: [{"a": 1}, {"a": 2}], "plain values"),
        (lambda: [np.zeros(2**20 + 1, np.int8)] * 2, "limit of 1,048,576 items"),
    ],
)
def test_deep_and_long_cells_are_refused(cells, cause, tmp_path):
    with pytest.raises(StreamhikError, match=cause):
        HIKClassifier().fit(written(tmp_path / "t.parquet", x=cells(), label=[0, 1]))


def test_a_quoted_item_keeps_its_comma_and_its_escapes():
    rows = [["a, b", "é"], ["c"], ["é", "c"], ["a, b"]] * 10
    y = [1, 0, 0, 1] * 10
    model = HIKClassifier().fit(pd.DataFrame({"x": map(json.dumps, rows)}), y, list="x")
    assert model.top_features(3).keys() == {"x=a, b", "x=é", "x=c"}


@pytest.mark.parametrize(
    "spell",
    [lambda n: f"Town {n % 9}, {'ABC'[n // 9 % 3]}", lambda n: f"[{n % 4}, {n % 4 + 1}]"],
)
def test_places_and_intervals_stay_categories(spell):
    frame = pd.DataFrame({"x": map(spell, range(ROWS))})
    model = HIKClassifier().fit(frame, np.arange(ROWS) % 2)
    assert f"x={spell(0)}" in model.explain(frame, 0)
