"""Draws one column. `picked` takes effects with a column a problem to a column a drawn class."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streamhik.estimators.plots.canvas import GREY, set_ticks, shortened, write
from streamhik.estimators.plots.effects import Bars, EffectCurve, HeatMap, Side
from streamhik.estimators.plots.units import Numbers, log_ticks, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

Picked = Callable[[np.ndarray], np.ndarray]

_RAISES, _LOWERS = "#d6604d", "#4393c3"  # as in the heat maps
_BINS = 30
_STRIP = 0.18  # of a panel's height, for the histogram
_HEAVY_TAIL = 6  # times the upper quartile
_LEAST_ROWS = 5  # of bars, so that two do not fill a panel
_MOST_MARKS = 7
_MOST_JOINED = 12
_LONGEST_NAME = 24


def draw_curve(axes: "Axes", curve: EffectCurve, picked: Picked, least: float, most: float) -> None:
    """Draw a number's effects on an axis from `least` to `most`, with its histogram below."""
    low, high = curve.bounds[[0, -1]]
    if linear_below := _linear_below(curve):
        axes.set_xscale("symlog", linthresh=linear_below, linscale=0.7)
        ticks = log_ticks(low, high, linear_below)
    else:
        ticks = curve.units.ticks(low, high, curve.is_discrete)
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    names = curve.units.names(ticks)

    scale = axes.xaxis.get_transform()
    start, stop = scale.transform(np.array([low, high]))
    span = stop - start or 1

    def at(fractions: np.ndarray | list[float]) -> np.ndarray:
        return scale.inverted().transform(start + span * np.asarray(fractions))

    for k, effects in enumerate(picked(curve.effects).T):
        if curve.is_discrete:
            # Where neighbours are no more alike than others, the numbers are mere names.
            is_ordered = len(effects) <= _MOST_JOINED or np.diff(effects).var() < effects.var()
            axes.plot(
                curve.values, effects, "o-" if is_ordered else "o", color=f"C{k}", markersize=3.5
            )
            if not is_ordered:
                axes.vlines(curve.values, 0, effects, color=f"C{k}", linewidth=0.8)
        else:
            axes.step(curve.bounds, np.append(effects, effects[-1]), color=f"C{k}", where="post")
    places = (scale.transform(curve.values) - start) / span
    if curve.is_discrete:
        width = np.clip(0.8 * np.diff(places).min(initial=1), 0.01, 0.12)
        shares = curve.shares
    else:
        width = 1 / _BINS
        places = (np.arange(_BINS) + 0.5) * width
        shares = _histogram(curve, (scale.transform(curve.bounds) - start) / span)

    points = [*curve.codes.items()]
    if curve.missing:
        places = np.append(places, 1.24)
        shares = np.append(shares, curve.missing.share)
        ticks = np.append(ticks, at([1.24]))
        names.append(f"missing\n({percent(curve.missing.share)})")
        points.append((ticks[-1], curve.missing.effects))
        axes.axvline(at([1.11])[0], color=GREY, linewidth=0.8, linestyle=":")
    for value, effects in points:
        colours = [f"C{k}" for k in range(len(picked(effects)))]
        axes.scatter([value] * len(colours), picked(effects), s=16, c=colours, marker="D")
    if curve.is_counted:
        lefts = at(places - width / 2)
        widths = at(places + width / 2) - lefts
        heights = _STRIP * shares / shares.max()
        strip = axes.get_xaxis_transform()
        axes.bar(lefts, heights, widths, align="edge", color=GREY, transform=strip)
        axes.set_xlabel("log scale" if linear_below else "", fontsize="small", color="0.4")
    else:
        note = f"not 0 in {percent(curve.shares[curve.values != 0].sum())} of the rows"
        axes.set_xlabel("log scale; " * bool(linear_below) + note, fontsize="small", color="0.4")

    set_ticks(axes.xaxis, ticks, names)
    axes.set_xlim(*at([-0.02 - width / 2, 1.37 if curve.missing else 1.02 + width / 2]))
    margin = 0.06 * (most - least or 1)
    heights = Numbers().ticks(least - margin, most + margin, whole=False)
    heights = heights[(least - margin <= heights) & (heights <= most + margin)]
    set_ticks(axes.yaxis, heights, map(_signed, heights))
    axes.set_ylim(least - margin * (6 if curve.is_counted else 1), most + margin)
    axes.axhline(0, color="0.6", linewidth=0.8, zorder=1)
    axes.spines[["top", "right"]].set_visible(False)


