"""The named columns of a source, and the features that they become."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from streamhik.data.names.categories import CategoryIndex
from streamhik.data.names.frequent import FrequentNames
from streamhik.data.words.cut import LONGEST_NGRAM, Cut
from streamhik.data.words.ids import HASH_BITS, column_of, hash_of, hashed_id, is_hashed

NAME_BYTES = 400  # a string, and its places in a tuple, a dictionary and a model's header
DATE_PARTS = ("month", "weekday", "hour")

NestedKind = Literal["list", "array", "vector", "map"]
Kind = Literal["number", "categories", "text", "date", "empty", "row number"] | NestedKind
Key = tuple[str, str | None]  # a column, and one of its categories, places or parts of dates

_PLACE = 1 << HASH_BITS - 1  # a bit in a vector's ids, so that place 0 is not the whole column

_STORED_IF_ANY = (
    "dialect",
    "dates",
    "unused",
    "numeric",
    "novelty",
    "texts",
    "grams",
    "marks",
    "ngrams",
    "lengths",
    "hashed",
    "weight",
    "nested",
)


class DateColumn(NamedTuple):
    """How a column's dates are written, and which of their parts are features."""

    formats: tuple[str, ...]  # none, if no cell needed the order of day and month
    constant: dict[str, int]  # the parts that are the same in all rows, and so are no features

    @property
    def parts(self) -> list[str]:
        return [part for part in DATE_PARTS if part not in self.constant]


class Nested(NamedTuple):
    """A column of several values a row.

    An array has a number at each of its places. The others have hashed ids: a list for its items,
    a map for its keys, and a vector for its places, which stand in for hashes.
    """

    kind: NestedKind
    size: int = 0  # how many places an array or a vector has
    items: int = 0  # about how many hashed ids a cell gives
    separator: str = ""  # of a list's items, if they were written in one string


