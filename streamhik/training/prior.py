"""Going on from a model, which becomes the centre of the regulariser: |w - w_old|^2 / 2.

So a fit learns only the change, from rows whose margins start at what the model gives them.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Source
from streamhik.features.ids import DROPPED
from streamhik.features.pipeline import Pipeline
from streamhik.models.metrics.rule import label_text
from streamhik.models.model import Model
from streamhik.options import CUSTOM, TABLE, Options, flag
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import are_among, join_classes
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.spaces import LevelSpace

_SAME_AS_NONE = {"tf": "raw", "idf": 0}
NEW_SCORE = -1.0  # a new class's score: no earlier row had it


class Start(NamedTuple):
    """What is known before the rows are read."""

    model: Model | None = None
    classes: np.ndarray | None = None  # if given, the only ones that the rows may have

    def all_classes(self, seen: np.ndarray, name: str) -> np.ndarray:
        known = self.model.classes if self.classes is None and self.model else self.classes
        assert known is not None
        if len(seen) and (known.dtype.kind == "U") != (seen.dtype.kind == "U"):
            raise StreamhikError(f"{name}: its labels are not of the kind of the model's classes")
        new = seen[~are_among(seen, known)]
        if len(new) and self.classes is not None:
            raise StreamhikError(
                f"{name} has the class {label_text(new[0])!r}, which was not among the classes"
                " of the first call to partial_fit"
            )
        return join_classes(known, new, name) if len(new) else known


def continued_reading(model: Model, multilabel: bool) -> dict[str, Any]:
    """Give the keywords of `as_source` for rows that add to the model's features and classes."""
    return {
        "like": model.columns,
        "classes": None if model.options.regression else model.classes,
        "multilabel": multilabel or model.multilabel,
        "growing": True,
    }


def continued_options(model: Model, options: Options) -> Options:
    """Take the model's options, but for those that are given and that an update may change."""
    matched, tree = ("yes" if x else "no" for x in (model.pipeline.own, not model.tree.is_flat))
    earlier = replace(model.options, match_features=matched, tree=tree)
    # "auto" is whatever the first rows decided.
    automatic = {name for name in ("match_features", "tree") if getattr(options, name) == "auto"}
    options = replace(options, given=options.given - automatic)
    if callable(options.kernel) and earlier.kernel == CUSTOM:
        options = replace(options, kernel=CUSTOM)
    kept = {}
    for name, option in TABLE.items():
        old = getattr(earlier, name)
        new = getattr(options, name) if name in options.given else old
        if option.update == "inherited":
            kept[name] = new
        elif option.update == "fixed":
            if new != old and {new, old} != {None, _SAME_AS_NONE.get(name)}:
                raise StreamhikError(
                    f"the model's {flag(name)} is {old}, which cannot become {new} in an update"
                )
            kept[name] = old
    return replace(options, **kept)


def require_same_labels(source: Source, model: Model) -> None:
    if model.multilabel != source.schema.multilabel:
        have = "one label" if model.multilabel else "several labels"
        raise StreamhikError(f"{source.name} has {have} a row, unlike the model's training rows")


@dataclass(frozen=True)
class Prior:
    """The old model, as the tables of the new problems."""

    model: Model
    intercepts: np.ndarray
    sources: np.ndarray  # for each new table, the number of its old one
    factors: np.ndarray  # on that; 0 for a new class
    pieces: np.ndarray  # (2, n): the entries of new intervals, and of the old ones that had them
    levels: np.ndarray  # for each level, the old one whose scores it starts from, or DROPPED

    @classmethod
    def of(cls, model: Model, targets: Targets, pipeline: Pipeline) -> "Prior":
        pieces, levels = _pieces(pipeline), _old_levels(model.pipeline, pipeline)
        count = targets.problems * targets.tables
        if targets.mean is not None:  # the intercept is taken off the target, as its mean was
            return cls(model, np.zeros(1), np.zeros(1, int), np.ones(1), pieces, levels)
        classes = targets.classes[-count:]
        sources = np.searchsorted(model.classes, classes)
        factors = are_among(classes, model.classes).astype(float)
        if len(model.classes) > len(model.intercepts):  # two classes shared a table
            factors *= np.where(sources, 1, -1) / (1 + targets.joint)
            sources[:] = 0
        return cls(model, model.intercepts, sources, factors, pieces, levels)

    @property
    def batches(self) -> int:
        """How many batches the model will have had, this one included."""
        return self.model.batches + 1

    def centre(self, key: int, count: int, space: LevelSpace) -> np.ndarray:
        """Lay the old model out as the `count` tables of a new problem."""
        tables = np.zeros((count, space.size), np.float32)
        for number, table in enumerate(tables, key):
            table[-1] = NEW_SCORE
            if factor := self.factors[number]:
                table[:] = self.laid_out(self.model.tables[self.sources[number]], space)
                table[-1] = self.intercepts[self.sources[number]]
                table *= factor
        return tables

    def laid_out(self, old: np.ndarray, space: LevelSpace) -> np.ndarray:
        """Move the entries of an old table to their new places."""
        ids, levels = self.model.pipeline.ids, np.flatnonzero(self.levels != DROPPED)
        flags, curves = np.split(old, [ids.offset // ids.width])
        table = np.zeros(space.size, old.dtype)
        table[space.offset - ids.offset : space.offset] = flags.ravel()
        space.by_curve(table)[: len(curves), levels] = curves[:, self.levels[levels]]
        table[self.pieces[0]] = table[self.pieces[1]]
        return table


def _pieces(pipeline: Pipeline) -> np.ndarray:
    if not (own := pipeline.own):
        return np.empty((2, 0), int)
    pairs = own.heirs[:, own.levels[own.heirs[1]] != DROPPED]
    return np.array([pipeline.ids.places(own.keys[at], own.levels[at]) for at in pairs])


def _old_levels(old: Pipeline, new: Pipeline) -> np.ndarray:
    """A level past the old ones had the outermost one's values, unless their sign is new."""
    before, after = old.levels.values, new.levels.values
    nearest = np.minimum(before.searchsorted(after), len(before) - 1)
    return np.where(before[nearest] * after > 0, nearest, DROPPED)
