"""How a table's labels are read, so that two classes never become one number."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from streamhik.data.labels import (
    FIRST_WIDE,
    TRUTHS,
    are_versions,
    fit_float64,
    if_any,
    is_padded,
    is_whole,
    is_wide,
    may_be_classes,
)
from streamhik.data.names.selection import Selection
from streamhik.data.names.spelling import meaning
from streamhik.data.tables.cells import (
    NO_NUMBER,
    BadCell,
    Column,
    Strings,
    Table,
    look_like_numbers,
)
from streamhik.data.tables.kinds import ColumnSample, batches_by_name, kind_of, samples_of
from streamhik.data.tables.survey import marked, resolved
from streamhik.runtime.errors import StreamhikError

_BATCH_ROWS = 1 << 16
_MOST_VERSIONS = 1 << 14
_ADVICE = "name the column in --categorical if it holds classes, or else in --numeric"


class LabelColumn(NamedTuple):
    name: str
    # Whole numbers are read as floats, which is quicker, unless the first rows show wide ones.
    kind: Literal["words", "numbers", "whole", "wide"]
    kept: frozenset[str] = frozenset()  # the words that are classes, though they look missing
    spellings: Sequence[str] = ()  # one for each class, where a class may have several

    @property
    def as_words(self) -> bool:
        return self.kind in ("words", "wide")

    def of_words(self, cells: Column) -> tuple[np.ndarray, np.ndarray | None]:
        """The labels, and which rows have none."""
        assert isinstance(cells, Strings)
        missing = tuple({*cells.missing} - self.kept)
        if self.kind == "wide":
            missing += NO_NUMBER
        texts = replace(cells, missing=missing).cleaned()
        absent = if_any(np.array([text is None for text in texts])[cells.codes])
        if self.kind == "words":
            return np.array([text or "" for text in texts])[cells.codes], absent
        self._refuse(np.array([not _is_int64(text or "0") for text in texts])[cells.codes])
        return np.array([int(text or 0) for text in texts], np.int64)[cells.codes], absent

    def of_numbers(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The labels, and which rows have none."""
        if self.kind == "whole":
            self._refuse(np.abs(numbers) >= FIRST_WIDE)
        return np.nan_to_num(numbers) + 0.0, if_any(np.isnan(numbers))

    def _refuse(self, inexact: np.ndarray) -> None:
        if inexact.any():
            cause = f"the label in column {self.name!r} is not a whole number of the others' size"
            raise BadCell(int(inexact.argmax()), f"{cause}; {_ADVICE}")


def label_column(tables: Sequence[Table], name: str, selection: Selection) -> LabelColumn:
    """Judges the column by the user's flags, the model's classes and its first cells."""
    if bare := [table.name for table in tables if name not in table.headers]:
        raise StreamhikError(f"{bare[0]} lacks the column of labels, {name!r}")
    classes = selection.classes
    kept = _kept(tables, selection)
    if name in resolved(tables[0], selection.categorical, "categorical"):
        return LabelColumn(name, "words", kept)
    if name in {*resolved(tables[0], selection.numeric, "numeric"), *marked(tables, "dated")}:
        return LabelColumn(name, "numbers")
    if classes is not None and classes.dtype.kind == "U":
        return LabelColumn(name, "words", kept)
    if classes is not None and not fit_float64(classes):
        return LabelColumn(name, "wide")
    textual = name in marked(tables, "textual")
    sample = samples_of(tables, {name: True}, 1 if textual else len(tables[0].headers))[name]
    texts = {*sample.texts}
    if not texts or kind_of(sample.texts, sample.decimal, None) == "date":
        return LabelColumn(name, "numbers")
    if textual and (any(map(is_padded, texts)) or not look_like_numbers(texts, False)):
        return LabelColumn(name, "words", kept, () if selection.like else _spellings(texts))
    texts.difference_update(NO_NUMBER)
    if any(map(is_wide, texts)):
        return LabelColumn(name, "wide" if all(map(_is_int64, texts)) else "words")
    if all(map(is_whole, texts)):
        return LabelColumn(name, "whole")
    spelled = textual or not tables[0].typed
    if spelled and _has_versions(tables, name, sample):
        if selection.growing and classes is not None:
            raise StreamhikError(
                f"{tables[0].name}: column {name!r} has labels such as 3.10, which the model's"
                " classes, being numbers, cannot tell from 3.1; train anew with the column in"
                " --categorical, or name it in --numeric"
            )
        return LabelColumn(name, "words")
    return LabelColumn(name, "numbers")


def _kept(tables: Sequence[Table], selection: Selection) -> frozenset[str]:
    """A table with types has nulls of its own, so it needs no word for a missing label."""
    gaps = frozenset(tables[0].missing) - {""}
    if "missing" in selection.dialect:
        return frozenset()
    classes = np.zeros(0, str) if selection.classes is None else selection.classes
    if classes.dtype.kind == "U" and all(table.typed for table in tables):
        return gaps
    return gaps.intersection(classes.tolist())


def _spellings(texts: set[str]) -> list[str]:
    """One for each class, if all are true and false, or all codes such as 01."""
    if not (all(text.lower() in TRUTHS for text in texts) or all(map(str.isdecimal, texts))):
        return []
    longest_last = sorted(sorted(texts, reverse=True), key=len)
    return list({meaning(text): text for text in longest_last}.values())


def _has_versions(tables: Sequence[Table], name: str, sample: ColumnSample) -> bool:
    """Classes with a fraction are rare, so all rows are read, in case they are sorted."""
    if sample.decimal != "." or not may_be_classes(sample.texts):
        return False
    counts = Counter[str]()
    for _, (cells,) in batches_by_name(tables, {name: True}, _BATCH_ROWS):
        assert isinstance(cells, Strings)
        counts.update(cells.counts())
        if len(counts) > _MOST_VERSIONS:
            return False
    return are_versions(counts)


def _is_int64(text: str) -> bool:
    return is_whole(text) and len(text) <= 20 and abs(int(text)) < 2**63
