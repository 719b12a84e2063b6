"""What a model learned, by feature. A score is the intercept plus one curve's value a feature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.models.metrics.rule import label_text
from streamhik.models.model import Model
from streamhik.models.reasons import Contributions, Reasons, label_scores
from streamhik.models.tree import ROOT
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import free_memory
from streamhik.runtime.printable import printable

_SURELY_FREE = 1 << 24


def scored_classes(model: Model) -> np.ndarray:
    """Return the class of each column of scores. Two classes share the larger one's column."""
    return model.classes[-len(model.intercepts) :]


def problem_of(model: Model, label: Any) -> tuple[int, int]:
    """Return the problem that scores this class, and its sign: -1 for the smaller of two."""
    if model.rule.regression:
        if label is not None:
            raise StreamhikError("a regression model has no classes to choose from")
        return 0, 1
    names = [label_text(each) for each in model.classes]
    if label_text(label) not in names:
        some = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise StreamhikError(
            f"the model has no class {label_text(label)!r}; it has {printable(some)}"
        )
    index = names.index(label_text(label))
    if len(names) == len(model.intercepts):
        return index, 1
    return 0, 1 if index else -1


def problems_of(model: Model, label: Any) -> list[int]:
    """Return the one problem of this class, or else the root's. A flat model has no others."""
    return model.tree.children(ROOT).tolist() if label is None else [problem_of(model, label)[0]]


def top_features(model: Model, n: int, label: Any = None) -> list[tuple[int, float]]:
    """Return the `n` most influential features' ids and influences, on one class or on any."""
    if n < 0:
        raise StreamhikError(f"the number of features must be 0 or more, not {n}")
    terms = model.terms()
    influences = map(terms.influence, problems_of(model, label))
    return _largest(terms.features, reduce(np.maximum, influences), n)


def contributions(model: Model, row: Block, label: Any = None) -> tuple[Any, float, list[Any]]:
    """Return the class (by default the row's best), its intercept, and what each feature adds.

    A tree's score is no sum, so there the intercept is what the terms leave of it.
    """
    levelled = model.pipeline.levelled(row)
    cells = model.pipeline.ids(levelled)
    if label is None and not model.rule.regression:
        scored = model.searched(row, model.rule.with_top(1))
        best = model.rule.best(scored.scores, 1) if scored.candidates is None else scored.candidates
        label = model.classes[best[0, 0]]
    problem, sign = problem_of(model, label)
    features, places = np.unique(model.terms().features_of(levelled.keys), return_inverse=True)
    added = sign * model.tables.entry_scores(cells, np.array([problem]))
    terms = np.bincount(places, added, len(features))
    intercept = sign * model.intercepts[problem]
    if not model.tree.is_flat:
        intercept = label_scores(model, cells, problem)[0] - terms.sum()
    return label, float(intercept), _largest(features, terms, len(terms))


def all_contributions(model: Model, label: Any, stacked: Callable[..., Any]) -> Contributions:
    """Split every row's score into reasons. `stacked` applies a function to all blocks."""
    problem, sign = (None, 1) if label is None else problem_of(model, label)
    reasons = Reasons(model)
    found = stacked(_Splitter(reasons, problem))
    found *= sign
    return Contributions(reasons.names(), found[:, 1:], found[:, 0])


@dataclass
class _Splitter:
    """Splits the scores of block after block, until the answer would outgrow the memory."""

    reasons: Reasons
    problem: int | None
    held: int = 0  # bytes, of the blocks so far

    def __call__(self, _: Model, block: Block) -> np.ndarray:
        terms, before = len(self.reasons.ids), self.held
        self.held += 8 * terms * block.rows
        needed = 2 * self.held  # since the blocks are copied into one array
        if needed > _SURELY_FREE and needed > free_memory(allowed_for=before):
            raise StreamhikError(
                f"a number for each row and each of {terms:,} terms does not fit in memory; give"
                " fewer rows at a time, or run `streamhik predict` with its reasons"
            )
        return self.reasons.all(block, self.problem)


def spelled_row(
    model: Model, opened: Callable[..., Source], index: int
) -> tuple[Block, dict[int, str]]:
    """Read one row of the source that `opened` gives, with the words behind its hashed ids."""
    if not (model.columns and model.columns.hashed):
        return row_of(opened(), index), {}
    from streamhik.data.names.entries import spelled

    last_cells: dict[str, Any] = {}
    row = row_of(opened(last_cells=last_cells), index)
    words: dict[int, str] = {}
    for name, cells in last_cells.items():
        words |= spelled(model.columns, name, cells.array, row.indices)
    return row, words


def row_of(source: Source, index: int) -> Block:
    """Read row `index`, counted from 0, as a block of its own."""
    passed = 0
    for reader in source.readers(1 << 20):
        block = reader.read()
        if 0 <= index - passed < block.rows:
            return block.between(index - passed, index - passed + 1)
        passed += block.rows
    raise StreamhikError(f"{source.name} has {passed} rows, counted from 0: no row {index}")


def _largest(features: np.ndarray, values: np.ndarray, n: int) -> list[tuple[int, float]]:
    order = np.argsort(-np.abs(values), kind="stable")[:n]
    return list(zip(features[order].tolist(), values[order].tolist(), strict=True))
