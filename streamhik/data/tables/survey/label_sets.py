"""Several labels a row: a column of lists, cells that are cut, or columns of 0 and 1."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from streamhik.data.labels import is_padded, is_whole, is_wide, label_cost, sort_sets
from streamhik.data.names.selection import Selection
from streamhik.data.tables.cells import (
    BadCell,
    Coded,
    Column,
    Lists,
    Strings,
    Table,
    numbers_of,
)
from streamhik.data.tables.survey.roles import resolved
from streamhik.data.tables.survey.scan import SAMPLE_ROWS, Scan
from streamhik.runtime.errors import StreamhikError, warn

SEPARATORS = "|;,"  # of which the earlier is less often part of a name

_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_QUOTED_LIST = re.compile(r"""[\[({]\s*(np\.str_\()?["'].*[\])}]""", re.DOTALL)
_BARE_LIST = re.compile(r"[\[{][^\[\]{}]*[\]}]|\((\d+, ?)*\d*\)|set\(\)")


class LabelSets(NamedTuple):
    """How each row gets its set of labels. An empty cell is the empty set."""

    name: str
    columns: Sequence[str]  # several, if each is a label and holds 0 and 1
    kind: Literal["words", "whole"] = "words"
    separators: str = ""  # each of which cuts a cell
    kept: frozenset[str] = frozenset()  # the words that are labels, though they look missing
    cost: int = 0  # how many entries of a block take the room of a row's labels
    allows_gaps: bool = False  # in columns of 0 and 1, as rows to predict may have
    spellings: Sequence[str] = ()

    @property
    def as_words(self) -> bool:
        return len(self.columns) == 1

    def of_cells(self, cells: Mapping[str, Column]) -> tuple[np.ndarray, np.ndarray]:
        """Returns a block's `labels` and `label_indptr`."""
        if not self.as_words:
            marks = np.column_stack([self._marks(cells[name], name) for name in self.columns])
            indptr = np.append(0, marks.sum(axis=1).cumsum())
            return sort_sets(np.array(self.columns)[marks.nonzero()[1]], indptr)
        names, codes, indptr = self.items(cells[self.name])
        if self.kind == "words":
            distinct, ranks = np.unique(np.array(names, str), return_inverse=True)
            ranks, indptr = sort_sets(ranks[codes], indptr)
            return distinct[ranks], indptr
        if (odd := np.array([not _is_number(name) for name in names], bool)[codes]).any():
            raise BadCell(
                int(indptr.searchsorted(odd.argmax(), "right")) - 1,
                f"the label {names[codes[odd.argmax()]][:40]!r} in column {self.name!r} is not a"
                " whole number like the others; name the column in --categorical",
            )
        return sort_sets(np.array(names, float)[codes] + 0.0, indptr)

    def items(self, cells: Column) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Returns the labels' names, the rows' codes into them, and where each row's begin."""
        if isinstance(cells, Lists):
            items, indptr = cells.items, cells.indptr
        else:
            assert isinstance(cells, Strings)
            texts = replace(cells, missing=tuple({*cells.missing} - self.kept)).cleaned()
            cut = [items_of(text, self.separators) if text else [] for text in texts]
            rows = [cut[code] for code in cells.codes.tolist()]
            seen: dict[str, int] = {}
            codes = [seen.setdefault(item, len(seen)) for item in chain.from_iterable(rows)]
            items = Strings(Coded(np.array(codes, np.intp), [*seen]))
            indptr = np.cumsum([0, *map(len, rows)])
        names = replace(items, missing=("",)).cleaned()
        named = np.array([name is not None for name in names])
        filled = named[items.codes]
        return (
            [*filter(None, names)],
            (named.cumsum() - 1)[items.codes[filled]],
            np.append(0, filled.cumsum())[indptr],
        )

    def _marks(self, cells: Column, name: str) -> np.ndarray:
        cause = f"column {name!r} is one of several labels, so each of its cells must be 0 or 1"
        try:
            numbers = numbers_of(cells, name)
        except BadCell as cell:
            raise BadCell(cell.row, cause) from None
        if (odd := ~np.isin(numbers, (0, 1)) & ~(np.isnan(numbers) & self.allows_gaps)).any():
            raise BadCell(int(odd.argmax()), cause)
        return np.asarray(numbers == 1)


def label_sets(
    tables: Sequence[Table], columns: Sequence[str], selection: Selection, kept: frozenset[str]
) -> LabelSets:
    """Returns how to read the labels in these columns, as a sample of them shows."""
    name, first = ",".join(columns), tables[0]
    if selection.keeps_columns and not selection.asked.multilabel:
        raise StreamhikError(f"{first.name} has several labels a row, unlike the training rows")
    if len(columns) > 1:
        cost = len(columns) * label_cost(max(map(len, columns)))
        return LabelSets(name, columns, cost=cost, allows_gaps=selection.predicting)
    sample = _sample(tables, name, selection)
    texts = {text.strip() for each in sample if isinstance(each, Strings) for text in each.texts}
    classes = np.zeros(0) if selection.classes is None else selection.classes
    are_words = classes.dtype.kind == "U"
    # What is part of a model's label cannot be what parts its labels.
    spelled = "".join(map(str, classes)) if are_words else ""
    possible = selection.dialect.get("separator") or [c for c in SEPARATORS if c not in spelled]
    sets = LabelSets(name, columns, "words", _separators(texts, possible), kept)
    parts = [sets.items(cells) for cells in sample]
    names = {each for part in parts for each in part[0]}
    most = max((int(np.diff(part[2]).max(initial=0)) for part in parts), default=0)
    if most > 2 and names <= {"0", "1", "true", "false", "True", "False"}:
        raise StreamhikError(
            f"{first.name}: column {name!r} holds lists of 0 and 1; list the labels that each row"
            " has, or give each label a column and name them all in --label"
        )
    if texts and most < 2 and not selection.like:
        warn(
            f"{first.name}: no cell of {name!r} that was sampled has several labels; if another"
            " character parts them, give --separator"
        )
    are_words |= name in resolved(first, selection.asked.categorical, "categorical")
    are_words |= not all(map(_is_number, names)) or not (names or len(classes))
    mean = sum(len(part[1]) for part in parts) // max(sum(map(len, sample)), 1) + 1
    cost = mean * label_cost(max(map(len, names), default=0))
    return sets._replace(kind="words" if are_words else "whole", cost=cost)


def items_of(text: str, separators: str) -> list[str]:
    """Cuts a cell, which may be a list as JSON, Python or NumPy writes one."""
    if _QUOTED_LIST.fullmatch(text):
        return [*map(_unquoted, _QUOTED.findall(text))]
    if _BARE_LIST.fullmatch(text):
        text = text.removeprefix("set")[1:-1]
        separators = ", \n" if re.fullmatch(r"[-\d,\s]*", text) else separators or ","
    items = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
    return [*filter(None, map(str.strip, items))]


def example_of_lists(counts: Counter[str], possible: Collection[str]) -> str | None:
    """Returns a cell with several labels, if the cells look like lists.

    Those are in brackets, or their items turn up in different places. The OR of "Salem, OR" is
    always second, so that is one class.
    """
    separators = _separators(counts, possible)
    several = {text: items for text in counts if len(items := items_of(text, separators)) > 1}
    places = defaultdict[str, set[int]](set)
    for text in counts:
        for place, item in enumerate(several.get(text, [text])):
            places[item].add(place)
    lists = [
        text
        for text, items in several.items()
        if _QUOTED_LIST.fullmatch(text)
        or _BARE_LIST.fullmatch(text)
        or any(len(places[item]) > 1 for item in items)
    ]
    is_most = 2 * sum(counts[text] for text in lists) > sum(counts[text] for text in several)
    return lists[0] if is_most else None


def _separators(texts: Collection[str], possible: Collection[str]) -> str:
    """Returns the separator that leaves the fewest labels. If none shows, any may come later."""
    if not (shown := [each for each in possible if any(each in text for text in texts)]):
        return "".join(possible)
    return min(shown, key=lambda each: len({i for text in texts for i in items_of(text, each)}))


def _sample(tables: Sequence[Table], name: str, selection: Selection) -> list[Column]:
    sample: list[Column] = []

    def add(cells: Column) -> bool:
        if isinstance(cells, Lists):
            _ = cells.items  # which refuses what is nested further, while its place is known
        sample.append(cells)
        return sum(map(len, sample)) > 4 * SAMPLE_ROWS

    scan = Scan(tables, [name], selection.threads)
    (scan.read if scan.samples_all else scan.sample)({name: add}, {name})
    return sample


def _unquoted(text: str) -> str:
    if "\\" in text:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return str(parse(text))
    return text[1:-1]


def _is_number(text: str) -> bool:
    """Whether it is a whole number that a float keeps as it is written."""
    return is_whole(text) and not (is_padded(text) or is_wide(text))
