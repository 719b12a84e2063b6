"""One label in its several spellings: True, TRUE, 1, 1.0 and 01."""

from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.data.chain import Mapped
from streamhik.data.labels import FRACTION, NUMBER, TRUTHS, sort_sets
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

    def __init__(self, classes: Collection[object]) -> None:
        self._spelled = {label_text(label): n for n, label in enumerate(classes)}
        meanings = {n: meaning(text) for text, n in self._spelled.items()}
        counts = Counter(meanings.values())
        self._meant = {each: n for n, each in meanings.items() if counts[each] == 1}
        self._words = any(isinstance(label, str) for label in classes)

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Returns each label's index among the classes, or -1."""
        distinct, inverse = np.unique(labels, return_inverse=True)
        return np.array([self._code(label) for label in distinct], int)[inverse]

    def _code(self, label: object) -> int:
        if (text := label_text(label)) in self._spelled:
            return self._spelled[text]
        if self._words and isinstance(label, str) and FRACTION.fullmatch(text):
            return -1  # both were kept as written, so 3.10 is not 3.1
        return self._meant.get(meaning(text), -1)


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
