"""What the estimators share around a fit: its options, its memory, and how it ended."""

import os
import warnings
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from streamhik.svm.certificate import Certificate
from streamhik.svm.options import REGRESSION_LOSSES, TABLE, Options

SCIKIT_LEARN_BYTES = 100 << 20  # what importing it adds to the process, out of `memory`


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


class CertifiedEstimator(BaseEstimator):
    """An estimator whose parameters include some of `Options`, and whose fit is certified."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _options(self) -> Options:
        chosen = {name: value for name, value in vars(self).items() if name in TABLE}
        chosen["scratch"] = self.scratch and os.fspath(self.scratch)
        return Options(seed=seed_of(self.random_state), regression=is_regressor(self), **chosen)

    def _adopt_options(self, options: Options) -> Self:
        chosen = {name: getattr(options, name) for name in vars(self) if name in TABLE}
        if options.regression:
            chosen["loss"] = REGRESSION_LOSSES[options.loss]
        return self.set_params(random_state=options.seed, **chosen)

    def _adopt_certificate(self, certificate: Certificate) -> None:
        self.C_, self.n_iter_ = certificate.C, certificate.passes
        self.primal_, self.dual_ = certificate.primal, certificate.dual
        self.gap_, self.converged_ = certificate.gap, certificate.converged

    def _warn_if_short(self) -> None:
        """Call from `fit`, so that the warning points at the user's line."""
        if not self.converged_:
            warnings.warn(
                f"stopped after {self.n_iter_} passes at a gap of {self.gap_:.2e}, short of"
                f" {self.tol:g}; raise max_passes or tol, or lower C",
                ConvergenceWarning,
                stacklevel=3,
            )
