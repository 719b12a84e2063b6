"""Histogram matching of one Gram matrix to another."""

from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.counting import summarize
from streamhik.calibration.gram.lazy import gram, mapped, require_square
from streamhik.calibration.matching.maps import Matching
from streamhik.calibration.matching.summary import Summary
from streamhik.estimators.fitting import seed_of
from streamhik.runtime.errors import StreamhikError


class HistogramMatcher(BaseEstimator):
    """Give a kernel the distribution of a template kernel, keeping the order of its values.

    Parameters
    ----------
    bins : int, optional
        Use this many equal-width bins (the paper has 1,500) in place of equal-mass knots.
    exact : bool, optional
        Count every entry, or only sampled pairs. By default, sample beyond 2**32 entries.
    random_state : int, default 0
        Seeds the sampled pairs.

    Attributes
    ----------
    source_, template_ : Summary
        The two distributions.
    rank_error_ : float
        Bounds how far a value's rank in the template is from its rank in the source.
    """

    def __init__(
        self, bins: int | None = None, *, exact: bool | None = None, random_state: int = 0
    ) -> None:
        self.bins = bins
        self.exact = exact
        self.random_state = random_state

    def fit(self, K: Any, template: Any) -> "HistogramMatcher":
        """Learn the map from two training Gram matrices, or from their summaries."""
        if self.bins is not None and not (isinstance(self.bins, Integral) and self.bins > 0):
            raise StreamhikError(f"bins must be a positive whole number, not {self.bins!r}")
        K, template = _training(K, "K"), _training(template, "the template")
        source, target = self._summary(K), self._summary(template)
        self.matching_ = Matching.between(source, [target])
        self.source_, self.template_ = source, target
        self.rank_error_ = source.rank_error + target.rank_error
        return self

    def transform(self, K: Any) -> Any:
        """Match any block, in float32: at once if it is in memory, and otherwise lazily."""
        check_is_fitted(self)
        return mapped(K, self.matching_)

    def fit_transform(self, K: Any, template: Any) -> Any:
        return self.fit(K, template).transform(K)

    def _summary(self, K: Any) -> Summary:
        if not isinstance(K, Summary):
            K = summarize(K, exact=self.exact, seed=seed_of(self.random_state))
        return K if self.bins is None else K.rebinned(self.bins)


def _training(K: Any, name: str) -> Any:
    if isinstance(K, Summary):
        return K
    if isinstance(K, str | PathLike) or hasattr(K, "readers"):
        K = gram(K, kernel="precomputed")
    require_square(np.shape(K), name)
    return K
