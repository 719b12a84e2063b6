"""A trained model: for each problem, a score for every feature at every level."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.files.scratch import ScratchArrays
from streamhik.runtime.compiler import compiled, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.certificate import Certificate
from streamhik.svm.encoding.dictionary import ABSENT
from streamhik.svm.encoding.encoder import Encoder
from streamhik.svm.encoding.levels import DROPPED
from streamhik.svm.metrics.rule import Rule
from streamhik.svm.options import Options

_packing = threading.Lock()


@dataclass(frozen=True, eq=False)
class Model:
    classes: np.ndarray
    multilabel: bool
    n_columns: int
    encoder: Encoder
    tables: np.ndarray | ScratchArrays  # a float32 (features, levels) array for each problem
    intercepts: np.ndarray
    frequencies: np.ndarray  # for each feature, the share of training rows that have it
    level_shares: np.ndarray  # for each level, its share of the training non-zeros
    options: Options
    certificate: Certificate
    method: str | None = None  # by which it was solved; older files do not say
    columns: Columns | None = None  # if the features have names
    any_width: bool = False  # whether a column is an id from a file, whose width is by chance
    one_class: bool = False  # whether training saw it give every row the same; not saved

    @property
    def features(self) -> np.ndarray:
        """The ids that training saw, in the order of the tables' rows."""
        return self.encoder.features

    @property
    def levels(self) -> np.ndarray:
        return self.encoder.levels.values

    def name_of(self, feature: int) -> str | int:
        named = self.columns and feature < len(self.columns.features)
        return self.columns.features[feature] if self.columns and named else feature

    def in_memory(self) -> "Model":
        """The model with its tables side by side, so that one cache line scores many classes."""
        if isinstance(self.tables, np.ndarray):
            return self
        packed = np.empty((len(self.features), len(self.levels), len(self.tables)), np.float32)
        for problem, table in enumerate(self.tables):
            packed[:, :, problem] = table
        return replace(self, tables=packed.transpose(2, 0, 1))

    def scores(self, block: Block) -> np.ndarray:
        """(rows, problems) decision values."""
        with _packing:
            packed = self._packed
        scores = np.empty((block.rows, len(self.intercepts)))
        _score(block.indptr, self.encoder(block), packed.reshape(-1, len(self.intercepts)), scores)
        return np.add(scores, self.intercepts, out=scores)

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.classes, self.multilabel, self.options.loss == "logistic")

    def contributions(self, block: Block) -> np.ndarray:
        """(nnz, problems): what each non-zero adds to its row's scores."""
        rows = self.encoder.rows_of(block.indices)
        levels = self.encoder.levels.assign(self.encoder.scaling(block).data)
        known = (rows != ABSENT) & (levels != DROPPED)
        contributions = np.zeros((len(rows), len(self.intercepts)))
        contributions[known] = self._packed[rows[known], levels[known]]
        return contributions

    def curve(self, feature: int) -> tuple[np.ndarray, np.ndarray]:
        """The value of each level, and the feature's (levels, problems) scores there."""
        rows = np.flatnonzero(self.features == feature)
        if not len(rows):
            raise StreamhikError(
                f"feature {self.name_of(feature)!r} did not occur in the training data"
            )
        scaling = self.encoder.scaling
        unit = 1 if scaling.rows else scaling.divisors(self.features[rows])[0]
        return self.levels * unit, self._packed[rows[0]].astype(np.float64)

    def influence(self) -> np.ndarray:
        """(features, problems): the standard deviation of each contribution over training rows.

        It takes each feature's non-zeros to be spread over the levels like those of all features.
        """
        spreads = []
        for table in self.tables:
            mean, square = (self.frequencies * (table**p @ self.level_shares) for p in (1, 2))
            spreads.append(np.sqrt(np.maximum(square - mean**2, 0)))
        return np.stack(spreads, axis=1)

    def describe(self) -> dict[str, Any]:
        certificate = self.certificate
        return {
            "classes": len(self.classes),
            "multilabel": self.multilabel,
            "regression": self.options.regression,
            "features": len(self.features),
            "named": bool(self.columns),
            **self.options.stored(),
            "levels": len(self.levels),
            "method": self.method,
            **{
                name: getattr(certificate, name)
                for name in ("passes", "primal", "dual", "gap", "converged")
            },
        }

    @cached_property
    def _packed(self) -> np.ndarray:
        # Pickling may reorder the tables, and unpickling may leave them read-only.
        return np.require(
            np.asarray(self.in_memory().tables).transpose(1, 2, 0), requirements=["C", "W"]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.in_memory()).items() if name != "_packed"}


@compiled
def _score(
    indptr: np.ndarray, all_cells: np.ndarray, tables: np.ndarray, scores: np.ndarray
) -> None:
    for i in range(len(scores)):
        row, cells = scores[i], all_cells[indptr[i] : indptr[i + 1]]
        if len(row) == 1:
            total = other = 0.0  # two sums, so that the additions overlap
            for cell in cells:
                if cell != ABSENT:
                    total, other = other, total + tables[np.uint32(cell), 0]
            row[0] = total + other
            continue
        for problem in range(len(row)):
            row[problem] = 0.0
        for cell in cells:
            if cell != ABSENT:
                for problem in range(len(row)):
                    row[u64(problem)] += tables[np.uint32(cell), u64(problem)]
