"""The trainer as a scikit-learn classifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from streamhik.data.blocks import Block, Source
from streamhik.data.labels import as_labels
from streamhik.data.sources import as_source, is_stored
from streamhik.estimators import explanation, inputs, plots
from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES, SVMClassifier
from streamhik.estimators.scoring import compare, scoring_map
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor
from streamhik.svm.fit import Fit
from streamhik.svm.model import Model
from streamhik.svm.model_file import read_model, write_model
from streamhik.svm.options import Options
from streamhik.svm.training import train

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class HIKClassifier(SVMClassifier):
    """An SVM with the histogram intersection kernel, or another additive one, trained streaming.

    X is a SciPy, NumPy or Dask matrix, a data frame, a store, or the path or URL of a store or
    of LIBSVM text. Stores and text bring their own labels.

    Parameters
    ----------
    C : float, optional
        Cost of a margin error. By default 2 over the mean of k(x, x).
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
        What a row on the wrong side of the margin pays.
    solver : {"dual", "primal", "crammer_singer"}, default "dual"
        Coordinate descent, Newton's method, or one joint problem for all classes.
    class_weight : dict or "balanced", optional
        A factor on C for each label.
    scale_rows : {"l1", "l2"}, optional
        Scale each row to unit length.
    scale_features : bool, default False
        Divide each feature by its largest magnitude.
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
    classes_ : ndarray
        The labels, sorted. Those read from text are float64.
    n_features_in_ : int
        The width of X.
    feature_names_in_ : ndarray
        The column names, after a fit on a data frame.
    intercept_ : ndarray
        One for each column of `decision_function`.
    C_ : float
        The C that was used.
    n_iter_ : int
        Passes over the rows.
    gap_, primal_, dual_ : float
        The model's relative duality gap, and the two objectives that certify it.
    converged_ : bool
        Whether the gap is within `tol`.
    """

    C: float | None = None
    _: KW_ONLY
    bias: float | None = None
    tol: float = Options.tol
    kernel: str | Callable[[Any], Any] = Options.kernel
    gamma: float | None = None
    power: float = Options.power
    levels: int | None = None
    quantizer: str = Options.quantizer
    loss: str = Options.loss
    solver: str = Options.solver
    class_weight: Mapping[Any, float] | str | None = None
    scale_rows: str | None = None
    scale_features: bool = False
    max_passes: int = Options.max_passes
    memory: int | str | None = None
    scratch: str | os.PathLike[str] | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = Options.seed
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        multilabel: bool = False,
        label: str | None = None,
    ) -> Self:
        """Train.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array or list, optional
            One label a row, or for multi-label a 0/1 indicator or lists of labels. Stores and text
            bring their own.
        sample_weight : array, optional
            A factor on C for each row.
        multilabel : bool, default False
            Whether the rows of a text file have lists of labels.
        label : str, optional
            The column of an AnnData store's obs that holds the labels.

        Returns
        -------
        HIKClassifier
            Itself, fitted.
        """
        options = self._options()
        source, indicator_width = self._labelled_source(X, y, multilabel, label)
        alphas = (getattr(self, "_alphas", None) or {}) if self.warm_start else None
        weights, executor = inputs.checked_weights(sample_weight), choose_executor(self.n_jobs)
        model = train(source, options, executor, Fit(alphas), weights, SCIKIT_LEARN_BYTES)
        self._alphas = alphas
        self._adopt(model, label, indicator_width)
        self._warn_if_short()
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each row for each class.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.

        Returns
        -------
        ndarray
            A column for each class. Two classes get one score a row, positive for the larger.
        """
        return self._as_scores(self._stacked(Model.scores, X), absent=-1)

    def predict(self, X: Any) -> np.ndarray:
        """Label each row.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.

        Returns
        -------
        ndarray
            A label a row. For multi-label, a 0/1 indicator with `classes_` as its columns.
        """
        decided = self._stacked(_decide, X)
        if self._model.multilabel:
            return self._widened(decided.astype(int), absent=0)
        return self.classes_[decided]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the accuracy. Multi-label rows must match exactly.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array or list, optional
            The true labels. By default X's own.
        sample_weight : array, optional
            How much each row counts.

        Returns
        -------
        float
            From 0 to 1.
        """
        if y is None:
            right = self._stacked(_right, X, labelled=True)
        else:
            decided = self._stacked(_decide, X)
            y = inputs.checked_labels(y, self._model.multilabel)
            labels, indptr = as_labels(y, len(decided))
            if inputs.indicator_width(y) == len(self.classes_):
                labels = self.classes_[labels]
            right, _ = compare(self._model.classes, decided, labels, indptr)
        weights = inputs.checked_weights(sample_weight)
        check_consistent_length(right, weights)
        return float(np.average(right, weights=weights))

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labelled_source(
        self, X: Any, y: Any, multilabel: bool, label: str | None
    ) -> tuple[Source, int | None]:
        """The rows to train on, and the width of y if it is an indicator."""
        if is_stored(X):
            self.__dict__.pop("feature_names_in_", None)
            return as_source(X, y, multilabel=multilabel, label=label), None
        matrix = inputs.checked_matrix(self, X)
        validate_data(self, X, y, skip_check_array=True)
        y = inputs.checked_labels(y, multilabel)
        return as_source(matrix, y, multilabel=multilabel, label=label), inputs.indicator_width(y)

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

    def _as_scores(self, scores: np.ndarray, absent: int) -> np.ndarray:
        binary = scores.shape[1] == 1 and not self._model.multilabel
        return scores[:, 0] if binary else self._widened(scores, absent)

    def _widened(self, columns: np.ndarray, absent: int) -> np.ndarray:
        """Put back the columns of an indicator y that held no 1, and so have no table."""
        if len(self._model.classes) == len(self.classes_):
            return columns
        wide = np.full((*columns.shape[:-1], len(self.classes_)), absent, columns.dtype)
        wide[..., self._model.classes] = columns
        return wide

    def _adopt(self, model: Model, label: str | None, indicator_width: int | None) -> None:
        self._model, self._label = model, label
        self.classes_ = np.arange(indicator_width) if indicator_width else model.classes
        self.n_features_in_ = model.n_columns
        self.intercept_ = self._widened(model.intercepts, absent=-1)
        self._adopt_certificate(model.certificate)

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


def load_classifier(path: str) -> HIKClassifier:
    model = read_model(path)
    classifier = HIKClassifier()._adopt_options(model.options)
    classifier._adopt(model, None, None)
    return classifier


def _decide(model: Model, block: Block) -> np.ndarray:
    return model.decide(model.scores(block))


def _right(model: Model, block: Block) -> np.ndarray:
    if block.labels is None:
        raise StreamhikError("score needs y, because X has no labels of its own")
    return compare(model.classes, _decide(model, block), block.labels, block.label_indptr)[0]
