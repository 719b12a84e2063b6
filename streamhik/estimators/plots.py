"""Figures of a model's curves, its convergence and its test results. They need the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.estimators.explanation import class_scores, scored_classes
from streamhik.models.metrics.ranking import Curve
from streamhik.models.metrics.rule import label_text
from streamhik.models.metrics.tally import Hits
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_PANELS_A_ROW = 3
_MOST_CLASSES = 6
_WIDEST_LINEAR_RANGE = 100


def curves(model: Model, features: Sequence[int], label: Any = None) -> "Figure":
    """A panel for each feature id, for one class or for those that they move most."""
    terms = [model.terms()[feature] for feature in features]
    titles = {t.feature: t.name if isinstance(t.name, str) else f"feature {t.name}" for t in terms}
    if not titles:
        raise StreamhikError("there is no feature to plot")
    columns = min(len(titles), _PANELS_A_ROW)
    rows = -(-len(titles) // columns)
    found = {term.feature: (term.values, term.scores) for term in terms}
    labels = [label]
    if label is None and not model.rule.regression:
        reach = np.max([np.abs(scores).max(axis=0) for _, scores in found.values()], axis=0)
        labels = list(scored_classes(model)[np.sort(np.argsort(-reach)[:_MOST_CLASSES])])
    lines = {f: [class_scores(model, found[f][1], each) for each in labels] for f in titles}

    figure = _figure(3.2 * columns + 1.2, 2.4 * rows + 0.4)
    first = None
    for panel, (feature, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(rows, columns, panel, sharey=first)
        first = first or axes
        axes.axhline(0, color="0.8", linewidth=0.8)
        drawn = [axes.plot(found[feature][0], line, marker=".")[0] for line in lines[feature]]
        sizes = np.abs(found[feature][0][found[feature][0] != 0])
        if len(sizes) and sizes.max() > _WIDEST_LINEAR_RANGE * sizes.min():
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())), linscale=0.5)
        axes.set_title(printable(title), parse_math=False, fontsize="medium")
    figure.supxlabel("value", fontsize="medium")
    figure.supylabel(
        "added to the prediction" if model.rule.regression else "added to the score",
        fontsize="medium",
    )
    if not model.rule.regression:
        _legend(figure, drawn, list(map(label_text, labels)))
    return figure


def judged(model: Model, hits: Hits, kind: str, label: Any = None) -> "Figure":
    """The "roc", "precision-recall" or "reliability" curve of one class, or of the commonest."""
    found = list(hits.ranking.curves())
    if label is not None:
        column = abs(class_scores(model, np.arange(len(model.intercepts)), label))
        found = [curve for curve in found if curve.column == column]
    if not found:
        raise StreamhikError("these curves need rows that have the class, and rows that do not")
    found = sorted(found, key=lambda curve: -curve.positives.sum())[:_MOST_CLASSES]
    names = [label_text(each) for each in scored_classes(model)[[curve.column for curve in found]]]
    if label is not None and names != [label_text(label)]:  # the smaller of two classes
        _, scores, positives, negatives = found[0]
        found, names = (
            [Curve(0, -scores[::-1], negatives[::-1], positives[::-1])],
            [label_text(label)],
        )
    figure = _figure(5.6, 3.8)
    axes = figure.add_subplot(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if kind == "precision-recall":
        axes.set(xlabel="recall", ylabel="precision")
        drawn = [axes.step(*curve.precision_recall()[::-1])[0] for curve in found]
        names = [
            f"{name} (AP {curve.average_precision:.3f})"
            for name, curve in zip(names, found, strict=True)
        ]
    elif kind == "roc":
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
        drawn = [axes.plot(*curve.roc())[0] for curve in found]
        names = [
            f"{name} (AUC {curve.roc_auc:.3f})" for name, curve in zip(names, found, strict=True)
        ]
    else:
        axes.set(xlabel="predicted probability", ylabel="share of rows in the class")
        drawn = [axes.plot(*curve.reliability(), marker=".")[0] for curve in found]
    if kind != "precision-recall":
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=0.8, zorder=0)
    _legend(figure, drawn, names)
    return figure


def gap(model: Model) -> "Figure":
    figure = _figure(5, 3.2)
    axes = figure.add_subplot(xlabel="pass", ylabel="relative duality gap", yscale="log")
    axes.plot(*zip(*model.certificate.history, strict=True), marker=".")
    axes.axhline(model.options.tol, color="0.5", linestyle="--", label="tol")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return figure


def _legend(figure: "Figure", lines: list["Line2D"], names: list[str]) -> None:
    legend = figure.legend(lines, [""] * len(lines), title="class", loc="outside right upper")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=printable(name), parse_math=False)  # given at first, "_a" would be dropped


def _figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib import pyplot
    except ImportError:
        raise StreamhikError("plots need matplotlib: pip install matplotlib") from None
    return pyplot.figure(figsize=(width, height), layout="constrained")
