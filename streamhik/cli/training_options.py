"""The flags that `train` and `cv` share, and the rows, options and weights that they name."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, count, islice, takewhile
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from streamhik.cli import liblinear
from streamhik.cli.reading_options import READING_FLAGS, reading_flags
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.options import (
    DAMPINGS,
    KERNELS,
    LOSSES,
    MATCHING,
    QUANTIZERS,
    ROW_NORMS,
    SOLVERS,
    Options,
)

if TYPE_CHECKING:
    import numpy as np

    from streamhik.data.blocks import Source
    from streamhik.svm.encoding.annotations import Weights
    from streamhik.svm.models.model import Model

_WEIGHTS_A_PIECE = 1 << 16


def _option(flag: str, kind: Any, text: str, metavar: str | None = None) -> Any:
    """A flag for the field of `Options` of that name, with the field's default."""
    default = getattr(Options, flag[2:].replace("-", "_"))
    kind = click.Choice(kind) if isinstance(kind, tuple) else kind
    return click.option(flag, type=kind, default=default, metavar=metavar, help=text)


_FLAGS = [
    click.option(
        "-B",
        "--bias",
        type=float,
        metavar="BIAS",
        help="Value of the constant feature; negative for none.  [default: from the data]",
    ),
    click.option(
        "-e", "--tol", type=float, default=Options.tol, help="Stop at this relative duality gap."
    ),
    _option("--memory", str, "Bound on peak memory, such as 2GB.  [default: what is free]", "SIZE"),
    _option("--scratch", str, "Where rows go that do not fit.  [default: $TMPDIR]", "FOLDER"),
    _option("--kernel", KERNELS, "The additive kernel."),
    _option("--gamma", float, "Rate of ehik.  [default: 1 over the top level]"),
    _option("--power", float, "Exponent of ghik."),
    _option("--levels", int, "Levels that values are rounded to.  [default: from the data]"),
    _option("--quantizer", QUANTIZERS, "How the levels are placed."),
    _option("--loss", LOSSES, "The loss of the dual solver. logistic gives probabilities."),
    click.option(
        "--regression",
        is_flag=True,
        help="The labels are a numeric target. Squared error, or absolute with --loss hinge.",
    ),
    click.option(
        "-p",
        "--epsilon",
        type=float,
        default=Options.epsilon,
        help="In regression, errors up to this size cost nothing.",
    ),
    _option("--solver", SOLVERS, "The method, or crammer_singer's joint problem."),
    _option("--match-features", MATCHING, "Give each feature levels of its own, by rank."),
    _option("--tf", DAMPINGS, "Damp counts.  [default: raw]"),
    _option("--idf", float, "Weigh features by this power of their idf.  [default: 0]", "POWER"),
    _option("--scale-rows", ROW_NORMS, "Scale each row to unit length."),
    click.option(
        "--scale-features", is_flag=True, help="Divide each feature by its largest magnitude."
    ),
    _option("--class-weight", str, "'balanced', 'none', or factors on C: 1=5,-1=1.", "WEIGHTS"),
    click.option("--sample-weight", metavar="FILE", help="A factor on C for each row, one a line."),
    click.option("--multilabel", is_flag=True, help="Rows of text have lists of labels: 1,4,7."),
    *READING_FLAGS,
    _option("--max-passes", int, "Stop after this many passes, whatever the gap."),
    _option("--seed", int, "The same data, options and seed give the same model."),
    *liblinear.FLAGS,
]


def training_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def open_flags(
    data: tuple[str, ...],
    *,
    multilabel: bool,
    kind: int | None,
    label_weights: tuple[tuple[str, str], ...],
    sample_weight: str | None,
    earlier: "Model | None" = None,
    **fields: Any,
) -> tuple["Source", Options, "Weights"]:
    from streamhik.data.sources import as_source
    from streamhik.svm.models.prior import continued_options

    liblinear.translate(kind, label_weights, fields)
    selected, class_weight = reading_flags(fields), fields.pop("class_weight")
    if earlier:
        fields["regression"] |= earlier.options.regression and kind is None
        selected |= {"like": earlier.columns, "growing": True}
        multilabel |= earlier.multilabel
    options = Options(**fields)  # refused before a table is surveyed
    weights = None if sample_weight is None else weight_pieces(sample_weight)
    source = as_source(
        list(data),
        multilabel=multilabel,
        scratch=options.scratch,
        memory=options.memory,
        **selected,
    )
    options = replace(
        options, class_weight=class_weights(class_weight, source.schema.labels == "strings")
    )
    if earlier:
        implied = set() if kind is None else {"loss", "solver", "regression"}
        options = continued_options(earlier, options, given_flags() | options.changed | implied)
    return source, options, weights


def given_flags() -> set[str]:
    """The parameters that the user typed, even at their defaults."""
    context = click.get_current_context()
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source != ParameterSource.DEFAULT}


def as_flags(fields: dict[str, Any]) -> str:
    names = {name: "-c" if name == "C" else "--" + name.replace("_", "-") for name in fields}
    return " ".join(f"{names[name]} {value}".removesuffix(".0") for name, value in fields.items())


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
    """The first is read at once, so that a wrong path is refused before the rows are read."""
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
