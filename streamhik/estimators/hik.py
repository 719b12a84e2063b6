"""The trainer as a scikit-learn classifier."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from streamhik.data.blocks import Block
from streamhik.data.labels import as_labels, plain_labels
from streamhik.estimators import inputs
from streamhik.estimators.additive import AdditiveEstimator, stacked
from streamhik.estimators.fitting import documented, is_logistic
from streamhik.models.metrics.rule import Rule, classes_at, marked_classes
from streamhik.models.model import Model
from streamhik.options import TREE_TOL, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.training.prior import Start


@documented
@dataclass(eq=False, repr=False)
class HIKClassifier(ClassifierMixin, AdditiveEstimator):
    """An SVM with the histogram intersection kernel, or another additive one, trained streaming.

    X is a SciPy, NumPy or Dask matrix, a data frame, AnnData, a store, or the path or URL of a
    store, a table or LIBSVM text. Files bring their own labels.

    Parameters
    ----------
    tol : float, optional
        Stop at this relative duality gap. By default 0.001, or 0.1 in a tree.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted. Those read from text are float64.
    intercept_ : ndarray
        One for each column of `decision_function`.
    threshold_ : float or None
        The score, or with the logistic loss the probability, above which `predict` says yes.
        More than two competing classes have none.
    """

    _: KW_ONLY
    tol: float | None = None
    solver: str = Options.solver
    class_weight: Mapping[Any, float] | str | None = Options.class_weight
    threshold: str | float | None = Options.threshold
    tree: str = Options.tree
    prune: float | None = Options.prune

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        **reading: Any,
    ) -> Self:
        """Learn from more rows, without the earlier ones. They may have new features.

        The first rows settle the levels, the scaling and C. The certificate is the last call's.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes : array, optional
            All classes that will ever come. By default, those of the first call.
        **reading
            As in `fit`.

        Returns
        -------
        HIKClassifier
            Itself, updated.
        """
        model, known = getattr(self, "_model", None), getattr(self, "classes_", None)
        source, width = self._labelled_source(X, y, reading, model)
        given = None if classes is None else np.unique(plain_labels(np.asarray(classes)))
        if known is not None and given is not None and not np.array_equal(known, given):
            raise StreamhikError(f"classes={classes!r} is not the same as in the first call")
        known = given if known is None else known
        if width and known is not None and not np.array_equal(known, range(width)):
            raise StreamhikError(f"y has {width} columns, whose numbers are not the classes")
        self._train(
            source,
            sample_weight,
            Start(model, np.arange(width) if width else known),
            width,
            reading.get("validate"),
        )
        self._warn_if_short()
        return self

    def decision_function(self, X: Any, **reading: Any) -> np.ndarray:
        """Score each row for each class.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        ndarray
            A column for each class. Two classes get one score a row, positive for the larger.
        """
        return self._as_scores(self._stacked(Model.scores, X, **reading), absent=-1)

    def predict(
        self, X: Any, *, top: int | None = None, threshold: float | None = None, **reading: Any
    ) -> Any:
        """Label each row.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        top : int, optional
            Give each row's so many best classes or labels, best first.
        threshold : float, optional
            In place of `threshold_`. For multi-label with `top`, the indicator marks those of
            the best labels that are above it.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        ndarray or csr_array
            A label a row. For multi-label, a 0/1 indicator with `classes_` as its columns, which
            is sparse if the model is a tree.
        """
        if not self.__sklearn_is_fitted__():  # The full check is a tenth of one row's time.
            check_is_fitted(self)
        rule = self._model.rule.asked(top, threshold)
        decided = self._decided(_answers, rule, X, reading)
        if rule.ranks:
            return self._model.classes[decided]
        if self._model.multilabel:
            return self._widened(decided.astype(int), absent=0)
        return self.classes_[decided]

    @available_if(is_logistic)
    def predict_proba(self, X: Any, **reading: Any) -> np.ndarray:
        """Give each class's probability. The method exists only with `loss="logistic"`.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        ndarray
            A column for each of `classes_`. A row sums to 1, except for multi-label.
        """
        return self._widened(self._stacked(_probabilities, X, **reading), absent=0)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> float:
        """Measure the accuracy. Multi-label rows must match exactly.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        y : array or list, optional
            The true labels. By default X's own.
        sample_weight : array, optional
            How much each row counts, times the model's column of weights if X has it.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        float
            From 0 to 1.
        """
        weights = self._score_weights(X, sample_weight, reading)
        rule = self._model.rule
        if y is None:
            right = self._decided(_right, rule, X, reading)
        else:
            decided = self._decided(_answers, rule, X, reading)
            y = inputs.checked_labels(y, self._model.multilabel)
            labels, indptr = as_labels(y, decided.shape[0])
            if inputs.indicator_width(y) == len(self.classes_):
                labels = self.classes_[labels]
            right = _matches(rule, decided, labels, indptr)
        check_consistent_length(right, weights)
        known = inputs.with_labels(right)
        return float(np.average(right[known], weights=None if weights is None else weights[known]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _options(self) -> Options:
        options = super()._options()
        return options if self.tol is None else replace(options, given=options.given | {"tol"})

    def _adopt_options(self, options: Options) -> Self:
        default = TREE_TOL if options.tree == "yes" else Options.tol
        tol = None if options.tol == default else options.tol
        return super()._adopt_options(options).set_params(tol=tol)

    def _decided(
        self, function: Callable[..., Any], rule: Rule, X: Any, reading: dict[str, Any]
    ) -> Any:
        """Apply a function that needs only the rule's answers, for which a tree is searched."""
        places = self._model.places(rule)
        return stacked(self._by_block(partial(function, rule), X, reading, places))

    def _as_scores(self, scores: np.ndarray, absent: int) -> np.ndarray:
        binary = scores.shape[1] == 1 and not self._model.multilabel
        return scores[:, 0] if binary else self._widened(scores, absent)

    def _widened(self, columns: Any, absent: int) -> Any:
        """Put back the columns of an indicator y that held no 1, and so have no table."""
        if len(self._model.classes) == len(self.classes_):
            return columns
        if sp.issparse(columns):
            places = self._model.classes[columns.indices]
            return _indicator(places, columns.indptr, len(self.classes_)).astype(columns.dtype)
        wide = np.full((*columns.shape[:-1], len(self.classes_)), absent, columns.dtype)
        wide[..., self._model.classes] = columns
        return wide

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        width = model.indicator_width
        self.classes_ = np.arange(width) if width else model.classes
        self.intercept_ = self._widened(model.intercepts, absent=-1)
        self.threshold_ = model.rule.shown_threshold


