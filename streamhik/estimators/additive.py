"""What the classifier and the regressor share: training, saving and explaining a model."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from streamhik.data.blocks import Block, Source
from streamhik.data.sources import as_source, is_stored
from streamhik.estimators import explanation, inputs, plots
from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES, CertifiedEstimator
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor
from streamhik.svm.fit import Fit
from streamhik.svm.model import Model
from streamhik.svm.model_file import write_model
from streamhik.svm.options import Options
from streamhik.svm.scoring import scoring_map
from streamhik.svm.training import train

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class AdditiveEstimator(CertifiedEstimator):
    _model: Model
    _label: str | None

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write the model file that `streamhik.load` and the command line read.

        Parameters
        ----------
        path : path or URL
            Where it goes.
        overwrite : bool, default True
            Replace a model that is there. No other file is ever replaced.
        """
        check_is_fitted(self)
        write_model(self._model, os.fspath(path), overwrite)

    def top_features(self, n: int = 10, label: Any = None) -> dict[Any, float]:
        """List the most influential features.

        Parameters
        ----------
        n : int, default 10
            How many.
        label : optional
            The class whose score is meant. By default, any.

        Returns
        -------
        dict
            From feature to influence, largest first.
        """
        check_is_fitted(self)
        return {
            self._name(f): value for f, value in explanation.top_features(self._model, n, label)
        }

    def explain(self, X: Any, row: int = 0, label: Any = None) -> dict[Any, float]:
        """Split one row's score among its features.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        row : int, default 0
            Which of them, counted from 0.
        label : optional
            The class whose score is meant. By default, the row's best.

        Returns
        -------
        dict
            From feature to what it adds to the score, largest first.
        """
        block = explanation.row_of(self._source(X), row)
        _, _, terms = explanation.contributions(self._model, block, label)
        return {self._name(feature): term for feature, term in terms}

    def curve(self, feature: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give a feature's curve from value to score.

        Parameters
        ----------
        feature : int or str
            Its id or name.

        Returns
        -------
        values, scores : ndarray
            Its value at each level, and what it adds there to `decision_function`.
        """
        check_is_fitted(self)
        values, scores = self._model.curve(self._id(feature))
        return values, self._as_scores(scores, absent=0)

    def plot_curves(self, features: Sequence[Any] | None = None, label: Any = None) -> "Figure":
        """Draw features' curves.

        Parameters
        ----------
        features : list, optional
            Their ids or names. By default the six most influential.
        label : optional
            The class whose score is meant. By default, those that they move most.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each feature.
        """
        check_is_fitted(self)
        features = list(self.top_features(6, label) if features is None else features)
        titles = {self._id(f): f if isinstance(f, str) else f"feature {f}" for f in features}
        return plots.curves(self._model, titles, label)

    def plot_gap(self) -> "Figure":
        """Draw the relative duality gap by pass.

        Returns
        -------
        matplotlib.figure.Figure
            The gap, and `tol`.
        """
        check_is_fitted(self)
        return plots.gap(self._model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _source(self, X: Any, labelled: bool = False) -> Source:
        check_is_fitted(self)
        if is_stored(X):
            label = self._label if labelled else None
            return as_source(X, multilabel=self._model.multilabel, label=label)
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)  # names only
        matrix = inputs.checked_matrix(self, X)
        inputs.require_width(self, matrix)
        return as_source(matrix)

    def _stacked(
        self, function: Callable[[Model, Block], np.ndarray], X: Any, labelled: bool = False
    ) -> np.ndarray:
        source = self._source(X, labelled)
        executor = choose_executor(self.n_jobs)
        return np.concatenate(list(scoring_map(function, self._model, source, executor)))

    def _name(self, feature: int) -> Any:
        names = getattr(self, "feature_names_in_", ())
        return names[feature] if feature < len(names) else feature

    def _id(self, feature: Any) -> int:
        if not isinstance(feature, str):
            return int(feature)
        names = list(getattr(self, "feature_names_in_", ()))
        if feature not in names:
            raise StreamhikError(f"no feature is named {feature!r}")
        return names.index(feature)

    def _train(self, source: Source, options: Options, sample_weight: Any) -> Model:
        alphas = (getattr(self, "_alphas", None) or {}) if self.warm_start else None
        weights, executor = inputs.checked_weights(sample_weight), choose_executor(self.n_jobs)
        model = train(source, options, executor, Fit(alphas), weights, SCIKIT_LEARN_BYTES)
        self._alphas = alphas
        return model

    def _adopt(self, model: Model, label: str | None) -> None:
        self._model, self._label = model, label
        self.n_features_in_, self.intercept_ = model.n_columns, model.intercepts
        self._adopt_certificate(model.certificate)

    def _as_scores(self, scores: np.ndarray, absent: int) -> np.ndarray:
        return scores[:, 0]
