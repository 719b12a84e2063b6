"""Problems, and solutions that owe nothing to the package's own solvers."""

from contextlib import contextmanager, nullcontext

import numpy as np
import scipy.optimize
import scipy.sparse

from streamhik.data.sources import as_source
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.threads import Threads
from streamhik.training.dataset import Dataset
from streamhik.training.train import train
from streamhik.training.trials.validation import validate

# Each kernel on two non-negative numbers, from its definition.
KERNELS = {
    "hik": np.minimum,
    "ehik": lambda a, b: np.exp(np.minimum(a, b) / 5) - 1,
    "ghik": lambda a, b: np.minimum(a**0.5, b**0.5),
    "logistic": lambda a, b: 1 / (1 + np.exp(-np.minimum(a, b))) - 0.5,
    "tanh": lambda a, b: np.tanh(np.minimum(a, b)),
    "chi2": lambda a, b: 2 * a * b / (a + b),
    "jensen_shannon": lambda a, b: a / 2 * np.log2((a + b) / a) + b / 2 * np.log2((a + b) / b),
    "hellinger": lambda a, b: np.sqrt(a * b),
}


def counts(rows=240, columns=14, classes=2, top=5, seed=0, signed=False):
    """Sparse whole numbers up to `top`, which levels hold exactly, and noisy labels."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, top + 1, (rows, columns)) * (rng.random((rows, columns)) < 0.4)
    if signed:
        X *= rng.choice([-1, 1], X.shape)
    scores = np.sin(X) @ rng.normal(size=(columns, classes)) + rng.normal(size=(rows, classes))
    return X.astype(float), scores.argmax(axis=1)


def unary(X):
    """The expansion on which a linear kernel is HIK."""
    steps = np.arange(1, np.abs(X).max() + 1)
    sides = [side[:, :, None] >= steps for side in (X, -X)]
    return np.concatenate(sides, axis=2).reshape(len(X), -1).astype(float)


def gram(X, kernel):
    a, b = X[:, None, :], X[None, :, :]
    with np.errstate(all="ignore"):
        return np.where(a * b > 0, kernel(np.abs(a), np.abs(b)), 0).sum(axis=2)


def solve_gram(K, signs, costs, loss):
    """The dual's optimum and decision values, by L-BFGS-B on the whole matrix."""
    squared = loss == "squared_hinge"
    costs = np.broadcast_to(costs, len(K))
    Q = K * np.outer(signs, signs) + np.diag(0.5 / costs) * squared
    result = scipy.optimize.minimize(
        lambda alpha: (alpha @ Q @ alpha / 2 - alpha.sum(), Q @ alpha - 1),
        np.zeros(len(K)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None if squared else cost) for cost in costs],
        options={"ftol": 1e-15, "gtol": 1e-9, "maxiter": 10_000},
    )
    return -result.fun, K @ (result.x * signs)


def run(
    source, sample_weight=None, threads=2, alphas=None, checkpoint=None, resume=False, **options
):
    data = Dataset.of(source, Options(**options), Threads(threads), sample_weight)
    return train(data, alphas=alphas, checkpoint=checkpoint, resume=resume).model


def validated(source, Cs, folds, sample_weight=None, threads=2, **options):
    data = Dataset.of(source, Options(**options), Threads(threads), sample_weight)
    return validate(data, Cs, folds)


def fit(X, y, sample_weight=None, alphas=None, multilabel=False, **options):
    """On one thread unless told otherwise: more only slow tiny data down, and change nothing."""
    source = as_source(X, y, multilabel=multilabel)
    return run(source, sample_weight, alphas=alphas, **{"tol": 1e-6, "threads": 1, **options})


def at_stage(stage, action):
    """Do `action` as the stage of that name begins."""

    def display(name, total):
        if name == stage:
            action()
        return nullcontext(progress.Bar())

    return progress.shown_by(display)


@contextmanager
def stages():
    """The names of the stages that begin meanwhile."""
    names = []
    with progress.shown_by(lambda name, total: names.append(name) or nullcontext(progress.Bar())):
        yield names


def scores(model, X):
    readers = as_source(X).readers(1 << 20)
    return np.concatenate([model.scores(reader.read()) for reader in readers])


def sparse_floats(rows, columns, density, seed=0):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.random_array((rows, columns), density=density, rng=rng, format="csr")
    return X, (X @ rng.normal(size=columns) + 0.3 * rng.normal(size=rows) > 0).astype(int)
