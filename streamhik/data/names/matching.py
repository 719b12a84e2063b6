"""Gives a source the ids that a model, or another source, has for the same names."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block, Source
from streamhik.data.chain import Mapped
from streamhik.data.indexed import ids_rise
from streamhik.data.names.categories import CategoryIndex
from streamhik.data.names.columns import Columns, DateColumn, Key, listed
from streamhik.data.names.frequent import LEAST_ROWS
from streamhik.data.names.novelty import report_new_values
from streamhik.data.words.ids import column_of, hash_of, is_hashed
from streamhik.data.words.strings import strings
from streamhik.runtime.errors import StreamhikError, warn

_SAMPLE_NNZ = 1 << 18


def with_ids_of(source: Source, wanted: Columns | None, ignored: Collection[str] = ()) -> Source:
    """Give the source a model's ids. Where either has no names, ids are taken as they are."""
    found = source.schema.columns
    if wanted is None or found is None:
        named = found or wanted
        is_vector = named and named.is_only("vector")
        if wanted and wanted.sparse and not is_vector:
            raise StreamhikError(f"{source.name} has no names to match the model's lists with")
        if found and (found.values or found.texts or found.sparse) and not is_vector:
            raise StreamhikError(
                f"{source.name} has columns of words, but the model has no names to match them with"
            )
        if wanted and source.paths:
            warn(f"{source.name} has no feature names, so its ids are taken for the model's")
        if named and is_vector:
            size, width = named.nested[named.sparse[0]].size, source.schema.width
            if wanted and not source.paths and width not in (None, size):
                raise StreamhikError(
                    f"{source.name} has {width} features, but the model's vectors have {size}"
                )
            return _as_places(source, named.first_place(named.sparse[0]), wanted)
        return source
    if not ignored and _alike(found, wanted):
        return source
    require_overlap(found.names, wanted, source.name, ignored, found.origin)
    renumbered = _renumbered(source, wanted, ignored)
    if found is not wanted:  # a table that is read as the model's reports its own
        _report_new_values(source, wanted, ignored)
    return renumbered


def _as_places(source: Source, first: int, wanted: Columns | None) -> Source:
    """Take a vector's places for ids without names, or those ids for the places of `wanted`."""
    schema = source.schema._replace(columns=wanted, width=wanted.width if wanted else None)
    return Mapped(source, partial(_shifted, first if wanted else -first), schema)


def _shifted(by: int, block: Block) -> Block:
    return block._replace(indices=block.indices.astype(np.int64) + by)


def _alike(one: Columns, other: Columns) -> bool:
    if one.hashed or other.hashed:  # their ids go by the columns' places, and their names differ
        return one is other
    return (one.keys, one.dates, one.unused) == (other.keys, other.dates, other.unused)


def _report_new_values(source: Source, wanted: Columns, ignored: Collection[str]) -> None:
    """Warn if the first rows of a store have many categories that the model lacks."""
    found = source.schema.columns
    assert found
    names = found.values.keys() & wanted.novelty.keys() - {*ignored, *wanted.hashed, *found.hashed}
    if not names or not (reader := next(source.readers(_SAMPLE_NNZ), None)):
        return
    sample = {name: Counter[str]() for name in sorted(names)}
    ids = reader.read().indices
    for number, rows in zip(*np.unique(ids[ids < found.width], return_counts=True), strict=True):
        name, value = found.keys[number]
        if value and name in names:
            sample[name][value] = int(rows)
    report_new_values(source.name, sample, wanted)


def weighted_by(source: Source, column: str) -> Source:
    """Take a model's column of weights from a store that has it as a feature, or else warn."""
    columns = source.schema.columns
    if columns and columns.kinds.get(column) == "number":
        weighted = partial(_weighted, source.name, column, columns.numbers[column, None])
        return Mapped(source, weighted, source.schema._replace(weighted=True))
    warn(f"{source.name} lacks the weights of column {column!r}, so each row counts once")
    return source


