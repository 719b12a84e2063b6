"""LIBLINEAR's flags, as other spellings of ours."""

from typing import Any

import click

from streamhik.cli.reading_options import together
from streamhik.options import REGRESSION_LOSSES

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

options = together(
    click.option("-s", "kind", type=int, metavar="TYPE", help="LIBLINEAR's type of solver."),
    click.option(
        "-w",
        "label_weights",
        type=(str, str),
        multiple=True,
        metavar="LABEL WEIGHT",
        help="A class's weight, as in -w1 5 or -w-1 2.",
    ),
)


def translated(
    kind: int | None, label_weights: tuple[tuple[str, str], ...], typed: dict[str, Any]
) -> dict[str, Any]:
    """Merge the `typed` options with those that `-s` and `-w` stand for."""
    if label_weights and "class_weight" in typed:
        raise click.UsageError("give -w or --class-weight, not both")
    if label_weights:
        typed = typed | {"class_weight": ",".join(map("=".join, label_weights))}
    if kind is None:
        return typed
    if kind not in _SOLVED:
        what = (
            f"{_UNSOLVED[kind]}, which streamhik does not solve" if kind in _UNSOLVED else "unknown"
        )
        raise click.UsageError(f"-s {kind} is {what}; give one of {', '.join(map(str, _SOLVED))}")
    meant: dict[str, Any] = _SOLVED[kind] | {"regression": kind in _REGRESSIONS}
    for name, value in meant.items():
        if name in typed and typed[name] not in (value, REGRESSION_LOSSES.get(value)):
            raise click.UsageError(f"-s {kind} contradicts --{name}")
    return {"solver": "dual"} | meant | typed
