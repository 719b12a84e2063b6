"""A model as a sum of terms, one for each feature. Explanations, plots and exports read this."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns, made_unique
from streamhik.data.names.hashed import FIRST_HASHED
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import DROPPED, FLAG, Levelled, maker_and_payload
from streamhik.features.levels.own import OwnLevels
from streamhik.features.pipeline import Pipeline
from streamhik.models.tables import Tables
from streamhik.runtime.errors import StreamhikError


class Term(NamedTuple):
    """A step function of one feature. A value with k edges at or below it adds `scores[k]`."""

    feature: int
    name: str | int
    edges: np.ndarray  # rising, in the user's units
    values: np.ndarray  # a typical one of each interval
    shares: np.ndarray  # of the training rows
    scores: np.ndarray  # (intervals, problems)
    is_flag: bool = False  # then any value but 0 adds the second scores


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
        self.features = np.append(own.features, pipeline.ids.keys[self._plain])

    def __getitem__(self, feature: int) -> Term:
        own, ids, levels = self._own, self._pipeline.ids, self._pipeline.levels
        if feature not in self.features:
            raise StreamhikError(
                f"feature {self.name(feature)!r} did not occur in the training data"
            )
        if feature in own.features:
            number = int(np.flatnonzero(own.features == feature)[0])
            span = slice(own.offsets[number], own.offsets[number + 1])
            scores = self._scores(own.keys[span], own.levels[span])
            return self._term(
                feature, own.edges[span][1:], own.means[span], own.shares[span], scores
            )
        share = float(ids.frequencies[ids.keys == feature][0])
        if feature in ids.flags or isinstance(levels, OwnLevels):
            scores = self._scores(np.full(2, feature), np.array([DROPPED, FLAG], np.int32))
            shares = np.array([1 - share, share])
            term = self._term(feature, np.array([0.5]), np.array([0.0, 1.0]), shares, scores)
            return term._replace(is_flag=True)
        # DROPPED takes the last place.
        values = np.append(levels.values, 0)[levels.of_interval]
        shares = np.append(share * self._level_shares, 1 - share)[levels.of_interval]
        scores = self._scores(np.full(len(values), feature), levels.of_interval.copy())
        return self._term(feature, levels.edges.astype(float), values, shares, scores)

    def name(self, feature: int, words: Mapping[int, str] | None = None) -> str | int:
        """No two are the same. A feature without a name goes by its id.

        `words` are a row's own for its hashed ids, which the model may have no names for.
        """
        if feature >= FIRST_HASHED and self._columns and self._columns.hashed:
            return self._columns.hashed_name(feature, (words or {}).get(feature))
        if feature >= 0:
            return self._names[feature] if feature < len(self._names) else feature
        maker, payload = maker_and_payload(feature)
        step = next(step for step in self._pipeline.steps if step.number == maker)
        return step.name(payload, lambda each: _in_words(self.name(each, words)))

    def find(self, name: str | int) -> int:
        """The id of the feature with this name or id."""
        if not isinstance(name, str):
            return int(name)
        if name in self._names:
            return self._names.index(name)
        for feature in self.features[
            (self.features < 0) | (self.features >= FIRST_HASHED)
        ].tolist():
            if self.name(feature) == name:
                return int(feature)
        raise StreamhikError(f"no feature is named {name!r}")

    def of_entries(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row the terms that it has: offsets, features and (terms, problems) scores."""
        rows = self._pipeline.levelled(block)
        numbers = self._owners.get(rows.keys)
        features = np.where(numbers == ABSENT, rows.keys, np.append(self._own.features, 0)[numbers])
        return rows.indptr, features, self._scores(rows.keys, rows.levels)

    def influence(self, problem: int) -> np.ndarray:
        """The standard deviation of each feature's term over the training rows.

        With shared levels, it takes all features' values to be spread alike over them.
        """
        own, ids, table = self._own, self._pipeline.ids, self._tables[problem]
        places = ids.places(own.keys[self._used], own.levels[self._used])
        of_own = table[places // ids.width, places % ids.width]
        of_flags = table.ravel()[ids.offset + ids.firsts[len(ids.curves) :]]
        curves = table[ids.offset // ids.width :, : len(self._level_shares)]

        def moment(power: int) -> np.ndarray:
            weighted = own.shares[self._used] * of_own**power
            first = np.bincount(own.owners()[self._used], weighted, len(own.features))
            others = ids.frequencies * np.append(
                curves**power @ self._level_shares, of_flags**power
            )
            return np.append(first, others[self._plain])

        return np.sqrt(np.maximum(moment(2) - moment(1) ** 2, 0))

    @cached_property
    def _owners(self) -> Dictionary:
        keys, firsts = np.unique(self._own.keys, return_index=True)
        return Dictionary.of(keys, self._own.owners()[firsts])

    def _scores(self, keys: np.ndarray, levels: np.ndarray) -> np.ndarray:
        entries = Levelled(np.arange(len(keys) + 1), keys, levels)
        return self._tables.scores(self._pipeline.ids(entries), 0.0)

    def _term(self, feature: int, edges: np.ndarray, values: np.ndarray, *rest: np.ndarray) -> Term:
        for step in reversed(self._pipeline.steps):
            edges, values = step.undone(feature, edges), step.undone(feature, values)
        return Term(feature, self.name(feature), edges, values, *rest)  # type: ignore[arg-type]


def _in_words(name: str | int) -> str:
    return name if isinstance(name, str) else f"feature {name}"