def _weighted(source: str, column: str, feature: int, block: Block) -> Block:
    entries = np.flatnonzero(block.indices == feature)
    weights = np.zeros(block.rows, np.float32)
    weights[block.indptr.searchsorted(entries, "right") - 1] = block.data[entries]
    if block.unlabelled is not None:
        weights[block.unlabelled] = 0
    if not (weights >= 0).all():
        raise StreamhikError(
            f"{source}: each row needs a weight in column {column!r}: a number, 0 or more"
        )
    return block._replace(weights=weights)


def require_overlap(
    names: Collection[str],
    wanted: Columns,
    name: str,
    ignored: Collection[str] = (),
    origin: str = "table",
) -> None:
    """Refuse a table that lacks a model's column. Genes may be lacking, since panels differ."""
    present = {*names, *ignored, *wanted.unused}
    count = len(wanted.names)
    missing = [each for each in wanted.names if each not in present]
    said = f"{name} lacks {len(missing):,} of the model's {count:,} features ({listed(missing)})"
    if 2 * len(missing) > count:
        raise StreamhikError(f"{said}, so too few names match; it has {listed(names)}")
    if missing and "anndata" not in (origin, wanted.origin):
        known = {*wanted.names, *wanted.ignored, wanted.label, ""}
        others = [each for each in names if each not in known]
        raise StreamhikError(
            said
            + f", and has {listed(others)}, which the model does not" * bool(others)
            + "; to do without a column, name it in --ignore, or add it with empty cells"
        )
    if missing:
        warn(f"{said}, which then add nothing")


def united(sources: Sequence[Source]) -> list[Source]:
    """Give the sources the same ids, for all the names that any of them has."""
    named = [columns for source in sources if (columns := source.schema.columns)]
    if 0 < len(named) < len(sources):
        bare = next(source for source in sources if not source.schema.columns)
        raise StreamhikError(f"{bare.name} has no feature names, unlike the other inputs")
    if all(_alike(columns, named[0]) for columns in named):
        return list(sources)
    whole = _union(named)
    for source, columns in zip(sources, named, strict=True):
        if lacking := len(whole.names) - len(set(columns.names)):
            warn(f"{source.name} lacks {lacking:,} of the inputs' {len(whole.names):,} features")
    return [_renumbered(source, whole) for source in sources]


def grown(source: Source, known: Columns, ignored: Collection[str]) -> Source:
    """Give the source a model's ids, and new ids for the features that the model lacks.

    What the model left out stays out, though a store may have it as a feature.
    """
    found = source.schema.columns
    assert found
    same_roles = (found.ignored, found.weight) == (known.ignored, known.weight)
    if not ignored and same_roles and _alike(found, known):
        return source
    require_overlap(found.names, known, source.name, ignored, found.origin)
    left_out = {*known.ignored, known.label}.difference(known.names)
    names = tuple(name for name in found.names if name not in left_out)
    whole = _union([known, replace(found, names=names)])
    # A column that was empty has one id. If it now has categories, that goes to the value "".
    filled = known.unused.keys() & whole.values.keys()
    values = whole.values | {name: ("", *whole.values[name]) for name in filled}
    # What the model does not list has a hashed id, which it may know already.
    for name in known.hashed.keys() & known.values.keys():
        values[name] = known.values[name]
    whole = replace(whole, values=values, added=())
    ignored_now = tuple(sorted({*known.ignored, *found.ignored}.difference(whole.names)))
    whole = replace(whole, weight=found.weight or known.weight, ignored=ignored_now)
    for name in known.hashed.keys() & known.values.keys() & found.values.keys():
        ids = whole.categories[name].find(strings(found.values[name])).tolist()
        pairs = zip(ids, found.values[name], strict=True)
        whole.hashed[name].update(
            (hash_of(n), text, LEAST_ROWS) for n, text in pairs if is_hashed(n)
        )

    firsts = dict.fromkeys(filled, "") | dict.fromkeys(known.unused.keys() & whole.arrays, "0")

    def renamed(keys: Sequence[Key]) -> list[Key]:
        return [(name, firsts.get(name, value)) for name, value in keys]

    old = set(renamed(known.keys))
    added = (*renamed(known.added), *(key for key in whole.keys if key not in old))
    return _renumbered(source, replace(whole, added=added), ignored)


