"""The flags that `train` and `cv` share, and the rows, options and weights that they name."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice, takewhile
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from streamhik.cli import liblinear
from streamhik.cli.reading_options import reading_options, together
from streamhik.options import TABLE, Options, flag
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    import numpy as np

    from streamhik.models.model import Model
    from streamhik.training.dataset import Dataset

_WEIGHTS_A_PIECE = 1 << 16


def option_flag(name: str) -> Any:
    """Make the command-line flag for the option of this name."""
    option = TABLE[name]
    check = option.check
    return click.option(
        *filter(None, [option.short_flag, flag(name), name]),
        type=click.Choice(check.choices) if check.choices else check.kind,
        is_flag=check.kind is bool or None,
        default=option.default,
        metavar=option.metavar,
        help=f"{option.help}  [default: {option.unset}]" if option.unset else option.help,
    )


training_options = together(
    *(option_flag(name) for name in TABLE if name != "C"),  # of which `cv` takes a list
    click.option("--sample-weight", metavar="FILE", help="A factor on C for each row, one a line."),
    click.option("--weight", metavar="COL", help="A table's column of how much each row counts."),
    click.option(
        "--validate",
        metavar="DATA",
        multiple=True,
        help="Choose and score by these rows, which are not trained on.",
    ),
    click.option(
        "--time", metavar="COL", help="Hold out only rows that are later, by this column."
    ),
    click.option(
        "--group", metavar="COL", help="Hold out all rows with a value of this column together."
    ),
    reading_options,
    liblinear.options,
)


def open_dataset(
    data: tuple[str, ...],
    *,
    kind: int | None,
    label_weights: tuple[tuple[str, str], ...],
    sample_weight: str | None,
    validate: tuple[str, ...],
    threads: int | None,
    earlier: "Model | None" = None,
    **flags: Any,
) -> "Dataset":
    """Open DATA as the flags say, to train afresh or to go on from the `earlier` model."""
    from streamhik.cli.rehearsal import compile_ahead
    from streamhik.data.names.selection import READING
    from streamhik.data.sources import as_source, validation_source
    from streamhik.files.paths import is_stream
    from streamhik.runtime.executor import choose_executor
    from streamhik.training.dataset import Dataset
    from streamhik.training.prior import Start, continued_options, continued_reading

    executor = choose_executor(threads)
    if both := [name for name in validate if name in data and is_stream(name)]:
        raise StreamhikError(f"--validate: {both[0]} is a pipe, which can be read only once")
    reading = {name: flags.pop(name) for name in READING}
    typed = {name: flags[name] for name in given_flags() & flags.keys()}
    chosen = liblinear.translated(kind, label_weights, typed)
    if earlier:
        chosen.setdefault("regression", earlier.options.regression)
        reading |= continued_reading(earlier, reading["multilabel"])
    given = frozenset(chosen)
    class_weight = chosen.pop("class_weight", None)  # its labels are of the data's kind
    options = Options(**chosen, given=given)  # refused before a table is surveyed
    compile_ahead(options, executor.local.count)
    weights = None if sample_weight is None else weight_pieces(sample_weight)
    source = as_source(list(data), scratch=options.scratch, training=True, **reading)
    options = replace(
        options, class_weight=class_weights(class_weight, source.schema.labels == "strings")
    )
    options = continued_options(earlier, options) if earlier else options
    validation = (
        validation_source(source, list(validate), None, options.scratch) if validate else None
    )
    return Dataset.of(source, options, executor, weights, validation, Start(earlier))


def given_flags() -> set[str]:
    """Return the parameters that the user typed, even at their defaults."""
    context = click.get_current_context()
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source != ParameterSource.DEFAULT}


def as_flags(chosen: dict[str, Any]) -> str:
    return " ".join(f"{flag(name)} {value}".removesuffix(".0") for name, value in chosen.items())


def class_weights(text: str | None, of_words: bool) -> dict[Any, float] | str | None:
    if text is None or text == "none":
        return None
    if text == "balanced":
        return text
    as_label = str.strip if of_words else float
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {as_label(label): float(weight) for label, weight in pairs}
    except ValueError:
        raise StreamhikError(
            f"--class-weight takes 'balanced', 'none' or pairs of a label and a weight, such as"
            f" 1=5,-1=1, not {text!r}"
        ) from None


def weight_pieces(path: str) -> Iterator["np.ndarray"]:
    """Read weights in pieces: the first at once, to refuse a wrong path before any row is read."""
    import numpy as np

    weights = _weights_in(path)
    pieces = (np.fromiter(islice(weights, _WEIGHTS_A_PIECE), float) for _ in count())
    return takewhile(len, chain([next(pieces)], pieces))


def _weights_in(path: str) -> Iterator[float]:
    from streamhik.files.inputs import text_lines

    for number, line in enumerate(text_lines(path), 1):
        text = line.partition("#")[0].strip()
        if not text:
            continue
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise StreamhikError(
                f"{path}, line {number}: a weight is one number, 0 or more, not {text[:40]!r}"
            )
        yield weight
