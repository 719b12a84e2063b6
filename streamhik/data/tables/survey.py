"""Which columns of some tables are features, of what kind, and with which values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from streamhik.data.labels import LabelArrays
from streamhik.data.names.categories import merged
from streamhik.data.names.columns import Columns, Dates, Kind, listed
from streamhik.data.names.frequent import LEAST_ROWS, MOST_NAMES, FrequentNames
from streamhik.data.names.matching import excused, listed_in
from streamhik.data.names.novelty import expected_novelty
from streamhik.data.names.selection import (
    ROLES,
    ColumnList,
    NoSuchLabel,
    Selection,
    as_list,
    position,
)
from streamhik.data.tables.cells import BadCell, Strings, Table, placed
from streamhik.data.tables.dates import DateTally, Formats
from streamhik.data.tables.frame import FrameTable
from streamhik.data.tables.kinds import (
    ColumnSample,
    batches_by_name,
    is_text,
    kind_of,
    mean_length,
    needs_grams,
    samples_of,
)
from streamhik.data.tables.parquet import ArrowTable
from streamhik.data.tables.partitions import as_written, rows_in
from streamhik.data.tables.row_numbers import LEAST_COUNTED, RowNumbers, are_sorted
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn

_MOST_LISTED = 1 << 16  # values, of all columns
_HEAD_CELLS = 1 << 18
_HEAD_ROWS = 1 << 12  # at a time
_BATCH_CELLS = 1 << 18
_IN_MEMORY = FrameTable | ArrowTable
_FEW_VALUES = 100
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]")


class _Counted:
    """The values of columns of categories: in the first rows, or in all while they are few."""

    def __init__(self, tables: Sequence[Table], names: list[str], selection: Selection) -> None:
        self.counts = {name: Counter[str]() for name in names}
        self.rows = 0  # of the first
        self.unfinished: list[str] = []  # the columns that have only their first rows' values
        self.is_whole = True
        head = max(_HEAD_CELLS // max(len(names), 1), _FEW_VALUES)
        reads_on = not selection.training or isinstance(tables[0], FrameTable)
        later: dict[str, Counter[str]] = {name: Counter() for name in names}
        step = min(head, _HEAD_ROWS)
        for _, batch in batches_by_name(tables, dict.fromkeys(names, True), step):
            in_head = self.rows < head
            self.is_whole &= in_head
            if not (in_head or (reads_on and later)):
                self.unfinished = names
                return
            self.rows += rows_in(batch) * in_head
            for name, cells in zip(names, batch, strict=True):
                assert isinstance(cells, Strings)
                if name in later:
                    (self.counts if in_head else later)[name].update(cells.counts())
            while sum(map(len, later.values())) > _MOST_LISTED:
                self.unfinished.append(largest := max(later, key=lambda name: len(later[name])))
                del later[largest]
        for name, counts in later.items():
            self.counts[name].update(counts)


_Tally = DateTally | RowNumbers


def survey(tables: Sequence[Table], selection: Selection, y: LabelArrays) -> Columns:
    """The first rows give the kinds and the categories. Dates and row numbers need all rows."""
    first = tables[0]
    label = label_of(first, selection)
    like = selection.like or Columns((), "table")  # a model's columns keep their kinds
    roles = roles_in(tables, selection)
    ignored = {*ignored_in(first, selection), *like.ignored}
    ignored |= {name for role, name in roles.items() if role != "time"}
    names = _features(tables, {label, *ignored})
    numeric = resolved(first, selection.numeric, "numeric")
    categorical = resolved(first, selection.categorical, "categorical")
    text = resolved(first, selection.text, "text")
    flags = {"numeric": numeric, "categorical": categorical, "text": text}
    for one, other in combinations(flags, 2):
        if both := sorted({*flags[one]} & {*flags[other]}):
            raise StreamhikError(f"{listed(both)} is named in both --{one} and --{other}")
    if odd := [name for name in text if name not in names]:
        raise StreamhikError(f"--text: {listed(odd)} is the label, or is ignored")
    if odd := [name for name in text if like.kinds.get(name, "text") not in ("text", "empty")]:
        raise StreamhikError(f"--text: the model does not have {listed(odd)} as text")
    if odd := [name for name in numeric if name in like.values]:
        raise StreamhikError(f"--numeric: the model has {listed(odd)} as categories")
    told = {name: kind for name, kind in like.kinds.items() if kind != "empty"}
    told |= dict.fromkeys(categorical, "categories")
    told |= dict.fromkeys(text, "text")
    samples = _samples(tables, [name for name in names if name not in told], selection)
    dated = marked(tables, "dated")
    kinds = {
        name: told.get(name) or _suggested(samples[name], name in dated, name in numeric, selection)
        for name in names
    }
    for name in {name for table in tables for name in table.categorical}.difference(numeric):
        if name in samples and kinds[name] in ("number", "categories"):
            kinds[name] = "categories"
            del samples[name]  # so that its values are not judged again
    tallies = _tallies(kinds, like, selection)
    if not selection.partial:
        meant = {*numeric, roles.get("time")}
        free = (name for name in samples if kinds[name] == "number" and name not in meant)
        tallies |= {name: RowNumbers(name) for name in free if _starts_in_order(samples[name])}
    rows = _read(tables, tallies)
    counted = _Counted(tables, [name for name in names if kinds[name] == "categories"], selection)

    # Among more of its values, a column's words may turn out to be strays.
    counts = counted.counts
    for name in [name for name in counts if name in samples]:
        kinds[name] = kind_of(counts[name], samples[name].decimal, selection.date_format)
    revised = {name: kinds[name] for name in counts if kinds[name] != "categories"}
    _read(tables, late := _tallies(revised, like, selection))
    tallies |= late

    ordered = {n: t for n, t in tallies.items() if isinstance(t, RowNumbers) and t.in_order}
    counters = [name for name, tally in ordered.items() if tally.holds]
    if rows >= LEAST_COUNTED and sum(kind != "empty" for kind in kinds.values()) > len(counters):
        kinds |= dict.fromkeys(counters, "row number")
    suspects = [name for name in ordered if kinds[name] == "number" and rows >= LEAST_COUNTED]
    if suspects and are_sorted(_labels(tables, label, y)):
        warn(
            f"{first.name}: the rows are sorted by label, and {listed(suspects)} follows their"
            " order; an id would give the label away, so name it in --ignore, or else in --numeric"
        )
    values = {name: merged(each) for name, each in counts.items() if name not in revised}
    unique = [name for name in values if len(values[name]) > max(counted.rows / 2, _FEW_VALUES)]
    if unique and counted.is_whole:
        warn(
            f"{first.name}: most rows have a word of their own in {listed(unique)}, and each"
            " becomes a feature; --ignore leaves a column out"
        )
    novelty = {name: expected_novelty(each) for name, each in values.items()}
    unlisted = {*counted.unfinished, *like.hashed, *(unique if selection.training else ())}
    for name in unlisted.intersection(values):
        if len(values[name]) > _FEW_VALUES:
            commonest = values[name].most_common(_MOST_LISTED // len(values))
            values[name] = Counter({value: n for value, n in commonest if n >= LEAST_ROWS})
    texts = [name for name in names if kinds[name] == "text"]
    samples |= samples_of(tables, {name: True for name in texts if name not in samples})
    grams = [name for name in texts if name not in like.texts and needs_grams(samples[name].texts)]
    hashed = [name for name in names if name in texts or (name in unlisted and name in values)]
    return Columns(
        tuple(names),
        "frame" if isinstance(first, _IN_MEMORY) and label is None and not ignored else "table",
        {name: tuple(sorted(each)) for name, each in values.items()},
        label,
        weight=roles.get("weight", like.weight),
        headerless=len(as_written(first).headers) * first.headerless,
        ignored=tuple(sorted(ignored)),
        dialect=selection.dialect,
        dates=_dates(tallies, first.name, selection),
        unused={name: kind for name, kind in kinds.items() if kind in ("empty", "row number")},
        numeric=tuple(name for name in names if name in numeric or name in like.numeric),
        texts=tuple(texts),
        grams=tuple(name for name in texts if name in grams or name in like.grams),
        lengths={name: mean_length(samples[name].texts) for name in texts},
        hashed={name: FrequentNames(MOST_NAMES // len(hashed) + 1) for name in hashed},
        novelty=novelty,
        untyped=like.untyped,
        date_formats=like.date_formats,
    )


def date_formats(
    tables: Sequence[Table], columns: Columns, others: Iterable[str | None], selection: Selection
) -> dict[str, Formats]:
    """For each column that is read as dates. `others` are no features, but are read as numbers."""
    given = selection.date_format
    formats = {name: dates.formats for name, dates in columns.dates.items()}
    unsure = [name for name in others if name is not None and name not in formats]
    if selection.keeps_columns:  # its dates may be spelled in a way that training never saw
        unsure += [name for name in formats if given or not formats[name]]
    if columns.untyped:
        unsure += [name for name, kind in columns.kinds.items() if kind == "number"]
    present = set.intersection(*({*table.headers} for table in tables))
    tallies: dict[str, _Tally] = {}
    if unsure and not given:
        present &= marked(tables, "textual")
    for name, sample in _samples(tables, [n for n in unsure if n in present], selection).items():
        if name in formats or kind_of(sample.texts, sample.decimal, given) == "date":
            known = formats.setdefault(name, columns.date_formats)
            if given or (not known and any(map(_YEAR_LAST.match, sample.texts))):
                tallies[name] = DateTally(name, given, known)
    _read(tables, tallies)
    formats |= {n: each.formats for n, each in _dates(tallies, tables[0].name, selection).items()}
    if given and (given,) not in formats.values():
        raise StreamhikError(f"--date-format {given!r} fits no column of {tables[0].name}")
    return formats


def label_of(table: Table, selection: Selection) -> str | None:
    """The user's column or, if it is there, the model's or the one named "label"."""
    if selection.label is not None:
        return _one_column(table, selection.label, "label")
    if selection.like:
        return selection.like.label if selection.like.label in table.headers else None
    return "label" if "label" in table.headers and not isinstance(table, _IN_MEMORY) else None


def roles_in(tables: Sequence[Table], selection: Selection) -> dict[str, str]:
    """The column for each role that has one. Only that of the time may be a feature too."""
    like = selection.like
    label = label_of(tables[0], selection)
    roles: dict[str, str] = {}
    for role in ROLES:
        if (given := getattr(selection, role)) is None:
            continue
        name = _one_column(tables[0], given, role)
        if name == label:
            raise StreamhikError(f"--{role}: {name!r} is the label")
        if name in roles.values():
            raise StreamhikError(f"--{role}: {name!r} is the column of --weight too")
        if like and name in like.names and role != "time":
            raise StreamhikError(f"--{role}: {name!r} is a feature of the model")
        if bare := [table.name for table in tables if name not in table.headers]:
            raise StreamhikError(f"--{role}: {bare[0]} has no column {name!r}")
        roles[role] = name
    labelled = label is not None or selection.growing
    remembered = like.weight if like and selection.needs_weights(labelled) else None
    if remembered and all(remembered in table.headers for table in tables):
        roles.setdefault("weight", remembered)
    return roles


def ignored_in(table: Table, selection: Selection) -> set[str]:
    """A model's column may be named even if the table lacks it."""
    if not (known := excused(selection)):
        return {*resolved(table, selection.ignore, "ignore")}
    return {*known, *resolved(table, listed_in(selection) - known, "ignore")}


