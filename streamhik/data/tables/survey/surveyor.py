"""What the columns of some tables are: their kinds, categories, dates' formats and labels.

A sample from all over the tables settles most columns. One more read then counts the doubtful ones
in all rows, and checks dates and row numbers. A small table is its own sample.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.data.labels import LabelArrays
from streamhik.data.names.categories import merged
from streamhik.data.names.columns import Columns, DateColumn, Kind, listed
from streamhik.data.names.frequent import LEAST_ROWS, MOST_NAMES, FrequentNames
from streamhik.data.names.novelty import expected_novelty
from streamhik.data.names.selection import Selection
from streamhik.data.tables.cells import Strings, Table
from streamhik.data.tables.dates import DateTally, Formats
from streamhik.data.tables.frame import FrameTable
from streamhik.data.tables.partitions import as_written
from streamhik.data.tables.survey.kinds import (
    ValueCounts,
    is_text,
    kind_of,
    mean_length,
    needs_grams,
)
from streamhik.data.tables.survey.label_column import (
    LabelColumn,
    judged_label,
    needs_all_labels,
    told_label,
)
from streamhik.data.tables.survey.label_sets import LabelSets
from streamhik.data.tables.survey.listing import MOST_LISTED, Listing
from streamhik.data.tables.survey.nesting import TypedCells, list_of, told_lists, written_kind
from streamhik.data.tables.survey.roles import (
    IN_MEMORY,
    features_in,
    ignored_in,
    kept_in,
    label_columns,
    resolved,
    roles_in,
    told_kinds,
)
from streamhik.data.tables.survey.row_numbers import (
    LEAST_COUNTED,
    RowNumbers,
    are_sorted,
    starts_in_order,
)
from streamhik.data.tables.survey.scan import (
    SAMPLE_CELLS,
    SAMPLE_ROWS,
    Scan,
    Tally,
    marked,
    nested_in,
)
from streamhik.data.tables.survey.texts import cut_for, hidden_texts, is_lone_text
from streamhik.runtime.errors import StreamhikError, warn

_FEW_CATEGORIES = 1000  # of a column, in the sample
_FEW_VALUES = 100
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]")


class Survey(NamedTuple):
    """How the tables of a source become rows."""

    columns: Columns
    label: LabelColumn | LabelSets | None  # without which the labels are `y`
    formats: Mapping[str, Formats]  # of each column that is read as dates
    roles: Mapping[str, str]  # the column of each role that has one
    ignored: set[str]
    kept: list[str]


def survey(tables: Sequence[Table], selection: Selection, y: LabelArrays) -> Survey:
    """Finds out how to read the tables. A model's columns keep their kinds."""
    return _Surveyor(tables, selection).survey(y)


