"""Every kernel, loss, solver and weighting against an independent solution."""

import math

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.threads import Threads
from streamhik.training.linear import DenseRows, LinearTrainer
from tests.reference import KERNELS, counts, fit, gram, scores, solve_gram, unary
from tests.streaming import cornered

pytestmark = pytest.mark.usefixtures("either_way")
METHODS = [("dual", "squared_hinge"), cornered("dual", "hinge"), ("primal", "squared_hinge")]


def liblinear(**options):
    """scikit-learn's copy of LIBLINEAR, which also takes sample weights."""
    return LinearSVC(**{"dual": True, "tol": 1e-7, "max_iter": 10**6, "random_state": 0, **options})


def assert_optimal(model, optimum):
    report = model.certificate
    assert report.converged and report.gap <= 1e-6
    assert report.dual <= optimum * (1 + 1e-6)
    assert report.primal == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(("solver", "loss"), METHODS)
@pytest.mark.parametrize("bias", [-1, 2])
def test_agrees_with_liblinear_on_the_unary_expansion(solver, loss, bias):
    util = pytest.importorskip("liblinear.liblinearutil")
    X, y = counts()
    signs, squared = 2 * y - 1, loss == "squared_hinge"
    flags = f"-s {1 if squared else 3} -c 0.05 -e 1e-8 -B {bias} -q"
    w, b = util.train(signs, unary(X), flags).get_decfun()
    w = np.array(w)
    values = unary(X)[:, : len(w)] @ w + b
    norm = w @ w + (b / bias) ** 2
    optimum = norm / 2 + 0.05 * (np.maximum(1 - signs * values, 0) ** (1 + squared)).sum()

    model = fit(X, y, C=0.05, bias=bias, loss=loss, solver=solver)
    assert_optimal(model, optimum)
    np.testing.assert_allclose(scores(model, X)[:, 0], values, atol=5e-3)


@pytest.mark.parametrize(("solver", "loss"), METHODS)
@pytest.mark.parametrize("kernel", [*KERNELS, math.log1p])
def test_every_kernel_agrees_with_the_gram_matrix(kernel, solver, loss):
    X, y = counts(rows=100, signed=True)
    K = gram(X, KERNELS.get(kernel, lambda a, b: np.log1p(np.minimum(a, b))))
    optimum, values = solve_gram(K + 1, 2 * y - 1, 0.05, loss)

    model = fit(X, y, C=0.05, bias=1, kernel=kernel, loss=loss, solver=solver)
    assert_optimal(model, optimum)
    np.testing.assert_allclose(scores(model, X)[:, 0], values, atol=5e-3)


@pytest.mark.parametrize("top", [1, 3, 8, 16, 40])
def test_every_width_of_the_table(top):
    X, y = counts(rows=120, top=top)
    optimum, _ = solve_gram(gram(X, np.minimum), 2 * y - 1, 0.05 / top, "squared_hinge")
    assert_optimal(fit(X, y, C=0.05 / top, bias=-1, levels=top), optimum)


@pytest.mark.parametrize(
    ("solver", "loss"), [*METHODS, cornered("crammer_singer", "squared_hinge")]
)
@pytest.mark.parametrize(
    ("classes", "class_weight"), [(2, "balanced"), (5, "balanced"), (5, {0: 3.0, 1: 0.5})]
)
def test_classes_and_weights_agree_with_liblinear(solver, loss, classes, class_weight):
    X, y = counts(classes=classes)
    joint = solver == "crammer_singer"
    # Whole weights are repeated rows, which LIBLINEAR's Crammer-Singer solver can take too.
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    peer = liblinear(
        C=0.02, loss=loss, class_weight=class_weight, multi_class=solver if joint else "ovr"
    ).fit(np.repeat(unary(X), weights, axis=0), np.repeat(y, weights))

    options = {"C": 0.02, "bias": 1, "loss": loss, "solver": solver, "class_weight": class_weight}
    model = fit(X, y, weights, **options)
    assert model.certificate.converged
    expected = peer.decision_function(unary(X)).reshape(len(X), -1)
    np.testing.assert_allclose(scores(model, X), expected, atol=1e-2)


