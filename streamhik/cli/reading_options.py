"""The flags that say how DATA is read."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    """Join several of click's options into one decorator, which lists them in this order."""
    return partial(reduce, lambda command, option: option(command), options[::-1])


columns_option = partial(click.option, metavar="COL,...", multiple=True)
label_option = click.option(
    "--label",
    metavar="COL",
    help="The column that holds the labels: in a table, by name or number from 1; or in obs."
    " A,B,C are a table's columns of 0 and 1, each a label.",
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
DIALECT_FLAGS = {
    "delimiter": click.option(
        "--delimiter", metavar="C", help="The character between a CSV's cells, or tab."
    ),
    "decimal": click.option("--decimal", metavar="C", help="A CSV's decimal mark: . or ,"),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="A CSV's encoding, if it is not UTF-8."
    ),
    "header": click.option(
        "--header/--no-header", default=None, help="Whether a CSV's first row names the columns."
    ),
    "missing": click.option(
        "--missing",
        metavar="TOKEN,...",
        multiple=True,
        callback=lambda context, option, tokens: tokens or None,
        help="A table's missing cells, in place of NA, NULL and the like.",
    ),
    "separator": click.option(
        "--separator",
        metavar="C",
        help="The character between the items or labels of a cell. By default , or ; or |",
    ),
    "date_format": click.option(
        "--date-format", metavar="FORMAT", help="How a table's dates are written, such as %d/%m/%Y."
    ),
}
dialect_options = together(*DIALECT_FLAGS.values())
reading_options = together(
    click.option("--multilabel", is_flag=True, help="Rows have any number of labels, as in 0,4."),
    label_option,
    columns_option("--ignore", help="A table's columns to leave out."),
    columns_option("--categorical", help="A table's columns whose numbers are categories."),
    columns_option(
        "--numeric", help="A table's columns that are numbers, whatever they look like."
    ),
    columns_option("--text", help="A table's columns that are text, whatever they look like."),
    columns_option("--list", help="A table's columns that have several categories a row."),
    click.option(
        "--ngrams",
        metavar="N",
        type=int,
        help="Cut text into every run of N characters, in place of words.",
    ),
    dialect_options,
    layer_option,
)


def dialect_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the dialect's flags from a command's `flags`, and return those that were given."""
    return {name: value for name in DIALECT_FLAGS if (value := flags.pop(name)) is not None}
