"""What a user can choose about training. Light to import, so the command line can read it.

Each option is described here once. Its flag, its check, its entry in the estimators' docstrings,
and what models, checkpoints and updates do with it all follow from that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from streamhik.runtime.errors import StreamhikError

KERNELS = ("hik", "ehik", "ghik", "logistic", "tanh", "chi2", "jensen_shannon", "hellinger")
LOSSES = ("squared_hinge", "hinge", "logistic")
REGRESSION_LOSSES = {"squared_hinge": "squared_error", "hinge": "absolute_error"}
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
MAX_LEVELS = 256
MAX_IDF = 8
MAX_CROSSES = 256
_AUTO_CROSSES = 120
TREE_CLASSES, TREE_PRUNE, TREE_TOL = 256, 0.1, 0.1
CUSTOM = "custom"  # a user's g once it is a level matrix, which is all that a model needs
_PLANNED = ("tf", "idf", "scale_rows", "kernel")

# The first file format has these. Others are stored only when set, so that a new option leaves
# existing models and checkpoints as they are.
_ALWAYS_STORED = {"C", "bias", "tol", "kernel", "gamma", "power", "levels", "quantizer", "loss"}
_ALWAYS_STORED |= {"solver", "class_weight", "scale_rows", "scale_features", "max_passes", "seed"}


class Check(NamedTuple):
    """The values that an option takes."""

    kind: type
    expected: str = ""
    accepts: Callable[[Any], bool] = lambda _: True
    choices: Sequence[str] = ()


class Option(NamedTuple):
    default: Any
    check: Check
    help: str
    # In an update it must be the model's, is the model's unless given, or owes the model nothing.
    update: Literal["fixed", "inherited", "free"] = "fixed"
    in_model: bool = True
    in_checkpoint: bool = True  # if so, a run with another value cannot resume
    unset: str = ""  # what a default of None stands for
    short_flag: str | None = None
    metavar: str | None = None


class Goal(NamedTuple):
    """What a threshold is chosen for."""

    metric: str  # f1, precision or recall
    least: float = 0.0


def _option(default: Any, check: Check, text: str, **rest: Any) -> Any:
    return field(default=default, metadata={"option": Option(default, check, text, **rest)})


def _one_of(*names: str, also: Callable[[Any], bool] = lambda _: False) -> Check:
    choices = list(names)
    return Check(
        str,
        f"one of {', '.join(choices)}",
        lambda value: also(value) or (isinstance(value, str) and value in choices),
        choices,
    )


def _number(expected: str, accepts: Callable[[Any], bool] = lambda _: True) -> Check:
    return Check(float, expected, lambda x: isinstance(x, Real) and math.isfinite(x) and accepts(x))


def _whole(low: int, high: int) -> Check:
    expected = f"a whole number from {low} to {high}"
    return Check(int, expected, lambda x: isinstance(x, Integral) and low <= int(x) <= high)


_POSITIVE = _number("a positive number", lambda x: x > 0)
_SWITCH = Check(bool, "True or False", lambda value: value in (True, False))
_WEIGHTS = Check(
    str,
    "'balanced' or a weight for each label",
    lambda value: isinstance(value, Mapping) or (isinstance(value, str) and value == "balanced"),
)
_CROSSES = Check(
    str,
    f"auto, a number up to {MAX_CROSSES}, or names such as 'a*b,c*d*e'",
    lambda value: _are_crosses(value),
)
_THRESHOLD = Check(
    str,
    "f1, precision=P or recall=R (above 0 and up to 1), or a number",
    lambda value: bool(_goal(value)) or (isinstance(value, Real) and math.isfinite(value)),
)
_OF_THE_MACHINE: dict[str, Any] = {"update": "free", "in_model": False, "in_checkpoint": False}


@dataclass(frozen=True)
class Options:
    C: float | None = _option(
        None,
        _POSITIVE,
        "Cost of an error.",
        update="inherited",
        unset="from the data",
        metavar="C",
    )
    bias: float | None = _option(
        None,
        _number("a number, negative for none"),
        "Value of the constant feature; negative for none.",
        unset="from the data",
        short_flag="-B",
        metavar="BIAS",
    )
    tol: float = _option(
        1e-3,
        _POSITIVE,
        f"Stop at this relative duality gap. Unless it is given, a tree stops at {TREE_TOL}.",
        update="free",
        short_flag="-e",
    )
    kernel: str | Callable[[Any], Any] = _option(  # noqa: RUF009
        "hik",
        _one_of(*KERNELS, also=lambda g: callable(g) or g == CUSTOM),  # as in g(min(a, b))
        "The additive kernel.",
    )
    gamma: float | None = _option(None, _POSITIVE, "Rate of ehik.", unset="1 over the top level")
    power: float = _option(0.5, _POSITIVE, "Exponent of ghik.")
    levels: int | None = _option(
        None, _whole(1, MAX_LEVELS), "How many levels values are rounded to.", unset="from the data"
    )
    quantizer: str = _option(
        "adaptive", _one_of("adaptive", "uniform"), "How the levels are placed."
    )
    loss: str = _option(
        "squared_hinge",
        _one_of(*LOSSES, *REGRESSION_LOSSES.values()),
        "What an error costs. logistic gives probabilities. The last two are for --regression.",
    )
    solver: str = _option(
        "dual",
        _one_of("dual", "primal", "crammer_singer"),
        "Coordinate descent, Newton's method, or one joint problem for all classes.",
        update="inherited",
    )
    class_weight: Mapping[Any, float] | str | None = _option(
        None,
        _WEIGHTS,
        "'balanced', 'none', or factors on C such as 1=5,-1=1.",
        update="inherited",
        metavar="WEIGHTS",
    )
    scale_rows: str | None = _option(None, _one_of("l1", "l2"), "Scale each row to unit length.")
    scale_features: bool = _option(False, _SWITCH, "Divide each feature by its largest magnitude.")
    match_features: str = _option(
        "auto",
        _one_of("auto", "yes", "no"),
        "Give each feature levels of its own, by rank. auto does for tables, and where needed.",
    )
    tf: str | None = _option(
        None, _one_of("raw", "sqrt", "log"), "Damp counts, before any scaling.", unset="raw"
    )
    idf: float | None = _option(
        None,
        _number(f"a power from 0 to {MAX_IDF}", lambda x: 0 <= x <= MAX_IDF),
        "Weigh each feature by this power of its inverse document frequency.",
        unset="0",
        metavar="POWER",
    )
    crosses: str | int | None = _option(
        None,
        _CROSSES,
        "Let columns interact: auto, at most so many crosses, or names such as 'a*b,c*d*e'.",
        unset="none",
        metavar="auto|N|NAMES",
    )
    threshold: str | float | None = _option(
        None,
        _THRESHOLD,
        "Say yes above this score, which with the logistic loss is a probability. Held-out rows"
        " choose it for f1, precision=P or recall=R.",
        update="inherited",
        in_checkpoint=False,
        unset="f1 for several labels a row, and otherwise a score of 0",
        metavar="GOAL|NUMBER",
    )
    tree: str = _option(
        "auto",
        _one_of("auto", "yes", "no"),
        f"Put the classes or labels in a tree. auto does for {TREE_CLASSES} or more.",
    )
    prune: float | None = _option(
        None,
        _number("a number, 0 or more", lambda x: x >= 0),
        "Drop the curves that are smaller than this, and keep the others in 8 bits.",
        update="inherited",
        unset=f"{TREE_PRUNE} in a tree, and otherwise 0",
        metavar="T",
    )
    regression: bool = _option(False, _SWITCH, "The labels are a numeric target.")
    epsilon: float = _option(
        0.0,
        _number("a number, 0 or more", lambda x: x >= 0),
        "In regression, errors up to this size cost nothing.",
        update="inherited",
        short_flag="-p",
    )
    max_passes: int = _option(
        1000,
        _whole(1, 2**31 - 1),
        "Stop after this many passes, with a warning.",
        update="free",
        in_checkpoint=False,
    )
    seed: int = _option(
        0,
        _whole(0, 2**63 - 1),
        "The same data, options and seed give the same model.",
        update="free",
    )
    memory: int | str | None = _option(
        None,
        Check(str),  # `Budget` reads it
        "Bound on peak memory, such as 2GB.",
        unset="what is free",
        metavar="SIZE",
        **_OF_THE_MACHINE,
    )
    scratch: str | None = _option(
        None,
        Check(str),
        "Folder for the rows that do not fit in memory.",
        unset="$TMPDIR",
        metavar="FOLDER",
        **_OF_THE_MACHINE,
    )
    # The options that the user chose. Only those chosen at their defaults need to be listed.
    given: frozenset[str] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.threshold, str):
            with suppress(ValueError):
                object.__setattr__(self, "threshold", float(self.threshold))
        for name, option in TABLE.items():
            value = getattr(self, name)
            if value is not option.default and not option.check.accepts(value):
                raise StreamhikError(f"{flag(name)} must be {option.check.expected}, not {value!r}")
        self._check_combinations()
        # Files name a regression's loss by its counterpart among the margin losses.
        counterparts = {name: margin for margin, name in REGRESSION_LOSSES.items()}
        object.__setattr__(self, "loss", counterparts.get(self.loss, self.loss))
        object.__setattr__(self, "given", self.given.union(filter(self._is_set, TABLE)))

    @property
    def scales_by_feature(self) -> bool:
        return bool(self.scale_features or self.idf)

    @property
    def may_match(self) -> bool:
        """Whether the data decides. A user's g or gamma is meant for the data's own units."""
        scaled = self.scales_by_feature or self.scale_rows or self.tf in ("sqrt", "log")
        in_units = self.quantizer == "uniform" or self.gamma or self.kernel not in KERNELS
        return self.match_features == "auto" and not (scaled or in_units)

    @property
    def against_tree(self) -> str | None:
        """The flag that a tree cannot honour, if there is one."""
        flags = {
            "--regression": self.regression,
            f"--solver {self.solver}": self.solver != "dual",
            "--crosses": self.most_crosses,
        }
        return next((name for name, is_set in flags.items() if is_set), None)

    @property
    def most_crosses(self) -> int:
        """That are searched for."""
        if self.crosses == "auto":
            return _AUTO_CROSSES
        return int(self.crosses or 0) if str(self.crosses or 0).isdecimal() else 0

    @property
    def named_crosses(self) -> list[list[str]]:
        crosses = str(self.crosses).split(",") if "*" in str(self.crosses) else []
        return [[name.strip() for name in cross.split("*")] for cross in crosses]

    def goal(self, multilabel: bool) -> Goal | None:
        """Give what held-out rows choose the threshold for, if they do."""
        return _goal("f1" if self.threshold is None and multilabel else self.threshold)

    def unasked(self, asked: "Options") -> dict[str, Any]:
        """Name what a plan has chosen by itself, and would not if it were given a C."""
        chosen = {name: getattr(self, name) for name in _PLANNED if name not in asked.given}
        return {name: value for name, value in chosen.items() if value != getattr(asked, name)}

    def stored(self) -> dict[str, Any]:
        """What a model records of the options, as JSON."""
        always = _ALWAYS_STORED | {"epsilon"} if self.regression else _ALWAYS_STORED
        chosen = {
            name: _plain(getattr(self, name))
            for name, option in TABLE.items()
            if option.in_model and (name in always or self._is_set(name))
        }
        if isinstance(self.class_weight, Mapping):
            pairs = self.class_weight.items()
            chosen["class_weight"] = [[_plain(label), _plain(weight)] for label, weight in pairs]
        return chosen

    def fingerprint(self) -> dict[str, Any]:
        """What a checkpoint records of them."""
        return {name: value for name, value in self.stored().items() if TABLE[name].in_checkpoint}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Options":
        weights = stored["class_weight"]
        return cls(
            **{**stored, "class_weight": dict(weights) if isinstance(weights, list) else weights}
        )

    def _is_set(self, name: str) -> bool:
        return bool(getattr(self, name) != TABLE[name].default)

    def _check_combinations(self) -> None:
        if self.match_features == "yes" and self.quantizer == "uniform":
            raise StreamhikError("matched features take their levels by rank, not by --quantizer")
        if self.tree == "yes" and self.against_tree:
            raise StreamhikError(f"{self.against_tree} needs a flat model; give --tree no")
        if self.crosses and self.quantizer == "uniform":
            raise StreamhikError("--crosses needs the adaptive --quantizer")
        if self.regression:
            if self.loss not in [*REGRESSION_LOSSES, *REGRESSION_LOSSES.values()]:
                raise StreamhikError(
                    f"--loss must be squared_error or absolute_error in regression, not {self.loss}"
                )
            if self.solver != "dual":
                raise StreamhikError(f"--solver must be dual in regression, not {self.solver}")
            if self.class_weight is not None:
                raise StreamhikError("regression has no classes to weigh; use --sample-weight")
            for name in ("threshold", "prune"):
                if getattr(self, name) is not None:
                    raise StreamhikError(f"{flag(name)} needs classes, and this is a regression")
        elif self.epsilon:
            raise StreamhikError("--epsilon is for regression; add --regression, or leave it out")
        elif self.loss in REGRESSION_LOSSES.values():
            raise StreamhikError(f"the {self.loss} loss needs --regression")
        elif self.solver == "primal" and self.loss != "squared_hinge":
            raise StreamhikError("the primal solver needs the squared_hinge loss")
        elif self.solver == "crammer_singer" and self.loss == "logistic":
            raise StreamhikError("the logistic loss needs the dual solver")


TABLE: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Options) if each.metadata
}


def flag(name: str) -> str:
    """An option's name on the command line, and so in messages."""
    return "-c" if name == "C" else "--" + name.replace("_", "-")


def _are_crosses(value: Any) -> bool:
    if str(value).isdecimal():
        return int(value) <= MAX_CROSSES
    named = isinstance(value, str) and all("*" in cross for cross in value.split(","))
    return named or value == "auto"


def _goal(value: Any) -> Goal | None:
    metric, _, least = str(value).partition("=")
    with suppress(ValueError):
        if metric in ("precision", "recall") and 0 < float(least) <= 1:
            return Goal(metric, float(least))
    return Goal("f1") if str(value) == "f1" else None


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value