def _union(named: Sequence[Columns]) -> Columns:
    """Join several sources' columns. Each has the kind of the first where it is not empty."""
    names = tuple(dict.fromkeys(name for columns in named for name in columns.names))
    whole = replace(named[0], names=names, values={}, dates={}, unused={}, novelty={})
    whole = replace(whole, lengths={}, hashed={}, nested={})
    grams = []
    for name in names:
        having = [each for each in named if each.kinds.get(name, "empty") != "empty"]
        kind = having[0].kinds[name] if having else "empty"
        having = [each for each in having if each.kinds[name] == kind]
        if frequent := [each.hashed[name] for each in having if name in each.hashed]:
            whole.hashed[name] = frequent[-1]  # which a table that is yet to be read fills in
            for earlier in frequent[:-1]:
                frequent[-1].update(earlier.commonest())
        if kind == "text":
            whole.lengths[name] = having[0].lengths[name]
            grams += [name] * (name in having[0].grams)
        elif kind == "categories":
            whole.values[name] = _all_values([each.values[name] for each in having])
            if shares := [each.novelty[name] for each in having if name in each.novelty]:
                whole.novelty[name] = min(shares)
        elif kind == "date":
            whole.dates[name] = _all_dates([each.dates[name] for each in having])
        elif having and name in having[0].nested:
            whole.nested[name] = having[0].nested[name]
        elif kind != "number":
            whole.unused[name] = kind
    numeric = tuple(sorted({name for each in named for name in each.numeric}))
    with_text = next((each for each in named if each.texts), whole)
    whole = replace(whole, marks=with_text.marks, ngrams=with_text.ngrams)
    return replace(whole, numeric=numeric, texts=tuple(whole.lengths), grams=tuple(grams))


