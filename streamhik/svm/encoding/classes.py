"""The labels of all rows, as numbers of their classes."""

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
        classes, codes = np.unique(labels, return_inverse=True)
        return cls(classes, codes.astype(np.int32), indptr)

    @property
    def rows(self) -> int:
        return len(self.codes) if self.indptr is None else len(self.indptr) - 1

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + (0 if self.indptr is None else self.indptr.nbytes)

    def members(self, code: int) -> np.ndarray:
        """Which rows have this class."""
        if self.indptr is None:
            return self.codes == code
        members = np.zeros(self.rows, bool)
        members[np.searchsorted(self.indptr, np.flatnonzero(self.codes == code), "right") - 1] = (
            True
        )
        return members


class LabelCollector:
    """Joins the labels of consecutive blocks, and refuses a regression target early."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parts: list[Labels] = []
        self._classes: Any = None

    def add(self, labels: Labels) -> None:
        self._parts.append(labels)
        seen = labels.classes if self._classes is None else self._classes
        self._classes = np.union1d(seen, labels.classes)
        if (
            labels.indptr is None
            and len(self._classes) > _FEW_CLASSES
            and _fractional(self._classes)
        ):
            raise _regression(self._name, self._classes)
        if len(self._classes) > MAX_CLASSES:
            raise StreamhikError(
                f"{self._name}: more than {MAX_CLASSES:,} distinct labels, the limit on classes;"
                " are they a regression target?"
            )

    def finish(self) -> Labels:
        if not self._parts:
            return Labels(np.empty(0), np.empty(0, np.int32))
        codes = np.empty(sum(len(part.codes) for part in self._parts), np.int32)
        offsets, at = [], 0
        while self._parts:
            part = self._parts.pop(0)
            renumbered = np.searchsorted(self._classes, part.classes)
            codes[at : at + len(part.codes)] = renumbered[part.codes]
            if part.indptr is not None:
                offsets.append(part.indptr[1:] + at)
            at += len(part.codes)
        return Labels(self._classes, codes, np.concatenate([[0], *offsets]) if offsets else None)


def require_classes(labels: Labels, name: str) -> None:
    """Refuse labels that no classifier can be trained on."""
    count = len(labels.classes)
    if labels.rows == 0:
        raise StreamhikError(f"{name}: no rows to train on; the data is empty")
    if count == 0:
        raise StreamhikError(f"{name}: no row has a label")
    if labels.indptr is not None:
        return
    if count == 1:
        raise StreamhikError(
            f"{name}: only one class ({_show(labels.classes[0])}); training needs at least two"
        )
    few = 2 if _fractional(labels.classes) else _FEW_CLASSES
    if labels.classes.dtype.kind in "fiu" and count > max(few, labels.rows / 2):
        raise _regression(name, labels.classes)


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
