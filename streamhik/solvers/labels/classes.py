"""Labels as numbers of their classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamhik.data.blocks import Source, slices
from streamhik.data.labels import INEXACT, as_targets, fit_float64
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError, warn

MAX_CLASSES, MAX_FLAT_CLASSES = 10_000_000, 100_000
_FEW_CLASSES, _MANY_CODES = 20, 100
_THIN_CLASS = 10  # rows
_WAITING = 8  # times as many classes are joined as wait
_COMPARED = 1 << 12  # labels at a time, since long strings are large
_ADVICE = "for a numeric target, use --regression"


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # sorted
    codes: np.ndarray  # int32 indices into `classes`, or in regression the float64 targets
    indptr: np.ndarray | None = None  # multi-label only: each row's range of `codes`

    @classmethod
    def of(cls, labels: np.ndarray, indptr: np.ndarray | None) -> "Labels":
        classes = np.unique(labels)
        return cls(classes, np.searchsorted(classes, labels).astype(np.int32), indptr)

    @classmethod
    def of_targets(cls, targets: np.ndarray) -> "Labels":
        """The one class is the least target, from which sums are taken without losing digits."""
        targets = as_targets(targets)
        return cls(np.sort(targets)[:1], targets)

    @property
    def rows(self) -> int:
        return len(self.codes) if self.indptr is None else len(self.indptr) - 1

    def members(self, code: int) -> np.ndarray:
        """Mark the rows that have this class."""
        if self.indptr is None:
            return self.codes == code
        members = np.zeros(self.rows, bool)
        members[self.indptr.searchsorted(np.flatnonzero(self.codes == code), "right") - 1] = True
        return members

    def where(self, kept: np.ndarray) -> "Labels":
        """Give the labels of the marked rows."""
        if self.indptr is None:
            return Labels(self.classes, self.codes[kept])
        counts = np.diff(self.indptr)
        indptr = np.cumsum(np.append(0, counts[kept]))
        return Labels(self.classes, self.codes[np.repeat(kept, counts)], indptr)


@dataclass(frozen=True)
class SeenClasses:
    """The classes of many blocks. New ones wait until they are worth a copy of all the others."""

    name: str  # of the source
    joined: np.ndarray  # sorted
    waiting: tuple[np.ndarray, ...] = ()  # which `joined` lacks, though they may share some
    count: int = 0  # of those that wait

    def __add__(self, later: "SeenClasses") -> "SeenClasses":
        joined, more = _alike(self.joined, later.all, self.name)
        if not len(new := more[~are_among(more, joined)]):
            return replace(self, joined=joined)
        seen = SeenClasses(self.name, joined, (*self.waiting, new), self.count + len(new))
        if _WAITING * seen.count <= len(joined):
            return seen
        refuse_fractions(seen.all, self.name)
        return SeenClasses(self.name, seen.all)

    @cached_property
    def all(self) -> np.ndarray:
        if not self.waiting:
            return self.joined
        return join_classes(self.joined, np.unique(np.concatenate(self.waiting)), self.name)


def join_classes(seen: np.ndarray, more: np.ndarray, name: str) -> np.ndarray:
    """Unite two sorted arrays of classes."""
    seen, more = _alike(seen, more, name)
    new = more[~are_among(more, seen)]
    if len(seen) + len(new) > MAX_CLASSES:
        raise StreamhikError(
            f"{name}: more than {MAX_CLASSES:,} distinct labels, the limit on classes; {_ADVICE}"
        )
    return np.insert(seen, seen.searchsorted(new), new)


def are_among(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the labels that the sorted classes have, without sorting those again."""
    if not len(classes):
        return np.zeros(len(labels), bool)
    found = np.empty(len(labels), bool)
    for part in slices(len(labels), _COMPARED):
        found[part] = classes.take(classes.searchsorted(labels[part]), mode="clip") == labels[part]
    return found


def _alike(seen: np.ndarray, more: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Give both one type. Numbers that become strings sort differently."""
    dtype = np.result_type(seen, more)
    changed = [each for each in (seen, more) if each.dtype.kind != dtype.kind]
    if dtype.kind == "f" and not all(map(fit_float64, changed)):
        raise StreamhikError(f"{name}: {INEXACT}")
    first, second = (
        each.astype(dtype, copy=False)
        if each.dtype.kind == dtype.kind
        else np.sort(each.astype(dtype))
        for each in (seen, more)
    )
    return first, second


def require_labels(source: Source) -> None:
    if source.schema.labels:
        return
    advice = ""
    if source.schema.columns:
        advice = "; name their column with --label"
    elif source.schema.width is None:
        advice = "; if they start with label:weight, give the weights by --sample-weight"
    raise StreamhikError(f"{source.name}: the rows have no labels to train on{advice}")


def refuse_fractions(classes: np.ndarray, name: str) -> None:
    """Refuse a numeric target while it is read. No option makes so many fractions classes."""
    many = len(classes) > MAX_FLAT_CLASSES and classes.dtype.kind == "f"
    if many and (classes != np.round(classes)).any():
        raise StreamhikError(
            f"{name}: more than {MAX_FLAT_CLASSES:,} distinct labels, and not whole; {_ADVICE}"
        )


def require_tree_for_many(classes: np.ndarray, multilabel: bool, options: Options) -> None:
    """So many numbers, one a row, are classes only if the user asks for a tree."""
    if len(classes) <= MAX_FLAT_CLASSES or options.tree == "yes":
        return
    many = f"more than {MAX_FLAT_CLASSES:,} distinct labels, the limit on classes without a tree"
    remedy = "give --tree yes" + (f" and no {options.against_tree}" if options.against_tree else "")
    if classes.dtype.kind != "U" and not multilabel:
        raise StreamhikError(f"{many}; {_ADVICE}; for classes, {remedy}")
    if options.tree == "no" or options.against_tree:
        raise StreamhikError(f"{many}; {remedy}")


def require_classes(
    classes: np.ndarray | None, rows: int, unchecked: bool, name: str
) -> np.ndarray:
    """Refuse labels that no classifier can be trained on. Targets and lists go `unchecked`."""
    if classes is None:
        raise StreamhikError(f"{name}: no rows to train on; the data is empty")
    if not len(classes):
        raise StreamhikError(f"{name}: no row has a label")
    if unchecked:
        return classes
    if len(classes) == 1:
        raise StreamhikError(
            f"{name}: only one class ({_show(classes[0])}); training needs at least two"
        )
    if classes.dtype.kind not in "fiu":
        return classes
    count, fractional = len(classes), bool((classes != np.round(classes)).any())
    found = (
        f"{count:,} distinct values in {rows:,} rows, such as {', '.join(map(_show, classes[:3]))}"
    )
    if count > max(2 if fractional else _FEW_CLASSES, rows / 2):
        raise StreamhikError(
            f"{name}: the labels look like a continuous regression target, not classes:"
            f" {found}; {_ADVICE}"
        )
    if count > max(_FEW_CLASSES, rows / _THIN_CLASS) or (fractional and count > _MANY_CODES):
        warn(f"{name}: training on the labels as classes, though they have {found}; {_ADVICE}")
    return classes


def _show(label: Any) -> str:
    return f"{label:.10g}" if isinstance(label, float) else str(label)
