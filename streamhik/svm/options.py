"""What a user can choose about training. Light to import, so the command line can read it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from streamhik.runtime.errors import StreamhikError

KERNELS = ("hik", "ehik", "ghik", "logistic", "tanh", "chi2", "jensen_shannon", "hellinger")
QUANTIZERS = ("adaptive", "uniform")
LOSSES = ("squared_hinge", "hinge", "logistic")
REGRESSION_LOSSES = {"squared_hinge": "squared_error", "hinge": "absolute_error"}
SOLVERS = ("dual", "primal", "crammer_singer")
ROW_NORMS = ("l1", "l2")
MATCHING = ("auto", "yes", "no")
DAMPINGS = ("raw", "sqrt", "log")
CLASS_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "f1_macro",
    "micro_f1",
    "roc_auc",
    "average_precision",
    "log_loss",
)
REGRESSION_METRICS = ("r2", "rmse", "mae")
MAX_LEVELS, MAX_IDF = 256, 8
CUSTOM = "custom"  # a user's g once it is a level matrix, which is all that a model needs


@dataclass(frozen=True)
class Options:
    """`None` means that the value is chosen from the data, or from the machine for `memory`."""

    C: float | None = None
    bias: float | None = None  # the value of a constant feature; negative for none
    tol: float = 1e-3  # on the relative duality gap
    kernel: str | Callable[[Any], Any] = "hik"  # a callable is the g of g(min(a, b))
    gamma: float | None = None  # of "ehik"
    power: float = 0.5  # of "ghik"
    levels: int | None = None
    quantizer: str = "adaptive"
    loss: str = "squared_hinge"  # Crammer-Singer has a loss of its own
    solver: str = "dual"
    class_weight: Mapping[Any, float] | str | None = None  # by label, or "balanced"
    scale_rows: str | None = None
    scale_features: bool = False
    max_passes: int = 1000
    seed: int = 0
    memory: int | str | None = None
    scratch: str | None = None
    regression: bool = False
    epsilon: float = 0.0  # errors up to this size cost nothing
    match_features: str = "auto"  # whether each feature gets levels of its own, by rank
    tf: str | None = None
    idf: float | None = None  # the power of the inverse document frequency

    def __post_init__(self) -> None:
        if not callable(self.kernel) and self.kernel != CUSTOM:
            _require_choice("kernel", self.kernel, KERNELS)
        _require_choice("quantizer", self.quantizer, QUANTIZERS)
        _require_choice("loss", self.loss, LOSSES)
        _require_choice("solver", self.solver, SOLVERS)
        if self.scale_rows is not None:
            _require_choice("scale_rows", self.scale_rows, ROW_NORMS)
        if self.solver == "primal" and self.loss != "squared_hinge":
            raise StreamhikError("the primal solver needs the squared_hinge loss")
        if self.solver == "crammer_singer" and self.loss == "logistic":
            raise StreamhikError("the logistic loss needs the dual solver")
        self._check_regression()
        self._check_weighting()
        if not isinstance(self.class_weight, Mapping | None):
            _require_choice("class_weight", self.class_weight, ("balanced",))
        for name in ("C", "gamma", "tol", "power"):
            value = getattr(self, name)
            chosen_for_us = value is None and name in ("C", "gamma")
            if not chosen_for_us and not (_is_finite(value) and value > 0):
                raise StreamhikError(f"{name} must be a positive number, not {value!r}")
        if self.bias is not None and not _is_finite(self.bias):
            raise StreamhikError(f"bias must be a number, negative for none, not {self.bias!r}")
        if self.levels is not None:
            _require_whole("levels", self.levels, 1, MAX_LEVELS)
        _require_whole("max_passes", self.max_passes, 1, 2**31 - 1)
        _require_whole("seed", self.seed, 0, 2**63 - 1)

    @property
    def changed(self) -> set[str]:
        """The names of those that are not at their defaults."""
        return {name for name, value in vars(self).items() if value != getattr(Options, name)}

    @property
    def scales_by_feature(self) -> bool:
        return bool(self.scale_features or self.idf)

    @property
    def may_match(self) -> bool:
        """Whether the data decides. A user's g or gamma is meant for the data's own units."""
        scaled = self.scales_by_feature or self.scale_rows or self.tf in ("sqrt", "log")
        in_units = self.quantizer == "uniform" or self.gamma or self.kernel not in KERNELS
        return self.match_features == "auto" and not (scaled or in_units)

    def _check_weighting(self) -> None:
        _require_choice("match_features", self.match_features, MATCHING)
        if self.match_features == "yes" and self.quantizer == "uniform":
            raise StreamhikError("matched features take their levels by rank, not by a quantizer")
        if self.tf is not None:
            _require_choice("tf", self.tf, DAMPINGS)
        if self.idf is not None and not (_is_finite(self.idf) and 0 <= self.idf <= MAX_IDF):
            raise StreamhikError(f"idf must be a power from 0 to {MAX_IDF}, not {self.idf!r}")

    def _check_regression(self) -> None:
        if not (_is_finite(self.epsilon) and self.epsilon >= 0):
            raise StreamhikError(f"epsilon must be a number, 0 or more, not {self.epsilon!r}")
        if not self.regression:
            if self.epsilon:
                raise StreamhikError("epsilon is for regression; add --regression, or leave it out")
            return
        _require_choice("the loss of regression", self.loss, tuple(REGRESSION_LOSSES))
        _require_choice("the solver of regression", self.solver, ("dual",))
        if self.class_weight is not None:
            raise StreamhikError("regression has no classes to weigh; use sample weights")

    def stored(self) -> dict[str, Any]:
        """The options as JSON, without those that describe the machine."""
        chosen = {name: _plain(value) for name, value in vars(self).items()}
        if isinstance(self.class_weight, Mapping):
            pairs = self.class_weight.items()
            chosen["class_weight"] = [[_plain(label), _plain(weight)] for label, weight in pairs]
        del chosen["memory"], chosen["scratch"]
        if not self.regression:  # as in the first formats
            del chosen["regression"], chosen["epsilon"]
        for name in ("match_features", "tf", "idf"):
            if chosen[name] == getattr(Options, name):
                del chosen[name]
        return chosen

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Options":
        weights = stored["class_weight"]
        return cls(
            **{**stored, "class_weight": dict(weights) if isinstance(weights, list) else weights}
        )


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise StreamhikError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _require_whole(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise StreamhikError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
