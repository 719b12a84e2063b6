import pickle
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from distributed import Client

import streamhik
from streamhik import HIKClassifier, StreamhikError, convert, open_store, write_store
from streamhik.data.anndata.bands import Banded
from tests.commands import invoke
from tests.data.helpers import random_matrix, read, rows_of, saved

pytestmark = pytest.mark.filterwarnings("ignore")

X = sp.csr_matrix(random_matrix())
GENES = [f"gene{n}" for n in range(50)]


def cells(matrix=X):
    obs = pd.DataFrame(index=[f"cell{i}" for i in range(200)])
    obs["kind"] = pd.Categorical(["b", "a"] * 100)
    obs["name"] = [f"n{i}" for i in range(200)]
    obs["count"] = pd.array(range(200), "Int64")
    obs["gaps"] = pd.Categorical(["b", None, "a", "a"] * 50)
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=GENES), layers={"twice": 2 * matrix})


def written(adata, folder, form):
    if form == "h5ad":
        adata.write_h5ad(folder / "a.h5ad", compression="gzip")
        return folder / "a.h5ad"
    sharded = {"auto_shard_zarr_v3": True} if form == "sharded" else {}
    with anndata.settings.override(zarr_write_format=2 if form == "zarr2" else 3, **sharded):
        adata.write_zarr(folder / "a.zarr")
    return folder / "a.zarr"


@pytest.mark.parametrize("form", ["h5ad", "zarr2", "zarr3", "sharded"])
@pytest.mark.parametrize("matrix", [X, X.toarray().astype(float)], ids=["sparse", "dense"])
def test_as_anndata_writes_it(tmp_path, form, matrix):
    adata = cells(matrix)
    path = written(adata, tmp_path, form)
    for column in ("kind", "name", "count"):
        assert read(path, label=column, nnz=900) == (rows_of(X), adata.obs[column].tolist())
    store = pickle.loads(pickle.dumps(open_store(path, label="gaps", layer="twice")))
    copy = convert(path, tmp_path / "s", label="gaps", layer="twice")
    for each in (store, copy):
        assert (each.nnz, each.feature_names, read(each)[0]) == (X.nnz, GENES, rows_of(2 * X))
        assert each.labels.tolist() == ["b", None, "a", "a"] * 50
    copy.verify()
    assert anndata.read_zarr(tmp_path / "s").var_names.tolist() == GENES


@pytest.mark.parametrize("form", ["as it is", "zarr3", "memory", "backed"])
def test_pbmc68k(shared_data, tmp_path, form):
    data = path = shared_data / "cells/pbmc68k.h5ad"
    adata = anndata.read_h5ad(path)
    if form == "memory":
        data = adata
    elif form == "backed":
        data = anndata.read_h5ad(written(adata, tmp_path, "h5ad"), backed="r")
    elif form != "as it is":
        data = written(adata, tmp_path, form)
    labels = adata.obs["bulk_labels"].tolist()
    assert read(data, label="bulk_labels") == (rows_of(adata.X), labels)
    assert read(data, label="bulk_labels", layer="raw") == (rows_of(adata.raw.X), labels)


def test_categoricals_of_version_0_7(tmp_path):
    path = written(cells(), tmp_path, "h5ad")
    with h5py.File(path, "r+") as file:
        file.move("obs/kind/categories", "obs/__categories/kind")
        file.move("obs/kind/codes", "obs/codes")
        del file["obs/kind"]
        file.move("obs/codes", "obs/kind")
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    assert read(path, label="kind")[1] == ["b", "a"] * 100
    root = zarr.open_group(written(cells(), tmp_path, "zarr2"), use_consolidated=False)
    del root["obs/kind"]
    root["obs/__categories/kind"] = np.array(["a", "b"])
    root["obs/kind"] = np.array([1, 0] * 100, np.int8)
    root["obs/kind"].attrs["categories"] = "__categories/kind"
    assert read(tmp_path / "a.zarr", label="kind")[1] == ["b", "a"] * 100


def test_a_chunk_of_stored_zeros_is_no_damage(tmp_path):
    zeros = X.copy()
    zeros.data[:] = 0
    assert read(written(cells(zeros), tmp_path, "zarr3"))[0] == [{}] * 200


def test_each_chunk_is_decoded_once():
    array, reads = zarr.array(np.ones((3000, 300), np.float32), chunks=(1000, 100)), []

    class Counted:
        dtype, shape, chunks = array.dtype, array.shape, array.chunks

        def __getitem__(self, span):
            reads.append(span)
            return array[span]

    banded = Banded(Counted())
    assert sum(banded[start : start + 70].sum() for start in range(0, 3000, 70)) == 900_000
    assert reads == [slice(start, start + 1000) for start in range(0, 3000, 1000)]


