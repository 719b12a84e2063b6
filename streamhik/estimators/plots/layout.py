"""The figure of a model's effects, with a panel for each column."""

from collections.abc import Iterator, Sequence
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.estimators.explanation import problem_of, problems_of, scored_classes
from streamhik.estimators.plots.canvas import MOST_CLASSES, legend, new_figure, shortened, write
from streamhik.estimators.plots.effects import Bars, EffectCurve, Effects, HeatMap, Panel
from streamhik.estimators.plots.panels import Picked, draw_bars, draw_curve, draw_heat_map
from streamhik.models.metrics.rule import label_text
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_A_ROW = 3
_LONGEST_TITLE = 40


def curves(
    model: Model, features: Sequence[str | int] | None, label: Any = None, top: int = 6
) -> "Figure":
    """Draw the effects of these features' columns, or of the `top` most influential.

    They are drawn for the class `label`, or else for the classes that they move most.
    """
    effects = Effects(model)
    problems = problems_of(model, label)
    if features is None:
        features = effects.strongest(top, problems)
    ids = list(map(effects.find, features))
    if not ids:
        raise StreamhikError("there is no feature to plot")
    if label is None and not model.tree.is_flat:
        problems = effects.most_moved(ids, problems, MOST_CLASSES)
    panels = effects.panels(ids, problems)
    if label is not None or model.rule.regression:
        sign = problem_of(model, label)[1]
        return _drawn(model, panels, [label], lambda effects: sign * effects)
    reach = np.max([np.abs(_shown(panel)).max(axis=0) for panel in panels], axis=0)
    most = np.sort(np.argsort(-reach)[:MOST_CLASSES])
    labels = list(scored_classes(model)[problems][most])
    return _drawn(model, panels, labels, lambda effects: effects[..., most])


def _drawn(model: Model, panels: list[Panel], labels: list[Any], picked: Picked) -> "Figure":
    columns = 2 if len(panels) == 4 else min(len(panels), _PANELS_A_ROW)
    rows = -(-len(panels) // columns)
    figure = new_figure(4.2 * columns + 1.6, 3.1 * rows + 1)
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.08)  # type: ignore[call-arg, union-attr]

    def extent(kind: type) -> tuple[float, float]:
        """All panels of a kind have one scale, so that they can be compared."""
        shown = picked(np.vstack([_shown(panel) for panel in panels if isinstance(panel, kind)]))
        return shown.min(initial=0), shown.max(initial=0)

    meaning = f"effect on {_quantity(model)}"
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        title = [shortened(panel.name, _LONGEST_TITLE)]
        if isinstance(panel, EffectCurve):
            draw_curve(axes, panel, picked, *extent(EffectCurve))
            write(axes.yaxis.label, meaning, fontsize="small")
        elif isinstance(panel, Bars):
            draw_bars(axes, panel, picked, *extent(Bars))
            write(axes.xaxis.label, meaning, fontsize="small")
        else:
            by_class = picked(panel.effects)
            k = int(by_class.std(axis=(0, 1)).argmax())
            whose = f" of {shortened(label_text(labels[k]), 16)}" if len(labels) > 1 else ""
            draw_heat_map(axes, panel, by_class[..., k], meaning + whose)
            if panel.others:
                title.append(shortened(f"mean over {', '.join(panel.others)}", _LONGEST_TITLE))
        write(axes.title, *title, fontsize="medium", fontweight="bold")
    write(figure.suptitle(""), *wrap(_heading(model, labels), 55 * columns))
    notes = wrap(" ".join(_notes(panels)), 70 * columns)
    write(figure.supxlabel(""), *notes, fontsize="small", color="0.4")
    if len(labels) > 1 and not all(isinstance(panel, HeatMap) for panel in panels):
        legend(figure, [shortened(label_text(each), _LONGEST_TITLE) for each in labels])
    return figure


def _shown(panel: Panel) -> np.ndarray:
    """Return all effects that a panel draws, with a column for each problem."""
    if isinstance(panel, Bars):
        return np.array([bar.effects for bar in [*panel.bars, panel.rest] if bar])
    if isinstance(panel, HeatMap):
        return np.vstack(list(panel.effects))
    missing = [panel.missing.effects] if panel.missing else []
    return np.vstack([panel.effects, *missing, *panel.codes.values()])


def _notes(panels: list[Panel]) -> Iterator[str]:
    yield "An effect of 0 is the average training row's."
    if any(isinstance(panel, EffectCurve) and panel.is_counted for panel in panels):
        yield "Grey bars show where the rows lie."
    bars = [panel for panel in panels if isinstance(panel, Bars)]
    if bars:
        yield "Percentages are shares of the rows."
    words = "".join(bar.name for panel in bars if panel.are_words for bar in panel.bars)
    if "#" in words:
        yield "# is any digit."
    if "~" in words:
        yield "~ is the rest of a word."


def _quantity(model: Model) -> str:
    if model.rule.regression:
        return "the prediction"
    return "the log odds" if model.rule.logistic else "the score"


def _heading(model: Model, labels: list[Any]) -> str:
    columns = model.columns
    target = columns.label if columns and not columns.headerless else None
    if model.rule.regression:
        return f"What moves the predicted {target or 'value'}"
    if len(labels) > 1:
        return f"What makes each {target or 'class'} more or less likely"
    whose = f"{target} =" if target else "class"
    return f"What makes {whose} {label_text(labels[0])} more or less likely"
