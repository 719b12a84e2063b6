"""The trainer as a scikit-learn regressor."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_consistent_length

from streamhik.data.blocks import Block
from streamhik.data.labels import as_targets
from streamhik.estimators import inputs
from streamhik.estimators.additive import AdditiveEstimator
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.models.model import Model
from streamhik.svm.models.prior import Start
from streamhik.svm.options import Options


@dataclass(eq=False, repr=False)
class HIKRegressor(RegressorMixin, AdditiveEstimator):
    """Support vector regression with an additive kernel, trained streaming.

    It takes X as `HIKClassifier` does. The target's mean is taken off, and added back.

    Parameters
    ----------
    C : float, optional
        Cost of an error. By default 2 over the mean of k(x, x), and for absolute error that times
        the target's standard deviation.
    epsilon : float, default 0
        Errors up to this size cost nothing.
    bias : float, optional
        Value of a constant feature, negative for none. By default chosen from the data.
    tol : float, default 1e-3
        Relative duality gap at which training stops.
    kernel : str or callable, default "hik"
        "hik", "ehik", "ghik", "logistic", "tanh", "chi2", "jensen_shannon", "hellinger", or a
        non-decreasing function g, for the kernel g(min(a, b)). A saved model does not need g.
    gamma : float, optional
        The rate of "ehik". By default 1 over the top level.
    power : float, default 0.5
        The exponent of "ghik".
    levels : int, optional
        How many levels values are rounded to. By default chosen from the data.
    quantizer : {"adaptive", "uniform"}, default "adaptive"
        How the levels are placed.
    loss : {"squared_hinge", "hinge"}, default "squared_hinge"
        Squared error, or absolute error.
    scale_rows : {"l1", "l2"}, optional
        Scale each row to unit length.
    scale_features : bool, default False
        Divide each feature by its largest magnitude.
    match_features : {"auto", "yes", "no"}, default "auto"
        Give each feature levels of its own, by rank. "auto" does where scales clearly differ.
    tf : {"raw", "sqrt", "log"}, optional
        Damp counts, before any scaling.
    idf : float, optional
        Weigh each feature by this power of its inverse document frequency.
    tune : bool, default False
        Choose by cross-validation the kernel, weighting, matching, levels and C, where these are
        at their defaults.
    max_passes : int, default 1000
        Stop after this many passes, with a ConvergenceWarning.
    memory : int or str, optional
        Bound on peak memory, in bytes or as in "2GB", not counting the caller's own arrays.
    scratch : path, optional
        Folder for the rows that do not fit in `memory`.
    warm_start : bool, default False
        Start each fit from the one before, on the same rows.
    random_state : int or RandomState, default 0
        The same data, parameters and integer give the same model.
    n_jobs : int, optional
        Threads that work in this process. By default `OMP_NUM_THREADS`, or every core.

    Attributes
    ----------
    n_features_in_ : int
        The width of X.
    feature_names_in_ : ndarray
        The column names, if the data had any.
    intercept_ : ndarray
        One value, which includes the target's mean.
    C_ : float
        The C that was used.
    matched_ : bool
        Whether each feature has levels of its own.
    tuned_ : dict
        The parameters that `tune` chose.
    n_iter_ : int
        Passes over the rows.
    gap_, primal_, dual_ : float
        The model's relative duality gap, and the two objectives that certify it.
    converged_ : bool
        Whether the gap is within `tol`.
    """

    C: float | None = None
    _: KW_ONLY
    epsilon: float = 0
    bias: float | None = None
    tol: float = Options.tol
    kernel: str | Callable[[Any], Any] = Options.kernel
    gamma: float | None = None
    power: float = Options.power
    levels: int | None = None
    quantizer: str = Options.quantizer
    loss: str = Options.loss
    scale_rows: str | None = None
    scale_features: bool = False
    match_features: str = Options.match_features
    tf: str | None = None
    idf: float | None = None
    tune: bool = False
    max_passes: int = Options.max_passes
    memory: int | str | None = None
    scratch: str | os.PathLike[str] | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = Options.seed
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> Self:
        """Train.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array, optional
            One number a row. Stores and text bring their own.
        sample_weight : array, optional
            A factor on C for each row.
        **reading
            As in `HIKClassifier.fit`.

        Returns
        -------
        HIKRegressor
            Itself, fitted.
        """
        source, _ = self._labelled_source(X, y, reading)
        self._train(source, sample_weight, Start())
        self._warn_if_short()
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> Self:
        """Learn from more rows, without the earlier ones. They may have new features.

        The first rows settle the levels, the scaling and C. The certificate is the last call's.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        **reading
            As in `fit`.

        Returns
        -------
        HIKRegressor
            Itself, updated.
        """
        model = getattr(self, "_model", None)
        source, _ = self._labelled_source(X, y, reading, model)
        self._train(source, sample_weight, Start(model))
        self._warn_if_short()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Estimate each row's target.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.

        Returns
        -------
        ndarray
            One number a row.
        """
        return self._stacked(Model.scores, X)[:, 0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure R^2.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array, optional
            The true targets. By default X's own.
        sample_weight : array, optional
            How much each row counts.

        Returns
        -------
        float
            1 at best.
        """
        if y is not None:
            return float(r2_score(y, self.predict(X), sample_weight=sample_weight))
        pairs, weights = self._stacked(_beside_target, X), inputs.checked_weights(sample_weight)
        check_consistent_length(pairs, weights)
        known = inputs.with_labels(pairs[:, 0])
        weights = None if weights is None else weights[known]
        return float(r2_score(*pairs[known].T, sample_weight=weights))

    def _checked_y(self, y: Any, multilabel: bool) -> Any:
        return column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y"), warn=True)


def _beside_target(model: Model, block: Block) -> np.ndarray:
    if block.labels is None or block.label_indptr is not None:
        raise StreamhikError("score needs y, because X has no numeric target of its own")
    known = slice(None) if block.unlabelled is None else ~block.unlabelled
    targets = np.full(block.rows, np.nan)
    targets[known] = as_targets(block.labels[known])
    return np.column_stack([targets, model.scores(block)])
