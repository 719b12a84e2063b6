"""A trained model: for each problem, a score for every feature at every level."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns, made_unique
from streamhik.features.encoder import Encoder
from streamhik.models.metrics.rule import Rule
from streamhik.models.tables import Tables
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate


@dataclass(frozen=True, eq=False)
class Model:
    classes: np.ndarray
    multilabel: bool
    n_columns: int
    encoder: Encoder
    tables: Tables
    intercepts: np.ndarray
    frequencies: np.ndarray  # for each feature, the share of training rows that have it
    level_shares: np.ndarray  # for each level, its share of the training non-zeros
    options: Options
    certificate: Certificate
    method: str | None = None  # by which it was solved; older files do not say
    columns: Columns | None = None  # if the features have names
    any_width: bool = False  # whether a column is an id from a file, whose width is by chance
    indicator_width: int | None = None  # of the 0/1 matrix that gave the labels, if one did
    matrix: np.ndarray | None = None  # the kernel on the levels; the first files lack it
    rows: int = 0  # that it was trained on, if that is known
    batches: int = 1  # in which they came
    one_class: bool = False  # whether training saw it give every row the same; not saved

    @property
    def features(self) -> np.ndarray:
        """The ids that training saw, in the order of the tables' rows."""
        return self.encoder.features

    @property
    def levels(self) -> np.ndarray:
        return self.encoder.levels.values

    @cached_property
    def names(self) -> list[str]:
        """What each id is called, if the features have names. No two are the same."""
        return made_unique(self.columns.features) if self.columns else []

    def name_of(self, feature: int) -> str | int:
        return self.names[feature] if feature < len(self.names) else feature

    def scores(self, block: Block) -> np.ndarray:
        """(rows, problems) decision values."""
        return self._added(block.indptr, *self.encoder(block), self.intercepts)

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.classes, self.multilabel, self.options.loss == "logistic")

    def contributions(self, block: Block) -> np.ndarray:
        """(nnz, problems): what each non-zero adds to its row's scores."""
        return self._added(np.arange(len(block.data) + 1), *self.encoder(block), 0.0)

    def curve(self, feature: int) -> tuple[np.ndarray, np.ndarray]:
        """The value of each of the feature's levels, and its (levels, problems) scores there."""
        rows = np.flatnonzero(self.features == feature)
        if not len(rows):
            raise StreamhikError(
                f"feature {self.name_of(feature)!r} did not occur in the training data"
            )
        values, levels = self.levels, np.arange(len(self.levels), dtype=np.int32)
        if ranks := self.encoder.ranks:
            own = slice(*ranks.offsets[rows[0] : rows[0] + 2])
            values, levels = ranks.values[own].astype(float), ranks.levels[own].astype(np.int32)
        rows = np.full(len(levels), rows[0]).astype(np.int32)
        scores = self._added(np.arange(len(levels) + 1), rows, levels, 0.0)
        return self.encoder.scaling.undone(feature, values), scores

    def influence(self, problem: int) -> np.ndarray:
        """The standard deviation of each feature's contribution over the training rows.

        Unless they are matched, it takes all features' values to be spread alike over the levels.
        """
        table = self.tables[problem]
        if ranks := self.encoder.ranks:
            owners = ranks.owners()
            terms = table[owners, ranks.levels]
            sums = [np.bincount(owners, ranks.shares * terms**p, len(table)) for p in (1, 2)]
        else:
            sums = [table**p @ self.level_shares for p in (1, 2)]
        mean, square = (self.frequencies * each for each in sums)
        return np.sqrt(np.maximum(square - mean**2, 0))

    def describe(self) -> dict[str, Any]:
        certificate = self.certificate
        return {
            "classes": len(self.classes),
            "multilabel": self.multilabel,
            "regression": self.options.regression,
            "features": len(self.features),
            "named": bool(self.columns),
            "matched": bool(self.encoder.ranks),
            "batches": self.batches,
            **self.options.stored(),
            "levels": len(self.levels),
            "method": self.method,
            **{
                name: getattr(certificate, name)
                for name in ("passes", "primal", "dual", "gap", "converged")
            },
        }

    def _added(
        self, indptr: np.ndarray, rows: np.ndarray, levels: np.ndarray, start: np.ndarray | float
    ) -> np.ndarray:
        scores = np.empty((len(indptr) - 1, len(self.intercepts)))
        scores[:] = start
        for band in self.tables.bands():
            band.add_scores(indptr, rows, levels, scores)
        return scores
