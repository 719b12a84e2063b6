"""What a model learned, by feature. A score is the intercept plus one curve's value a feature."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.models.metrics.rule import label_text
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.printable import printable


def scored_classes(model: Model) -> np.ndarray:
    """The class that each column of scores speaks for. Two classes share the larger one's."""
    return model.classes[-len(model.intercepts) :]


def class_scores(model: Model, scores: np.ndarray, label: Any) -> np.ndarray:
    """Of `scores` with a column a problem, those that speak for the class `label`."""
    if model.rule.regression:
        if label is not None:
            raise StreamhikError("a regression model has no classes to choose from")
        return scores[..., 0]
    names = [label_text(each) for each in model.classes]
    if label_text(label) not in names:
        some = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise StreamhikError(
            f"the model has no class {label_text(label)!r}; it has {printable(some)}"
        )
    index = names.index(label_text(label))
    if len(names) == len(model.intercepts):
        return scores[..., index]
    return scores[..., 0] if index else -scores[..., 0]


def top_features(model: Model, n: int, label: Any = None) -> list[tuple[int, float]]:
    """The `n` most influential feature ids with their influence, on one class or on any."""
    if n < 0:
        raise StreamhikError(f"the number of features must be 0 or more, not {n}")
    problems = np.arange(len(model.intercepts))
    if label is not None:
        problems = np.abs([class_scores(model, problems, label)])
    terms = model.terms()
    return _largest(terms.features, reduce(np.maximum, map(terms.influence, problems.tolist())), n)


def contributions(model: Model, row: Block, label: Any = None) -> tuple[Any, float, list[Any]]:
    """The class (by default the row's best), its intercept, and what each feature adds to that."""
    if label is None and not model.rule.regression:
        scores = model.scores(row)[0]
        label = max(model.classes, key=lambda each: float(class_scores(model, scores, each)))
    _, features, scores = model.terms().of_entries(row)
    features, places = np.unique(features, return_inverse=True)
    terms = np.bincount(places, class_scores(model, scores, label), len(features))
    intercept = float(class_scores(model, model.intercepts, label))
    return label, intercept, _largest(features, terms, len(terms))


def spelled_row(
    model: Model, opened: Callable[..., Source], index: int
) -> tuple[Block, dict[int, str]]:
    """A row of the source that `opened` gives, and its own words for its hashed ids."""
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
    """Row `index`, counted from 0, as a block of its own."""
    passed = 0
    for reader in source.readers(1 << 20):
        block = reader.read()
        if 0 <= index - passed < block.rows:
            start, stop = block.indptr[index - passed : index - passed + 2]
            indptr = np.array([0, stop - start], np.int64)
            return Block(indptr, block.indices[start:stop], block.data[start:stop])
        passed += block.rows
    raise StreamhikError(f"{source.name} has {passed} rows, counted from 0: no row {index}")


def _largest(features: np.ndarray, values: np.ndarray, n: int) -> list[tuple[int, float]]:
    order = np.argsort(-np.abs(values), kind="stable")[:n]
    return list(zip(features[order].tolist(), values[order].tolist(), strict=True))
