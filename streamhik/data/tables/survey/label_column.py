"""How a table's labels are read, so that two classes never become one number."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from streamhik.data.labels import (
    FIRST_WIDE,
    FRACTION,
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
    numbers_of,
)
from streamhik.data.tables.survey.kinds import ValueCounts, kind_of
from streamhik.data.tables.survey.label_sets import (
    SEPARATORS,
    LabelSets,
    example_of_lists,
    label_sets,
)
from streamhik.data.tables.survey.roles import label_columns, resolved
from streamhik.data.tables.survey.scan import marked, nested_in
from streamhik.runtime.errors import StreamhikError

_ADVICE = "name the column in --categorical if it holds classes, or else in --numeric"


class LabelColumn(NamedTuple):
    name: str
    # "whole" numbers fit a float, and "wide" ones an int64. "codes" are whole numbers that repeat
    # and are written out, so that a 3.10 among them can be noticed.
    kind: Literal["words", "numbers", "whole", "codes", "wide"]
    kept: frozenset[str] = frozenset()  # the words that are classes, though they look missing
    spellings: Sequence[str] = ()  # one for each class, where a class may have several

    @property
    def columns(self) -> list[str]:
        return [self.name]

    @property
    def as_words(self) -> bool:
        return self.kind in ("words", "codes", "wide")

    def of_words(self, cells: Column) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the labels, and which rows have none."""
        assert isinstance(cells, Strings)
        if self.kind == "codes":
            self._refuse(np.array([*map(_ends_in_zero, cells.texts), False])[cells.codes])
            return self.of_numbers(numbers_of(cells, self.name))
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
        """Returns the labels, and which rows have none."""
        if self.kind != "numbers":
            self._refuse(np.abs(numbers) >= FIRST_WIDE)
        return np.nan_to_num(numbers) + 0.0, if_any(np.isnan(numbers))

    def _refuse(self, inexact: np.ndarray) -> None:
        if inexact.any():
            cause = f"the label in column {self.name!r} is not a whole number of the others' size"
            raise BadCell(int(inexact.argmax()), f"{cause}; {_ADVICE}")


def told_label(
    tables: Sequence[Table], name: str, selection: Selection
) -> LabelColumn | LabelSets | None:
    """Returns how to read the labels, if the flags, their type or the model's classes tell."""
    columns = label_columns(tables[0], selection)
    for table, column in product(tables, columns):
        if column not in table.headers:
            raise StreamhikError(f"{table.name} lacks the column of labels, {column!r}")
        if selection.like and column in selection.like.names:
            raise StreamhikError(f"{column!r} is a feature of the model, so it cannot be the label")
    if selection.asked.multilabel or len(columns) > 1 or name in nested_in(tables):
        return label_sets(tables, columns, selection, _kept(tables, selection))
    classes = selection.classes
    if name in resolved(tables[0], selection.asked.categorical, "categorical"):
        return LabelColumn(name, "words", _kept(tables, selection))
    if name in {*resolved(tables[0], selection.asked.numeric, "numeric"), *marked(tables, "dated")}:
        return LabelColumn(name, "numbers")
    if classes is not None and classes.dtype.kind == "U":
        return LabelColumn(name, "words", _kept(tables, selection))
    if classes is not None and not fit_float64(classes):
        return LabelColumn(name, "wide")
    return None


def judged_label(
    tables: Sequence[Table], name: str, counts: ValueCounts, selection: Selection
) -> LabelColumn:
    """Returns how to read the labels, from the counts of their values."""
    texts = {*counts.texts}
    spelled = name in marked(tables, "textual") or not tables[0].typed
    if not texts or kind_of(counts.texts, counts.decimal, None) == "date":
        return LabelColumn(name, "numbers")
    if spelled and not selection.like:
        _refuse_lists(tables[0].name, name, counts, selection)
    if spelled and (any(map(is_padded, texts)) or not look_like_numbers(texts, False)):
        spellings = () if selection.like else _spellings(texts)
        return LabelColumn(name, "words", _kept(tables, selection), spellings)
    texts.difference_update(NO_NUMBER)
    if any(map(is_wide, texts)):
        return LabelColumn(name, "wide" if all(map(_is_int64, texts)) else "words")
    may_be_codes = spelled and _may_be_codes(counts)
    if all(map(is_whole, texts)):
        return LabelColumn(name, "codes" if may_be_codes and not selection.like else "whole")
    if not (may_be_codes and are_versions(texts)):
        return LabelColumn(name, "numbers")
    if selection.growing and selection.classes is not None:
        raise StreamhikError(
            f"{tables[0].name}: column {name!r} has labels such as 3.10, which the model's"
            " classes, being numbers, cannot tell from 3.1; train anew with the column in"
            " --categorical, or name it in --numeric"
        )
    return LabelColumn(name, "words")


def needs_all_labels(sample: ValueCounts) -> bool:
    """Whether the sample has no label, or classes such as 3.1, beside which 3.10 may be rare."""
    has_fractions = any(map(FRACTION.fullmatch, sample.texts))
    return not sample.texts or (has_fractions and _may_be_codes(sample))


def _refuse_lists(table: str, name: str, counts: ValueCounts, selection: Selection) -> None:
    """Refuses cells that look like several labels. Amounts such as 1,250 are left to be read."""
    are_amounts = counts.decimal == "," or not may_be_classes(counts.texts)
    if are_amounts and look_like_numbers({*counts.texts}, False):
        return
    if example := example_of_lists(counts.texts, selection.dialect.get("separator", SEPARATORS)):
        raise StreamhikError(
            f"{table}: column {name!r} has cells such as {example[:40]!r}; give --multilabel if"
            " they are several labels, or name the column in --categorical if each is one class"
        )


def _kept(tables: Sequence[Table], selection: Selection) -> frozenset[str]:
    """Returns the words for a missing cell that are classes. A table with nulls needs none."""
    gaps = frozenset(tables[0].missing) - {""}
    if "missing" in selection.dialect:
        return frozenset()
    classes = np.zeros(0, str) if selection.classes is None else selection.classes
    if classes.dtype.kind == "U" and all(table.typed for table in tables):
        return gaps
    return gaps.intersection(classes.tolist())


def _spellings(texts: set[str]) -> list[str]:
    """Returns one spelling for each class, if all are true and false, or all codes such as 01."""
    if not (all(text.lower() in TRUTHS for text in texts) or all(map(str.isdecimal, texts))):
        return []
    longest_last = sorted(sorted(texts, reverse=True), key=len)
    return list({meaning(text): text for text in longest_last}.values())


def _may_be_codes(counts: ValueCounts) -> bool:
    return counts.decimal == "." and not counts.is_full and may_be_classes(counts.texts)


def _ends_in_zero(text: str) -> bool:
    return bool(FRACTION.fullmatch(text := text.strip())) and text.endswith("0")


def _is_int64(text: str) -> bool:
    return is_whole(text) and len(text) <= 20 and abs(int(text)) < 2**63
