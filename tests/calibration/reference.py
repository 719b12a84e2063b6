"""Brute-force kernels and exact rank matching, to compare with."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata


def _additive(term, X, Y):
    a, b = X[:, None, :], Y[None, :, :]
    with np.errstate(invalid="ignore"):
        return np.where(a * b > 0, term(np.abs(a), np.abs(b)), 0).sum(axis=2)


def chi2_distance(X, Y):
    a, b = X[:, None, :], Y[None, :, :]
    with np.errstate(invalid="ignore"):
        return np.nansum((a - b) ** 2 / (np.abs(a) + np.abs(b)), axis=2)


def _exponential(distance):
    return lambda X, Y: np.exp(-distance(X, Y) / distance(Y, Y).mean())


KERNELS = {
    "hik": lambda X, Y: _additive(np.minimum, X, Y),
    "chi2": lambda X, Y: _additive(lambda a, b: 2 * a * b / (a + b), X, Y),
    "linear": lambda X, Y: X @ Y.T,
    "poly": lambda X, Y: (X @ Y.T + 1) ** 2,
    "l1": lambda X, Y: cdist(X, Y, "cityblock"),
    "l2": cdist,
    "sqeuclidean": lambda X, Y: cdist(X, Y, "sqeuclidean"),
    "chi2_distance": chi2_distance,
}
for name, distance in {
    "rbf": "sqeuclidean",
    "exp_l1": "l1",
    "exp_l2": "l2",
    "exp_chi2": "chi2_distance",
}.items():
    KERNELS[name] = _exponential(KERNELS[distance])


def rank_match(K, template):
    ranks = (rankdata(K, axis=None) - 0.5) / K.size
    ordered = np.sort(template, axis=None)
    return np.interp(ranks, (np.arange(len(ordered)) + 0.5) / len(ordered), ordered).reshape(
        K.shape
    )


def rows(count, width, density=1.0, signed=False, seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, width)) if signed else random.random((count, width))
    return values * (random.random((count, width)) < density)


def labelled_views(count, classes=3, seed=0):
    """Two views that each tell part of the class, on very different scales, and one of noise."""
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=count)
    centres = np.random.default_rng(99).normal(size=(2, classes, 6))
    first, second = (np.abs(2 + c[y] + random.normal(size=(count, 6))) for c in centres)
    views = [first, second * 100, random.random((count, 4))]
    return [view.astype(np.float32) for view in views], y


def write_text(path, X, y):
    lines = (
        " ".join([str(label), *(f"{j}:{float(v)!r}" for j, v in enumerate(row) if v)])
        for row, label in zip(X, y, strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path
