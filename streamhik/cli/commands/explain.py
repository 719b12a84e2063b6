"""`streamhik explain`."""

import os
from contextlib import suppress
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.common import (
    COUNT,
    Result,
    aligned,
    output_options,
    threads_option,
)
from streamhik.cli.reading_options import dialect_flags, dialect_options, layer_option
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = ("png", "svg", "pdf")


@click.command()
@click.argument("path", metavar="MODEL")
@click.argument("data", required=False)
@click.option("--row", type=click.IntRange(min=0), metavar="N", help="Row of DATA.  [default: 0]")
@click.option("--class", "label", metavar="LABEL", help="Explain the score of this class.")
@click.option("--top", type=COUNT, default=9, metavar="N", help="How many features to list.")
@click.option("--plot-curves", metavar="FILE", help="Draw the effects of the top columns.")
@click.option("--plot-gap", metavar="FILE", help="Draw the duality gap by pass.")
@click.option("--plot-roc", metavar="FILE", help="Draw ROC curves on all rows of DATA.")
@click.option(
    "--plot-precision-recall", metavar="FILE", help="Draw precision against recall there."
)
@click.option(
    "--plot-reliability", metavar="FILE", help="Draw how true the probabilities are there."
)
@click.option("--label", "column", metavar="COLUMN", help="The column of labels, for those.")
@click.option("--overwrite", is_flag=True, help="Replace a FILE even if it is a file of yours.")
@dialect_options
@layer_option
@threads_option
@output_options
def explain(
    path: str,
    data: str | None,
    row: int | None,
    label: Any,
    top: int,
    plot_curves: str | None,
    plot_gap: str | None,
    column: str | None,
    overwrite: bool,
    layer: str | None,
    threads: int | None,
    **flags: str | None,
) -> Result:
    """List the features that matter most to MODEL, or to its score for one row of DATA."""
    from streamhik.estimators import explanation, plots
    from streamhik.models.metrics.rule import NEEDS_LOGISTIC, label_text
    from streamhik.models.metrics.tally import Hits
    from streamhik.models.model_file import read_model
    from streamhik.models.scoring import open_for, scoring_map, tally_block
    from streamhik.runtime.executor import choose_threads

    dialect = dialect_flags(flags)
    if data is None and dialect:
        raise click.UsageError(f"--{next(iter(dialect))} needs DATA")
    if data is None and (row, layer) != (None, None):
        raise click.UsageError(f"--{'layer' if row is None else 'row'} needs DATA")
    test_plots = {flag[5:].replace("_", "-"): file for flag, file in flags.items() if file}
    if test_plots and data is None:
        raise click.UsageError(f"--plot-{next(iter(test_plots))} needs DATA with labels")
    if column is not None and not test_plots:
        raise click.UsageError("--label is for the plots of test rows; --class chooses a class")
    _check_plots([*filter(None, [plot_curves, plot_gap, *test_plots.values()])], data, overwrite)
    model = read_model(path)
    if test_plots and model.rule.regression:
        raise StreamhikError(f"--plot-{next(iter(test_plots))} needs a model of classes")
    if "reliability" in test_plots and not model.rule.logistic:
        raise StreamhikError(f"--plot-reliability needs {NEEDS_LOGISTIC}")
    if label is not None and model.classes.dtype.kind in "iuf":
        with suppress(ValueError):  # then the message lists the classes
            label = float(label)  # +1 is class 1
    fields: dict[str, Any] = {}
    words: dict[int, str] = {}
    os.environ["MPLBACKEND"] = "agg"  # files only, even where there is a screen
    if test_plots:
        source = open_for(model, data, label=column, layer=layer, **dialect)
        hits = reduce(add, scoring_map(tally_block, model, source, choose_threads(threads)))
        assert isinstance(hits, Hits)
        for kind, file in test_plots.items():
            _save(plots.evaluation(model, hits.ranking, kind, label), file)
    if data is None or (test_plots and row is None):
        heading, listed = "influence", explanation.top_features(model, top, label)
    else:
        opened = partial(open_for, model, data, layer=layer, **dialect)
        block, words = explanation.spelled_row(model, opened, row or 0)
        label, intercept, terms = explanation.contributions(model, block, label)
        score = intercept + sum(term for _, term in terms)
        fields = {"score": score, "intercept": intercept}
        if label is not None:
            fields = {"class": label_text(label), **fields}
        heading, listed = "contribution", terms[:top]

    if plot_curves:
        seen = [feature for feature, _ in listed if feature in model.terms().features]
        _save(plots.curves(model, seen if fields else None, label, top), plot_curves)
    if plot_gap:
        _save(plots.gap(model), plot_gap)
    names = [model.terms().name(feature, words) for feature, _ in listed]
    shown = [printable(str(name)) for name in names]
    text = aligned(
        [("feature", heading), *zip(shown, (f"{v: .6g}" for _, v in listed), strict=True)]
    )
    if fields:
        whose = "prediction" if label is None else f"class {printable(label_text(label))}: score"
        text = f"{whose} {score:.6g}, intercept {intercept:.6g}\n{text}"
    fields |= {"features": names, heading: [value for _, value in listed]}
    return Result(fields, text, is_answer=True)


def _check_plots(paths: list[str], data: str | None, overwrite: bool) -> None:
    from streamhik.files.outputs import check_output
    from streamhik.files.paths import absolute

    if overwrite and not paths:
        raise click.UsageError("--overwrite is for the files of plots")
    if len(set(map(absolute, paths))) < len(paths):
        raise StreamhikError("each plot needs a file of its own")
    for path in paths:
        if _format(path) not in _PICTURES:
            raise StreamhikError(f"{path}: a plot's name must end in one of {', '.join(_PICTURES)}")
        check_output(path, [data], overwrite)


def _save(figure: "Figure", path: str) -> None:
    from streamhik.files.outputs import output_file

    with output_file(path) as file:
        figure.savefig(file, format=_format(path), dpi=150)


def _format(path: str) -> str:
    return path.rpartition(".")[2].lower()