def _features(tables: Sequence[Table], left_out: Collection[str | None]) -> list[str]:
    first = tables[0]
    names = [name for name in first.headers if name and name not in left_out]
    if not first.headers[0] and "" not in left_out:
        warn(f"{first.name}: column 1 has no name, so it is left out")
    if not names:
        raise StreamhikError(f"{first.name} has no column of features: {listed(first.headers)}")
    for table in tables:
        if odd := sorted(set(table.headers).difference(left_out, {""}) ^ set(names)):
            raise StreamhikError(f"only one of {first.name} and {table.name} has {listed(odd)}")
    return names


def marked(tables: Iterable[Table], marks: str) -> set[str]:
    """The columns that are `textual`, or `dated`, in any of the tables."""
    pairs = (pair for t in tables for pair in zip(t.headers, getattr(t, marks), strict=True))
    return {name for name, mark in pairs if mark}


def _samples(
    tables: Sequence[Table], names: list[str], selection: Selection
) -> dict[str, ColumnSample]:
    textual = marked(tables, "textual")
    of_digits = bool(re.fullmatch("(%[YymdHMSj])+", selection.date_format or ""))
    return samples_of(tables, {name: of_digits or name in textual for name in names})


def _suggested(sample: ColumnSample, dated: bool, numeric: bool, selection: Selection) -> Kind:
    if not (sample.filled or numeric or selection.partial):
        return "empty"
    kind = "date" if dated else kind_of(sample.texts, sample.decimal, selection.date_format)
    if kind != "categories":
        return kind
    return "number" if numeric else "text" if is_text(sample.texts) else kind


