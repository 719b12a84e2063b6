"""Columns that are written in the names of folders, as `shop=north/` is."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from streamhik.data.names.selection import ROLES, Selection, as_list
from streamhik.data.tables.cells import Coded, Column, Piece, Strings, Table
from streamhik.data.tables.lines.table import LineTable
from streamhik.files.inputs import PARTITION

_EMPTY = "__HIVE_DEFAULT_PARTITION__"


def partition_of(name: str, inputs: Sequence[str], selection: Selection) -> dict[str, str]:
    """The columns and values that the folders above the file `name` give it.

    A folder that all `inputs` spell out gives none, unless an option or the model names its column.
    """
    asked = {name for flag in ("label", *ROLES) for name in as_list(getattr(selection.asked, flag))}
    if like := selection.like:
        asked |= {*like.names, *as_list(like.label)}
    values = {}
    for folder in filter(PARTITION.fullmatch, name.split("/")[:-1]):
        column, value = map(unquote, folder.split("="))
        if column in asked or not all(folder in each.split("/") for each in inputs):
            values[column] = "" if value == _EMPTY else value
    return values


def partitioned(table: Table, values: Mapping[str, str]) -> Table:
    """The table with these constant columns, except those that its file has too."""
    more = {column: value for column, value in values.items() if column not in table.headers}
    return _Partitioned(table, more) if more else table  # type: ignore[return-value]


def as_written(table: Table) -> Table:
    """The table with only its file's own columns, which a user may also give by number."""
    return table.inner if isinstance(table, _Partitioned) else table


def is_sized_in_bytes(table: Table) -> bool:
    """Whether it is a text file, whose size does not tell how many rows it has."""
    return not table.typed or isinstance(as_written(table), LineTable)


class _Partitioned:
    """A table, and after its columns those that have one value in all its rows."""

    def __init__(self, inner: Table, values: Mapping[str, str]) -> None:
        self.inner = inner
        self._values = values
        self.textual = inner.textual + [True] * len(values)
        self.dated = inner.dated + [False] * len(values)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __reduce__(self) -> tuple[type["_Partitioned"], tuple[Table, Mapping[str, str]]]:
        return _Partitioned, (self.inner, self._values)

    @property
    def headers(self) -> list[str]:
        return [*self.inner.headers, *self._values]

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        constants = dict(enumerate(self._values.values(), len(self.inner.headers)))
        constants |= {~at: value for at, value in constants.items()}
        own = {at: as_strings for at, as_strings in wanted.items() if at not in constants}
        if not own and is_sized_in_bytes(self.inner):  # only reading a column counts its rows
            own = {0: True}

        def read(piece: Piece) -> list[Column]:
            batch = piece.read()
            zeros = np.zeros(len(batch[0]) if own else piece.size, np.int32)
            columns = dict(zip(own, batch, strict=True))
            for at in constants.keys() & wanted:
                columns[at] = Strings(Coded(zeros, [constants[at]]), self.missing)
            return [columns[at] for at in wanted]

        for piece in self.inner.pieces(own, rows, start):
            yield piece._replace(read=partial(read, piece))

    def split(self, rows: int) -> list[Table]:
        return [partitioned(part, self._values) for part in self.inner.split(rows)]
