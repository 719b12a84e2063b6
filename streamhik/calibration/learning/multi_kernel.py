"""A finished calibration, and what it does with new rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from streamhik.calibration.gram.matrices import Combined, Matrix, Product
from streamhik.calibration.gram.recipes import recipe
from streamhik.calibration.learning.classifier import Classifier
from streamhik.calibration.learning.comparison import Comparison, Validated
from streamhik.calibration.learning.embedding import Embedding, map_rows
from streamhik.calibration.matching.templates import Calibration
from streamhik.calibration.views.layout import ViewSchema
from streamhik.data.views import View, require_visible
from streamhik.models.metrics.rule import Rule
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor

_CHECKED_ROWS, _RARE = 32, 0.005  # the last is a share of the training entries at each end


@dataclass(frozen=True)
class Settings:
    template: int | str | None = "cv"
    combine: str = "average"
    p: float = 1.5
    landmarks: int | None = None
    exact: bool | None = None

    def __post_init__(self) -> None:
        if self.combine not in ("average", "mkl"):
            raise StreamhikError(f"--combine must be average or mkl, not {self.combine!r}")
        if not (isinstance(self.p, Real) and 1 < self.p <= 2):
            raise StreamhikError(f"--p must be above 1 and at most 2, not {self.p!r}")
        count = 2 if self.landmarks is None else self.landmarks
        if not (isinstance(count, Integral) and count >= 2):
            raise StreamhikError(f"--landmarks must be a whole number from 2, not {count!r}")


@dataclass(frozen=True)
class MultiKernel:
    settings: Settings
    options: Options
    layout: ViewSchema
    calibration: Calibration
    weights: np.ndarray  # of the calibrated kernels; they sum to 1
    negative_share: float
    embedding: Embedding
    classifier: Classifier | None  # none if only the maps were asked for
    left_out_share: float | None = None  # of the kernel's variance, by the landmarks
    comparison: Comparison | None = None
    validated: Validated | None = None  # if validation rows were held out, and not folds

    @property
    def rule(self) -> Rule:
        if self.classifier is None:
            raise StreamhikError("this calibration holds only maps; fit it with labels to predict")
        return Rule(self.classifier.classes, logistic=self.options.loss == "logistic")

    def gram(
        self,
        views: list[View],
        training_views: list[View] | None,
        executor: Executor,
        positive: bool = False,
    ) -> Matrix:
        right: Sequence[View | None] = training_views or [None] * len(views)
        each = zip(self.calibration.kernels, views, right, strict=True)
        parts = [recipe(*arguments, executor) for arguments in each]
        if len({part.shape for part in parts}) > 1:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise StreamhikError(f"the kernels have shapes {shapes}; expected one shape")
        whole = Combined(parts, self.calibration.maps, self.weights.tolist())
        if not positive:
            return whole
        left = self._features(views)[0]
        if training_views in (None, views):
            if whole.shape[0] != whole.shape[1]:
                raise StreamhikError("the positive part of test rows needs the training views too")
            return Product(left, left, whole)
        return Product(left, self._features(training_views or views)[0], whole)

    def features(self, views: list[View], executor: Executor) -> Iterator[np.ndarray]:
        return map_rows(*self._features(views), views, "landmark features", executor)

    def scores(self, views: list[View], executor: Executor) -> Iterator[np.ndarray]:
        assert self.rule and self.classifier
        require_visible(views, executor)
        parts = self.embedding.beside(self.calibration, views)
        if views[0].shape[0] >= _CHECKED_ROWS:
            self._warn_if_unlike(parts, views, executor)
        return self.classifier.scores(parts, views, executor)

    def _features(self, views: list[View]) -> tuple[Callable[[slice], np.ndarray], int]:
        if not self.embedding.projections:
            raise StreamhikError("this calibration's file predates landmark features; fit it again")
        weights = self.weights.tolist() if len(self.embedding.projections) > 1 else [1.0]
        return self.embedding.features(self.calibration, views, weights)

    def _warn_if_unlike(self, parts: list[Combined], views: list[View], executor: Executor) -> None:
        """Warn of values unlike training's: the only sign that two unnamed views were swapped."""
        blocks = executor.map(_first_rows, [part.parts[0] for part in parts])
        for view, block, summary in zip(views, blocks, self.calibration.summaries, strict=True):
            low, high = summary.quantile([_RARE, 1 - _RARE]).astype(np.float32)
            if ((block < low) | (block > high)).mean() > 0.5:
                warnings.warn(
                    f"{view.name} is unlike the rows that its kernel was calibrated on; check the"
                    " order of the views and of their columns",
                    stacklevel=1,
                )


def _first_rows(matrix: Matrix) -> np.ndarray:
    return matrix.block(slice(0, _CHECKED_ROWS), slice(0, min(matrix.shape[1], 2 * _CHECKED_ROWS)))
