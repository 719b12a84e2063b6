"""`streamhik explain`."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.common import COUNT, Result, aligned, check_output, output_options
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = ("png", "svg", "pdf")


@click.command()
@click.argument("path", metavar="MODEL")
@click.argument("data", required=False)
@click.option("--row", type=click.IntRange(min=0), metavar="N", help="Row of DATA.  [default: 0]")
@click.option("--class", "label", metavar="LABEL", help="Explain the score of this class.")
@click.option("--top", type=COUNT, default=9, metavar="N", help="How many features to list.")
@click.option("--plot-curves", metavar="FILE", help="Draw the listed features' curves.")
@click.option("--plot-gap", metavar="FILE", help="Draw the duality gap by pass.")
@output_options
def explain(
    path: str,
    data: str | None,
    row: int | None,
    label: Any,
    top: int,
    plot_curves: str | None,
    plot_gap: str | None,
) -> Result:
    """List the features that matter most to MODEL, or to its score for one row of DATA."""
    from streamhik.data.sources import as_source
    from streamhik.estimators import explanation, plots
    from streamhik.estimators.scoring import label_text
    from streamhik.svm.model_file import read_model

    if data is None and row is not None:
        raise click.UsageError("--row needs DATA")
    model = read_model(path)
    if label is not None and model.classes.dtype.kind in "iuf":
        with suppress(ValueError):  # then the message lists the classes
            label = float(label)  # +1 is class 1
    fields: dict[str, Any] = {}
    if data is None:
        column, listed = "influence", explanation.top_features(model, top, label)
    else:
        block = explanation.row_of(as_source(data, multilabel=model.multilabel), row or 0)
        label, intercept, terms = explanation.contributions(model, block, label)
        score = intercept + sum(term for _, term in terms)
        fields = {"class": label_text(label), "score": score, "intercept": intercept}
        column, listed = "contribution", terms[:top]

    os.environ["MPLBACKEND"] = "agg"  # files only, even where there is a screen
    if plot_curves:
        seen = [feature for feature, _ in listed if feature in model.features]
        _save(plots.curves(model, {f: f"feature {f}" for f in seen}, label), plot_curves)
    if plot_gap:
        _save(plots.gap(model), plot_gap)
    text = aligned({"feature": column} | {str(f): f"{value: .6g}" for f, value in listed})
    if fields:
        text = f"class {label_text(label)}: score {score:.6g}, intercept {intercept:.6g}\n{text}"
    fields |= {"features": [f for f, _ in listed], column: [value for _, value in listed]}
    return Result(fields, text, is_answer=True)


def _save(figure: "Figure", path: str) -> None:
    from streamhik.files.atomic import atomic_file

    kind = path.rpartition(".")[2].lower()
    if kind not in _PICTURES:
        raise StreamhikError(f"{path}: a plot's name must end in one of {', '.join(_PICTURES)}")
    check_output(path, [])
    with atomic_file(path) as file:
        figure.savefig(file, format=kind, dpi=150)
