"""Turns labels and weights into problems: which rows are positive, and what each one costs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import Labels, require_tree_for_many
from streamhik.solvers.problem import ProblemSpec

_LEAST_SHARE = 1e-7  # of all rows
_LARGEST_SPREAD = 1e30  # tables are float32


@dataclass(frozen=True)
class Targets:
    """Class weights follow LIBLINEAR: one class against the rest weighs that class's rows alone."""

    classes: np.ndarray
    multilabel: bool
    joint: bool  # Crammer-Singer: one problem, with a table a class
    own_weights: np.ndarray  # for each class, the weight of its rows
    rest_weights: np.ndarray  # and of the other rows, in its problem
    mean: float | None = None  # in regression, which has no classes: it is taken off the target
    unit: float = 1.0  # of C: under absolute error the target's spread, since the loss scales by it
    floor: float | None = None  # in regression, 0 if no target is below that
    odds: np.ndarray | None = None  # each problem's log odds, from which its intercept starts

    @classmethod
    def of(
        cls, classes: np.ndarray, multilabel: bool, options: Options, mass: np.ndarray
    ) -> "Targets":
        """`mass` is what `Annotations.mass` gives."""
        if options.regression:
            above, square = mass[:2] / mass[2]
            spread = max(square - above**2, 0) ** 0.5
            if not spread < _LARGEST_SPREAD:
                raise StreamhikError(
                    f"the target varies by more than {_LARGEST_SPREAD:g}; scale it down"
                )
            unit = float(spread or 1) if options.loss == "hinge" else 1.0
            none = classes[:0]
            floor = 0.0 if classes[0] >= 0 else None
            return cls(none, False, False, none, none, float(classes[0] + above), unit, floor)
        require_tree_for_many(classes, multilabel, options)
        joint = options.solver == "crammer_singer"
        if joint and multilabel:
            raise StreamhikError("the crammer_singer solver needs one label a row, not several")
        own = rest = np.ones(len(classes))
        if isinstance(options.class_weight, Mapping):
            own = _named_weights(classes.tolist(), options.class_weight)
        elif options.class_weight and multilabel:
            own, rest = (
                _evened(mass[:-1], mass[-1] / 2),
                _evened(mass[-1] - mass[:-1], mass[-1] / 2),
            )
        elif options.class_weight:
            own = _evened(mass[:-1], mass[-1] / len(classes))
        odds = None
        if starts_from_odds(options):
            binary = len(classes) == 2 and not multilabel
            members = own * mass[:-1]
            others = members[::-1] if binary else rest * (mass[-1] - mass[:-1])
            least = mass[-1] * _LEAST_SHARE  # for a class without rows, or with all
            odds = np.log((members + least) / (others + least))[binary:]
        return cls(classes, multilabel, joint, own, rest, odds=odds)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    @property
    def is_shifted(self) -> bool:
        return self.mean is not None or self.odds is not None

    @property
    def problems(self) -> int:
        return 1 if self.joint or self.is_binary else max(len(self.classes), 1)

    @property
    def tables(self) -> int:
        """How many tables each problem has."""
        return len(self.classes) if self.joint else 1

    def specs(self, fold: int | None = None) -> list[ProblemSpec]:
        """List the problems of one model, which trains without the rows of `fold`."""
        first = (fold or 0) * self.problems
        if self.joint or self.mean is not None:
            return [ProblemSpec(first, 0, None, fold)]
        return [ProblemSpec(first + n, n, n + self.is_binary, fold) for n in range(self.problems)]

    def start(self, spec: ProblemSpec) -> float:
        """Give the score towards which the penalty pulls, and from which the table counts."""
        return (self.mean or 0.0) if self.odds is None else float(self.odds[spec.number])

    def costs(self, spec: ProblemSpec, table: int, C: float, labels: Labels) -> np.ndarray:
        """Give y times C times the class's weight, for each row."""
        if self.mean is not None:
            return np.full(labels.rows, C, np.float32)
        if (code := spec.positive) is None:
            code, rest = table, self.own_weights[labels.codes]
        else:
            rest = self.own_weights[0] if self.is_binary else self.rest_weights[code]
        return np.where(
            labels.members(code), np.float32(C * self.own_weights[code]), np.float32(-C * rest)
        )


def starts_from_odds(options: Options) -> bool:
    """A bias that is given is regularised towards zero, as in LIBLINEAR."""
    return options.loss == "logistic" and options.bias is None


def _evened(masses: np.ndarray, goal: float) -> np.ndarray:
    return np.divide(goal, masses, out=np.ones(len(masses)), where=masses > 0)


def _named_weights(classes: list[Any], named: Mapping[Any, float]) -> np.ndarray:
    known = set(classes)
    unknown = [label for label in named if label not in known]
    # A split of the data may lack a class, so only a likely misspelling is refused.
    if unknown and any(label not in named for label in classes):
        raise StreamhikError(
            f"a class weight names {unknown[0]!r}, which is not a label in the data"
        )
    weights = np.array([named.get(label, 1) for label in classes], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise StreamhikError("class weights must be finite, not negative and not all zero")
    return weights
