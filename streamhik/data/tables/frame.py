"""A data frame of pandas or Dask as a table."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from streamhik.data.matrix import compute_here
from streamhik.data.names.columns import Columns
from streamhik.data.tables.cells import (
    DAY_SECONDS,
    MISSING,
    Coded,
    Column,
    Strings,
    Table,
    with_missing,
)
from streamhik.data.tables.row_numbers import LEAST_COUNTED, rise


class FrameTable:
    name, headerless, reader_bytes, typed = "X", False, 0, True
    missing: tuple[str, ...] = MISSING
    categorical: Collection[str] = ()

    def __init__(self, frame: Any, missing: tuple[str, ...]) -> None:
        self._frame, self.paths = frame, list[str]()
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

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Column]]:
        for part in self._parts():
            columns = [
                (
                    part.iloc[:, at],
                    _words if words or self.textual[at] else _numbers,
                    self.dated[at],
                )
                for at, words in as_words.items()
            ]
            for start in range(0, len(part), rows):
                yield [
                    with_missing(read(column.iloc[start : start + rows]), self.missing, dated)
                    for column, read, dated in columns
                ]

    def _parts(self) -> Iterator[Any]:
        yield self._frame

    def split(self, rows: int) -> list[Table]:
        return [self]

    def place(self, row: int) -> str:
        return f"row {row}"


class DaskFrameTable(FrameTable):
    """Computes one partition at a time."""

    def _parts(self) -> Iterator[Any]:
        return map(compute_here, self._frame.partitions)


class TextTable(FrameTable):
    """Strings, as the one column of a table. It has the name that a model's column has."""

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

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Column]]:
        for start in range(0, len(self), rows):
            texts = self._texts[start : start + rows]
            yield [Strings(Coded(np.arange(len(texts)), texts))]


def are_texts(X: Any) -> bool:
    """Whether it is a list, array or Series of strings, of which some may be missing."""
    if not (isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1):
        return False
    if getattr(getattr(X, "dtype", None), "kind", "O") not in "OUT":
        return False
    kinds = {type(each) for each in X}
    others = {kind.__name__ for kind in kinds if not issubclass(kind, str)}
    return len(others) < len(kinds) and others <= {"NoneType", "float", "NAType"}


def is_plain(frame: Any) -> bool:
    """Whether it holds only numbers, and so is a matrix."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    if not kinds <= set("biufc") or any(cells.hasnans for _, cells in frame.items()):
        return False
    return not _may_count_rows(frame)


def _may_count_rows(frame: Any) -> bool:
    if len(frame) < LEAST_COUNTED or frame.columns.inferred_type != "string":
        return False
    head = frame.iloc[:LEAST_COUNTED].to_numpy().real.astype(float)
    return bool((rise(head) | rise(-head)).any())


def _words(column: Any) -> Strings:
    if column.dtype.name == "halffloat[pyarrow]":  # which Arrow cannot factorize
        column = column.astype("float32[pyarrow]")
    codes, distinct = column.factorize()
    return Strings(Coded(codes, list(map(str, distinct))))


def _numbers(column: Any) -> np.ndarray:
    if column.dtype.kind not in "mM":
        return column.to_numpy(float, na_value=np.nan)
    if hasattr(column.dtype, "pyarrow_dtype"):  # pandas cannot convert its dates beside a null
        times = column.array.__arrow_array__().to_numpy()
        spans = times if column.dtype.kind == "m" else times - np.datetime64(0, "s")
    elif column.dtype.kind == "m":
        spans = column.to_numpy("m8[us]", na_value=np.timedelta64("NaT"))
    else:  # in UTC, as a time without an offset is taken to be
        spans = column.to_numpy("M8[us]", na_value=np.datetime64("NaT")) - np.datetime64(0, "s")
    return spans / np.timedelta64(DAY_SECONDS, "s")
