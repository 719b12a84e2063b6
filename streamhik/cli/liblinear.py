"""LIBLINEAR's flags, as other spellings of ours."""

from typing import Any

import click
from click.core import ParameterSource

_LOGISTIC, _SQUARED_HINGE = {"loss": "logistic"}, {"loss": "squared_hinge"}
# Its primal and dual solvers of one problem are the same to us.
_SOLVED: dict[int, dict[str, Any]] = {
    0: _LOGISTIC,
    1: _SQUARED_HINGE,
    2: _SQUARED_HINGE,
    3: {"loss": "hinge"},
    4: {"solver": "crammer_singer"},
    7: _LOGISTIC,
    11: _SQUARED_HINGE,
    12: _SQUARED_HINGE,
    13: {"loss": "hinge"},
}
_REGRESSIONS = (11, 12, 13)
_UNSOLVED = {
    5: "L1-regularised support vector classification",
    6: "L1-regularised logistic regression",
    21: "one-class SVM",
}

FLAGS = [
    click.option("-s", "kind", type=int, metavar="TYPE", help="LIBLINEAR's type of solver."),
    click.option(
        "-w",
        "label_weights",
        type=(str, str),
        multiple=True,
        metavar="LABEL WEIGHT",
        help="A class's weight, as in -w1 5 or -w-1 2.",
    ),
]


def translate(
    kind: int | None, label_weights: tuple[tuple[str, str], ...], flags: dict[str, Any]
) -> None:
    """Set in `flags` what `-s` and `-w` stand for."""
    if label_weights and flags["class_weight"]:
        raise click.UsageError("give -w or --class-weight, not both")
    if label_weights:
        flags["class_weight"] = ",".join(map("=".join, label_weights))
    if kind is None:
        return
    if kind not in _SOLVED:
        what = (
            f"{_UNSOLVED[kind]}, which streamhik does not solve" if kind in _UNSOLVED else "unknown"
        )
        raise click.UsageError(f"-s {kind} is {what}; give one of {', '.join(map(str, _SOLVED))}")
    context = click.get_current_context()
    for name, value in (_SOLVED[kind] | {"regression": kind in _REGRESSIONS}).items():
        if context.get_parameter_source(name) != ParameterSource.DEFAULT and flags[name] != value:
            raise click.UsageError(f"-s {kind} contradicts --{name}")
        flags[name] = value
