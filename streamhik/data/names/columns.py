"""The named columns of a source, and the features that they become."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

NAME_BYTES = 400  # a string, and its places in a tuple, a dictionary and a model's header


@dataclass(frozen=True)
class Columns:
    """Ids follow the columns in order. A column of categories has an id for each of its values."""

    names: tuple[str, ...]
    origin: Literal["table", "frame", "anndata"]
    values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # How the source was read, which is how a model reads its test rows too.
    label: str | None = None
    layer: str | None = None
    headerless: int = 0  # how many columns the file has, if numbers stand in for their names
    date_formats: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    dialect: dict[str, Any] = field(default_factory=dict)  # what the user said of a CSV's form
    # The features that updates have added. They come last, so that the others keep their ids.
    added: tuple[tuple[str, str | None], ...] = ()

    @cached_property
    def keys(self) -> list[tuple[str, str | None]]:
        """Each feature's column and value."""
        added = set(self.added)
        keys = ((name, value) for name in self.names for value in self.values.get(name, [None]))
        return [*(key for key in keys if key not in added), *self.added]

    @cached_property
    def features(self) -> list[str]:
        """What each feature is called."""
        prefix = "column " * bool(self.headerless)
        return [prefix + name + ("" if value is None else f"={value}") for name, value in self.keys]

    @property
    def plain_numbers(self) -> list[int]:
        """The ids of the columns that were taken for numbers, and so may be codes."""
        return [n for n, (_, value) in enumerate(self.keys) if value is None]

    @property
    def width(self) -> int:
        return len(self.names) + sum(len(values) - 1 for values in self.values.values())

    @property
    def nbytes(self) -> int:
        return NAME_BYTES * self.width

    def stored(self) -> dict[str, Any]:
        names = [name for name in self.__dataclass_fields__ if name != "dialect" or self.dialect]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Columns":
        values = {name: _texts(each) for name, each in dict(stored["values"]).items()}
        lists = {name: _texts(stored[name]) for name in ("names", "date_formats", "ignored")}
        if not set(values) <= set(lists["names"]):
            raise ValueError("a category has no column")
        added = tuple((name, value) for name, value in stored.get("added", ()))
        return cls(**{**stored, **lists, "values": values, "added": added})

    def __getstate__(self) -> dict[str, Any]:
        return self.stored() | {"dialect": self.dialect}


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
