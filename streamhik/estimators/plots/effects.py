"""A model's terms, gathered by column. An effect is a term less its mean over the training rows."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamhik.data.words.ids import is_hashed
from streamhik.estimators.plots.units import Units, units_of
from streamhik.features.ids import Kind, maker_and_payload
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.missing import Missing
from streamhik.models.cross_terms import CrossTerm, Dimension
from streamhik.models.model import Model
from streamhik.models.terms import Term, deviations

_MOST_BARS = 12
_NO_ROWS = 1e-6  # what rounding leaves of the shares


class Effect(NamedTuple):
    name: str
    share: float  # of the training rows
    effects: np.ndarray  # for each problem


class Bars(NamedTuple):
    name: str
    bars: list[Effect]
    rest: Effect | None = None
    are_words: bool = False


class EffectCurve(NamedTuple):
    name: str
    units: Units
    bounds: np.ndarray  # of the intervals
    values: np.ndarray  # a typical one of each
    shares: np.ndarray
    effects: np.ndarray  # (intervals, problems)
    is_counted: bool  # with shared levels, only the share of zeros is the column's own
    missing: Effect | None
    codes: dict[int, np.ndarray]  # the effects of the values that have a flag too

    @property
    def is_discrete(self) -> bool:
        return self.is_counted and bool((self.values == np.rint(self.values)).all())


class Side(NamedTuple):
    """An axis of a heat map. A number's `marks` are its bins' only values, or else their edges."""

    name: str
    categories: Sequence[str] = ()
    units: Units | None = None
    marks: np.ndarray = np.empty(0)


class HeatMap(NamedTuple):
    name: str
    sides: list[Side]
    others: list[str]  # the columns that it is a mean over
    effects: np.ndarray  # (first side, second side, problems)


Panel = Bars | EffectCurve | HeatMap


class Effects:
    """Gathers a model's terms into panels, one for each column as `Terms.columns` gives them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._problems: Sequence[int] = ()  # that the panels under way are for
        self._terms = model.terms()
        self._categorical: set[int] = set()
        self._texts: set[int] = set()
        features = self._terms.as_read(self._terms.features)
        self._owners = self._terms.columns(features)
        self._is_named = np.ones(len(features), bool)
        if columns := model.columns:
            self._categorical = set(map(columns.first_hashed, columns.values))
            self._texts = set(map(columns.first_hashed, [*columns.texts, *columns.sparse]))
            for name, names in columns.hashed.items():
                if columns.kinds[name] == "vector":  # whose places need no names
                    continue
                first = columns.first_hashed(name)
                own = (self._owners == first) & is_hashed(features)
                self._is_named[own] = np.isin(
                    features[own] - first, [n[0] for n in names.commonest()]
                )

    def strongest(self, count: int, problems: Iterable[int]) -> list[int]:
        """Return the columns whose named features' effects vary most in any of these problems."""
        columns, places = np.unique(self._owners[self._is_named], return_inverse=True)
        exclusive = np.isin(columns, [*self._categorical])

        def variance(problem: int) -> np.ndarray:
            means, squares = (each[self._is_named] for each in self._terms.moments(problem, 1, 2))
            # A row has one category of a column. Other terms are taken to be independent.
            centre = np.where(
                exclusive, np.bincount(places, means) ** 2, np.bincount(places, means**2)
            )
            return np.bincount(places, squares) - centre

        largest = reduce(np.maximum, map(variance, problems))
        return columns[np.argsort(-largest, kind="stable")[:count]].tolist()

    def find(self, name: str | int) -> int:
        """Return the id of the categories or text with this name, or else of the feature."""
        found = [c for c in self._categorical | self._texts if self._terms.column_name(c) == name]
        return found[0] if found else self._terms.find(name)

    def most_moved(self, features: Sequence[int], problems: Sequence[int], count: int) -> list[int]:
        """Find the labels that these columns move most, by their strongest terms in `problems`."""
        influence = reduce(np.maximum, map(self._terms.influence, problems))
        known, reach = self._terms.features, np.zeros(len(self._model.intercepts))
        for feature, column in zip(features, self._terms.columns(np.array(features)), strict=True):
            (own,) = np.nonzero(known == feature if feature in known else self._owners == column)
            term = self._terms[int(known[own[influence[own].argmax()]]) if len(own) else feature]
            if isinstance(term, Term):
                spread = deviations(term.shares @ term.scores, term.shares @ term.scores**2)
                reach = np.maximum(reach, spread)
        return sorted(np.argsort(-reach, kind="stable")[:count].tolist())

    def panels(self, features: Sequence[int], problems: Sequence[int]) -> list[Panel]:
        """Make a panel for each of these features' columns. Those features get a bar."""
        self._problems = problems
        wanted = np.array(features, np.int64)
        columns = list(dict.fromkeys(self._terms.columns(wanted).tolist()))
        kept = np.flatnonzero(np.isin(self._owners, columns))
        owners = self._owners[kept]
        members = self._terms.features[kept]
        spreads, sums = np.zeros(len(kept)), []
        for problem in problems:
            means, squares = (moment[kept] for moment in self._terms.moments(problem, 1, 2))
            spreads = np.maximum(spreads, deviations(means, squares))
            sums.append([means[owners == column].sum() for column in columns])
        order = np.lexsort((-spreads, ~np.isin(members, wanted)))
        panels = []
        for column, mean in zip(columns, np.transpose(sums), strict=True):
            own = order[owners[order] == column]
            if len(own) and column in self._categorical | self._texts:
                named = own[self._is_named[kept[own]]]
                shown = members[named if len(named) else own][:_MOST_BARS]
                panels.append(self._bars(column, shown, len(shown) == len(own), mean))
            else:
                panels.append(self._panel(column, members[own], spreads[own], mean))
        return panels

    def _bars(self, column: int, shown: np.ndarray, is_all: bool, mean: np.ndarray) -> Panel:
        name = str(self._terms.column_name(column))
        bars = [self._flag(member, name) for member in shown]
        if column in self._texts:  # a row has many words, so each is measured from its own mean
            bars = [bar._replace(effects=bar.effects * (1 - bar.share)) for bar in bars]
            return Bars(name, bars, are_words=True)
        none = sum(self._term(member).at(0) for member in shown) - mean
        bars = [bar._replace(effects=bar.effects + none) for bar in bars]
        rest = _rest(bars)
        return Bars(name, bars, Effect("missing", rest.share, none) if rest and is_all else rest)

    def _panel(
        self, column: int, members: np.ndarray, spreads: np.ndarray, mean: np.ndarray
    ) -> Panel:
        only_gaps = len(members) and column not in members
        term = Term.zero(column, len(mean)) if only_gaps else self._any_term(column)
        if isinstance(term, CrossTerm):
            return self._heat_map(term, mean)
        coded = maker_and_payload(members)[0] == Codes.number
        curve = self._curve(term, members[coded][:_MOST_BARS], mean)
        if np.sum(spreads[coded] ** 2) > np.sum(spreads[members == column] ** 2):
            # The values differ more than their order explains, so they are drawn as categories.
            shares = [self._flag(member).share for member in members[coded][:_MOST_BARS]]
            bars = [*map(Effect, map(str, curve.codes), shares, curve.codes.values())]
        elif curve.is_discrete and len(curve.values) <= 2:
            names = (name.replace("\n", " ") for name in curve.units.names(curve.values))
            bars = [*map(Effect, names, curve.shares, curve.effects)]
        else:
            return curve
        bars += [curve.missing] if curve.missing else []
        return Bars(curve.name, bars, _rest(bars) if coded.any() else None)

    def _curve(self, term: Term, coded: np.ndarray, mean: np.ndarray) -> EffectCurve:
        pipeline = self._model.pipeline
        shares = term.shares.copy()
        missing = None
        gap = int(Missing.ids(np.array(term.feature), Kind.FLAG))
        if term.feature >= 0 and gap in self._terms.features:
            median = self._terms.median(term.feature)
            _, share, effects = self._flag(gap)
            missing = Effect("missing", share, effects + term.at(median) - mean)
            at = term.edges.searchsorted(median, "right")
            shares[at] = max(shares[at] - share, 0)  # the gaps were counted there
        codes = {}
        if coder := pipeline.step(Codes):
            for member in coded.tolist():
                value = coder.code(maker_and_payload(member)[1])[1]
                codes[value] = term.at(value) + self._flag(member).effects - mean
        ends = term.values[[0, -1]]
        if (own := pipeline.own) and term.feature in own.features:
            at = np.flatnonzero(own.features == term.feature)[0]
            ends = pipeline.undone(
                term.feature, np.array([own.edges[own.offsets[at]], own.tops[at]])
            )
        ends = np.where(np.isfinite(ends), ends, term.values[[0, -1]])  # old files have no range
        bounds = np.concatenate([ends[:1], term.edges, ends[1:]]).clip(*ends)
        return EffectCurve(
            self._terms.in_words(term.feature),
            units_of(self._model.columns, term.feature),
            bounds,
            term.values,
            shares,
            term.scores - mean,
            bool(own) or term.is_flag,
            missing,
            codes,
        )

    def _heat_map(self, term: CrossTerm, mean: np.ndarray) -> HeatMap:
        pair, scores = term.pair()
        sides = [*map(self._side, pair, scores.shape)]
        for axis, side in enumerate(sides):
            if side.categories and not scores.take(0, axis).any():  # no row had another category
                scores = np.delete(scores, 0, axis)
                sides[axis] = side._replace(categories=side.categories[1:])
        return HeatMap(term.name, sides, [each.name for each in term.dimensions[2:]], scores - mean)

    def _side(self, dimension: Dimension, size: int) -> Side:
        name, feature, marks, members = dimension
        if feature is None:
            names = (self._member_name(member, name) for member in members[: size - 1].tolist())
            return Side(name, ["other", *names])
        if feature in self._terms.features:
            values = self._term(feature).values
            if np.array_equal(marks.searchsorted(values, "right"), np.arange(size)):
                marks = values
        return Side(name, units=units_of(self._model.columns, feature), marks=marks)

    def _flag(self, feature: int, column: str = "") -> Effect:
        """Return what a feature adds on average to the rows that have it, beyond the other rows."""
        term = self._term(feature)
        shares = term.shares * (term.values != 0)
        present = shares @ term.scores / (shares.sum() or 1)
        return Effect(self._member_name(feature, column), shares.sum(), present - term.at(0))

    def _member_name(self, feature: int, column: str) -> str:
        name = self._terms.in_words(int(feature)).removeprefix(column)
        return name[1:] if name.startswith("=") else name.removeprefix(":").strip()

    def _term(self, feature: int) -> Term:
        term = self._any_term(feature)
        assert isinstance(term, Term)
        return term

    def _any_term(self, feature: int) -> Term | CrossTerm:
        """Give a term with the scores of the panels' problems alone."""
        term = self._terms[int(feature)]
        if isinstance(term, Term):
            return term._replace(scores=term.scores[:, self._problems])
        grids = [grid._replace(scores=grid.scores[:, self._problems]) for grid in term.grids]
        return term._replace(grids=grids)


def _rest(bars: list[Effect]) -> Effect | None:
    """Return the effect of the rows without a bar, given that all rows' effects cancel."""
    share = 1 - sum(bar.share for bar in bars)
    if share < _NO_ROWS:
        return None
    return Effect(
        "all others", share, -np.sum([bar.share * bar.effects for bar in bars], axis=0) / share
    )
