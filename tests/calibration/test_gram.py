import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streamhik
from streamhik import StreamhikError, gram
from tests.calibration.reference import KERNELS, rows, write_text


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("density", "signed"), [(1, False), (0.1, False), (1, True), (0.1, True)])
def test_kernels_equal_brute_force(kernel, density, signed):
    X, Y = rows(71, 13, density, signed), rows(301, 13, density, signed, seed=1)
    K = gram(sp.csr_array(X), Y, kernel).compute()
    assert K.dtype == np.float32
    assert_allclose(K, KERNELS[kernel](X, Y), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("kernel", ["hik", "chi2", "linear", "l2", "exp_chi2"])
def test_bits_depend_on_neither_chunks_nor_format(kernel):
    X = np.vstack([rows(40, 21, 1), rows(40, 21, 0.05, signed=True)])  # both routines get blocks
    K = gram(X, kernel=kernel).compute()
    assert_array_equal(K, K.T)
    assert_array_equal(gram(sp.coo_matrix(X), kernel=kernel, chunks=(40, 13)).compute(), K)


def test_disjoint_rows_share_exactly_nothing_and_equal_rows_are_at_zero():
    X = rows(50, 30, 0.05) * 1e3
    assert_array_equal(gram(X).compute() == 0, (X @ X.T) == 0)
    for distance in ("l1", "l2", "chi2_distance"):
        assert not gram(X, X.copy(), distance).compute().diagonal().any()


def test_memory_does_not_follow_the_largest_id():
    X = sp.csr_array(([1.0, 2, 3], [5, 2**40, 2**40], [0, 2, 3]), shape=(2, 2**40 + 1))
    assert gram(X).compute().tolist() == [[3, 2], [2, 3]]


def test_parameters_as_keywords_or_after_colons():
    X = rows(9, 4)
    expected = (0.5 * X @ X.T + 2) ** 3
    assert_allclose(gram(X, kernel="polynomial", degree=3, gamma=0.5, coef0=2), expected, 1e-6)
    assert_allclose(gram(X, kernel="poly:degree=3:gamma=0.5:coef0=2"), expected, 1e-6)
    assert_allclose(gram(X, kernel="rbf", gamma=2), np.exp(-2 * KERNELS["sqeuclidean"](X, X)), 1e-6)


def test_mean_distance_of_many_rows_is_sampled_closely():
    X = rows(5000, 3)
    K = gram(X[:5], X, "rbf").compute()
    mean = 2 * X.var(axis=0).sum()
    assert_allclose(K, np.exp(-KERNELS["sqeuclidean"](X[:5], X) / mean), atol=1e-3)


def test_nothing_is_computed_until_asked_and_then_only_what_is_needed():
    calls = []

    def kernel(A, B):
        calls.append(A.shape)
        return A @ B.T

    X = rows(40, 3)
    K = gram(X, kernel=kernel, chunks=10)
    assert not calls
    assert_allclose(K[:5, 12:15], X[:5] @ X[12:15].T, 1e-6)
    assert calls == [(10, 3)]


def test_every_kind_of_input(tmp_path):
    X = rows(30, 7, 0.6).astype(np.float32)
    text = write_text(tmp_path / "x.svm", X, np.zeros(30))
    store = streamhik.convert(text, tmp_path / "x.zarr")
    np.save(tmp_path / "x.npy", X)
    array = zarr.create_array(tmp_path / "dense.zarr", data=X)
    paths = [text, tmp_path / "x.zarr", tmp_path / "x.npy", tmp_path / "dense.zarr"]
    for data in [store, array, X.tolist(), da.from_array(X, chunks=(8, 3)), *paths]:
        assert_array_equal(gram(data, chunks=16), gram(X))


def test_stores_of_different_widths_share_their_ids(tmp_path):
    (tmp_path / "a.svm").write_text("0 1:2 2:1\n")
    (tmp_path / "b.svm").write_text("0 1:1 2:5 3:7\n")
    assert gram(tmp_path / "a.svm", tmp_path / "b.svm").compute().tolist() == [[2]]
    assert gram(tmp_path / "b.svm", tmp_path / "a.svm", "l1").compute().tolist() == [[12]]


def test_precomputed_forms(tmp_path):
    K = rows(6, 6).astype(np.float32)
    stored = zarr.create_array(tmp_path / "k.zarr", data=K, chunks=(4, 4))
    for form in (K, stored, tmp_path / "k.zarr", da.from_array(K, chunks=4), sp.csr_array(K)):
        assert_array_equal(gram(form, kernel="precomputed"), K)
    assert_allclose(gram(K[:2], K, "exp_precomputed"), np.exp(-K[:2] / K.mean()), 1e-6)


def test_libsvm_precomputed_text_follows_the_serial_numbers(tmp_path):
    train, test = tmp_path / "train", tmp_path / "test"
    train.write_text("45 0:2 1:6 2:18 3:0\n15 0:1 1:4 2:6 3:1\n25 0:3 1:1 3:1\n")
    test.write_text("15 0:7 1:2 2:5\n")
    assert gram(train, train, "precomputed").compute().tolist() == [
        [18, 6, 0],
        [6, 4, 1],
        [0, 1, 1],
    ]
    assert_array_equal(gram(train, kernel="precomputed"), gram(train, train, "precomputed"))
    assert gram(test, train, "precomputed").compute().tolist() == [[5, 2, 0]]


def test_the_graph_of_a_million_rows_is_small(tmp_path):
    X = zarr.create_array(tmp_path / "x.zarr", shape=(10**6, 8), dtype="f4", fill_value=1)
    K = gram(X)
    assert K.shape == (10**6, 10**6)
    assert K.npartitions < 65_000
    assert len(pickle.dumps(K)) < 100_000
    assert K[-2:, :2].compute().tolist() == [[8, 8], [8, 8]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1, 2], [3, np.nan]]}, "NaN or infinity in row 1"),
        ({"X": sp.csr_array([[0, 0], [0, 0], [np.inf, 1]])}, "NaN or infinity in row 2"),
        ({"X": [1, 2]}, "expected a matrix"),
        ({"X": np.empty((0, 2))}, "expected a matrix"),
        ({"X": [["a"]]}, "real numbers"),
        ({"X": [[1, 2]], "Y": [[1, 2, 3]]}, "2 columns; expected 3"),
        ({"X": [[1]], "kernel": "rfb"}, "expected one of hik"),
        ({"X": [[1]], "gamma": 1}, "hik kernel has no 'gamma'"),
        ({"X": [[1]], "kernel": "rbf:gamma=-1"}, "gamma must be a positive number"),
        ({"X": [[1]], "chunks": 0}, "chunks must be"),
        ({"X": [[1e30]], "kernel": "linear"}, "too large for float32"),
        ({"X": [[1], [2]], "kernel": lambda a, b: 1.0}, r"expected \(2, 2\)"),
    ],
)
def test_bad_input_says_what_was_expected(arguments, message):
    with pytest.raises(StreamhikError, match=message):
        gram(**arguments).compute()
