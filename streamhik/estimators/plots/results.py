"""Figures of a model's test results and of its convergence."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.estimators.explanation import problem_of, scored_classes
from streamhik.estimators.plots.canvas import GREY, MOST_CLASSES, legend, new_figure
from streamhik.models.metrics.ranking import Curve, Ranking
from streamhik.models.metrics.rule import label_text
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def evaluation(model: Model, ranking: Ranking, kind: str, label: Any = None) -> "Figure":
    """Draw the "roc", "precision-recall" or "reliability" curve of a class, or the commonest."""
    found = list(ranking.curves())
    if label is not None:
        problem, sign = problem_of(model, label)
        found = [
            curve if sign > 0 else curve.flipped() for curve in found if curve.column == problem
        ]
    if not found:
        raise StreamhikError("these curves need rows that have the class, and rows that do not")
    found = sorted(found, key=lambda curve: -curve.positives.sum())[:MOST_CLASSES]
    classes = scored_classes(model)[[curve.column for curve in found]] if label is None else [label]
    names = list(map(label_text, classes))
    figure = new_figure(6.4, 5 if kind == "reliability" else 3.8)
    axes = figure.add_subplot(4, 1, (1, 3)) if kind == "reliability" else figure.add_subplot()
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if kind == "precision-recall":
        axes.set(xlabel="recall", ylabel="precision")
        for k, curve in enumerate(found):
            axes.step(*curve.precision_recall()[::-1])
            names[k] += f" (AP {curve.average_precision:.3f})"
    elif kind == "roc":
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
        for k, curve in enumerate(found):
            axes.plot(*curve.roc())
            names[k] += f" (AUC {curve.roc_auc:.3f})"
    else:
        _reliability(axes, figure.add_subplot(4, 1, 4, sharex=axes), found)
    if kind != "precision-recall":
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=0)
    legend(figure, names)
    return figure


def _reliability(axes: "Axes", below: "Axes", found: list[Curve]) -> None:
    """Draw true against predicted probabilities, with each point's number of rows below it."""
    for k, curve in enumerate(found):
        stated, true, rows = curve.reliability()
        axes.plot(stated, true, marker="o", markersize=4)
        width = 0.9 / len(rows) / len(found)
        lefts = (np.arange(len(rows)) + 0.05) / len(rows) + k * width
        bars = below.bar(lefts, rows, width, align="edge", log=len(found) > 1)
        if len(found) == 1:
            below.bar_label(bars, [f"{count:,.0f}" for count in rows], fontsize="x-small")
    axes.set(ylabel="share of rows in the class")
    axes.tick_params(labelbottom=False)
    below.set(xlabel="predicted probability", ylabel="rows")
    below.margins(y=0.3)
    for axis in (below.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    below.yaxis.set_major_formatter("{x:,.0f}")


def gap(model: Model) -> "Figure":
    figure = new_figure(5, 3.2)
    axes = figure.add_subplot(xlabel="pass", ylabel="relative duality gap", yscale="log")
    axes.plot(*zip(*model.certificate.history, strict=True), marker=".")
    axes.axhline(model.options.tol, color="0.5", linestyle="--", label="tol")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return figure
