"""What the estimators share around a fit: its options, its memory, and how it ended."""

import os
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from streamhik.runtime.errors import warn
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
        self._certificate = certificate
        self.C_, self.n_iter_ = certificate.C, certificate.passes
        self.primal_, self.dual_ = certificate.primal, certificate.dual
        self.gap_, self.converged_ = certificate.gap, certificate.converged

    def _warn_if_short(self) -> None:
        """Call from `fit`, so that the warning points at the user's line."""
        if not self.converged_:
            warn(self._certificate.shortfall(self.tol), ConvergenceWarning, stacklevel=3)
