"""From several views to calibrated kernels, and to one classifier on their combination."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np
from threadpoolctl import threadpool_limits

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Combined, combine
from streamhik.calibration.gram.recipes import recipe, training_recipe
from streamhik.calibration.learning.classifier import Classifier, cross_validate, train
from streamhik.calibration.learning.landmarks import Landmarks, negative_share, spread
from streamhik.calibration.matching.templates import Calibration, calibrate, checked_template
from streamhik.data.views import View, require_visible
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.svm.options import Options

_CV_ROWS = 1000


@dataclass(frozen=True)
class Settings:
    template: int | str | None = "cv"
    combine: str = "average"
    p: float = 1.5
    landmarks: int = 1000
    exact: bool | None = None

    def __post_init__(self) -> None:
        if self.combine not in ("average", "mkl"):
            raise StreamhikError(f"combine must be average or mkl, not {self.combine!r}")
        if not (isinstance(self.p, Real) and 1 < self.p <= 2):
            raise StreamhikError(f"p must be above 1 and at most 2, not {self.p!r}")
        if not (isinstance(self.landmarks, Integral) and self.landmarks >= 2):
            raise StreamhikError(f"landmarks must be a whole number from 2, not {self.landmarks!r}")


@dataclass(frozen=True)
class MultiKernel:
    settings: Settings
    options: Options
    calibration: Calibration
    weights: np.ndarray  # of the calibrated kernels; they sum to 1
    negative_share: float
    classifier: Classifier | None  # none if only the maps were asked for

    def gram(
        self, views: list[View], training_views: list[View] | None, executor: Executor
    ) -> Combined:
        right: Sequence[View | None] = training_views or [None] * len(views)
        each = zip(self.calibration.kernels, views, right, strict=True)
        parts = [recipe(*arguments, executor) for arguments in each]
        if len({part.shape for part in parts}) > 1:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise StreamhikError(f"the kernels have shapes {shapes}; expected one shape")
        return Combined(parts, self.calibration.maps, self.weights.tolist())

    def scores(self, views: list[View], executor: Executor) -> Iterator[np.ndarray]:
        if self.classifier is None:
            raise StreamhikError("this calibration holds only maps; fit it with labels to predict")
        return self.classifier.scores(self.calibration, views, executor)


def fit(
    views: list[View],
    kernels: list[Kernel],
    labels: np.ndarray | None,
    settings: Settings,
    options: Options,
    executor: Executor,
    maps_only: bool = False,
    reserved: int = 0,
) -> MultiKernel:
    """Calibrate the kernels, and unless `maps_only` also fit a classifier.

    `reserved` is the part of `options.memory` that the caller holds.
    """
    template = checked_template(settings.template, len(kernels))
    for kernel in kernels:
        if kernel.is_distance:
            raise StreamhikError(
                f"{kernel} is a distance; expected a kernel, such as rbf, exp_l1 or exp_chi2"
            )
    unready = [
        training_recipe(kernel, view, executor) for kernel, view in zip(kernels, views, strict=True)
    ]
    rows = views[0].shape[0]
    classes, codes = np.empty(0), np.zeros(rows, int)
    if not maps_only or (template == "cv" and len(kernels) > 1):
        classes, codes = _encode(labels, rows)
    if not maps_only:
        Budget(options.memory, reserved)  # refuses a hopeless budget before the long passes
    require_visible(views, executor)

    # Tasks already fill the cores, and one BLAS thread gives the same bits here as on a worker.
    with threadpool_limits(1, "blas"):
        matrices = [matrix.ready(executor) for matrix in unready]
        drawn = np.random.default_rng(options.seed).permutation(rows)
        taken = np.sort(drawn[: max(settings.landmarks, _CV_ROWS)])
        pools, grams = zip(*(Landmarks.take(m, taken, executor) for m in matrices), strict=True)
        for_cv = taken.searchsorted(drawn[:_CV_ROWS])  # in random order, for dealing into folds
        samples = [among[np.ix_(for_cv, for_cv)] for among in grams]
        units = _units(grams, views)
        score = partial(cross_validate, codes[taken[for_cv]], options)
        calibration = calibrate(
            matrices, template, samples, units, score, settings.exact, options.seed, executor
        )

        at = np.sort(taken.searchsorted(drawn[: settings.landmarks]))
        among = [values[np.ix_(at, at)] for values in grams]
        del samples, grams
        weights, classifier = np.full(len(kernels), 1 / len(kernels)), None
        if not maps_only:
            landmarks = [pool.subset(at) for pool in pools]
            p = settings.p if settings.combine == "mkl" else None
            classifier, weights = train(
                calibration, views, landmarks, among, classes, codes, p, options, reserved, executor
            )
        share = negative_share(combine(among, calibration.maps, weights.tolist()))
    return MultiKernel(settings, options, calibration, weights, share, classifier)


def _encode(labels: np.ndarray | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    if labels is None:
        raise StreamhikError(
            "the views have no labels; expected them in order to train or to choose the template"
        )
    if len(labels) != rows:
        raise StreamhikError(f"got {len(labels):,} labels; expected {rows:,}, one for each row")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise StreamhikError(f"every label is {classes[0]}; expected at least two classes")
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise StreamhikError("the labels are continuous; expected whole numbers or strings")
    return classes, codes


def _units(grams: Sequence[np.ndarray], views: list[View]) -> list[float]:
    units = [spread(among) for among in grams]
    for unit, among, view in zip(units, grams, views, strict=True):
        if unit < 0 and not among.diagonal().any():
            raise StreamhikError(
                f"{view.name} has a zero diagonal; expected a kernel, or exp_precomputed as the "
                "kernel for a matrix of distances"
            )
    return units
