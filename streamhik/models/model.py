"""A trained model: for each problem, a score for every feature at every level."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.features.dictionary import ABSENT
from streamhik.features.ids import Cells
from streamhik.features.pipeline import Pipeline
from streamhik.features.steps.crosses import Crosses
from streamhik.features.steps.slots import Slots
from streamhik.models.metrics.rule import Rule
from streamhik.models.tables import Tables
from streamhik.models.terms import Terms
from streamhik.models.tree import NONE, Tree
from streamhik.options import Options
from streamhik.solvers.certificate import Certificate

_FIRST_LABELS = 16  # that are searched for, where a threshold decides
_WIDER = 4  # the factor on those, for a row in which all pass
_CROWDED = 1 << 17  # places in a block, once it has been widened twice


class Crowded(Exception):
    """Some row has so many labels that the block must be searched in smaller parts."""


class Scored(NamedTuple):
    """The scores of some rows, with what they were made from. A calibration has only the scores."""

    scores: np.ndarray  # (rows, problems), or (rows, candidates)
    block: Block | None = None
    cells: Cells | None = None
    # If a tree was searched, the class of each score, best first. Empty places have -1 and -inf.
    candidates: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Model:
    classes: np.ndarray
    multilabel: bool
    n_columns: int
    pipeline: Pipeline
    tables: Tables
    intercepts: np.ndarray  # of the labels' problems
    level_shares: np.ndarray  # for each level, its share of the curves' cells in training
    options: Options
    certificate: Certificate
    method: str | None = None  # by which it was solved; older files do not say
    columns: Columns | None = None  # if the features have names
    any_width: bool = False  # whether a column is an id from a file, whose width is by chance
    indicator_width: int | None = None  # of the 0/1 matrix that gave the labels, if one did
    matrix: np.ndarray | None = None  # the kernel on the levels; format 1 lacks it
    flag: float | None = None  # the kernel of two rows that share a flag; from format 3 on
    floor: float | None = None  # in regression, the least prediction
    threshold: float = 0.0  # the score above which it says yes; from format 4 on
    rows: int = 0  # that it was trained on, if that is known
    batches: int = 1  # in which they came
    one_class: bool = False  # whether training saw it give every row the same; not saved
    node_intercepts: np.ndarray = field(default_factory=lambda: np.empty(0))  # below the root

    @property
    def tree(self) -> Tree:
        return self.tables.tree

    @cached_property
    def all_intercepts(self) -> np.ndarray:
        return np.append(self.intercepts, self.node_intercepts)

    def scores(self, block: Block) -> np.ndarray:
        """Return the decision values, with a column for each problem."""
        return self.scored(block).scores

    def scored(self, block: Block) -> Scored:
        """Score the rows, and keep their cells, so that explaining them need not encode again."""
        cells = self.pipeline(block)
        scores = self.tables.scores(cells, self.all_intercepts)
        return Scored(self.tree.combined(scores, self.rule.logistic), block, cells)

    def searched(self, block: Block, rule: Rule, least: int = 1) -> Scored:
        """Score the classes that the rule's answers need, and at `least` so many for each row.

        A flat model scores all. This may raise `Crowded`, which `scoring.in_parts` handles.
        """
        if self.tree.is_flat:
            return self.scored(block)
        cells = self.pipeline(block)
        scores, candidates = search(self.tables, cells, self.all_intercepts, rule, least, _CROWDED)
        return Scored(scores, block, cells, candidates)

    def places(self, rule: Rule | None = None, least: int = 1) -> int:
        """Count the scores that a row takes: in `searched` or, without a rule, in `scored`."""
        if rule is None or self.tree.is_flat:
            return len(self.tree.parents)
        return max(least, rule.top, _FIRST_LABELS)  # the beam takes about as much as those

    def decide(self, block: Block) -> np.ndarray:
        return self.rule.decide(self.scores(block))

    @cached_property
    def rule(self) -> Rule:
        logistic = self.options.loss == "logistic"
        return Rule(self.classes, self.multilabel, logistic, self.threshold, floor=self.floor)

    def knows(self, features: np.ndarray) -> np.ndarray:
        """Tell which of these flags training saw."""
        return self.pipeline.ids.lookup.get(features) != ABSENT

    def terms(self) -> Terms:
        """Return the model as a sum of terms, one for each feature."""
        return self._terms

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self.pipeline, self.tables, self.level_shares, self.columns)

    def describe(self) -> dict[str, Any]:
        certificate, slots = self.certificate, self.pipeline.step(Slots)
        crosses = self.pipeline.step(Crosses)
        return {
            "classes": len(self.classes),
            "multilabel": self.multilabel,
            "regression": self.options.regression,
            "features": len(self.terms().features),
            "named": bool(self.columns),
            "matched": bool(self.pipeline.own),
            "shared_slots": int(slots.slots.sum()) if slots else 0,
            "batches": self.batches,
            **self.options.stored(),
            **({} if self.tree.is_flat else {"tree": "yes", "nodes": self.tree.nodes}),
            "threshold": self.rule.shown_threshold,
            "levels": len(self.pipeline.levels.values),
            "crosses": self.terms().crosses,
            "crosses_gain": crosses and crosses.gain,
            "method": self.method,
            **{
                name: getattr(certificate, name)
                for name in ("shards", "passes", "primal", "dual", "gap", "converged")
            },
        }


def search(
    tables: Tables,
    cells: Cells,
    intercepts: np.ndarray,
    rule: Rule,
    least: int,
    room: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Search a tree for more and more labels, until all that pass the threshold are among them.

    Only the rows that need it are searched again, so that no row's answer depends on another.
    """

    def again(rows: np.ndarray, beam: int = 0) -> None:
        found = tables.search(_where(cells, rows), intercepts, rule.logistic, count, beam)
        scores[rows], candidates[rows] = found

    decides, needed = rule.multilabel and not rule.top, min(max(least, rule.top), len(tables))
    count = min(max(needed, _FIRST_LABELS * decides), len(tables))
    scores, candidates = tables.search(cells, intercepts, rule.logistic, count)
    if (short := candidates[:, needed - 1] == NONE).any():
        again(short, beam=count)  # which is enough, since each node has a label
    while decides and count < len(tables):
        if not (full := ((scores > rule.threshold) | (candidates == NONE)).all(axis=1)).any():
            break
        count = min(_WIDER * count, len(tables))
        if count > _WIDER * _FIRST_LABELS and len(scores) > max(room / count, 1):
            raise Crowded
        more = (0, 0), (0, count - scores.shape[1])
        scores = np.pad(scores, more, constant_values=-np.inf)
        candidates = np.pad(candidates, more, constant_values=NONE)
        again(full)
    return scores, candidates


def _where(cells: Cells, rows: np.ndarray) -> Cells:
    """Keep the marked rows."""
    lengths = np.diff(cells.indptr)
    entries, indptr = rows.repeat(lengths), np.append(0, lengths[rows].cumsum())
    return cells._replace(indptr=indptr, firsts=cells.firsts[entries], levels=cells.levels[entries])