def _linear_below(curve: EffectCurve) -> float:
    """Return the power of ten from which the axis is logarithmic, or 0 without a long tail."""
    others = (curve.values != 0) & (curve.shares > 0)
    if not (isinstance(curve.units, Numbers) and others.any()):
        return 0
    sizes = np.abs(curve.values[others])
    small, large = np.quantile(
        sizes, [0.05, 0.75], weights=curve.shares[others], method="inverted_cdf"
    )
    if np.abs(curve.bounds).max() <= _HEAVY_TAIL * large or len(sizes) < 10:
        return 0
    if curve.bounds[0] > 0:
        small = max(curve.bounds[0], small / 100)
    return float(10 ** np.floor(np.log10(small)))


def _histogram(curve: EffectCurve, bounds: np.ndarray) -> np.ndarray:
    """Spread each interval's rows evenly over it, and count them in equal bins from 0 to 1."""
    below = np.interp(np.arange(1, _BINS) / _BINS, bounds, np.append(0, curve.shares.cumsum()))
    return np.diff(below, prepend=0, append=curve.shares.sum())


def draw_bars(axes: "Axes", panel: Bars, picked: Picked, least: float, most: float) -> None:
    effects = picked(np.array([bar.effects for bar in panel.bars]))
    order = np.argsort(-effects[:, effects.std(axis=0).argmax()], kind="stable")
    bars = [panel.bars[place] for place in order] + ([panel.rest] if panel.rest else [])
    effects = picked(np.array([bar.effects for bar in bars]))
    rows = np.arange(len(bars))
    if effects.shape[1] == 1:
        lengths = effects[:, 0]
        drawn = axes.barh(rows, lengths, 0.7, color=np.where(lengths > 0, _RAISES, _LOWERS))
        digits = 2 - int(np.floor(np.log10(max(-least, most) or 1)))
        labels = [_signed(round(length, digits)) for length in lengths]
        axes.bar_label(drawn, labels, padding=2, fontsize="small")
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)
        margin = 0.36  # for the labels
    else:
        height = 0.8 / effects.shape[1]
        for k, lengths in enumerate(effects.T):
            axes.barh(rows - 0.4 + k * height, lengths, height, align="edge", color=f"C{k}")
        axes.tick_params("x", labelsize="small")
        margin = 0.04
    margin *= most - least or 1
    axes.set_xlim(least - margin, most + margin)
    names = (f"{shortened(bar.name, _LONGEST_NAME)} ({percent(bar.share)})" for bar in bars)
    set_ticks(axes.yaxis, rows, names)
    spare = max(_LEAST_ROWS - len(bars), 0) / 2 + 0.6
    axes.set_ylim(rows[-1] + spare, -spare)
    axes.tick_params("y", length=0)
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw_heat_map(axes: "Axes", panel: HeatMap, effects: np.ndarray, meaning: str) -> None:
    """Draw a cross's effects. All bins are drawn equally wide, as they have about equal rows."""
    sides = panel.sides
    if len(sides[0].categories) > len(sides[1].categories):  # names read best across
        sides = sides[::-1]
        effects = effects.T
    reach = np.abs(effects).max() or 1
    mesh = axes.pcolormesh(effects.T, cmap="RdBu_r", vmin=-reach, vmax=reach)
    bar = axes.figure.colorbar(mesh, ax=axes, format=lambda value, _: _signed(value))
    bar.ax.tick_params(labelsize="small")
    write(bar.ax.yaxis.label, meaning, fontsize="small")
    _draw_side(axes.xaxis, sides[0], effects.shape[0])
    _draw_side(axes.yaxis, sides[1], effects.shape[1])


def _draw_side(axis: "Axis", side: Side, size: int) -> None:
    is_across = axis is axis.axes.xaxis
    write(axis.label, shortened(side.name, 2 * _LONGEST_NAME), fontsize="small")
    if side.units is None:
        names = [shortened(name, _LONGEST_NAME) for name in side.categories]
        set_ticks(axis, np.arange(size) + 0.5, names, rotation=90 * is_across)
        axis.set_tick_params(labelsize="small" if size <= _BINS / 2 else "x-small")
        return
    places = np.arange(size) + 0.5 if len(side.marks) == size else np.arange(1.0, size)
    step = len(places) // (_MOST_MARKS + 1) + 1
    if is_across and step > 1:
        step *= 2  # long names need room
    shown = slice(step // 2, None, step)
    names = side.units.names(side.marks[shown])
    set_ticks(axis, places[shown], names if is_across else [n.replace("\n", " ") for n in names])


def _signed(value: float) -> str:
    return "+" * bool(value > 0) + number(float(f"{value:.6g}")).replace("-", "\N{MINUS SIGN}", 1)
