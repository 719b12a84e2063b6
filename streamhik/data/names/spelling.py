"""One label in its several spellings: True, TRUE, 1, 1.0 and 01."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.data.chain import Mapped
from streamhik.data.labels import FIRST_WIDE, FRACTION, NUMBER, TRUTHS, sort_sets
from streamhik.runtime.errors import StreamhikError


def label_text(label: Any) -> str:
    """Returns a label as a person writes it: 1, not 1.0."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def meaning(text: str) -> Decimal | int | str:
    """Returns a value that is equal for all spellings of a label."""
    number = NUMBER.fullmatch(text)
    if number and len((number[2] or "").lstrip("eE+-")) <= 3:  # 12e45678 is an id
        return Decimal(text)
    return TRUTHS.get(text.lower(), text)


class ClassIndex:
    """Finds a label's class: the one spelled like it, or else the only one that means the same."""

    def __init__(self, classes: Sequence[str] | np.ndarray) -> None:
        self._classes = np.asarray(classes)
        self._order = np.argsort(self._classes, kind="stable")

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Returns each label's index among the classes, or -1."""
        distinct, inverse = np.unique(labels, return_inverse=True)
        codes, decided = self._searched(distinct)
        codes[~decided] = [self._code(label) for label in distinct[~decided]]
        return codes[inverse]

    def _searched(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the classes that equal the labels, and where no other spelling can count.

        That spares nearly all data a dictionary of the classes, which may be millions.
        """
        classes, kinds = self._classes, {self._classes.dtype.kind, labels.dtype.kind}
        if not len(classes) or not (kinds == {"U"} or kinds <= set("iuf")):
            return np.full(len(labels), -1), np.zeros(len(labels), bool)
        with np.errstate(invalid="ignore", over="ignore"):
            alike = labels.astype(classes.dtype)
        codes = self._order.take(classes.searchsorted(alike, sorter=self._order), mode="clip")
        found = classes[codes] == labels
        if kinds == {"U"}:
            decided = found.copy()
            decided[~found] = [isinstance(meaning(text), str) for text in labels[~found].tolist()]
        else:
            decided = (labels == np.round(labels)) & (np.abs(labels.astype(float)) < FIRST_WIDE)
        return np.where(found, codes, -1), decided

    def _code(self, label: object) -> int:
        spelled, meant = self._dictionaries
        if (text := label_text(label)) in spelled:
            return spelled[text]
        if self._classes.dtype.kind == "U" and isinstance(label, str) and FRACTION.fullmatch(text):
            return -1  # both were kept as written, so 3.10 is not 3.1
        return meant.get(meaning(text), -1)

    @cached_property
    def _dictionaries(self) -> tuple[dict[str, int], dict[object, int]]:
        """The classes by their spelling, and by their meaning where only one has it."""
        spelled = {label_text(label): n for n, label in enumerate(self._classes)}
        meanings = {n: meaning(text) for text, n in spelled.items()}
        counts = Counter(meanings.values())
        return spelled, {each: n for n, each in meanings.items() if counts[each] == 1}


def respelled(source: Source, classes: np.ndarray) -> Source:
    """Returns the source with its labels spelled as in `classes`. Numbers need no change."""
    words = classes.dtype.kind == "U"
    if not source.schema.labels or not (words or source.schema.labels == "strings"):
        return source
    schema = source.schema._replace(labels="strings" if words else "numbers")
    return Mapped(source, partial(_respell, classes, ClassIndex(classes), source.name), schema)


def _respell(classes: np.ndarray, index: ClassIndex, source: str, block: Block) -> Block:
    assert block.labels is not None
    new = str if classes.dtype.kind == "U" else partial(_as_number, source=source)
    distinct, inverse = np.unique(block.labels, return_inverse=True)
    labels = [
        classes[code] if code >= 0 else new(label_text(label))
        for label, code in zip(distinct, index.codes(distinct), strict=True)
    ]
    spelled = np.array(labels or classes[:0])[inverse]
    if block.label_indptr is None:
        return block._replace(labels=spelled)
    spelled, indptr = sort_sets(spelled, block.label_indptr)
    return block._replace(labels=spelled, label_indptr=indptr)


def _as_number(text: str, source: str) -> float:
    if isinstance(number := meaning(text or "0"), str):  # an empty one is marked as missing
        raise StreamhikError(
            f"{source}: its labels are not of the kind of the model's classes, which are"
            f" numbers; it has {text[:40]!r}"
        )
    return float(number)
