"""Figures of a model's curves, its convergence and its test results. They need the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.estimators.explanation import class_scores, scored_classes
from streamhik.models.cross_terms import CrossTerm, Dimension
from streamhik.models.metrics.ranking import Curve
from streamhik.models.metrics.rule import label_text
from streamhik.models.metrics.tally import Hits
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_PANELS_A_ROW = 3
_MOST_CLASSES = 6
_WIDEST_LINEAR_RANGE = 100
_TICKS = 6


def curves(model: Model, features: Sequence[int], label: Any = None) -> "Figure":
    """A panel for each feature id, for one class or for those that they move most."""
    terms = [model.terms()[feature] for feature in dict.fromkeys(features)]
    if not terms:
        raise StreamhikError("there is no feature to plot")
    columns = min(len(terms), _PANELS_A_ROW)
    rows = -(-len(terms) // columns)
    scores = [t.pair()[1] if isinstance(t, CrossTerm) else t.scores for t in terms]
    labels = [label]
    if label is None and not model.rule.regression:
        reach = np.max([np.abs(s).reshape(-1, s.shape[-1]).max(axis=0) for s in scores], axis=0)
        labels = list(scored_classes(model)[np.sort(np.argsort(-reach)[:_MOST_CLASSES])])

    height = 3 if any(isinstance(term, CrossTerm) for term in terms) else 2.4
    figure = _figure(4 / 3 * height * columns + 1.2, height * rows + 0.4)
    first, drawn = None, []
    for panel, (term, own) in enumerate(zip(terms, scores, strict=True), 1):
        title = model.terms().in_words(term.feature)
        by_class = [class_scores(model, own, each) for each in labels]
        if isinstance(term, CrossTerm):
            axes = figure.add_subplot(rows, columns, panel)
            strongest = int(np.argmax([each.std() for each in by_class]))
            _heat_map(axes, term.pair()[0], by_class[strongest], model)
            title += "" if model.rule.regression else f", for {label_text(labels[strongest])}"
        else:
            axes = figure.add_subplot(rows, columns, panel, sharey=first)
            first = first or axes
            drawn = _lines(axes, term.values, by_class)
        axes.set_title(printable(title), parse_math=False, fontsize="medium")
    figure.supxlabel("value", fontsize="medium")
    figure.supylabel(
        "added to the prediction" if model.rule.regression else "added to the score",
        fontsize="medium",
    )
    if drawn and not model.rule.regression:
        _legend(figure, drawn, list(map(label_text, labels)))
    return figure


def _lines(axes: "Axes", values: np.ndarray, lines: list[np.ndarray]) -> list["Line2D"]:
    axes.axhline(0, color="0.8", linewidth=0.8)
    drawn = [axes.plot(values, line, marker=".")[0] for line in lines]
    sizes = np.abs(values[values != 0])
    if len(sizes) and sizes.max() > _WIDEST_LINEAR_RANGE * sizes.min():
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())), linscale=0.5)
    return drawn


def _heat_map(axes: "Axes", pair: list[Dimension], scores: np.ndarray, model: Model) -> None:
    """Each bin is as wide as the next, as it has about as many rows."""
    reach = np.abs(scores).max() or 1
    mesh = axes.pcolormesh(scores.T, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.figure.colorbar(mesh, ax=axes)
    for axis, dimension, size in zip((axes.xaxis, axes.yaxis), pair, scores.shape, strict=True):
        if dimension.feature is None:
            names = map(model.terms().in_words, dimension.members[: size - 1].tolist())
            ticks = ["other", *(name.removeprefix(f"{dimension.name}=")[:14] for name in names)]
            places = np.arange(size) + 0.5
        else:
            shown = slice(size // 16, None, size // _TICKS + 1)
            places = np.arange(1.0, size)[shown]
            ticks = [f"{edge:.4g}" for edge in dimension.edges[shown]]
        axis.set_ticks(places, [*map(printable, ticks)], parse_math=False, fontsize="x-small")
        axis.set_label_text(printable(dimension.name), parse_math=False, fontsize="small")
    axes.tick_params("x", labelrotation=90 * (pair[0].feature is None))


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
