"""Learned kernel weights, by OBSCURE's objective.

    minimise  (sum_j |w_j|^p)^(2/p) / 2  +  C * summed multiclass hinge,    1 < p <= 2

with one block w_j a kernel. The mixed norm is the least `sum_j |w_j|^2 / theta_j` over weights
theta of unit p / (2 - p) norm. So an ordinary SVM on `sum_j theta_j K_j` alternates with the best
theta, which has a closed form. The bias, as everywhere, adds its own square outside the norm.
"""

from functools import partial

import numpy as np

from streamhik.files.archive import Archive
from streamhik.solvers.certificate import Certificate, relative_gap
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.training.linear import LinearFit, LinearTrainer

_MAX_ROUNDS = 200
_FIRST_TOL = 0.1


def equal_weights(kernels: int, p: float) -> np.ndarray:
    return np.full(kernels, kernels ** (1 - 2 / p))


def learn_weights(
    trainer: LinearTrainer,
    widths: list[int],
    C: float,
    p: float,
    tol: float,
    saved: Checkpoint | None,
) -> tuple[LinearFit, np.ndarray]:
    """Return the fit and theta. `widths` counts each kernel's columns. The bias feature is 1."""
    block_of = np.repeat(np.arange(len(widths)), widths)
    theta, gap, passes = equal_weights(len(widths), p), 1.0, 0
    history: list[tuple[int, float]] = []
    if saved and (kept := saved.kept("weights-0", partial(_theta, len(widths)))) is not None:
        theta = kept
    while True:
        # Solving tightly for weights that are about to change would be wasted.
        inner_tol = max(tol / 2, min(_FIRST_TOL, gap / 4))
        fit = trainer.fit(C, column_scale=theta[block_of], tol=inner_tol)
        squares = np.square(fit.weights, dtype=float).sum(axis=0)
        norms = np.sqrt(np.bincount(block_of, squares, len(widths)))
        sums, biases, alpha_sum = trainer.dual_point()
        dual_norms = np.sqrt(np.bincount(block_of, np.square(sums).sum(axis=0), len(widths)))
        bias = float(np.square(fit.intercepts).sum())
        primal = (_norm(norms, p) ** 2 + bias) / 2 + fit.loss
        dual = alpha_sum - (_norm(dual_norms, p / (p - 1)) ** 2 + float(biases @ biases)) / 2
        gap = relative_gap(primal, dual)
        passes = max(passes, fit.certificate.passes)  # since the limit is on each round
        history.append((len(history) + 1, gap))
        if (
            gap <= tol
            or len(history) == _MAX_ROUNDS
            or not (fit.certificate.converged and norms.any())
        ):
            certificate = Certificate(C, passes, primal, dual, gap <= tol, history)
            return fit._replace(certificate=certificate), theta
        theta = (norms / _norm(norms, p)) ** (2 - p)
        if saved:
            saved.keep("weights-0", {}, [("theta", theta)])


def _theta(kernels: int, archive: Archive) -> np.ndarray:
    return np.abs(archive.numbers("theta", np.float64, kernels))


def _norm(values: np.ndarray, order: float) -> float:
    largest = values.max()  # factored out, since the order is huge where p is near 1
    return float(largest * np.linalg.norm(values / largest, order)) if largest else 0.0
