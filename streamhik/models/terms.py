"""A model as a sum of terms, one for each feature. Explanations, plots and exports read this.

Terms are grouped at two levels. A term's *owner* is what `--reasons` lists: a number with its
flags, a column of categories, a cross or a word. Its *column* is what a plot draws, which is the
same except that all words of a text go together.

A tree's scores are no sums. There a label's terms are the mean of those on its path.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from streamhik.data.names.columns import Columns, made_unique
from streamhik.data.words.ids import column_of, hash_of, hashed_id, is_hashed, is_numbered
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import DROPPED, FLAG, Levelled, maker_and_payload
from streamhik.features.levels.own import OwnLevels
from streamhik.features.pipeline import Pipeline
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.crosses import Crosses
from streamhik.features.steps.missing import Missing
from streamhik.features.steps.words import Words
from streamhik.models.cross_terms import CrossTerm, cross_term
from streamhik.models.tables import Tables
from streamhik.runtime.errors import StreamhikError

_AROUND_ZERO = np.array([0, np.finfo(float).smallest_subnormal])


class Term(NamedTuple):
    """A step function of one feature. A value with k edges at or below it adds `scores[k]`."""

    feature: int
    name: str | int
    edges: np.ndarray  # rising, in the user's units
    values: np.ndarray  # a typical one of each interval
    shares: np.ndarray  # of the training rows
    scores: np.ndarray  # (intervals, problems)
    is_flag: bool = False  # then any value but 0 adds the second scores

    @classmethod
    def zero(cls, feature: int, problems: int) -> "Term":
        """Return the term of a number that was 0 or missing in every training row."""
        return cls(feature, feature, np.empty(0), np.zeros(1), np.ones(1), np.zeros((1, problems)))

    @property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges and scores, with a flag's extended to values other than 0 and 1."""
        return (_AROUND_ZERO, self.scores[[1, 0, 1]]) if self.is_flag else (self.edges, self.scores)

    def at(self, value: float) -> np.ndarray:
        edges, scores = self.steps
        return scores[edges.searchsorted(value, "right")]


class Occurrence(NamedTuple):
    """Two arrays in the shape of a table."""

    places: np.ndarray  # in `Terms.features`, of the term that each entry adds to
    shares: np.ndarray  # of the training rows that have the entry


