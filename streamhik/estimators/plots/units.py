"""Where a column's ticks go, and how its values are written."""

import calendar
from typing import NamedTuple

import numpy as np

from streamhik.data.names.columns import Columns

_MOST_TICKS = 5
_MINUTES = 24 * 60
_CALENDAR = -719_162, 2_932_896  # the years 1 to 9999, in days since 1970
_FORMATS = {"Y": "%Y", "M": "%b\n%Y", "D": "%d %b\n%Y", "h": "%H:%M\n%d %b", "m": "%H:%M\n%d %b"}


class Numbers(NamedTuple):
    def ticks(self, low: float, high: float, whole: bool) -> np.ndarray:
        from matplotlib.ticker import MaxNLocator

        locator = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=2)
        return np.asarray(locator.tick_values(low, high))

    def names(self, values: np.ndarray) -> list[str]:
        """Write the values with no more digits than tell each from its neighbours."""
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        nearest = np.minimum(gaps[1:], gaps[:-1])
        nearest = np.where(np.isfinite(nearest) & (nearest > 0), nearest, np.abs(values) + 1e-30)
        digits = 1 - np.floor(np.log10(nearest)).astype(int)
        return [number(round(float(v), int(n))) for v, n in zip(values, digits, strict=True)]


class Days(NamedTuple):
    """Dates, whose values are days since 1970."""

    def ticks(self, low: float, high: float, whole: bool) -> np.ndarray:
        ends = _moments(np.array([low, high]))
        for unit in _FORMATS:
            first, last = ends.astype(f"M8[{unit}]")
            starts = np.arange(first, last + 1)
            starts = starts[starts >= ends[0]]
            if len(starts) >= 3 or (whole and unit == "D"):
                break
        return starts[:: len(starts) // _MOST_TICKS + 1].astype("M8[m]").astype(int) / _MINUTES

    def names(self, values: np.ndarray) -> list[str]:
        moments = _moments(values)
        if np.diff(values).min(initial=1) >= 1:
            moments = moments.astype("M8[D]")
        unit = next(unit for unit in _FORMATS if (moments.astype(f"M8[{unit}]") == moments).all())
        return [format(moment, _FORMATS[unit]) for moment in moments.tolist()]


class Named(NamedTuple):
    """Whole numbers that stand for these words. Every `step`-th gets a tick."""

    words: list[str]
    step: int = 1

    def ticks(self, low: float, high: float, whole: bool) -> np.ndarray:
        return np.arange(np.ceil(low), high + 1, self.step if high - low > 7 else 1)

    def names(self, values: np.ndarray) -> list[str]:
        return [self.words[int(place)] for place in np.ceil(values).clip(0, len(self.words) - 1)]


Units = Numbers | Days | Named


def units_of(columns: Columns | None, feature: int) -> Units:
    if not (columns and columns.dates and 0 <= feature < columns.width):
        return Numbers()
    name, part = columns.keys[feature]
    if name not in columns.dates:
        return Numbers()
    parts: dict[str | None, Units] = {
        None: Days(),
        "month": Named([*calendar.month_abbr], 2),
        "weekday": Named(["", *calendar.day_abbr]),
        "hour": Named([f"{hour}:00" for hour in range(24)], 6),
    }
    return parts[part]


def log_ticks(low: float, high: float, least: float) -> np.ndarray:
    """Place ticks at zero, and at round numbers from the power of ten `least` on."""
    powers = least * 10.0 ** np.arange(np.log10(max(-low, high) / least) + 1)
    choices = [np.outer(powers, firsts).ravel() for firsts in ([1, 2, 5], [1, 3], [1])]
    for sizes in [*choices, *(powers[step // 2 :: step] for step in range(2, len(powers)))]:
        ticks = np.concatenate([-sizes[::-1], [0], sizes])
        ticks = ticks[(low <= ticks) & (ticks <= high)]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks


def number(value: float) -> str:
    """Write a number, with commas only from 10,000 on, so that years have none."""
    return format(value + 0.0, ",.13g" if abs(value) >= 10_000 else ".13g")


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else "<1%"


def _moments(days: np.ndarray) -> np.ndarray:
    return np.rint(days.clip(*_CALENDAR) * _MINUTES).astype(np.int64).astype("M8[m]")
