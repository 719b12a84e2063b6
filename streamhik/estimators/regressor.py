"""The trainer as a scikit-learn regressor."""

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
from streamhik.estimators.fitting import documented
from streamhik.models.model import Model
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.training.prior import Start


@documented
@dataclass(eq=False, repr=False)
class HIKRegressor(RegressorMixin, AdditiveEstimator):
    """Support vector regression with an additive kernel, trained streaming.

    It takes X as `HIKClassifier` does. The target's mean is taken off, and added back. For
    absolute error, the default C is multiplied by the target's standard deviation.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error"}, default "squared_error"
        What an error costs. "squared_hinge" and "hinge" are other names for the two.

    Attributes
    ----------
    intercept_ : ndarray
        One value, which includes the target's mean.
    """

    _: KW_ONLY
    loss: str = "squared_error"
    epsilon: float = Options.epsilon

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
        self._train(source, sample_weight, Start(model), None, reading.get("validate"))
        self._warn_if_short()
        return self

    def predict(self, X: Any, **reading: Any) -> np.ndarray:
        """Estimate each row's target.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        ndarray
            One number a row.
        """
        return self._stacked(Model.decide, X, **reading)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> float:
        """Measure R^2.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array, optional
            The true targets. By default X's own.
        sample_weight : array, optional
            How much each row counts, times the model's column of weights if X has it.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        float
            1 at best.
        """
        weights = self._score_weights(X, sample_weight, reading)
        if y is not None:
            return float(r2_score(y, self.predict(X, **reading), sample_weight=weights))
        pairs = self._stacked(_beside_target, X, **reading)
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
    return np.column_stack([targets, model.decide(block)])
