"""What the estimators share around a fit: its seed, its memory, and how it ended."""

import warnings
from numbers import Integral
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from streamhik.svm.certificate import Certificate

SCIKIT_LEARN_BYTES = 100 << 20  # what importing it adds to the process, out of `memory`


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def adopt_certificate(estimator: Any, certificate: Certificate) -> None:
    estimator.C_, estimator.n_iter_ = certificate.C, certificate.passes
    estimator.primal_, estimator.dual_ = certificate.primal, certificate.dual
    estimator.gap_, estimator.converged_ = certificate.gap, certificate.converged


def warn_if_short(estimator: Any) -> None:
    """Call from `fit`, so that the warning points at the user's line."""
    if not estimator.converged_:
        warnings.warn(
            f"stopped after {estimator.n_iter_} passes at a gap of {estimator.gap_:.2e}, short of"
            f" {estimator.tol:g}; raise max_passes or tol, or lower C",
            ConvergenceWarning,
            stacklevel=3,
        )
