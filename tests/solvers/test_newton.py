"""Newton's method where it leads: on many rows with a small table."""

import numpy as np
import pytest

from streamhik.data.sources import as_source
from streamhik.solvers.methods import cholesky
from tests.reference import fit, run, scores


def table(rows=12_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4)).astype(np.float32)
    X[:, 3] = X[:, 3] > 1
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + rng.normal(size=rows) / 2


@pytest.mark.parametrize("size", [1, 4, 31, 32, 33, 130])
def test_the_factor_solves_as_lapack_does(size):
    rng = np.random.default_rng(size)
    root, vector = rng.normal(size=(size, size)), rng.normal(size=size)
    matrix = root @ root.T + np.eye(size)
    room = cholesky.room_for(size)
    room[:size, :size] = np.tril(matrix)
    cholesky.factor(room)
    expected = np.linalg.solve(matrix, vector)
    cholesky.solve(room, vector)
    np.testing.assert_allclose(vector, expected, atol=1e-10)


@pytest.mark.parametrize(("kernel", "steps"), [("hik", 1), ("chi2", 2), ("hellinger", 2)])
@pytest.mark.parametrize("bias", [-1, 1])
def test_a_regression_takes_one_step_or_two_with_a_kernel_of_low_rank(kernel, steps, bias):
    options = {"C": 1.0, "regression": True, "loss": "squared_error", "match_features": "yes"}
    model = fit(*table(), kernel=kernel, bias=bias, tol=1e-5, **options)
    assert model.method == "newton"
    assert model.certificate.converged and model.certificate.passes == 1 + steps


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_it_finds_the_optimum_of_coordinate_descent(request, loss):
    X, y = table()
    y = np.digitize(y, [0, 1])
    led = fit(X, y, C=0.1, loss=loss, tol=1e-5)
    request.getfixturevalue("dual_first")
    swept = fit(X, y, C=0.1, loss=loss, tol=1e-5)
    assert led.method == "newton" and swept.method.startswith("shrinking")
    assert led.certificate.primal == pytest.approx(swept.certificate.primal, rel=2e-5)


def test_threads_do_not_change_the_model():
    X, y = table()
    one, two = (
        run(as_source(X, np.digitize(y, [0, 1])), loss="logistic", threads=n) for n in (1, 2)
    )
    np.testing.assert_array_equal(scores(one, X), scores(two, X))