def _answers(rule: Rule, model: Model, block: Block) -> Any:
    scores, _, _, candidates = model.searched(block, rule)
    if rule.ranks:
        return classes_at(rule.best(scores, rule.top), candidates)
    decided = rule.decide(scores)
    if candidates is not None and rule.multilabel:
        return _indicator(*marked_classes(decided, candidates), len(rule.classes))
    return classes_at(decided, candidates)


def _indicator(codes: np.ndarray, indptr: np.ndarray, width: int) -> Any:
    return sp.csr_array((np.ones(len(codes), bool), codes, indptr), (len(indptr) - 1, width))


def _probabilities(model: Model, block: Block) -> np.ndarray:
    return np.exp(model.rule.log_probabilities(model.scores(block)))


def _right(rule: Rule, model: Model, block: Block) -> np.ndarray:
    if block.labels is None:
        raise StreamhikError("score needs y, because X has no labels of its own")
    right = _matches(rule, _answers(rule, model, block), block.labels, block.label_indptr)
    return right if block.unlabelled is None else np.where(block.unlabelled, np.nan, right)


def _matches(rule: Rule, decided: Any, labels: Any, indptr: np.ndarray | None) -> np.ndarray:
    codes = rule.codes(labels)
    if indptr is None and not rule.multilabel:
        return decided == codes
    one_each, width = np.arange(decided.shape[0] + 1), len(rule.classes) + 1
    # Unknown labels have the last column, which no answer marks.
    truth = _indicator(codes % width, one_each if indptr is None else indptr, width)
    answers = sp.csr_array(decided) if rule.multilabel else _indicator(decided, one_each, width)
    answers.resize(truth.shape)
    return np.diff((answers != truth).indptr) == 0