def _starts_in_order(sample: ColumnSample) -> bool:
    if sample.head is None:
        return False
    tally = RowNumbers("")
    try:
        tally.add(sample.head)
    except BadCell:
        return False
    return tally.in_order


def _labels(tables: Sequence[Table], label: str | None, y: LabelArrays) -> Iterator[np.ndarray]:
    """Batches of them, as they are written. Rows with several give none."""
    if y[0] is not None and y[1] is None:
        yield from np.array_split(y[0], len(y[0]) // _BATCH_CELLS + 1)
    if label is not None and all(label in table.headers for table in tables):
        for _, (cells,) in batches_by_name(tables, {label: True}, _BATCH_CELLS):
            assert isinstance(cells, Strings)
            yield np.array(cells.cleaned(), object)[cells.codes]


def _tallies(kinds: Mapping[str, Kind], like: Columns, selection: Selection) -> dict[str, _Tally]:
    tallies: dict[str, _Tally] = {}
    for name, kind in kinds.items():
        if kind == "date":
            known = like.dates[name].formats if name in like.dates else ()
            tallies[name] = DateTally(name, selection.date_format, known)
    return tallies


def _dates(tallies: Mapping[str, _Tally], source: str, selection: Selection) -> dict[str, Dates]:
    dates = {n: each.dates(source) for n, each in tallies.items() if isinstance(each, DateTally)}
    if selection.partial:  # any part may vary in the other rows
        return {name: each._replace(constant={}) for name, each in dates.items()}
    return dates


def resolved(table: Table, given: ColumnList, flag: str) -> list[str]:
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


def _one_column(table: Table, given: ColumnList, flag: str) -> str:
    names = resolved(table, given, flag)
    if len(names) != 1:
        raise StreamhikError(f"--{flag} names one column, not {listed(names) or 'none'}")
    return names[0]


def _read(tables: Sequence[Table], tallies: Mapping[str, _Tally]) -> int:
    """Show each tally its whole column, and count the rows."""
    if not tallies:
        return 0
    rows = 0
    for table in tables:
        dated = marked([table], "dated")
        as_words = {
            name: isinstance(tally, DateTally) and name not in dated
            for name, tally in tallies.items()
        }
        batches = batches_by_name([table], as_words, _BATCH_CELLS // len(tallies) + 1)
        with progress.stage("columns", table.size) as bar:
            for start, batch in batches:
                with placed(lambda row: f"{table.name}, {table.place(start + row)}"):  # noqa: B023
                    for tally, cells in zip(tallies.values(), batch, strict=True):
                        tally.add(cells)
                rows += (count := rows_in(batch))
                bar.advance(count, count)
    return rows
