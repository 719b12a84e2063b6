"""A model in the terms that every format has: cells become codes, and codes look up scores."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamhik.data.names.columns import Kind
from streamhik.features.steps.weighting import Weighting
from streamhik.models.cross_terms import Grid
from streamhik.models.metrics.rule import Rule

# What `str.strip` takes from around a cell's text. The last of them is the ideographic space.
BLANKS = "".join(filter(str.isspace, map(chr, range(ord("\u3000") + 1))))


class Floor(NamedTuple):
    """x becomes floor((x * times + plus) / over), and then its remainder by any `modulus`."""

    times: int
    plus: float
    over: int
    modulus: int = 0


# From days since 1970. Counted from 1 March of the year 0, all is positive and leap days come last.
_HOURS = Floor(86_400_000, 0.5, 3_600_000)
_DAYS = Floor(1, 24 * 719_468, 24)
DATE_STEPS = {
    "hour": [_HOURS, _DAYS._replace(over=1, modulus=24)],
    "weekday": [_HOURS, _DAYS, Floor(1, 2, 1, 7), Floor(1, 1, 1)],
    "month": [
        _HOURS,
        _DAYS,
        Floor(4, 3, 1, 146_097),
        Floor(1, 0, 4),  # the day of the century
        Floor(4, 3, 1, 1461),
        Floor(1, 0, 4),  # and of the year
        Floor(5, 308, 153, 12),
        Floor(1, 1, 1),
    ],
}


class Bins(NamedTuple):
    """A number with k edges at or below it has `codes[k]`. A missing one has the last."""

    feature: int
    edges: np.ndarray  # float64, rising
    codes: np.ndarray


class Categories(NamedTuple):
    """A text has the code of its exact spelling, or else of a loose one, or else 0."""

    column: str
    exact: dict[str, int]
    loose: dict[str, int]  # in any letter case; or digits, after any leading zeros


class Single(NamedTuple):
    coder: int
    scores: np.ndarray  # (codes, problems)


class Crossed(NamedTuple):
    coders: list[int]
    grid: Grid


class Formula(NamedTuple):
    columns: dict[str, Kind]  # that are read; none if the input is a matrix
    unread: list[str]  # the training table's other columns
    width: int  # of such a matrix
    numbers: dict[int, tuple[str, str | None]]  # each feature's column, and its part of a date
    missing: tuple[str, ...]  # the texts that are no value
    decimal: str  # the mark in the text of a number
    date_formats: dict[str, tuple[str, ...]]  # of each column of dates
    takes_integers: set[str]  # the columns of categories in which a whole number is unambiguous
    scaling: Weighting | None  # if rows are scaled. Then the edges are for what it gives.
    coders: list[Bins | Categories]
    singles: list[Single]
    crosses: list[Crossed]
    intercepts: np.ndarray
    rule: Rule

    @property
    def missing_numbers(self) -> list[float]:
        """The tokens that are numbers. These match by value, since a double has no spelling."""
        numbers = []
        for token in self.missing:
            with suppress(ValueError):
                numbers.append(float(token))
        return list(filter(math.isfinite, numbers))
