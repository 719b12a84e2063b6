"""One classifier from several views of the same rows."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.gram.kernels import Kernel, name_of
from streamhik.calibration.gram.lazy import as_dask
from streamhik.calibration.gram.views import View, as_in_training, as_views, labels_of, paired
from streamhik.calibration.learning import calibration_file as files
from streamhik.calibration.learning import combination as multikernel
from streamhik.calibration.learning.classifier import decide
from streamhik.calibration.learning.combination import MultiKernel, Settings
from streamhik.data.labels import as_labels
from streamhik.estimators.fitting import (
    SCIKIT_LEARN_BYTES,
    adopt_certificate,
    seed_of,
    warn_if_short,
)
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.options import Options

if TYPE_CHECKING:
    import dask.array as da


class MultiKernelClassifier(ClassifierMixin, BaseEstimator):
    """An SVM on several kernels, calibrated by histogram matching and then combined.

    Views are a list or dict of stores, paths or matrices with the same rows, or a single one for
    all kernels. No Gram matrix is held: training goes through landmarks.

    Parameters
    ----------
    kernels : one for each view, or one for all. Those of `gram`, with any parameters after
        colons, as in "rbf:gamma=0.1". With "precomputed", `fit` takes n x n matrices and
        `predict` test-by-train ones.
    template : the number of the kernel that the others are matched to; "mean" for the mean of
        their quantile functions; "scaled" for plain scaling; None to leave them as they are; or
        "cv" to choose among the first three kinds by cross-validation on training rows.
    combine : "average", or "mkl" to learn a weight for each kernel.
    C : cost of a margin error. By default 2 / (mean diagonal - mean entry) of the combined kernel.
    p : the norm over kernels in "mkl", above 1 and at most 2. Nearer 1 favours fewer kernels.
    landmarks : how many training rows span the solution. With all of them it is the exact SVM.
    exact : summarise every entry, or only sampled pairs. By default, sample beyond 65,536 rows.
    tol : stop at this relative duality gap.
    max_passes : give up after this many passes, with a ConvergenceWarning.
    memory : bound on memory while training, such as "2GB". By default, what is free.
    scratch : folder for features that do not fit, and for text converted to stores.
    random_state : the same data, parameters and integer give the same model.

    Attributes
    ----------
    classes_ : the sorted labels.
    template_, template_scores_ : the template used, and each candidate's accuracy under "cv".
    kernels_ : the kernels, with the `gamma` that the data gave.
    summaries_, rank_error_ : each kernel's distribution, and the largest of their rank errors.
    weights_ : of the calibrated kernels. They sum to 1.
    negative_share_ : the part of the combined kernel's spectrum that is negative and left out.
    C_, n_iter_, primal_, dual_, gap_, converged_ : how the solver ended.
    """

    def __init__(
        self,
        kernels: Any = "hik",
        template: int | str | None = Settings.template,
        combine: str = Settings.combine,
        *,
        C: float | None = None,
        p: float = Settings.p,
        landmarks: int = Settings.landmarks,
        exact: bool | None = None,
        tol: float = Options.tol,
        max_passes: int = Options.max_passes,
        memory: int | str | None = None,
        scratch: str | os.PathLike[str] | None = None,
        random_state: int | np.random.RandomState | None = Options.seed,
    ) -> None:
        self.kernels = kernels
        self.template = template
        self.combine = combine
        self.C = C
        self.p = p
        self.landmarks = landmarks
        self.exact = exact
        self.tol = tol
        self.max_passes = max_passes
        self.memory = memory
        self.scratch = scratch
        self.random_state = random_state

    def fit(self, views: Any, y: Any = None) -> "MultiKernelClassifier":
        """Calibrate, combine and train. Stores and text bring their own labels."""
        self._fit(views, y, train=True)
        warn_if_short(self)
        return self

    def calibrate(self, views: Any, y: Any = None) -> "MultiKernelClassifier":
        """Fit only the maps, for `gram`. Labels are needed only to choose the template."""
        return self._fit(views, y, train=False)

    def decision_function(self, views: Any) -> np.ndarray:
        """A score for each row and class. Two classes get one a row, positive for the larger."""
        opened = self._views(views)
        scores = np.concatenate(list(self.model_.scores(opened)))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, views: Any) -> np.ndarray:
        opened = self._views(views)
        codes = np.concatenate([decide(scores) for scores in self.model_.scores(opened)])
        return self.classes_[codes]

    def score(self, views: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. Stores and text bring their own labels."""
        opened = self._views(views)
        labels = _labels(opened, y)
        if labels is None:
            raise StreamhikError("the views have no labels; expected y")
        return super().score(opened, labels, sample_weight)

    def gram(self, views: Any, training_views: Any = None) -> "da.Array":
        """The calibrated, combined kernel as a lazy Dask array, like `streamhik.gram(X, Y)`."""
        left = self._views(views)
        right = None if training_views is None else self._views(training_views)
        return as_dask(self.model_.gram(left, right))

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write one file, for `streamhik.load` and `streamhik predict`."""
        check_is_fitted(self)
        files.save(self.model_, path, overwrite)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        specs = self.kernels if isinstance(self.kernels, list | tuple) else [self.kernels]
        tags.input_tags.sparse = True
        # So that scikit-learn's splitters cut a precomputed matrix by its columns too.
        tags.input_tags.pairwise = all(name_of(spec).endswith("precomputed") for spec in specs)
        return tags

    def _fit(self, views: Any, y: Any, train: bool) -> "MultiKernelClassifier":
        settings = Settings(self.template, self.combine, self.p, self.landmarks, self.exact)
        options = Options(
            C=self.C,
            tol=self.tol,
            max_passes=self.max_passes,
            seed=seed_of(self.random_state),
            memory=self.memory,
            scratch=self._scratch,
        )
        specs, opened = paired(self.kernels, as_views(views, scratch=self._scratch))
        kernels = [Kernel.parse(spec) for spec in specs]
        labels = _labels(opened, y)
        model = multikernel.fit(
            opened, kernels, labels, settings, options, train, SCIKIT_LEARN_BYTES
        )
        return self._adopt(model)

    @property
    def _scratch(self) -> str | None:
        return None if self.scratch is None else os.fspath(self.scratch)

    def _views(self, views: Any) -> list[View]:
        check_is_fitted(self)
        return as_in_training(views, self.model_.calibration.names, scratch=self._scratch)

    def _adopt(self, model: MultiKernel) -> "MultiKernelClassifier":
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        calibration = model.calibration
        self.model_ = model
        self.template_, self.template_scores_ = calibration.template, calibration.scores
        self.kernels_ = [kernel.function or str(kernel) for kernel in calibration.kernels]
        self.summaries_, self.rank_error_ = calibration.summaries, calibration.rank_error
        self.weights_, self.negative_share_ = model.weights, model.negative_share
        if model.classifier:
            self.classes_ = model.classifier.classes
            adopt_certificate(self, model.classifier.certificate)
        return self


def load_calibration(path: str) -> MultiKernelClassifier:
    model = files.load(path)
    options = model.options
    return MultiKernelClassifier(
        list(map(str, model.calibration.kernels)),
        **asdict(model.settings),
        C=options.C,
        tol=options.tol,
        max_passes=options.max_passes,
        random_state=options.seed,
    )._adopt(model)


def _labels(views: list[View], y: Any) -> np.ndarray | None:
    if y is None:
        return labels_of(views)
    labels, indptr = as_labels(y, views[0].shape[0])
    if indptr is not None:
        raise StreamhikError("y has several labels a row; expected one, or use TagTransfer")
    return labels
