"""Scoring rows block by block, and counting predictions against the rows' own labels."""

from collections.abc import Callable, Generator
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import BLOCK_NNZ, Block, Source, map_blocks
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.svm.model import Model

R = TypeVar("R")


def scoring_map(
    function: Callable[[Model, Block], R], model: Model, source: Source, executor: Executor
) -> Generator[R, None, None]:
    """Yield `function(model, block)` in row order, with blocks whose scores stay small."""
    nnz = max(BLOCK_NNZ // -(-len(model.classes) // 8), BLOCK_NNZ // 64)
    total = 0
    for rows, result in map_blocks(
        partial(_counted, function, model), source, executor, "predicting", nnz
    ):
        total += rows
        yield result
    if not total:
        raise StreamhikError(f"{source.name} has no rows")


def _counted(function: Callable[[Model, Block], R], model: Model, block: Block) -> tuple[int, R]:
    return block.rows, function(model, block)


def stopped_short(Cs: list[float], converged: list[bool], tol: float) -> str | None:
    """Words for the values of C whose folds did not all reach `tol`, if there are any."""
    short = [f"{C:g}" for C, done in zip(Cs, converged, strict=True) if not done]
    return f"C = {', '.join(short)} stopped short of a gap of {tol:g}" if short else None


def label_text(label: Any) -> str:
    """A label as a person writes it: 1, not 1.0."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


@dataclass(frozen=True)
class Tally:
    rows: int = 0  # that came with labels
    right: int = 0  # rows whose predicted labels are exactly the given ones
    given: int = 0  # these four count labels
    predicted: int = 0
    shared: int = 0
    unknown: int = 0  # given, but not among the model's classes

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def accuracy(self) -> float:
        return self.right / self.rows

    @property
    def micro_f1(self) -> float:
        return 2 * self.shared / max(self.given + self.predicted, 1)


def compare(
    classes: np.ndarray, decided: np.ndarray, labels: Any, label_indptr: np.ndarray | None
) -> tuple[np.ndarray, Tally]:
    """Which rows of `decided` (class indices, or a mask with a column a class) are right."""
    rows = len(decided)
    given = np.ones(rows, int) if label_indptr is None else np.diff(label_indptr)
    row = np.repeat(np.arange(rows), given)
    code = _codes(classes, labels)
    if decided.ndim == 1:
        hit, predicted = decided[row] == code, np.ones(rows, int)
    else:
        hit, predicted = decided[row, code] & (code >= 0), decided.sum(axis=1)
    shared = np.bincount(row[hit], minlength=rows)
    right = (shared == given) & (shared == predicted)
    counts = (int(each.sum()) for each in (right, given, predicted, shared, code < 0))
    return right, Tally(rows, *counts)


def _codes(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's index in `classes`, or -1. As text, so that 1, 1.0 and "1" are one class."""
    index = {label_text(label): i for i, label in enumerate(classes)}
    distinct, inverse = np.unique(labels, return_inverse=True)
    return np.array([index.get(label_text(label), -1) for label in distinct], int)[inverse]
