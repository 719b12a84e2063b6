import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from streamhik import StreamhikError
from streamhik.data.sources import as_source, is_stored
from tests.data.helpers import random_matrix, read, rows_of

FORMS = {
    "csr_array": lambda X: X,
    "csr_matrix": sp.csr_matrix,
    "csc": sp.csc_array,
    "coo": sp.coo_matrix,
    "float64": lambda X: X.astype(np.float64),
    "numpy": lambda X: X.toarray(),
    "fortran": lambda X: X.toarray(order="F"),
    "lists": lambda X: X.toarray().tolist(),
    "frame": lambda X: pd.DataFrame(X.toarray()),
    "dask": lambda X: da.from_array(X.toarray(), chunks=(37, 20)),
    "sparse dask": lambda X: da.from_array(X.toarray(), chunks=(37, 20)).map_blocks(sp.csr_matrix),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    X, y = random_matrix(), np.arange(200) % 3
    source = as_source(FORMS[form](X), y)
    assert read(source, nnz=100) == (rows_of(X), y.tolist())
    assert rows_of(source[30:120]) == rows_of(X[30:120])
    parts = [read(pickle.loads(pickle.dumps(part))) for part in source.split(500)]
    assert len(parts) > 1
    assert [row for rows, _ in parts for row in rows] == rows_of(X)
    assert [label for _, labels in parts for label in labels] == y.tolist()


def test_duplicates_are_summed_and_zeros_dropped_in_a_copy():
    X = sp.csr_array(([1.0, 2, 3, 0, 4, -4, 1e-60], [2, 0, 2, 1, 1, 1, 2], [0, 4, 7]), (2, 3))
    assert read(X)[0] == [{0: 2, 2: 4}, {}]
    assert X.indices.tolist() == [2, 0, 2, 1, 1, 1, 2]


@pytest.mark.parametrize("form", ["csr_array", "numpy", "dask"])
@pytest.mark.parametrize(("value", "cause"), [(np.inf, "inf"), (1e39, "float32")])
def test_bad_values_are_located(form, value, cause):
    X = np.ones((100, 30))
    X[77, 5] = value
    with pytest.raises(StreamhikError, match=f"{cause}.*row 77, column 5"):
        read(FORMS[form](sp.csr_array(X)), nnz=100)


@pytest.mark.parametrize(("array", "value"), [("indices", -1), ("indices", 50), ("indptr", 10**6)])
def test_broken_csr_is_refused(array, value):
    X = random_matrix()
    getattr(X, array)[3] = value
    with pytest.raises(StreamhikError, match="out of range"):
        read(X)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_whole_matrix_is_never_copied(form):
    X = form(np.ones((4000, 500)))
    tracemalloc.start()
    parts = as_source(X).split(100_000)
    total = sum(len(reader.read().data) for part in parts for reader in part.readers(10_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2_000_000 and peak < 1_000_000


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["b", "a", "b"], ["b", "a", "b"]),
        (pd.Series(["b", "a", "b"], dtype="category"), ["b", "a", "b"]),
        (np.array([[1], [2], [3]]), [1, 2, 3]),
        ([[2, 0], [], [1]], [[0, 2], [], [1]]),
        ([{"x"}, set(), {"y", "x"}], [["x"], [], ["x", "y"]]),
        (np.array([[1, 1], [0, 0], [0, 1]]), [[0, 1], [], [1]]),
        (sp.csr_array([[1, 1], [0, 0], [0, 1]]), [[0, 1], [], [1]]),
    ],
)
def test_labels(y, expected):
    assert read(np.eye(3), y, nnz=1)[1] == expected


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1, 2], "3 rows, but y has 2"),
        ([1, np.nan, 2], "NaN"),
        ([1, None, 2], "missing"),
        (["a", None, "b"], "missing"),
        (np.full((3, 2), 2), "only 0 and 1"),
        ([[0, 1, 0]] * 3, "indicator"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises(StreamhikError, match=cause):
        as_source(np.eye(3), y)


def test_paths_and_sources_are_stored_and_matrices_are_not(tmp_path):
    assert all(map(is_stored, ["a.svm", tmp_path, ["a.svm", "b.svm"], as_source(np.eye(3))]))
    assert not any(is_stored(form(random_matrix())) for form in FORMS.values())
