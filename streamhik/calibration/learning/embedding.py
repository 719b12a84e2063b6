"""From a row's views to its landmark features, whose dot products are the combined kernel."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamhik.calibration.gram.matrices import Chosen, Combined, Matrix
from streamhik.calibration.learning.landmarks import Landmarks, Projection
from streamhik.calibration.matching.templates import Calibration
from streamhik.data.blocks import slices
from streamhik.data.views import View, require_visible
from streamhik.runtime import progress
from streamhik.runtime.executor import Executor

BLOCK_VALUES = 1 << 19  # kernel values against the landmarks, in one task


@dataclass(frozen=True)
class Embedding:
    """The landmarks with their projections: one for averaged kernels, or else one a kernel."""

    landmarks: list[Landmarks]
    projections: list[Projection]  # the first files have none

    @property
    def widths(self) -> list[int]:
        return [projection.basis.shape[1] for projection in self.projections]

    def beside(self, calibration: Calibration, views: list[View]) -> list[Combined]:
        """Return each view's calibrated kernel against the landmarks."""
        each = zip(self.landmarks, calibration.kernels, views, calibration.maps, strict=True)
        return [
            Combined([marks.against(kernel, view, calibration.rows)], [mapping], [1])
            for marks, kernel, view, mapping in each
        ]

    def features(
        self, calibration: Calibration, views: list[View], weights: Sequence[float]
    ) -> tuple[Callable[..., np.ndarray], int]:
        """Return a function from a span of rows to its features, and a good length of span."""
        groups = self.beside(calibration, views)
        if len(self.projections) < len(groups):
            parts = [group.parts[0] for group in groups]
            groups = [Combined(parts, calibration.maps, [1 / len(parts)] * len(parts))]
        return partial(_features, groups, self.projections, weights), rows_a_task(groups)


def rows_beside(landmarks: int) -> int:
    """Return a task's rows. It first arranges the landmarks, so many of those need many rows."""
    return max(BLOCK_VALUES // landmarks, min(landmarks // 6, 512), 64)


def rows_a_task(matrices: Sequence[Matrix]) -> int:
    return min(rows_beside(matrices[0].shape[1]), *(matrix.chunks[0] for matrix in matrices))


def map_rows(
    task: Callable[[slice], np.ndarray],
    step: int,
    views: list[View],
    stage: str,
    executor: Executor,
) -> Iterator[np.ndarray]:
    require_visible(views, executor)
    with progress.stage(stage, views[0].shape[0]) as bar:
        for block in executor.map(task, slices(views[0].shape[0], step)):
            bar.advance(len(block), len(block))
            yield block


def gather(
    make: Callable[[slice, np.ndarray], np.ndarray],
    step: int,
    taken: np.ndarray,
    executor: Executor,
) -> np.ndarray:
    """Make only these rising rows. `make` takes a span of up to `step` rows, and places in it."""
    runs = np.split(taken, np.flatnonzero(np.diff(taken // step)) + 1)
    return np.concatenate(list(executor.map(partial(_run_of, make), runs)))


def _run_of(make: Callable[[slice, np.ndarray], np.ndarray], run: np.ndarray) -> np.ndarray:
    return make(slice(int(run[0]), int(run[-1]) + 1), run - run[0])


def _features(
    groups: Sequence[Matrix],
    projections: list[Projection],
    weights: Sequence[float],
    rows: slice,
    chosen: Chosen = None,
) -> np.ndarray:
    parts = []
    for group, project, weight in zip(groups, projections, weights, strict=True):
        block = group.block(rows, slice(0, group.shape[1]), chosen)
        parts.append(project(block) * math.sqrt(weight))
    return np.hstack(parts)