def _all_values(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    values = list(lists[0])
    for more in lists[1:]:
        ids = CategoryIndex(dict.fromkeys(values, 0), 1).find(strings(more))
        values += compress(more, is_hashed(ids))
    return tuple(sorted(values))


def _all_dates(dates: Sequence[DateColumn]) -> DateColumn:
    formats = next((each.formats for each in dates if each.formats), ())
    common = set.intersection(*({*each.constant.items()} for each in dates))
    return DateColumn(formats, dict(sorted(common)))


def require_distinct(names: Sequence[str], needed: Collection[str], name: str) -> None:
    if twice := [each for each, n in Counter(names).items() if n > 1 and each in needed]:
        raise StreamhikError(
            f"{name} has several features named {listed(twice)}, so they cannot be matched by name;"
            " make the names unique"
        )


class Filler(NamedTuple):
    """A feature that a source leaves out, because it is the same in all its rows."""

    id: int
    value: float
    date: int = -1  # the id of the date that it is a part of, and is missing with


def _fillers(found: Columns, wanted: Columns, ignored: Collection[str]) -> list[Filler]:
    if wanted.untyped or not (found.is_table and wanted.is_table):
        return []
    fillers = []
    for (name, part), number in wanted.numbers.items():
        if name in wanted.unused:
            continue
        if name in ignored or found.kinds.get(name, "empty") == "empty":
            fillers.append(Filler(number, np.nan))
        elif name in found.dates and part in (constant := found.dates[name].constant):
            fillers.append(Filler(number, constant[str(part)], wanted.numbers[name, None]))
    return fillers


def _require_same_kind(name: str, found: Columns, wanted: Columns, source: str) -> None:
    kind = found.kinds[name]
    expected = wanted.kinds[name]
    if kind == expected == "text" and (found.marks, found.ngrams) != (wanted.marks, wanted.ngrams):
        raise StreamhikError(
            f"the texts of {name!r} are cut into {found.cut(name)} in {source}, and into"
            f" {wanted.cut(name)} in the training data; give the table itself"
        )
    if kind == expected == "text" and name in found.grams and name not in wanted.grams:
        return  # the runs of characters are new to the model, and add nothing
    if kind == expected == "text" and name in wanted.grams and name not in found.grams:
        raise StreamhikError(
            f"the texts of {name!r} are too long in {source} to be cut as those of the training"
            " data were; give the table itself"
        )
    if kind == expected and name in found.nested:
        size, known = found.nested[name].size, wanted.nested[name].size
        if size != known:
            raise StreamhikError(
                f"column {name!r} has the size {size:,} in {source}, and {known:,} in the training"
                " data"
            )
    if kind in (expected, "empty") or (wanted.untyped and (kind, expected) == ("date", "number")):
        return
    flags = {"categories": "categorical", "text": "text", "number": "numeric", "list": "list"}
    raise StreamhikError(
        f"column {name!r} is of the kind {kind!r} in {source}, and {expected!r} in the training"
        " data; convert it again"
        + f", with the column in --{flags.get(expected)}"
        * (expected in flags)
    )


def _renumbered(source: Source, wanted: Columns, ignored: Collection[str] = ()) -> Source:
    """Give the source the ids of `wanted`, and drop the features that `wanted` lacks."""
    found = source.schema.columns
    assert found
    shared = set(found.names) & set(wanted.names)
    require_distinct(found.names, shared, source.name)
    require_distinct(wanted.names, shared, "the training data")
    used = shared - {*ignored, *wanted.unused}
    for name in sorted(used):
        _require_same_kind(name, found, wanted, source.name)
    ids = np.array([wanted.numbers.get(key, -1) if key[0] in used else -1 for key in found.keys])
    for name in used & wanted.values.keys() & found.values.keys():
        own = found.listed[name]
        ids[[*own.values()]] = wanted.usable(name, wanted.categories[name].find(strings([*own])))
    ids = ids.astype(np.int64 if found.hashed or wanted.hashed else np.int32)
    renumber = _Renumbering(found, wanted, used, ids, _fillers(found, wanted, ignored))
    return Mapped(source, renumber, source.schema._replace(width=wanted.width, columns=wanted))


@dataclass(frozen=True)
class _Renumbering:
    """Takes a block from the ids of `found` to those of `wanted`."""

    found: Columns
    wanted: Columns
    used: Collection[str]  # the columns that are kept
    ids: np.ndarray  # the new one for each that is not hashed, or -1 to leave it out
    fillers: Sequence[Filler]

    def __call__(self, block: Block) -> Block:
        ids = self._new_ids(block.indices)
        kept = ids >= 0
        indptr = np.append(0, np.cumsum(kept))[block.indptr]
        block = block._replace(indptr=indptr, indices=ids[kept], data=block.data[kept])
        if self.fillers:
            block = self._filled(block)
        if ids_rise(block.indptr, block.indices):
            return block
        return block.sorted()

    def _new_ids(self, old: np.ndarray) -> np.ndarray:
        found, wanted = self.found, self.wanted
        if not found.hashed:
            return self.ids[old]
        numbers = column_of(old.astype(np.int64))
        ids = np.full(len(old), -1)
        ids[numbers == 0] = self.ids[old[numbers == 0]]
        for name in filter(self.used.__contains__, found.hashed):
            own = numbers == found.number(name)
            hashes = hash_of(old[own])
            if name in wanted.texts or name in wanted.nested:
                ids[own] = hashes | wanted.first_hashed(name)
            else:
                ids[own] = wanted.usable(name, wanted.categories[name].of_hashes(hashes))
        return ids

    def _filled(self, block: Block) -> Block:
        ids, constants, dates = map(np.array, zip(*self.fillers, strict=True))
        values = np.tile(constants.astype(block.data.dtype), (block.rows, 1))
        gaps = np.isnan(block.data)
        rows = _rows_of(block)[gaps]
        for at in np.flatnonzero(dates >= 0):
            values[rows[block.indices[gaps] == dates[at]], at] = np.nan
        rows = np.repeat(np.arange(block.rows), len(ids))
        filled = block.with_entries(rows, np.tile(ids, block.rows), values.ravel())
        return filled._replace(indices=filled.indices.astype(block.indices.dtype))


def _rows_of(block: Block) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(block.rows), np.diff(block.indptr))
