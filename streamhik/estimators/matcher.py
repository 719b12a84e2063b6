"""Histogram matching of one Gram matrix to another."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.counting import summarize
from streamhik.calibration.gram.lazy import as_dask, mapped, precomputed
from streamhik.calibration.gram.recipes import require_square
from streamhik.calibration.matching.maps import Matching
from streamhik.calibration.matching.summary import Summary
from streamhik.data.sources import is_stored
from streamhik.estimators.fitting import seed_of
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor

if TYPE_CHECKING:
    import dask.array as da


@dataclass(eq=False, repr=False)
class HistogramMatcher(BaseEstimator):
    """Give a kernel the distribution of a template kernel, keeping the order of its values.

    Parameters
    ----------
    bins : int, optional
        Use this many equal-width bins (the paper has 1,500) in place of equal-mass knots.
    exact : bool, optional
        Count every entry, or only sampled pairs. By default, whichever is quicker.
    random_state : int, default 0
        Seeds the sampled pairs.
    n_jobs : int, optional
        Threads that work in this process; -1 is every core. By default `OMP_NUM_THREADS`, or
        every core. An open Dask cluster computes the blocks.

    Attributes
    ----------
    source_, template_ : Summary
        The two distributions.
    rank_error_ : float
        Bounds how far a value's rank in the template is from its rank in the source.
    """

    bins: int | None = None
    _: KW_ONLY
    exact: bool | None = None
    random_state: int = 0
    n_jobs: int | None = None

    def fit(self, K: object, template: object) -> "HistogramMatcher":
        """Learn the map from two training Gram matrices, or from their summaries.

        Parameters
        ----------
        K : Gram matrix or Summary
            The square training kernel to match, in any form that `summarize` takes.
        template : Gram matrix or Summary
            The square training kernel whose distribution `K` should have.

        Returns
        -------
        HistogramMatcher
            This estimator, fitted.
        """
        if self.bins is not None and not (isinstance(self.bins, Integral) and self.bins > 0):
            raise StreamhikError(f"bins must be a positive whole number, not {self.bins!r}")
        K, template = self._square(K, "K"), self._square(template, "the template")
        source, target = self._summary(K), self._summary(template)
        self.matching_ = Matching.between(source, [target])
        self.source_, self.template_ = source, target
        self.rank_error_ = source.rank_error + target.rank_error
        return self

    def transform(self, K: object) -> "np.ndarray | da.Array":
        """Match any values of the kernel.

        Parameters
        ----------
        K : array, store or path
            The training kernel, test rows against training rows, or any block of them.

        Returns
        -------
        ndarray or dask.array.Array
            Float32 values in the shape of `K`: an ndarray if `K` is in memory, and otherwise lazy.
        """
        check_is_fitted(self)
        return mapped(K, self.matching_, self.n_jobs)

    def fit_transform(self, K: object, template: object) -> "np.ndarray | da.Array":
        """Learn the map, and apply it to the training kernel.

        Parameters
        ----------
        K : Gram matrix
            The square training kernel to match.
        template : Gram matrix or Summary
            The square training kernel whose distribution `K` should have.

        Returns
        -------
        ndarray or dask.array.Array
            Float32 values in the shape of `K`: an ndarray if `K` is in memory, and otherwise lazy.
        """
        return self.fit(K, template).transform(K)

    def _summary(self, K: object) -> Summary:
        if not isinstance(K, Summary):
            K = summarize(K, exact=self.exact, seed=seed_of(self.random_state), n_jobs=self.n_jobs)
        return K if self.bins is None else K.rebinned(self.bins)

    def _square(self, K: Any, name: str) -> object:
        if is_stored(K):
            K = as_dask(precomputed(K, name, self.n_jobs), choose_executor(self.n_jobs))
        if not isinstance(K, Summary):
            require_square(K.shape if hasattr(K, "shape") else np.shape(K), name)
        return K