def test_rows_without_a_label_are_left_out_and_counted(tmp_path):
    adata, weights = cells(), np.linspace(0.5, 2, 200)
    known = adata.obs["gaps"].notna().to_numpy()
    expected = HIKClassifier().fit(X[known], adata.obs["gaps"][known], weights[known])
    for data in (adata, written(adata, tmp_path, "h5ad")):
        with pytest.warns(UserWarning, match="50 of 200 rows have no label"):
            model = HIKClassifier().fit(data, sample_weight=weights, label="gaps")
        np.testing.assert_array_equal(model.decision_function(data), expected.decision_function(X))
        assert model.score(data) == expected.score(X[known], adata.obs["gaps"][known])


@pytest.mark.parametrize("form", ["h5ad", "zarr3"])
@pytest.mark.parametrize("matrix", [X, X.toarray()], ids=["sparse", "dense"])
@pytest.mark.parametrize("index", [True, False])
def test_read_lazy(tmp_path, form, matrix, index):
    adata = cells(matrix)
    adata.raw = cells(3 * matrix)
    path = written(adata, tmp_path, form)
    lazy = anndata.experimental.read_lazy(path, load_annotation_index=index)
    for column in ("kind", "name", "count"):
        assert read(lazy, label=column) == (rows_of(X), adata.obs[column].tolist())
    assert read(lazy[50:90], label="kind") == (rows_of(X[50:90]), ["b", "a"] * 20)
    assert read(lazy, layer="raw")[0] == rows_of(3 * X)
    copy = convert(lazy, tmp_path / "s", label="gaps", layer="twice")
    assert (copy.feature_names, read(copy)[0]) == (GENES, rows_of(2 * X))
    assert copy.labels.tolist() == ["b", None, "a", "a"] * 50


@pytest.mark.parametrize("lazy", [False, True], ids=["backed", "lazy"])
def test_an_open_file_with_a_client_open(dask_cluster, tmp_path, lazy):
    adata = cells()
    path = written(adata, tmp_path, "h5ad")
    opened = anndata.experimental.read_lazy(path) if lazy else anndata.read_h5ad(path, backed="r")
    expected = HIKClassifier().fit(adata, label="kind")
    reordered = HIKClassifier().fit(adata[:, ::-1].copy(), label="kind")
    with Client(dask_cluster.address):
        model = HIKClassifier().fit(opened, label="kind")
        scores = [each.decision_function(opened) for each in (model, reordered)]
        accuracy = model.score(opened)
        gram = streamhik.gram(opened).compute()
    np.testing.assert_array_equal(scores[0], expected.decision_function(adata))
    np.testing.assert_array_equal(scores[1], reordered.decision_function(adata))
    assert accuracy == expected.score(adata)
    np.testing.assert_allclose(gram, streamhik.gram(X).compute(), rtol=1e-5)


def test_predictions_carry_the_names_of_cells(tmp_path):
    path = written(cells(), tmp_path, "h5ad")
    invoke("train", path, tmp_path / "model", "--label", "kind")
    invoke("predict", path, tmp_path / "model", tmp_path / "out", "--row-names")
    lines = [line.split("\t") for line in (tmp_path / "out").read_text().splitlines()]
    assert [name for name, _ in lines] == [f"cell{i}" for i in range(200)]
    assert {label for _, label in lines} == {"a", "b"}


def test_what_cannot_be_read(tmp_path, monkeypatch):
    path = written(cells(), tmp_path, "zarr2")
    with pytest.raises(StreamhikError, match="no column 'typo'; it has 'kind'"):
        open_store(path, label="typo")
    with pytest.raises(StreamhikError, match=r"no layer 'typo'.*'X', 'twice'"):
        open_store(path, layer="typo")
    with pytest.raises(StreamhikError, match="not a streamhik store"):
        write_store(path, [X], overwrite=True)
    saved(path / "X/indices/0", b"cut")
    with pytest.raises(StreamhikError, match="damaged"):
        read(path)
    (path / "X/indices/0").unlink()
    with pytest.raises(StreamhikError, match="chunk of X/indices is missing"):
        read(path)
    path = written(cells(X.tocsc()), tmp_path, "h5ad")
    with pytest.raises(StreamhikError, match="tocsr"):
        open_store(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(StreamhikError, match=r'pip install "streamhik\[h5ad\]"'):
        open_store(path)
