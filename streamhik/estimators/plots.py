"""Figures of a model's curves and of its convergence. They need the `plot` extra."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.estimators.explanation import class_scores, scored_classes
from streamhik.estimators.scoring import label_text
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_A_ROW = 3
_MOST_CLASSES = 6
_WIDEST_LINEAR_RANGE = 100


def curves(model: Model, titles: Mapping[int, str], label: Any = None) -> "Figure":
    """A panel for each feature id in `titles`, for one class or for those that it moves most."""
    if not titles:
        raise StreamhikError("there is no feature to plot")
    columns = min(len(titles), _PANELS_A_ROW)
    rows = -(-len(titles) // columns)
    found = {feature: _through_zero(*model.curve(feature)) for feature in titles}
    labels = [label]
    if label is None:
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
        axes.set_title(title, parse_math=False, fontsize="medium")
    figure.supxlabel("value", fontsize="medium")
    figure.supylabel("added to the score", fontsize="medium")
    legend = figure.legend(drawn, [""] * len(drawn), title="class", loc="outside right upper")
    for text, each in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label_text(each), parse_math=False)  # given at first, "_a" would be dropped
    return figure


def gap(model: Model) -> "Figure":
    figure = _figure(5, 3.2)
    axes = figure.add_subplot(xlabel="pass", ylabel="relative duality gap", yscale="log")
    axes.plot(*zip(*model.certificate.history, strict=True), marker=".")
    axes.axhline(model.options.tol, color="0.5", linestyle="--", label="tol")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return figure


def _through_zero(values: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A zero adds nothing, so it has no level, but it is a point of every curve."""
    at = np.searchsorted(values, 0)
    return np.insert(values, at, 0), np.insert(scores, at, 0, axis=0)


def _figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib import pyplot
    except ImportError:
        raise StreamhikError("plots need matplotlib: pip install matplotlib") from None
    return pyplot.figure(figsize=(width, height), layout="constrained")
