"""The trainer as a scikit-learn classifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from streamhik.data.blocks import Block, Source
from streamhik.data.labels import as_labels
from streamhik.data.sources import as_source
from streamhik.estimators import explanation, inputs, plots
from streamhik.estimators.fitting import (
    SCIKIT_LEARN_BYTES,
    adopt_certificate,
    seed_of,
    warn_if_short,
)
from streamhik.estimators.scoring import compare, scoring_map
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.model import Model
from streamhik.svm.options import Options
from streamhik.svm.training import WarmState, train

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAME_NAME = [field.name for field in fields(Options) if field.name != "seed"]


class HIKClassifier(ClassifierMixin, BaseEstimator):
    """An SVM with the histogram intersection kernel, or another additive one, trained streaming.

    X is a SciPy, NumPy or Dask matrix, a data frame, a store, or the path or URL of a store or
    of LIBSVM text. Stores and text bring their own labels.

    Parameters
    ----------
    C : cost of a margin error. By default 2 over the mean of k(x, x).
    bias : value of a constant feature, negative for none. By default chosen from the data.
    tol : relative duality gap at which training stops.
    kernel : "hik", "ehik", "ghik", "logistic", "tanh", "chi2", "jensen_shannon", "hellinger",
        or a non-decreasing function g, for the kernel g(min(a, b)).
    gamma, power : the rate of "ehik", by default 1 over the top level, and the exponent of "ghik".
    levels, quantizer : how many levels values are rounded to, placed "adaptive" or "uniform".
    loss : "squared_hinge" or "hinge".
    solver : "dual", "primal" or "crammer_singer".
    class_weight : a factor on C for each label, or "balanced".
    scale_rows : scale each row to unit "l1" or "l2" length.
    scale_features : divide each feature by its largest magnitude.
    max_passes : stop after this many passes, with a ConvergenceWarning.
    memory : bound on peak memory, in bytes or as in "2GB", not counting the caller's own arrays.
    scratch : folder for the rows that do not fit in `memory`.
    warm_start : start each fit from the one before, on the same rows.
    random_state : the same data, parameters and integer give the same model.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, intercept_ : as everywhere in scikit-learn.
    C_ : the C that was used.
    n_iter_ : passes over the rows.
    gap_, primal_, dual_, converged_ : the model's relative duality gap, the two objectives that
        certify it, and whether it is within `tol`.
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        bias: float | None = None,
        tol: float = Options.tol,
        kernel: str | Callable[[Any], Any] = Options.kernel,
        gamma: float | None = None,
        power: float = Options.power,
        levels: int | None = None,
        quantizer: str = Options.quantizer,
        loss: str = Options.loss,
        solver: str = Options.solver,
        class_weight: Mapping[Any, float] | str | None = None,
        scale_rows: str | None = None,
        scale_features: bool = False,
        max_passes: int = Options.max_passes,
        memory: int | str | None = None,
        scratch: str | os.PathLike[str] | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = Options.seed,
    ) -> None:
        self.C = C
        self.bias = bias
        self.tol = tol
        self.kernel = kernel
        self.gamma = gamma
        self.power = power
        self.levels = levels
        self.quantizer = quantizer
        self.loss = loss
        self.solver = solver
        self.class_weight = class_weight
        self.scale_rows = scale_rows
        self.scale_features = scale_features
        self.max_passes = max_passes
        self.memory = memory
        self.scratch = scratch
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        multilabel: bool = False,
        label: str | None = None,
    ) -> Self:
        """Train. y is one label a row, or for multi-label a 0/1 indicator or lists of labels.

        `multilabel` says that a text file has lists of labels, and `label` names the column of
        an AnnData store's obs that holds them.
        """
        options = self._options()
        source, indicator_width = self._labelled_source(X, y, multilabel, label)
        state = (getattr(self, "_state", None) or WarmState()) if self.warm_start else None
        model = train(
            source,
            options,
            sample_weight=inputs.checked_weights(sample_weight),
            state=state,
            reserved=SCIKIT_LEARN_BYTES,
        )
        self._state = state
        self._adopt(model, label, indicator_width)
        warn_if_short(self)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each row and class. Two classes get one a row, positive for the larger."""
        return self._as_scores(self._stacked(Model.scores, X), absent=-1)

    def predict(self, X: Any) -> np.ndarray:
        """A label for each row. For multi-label, a 0/1 indicator with `classes_` as its columns."""
        decided = self._stacked(_decide, X)
        if self._model.multilabel:
            return self._widened(decided.astype(int), absent=0)
        return self.classes_[decided]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, against y or else X's own labels. Multi-label rows must match exactly."""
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
        """Write the model file that `streamhik.load` and the command line read."""
        check_is_fitted(self)
        self._model.save(os.fspath(path), overwrite=overwrite)

    def top_features(self, n: int = 10, label: Any = None) -> dict[Any, float]:
        """The most influential features, on the class `label` or on any, with their influence."""
        check_is_fitted(self)
        return {
            self._name(f): value for f, value in explanation.top_features(self._model, n, label)
        }

    def explain(self, X: Any, row: int = 0, label: Any = None) -> dict[Any, float]:
        """What each feature of a row adds to the score of `label`, by default its best class."""
        block = explanation.row_of(self._source(X), row)
        _, _, terms = explanation.contributions(self._model, block, label)
        return {self._name(feature): term for feature, term in terms}

    def curve(self, feature: Any) -> tuple[np.ndarray, np.ndarray]:
        """A feature's value at each level, and what it adds there to `decision_function`."""
        check_is_fitted(self)
        values, scores = self._model.curve(self._id(feature))
        return values, self._as_scores(scores, absent=0)

    def plot_curves(self, features: Sequence[Any] | None = None, label: Any = None) -> "Figure":
        """Draw the curves of `features`, by default the six most influential."""
        check_is_fitted(self)
        features = list(self.top_features(6, label) if features is None else features)
        titles = {self._id(f): f if isinstance(f, str) else f"feature {f}" for f in features}
        return plots.curves(self._model, titles, label)

    def plot_gap(self) -> "Figure":
        """Draw the relative duality gap by pass."""
        check_is_fitted(self)
        return plots.gap(self._model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def _options(self) -> Options:
        chosen = {name: getattr(self, name) for name in _SAME_NAME}
        chosen["scratch"] = self.scratch and os.fspath(self.scratch)
        return Options(seed=seed_of(self.random_state), **chosen)

    def _labelled_source(
        self, X: Any, y: Any, multilabel: bool, label: str | None
    ) -> tuple[Source, int | None]:
        """The rows to train on, and the width of y if it is an indicator."""
        if inputs.is_stored(X):
            self.__dict__.pop("feature_names_in_", None)
            return as_source(X, y, multilabel=multilabel, label=label), None
        matrix = inputs.checked_matrix(self, X)
        validate_data(self, X, y, skip_check_array=True)
        y = inputs.checked_labels(y, multilabel)
        return as_source(matrix, y, multilabel=multilabel, label=label), inputs.indicator_width(y)

    def _source(self, X: Any, labelled: bool = False) -> Source:
        check_is_fitted(self)
        if inputs.is_stored(X):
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
        return np.concatenate(list(scoring_map(function, self._model, source)))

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
        adopt_certificate(self, model.certificate)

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
    model = Model.load(path)
    chosen = {name: getattr(model.options, name) for name in _SAME_NAME}
    classifier = HIKClassifier(random_state=model.options.seed, **chosen)
    classifier._adopt(model, None, None)
    return classifier


def _decide(model: Model, block: Block) -> np.ndarray:
    return model.decide(model.scores(block))


def _right(model: Model, block: Block) -> np.ndarray:
    if block.labels is None:
        raise StreamhikError("score needs y, because X has no labels of its own")
    return compare(model.classes, _decide(model, block), block.labels, block.label_indptr)[0]