@pytest.mark.parametrize("kernel", ["hik", "chi2"])
@pytest.mark.working_set
def test_crammer_singer_objective_agrees_with_liblinear(kernel):
    X, y = counts(rows=150, classes=4)
    values, vectors = np.linalg.eigh(gram(X, KERNELS[kernel]))
    features = vectors * np.sqrt(np.maximum(values, 0))
    peer = liblinear(C=0.05, multi_class="crammer_singer", fit_intercept=False).fit(features, y)
    decided = peer.decision_function(features)
    losses = (decided + 1 - np.eye(4)[y]).max(axis=1) - decided[np.arange(len(y)), y]
    optimum = (peer.coef_**2).sum() / 2 + 0.05 * losses.sum()
    assert_optimal(fit(X, y, C=0.05, bias=-1, solver="crammer_singer", kernel=kernel), optimum)


def test_each_of_several_labels_is_a_binary_problem():
    X, _ = counts()
    tags = np.column_stack([counts(classes=3, seed=seed)[1] == 0 for seed in range(3)])
    model = fit(X, tags, multilabel=True, C=0.05, bias=1, class_weight="balanced")
    for tag, values in zip(tags.T, scores(model, X).T, strict=True):
        peer = liblinear(C=0.05, class_weight="balanced").fit(unary(X), tag)
        np.testing.assert_allclose(values, peer.decision_function(unary(X)), atol=5e-3)


def test_the_papers_uniform_levels():
    rng = np.random.default_rng(0)
    X = rng.gamma(1, size=(200, 12)).astype(np.float32) * (rng.random((200, 12)) < 0.6)
    y = (X[:, :6].sum(axis=1) > X[:, 6:].sum(axis=1)).astype(int)
    top = np.quantile(X[X > 0].astype(float), 0.975, method="inverted_cdf")
    K = gram(np.minimum(3 * X.astype(float) // top, 3), np.minimum)
    optimum, _ = solve_gram(K, 2 * y - 1, 0.001, "squared_hinge")
    assert_optimal(fit(X, y, quantizer="uniform", bias=-1), optimum)


@pytest.mark.parametrize(("solver", "loss"), METHODS)
def test_the_certificate_is_that_of_the_model_even_far_from_the_optimum(solver, loss):
    X, y = counts()
    signs, K = 2 * y - 1, gram(X, np.minimum) + 1
    model = fit(X, y, C=1, bias=1, loss=loss, solver=solver, max_passes=2, tol=1e-12)
    steps = np.diff(model.tables[0], axis=1, prepend=0)
    losses = np.maximum(1 - signs * scores(model, X)[:, 0], 0) ** (1 + (loss == "squared_hinge"))
    primal = ((steps**2).sum() + model.intercepts[0] ** 2) / 2 + losses.sum()
    assert not model.certificate.converged and model.certificate.passes == 2
    assert model.certificate.primal == pytest.approx(primal, rel=1e-5)
    assert (
        model.certificate.dual <= solve_gram(K, signs, 1, loss)[0] * (1 + 1e-6) <= primal * 1.00001
    )


@pytest.mark.parametrize("solver", ["dual", cornered("crammer_singer")])
def test_dense_rows_agree_with_liblinear_from_fit_to_fit(solver):
    X, y = counts(classes=3, signed=True)
    options = Options(solver=solver, bias=1, tol=1e-6)
    with LinearTrainer(
        DenseRows.of(X, y)._replace(step=50), options, Threads(1), Budget(None)
    ) as trainer:
        for C, scale in [(0.02, np.ones(14)), (0.005, np.linspace(0, 2, 14))]:
            found = trainer.fit(C, scale)
            peer = liblinear(C=C, multi_class="ovr" if solver == "dual" else solver)
            expected = peer.fit(X * scale**0.5, y).decision_function(X * scale**0.5)
            np.testing.assert_allclose(X @ found.weights.T + found.intercepts, expected, atol=1e-2)
