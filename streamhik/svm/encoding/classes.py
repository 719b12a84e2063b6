"""Labels as numbers of their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.runtime.errors import StreamhikError

MAX_CLASSES = 100_000
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray  # sorted
    codes: np.ndarray  # int32 indices into `classes`
    indptr: np.ndarray | None = None  # multi-label only: each row's range of `codes`

    @classmethod
    def of(cls, labels: np.ndarray, indptr: np.ndarray | None) -> "Labels":
        classes = np.unique(labels)
        return cls(classes, np.searchsorted(classes, labels).astype(np.int32), indptr)

    @property
    def rows(self) -> int:
        return len(self.codes) if self.indptr is None else len(self.indptr) - 1

    def members(self, code: int) -> np.ndarray:
        """Which rows have this class."""
        if self.indptr is None:
            return self.codes == code
        members = np.zeros(self.rows, bool)
        members[np.searchsorted(self.indptr, np.flatnonzero(self.codes == code), "right") - 1] = (
            True
        )
        return members


def join_classes(
    seen: np.ndarray | None, more: np.ndarray, multilabel: bool, name: str
) -> np.ndarray:
    """The classes of two runs of rows. A regression target is refused early."""
    classes = more if seen is None else np.union1d(seen, more)
    if not multilabel and len(classes) > _FEW_CLASSES and _fractional(classes):
        raise _regression(name, classes)
    if len(classes) > MAX_CLASSES:
        raise StreamhikError(
            f"{name}: more than {MAX_CLASSES:,} distinct labels, the limit on classes;"
            " are they a regression target?"
        )
    return classes


def require_classes(
    classes: np.ndarray | None, rows: int, multilabel: bool, name: str
) -> np.ndarray:
    """Refuse labels that no classifier can be trained on."""
    if classes is None:
        raise StreamhikError(f"{name}: no rows to train on; the data is empty")
    if not len(classes):
        raise StreamhikError(f"{name}: no row has a label")
    if multilabel:
        return classes
    if len(classes) == 1:
        raise StreamhikError(
            f"{name}: only one class ({_show(classes[0])}); training needs at least two"
        )
    few = 2 if _fractional(classes) else _FEW_CLASSES
    if classes.dtype.kind in "fiu" and len(classes) > max(few, rows / 2):
        raise _regression(name, classes)
    return classes


def _fractional(classes: np.ndarray) -> bool:
    return classes.dtype.kind == "f" and bool((classes != np.round(classes)).any())


def _regression(name: str, classes: np.ndarray) -> StreamhikError:
    examples = ", ".join(_show(label) for label in classes[:3])
    return StreamhikError(
        f"{name}: the labels look like a continuous regression target, not classes:"
        f" {len(classes):,} distinct values such as {examples}"
    )


def _show(label: Any) -> str:
    return f"{label:.10g}" if isinstance(label, float) else str(label)
