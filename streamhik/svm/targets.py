"""Turns labels and weights into problems: which rows are positive, and what each one costs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhik.runtime.errors import StreamhikError
from streamhik.svm.encoding.classes import Labels
from streamhik.svm.options import Options
from streamhik.svm.solvers.problem import COST, Problem

Weights = np.ndarray | None


@dataclass(frozen=True)
class Targets:
    """Class weights follow LIBLINEAR: one class against the rest weighs that class's rows alone."""

    labels: Labels
    joint: bool  # Crammer-Singer: one problem, with a table a class
    own_weights: np.ndarray  # for each class, the weight of its rows
    rest_weights: np.ndarray  # and of the other rows, in its problem
    row_weights: np.ndarray | None

    @classmethod
    def of(cls, labels: Labels, options: Options, sample_weight: Weights = None) -> "Targets":
        joint = options.solver == "crammer_singer"
        if joint and labels.indptr is not None:
            raise StreamhikError("the crammer_singer solver needs one label a row, not several")
        rows = None if sample_weight is None else _row_weights(sample_weight, labels.rows)
        own, rest = _class_weights(labels, options.class_weight, rows)
        return cls(labels, joint, own, rest, rows)

    @property
    def is_binary(self) -> bool:
        return len(self.labels.classes) == 2 and self.labels.indptr is None

    @property
    def problems(self) -> int:
        return 1 if self.joint or self.is_binary else len(self.labels.classes)

    @property
    def tables(self) -> int:
        """In each problem."""
        return len(self.labels.classes) if self.joint else 1

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + (0 if self.row_weights is None else self.row_weights.nbytes)

    def part(self, start: int, stop: int) -> "Targets":
        """The same targets for a range of single-label rows."""
        labels = replace(self.labels, codes=self.labels.codes[start:stop])
        weights = None if self.row_weights is None else self.row_weights[start:stop]
        return replace(self, labels=labels, row_weights=weights)

    def set_costs(self, problem: Problem, C: float) -> None:
        for table, state in enumerate(problem.state):
            costs = state[:, COST]
            if self.joint:
                code = table
                costs[:] = (-C * self.own_weights).astype(np.float32)[self.labels.codes]
            else:
                code = 1 if self.is_binary else problem.key % self.problems
                costs[:] = -C * (self.own_weights[0] if self.is_binary else self.rest_weights[code])
            np.copyto(costs, C * self.own_weights[code], where=self.labels.members(code))
            if self.row_weights is not None:
                costs *= self.row_weights


def _row_weights(sample_weight: np.ndarray | float, rows: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = np.asarray(sample_weight, np.float32)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise StreamhikError(
            f"expected one sample weight for each of the {rows} rows, not shape {weights.shape}"
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise StreamhikError("sample weights must be finite and not negative")
    if not weights.any():
        raise StreamhikError("every sample weight is zero")
    return weights


def _class_weights(
    labels: Labels, class_weight: Any, rows: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    ones = np.ones(len(labels.classes))
    if class_weight is None:
        return ones, ones
    if isinstance(class_weight, Mapping):
        return _named_weights(labels.classes.tolist(), class_weight), ones
    total = labels.rows if rows is None else rows.sum(dtype=np.float64)
    if rows is not None and labels.indptr is not None:
        rows = np.repeat(rows, np.diff(labels.indptr))
    mass = np.zeros(len(ones))
    np.add.at(mass, labels.codes, 1 if rows is None else rows)

    def evened(masses: np.ndarray, sides: int) -> np.ndarray:
        return np.divide(total / sides, masses, out=ones.copy(), where=masses > 0)

    if labels.indptr is None:
        return evened(mass, len(mass)), ones
    return evened(mass, 2), evened(total - mass, 2)


def _named_weights(classes: list[Any], named: Mapping[Any, float]) -> np.ndarray:
    unknown = [label for label in named if label not in set(classes)]
    # A split of the data may lack a class, so only a likely misspelling is refused.
    if unknown and any(label not in named for label in classes):
        raise StreamhikError(
            f"a class weight names {unknown[0]!r}, which is not a label in the data"
        )
    weights = np.array([named.get(label, 1) for label in classes], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise StreamhikError("class weights must be finite, not negative and not all zero")
    return weights
