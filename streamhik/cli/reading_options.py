"""The flags that say how DATA is read."""

from collections.abc import Callable
from typing import Any

import click

label_option = click.option(
    "--label",
    metavar="COL",
    help="The column that holds the labels: in a table, by name or number from 1; or in obs.",
)
labels_option = click.option(
    "--labels",
    "labels_file",
    metavar="FILE",
    help="For a calibration's views: the labels, one a line or as a .npy file.",
)
layer_option = click.option(
    "--layer", metavar="NAME", help="The layer of AnnData to read in place of X, or raw."
)
READING_FLAGS = [
    label_option,
    click.option(
        "--ignore", metavar="COL,...", multiple=True, help="A table's columns to leave out."
    ),
    click.option(
        "--categorical",
        metavar="COL,...",
        multiple=True,
        help="A table's columns whose numbers are categories.",
    ),
    layer_option,
]


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(READING_FLAGS):
        command = flag(command)
    return command


def reading_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Take them out of a command's."""
    return {name: flags.pop(name) for name in ("label", "ignore", "categorical", "layer")}
