"""A data frame of pandas or Dask as a table."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.matrix import compute_here
from streamhik.data.names.columns import Columns
from streamhik.data.tables.arrow.buffers import DAY_SECONDS
from streamhik.data.tables.cells import (
    MISSING,
    Coded,
    Column,
    Lists,
    Piece,
    Strings,
    Table,
    with_missing,
)
from streamhik.data.tables.survey.row_numbers import LEAST_COUNTED, rise


class FrameTable:
    name, headerless, reader_bytes, typed = "X", False, 0, True
    seekable = True
    missing: tuple[str, ...] = MISSING
    categorical: Collection[str] = ()
    nested: Collection[str] = ()

    def __init__(self, frame: Any, missing: tuple[str, ...]) -> None:
        self._frame, self.paths = frame, list[str]()
        self._arrays: dict[int, Any] = {}
        self.missing = missing
        self.size: int | None = len(frame)
        self.headers = list(map(str, frame.columns))
        self.textual = [dtype.kind not in "biufmM" for dtype in frame.dtypes]
        self.dated = [dtype.kind == "M" for dtype in frame.dtypes]
        self.categorical = {
            name
            for name, dtype in zip(self.headers, frame.dtypes, strict=True)
            if dtype.name.startswith(("category", "dictionary"))
        }
        # Only its cells show what a column of objects holds.
        objects = [at for at, dtype in enumerate(frame.dtypes) if _may_nest(dtype)]
        part = next(self._parts()) if objects else frame
        self.nested = {self.headers[at] for at in objects if _is_nested(self._array(part, at))}

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        before = 0  # the rows of the earlier parts
        for part in self._parts():
            columns = [
                (self._array(part, at), self._converter(at, as_strings), self.dated[at])
                for at, as_strings in wanted.items()
            ]
            for first in range(max(start - before, 0), len(part), rows):
                read = partial(_read, columns, slice(first, first + rows), self.missing)
                place = partial(row_place, self.name, before + first)
                yield Piece(read, min(rows, len(part) - first), place)
            before += len(part)

    def _array(self, part: Any, at: int) -> Any:
        """Finding a column takes pandas longer than reading a few rows takes us."""
        if part is not self._frame:
            return part.iloc[:, at].array
        if at not in self._arrays:
            self._arrays[at] = part.iloc[:, at].array
        return self._arrays[at]

    def _converter(self, at: int, as_strings: bool) -> Callable[[Any], Column]:
        if self.headers[at] in self.nested:
            return partial(_lists, self.headers[at])
        return _strings if as_strings or self.textual[at] else _numbers

    def _parts(self) -> Iterator[Any]:
        yield self._frame

    def split(self, rows: int) -> list[Table]:
        return [self]


class DaskFrameTable(FrameTable):
    """Computes one partition at a time."""

    seekable = False

    def _parts(self) -> Iterator[Any]:
        return map(compute_here, self._frame.partitions)


class TextTable(FrameTable):
    """A list of strings as a table of one column, which takes the name of the model's."""

    def __init__(self, texts: Any, like: Columns | None) -> None:
        self._texts = [text if isinstance(text, str) else "" for text in texts]
        self.paths = []
        self.size = len(self._texts)
        name = getattr(texts, "name", None)
        self.headers = [like.texts[0] if like and like.texts else str(name or "text")]
        self.textual = [True]
        self.dated = [False]

    def __len__(self) -> int:
        return len(self._texts)

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        for first in range(start, len(self), rows):
            texts = self._texts[first : first + rows]
            place = partial(row_place, self.name, first)
            yield Piece(partial(_only_column, texts), len(texts), place)


def row_place(name: str, start: int, row: int) -> str:
    """Says where a row of the piece that begins at `start` is, in a table without lines."""
    return f"{name}, row {start + row}"


def are_texts(X: Any) -> bool:
    """Whether `X` is a list, array or Series of strings, of which some may be missing."""
    if not (isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1):
        return False
    if getattr(getattr(X, "dtype", None), "kind", "O") not in "OUT":
        return False
    kinds = {type(each) for each in X}
    others = {kind.__name__ for kind in kinds if not issubclass(kind, str)}
    return len(others) < len(kinds) and others <= {"NoneType", "float", "NAType"}


def is_plain(frame: Any) -> bool:
    """Whether the frame has only numbers, no gaps and no row numbers, and so is a matrix."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    if not kinds <= set("biufc") or any(cells.hasnans for _, cells in frame.items()):
        return False
    return not _may_count_rows(frame)


def _may_count_rows(frame: Any) -> bool:
    if len(frame) < LEAST_COUNTED or frame.columns.inferred_type != "string":
        return False
    head = frame.iloc[:LEAST_COUNTED].to_numpy().real.astype(float)
    return bool((rise(head) | rise(-head)).any())


def _only_column(texts: list[str]) -> list[Column]:
    return [Strings(Coded(np.arange(len(texts)), texts))]


def _read(
    columns: list[tuple[Any, Callable[[Any], Column], bool]], rows: slice, missing: tuple[str, ...]
) -> list[Column]:
    return [with_missing(convert(array[rows]), missing, dated) for array, convert, dated in columns]


def _may_nest(dtype: Any) -> bool:
    return dtype.name == "object" or getattr(dtype, "type", None) in (list, dict)


def _is_nested(column: Any) -> bool:
    """Whether the first cell that is filled holds several values."""
    filled = ~np.asarray(column.isna())
    several = list | tuple | set | frozenset | dict | np.ndarray
    return bool(filled.any()) and isinstance(column[int(filled.argmax())], several)


def _lists(name: str, column: Any) -> Lists:
    from streamhik.data.tables.arrow.nested import from_pandas

    return Lists(from_pandas(column, name))


def _strings(column: Any) -> Strings:
    if column.dtype.name == "halffloat[pyarrow]":  # which Arrow cannot factorize
        column = column.astype("float32[pyarrow]")
    codes, distinct = column.factorize()
    if column.dtype.kind in "OU":  # pandas would give them one at a time
        distinct = distinct.to_numpy(object)
    return Strings(Coded(codes, list(map(str, distinct))))


def _numbers(column: Any) -> np.ndarray:
    """Convert a column to float64. Dates and durations become numbers of days."""
    if column.dtype.kind not in "mM":
        return column.to_numpy(float, na_value=np.nan)
    if hasattr(column.dtype, "pyarrow_dtype"):  # pandas cannot convert its dates beside a null
        times = column.__arrow_array__().to_numpy()
        spans = times if column.dtype.kind == "m" else times - np.datetime64(0, "s")
    elif column.dtype.kind == "m":
        spans = column.to_numpy("m8[us]", na_value=np.timedelta64("NaT"))
    else:  # in UTC, as a time without an offset is taken to be
        spans = column.to_numpy("M8[us]", na_value=np.datetime64("NaT")) - np.datetime64(0, "s")
    return spans / np.timedelta64(DAY_SECONDS, "s")
