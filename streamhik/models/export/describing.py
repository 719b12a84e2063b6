"""From a model's terms to its formula."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from streamhik.data.blocks import Block, exact_values
from streamhik.data.names.columns import Columns, listed
from streamhik.data.tables.cells import MISSING
from streamhik.data.words.ids import column_of, is_hashed
from streamhik.features.ids import maker_and_payload
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.missing import Missing
from streamhik.features.steps.weighting import Weighting
from streamhik.models.cross_terms import CrossTerm, Dimension
from streamhik.models.export.formula import Bins, Categories, Crossed, Formula, Single
from streamhik.models.export.spellings import spellings, takes_integers, with_codes
from streamhik.models.model import Model
from streamhik.models.terms import Term
from streamhik.runtime.errors import StreamhikError

MOST_FEATURES = 1 << 17
MOST_SCORES = 1 << 26

_LARGEST = float(np.finfo(np.float32).max)
_FAR = np.float64(1e300).view(np.int64)  # the bits of an edge that no value reaches


def formula_of(model: Model) -> Formula:
    if model.columns and model.columns.texts:
        raise StreamhikError(
            f"a column of text cannot be exported: {listed(model.columns.texts)}; train with it in"
            " --ignore"
        )
    if model.columns and (nested := model.columns.nested):
        names = ", ".join(f"{name!r} ({each.kind})" for name, each in nested.items())
        raise StreamhikError(
            f"a column of several values a row cannot be exported: {names}; train with it in"
            " --ignore or --categorical, or give each value a column"
        )
    features = max(len(model.terms().features), 0 if model.columns else model.n_columns)
    scores = model.pipeline.ids.entries * len(model.intercepts)
    if features > MOST_FEATURES or scores > MOST_SCORES:
        raise StreamhikError(
            f"the model has {features:,} features and {scores:,} scores, and the limits of an"
            f" export are {MOST_FEATURES:,} and {MOST_SCORES:,}"
        )
    return _Describer(model).formula()


class _Describer:
    def __init__(self, model: Model) -> None:
        model.tables.hold()
        self._model = model
        self._columns = columns = model.columns or Columns((), "table")
        self._weighting = model.pipeline.step(Weighting)
        # Undoing the weighting would round the edges, so the terms are read without it.
        steps = tuple(step for step in model.pipeline.steps if step is not self._weighting)
        self._terms = replace(model, pipeline=replace(model.pipeline, steps=steps)).terms()
        self._missing = ("", *columns.dialect.get("missing", MISSING[1:]))
        self._spellings = spellings(columns, self._missing)
        self._spelled = {
            feature: name
            for name, each in self._spellings.items()
            for feature in (*each.exact.values(), *each.loose.values())
        }
        self._coders: list[Bins | Categories] = []
        self._singles: list[Single] = []
        self._crosses: list[Crossed] = []
        self._dimensions: dict[tuple[int | None, str], int] = {}  # their coders
        self._intercepts = model.intercepts.copy()

    def formula(self) -> Formula:
        self._require_names()
        numbers: dict[int, Term] = {}
        gaps: dict[int, np.ndarray] = {}
        groups: dict[str | int, list[Term]] = defaultdict(list)  # of a column's categories or codes
        for feature in self._terms.features.tolist():
            term = self._terms[feature]
            maker, payload = maker_and_payload(feature)
            if isinstance(term, CrossTerm):
                self._add_cross(term)
            elif feature in self._spelled:
                groups[self._spelled[feature]].append(term)
            elif feature >= 0:
                numbers[feature] = term
            elif maker == Missing.number:
                gaps[payload] = term.at(1)
            else:
                groups[self._code(feature)[0]].append(term)
        for feature in sorted({*numbers, *gaps}):
            term = numbers.get(feature) or Term.zero(feature, len(self._intercepts))
            self._add_number(term, gaps.get(feature, 0))
        for terms in groups.values():
            self._add_group(terms)
        columns = self._columns
        scaling = self._weighting if self._weighting and self._weighting.rows else None
        read = {name: kind for name, kind in columns.kinds.items() if name not in columns.unused}
        others = {*columns.unused, *columns.ignored, columns.label, columns.weight}
        return Formula(
            read,
            sorted(name for name in others if name and name not in read),
            self._model.n_columns,
            {feature: key for key, feature in columns.numbers.items()},
            self._missing,
            columns.dialect.get("decimal", "."),
            {name: dates.formats for name, dates in columns.dates.items()},
            {name for name, each in self._spellings.items() if takes_integers(each)},
            scaling,
            self._coders if scaling else self._for_raw_values(self._coders),
            self._singles,
            self._crosses,
            self._intercepts,
            self._model.rule,
        )

    def _require_names(self) -> None:
        features = self._terms.features
        hashed = features[is_hashed(features)].tolist()
        if places := sorted({column_of(each) for each in hashed if each not in self._spelled}):
            names = listed(self._columns.names[place - 1] for place in places)
            raise StreamhikError(
                f"the model knows the rare values of {names} only by their hashes, which cannot be"
                " exported; train with them in --ignore, or on a store from `streamhik convert`,"
                " which lists more values"
            )

    def _add_number(self, term: Term, of_gap: np.ndarray | float) -> None:
        edges, scores = term.steps
        of_median = term.at(self._terms.median(term.feature))
        coder = self._added(Bins(term.feature, edges, np.arange(len(edges) + 2)))
        self._singles.append(Single(coder, np.vstack([scores, of_median + of_gap])))

    def _add_group(self, terms: list[Term]) -> None:
        """Add the terms of features of which a row has at most one, as a single lookup."""
        features = np.array([term.feature for term in terms])
        ones = np.ones(len(terms))
        values = np.where(features < 0, ones, self._weighted(features, ones))
        absent = np.array([term.at(0) for term in terms])
        present = np.array(list(map(Term.at, terms, values)))
        self._intercepts += absent.sum(axis=0)
        scores = np.insert(present - absent, 0, 0, axis=0)
        self._singles.append(Single(self._added(self._members(features.tolist())), scores))

    def _add_cross(self, term: CrossTerm) -> None:
        coders = []
        for dimension in term.dimensions:
            key = dimension.feature, dimension.name
            if key not in self._dimensions:
                self._dimensions[key] = self._added(self._dimension(dimension))
            coders.append(self._dimensions[key])
        self._crosses += [Crossed(coders, grid) for grid in term.grids]

    def _dimension(self, dimension: Dimension) -> Bins | Categories:
        feature, edges = dimension.feature, dimension.edges
        if feature is None:
            return self._members(dimension.members.tolist(), dimension.name)
        if feature < 0:  # whether a number is missing
            codes = edges.searchsorted([0, 1], "right")
            return Bins(maker_and_payload(feature)[1], np.empty(0), codes)
        of_median = edges.searchsorted(self._terms.median(feature), "right")
        return Bins(feature, edges, np.append(np.arange(len(edges) + 1), of_median))

    def _members(self, features: list[int], column: str = "") -> Bins | Categories:
        """Make a coder that gives the k-th of a column's categories or whole numbers code k + 1."""
        if not features:
            if column in self._spellings:
                return Categories(column, {}, {})
            return Bins(self._columns.numbers[column, None], np.empty(0), np.zeros(2, int))
        if features[0] >= 0:
            return with_codes(self._spellings[column or self._spelled[features[0]]], features)
        values = np.array([self._code(feature)[1] for feature in features], float)
        order = values.argsort()
        edges = np.column_stack([values[order], np.nextafter(values[order], np.inf)]).ravel()
        codes = np.zeros(len(edges) + 2, int)
        codes[1:-1:2] = order + 1
        return Bins(self._code(features[0])[0], edges, codes)

    def _code(self, feature: int) -> tuple[int, int]:
        step = self._model.pipeline.step(Codes)
        maker, payload = maker_and_payload(feature)
        if not step or maker != Codes.number:
            raise StreamhikError(f"{self._terms.name(feature)!r} cannot be exported")
        return step.code(payload)

    def _added(self, coder: Bins | Categories) -> int:
        self._coders.append(coder)
        return len(self._coders) - 1

    def _for_raw_values(self, coders: list[Bins | Categories]) -> list[Bins | Categories]:
        """Move each edge to the least float64 that reaches it after rounding and weighting.

        So a format needs no float32, and still agrees with us on every value.
        """
        bins = [coder for coder in coders if isinstance(coder, Bins)]
        sizes = np.array([len(each.edges) for each in bins], int)
        features = np.repeat(np.array([each.feature for each in bins], int), sizes)
        edges = np.concatenate([np.empty(0), *(each.edges for each in bins)])
        low = np.full(len(edges), -_FAR)
        high = -low
        for _ in range(64):
            middle = (low & high) + ((low ^ high) >> 1)  # a sum would overflow
            reaches = self._weighted(features, _of_bits(middle)) >= edges
            low = np.where(reaches, low, middle)
            high = np.where(reaches, middle, high)
        raw = iter(np.split(_of_bits(high), sizes.cumsum()))
        return [c._replace(edges=next(raw)) if isinstance(c, Bins) else c for c in coders]

    def _weighted(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Round and weight these values as prediction does, each in a row of its own."""
        rounded = exact_values(values.clip(-_LARGEST, _LARGEST))
        if not self._weighting:
            return rounded
        wide = Block(np.arange(len(values) + 1), features, rounded)
        narrow = wide._replace(data=rounded.astype(np.float32))
        weighted = (self._weighting(block).data for block in (narrow, wide))
        return np.where(narrow.data == rounded, *weighted)


def _of_bits(ranks: np.ndarray) -> np.ndarray:
    """Map whole numbers to float64 values in the same order, so that those can be bisected."""
    return np.copysign(np.abs(ranks).view(float), ranks)
