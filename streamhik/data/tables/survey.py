"""Which columns of some tables are features, and which values their categories have."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import takewhile

from streamhik.data.labels import is_padded
from streamhik.data.names.columns import NAME_BYTES, Columns, listed
from streamhik.data.names.matching import excused, listed_in
from streamhik.data.names.selection import ColumnList, NoSuchLabel, Selection, as_list, position
from streamhik.data.names.spelling import TRUTHS, meaning
from streamhik.data.tables.cells import Table, Words, look_like_numbers
from streamhik.data.tables.frame import FrameTable
from streamhik.data.tables.parquet import ArrowTable
from streamhik.data.tables.partitions import as_written
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.memory import format_memory

MAX_VALUES = 5_000_000
_ALWAYS_VALUES = 1 << 16  # so few fit beside Python, and training can tell what it needs
_BATCH_CELLS = 1 << 18
_IN_MEMORY = FrameTable | ArrowTable
_SAMPLE_ROWS, _FEW_VALUES = 1 << 14, 100


def survey(tables: Sequence[Table], selection: Selection) -> Columns:
    """Reads the columns of words once, so that every feature has its id before any row is used."""
    first = tables[0]
    label = label_of(first, selection)
    like = selection.like or Columns((), "table")  # a model's columns keep their kinds
    ignored = {*ignored_in(first, selection), *like.ignored}
    left_out = {label, *ignored}
    names = [name for name in first.headers if name and name not in left_out]
    if not first.headers[0] and "" not in left_out:
        warn(f"{first.name}: column 1 has no name, so it is left out")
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
        "frame" if isinstance(first, _IN_MEMORY) and left_out == {None} else "table",
        _values(tables, words, Budget(selection.memory)),
        label,
        headerless=len(as_written(first).headers) * first.headerless,
        date_formats=first.date_formats,
        ignored=tuple(sorted(ignored)),
        dialect=selection.dialect,
    )


def label_of(table: Table, selection: Selection) -> str | None:
    """The user's column or, if it is there, the model's or the one named "label"."""
    if selection.label is not None:
        return _resolved(table, [selection.label], "label")[0]
    if selection.like:
        return selection.like.label if selection.like.label in table.headers else None
    return "label" if "label" in table.headers and not isinstance(table, _IN_MEMORY) else None


def label_is_words(tables: Sequence[Table], label: str, selection: Selection) -> bool:
    forced = _resolved(tables[0], selection.categorical, "categorical")
    if label in forced or holds_words(tables, label, False):
        return True
    return any(map(is_padded, _sample(tables, label)))


def label_spellings(tables: Sequence[Table], label: str, selection: Selection) -> list[str]:
    """One for each class, if all are true and false, or all codes such as 01."""
    if selection.like or label in _resolved(tables[0], selection.categorical, "categorical"):
        return []
    texts = sorted(_sample(tables, label), reverse=True)
    if all(text.lower() in TRUTHS for text in texts) or all(map(str.isdecimal, texts)):
        return list({meaning(text): text for text in sorted(texts, key=len)}.values())
    return []


def ignored_in(table: Table, selection: Selection) -> set[str]:
    """A model's column may be named even if the table lacks it."""
    if not (known := excused(selection)):
        return {*_resolved(table, selection.ignore, "ignore")}
    return {*known, *_resolved(table, listed_in(selection) - known, "ignore")}


def holds_words(tables: Sequence[Table], name: str, dates_are_numbers: bool) -> bool:
    textual = takewhile(lambda table: table.textual[table.headers.index(name)], tables)
    texts = _sample(textual, name)
    return bool(texts) and not look_like_numbers(texts, dates_are_numbers)


def _sample(tables: Iterable[Table], name: str) -> set[str]:
    """The first cells that are not empty, as they are written."""
    for table in tables:
        at = table.headers.index(name)
        with closing(table.batches({at: True}, _SAMPLE_ROWS)) as batches:  # type: ignore[type-var]
            for (cells,) in batches:
                if texts := _texts(cells):
                    return texts
    return set()


def _resolved(table: Table, given: ColumnList, flag: str) -> list[str]:
    headers, names = table.headers, []
    numbered = as_written(table).headers
    for text in as_list(given):
        for each in [text] if text in headers else map(str.strip, text.split(",")):
            among = numbered if re.fullmatch(r"-?\d+", each) and each not in headers else headers
            if (at := position(among, each)) is None:
                has = f"no header, so give a number from 1 to {len(numbered)}, or --header"
                raise (NoSuchLabel if flag == "label" else StreamhikError)(
                    f"--{flag}: {table.name} has no column {each!r}; it has"
                    f" {has if table.headerless else listed(headers, 20)}"
                )
            names.append(among[at])
    return names


def _values(
    tables: Sequence[Table], names: list[str], budget: Budget
) -> dict[str, tuple[str, ...]]:
    room = budget.spare - max(table.reader_bytes for table in tables)
    most = min(max(room // NAME_BYTES, _ALWAYS_VALUES), MAX_VALUES)
    limit = (
        "the limit"
        if most == MAX_VALUES
        else f"all that {format_memory(budget.total)} of memory has room for"
    )
    seen, rows = {name: set[str]() for name in names}, 0
    for table in tables if names else ():
        wanted = {table.headers.index(name): True for name in names}
        with progress.stage("categories", table.size) as bar:
            for batch in table.batches(wanted, _BATCH_CELLS // len(names) + 1):
                for values, cells in zip(seen.values(), batch, strict=True):
                    values |= _texts(cells)
                if sum(map(len, seen.values())) > most:
                    raise StreamhikError(
                        f"{table.name} has more than {most:,} distinct words, {limit};"
                        f" most are in {max(seen, key=lambda n: len(seen[n]))!r}, so --ignore that"
                    )
                rows += (count := len(batch[0][0]))
                bar.advance(count, count)
    if unique := [name for name in names if len(seen[name]) > max(rows / 2, _FEW_VALUES)]:
        warn(
            f"{tables[0].name}: most rows have a word of their own in {listed(unique)}, and each"
            " becomes a feature; --ignore leaves a column out"
        )
    return {name: tuple(sorted(values)) for name, values in seen.items()}


def _texts(cells: object) -> set[str]:
    assert isinstance(cells, Words)
    return set(filter(None, cells.cleaned()))