class Terms:
    def __init__(
        self, pipeline: Pipeline, tables: Tables, level_shares: np.ndarray, columns: Columns | None
    ) -> None:
        self._pipeline, self._tables, self._level_shares = pipeline, tables, level_shares
        self._columns = columns
        self._names = made_unique(columns.features) if columns else []
        self._own = own = pipeline.own or OwnLevels.empty(1)
        self._used = own.levels != DROPPED
        # The keys that are not of a feature's own levels are features themselves.
        self._plain = ~np.isin(pipeline.ids.keys, own.keys)
        plain = pipeline.ids.keys[self._plain]
        self._terms = np.arange(len(plain))  # of those keys
        if pipeline.step(Crosses):
            plain, self._terms = np.unique(pipeline.terms_of(plain), return_inverse=True)
        self.features = np.append(own.features, plain)

    def __getitem__(self, feature: int) -> Term | CrossTerm:
        own, ids, levels = self._own, self._pipeline.ids, self._pipeline.levels
        if feature not in self.features:
            raise StreamhikError(
                f"feature {self.name(feature)!r} did not occur in the training data"
            )
        if feature < 0 and maker_and_payload(feature)[0] == Crosses.number:
            return cross_term(feature, self._pipeline, self._scores, self.in_words)
        if feature in own.features:
            number = int(np.flatnonzero(own.features == feature)[0])
            span = slice(own.offsets[number], own.offsets[number + 1])
            scores = self._scores(own.keys[span], own.levels[span])
            return self._term(
                feature, own.edges[span][1:], own.means[span], own.shares[span], scores
            )
        share = float(ids.frequencies[ids.keys == feature][0])
        if feature in ids.flags:
            scores = self._scores(np.full(2, feature), np.array([DROPPED, FLAG], np.int32))
            shares = np.array([1 - share, share])
            term = self._term(feature, np.array([0.5]), np.array([0.0, 1.0]), shares, scores)
            return term._replace(is_flag=True)
        if isinstance(levels, OwnLevels):  # a word's weight
            edges = np.maximum(levels.middles, np.finfo(float).tiny)
            of_interval = np.arange(DROPPED, len(edges), dtype=np.int32)
        else:
            edges, of_interval = levels.edges.astype(float), levels.of_interval.copy()
        values = np.append(levels.values, 0)[of_interval]  # DROPPED takes the last place
        shares = np.append(share * self._level_shares, 1 - share)[of_interval]
        scores = self._scores(np.full(len(values), feature), of_interval)
        return self._term(feature, edges, values, shares, scores)

    def name(self, feature: int, words: Mapping[int, str] | None = None) -> str | int:
        """Return a feature's name, which is unique, or its id if it has none.

        `words` are a row's own for its hashed ids, which the model may have no names for.
        """
        if is_hashed(feature) and self._columns and self._columns.hashed:
            return self._columns.hashed_name(feature, (words or {}).get(feature))
        if feature >= 0:
            return self._names[feature] if feature < len(self._names) else feature
        maker, payload = maker_and_payload(feature)
        step = next(step for step in self._pipeline.steps if step.number == maker)
        return step.name(payload, partial(self.in_words, words=words))

    def in_words(self, feature: int, words: Mapping[int, str] | None = None) -> str:
        name = self.name(feature, words)
        return name if isinstance(name, str) else f"feature {name}"

    def column_name(self, column: int) -> str | int:
        """Name an owner or a column, as `owners` and `columns` identify them."""
        columns = self._columns
        if columns and is_hashed(column) and not hash_of(column):
            return "column " * bool(columns.headerless) + columns.names[column_of(column) - 1]
        return self.name(column)

    @property
    def crosses(self) -> list[str | int]:
        """The names of the crosses."""
        derived = self.features[self.features < 0]
        own = derived[maker_and_payload(derived)[0] == Crosses.number]
        return [self.name(feature) for feature in own[::-1].tolist()]

    def find(self, name: str | int) -> int:
        """Return the id of the feature with this name or id."""
        if not isinstance(name, str):
            return int(name)
        if name in self._names:
            return self._names.index(name)
        for feature in self.features[~is_numbered(self.features)].tolist():
            if self.name(feature) == name:
                return int(feature)
        raise StreamhikError(f"no feature is named {name!r}")

    def owners(self, features: np.ndarray) -> np.ndarray:
        """Map each flag of a gap or a code to its number, and each category to its column.

        Such a column goes by its first hashed id. All other features are their own.
        """
        owners = features.astype(np.int64)
        if owners.min(initial=0) < 0:
            makers, payloads = maker_and_payload(owners)
            owners = np.where(makers == Missing.number, payloads, owners)
            if codes := self._pipeline.step(Codes):
                own = makers == Codes.number
                owners[own] = codes.features[codes.columns_of(payloads[own])]
        columns = self._columns
        if not (columns and (columns.values or columns.hashed)):
            return owners
        listed = (owners >= 0) & (owners < len(columns.keys))
        owners[listed] = columns.owners[owners[listed]]
        return np.where(columns.are_sparse(owners), owners, self._whole(owners))

    def _whole(self, ids: np.ndarray) -> np.ndarray:
        """Replace each hashed id with that of its column."""
        return np.where(is_hashed(ids), hashed_id(column_of(ids)), ids) if self._columns else ids

    def as_read(self, features: np.ndarray) -> np.ndarray:
        """Give words the hashed ids that they were read with, which tell their columns."""
        read = features.copy()
        if words := self._pipeline.step(Words):
            makers, payloads = maker_and_payload(features)
            own = makers == Words.number
            read[own] = words.hashed(payloads[own])
        return read

    def columns(self, features: np.ndarray) -> np.ndarray:
        """Return each feature's owner, or for a word, an item or a place its column."""
        return self._whole(self.owners(self.as_read(features)))

    def features_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the feature whose term each key adds to, also for keys that the table lacks."""
        numbers = self._numbers.get(keys)
        features = np.where(numbers == ABSENT, keys, np.append(self._own.features, 0)[numbers])
        return self._pipeline.terms_of(features)

    def median(self, feature: int) -> float:
        """Return the value that fills this number's gaps, in the user's units."""
        step = self._pipeline.step(Missing)
        medians = step.medians[step.features == feature] if step else np.empty(0)
        return float(self._pipeline.undone(feature, medians).sum())

    def influence(self, problem: int) -> np.ndarray:
        """Return the standard deviation of each feature's term over the training rows."""
        return deviations(*self.moments(problem, 1, 2))

    def moments(self, problem: int, *powers: int) -> list[np.ndarray]:
        """Return the means of these powers of each feature's term over the training rows."""
        (places, shares), table, ids = self.occurrence, self._tables[problem], self._pipeline.ids
        first = ids.offset // ids.width  # From this row on, each row is a curve of one term.
        places = np.append(places[:first], places[first:, 0])

        def moment(power: int) -> np.ndarray:
            flags = shares[:first] * table[:first].astype(float) ** power
            factors = [shares[first:], *[table[first:]] * power]
            curves = np.einsum("ij," * power + "ij->i", *factors, dtype=float)
            return np.bincount(places, np.append(flags, curves), len(self.features)).astype(float)

        return [*map(moment, powers)]

    @cached_property
    def occurrence(self) -> Occurrence:
        """With shared levels, all features' values are taken to be spread alike over them."""
        own, ids, shape = self._own, self._pipeline.ids, self._tables.shape
        terms, shares = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        first, curves = ids.offset // ids.width, len(ids.curves)
        of_keys, frequencies = self.of_keys(), ids.frequencies * self._plain
        terms[first:] = of_keys[:curves, None]
        of_curves = shares[first:, : len(self._level_shares)]
        np.multiply(frequencies[:curves, None], self._level_shares, out=of_curves)
        flags = np.divmod(ids.offset + ids.firsts[curves:], ids.width)
        terms[flags], shares[flags] = of_keys[curves:], frequencies[curves:]
        places = ids.places(own.keys[self._used], own.levels[self._used])
        np.add.at(shares, np.divmod(places, ids.width), own.shares[self._used])
        return Occurrence(terms, shares)

    def of_keys(self) -> np.ndarray:
        """Return, for each of the table's keys, the place of its term in `features`."""
        places = self._numbers.get(self._pipeline.ids.keys).astype(np.int64)
        places[self._plain] = len(self._own.features) + self._terms
        return places

    @cached_property
    def _numbers(self) -> Dictionary:
        """Maps each key of a feature with its own levels to that feature's place among those."""
        keys, firsts = np.unique(self._own.keys, return_index=True)
        return Dictionary.of(keys, self._own.owners()[firsts])

    def _scores(self, keys: np.ndarray, levels: np.ndarray) -> np.ndarray:
        entries = Levelled(np.arange(len(keys) + 1), keys, levels)
        return self._tables.tree.averaged(self._tables.scores(self._pipeline.ids(entries), 0.0))

    def _term(self, feature: int, edges: np.ndarray, values: np.ndarray, *rest: np.ndarray) -> Term:
        edges, values = (self._pipeline.undone(feature, each) for each in (edges, values))
        return Term(feature, self.name(feature), edges, values, *rest)  # type: ignore[arg-type]


def deviations(means: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return standard deviations, from the first two moments."""
    return np.sqrt(np.maximum(squares - means**2, 0))
