"""`predict` to a table: kept columns, reasons, and each format."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.data import blocks
from tests.commands import histograms, invoke, write_text


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    """A table, its file, and a model of it."""
    rng = np.random.default_rng(0)
    rows = 600
    frame = pd.DataFrame(
        {
            "id": [f"{n:05}" if n % 7 else "NA" for n in rng.permutation(rows)],
            "=age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(180, 900, rows) / 10),
            "shop": rng.choice(["north", 'so,"uth', "east"], rows),
            "day": (np.datetime64("2023-01-01") + rng.integers(0, 300, rows)).astype(str),
            "price": rng.random(rows).round(3),
        }
    )
    odds = (frame["=age"].fillna(90) - 50) / 20 + 3 * (
        (frame.shop == "north") ^ (frame.price > 0.5)
    )
    frame["label"] = np.where(odds + rng.logistic(size=rows) > 2, "=yes()", "no")
    folder = tmp_path_factory.mktemp("sales")
    frame.to_csv(folder / "a.csv", index=False)
    flags = "--ignore", "id", "--loss", "logistic", "--crosses", "shop*price"
    invoke("train", folder / "a.csv", folder / "model", *flags)
    return frame, folder / "a.csv", folder / "model"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_pandas_reads_a_table_that_has_the_kept_columns_as_they_were(sales, tmp_path, name):
    frame, data, model = sales
    for _ in range(2):  # the second replaces the first
        flags = "--keep", "id,price,shop", "--scores", "--probabilities"
        invoke("predict", data, model, tmp_path / name, *flags)
    if "parquet" in name:
        table = pd.read_parquet(tmp_path / name)
    else:
        read = pd.read_table if "tsv" in name else pd.read_csv
        assert len(read(tmp_path / name)) == len(frame)
        table = read(tmp_path / name, dtype={"id": str}, keep_default_na=False)
    own = ["prediction", "score", "probability_=yes()", "probability_no"]
    assert list(table) == ["id", "price", "shop", *own]
    assert table.id.tolist() == frame.id.tolist() and table.shop.tolist() == frame.shop.tolist()
    assert table.price.astype(float).tolist() == frame.price.tolist()
    loaded = streamhik.load(model)
    np.testing.assert_allclose(table.score, loaded.decision_function(data), rtol=1e-9)
    np.testing.assert_allclose(table[own[2:]], loaded.predict_proba(data), rtol=1e-9)
    shown = "=yes()" if "parquet" in name else "'=yes()"
    assert table.prediction.tolist() == np.where(table.score > 0, "no", shown).tolist()


def test_parquet_keeps_its_types_and_a_cluster_the_order(
    sales, dask_cluster, tmp_path, monkeypatch
):
    frame, _, model = sales
    frame = frame.assign(n=pd.array([None, *range(599)], "Int32"), x=np.float32(0.1))
    frame.to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(blocks, "TASK_NNZ", 2000)
    flags = "--keep", "n,x,id", "--reasons", 2
    invoke("predict", tmp_path / "a.parquet", model, tmp_path / "here.parquet", *flags)
    flags += "--scheduler", dask_cluster.address
    invoke("predict", tmp_path / "a.parquet", model, tmp_path / "there.parquet", *flags)
    here, there = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("here", "there"))
    pd.testing.assert_frame_equal(here, there)
    assert here.x.dtype == np.float32 and here.id.tolist() == frame.id.tolist()
    np.testing.assert_array_equal(here.n, np.append(np.nan, range(599)))


def test_reasons_are_the_largest_terms_with_the_rows_values(sales, tmp_path):
    frame, data, model = sales
    invoke("predict", data, model, tmp_path / "out.csv", "--reasons", 3, "--scores")
    table = pd.read_csv(tmp_path / "out.csv")
    loaded = streamhik.load(model)
    names, values, baselines = loaded.contributions(data)
    np.testing.assert_allclose(baselines + values.sum(axis=1), table.score, atol=1e-5)
    np.testing.assert_allclose(loaded.contributions(data, "=yes()").values, -values)
    alone = ["*" not in name for name in names]
    np.testing.assert_allclose(values[:, alone].mean(axis=0), 0, atol=1e-5)
    order = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :3]
    written = table[[f"contribution_{k}" for k in (1, 2, 3)]]
    np.testing.assert_allclose(written, np.take_along_axis(values, order, 1), atol=1e-5)
    for row, cells in frame.iterrows():
        day = pd.Timestamp(cells.day)
        texts = {
            "=age": "'=age is missing" if np.isnan(cells["=age"]) else f"'=age={cells['=age']:g}",
            "shop": f"shop={cells.shop}",
            "price": f"price={cells.price:g}",
            "price*shop": f"price={cells.price:g}, shop={cells.shop}",
            "day": f"day={cells.day}",
            "day (month)": f"day (month)={day.month}",
            "day (weekday)": f"day (weekday)={day.isoweekday()}",
        }
        assert [table[f"reason_{k}"][row] for k in (1, 2, 3)] == [
            texts[names[n]] for n in order[row]
        ]


def test_a_feature_that_a_row_lacks_can_be_its_reason(tmp_path):
    X, y = histograms(300, 3)
    data = write_text(tmp_path / "a.svm", X, y)
    model = HIKClassifier().fit(data)
    model.save(tmp_path / "model")
    invoke("predict", data, tmp_path / "model", tmp_path / "out.csv", "--reasons", 4, "--top", 2)
    table = pd.read_csv(tmp_path / "out.csv")
    names, values, baselines = model.contributions(data)
    np.testing.assert_allclose(
        baselines + values.sum(1), model.decision_function(data).max(1), 1e-5
    )
    order = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :4]
    ids = np.array(names)[order]
    found = np.take_along_axis(streamhik.convert(data, tmp_path / "store")[:].toarray(), ids, 1)
    expected = [
        [f"{i}={v:g}" for i, v in zip(*row, strict=True)] for row in zip(ids, found, strict=True)
    ]
    assert table.filter(like="reason").to_numpy().tolist() == expected and (found == 0).any()


def test_cells_are_copied_with_their_predictions(tmp_path):
    X, y = histograms(90, 3)
    obs = pd.DataFrame({"label": np.array(["B", "T/NK", "mono"])[y]}, [f"c{n}" for n in range(90)])
    anndata.AnnData(scipy.sparse.csr_matrix(X, dtype=np.float32), obs).write(tmp_path / "a.h5ad")
    invoke("train", tmp_path / "a.h5ad", tmp_path / "model")
    invoke("predict", tmp_path / "a.h5ad", tmp_path / "model", tmp_path / "b.h5ad", "--scores")
    cells = anndata.read_h5ad(tmp_path / "b.h5ad")
    assert list(cells.obs) == ["label", "prediction", "score_B", "score_T_NK", "score_mono"]
    expected = streamhik.load(tmp_path / "model").predict(tmp_path / "a.h5ad")
    assert cells.obs.prediction.tolist() == expected.tolist() and (cells.X != X).sum() == 0


def test_cells_keep_their_own_columns_and_each_class_gets_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = histograms(90, 3)
    obs = pd.DataFrame(
        {"label": np.array(["NK/T", "NK_T", "B"])[y], "odd": y % 2, "score": np.arange(90)},
        pd.Index([f"c{n}" for n in range(90)], name="prediction"),
    )
    anndata.AnnData(scipy.sparse.csr_matrix(X, dtype=np.float32), obs).write("a.h5ad")
    invoke("train", "a.h5ad", "types")
    invoke("train", "a.h5ad", "odd", "--label", "odd")
    for data, model, output, keys in [
        ("a.h5ad", "types", "b.h5ad", ["score_B", "score_NK_T-1", "score_NK_T"]),
        ("a.h5ad", "odd", "b.h5ad", "score-1"),
        ("b.h5ad", "types", "c.h5ad", ["score_B", "score_NK_T-1", "score_NK_T"]),
    ]:
        with pytest.warns(UserWarning, match="is written as"):
            invoke("predict", data, model, output, "--scores")
        written, loaded = anndata.read_h5ad(output).obs, streamhik.load(model)
        pd.testing.assert_frame_equal(written[[*obs]], anndata.read_h5ad("a.h5ad").obs)
        np.testing.assert_allclose(written[keys], loaded.decision_function("a.h5ad"), rtol=1e-6)
        assert written["prediction-1"].tolist() == loaded.predict("a.h5ad").tolist()


def test_what_cannot_be_written_is_refused_and_nothing_is_lost(sales, tmp_path):
    frame, data, model = sales
    frame.assign(prediction=1).to_csv(tmp_path / "mine.csv")
    frame.to_parquet(tmp_path / "mine.parquet")
    for name, flags, cause in [
        ("mine.csv", [], "is kept"),
        ("mine.parquet", [], "is kept"),
        ("out.xlsx", [], "cannot be written in that format"),
        ("out.h5ad", [], "must be one .h5ad file"),
        ("out.csv", ["--keep", "code"], "has no column 'code'"),
        ("out.txt", ["--reasons", 1], "needs an OUTPUT named"),
    ]:
        with pytest.raises(StreamhikError, match=cause):
            invoke("predict", data, model, tmp_path / name, *flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.csv", "mine.parquet"]
