"""The SVM on calibrated kernels: landmark features, streamed into the linear solver."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.calibration.gram.matrices import Matrix
from streamhik.calibration.learning import mkl
from streamhik.calibration.learning.cost import choose_C
from streamhik.calibration.learning.embedding import Embedding, map_rows, rows_a_task
from streamhik.calibration.learning.memory_plan import CalibrationMemoryPlan
from streamhik.calibration.matching.templates import Calibration
from streamhik.calibration.views.validation import ValidationViews
from streamhik.data.views import View
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.training.linear import DenseRows, LinearTrainer


class Labelled(NamedTuple):
    classes: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Classifier:
    """The scores are `intercepts + sum_j map_j(K_j(X, landmarks)) @ coefficients[j]`."""

    classes: np.ndarray
    coefficients: np.ndarray  # (views, landmarks, problems)
    intercepts: np.ndarray
    certificate: Certificate

    def scores(
        self, parts: Sequence[Matrix], views: list[View], executor: Executor
    ) -> Iterator[np.ndarray]:
        """Yield decision values by block: one column for two classes, or else one a class."""
        task = partial(_scores, parts, self.coefficients, self.intercepts)
        return map_rows(task, rows_a_task(parts), views, "predicting", executor)


def train(
    calibration: Calibration,
    embedding: Embedding,
    views: list[View],
    labelled: Labelled,
    validation: ValidationViews | None,
    p: float | None,
    options: Options,
    memory: CalibrationMemoryPlan,
    executor: Executor,
    checkpoint: Checkpoint | None,
) -> tuple[Classifier, np.ndarray]:
    """Fit the classifier, and the kernels' weights, which are equal unless MKL's `p` is given."""
    count, projections, widths = len(views), embedding.projections, embedding.widths
    theta, weights = np.ones(1) if p is None else mkl.equal_weights(count, p), np.ones(count)

    # Features are scaled to rows of about unit length, where a bias feature of 1 suits any kernel.
    unit = float(theta @ [projection.spread for projection in projections])
    if unit == 0:
        raise StreamhikError("the combined kernel is constant; expected rows that differ")
    C, shape = options.C or 2 / unit, (calibration.rows, sum(widths))
    scales = [1 / unit] * len(projections)
    make, step = embedding.features(calibration, views, scales)
    rows = DenseRows(make, shape, step, memory.task_bytes(embedding), *labelled)
    options = replace(options, solver="dual" if p is None else "crammer_singer")
    budget = memory.left_by(embedding)
    if options.loss == "logistic" and options.C is None:
        held = None
        if validation:
            make, step = embedding.features(calibration, validation.views, scales)
            codes = validation.codes(labelled.classes)
            held = DenseRows(make, (len(codes), shape[1]), step, 0, rows.classes, codes, codes >= 0)
        C = choose_C(rows, held, C * unit, options, budget, executor) / unit
    with LinearTrainer(rows, options, executor, budget, checkpoint) as trainer:
        if p is None:
            linear = trainer.fit(C * unit)
        else:
            linear, weights = mkl.learn_weights(
                trainer, widths, C * unit, p, options.tol, checkpoint
            )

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
    return Classifier(
        labelled.classes, coefficients, intercepts, certificate
    ), weights / weights.sum()


def _scores(
    parts: Sequence[Matrix], coefficients: np.ndarray, intercepts: np.ndarray, rows: slice
) -> np.ndarray:
    blocks = (part.block(rows, slice(0, part.shape[1])) for part in parts)
    return intercepts + sum(block @ each for block, each in zip(blocks, coefficients, strict=True))
