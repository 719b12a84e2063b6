"""The look of the plots in the docs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#E69F00", "#009E73", "#CC79A7", "#56B4E9")
MARKERS = "osD^vP"


def grid(rows: int, columns: int, size: tuple[float, float], **options):
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def plain_log_ticks(axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def accuracy_against_time(
    title: str, curves: Mapping[str, Sequence[tuple[float, float]]], path: Path
) -> None:
    figure, axes = grid(1, 1, (8, 3.8))
    plot: Axes = axes[0, 0]
    for (name, points), colour, marker in zip(curves.items(), COLOURS, MARKERS, strict=False):
        seconds, accuracies = zip(*sorted(points), strict=True)
        plot.plot(seconds, [100 * a for a in accuracies], marker=marker, color=colour, label=name)
    plot.set(title=title, xscale="log", ylabel="test accuracy, %")
    plot.set_xlabel("seconds from text to model, whole process")
    plain_log_ticks(plot.xaxis)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save(figure, path)
