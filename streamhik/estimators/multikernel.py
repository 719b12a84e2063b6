"""One classifier from several views of the same rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.gram.kernels import Kernel, name_of
from streamhik.calibration.gram.lazy import as_dask
from streamhik.calibration.learning import calibration_file, combination
from streamhik.calibration.learning.combination import Job
from streamhik.calibration.learning.multi_kernel import MultiKernel, Settings
from streamhik.calibration.views.layout import split_columns
from streamhik.calibration.views.sets import as_views, listed, paired, single_labels
from streamhik.calibration.views.validation import ValidationViews
from streamhik.data.views import PathOptions, View
from streamhik.estimators import inputs
from streamhik.estimators.fitting import (
    SCIKIT_LEARN_BYTES,
    CertifiedEstimator,
    documented,
    is_logistic,
)
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor

if TYPE_CHECKING:
    import dask.array as da


@documented
@dataclass(eq=False, repr=False)
class MultiKernelClassifier(ClassifierMixin, CertifiedEstimator):
    """An SVM on several kernels, calibrated by histogram matching and then combined.

    Views are a list or dict of stores, paths or matrices with the same rows, or a single one for
    all kernels. No Gram matrix is held: training goes through landmarks. An open Dask cluster
    computes the blocks.

    Parameters
    ----------
    kernels : str, callable or list of them, default "hik"
        One for each view, or one for all. Those of `gram`, with any parameters after colons, as
        in "rbf:gamma=0.1". With "precomputed", `fit` takes n x n matrices and `predict`
        test-by-train ones.
    template : int, str or None, default "cv"
        The number of the kernel that the others are matched to; "mean" for the mean of their
        quantile functions; "scaled" for plain scaling; None to leave them as they are; or "cv" to
        choose among the first three kinds by cross-validation on training rows.
    combine : {"average", "mkl"}, default "average"
        Equal weights, or a learned weight for each kernel.
    C : float, optional
        Cost of a margin error. By default 2 / (mean diagonal - mean entry) of the combined kernel.
        For the logistic loss, that times the power of 4 that suits held-out rows best.
    p : float, default 1.5
        The norm over kernels in "mkl", above 1 and at most 2. Nearer 1 favours fewer kernels.
    landmarks : int, optional
        How many training rows span the solution. With all of them it is the exact SVM. By default
        1,000, more if those leave out much of the kernel, or fewer if `memory` needs it.
    columns : list, optional
        Take the views from one matrix: for each, a slice, or its columns' numbers or names.
    loss : {"squared_hinge", "hinge", "logistic"}, default "squared_hinge"
        "logistic" gives probabilities. "mkl" has a loss of its own.
    exact : bool, optional
        Summarise every entry, or only sampled pairs. By default, whichever is quicker.
    scratch : str or path-like, optional
        Folder for features that do not fit, and for text converted to stores.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels.
    template_ : int or str
        The template used.
    template_scores_ : dict
        Each candidate's accuracy under "cv".
    kernels_ : list
        The kernels, with the `gamma` that the data gave.
    summaries_ : list of Summary
        Each kernel's distribution.
    rank_error_ : float
        The largest of the summaries' rank errors.
    weights_ : ndarray of shape (kernels,)
        Of the calibrated kernels. They sum to 1.
    negative_share_ : float
        The part of the combined kernel's spectrum that is negative and left out.
    landmarks_ : int
        How many were used.
    left_out_share_ : float
        The part of the combined kernel's variance, over the training rows, that they do not span.
    validation_score_ : float or None
        The accuracy on the rows of `validate`.
    comparison_ : Comparison or None
        Under "cv", the held-out accuracy of each view `alone`, `scaled` and `matched`, each
        with its `mean` and standard `error`. Its `verdicts()` tell differences from noise.
    """

    kernels: object = "hik"
    template: int | str | None = Settings.template
    combine: str = Settings.combine
    _: KW_ONLY
    C: float | None = None
    p: float = Settings.p
    landmarks: int | None = None
    columns: Sequence[Any] | None = None
    class_weight: Mapping[Any, float] | str | None = None
    exact: bool | None = None

    def fit(
        self,
        views: object,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        validate: object = None,
    ) -> "MultiKernelClassifier":
        """Calibrate the kernels, combine them, and train.

        Parameters
        ----------
        views : list, dict or single view
            Stores, paths or matrices with the same rows.
        y : array-like of shape (rows,), optional
            The labels, or the path of a file of them. Stores and text bring their own.
        sample_weight : array-like of shape (rows,), optional
            A factor on C for each row.
        validate : views, or a pair of views and their labels, optional
            Other rows, which choose the template and C in place of folds. They are not trained on.

        Returns
        -------
        MultiKernelClassifier
            This estimator, fitted.
        """
        self._fit(views, y, sample_weight, validate, maps_only=False)
        self._warn_if_short()
        return self

    def calibrate(
        self, views: object, y: object = None, *, validate: object = None
    ) -> "MultiKernelClassifier":
        """Fit only the maps, for `gram` and `transform`.

        Parameters
        ----------
        views : list, dict or single view
            Stores, paths or matrices with the same rows.
        y : array-like of shape (rows,), optional
            The labels, which are needed only to choose the template.
        validate : views, or a pair of views and their labels, optional
            Other rows, which choose the template in place of folds. They are not trained on.

        Returns
        -------
        MultiKernelClassifier
            This estimator, fitted.
        """
        return self._fit(views, y, None, validate, maps_only=True)

    def decision_function(self, views: object) -> np.ndarray:
        """A score for each row and class.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        ndarray of shape (rows, classes) or (rows,)
            Two classes get one score a row, positive for the larger.
        """
        scores = np.concatenate(list(self._scores(views)))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, views: object) -> np.ndarray:
        """The class of each row.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        codes = np.concatenate([self.model_.rule.decide(each) for each in self._scores(views)])
        return self.classes_[codes]

    @available_if(is_logistic)
    def predict_proba(self, views: object) -> np.ndarray:
        """Each class's probability. The method exists only with `loss="logistic"`.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        ndarray of shape (rows, classes)
            A row sums to 1.
        """
        scores = np.concatenate(list(self._scores(views)))
        return np.exp(self.model_.rule.log_probabilities(scores))

    def transform(self, views: object) -> np.ndarray:
        """The landmark features, for any linear model.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        ndarray of shape (rows, features)
            Float32 rows, whose dot products are the positive part of the centred, combined kernel.
        """
        opened = self._views(views)
        return np.concatenate(list(self.model_.features(opened, choose_executor(self.n_jobs))))

    def score(
        self, views: object, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.
        y : array-like of shape (rows,), optional
            The labels. Stores and text bring their own.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
            The share of rows whose class is predicted.
        """
        opened = self._views(views)
        labels = single_labels(opened, y)
        if labels is None:
            raise StreamhikError("the views have no labels; expected y")
        rule, scores = self.model_.rule, self.model_.scores(opened, choose_executor(self.n_jobs))
        right = np.concatenate([rule.decide(each) for each in scores]) == rule.codes(labels)
        return float(np.average(right, weights=inputs.checked_weights(sample_weight)))

    def gram(
        self, views: object, training_views: object = None, *, positive: bool = False
    ) -> "da.Array":
        """The calibrated, combined kernel, like `streamhik.gram(X, Y)`.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.
        training_views : list, dict or single view, optional
            The rows that make the columns. By default, `views`.
        positive : bool, default False
            Give the centred kernel's positive part on the landmarks, which training uses. A matched
            kernel is often indefinite, and other SVM solvers may fail on it.

        Returns
        -------
        dask.array.Array of shape (rows, training rows)
            Lazy, in float32.
        """
        left = self._views(views)
        right = None if training_views is None else self._views(training_views)
        executor = choose_executor(self.n_jobs)
        return as_dask(self.model_.gram(left, right, executor, positive), executor)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write one file, for `streamhik.load` and `streamhik predict`.

        Parameters
        ----------
        path : str or path-like
            A local path or a URL.
        overwrite : bool, default True
            Replace a file of the same kind. Nothing else is ever replaced.
        """
        check_is_fitted(self)
        calibration_file.save(self.model_, path, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        specs = self.kernels if isinstance(self.kernels, list | tuple) else [self.kernels]
        # So that scikit-learn's splitters cut a precomputed matrix by its columns too.
        tags.input_tags.pairwise = all(name_of(spec).endswith("precomputed") for spec in specs)
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags

    def _fit(
        self, views: object, y: object, sample_weight: Any, validate: object, maps_only: bool
    ) -> "MultiKernelClassifier":
        settings = Settings(self.template, self.combine, self.p, self.landmarks, self.exact)
        options, job = self._options(), Job(maps_only, reserved=SCIKIT_LEARN_BYTES)
        kernels = [Kernel.parse(spec) for spec in listed(self.kernels)]
        combination.check(kernels, settings, options, job)
        opened = as_views(views, self._path_options)
        if self.columns is not None:
            if any(kernel.is_precomputed for kernel in kernels):
                raise StreamhikError("columns= takes features, not a precomputed kernel")
            opened = split_columns(opened, self.columns)
        kernels, opened = paired(kernels, opened)
        labels, weights = single_labels(opened, y), inputs.checked_weights(sample_weight)
        validation = None
        if validate is not None:
            validation = ValidationViews.open(validate, None, opened, self._path_options)
        rest = settings, options, job, choose_executor(self.n_jobs), validation
        return self._adopt(combination.fit(opened, kernels, labels, weights, *rest))

    @property
    def _path_options(self) -> PathOptions:
        return PathOptions(self.n_jobs, None if self.scratch is None else os.fspath(self.scratch))

    def _views(self, views: object) -> list[View]:
        check_is_fitted(self)
        return self.model_.layout.open(views, self._path_options)

    def _scores(self, views: object) -> Iterator[np.ndarray]:
        opened = self._views(views)
        return self.model_.scores(opened, choose_executor(self.n_jobs))

    def _adopt(self, model: MultiKernel) -> "MultiKernelClassifier":
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        calibration = model.calibration
        self.model_ = model
        self.template_, self.template_scores_ = calibration.template, calibration.scores
        self.kernels_ = [kernel.function or str(kernel) for kernel in calibration.kernels]
        self.summaries_, self.rank_error_ = calibration.summaries, calibration.rank_error
        self.weights_, self.negative_share_ = model.weights, model.negative_share
        self.left_out_share_, self.comparison_ = model.left_out_share, model.comparison
        self.validation_score_ = model.validated.accuracy if model.validated else None
        if marks := model.embedding.landmarks:
            self.landmarks_ = len(marks[0].chosen)
        if model.layout.picks:
            self.n_features_in_ = model.layout.widths[0]
        if model.classifier:
            self.classes_ = model.classifier.classes
            self._adopt_certificate(model.classifier.certificate)
        return self


def load_calibration(path: str) -> MultiKernelClassifier:
    model = calibration_file.load(path)
    kernels = list(map(str, model.calibration.kernels))
    classifier = MultiKernelClassifier(
        kernels, **asdict(model.settings), columns=model.layout.picks
    )
    return classifier._adopt_options(model.options)._adopt(model)
