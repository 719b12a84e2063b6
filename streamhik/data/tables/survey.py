"""Which columns of some tables are features, and which values their categories have."""

import re
import warnings
from collections.abc import Sequence
from contextlib import closing

from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.selection import ColumnList, NoSuchLabel, Selection, as_list
from streamhik.data.tables.cells import Table, Words, look_like_numbers
from streamhik.data.tables.frame import FrameTable
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError

MAX_VALUES = 5_000_000
_BATCH_CELLS = 1 << 18
_SAMPLE_ROWS, _FEW_VALUES = 1 << 14, 100


def survey(tables: Sequence[Table], selection: Selection) -> Columns:
    """Reads the columns of words once, so that every feature has its id before any row is used."""
    first = tables[0]
    label = label_of(first, selection)
    like = selection.like or Columns((), "table")  # a model's columns keep their kinds
    ignored = {*_resolved(first, selection.ignore, "ignore"), *like.ignored}
    left_out = {label, *ignored}
    names = [name for name in first.headers if name and name not in left_out]
    if not first.headers[0] and "" not in left_out:
        warnings.warn(f"{first.name}: column 1 has no name, so it is left out", stacklevel=1)
    if not names:
        raise StreamhikError(f"{first.name} has no column of features: {listed(first.headers)}")
    for table in tables:
        if odd := sorted(set(table.headers) - left_out - {""} ^ set(names)):
            raise StreamhikError(f"only one of {first.name} and {table.name} has {listed(odd)}")
    forced, known = (
        {*_resolved(first, selection.categorical, "categorical"), *like.values},
        {*like.names},
    )
    words = [n for n in names if n in forced or (n not in known and holds_words(tables, n, True))]
    return Columns(
        tuple(names),
        "frame" if isinstance(first, FrameTable) and left_out == {None} else "table",
        _values(tables, words),
        label,
        headerless=len(first.headers) * first.headerless,
        date_formats=first.date_formats,
        ignored=tuple(sorted(ignored)),
    )


def label_of(table: Table, selection: Selection) -> str | None:
    """The user's column or, if it is there, the model's or the one named "label"."""
    if selection.label is not None:
        return _resolved(table, [selection.label], "label")[0]
    if selection.like:
        return selection.like.label if selection.like.label in table.headers else None
    return "label" if "label" in table.headers and not isinstance(table, FrameTable) else None


def label_is_words(tables: Sequence[Table], label: str, selection: Selection) -> bool:
    forced = _resolved(tables[0], selection.categorical, "categorical")
    return label in forced or holds_words(tables, label, False)


def holds_words(tables: Sequence[Table], name: str, dates_are_numbers: bool) -> bool:
    """Judged by the first cells that are not empty."""
    for table in tables:
        if not table.textual[at := table.headers.index(name)]:
            return False
        with closing(table.batches({at: True}, _SAMPLE_ROWS)) as batches:  # type: ignore[type-var]
            for (cells,) in batches:
                if texts := _texts(cells):
                    return not look_like_numbers(texts, dates_are_numbers)
    return False


def _resolved(table: Table, given: ColumnList, flag: str) -> list[str]:
    """A number that is no name counts from 1, or from the end if it is negative."""
    headers, names = table.headers, []
    for text in as_list(given):
        for each in [text] if text in headers else map(str.strip, text.split(",")):
            number = int(each) if re.fullmatch(r"-?\d{1,9}", each) else 0
            if each not in headers and not 0 < abs(number) <= len(headers):
                has = f"no header, so give a number from 1 to {len(headers)}"
                raise (NoSuchLabel if flag == "label" else StreamhikError)(
                    f"--{flag}: {table.name} has no column {each!r}; it has"
                    f" {has if table.headerless else listed(headers, 20)}"
                )
            names.append(each if each in headers else headers[number - (number > 0)])
    return names


def _values(tables: Sequence[Table], names: list[str]) -> dict[str, tuple[str, ...]]:
    seen, rows = {name: set[str]() for name in names}, 0
    for table in tables if names else ():
        wanted = {table.headers.index(name): True for name in names}
        with progress.stage("categories", table.size) as bar:
            for batch in table.batches(wanted, _BATCH_CELLS // len(names) + 1):
                for values, cells in zip(seen.values(), batch, strict=True):
                    values |= _texts(cells)
                if sum(map(len, seen.values())) > MAX_VALUES:
                    raise StreamhikError(
                        f"{table.name} has more than {MAX_VALUES:,} distinct words, the limit;"
                        f" most are in {max(seen, key=lambda n: len(seen[n]))!r}, so --ignore that"
                    )
                rows += (count := len(batch[0][0]))
                bar.advance(count, count)
    if unique := [name for name in names if len(seen[name]) > max(rows / 2, _FEW_VALUES)]:
        warnings.warn(
            f"{tables[0].name}: most rows have a word of their own in {listed(unique)}, and each"
            " becomes a feature; --ignore leaves a column out",
            stacklevel=1,
        )
    return {name: tuple(sorted(values)) for name, values in seen.items()}


def _texts(cells: object) -> set[str]:
    assert isinstance(cells, Words)
    return set(filter(None, cells.cleaned()))