@dataclass(frozen=True)
class Columns:
    """Ids follow the columns in order.

    A column of categories has an id for each of its values. Any other has one, and a column of
    dates one more for each part that varies. Words, and categories that are not listed, have
    hashed ids beyond these.
    """

    names: tuple[str, ...]
    origin: Literal["table", "frame", "anndata"]
    values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # How the source was read, which is how a model reads its test rows too.
    label: str | None = None
    layer: str | None = None
    weight: str | None = None
    headerless: int = 0  # how many columns the file has, if numbers stand in for their names
    ignored: tuple[str, ...] = ()
    dialect: dict[str, Any] = field(default_factory=dict)  # what the user said of a CSV's form
    # The features that updates have added. They come last, so that the others keep their ids.
    added: tuple[Key, ...] = ()
    dates: dict[str, DateColumn] = field(default_factory=dict)
    unused: dict[str, Kind] = field(default_factory=dict)  # they have an id, but are never read
    numeric: tuple[str, ...] = ()  # what the user said are numbers
    texts: tuple[str, ...] = ()  # the columns whose cells are cut into words
    grams: tuple[str, ...] = ()  # those whose words are cut into runs of characters too
    marks: bool = False  # whether their punctuation gives tokens
    ngrams: int = 0  # the characters in a run, if they are cut into runs in place of words
    lengths: dict[str, int] = field(default_factory=dict)  # of their cells, on average
    # The columns that have hashed ids. Their names fill in while the rows are read.
    hashed: dict[str, FrequentNames] = field(default_factory=dict, compare=False)
    novelty: dict[str, float] = field(default_factory=dict)  # the share of new values to expect
    nested: dict[str, Nested] = field(default_factory=dict)
    # In files from before columns had kinds, an empty cell is a zero, and numbers may be dates.
    untyped: bool = False
    date_formats: tuple[str, ...] = ()  # of such a file's dates

    @property
    def is_table(self) -> bool:
        """Whether each column has a meaning and a unit of its own, unlike genes or one vector."""
        return self.origin != "anndata" and not self.is_only("vector", "map")

    def is_only(self, *kinds: Kind) -> bool:
        """Whether just one column is read, and it is of one of these kinds."""
        is_alone = len(self.names) - len(self.unused) == 1
        return is_alone and any(each.kind in kinds for each in self.nested.values())

    @cached_property
    def arrays(self) -> dict[str, int]:
        """The size of each column of arrays."""
        return {name: each.size for name, each in self.nested.items() if each.kind == "array"}

    @cached_property
    def sparse(self) -> list[str]:
        """The columns of lists, vectors and maps."""
        return [name for name in self.nested if name not in self.arrays]

    def are_sparse(self, ids: np.ndarray) -> np.ndarray:
        """Marks the ids that belong to columns of lists, vectors or maps."""
        return np.isin(column_of(ids.astype(np.int64)), [*map(self.number, self.sparse)])

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(self.names, "number")
        kinds |= dict.fromkeys(self.values, "categories")
        kinds |= dict.fromkeys(self.texts, "text")
        kinds |= dict.fromkeys(self.dates, "date")
        kinds |= {name: each.kind for name, each in self.nested.items()}
        return kinds | self.unused

    @cached_property
    def keys(self) -> list[Key]:
        """The column and the value that each feature stands for, in the order of their ids."""
        added = set(self.added)
        values: dict[str, Sequence[str | None]] = {**self.values}
        values |= {name: [None, *dates.parts] for name, dates in self.dates.items()}
        values |= {name: [*map(str, range(size))] for name, size in self.arrays.items()}
        keys = ((name, value) for name in self.names for value in values.get(name, [None]))
        return [*(key for key in keys if key not in added), *self.added]

    @cached_property
    def numbers(self) -> dict[Key, int]:
        """The id of each feature that is no category."""
        others = {*self.values, *self.texts, *self.sparse}
        return {key: n for n, key in enumerate(self.keys) if key[0] not in others}

    @cached_property
    def owners(self) -> np.ndarray:
        """Maps each category's id to its column's first hashed id, and any other id to itself."""
        firsts = {name: self.first_hashed(name) for name in self.values}
        return np.array([firsts.get(name, n) for n, (name, _) in enumerate(self.keys)], np.int64)

    @cached_property
    def categories(self) -> dict[str, CategoryIndex]:
        lists: dict[str, dict[str, int]] = self.listed | {name: {} for name in self.sparse}
        return {name: CategoryIndex(ids, self.number(name)) for name, ids in lists.items()}

    def usable(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Replace the ids of unlisted categories with -1, unless the column has hashed ids."""
        return ids if name in self.hashed else np.where(is_hashed(ids), -1, ids)

    def cut(self, name: str) -> Cut:
        return Cut(name in self.grams, bool(self.marks), self.ngrams)

    def number(self, name: str) -> int:
        """The column's number, from 1, which its hashed ids carry."""
        return self.names.index(name) + 1

    def first_hashed(self, name: str) -> int:
        """The lowest of the column's hashed ids, which stands for the column as a whole."""
        return hashed_id(self.number(name))

    def first_place(self, name: str) -> int:
        """The id of place 0 in a column of vectors."""
        return hashed_id(self.number(name), _PLACE)

    def hashed_name(self, feature: int, spelled: str | None = None) -> str:
        """What a hashed id is called. One without a name goes by its hash."""
        name, hashed = self.names[column_of(feature) - 1], int(hash_of(feature))
        if name in self.hashed:
            spelled = self.hashed[name].get(hashed) or spelled
        column = "column " * bool(self.headerless) + name
        if self.kinds[name] == "vector" and hashed & _PLACE:
            return f"{column}[{hashed - _PLACE}]"
        if spelled is None:
            return f"{column} (rare {hashed:x})"
        return f"{column}: {spelled}" if name in self.texts else f"{column}={spelled}"

    @cached_property
    def listed(self) -> dict[str, dict[str, int]]:
        """For each column of categories, the ids of the values that it lists."""
        ids: dict[str, dict[str, int]] = {name: {} for name in self.values}
        for n, (name, value) in enumerate(self.keys):
            if value and name in ids:
                ids[name][value] = n
        return ids

    @cached_property
    def features(self) -> list[str]:
        """What each feature is called."""
        prefix = "column " * bool(self.headerless)
        forms = dict.fromkeys(self.values, "={}") | dict.fromkeys(self.dates, " ({})")
        forms |= dict.fromkeys(self.arrays, "[{}]")
        return [
            prefix + name + ("" if value is None else forms[name].format(value))
            for name, value in self.keys
        ]

    @property
    def plain_numbers(self) -> list[int]:
        """The ids of the columns that were taken for numbers, and so may be codes."""
        others = {*self.dates, *self.unused, *self.numeric, *self.arrays}
        return [n for (name, _), n in self.numbers.items() if name not in others]

    @property
    def width(self) -> int:
        more = sum(len(values) - 1 for values in self.values.values())
        more += sum(size - 1 for size in self.arrays.values())
        return len(self.names) + more + sum(len(dates.parts) for dates in self.dates.values())

    @property
    def nbytes(self) -> int:
        return NAME_BYTES * (self.width + sum(names.most for names in self.hashed.values()))

    @property
    def is_one_text(self) -> bool:
        """Whether a string is a whole row."""
        return len(self.texts) == 1 and {*self.names} == {*self.texts, *self.unused}

    @property
    def id_limit(self) -> int:
        """All ids are below it."""
        return hashed_id(len(self.names) + 1) if self.hashed else self.width

    def stored(self) -> dict[str, Any]:
        hashed = {name: [each.most, each.commonest()] for name, each in self.hashed.items()}
        fields = (self.__getstate__() | {"hashed": hashed}).items()
        return {name: value for name, value in fields if value or name not in _STORED_IF_ANY}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Columns":
        fields = {"untyped": stored["origin"] != "anndata", **stored}
        fields |= {name: _texts(stored[name]) for name in ("names", "date_formats", "ignored")}
        fields["numeric"] = _texts(stored.get("numeric", ()))
        fields["texts"] = _texts(stored.get("texts", ()))
        fields["grams"] = _texts(stored.get("grams", ()))
        fields["hashed"] = {
            name: FrequentNames(int(most), named)
            for name, (most, named) in dict(stored.get("hashed", {})).items()
        }
        fields["values"] = {name: _texts(each) for name, each in dict(stored["values"]).items()}
        fields["added"] = tuple((name, value) for name, value in stored.get("added", ()))
        fields["dates"] = {
            name: DateColumn(_texts(formats), dict(constant))
            for name, (formats, constant) in dict(stored.get("dates", {})).items()
        }
        fields["nested"] = {
            name: Nested(kind, int(size), int(items), str(separator))
            for name, (kind, size, items, separator) in dict(stored.get("nested", {})).items()
        }
        columns = cls(**fields)
        if not {*columns.kinds, *columns.hashed} <= {*columns.names}:
            raise ValueError("a kind has no column")
        if not (isinstance(columns.ngrams, int) and 0 <= columns.ngrams <= LONGEST_NGRAM):
            raise ValueError("the runs of characters have no valid length")
        return columns

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def listed(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:most])) + ", ..." * (len(names) > most)


def made_unique(names: Sequence[str]) -> list[str]:
    """The repeats of a name get -1, -2 and so on, as from AnnData's `var_names_make_unique`."""
    taken = set(names)
    repeats: dict[str, int] = {}
    unique = []
    for name in names:
        new = name
        while name in repeats and new in taken:
            repeats[name] += 1
            new = f"{name}-{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(new)
        unique.append(new)
    return unique


def _texts(items: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, items))
