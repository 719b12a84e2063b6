"""Large whole numbers and missing numbers, on their way through blocks."""

import json

import anndata
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from streamhik import HIKRegressor, StreamhikError, convert, export, write_store
from streamhik.data.blocks import Block, exact_values
from streamhik.data.sources import as_source
from streamhik.data.store import layout
from streamhik.models.scoring import few_rows
from tests.data.helpers import contents, read, saved

TENTH = float(np.float32(0.1))
X = np.array([[0.1, 0], [np.nan, 2], [0.1, 20240315], [-20240317, np.nan]])
KEPT = np.where(X == 0.1, TENTH, X)


def on_disk(X, path):
    anndata.AnnData(sp.csr_matrix(X)).write_h5ad(path / "a.h5ad")
    return path / "a.h5ad"


FORMS = {
    "numpy": lambda X, _: X,
    "scipy": lambda X, _: sp.csc_array(X),
    "dask": lambda X, _: da.from_array(X, chunks=1),
    "anndata": lambda X, _: anndata.AnnData(X),
    "h5ad": on_disk,
}


def dense(data, nnz=1 << 20, **selected):
    block = Block.joined([each.read() for each in as_source(data, **selected).readers(nnz)])
    return sp.csr_array((block.data, block.indices, block.indptr)).toarray()


def version_of(path):
    return json.loads((path / "zarr.json").read_text())["attributes"]["streamhik"]["version"]


def test_only_large_values_are_kept_from_float32():
    given = np.array([0.1, 20240315, -20240317, 1.7e9 + 0.25, 2.0**53 + 2, np.nan, 1e300])
    expected = [np.float32(0.1), 20240315, -20240317, 1.7e9 + 0.25, 2.0**53, np.nan, np.inf]
    np.testing.assert_array_equal(exact_values(given), np.array(expected, float))
    for value, kept in zip(given, expected, strict=True):
        np.testing.assert_array_equal(exact_values(np.array([value])), [kept])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64, float, np.longdouble])
def test_values_widen_only_if_they_must(dtype):
    assert exact_values(np.array([[3, 20240316]], dtype)).dtype == np.float32
    wide = exact_values(np.array([[3, 20240315]], dtype))
    assert wide.dtype == np.float64
    assert wide.tolist() == [[3, 20240315]]


@pytest.mark.parametrize("form", FORMS)
def test_matrices_keep_gaps_and_large_values(form, tmp_path):
    data = FORMS[form](X, tmp_path)
    for nnz in (1, 100):
        np.testing.assert_array_equal(dense(data, nnz), KEPT)


@pytest.mark.parametrize("form", FORMS)
def test_infinity_is_clipped_only_in_prediction(form, tmp_path):
    data = FORMS[form](np.array([[1, np.nan], [-np.inf, 1e39]]), tmp_path)
    largest = np.finfo(np.float32).max
    np.testing.assert_array_equal(dense(data, predicting=True), [[1, np.nan], [-largest, largest]])
    with pytest.raises(StreamhikError, match=r"infinity.*row 1, column 0"):
        dense(data)


def test_infinity_is_predicted_as_the_outermost_value():
    x = np.linspace(-1, 1, 60)[:, None]
    model = HIKRegressor(C=1).fit(x, x[:, 0])
    np.testing.assert_array_equal(model.predict([[np.inf], [-np.inf]]), model.predict([[9], [-9]]))
    with pytest.raises(StreamhikError, match="infinity"):
        model.fit(np.where(x == 1, np.inf, x), x[:, 0])


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_single_row_has_the_values_that_it_has_among_many(form):
    model = HIKRegressor(C=1).fit(np.eye(2), [0, 1])._model
    model.tables.hold()
    for row, kept in zip(X, KEPT, strict=True):
        np.testing.assert_array_equal(few_rows(form([row]), model).data, kept[kept != 0])


def test_single_rows_are_predicted_as_all_are():
    rows = np.tile(X, (20, 1))
    model = HIKRegressor(C=10).fit(rows, np.tile([0, 1, 2, 3], 20))
    bulk = model.predict(sp.csc_array(X))
    np.testing.assert_allclose(bulk, [0, 1, 2, 3], atol=0.1)
    np.testing.assert_array_equal([model.predict(row[None])[0] for row in X], bulk)


@pytest.mark.parametrize(("rows", "version"), [([0], 1), ([0, 1], 3), ([0, 2], 3), ([0, 1, 3], 3)])
def test_a_store_keeps_them_in_the_oldest_version_that_can(tmp_path, monkeypatch, rows, version):
    monkeypatch.setattr(layout, "ENTRY_CHUNK", 1)  # so that written chunks must widen
    store = write_store(tmp_path / "s", [X[[row]] for row in rows])
    store.verify()
    assert version_of(tmp_path / "s") == version
    assert store[0].dtype == np.float32
    np.testing.assert_array_equal(store[:].toarray(), KEPT[rows])


@pytest.mark.parametrize("form", ["%d", "%.1f", "%.18e", "%.120f"])
@pytest.mark.parametrize("nnz", [1, 1 << 20])
def test_text_keeps_large_values(tmp_path, form, nnz):
    numbers = [*range(20240001, 20240301), -(2**24 + 1), 1700000001, 2**53 - 1, 2**24 - 1]
    lines = [f"1 1:{form % number} 3:0.1 2:1e-50 0:1e20\n" for number in numbers]
    rows, _ = read(saved(tmp_path / "a", "".join(lines).encode()), nnz=nnz)
    assert rows == [{0: float(np.float32(1e20)), 1: number, 3: TENTH} for number in numbers]


def test_large_values_are_exported_exactly(tmp_path):
    text = b"1 1:0.1 2:20240315 3:1e+20\n2 1:123456792 2:-1700000000.25 3:1e-05\n"
    export(convert(saved(tmp_path / "a", text), tmp_path / "s"), tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == text
    convert(tmp_path / "s", tmp_path / "again")
    assert contents(tmp_path / "s") == contents(tmp_path / "again")


def test_text_has_no_gaps(tmp_path):
    with pytest.raises(StreamhikError, match=r"line 2.*'nan'"):
        read(saved(tmp_path / "a", b"1 1:20240315\n1 1:nan\n"))
    with pytest.raises(StreamhikError, match=r"missing values .* feature 0"):
        export(write_store(tmp_path / "s", [(X, [0, 1, 0, 1])]), tmp_path / "b")
    assert not (tmp_path / "b").exists()
