"""Labels as numbers of their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.data.blocks import Source
from streamhik.data.labels import INEXACT, as_targets, fit_float64
from streamhik.runtime.errors import StreamhikError, warn

MAX_CLASSES = 100_000
_FEW_CLASSES, _MANY_CODES = 20, 100
_THIN_CLASS = 10  # rows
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


def join_classes(seen: np.ndarray | None, more: np.ndarray, name: str) -> np.ndarray:
    classes = more if seen is None else np.union1d(seen, more)
    if seen is not None and classes.dtype.kind == "f" and not all(map(fit_float64, (seen, more))):
        raise StreamhikError(f"{name}: {INEXACT}")
    if len(classes) > MAX_CLASSES:
        raise StreamhikError(
            f"{name}: more than {MAX_CLASSES:,} distinct labels, the limit on classes; {_ADVICE}"
        )
    return classes


def require_labels(source: Source) -> None:
    if source.schema.labels:
        return
    advice = ""
    if source.schema.columns:
        advice = "; name their column with --label"
    elif source.schema.width is None:
        advice = "; if they start with label:weight, give the weights by --sample-weight"
    raise StreamhikError(f"{source.name}: the rows have no labels to train on{advice}")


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
