"""A pandas data frame as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.data.tables.cells import DAY_SECONDS, Cells, Coded, Table, Words
from streamhik.data.tables.kinds import LEAST_COUNTED


class FrameTable:
    name, headerless, reader_bytes = "X", False, 0

    def __init__(self, frame: Any) -> None:
        self._frame, self.paths = frame, list[str]()
        self.size: int | None = len(frame)
        self.headers = list(map(str, frame.columns))
        self.textual = [dtype.kind not in "biufmM" for dtype in frame.dtypes]
        self.dated = [dtype.kind == "M" for dtype in frame.dtypes]

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Cells]]:
        columns = [
            (self._frame.iloc[:, at], _words if words or self.textual[at] else _numbers)
            for at, words in as_words.items()
        ]
        for start in range(0, len(self._frame), rows):
            yield [read(column.iloc[start : start + rows]) for column, read in columns]

    def split(self, rows: int) -> list[Table]:
        return [self]

    def place(self, row: int) -> str:
        return f"row {row}"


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

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Cells]]:
        for start in range(0, len(self), rows):
            texts = self._texts[start : start + rows]
            yield [Words(Coded(np.arange(len(texts)), texts))]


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
    rows = len(frame)
    if rows < LEAST_COUNTED or frame.columns.inferred_type != "string":
        return False
    first, last = frame.iloc[[0, -1]].to_numpy()
    return bool(((first == 0) & (last == rows - 1) | (first == 1) & (last == rows)).any())


def _words(column: Any) -> Words:
    codes, distinct = column.factorize()
    return Words(Coded(codes, list(map(str, distinct))))


def _numbers(column: Any) -> np.ndarray:
    if column.dtype.kind not in "mM":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "m":
        spans = column.to_numpy("m8[us]", na_value=np.timedelta64("NaT"))
    else:  # in UTC, as a time without an offset is taken to be
        spans = column.to_numpy("M8[us]", na_value=np.datetime64("NaT")) - np.datetime64(0, "s")
    return spans / np.timedelta64(DAY_SECONDS, "s")
