"""Gives a source the ids that a model, or another source, has for the same names."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Reader, Source
from streamhik.data.indexed import ids_rise
from streamhik.data.names.columns import Columns, listed
from streamhik.data.names.selection import Selection, as_list
from streamhik.runtime.errors import StreamhikError, warn


def matched(source: Source, wanted: Columns | None, ignored: Collection[str] = ()) -> Source:
    """The source with a model's ids. Where either has no names, ids are taken as they are."""
    found = source.schema.columns
    if wanted is None or found is None:
        if found and found.values:
            raise StreamhikError(
                f"{source.name} has columns of words, but the model has no names to match them with"
            )
        if wanted and source.paths:
            warn(f"{source.name} has no feature names, so its ids are taken for the model's")
        return source
    if not ignored and found.keys == wanted.keys:
        return source
    require_overlap(found.names, wanted, source.name, ignored, found.origin)
    return Renumbered.of(source, wanted, ignored)


def listed_in(selection: Selection) -> set[str]:
    """Each entry of --ignore. Commas part them, except in the name of a model's column."""
    names = selection.like.names if selection.like else ()
    entries = set()
    for text in as_list(selection.ignore):
        entries |= {text} if text in names else {*map(str.strip, text.split(","))}
    return entries


def excused(selection: Selection) -> set[str]:
    """The model's columns that the user does without."""
    return listed_in(selection).intersection(selection.like.names if selection.like else ())


def require_overlap(
    names: Collection[str],
    wanted: Columns,
    name: str,
    ignored: Collection[str] = (),
    origin: str = "table",
) -> None:
    """Any one of a table's columns may decide the answer. Panels of genes always differ."""
    present = {*names, *ignored}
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
    """The sources with the same ids, for all the names that any of them has."""
    named = [columns for source in sources if (columns := source.schema.columns)]
    if 0 < len(named) < len(sources):
        bare = next(source for source in sources if not source.schema.columns)
        raise StreamhikError(f"{bare.name} has no feature names, unlike the other inputs")
    if all(columns.keys == named[0].keys for columns in named):
        return list(sources)
    whole = _union(named)
    for source, columns in zip(sources, named, strict=True):
        if lacking := len(whole.names) - len(set(columns.names)):
            warn(f"{source.name} lacks {lacking:,} of the inputs' {len(whole.names):,} features")
    return [Renumbered.of(source, whole) for source in sources]


def grown(source: Source, known: Columns, ignored: Collection[str]) -> Source:
    """The source with ids for a model's features and for its own."""
    found = source.schema.columns
    assert found
    if not ignored and found.keys == known.keys:
        return source
    require_overlap(found.names, known, source.name, ignored, found.origin)
    old = set(known.keys)
    added = (*known.added, *(key for key in found.keys if key not in old))
    return Renumbered.of(source, replace(_union([known, found]), added=added), ignored)


def _union(named: Sequence[Columns]) -> Columns:
    names = tuple(dict.fromkeys(name for columns in named for name in columns.names))
    values = {
        name: tuple(sorted({value for each in named for value in each.values.get(name, ())}))
        for name in names
        if any(name in columns.values for columns in named)
    }
    return replace(named[0], names=names, values=values)


def require_distinct(names: Sequence[str], needed: Collection[str], name: str) -> None:
    if twice := [each for each, n in Counter(names).items() if n > 1 and each in needed]:
        raise StreamhikError(
            f"{name} has several features named {listed(twice)}, so they cannot be matched by name;"
            " make the names unique"
        )


class Renumbered:
    def __init__(self, source: Source, ids: np.ndarray, columns: Columns) -> None:
        """`ids` has the new id of each feature of `source`, or -1 to leave it out."""
        self._source, self._ids, self._columns = source, ids, columns
        self.name, self.paths, self.size = source.name, source.paths, source.size
        self.seekable = source.seekable
        self.schema = source.schema._replace(width=columns.width, columns=columns)

    @classmethod
    def of(cls, source: Source, wanted: Columns, ignored: Collection[str] = ()) -> "Renumbered":
        found = source.schema.columns
        assert found
        shared = set(found.names) & set(wanted.names)
        require_distinct(found.names, shared, source.name)
        require_distinct(wanted.names, shared, "the training data")
        if odd := sorted(shared & (set(found.values) ^ set(wanted.values))):
            raise StreamhikError(
                f"{listed(odd)} holds numbers in one of {source.name} and the training data, and"
                " categories in the other; convert both with the same --categorical"
            )
        place = {key: n for n, key in enumerate(wanted.keys) if key[0] not in ignored}
        return cls(source, np.array([place.get(key, -1) for key in found.keys], np.int32), wanted)

    def readers(self, nnz: int, start: int = 0) -> Iterator[Reader]:
        for reader in self._source.readers(nnz, start):
            yield reader._replace(read=partial(self._read, reader))

    def split(self, nnz: int) -> list[Source]:
        return [Renumbered(part, self._ids, self._columns) for part in self._source.split(nnz)]

    def _read(self, reader: Reader) -> Block:
        block = reader.read()
        ids = self._ids[block.indices]
        kept = ids >= 0
        indptr = np.append(0, np.cumsum(kept))[block.indptr]
        ids, data = ids[kept], block.data[kept]
        if not ids_rise(indptr, ids):
            rows = np.repeat(np.arange(block.rows), np.diff(indptr))
            order = np.argsort(rows * self._columns.width + ids)
            ids, data = ids[order], data[order]
        return block._replace(indptr=indptr, indices=ids, data=data)
