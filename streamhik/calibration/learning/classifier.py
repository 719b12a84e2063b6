"""The SVM on calibrated kernels: landmark features, streamed into the linear solver."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamhik.calibration.gram.matrices import Combined, Matrix
from streamhik.calibration.learning import mkl
from streamhik.calibration.learning.landmarks import Landmarks, Projection
from streamhik.calibration.matching.templates import Calibration, average
from streamhik.data.views import View, require_visible, spans
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD
from streamhik.svm.certificate import Certificate
from streamhik.svm.linear import LinearTrainer
from streamhik.svm.options import Options

_FOLDS, _CV_TOL = 3, 1e-2
_BLOCK_VALUES = 1 << 19  # kernel values against the landmarks, in one task
_TASK_BYTES = 20 << 20  # those values in their several forms
_VALUE_BYTES = 48  # a task's copies of the rows, for each value in the landmarks' rows
_SCIPY_BYTES = 20 << 20


@dataclass(frozen=True)
class Classifier:
    """The scores are `intercepts + sum_j map_j(K_j(X, landmarks)) @ coefficients[j]`."""

    classes: np.ndarray
    landmarks: list[Landmarks]
    coefficients: np.ndarray  # (views, landmarks, problems)
    intercepts: np.ndarray
    certificate: Certificate

    def scores(
        self, calibration: Calibration, views: list[View], executor: Executor
    ) -> Iterator[np.ndarray]:
        """Decision values, block after block: one column for two classes, else one a class."""
        require_visible(views, executor)
        parts = _beside(calibration, self.landmarks, views)
        task = partial(_scores, parts, self.coefficients, self.intercepts)
        return _map_rows(task, parts, "predicting", executor)


def train(
    calibration: Calibration,
    views: list[View],
    landmarks: list[Landmarks],
    among: list[np.ndarray],
    classes: np.ndarray,
    codes: np.ndarray,
    p: float | None,
    options: Options,
    reserved: int,
    executor: Executor,
) -> tuple[Classifier, np.ndarray]:
    """The classifier and the kernels' weights, which are equal unless MKL's `p` is given.

    `among` holds each kernel between the landmarks. The average has one projection, and MKL has
    one for each kernel.
    """
    count, rows, maps = len(views), len(codes), calibration.maps
    groups, weights = _beside(calibration, landmarks, views), np.full(count, 1 / count)
    project = partial(Projection.of, extrapolates=len(among[0]) < rows)
    if p is None:
        groups = [Combined([group.parts[0] for group in groups], maps, weights.tolist())]
        projections, theta = [project(average(among, maps))], np.ones(1)
    else:
        projections = [project(mapping(each)) for mapping, each in zip(maps, among, strict=True)]
        theta = mkl.equal_weights(count, p)
    # Features are scaled to rows of about unit length, where a bias feature of 1 suits any kernel.
    unit = float(theta @ [projection.spread for projection in projections])
    if unit == 0:
        raise StreamhikError("the combined kernel is constant; expected rows that differ")
    C = options.C or 2 / unit
    widths = [projection.basis.shape[1] for projection in projections]
    held = sum(each.basis.nbytes for each in projections) + sum(each.nbytes for each in among)
    values = [0 if marks.rows is None else marks.rows.size for marks in landmarks]
    held += 12 * sum(values) + executor.local.count * (_TASK_BYTES + _VALUE_BYTES * max(values))
    with LinearTrainer(
        _map_rows(
            partial(_features, groups, projections, unit), groups, "landmark features", executor
        ),
        (rows, sum(widths)),
        codes,
        len(classes),
        replace(options, bias=1.0, solver="dual" if p is None else "crammer_singer"),
        executor.local,
        reserved=reserved + _SCIPY_BYTES + held,
    ) as trainer:
        if p is None:
            linear = trainer.fit(C * unit)
        else:
            linear, theta = mkl.learn_weights(trainer, widths, C * unit, p, options.tol)
            weights = theta / theta.sum()

    # Fold the projections into the weights, so that prediction needs neither.
    by_group = np.split(linear.weights.T / math.sqrt(unit), np.cumsum(widths)[:-1])
    folded = np.stack([each.basis @ w for each, w in zip(projections, by_group, strict=True)])
    centres = np.stack([projection.centre for projection in projections])
    intercepts = linear.intercepts - np.einsum("gl,glp->p", centres, folded)
    coefficients = folded.repeat(count, axis=0) / count if p is None else folded
    if len(intercepts) == 2:  # Crammer-Singer scores both of two classes
        coefficients, intercepts = np.diff(coefficients), np.diff(intercepts)
    certificate = linear.certificate
    certificate = replace(
        certificate, C=C, primal=certificate.primal / unit, dual=certificate.dual / unit
    )
    return Classifier(classes, landmarks, coefficients, intercepts, certificate), weights


def decide(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)


def cross_validate(codes: np.ndarray, options: Options, among: np.ndarray) -> float:
    """The accuracy of the exact SVM on this kernel, over stratified folds. It runs as a task."""
    folds = np.empty(len(codes), int)
    folds[np.argsort(codes, kind="stable")] = np.arange(len(codes)) % _FOLDS
    quick = Options(bias=1.0, tol=_CV_TOL, seed=options.seed, scratch=options.scratch)
    right = 0
    for fold in range(min(_FOLDS, len(codes))):
        fitted, held_out = folds != fold, folds == fold
        present, local = np.unique(codes[fitted], return_inverse=True)
        projection = Projection.of(among[np.ix_(fitted, fitted)], extrapolates=False)
        if len(present) < 2 or projection.spread == 0:
            continue
        features = (projection(among[:, fitted]) / math.sqrt(projection.spread)).astype(np.float32)
        rows = features[fitted]
        with LinearTrainer([rows], rows.shape, local, len(present), quick, ONE_THREAD) as trainer:
            linear = trainer.fit(options.C * projection.spread if options.C else 2.0)
        scores = features[held_out] @ linear.weights.T + linear.intercepts
        right += int((present[decide(scores)] == codes[held_out]).sum())
    return right / len(codes)


def _beside(
    calibration: Calibration, landmarks: list[Landmarks], views: list[View]
) -> list[Combined]:
    """Each view's calibrated kernel against the landmarks."""
    each = zip(landmarks, calibration.kernels, views, calibration.maps, strict=True)
    return [
        Combined([marks.against(kernel, view, calibration.rows)], [mapping], [1])
        for marks, kernel, view, mapping in each
    ]


def _map_rows(
    task: Callable[[slice], np.ndarray], matrices: Sequence[Matrix], stage: str, executor: Executor
) -> Iterator[np.ndarray]:
    rows, landmarks = matrices[0].shape
    step = min(max(64, _BLOCK_VALUES // landmarks), *(matrix.chunks[0] for matrix in matrices))
    with progress.stage(stage, rows) as bar:
        for block in executor.map(task, spans(rows, step)):
            bar.advance(len(block), len(block))
            yield block


def _features(
    groups: Sequence[Matrix], projections: list[Projection], unit: float, rows: slice
) -> np.ndarray:
    blocks = (group.block(rows, slice(0, group.shape[1])) for group in groups)
    features = (project(block) for project, block in zip(projections, blocks, strict=True))
    return np.hstack([(part / math.sqrt(unit)).astype(np.float32) for part in features])


def _scores(
    parts: Sequence[Matrix], coefficients: np.ndarray, intercepts: np.ndarray, rows: slice
) -> np.ndarray:
    blocks = (part.block(rows, slice(0, part.shape[1])) for part in parts)
    return intercepts + sum(block @ each for block, each in zip(blocks, coefficients, strict=True))