class _Surveyor:
    """Holds what the user said of the tables, and what the reads so far have shown."""

    def __init__(self, tables: Sequence[Table], selection: Selection) -> None:
        self._tables, self._selection = tables, selection
        first = tables[0]
        self._like = like = selection.like or Columns((), "table")
        labels = label_columns(first, selection)
        self._label = label = ",".join(labels) if labels else None
        self._roles = roles_in(tables, selection)
        self._ignored = ignored_in(first, selection)
        self._left_out = {*self._ignored, *like.ignored}
        self._left_out |= {name for role, name in self._roles.items() if role != "time"}
        self._names: list[str] = []  # of the features, unless they are the model's
        self._told: dict[str, Kind] = {}
        self._numeric: Collection[str] = ()
        if not selection.keeps_columns:
            self._names = features_in(tables, {label, *self._left_out})
            self._told = told_kinds(first, self._names, like, selection)
            self._numeric = {*resolved(first, selection.asked.numeric, "numeric")}
        self._lists = told_lists(first, self._names, self._told, selection)
        self._nested = {name: like.nested[name] for name in self._names if name in like.nested}
        self._told_label = None if label is None else told_label(tables, label, selection)
        self._textual, self._dated = marked(tables, "textual"), marked(tables, "dated")
        self._categorical = {name for table in tables for name in table.categorical}
        self._cut = cut_for(selection)
        self._counts: dict[str, ValueCounts] = {}
        self._whole: set[str] = set()  # the columns that were counted in all rows, or until full
        self._dates: dict[str, DateTally] = {}
        self._orders: dict[str, RowNumbers] = {}

    def survey(self, y: LabelArrays) -> Survey:
        self._survey_typed()
        self._sample()
        kinds = {name: self._kind(name) for name in self._names}
        doubtful = [name for name, kind in kinds.items() if self._is_doubtful(name, kind)]
        label = self._label if not self._told_label else None
        if label is not None and label not in self._whole and needs_all_labels(self._counts[label]):
            doubtful.append(label)
        self._read(doubtful, {name: kinds[name] for name in kinds if name not in doubtful})
        self._look_further(doubtful)
        revised = {name: self._kind(name) for name in doubtful if name in kinds}
        self._read([], revised)
        kinds |= revised
        columns = self._like
        if not self._selection.keeps_columns:
            kinds |= dict.fromkeys(self._hidden_texts(kinds, y), "text")
            columns = self._columns(kinds | self._row_numbers(kinds, y))
        if self._selection.asked.ngrams and not columns.texts:
            raise StreamhikError(
                f"--ngrams cuts text, but {self._tables[0].name} has no column of text; name one in"
                " --text"
            )
        labels = self._told_label
        if label is not None:
            labels = judged_label(self._tables, label, self._counts[label], self._selection)
        formats = self._formats(columns, self._label if labels and labels.as_words else None)
        kept = kept_in(self._tables, self._selection)
        return Survey(columns, labels, formats, self._roles, self._ignored, kept)

    def _survey_typed(self) -> None:
        """Tells the kinds of the columns whose type says that they hold several values a row."""
        typed = nested_in(self._tables).difference(self._nested)
        names = [name for name in self._names if name in typed]
        if odd := [name for name in names if name in self._told or name in self._numeric]:
            raise StreamhikError(
                f"{self._tables[0].name}: {listed(odd)} holds several values a row, and so cannot"
                " be a number, a category or a text"
            )
        found = {name: TypedCells(name, name in self._lists) for name in names}
        scan = Scan(self._tables, names, self._selection.threads)
        scan.read({name: each.add for name, each in found.items()}, names)
        for name, each in found.items():
            self._told[name] = each.nested.kind if each.nested else "empty"
            self._nested |= {name: each.nested} if each.nested else {}

    def _sample(self) -> None:
        """Counts the values, in a sample, of every column about which something is unknown."""
        spelled = [name for name, kind in self._told.items() if kind in ("categories", "text")]
        spelled += [
            name for name in self._names if name in self._categorical and name not in self._numeric
        ]
        spelled += [name for name in self._lists if name not in self._told]
        spelled += [self._label] if self._label is not None and not self._told_label else []
        names = [name for name in self._names if name not in self._told]
        names = [*dict.fromkeys([*names, *spelled, *self._other_dates()])]
        if re.fullmatch("(%[YymdHMSj])+", self._selection.asked.date_format or ""):
            spelled += [name for name in names if name not in self._dated]
        self._scan = Scan(self._tables, names or self._names, self._selection.threads)
        typed = all(table.typed for table in self._tables)
        self._as_strings = {*spelled, *self._textual, *(() if typed else names)}
        most = max(min(SAMPLE_CELLS // (len(self._textual) + 1), SAMPLE_ROWS), _FEW_VALUES)
        self._counts = {name: ValueCounts(most, skips_numbers=True) for name in names}
        self._counts |= {name: ValueCounts(most) for name in spelled}
        self._whole = {*names} if self._scan.samples_all else set()
        read = self._scan.read if self._whole else self._scan.sample
        read({name: each.add for name, each in self._counts.items()}, self._as_strings)
        self._look_further(self._whole)

    def _look_further(self, names: Iterable[str]) -> None:
        """Adds a sample to the counts that the first rows filled, as later ones may differ."""
        untold = {*self._names}.difference(self._told).intersection(names)
        full = {name: self._counts[name] for name in untold if self._counts[name].is_full}
        for each in full.values():
            each.most = len(each.texts) + each.most
        if self._scan.seekable:
            seen = max((each.rows for each in full.values()), default=0)
            tallies = {name: each.add for name, each in full.items()}
            self._scan.sample(tallies, self._as_strings, seen)

    def _kind(self, name: str) -> Kind:
        if name in self._told:
            return self._told[name]
        counts, numeric = self._counts[name], name in self._numeric
        if name in self._lists:
            self._nested[name] = list_of(counts.texts, self._selection.asked.separator)
            return "list"
        if not (counts.has_numbers or counts.has_texts or numeric or self._selection.partial):
            return "empty"
        if name in self._dated:
            return "date"
        kind = kind_of(counts.texts, counts.decimal, self._selection.asked.date_format)
        if kind == "date" or numeric:
            return "date" if kind == "date" else "number"
        if name not in self._categorical and (
            nested := written_kind(counts.texts, kind == "number", self._selection.asked.separator)
        ):
            self._nested[name] = nested
            return nested.kind
        if kind == "categories" and is_text(counts.texts):
            return "text"
        return "categories" if name in self._categorical else kind

    def _is_doubtful(self, name: str, kind: Kind) -> bool:
        is_sample = name not in self._whole
        is_settled = name in self._told or name in self._nested
        return not is_settled and self._counts[name].is_doubtful(kind, is_sample)

    def _read(self, doubtful: list[str], kinds: Mapping[str, Kind]) -> None:
        """Reads all rows once: to count the `doubtful` columns, and for what these kinds need."""
        self._counts |= {name: ValueCounts(self._counts[name].most) for name in doubtful}
        self._whole.update(doubtful)
        tallies: dict[str, Tally] = {name: self._counts[name].add for name in doubtful}
        as_strings = self._as_strings.intersection(doubtful)
        lists = Listing(self._to_list([name for name in kinds if kinds[name] == "categories"]))
        for name, kind in kinds.items():
            if name in lists:
                tallies[name] = partial(lists.add, name)
                as_strings.add(name)
            elif kind == "date":
                known = self._like.dates[name].formats if name in self._like.dates else ()
                self._dates[name] = DateTally(name, self._selection.asked.date_format, known)
                tallies[name] = self._dates[name].add
                as_strings |= {name} - self._dated
            elif kind == "number" and self._may_number_rows(name):
                self._orders[name] = RowNumbers(name)
                tallies[name] = self._orders[name].add
        self._scan.read(tallies, as_strings)
        self._counts |= (counts := lists.counts())
        self._whole.update(counts)

    def _to_list(self, names: list[str]) -> list[str]:
        """Returns the columns of categories to count in all rows.

        Training saves that read if the table is large and some column has many values, since
        those would be hashed anyway.
        """
        are_few = all(len(self._counts[name].texts) <= _FEW_CATEGORIES for name in names)
        is_cheap = self._scan.rows * len(names) <= SAMPLE_CELLS
        is_cheap |= isinstance(self._tables[0], FrameTable)
        if self._selection.training and not (are_few or is_cheap):
            return []
        return [name for name in names if not self._is_listed(name)]

    def _is_listed(self, name: str) -> bool:
        """Whether the counts have every value of the column."""
        return name in self._whole and not self._counts[name].is_full

    def _hidden_texts(self, kinds: Mapping[str, Kind], y: LabelArrays) -> list[str]:
        """Returns the columns that were taken for categories, and do better as text."""
        names = [name for name in kinds if kinds[name] == "categories"]
        meant = {*self._told, *self._categorical}
        counts = {name: self._counts[name].texts for name in names if name not in meant}
        if len(kinds) == 1 and any(map(is_lone_text, counts.values())):
            return names
        labels = self._told_label.columns if self._told_label else [*filter(None, [self._label])]
        return hidden_texts(counts, self._scan, labels, y, self._cut)

    def _may_number_rows(self, name: str) -> bool:
        is_meant = name in self._told or name in self._numeric or name == self._roles.get("time")
        if is_meant or self._selection.partial or (head := self._counts[name].head) is None:
            return False
        return starts_in_order(head)

    def _row_numbers(self, kinds: Mapping[str, Kind], y: LabelArrays) -> dict[str, Kind]:
        """Finds the columns that only number the rows, and warns of others that may do so."""
        ordered = [
            n for n, each in self._orders.items() if each.in_order and each.rows >= LEAST_COUNTED
        ]
        ids = [name for name in ordered if self._orders[name].is_id]
        if len(ids) == sum(kind != "empty" for kind in kinds.values()):
            ids = []
        if (others := [name for name in ordered if name not in ids]) and are_sorted(
            self._labels(y)
        ):
            warn(
                f"{self._tables[0].name}: the rows are sorted by label, and {listed(others)}"
                " follows their order; an id would give the label away, so name it in --ignore, or"
                " else in --numeric"
            )
        return dict.fromkeys(ids, "row number")

    def _labels(self, y: LabelArrays) -> Iterator[np.ndarray]:
        """Yields batches of the labels, as they are written. Rows with several give none."""
        if y[0] is not None and y[1] is None:
            yield from np.array_split(y[0], len(y[0]) // SAMPLE_CELLS + 1)
        if self._label is None or isinstance(self._told_label, LabelSets):
            return
        for piece in self._scan.pieces({self._label: True}):
            (cells,) = piece.read()
            assert isinstance(cells, Strings)
            yield np.array(cells.cleaned(), object)[cells.codes]

    def _columns(self, kinds: Mapping[str, Kind]) -> Columns:
        first, like, names, counts = self._tables[0], self._like, self._names, self._counts
        values = {name: merged(counts[name].texts) for name in names if kinds[name] == "categories"}
        novelty = {name: expected_novelty(each) for name, each in values.items()}
        unlisted = self._unlisted(values)
        for name in unlisted:
            if len(values[name]) > _FEW_VALUES:
                commonest = values[name].most_common(MOST_LISTED // len(values))
                values[name] = Counter({value: n for value, n in commonest if n >= LEAST_ROWS})
        texts = [name for name in names if kinds[name] == "text"]
        grams = {
            *like.grams,
            *(n for n in texts if n not in like.texts and needs_grams(counts[n].texts)),
        }
        sparse = [name for name, each in self._nested.items() if each.kind != "array"]
        hashed = [name for name in names if name in unlisted or name in texts or name in sparse]
        is_frame = isinstance(first, IN_MEMORY) and self._label is None and not self._left_out
        return Columns(
            tuple(names),
            "frame" if is_frame else "table",
            {name: tuple(sorted(each)) for name, each in values.items()},
            self._label,
            weight=self._roles.get("weight", like.weight),
            headerless=len(as_written(first).headers) * first.headerless,
            ignored=tuple(sorted(self._left_out)),
            dialect=self._selection.dialect,
            dates={
                name: self._dates_of(self._dates[name]) for name in names if name in self._dates
            },
            unused={name: kind for name, kind in kinds.items() if kind in ("empty", "row number")},
            numeric=tuple(name for name in names if name in self._numeric or name in like.numeric),
            texts=tuple(texts),
            grams=tuple(name for name in texts if name in grams and not self._cut.ngrams),
            marks=self._cut.marks and bool(texts),
            ngrams=self._cut.ngrams,
            lengths={name: mean_length(counts[name].texts) for name in texts},
            hashed={name: FrequentNames(MOST_NAMES // len(hashed) + 1) for name in hashed},
            novelty=novelty,
            nested={name: self._nested[name] for name in names if name in self._nested},
            untyped=like.untyped,
            date_formats=like.date_formats,
        )

    def _unlisted(self, values: Mapping[str, Counter[str]]) -> set[str]:
        """Returns the columns that list only their common categories, and hash the rest."""
        rows = {name: self._counts[name].rows for name in values}
        unique = [name for name in values if len(values[name]) > max(rows[name] / 2, _FEW_VALUES)]
        if whole := [name for name in unique if self._is_listed(name)]:
            warn(
                f"{self._tables[0].name}: most rows have a word of their own in {listed(whole)},"
                " and each becomes a feature; --text cuts a column into words"
                + ", and --ignore leaves out an id"
                * (len(whole) < len(self._names))
            )
        unlisted = {
            name for name in values if name in self._like.hashed or not self._is_listed(name)
        }
        return unlisted.union(unique if self._selection.training else ())

    def _dates_of(self, tally: DateTally) -> DateColumn:
        dates = tally.dates(self._tables[0].name)
        # Any part of the dates may vary in rows that follow.
        return dates._replace(constant={}) if self._selection.partial else dates

    def _other_dates(self) -> list[str]:
        """Returns the columns that may be dates of an unknown format, beside new features."""
        like, given = self._like, self._selection.asked.date_format
        names = [self._roles.get("time")]
        names += [] if self._told_label and self._told_label.as_words else [self._label]
        if self._selection.keeps_columns:  # they may be spelled in a way that training never saw
            names = [name for name in names if name not in like.dates]
            names += [name for name, dates in like.dates.items() if given or not dates.formats]
        if like.untyped:
            names += [name for name, kind in like.kinds.items() if kind == "number"]
        present = set.intersection(*({*table.headers} for table in self._tables))
        present &= present if given else self._textual
        return [name for name in names if name in present]

    def _formats(self, columns: Columns, but: str | None) -> dict[str, Formats]:
        """Returns the formats of the features' dates, and of a label or a time that is a date."""
        given = self._selection.asked.date_format
        formats = {name: dates.formats for name, dates in columns.dates.items()}
        tallies = {}
        for name in self._other_dates():
            counts = self._counts[name]
            if name == but or name in self._dates:
                continue
            if name in formats or kind_of(counts.texts, counts.decimal, given) == "date":
                known = formats.setdefault(name, columns.date_formats)
                if given or (not known and any(map(_YEAR_LAST.match, counts.texts))):
                    tallies[name] = DateTally(name, given, known)
        self._scan.read(
            {name: tally.add for name, tally in tallies.items()}, {*tallies} - self._dated
        )
        formats |= {name: self._dates_of(tally).formats for name, tally in tallies.items()}
        if given and (given,) not in formats.values():
            raise StreamhikError(
                f"--date-format {given!r} fits no column of {self._tables[0].name}"
            )
        return formats
