"""The ids of a column of categories that lists only some, from Arrow's strings."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from streamhik.data.words.hashing import ascii_lowered, hash_and_judge, hash_cells, places_in
from streamhik.runtime.errors import missing_extra


class HashedIndex:
    """As `CategoryIndex`, but by hash, and a value that is not listed has an id too."""

    def __init__(self, listed: Mapping[str, int], first: int) -> None:
        """`first` is the id of the hash 0."""
        self._first = first
        ids = np.array([*listed.values()], np.int64)
        texts = strings([*listed])
        hashes, places, counts = np.unique(_loose(texts), return_index=True, return_counts=True)
        self._alike = hashes[counts == 1]
        self._alike_ids = np.append(ids[places[counts == 1]], -1)
        # Values that are alike, and yet listed apart, need their own spelling.
        self._apart = hashes[counts > 1]
        apart = np.delete(np.arange(len(ids)), places[counts == 1])
        self._exact, places = np.unique(_exact(texts)[apart], return_index=True)
        self._exact_ids = np.append(ids[apart][places], -1)

    def find(self, cells: Any, missing: Sequence[str] = ("",)) -> np.ndarray:
        """Each cell's id, or -1 for a missing one. Most cells are plain, and need few steps."""
        hashes, plain = hash_and_judge(ascii_lowered(cells))
        plain &= ~np.isin(hashes, np.append(self._apart, _loose_gaps(tuple(missing))))
        ids = self.of_hashes(hashes)
        if len(others := np.flatnonzero(~plain)):
            ids[others] = self._of_any(taken(cells, others), missing)
        return ids

    def _of_any(self, cells: Any, missing: Sequence[str]) -> np.ndarray:
        cells = _without_point(_arrow("utf8_trim_whitespace", cells))
        ids = self.of_hashes(_loose(cells))
        if len(self._exact):
            exact = self._exact_ids[places_in(self._exact, _exact(cells))]
            ids = np.where(exact >= 0, exact, ids)
        ids[np.isin(hash_cells(cells), hash_cells(strings(missing)))] = -1
        return ids

    def of_hashes(self, hashes: np.ndarray) -> np.ndarray:
        listed = self._alike_ids[places_in(self._alike, hashes)]
        return np.where(listed >= 0, listed, self._first | hashes)


def strings(texts: Sequence[str]) -> Any:
    """As Arrow's. `pyarrow.array` would import pandas."""
    try:
        import pyarrow
    except ImportError:
        raise missing_extra("tables", "a column of text, or of very many categories") from None
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(b"".join(encoded))]
    return pyarrow.Array.from_buffers(pyarrow.large_string(), len(texts), buffers)


def taken(cells: Any, rows: np.ndarray) -> Any:
    import pyarrow

    buffers = [None, pyarrow.py_buffer(rows.astype(np.int64))]
    return _arrow("take", cells, pyarrow.Array.from_buffers(pyarrow.int64(), len(rows), buffers))


def _arrow(function: str, *arguments: Any) -> Any:
    import pyarrow.compute

    pool = pyarrow.system_memory_pool()  # Arrow's own would reserve a gigabyte
    return getattr(pyarrow.compute, function)(*arguments, memory_pool=pool)


_any = partial(_arrow, "any")


def _without_point(cells: Any) -> Any:
    """pandas writes 7.0 for 7 in a column with gaps."""
    if not _any(_arrow("ends_with", cells, ".0")).as_py():
        return cells
    return _arrow("replace_substring_regex", cells, r"^(-?\d+)\.0$", r"\1")


@cache
def _loose_gaps(missing: tuple[str, ...]) -> np.ndarray:
    return _loose(strings(missing))


def _exact(cells: Any) -> np.ndarray:
    return hash_cells(_arrow("utf8_normalize", cells, "NFD"))


def _loose(cells: Any) -> np.ndarray:
    """Whatever the case, the Unicode form or a code's leading zeros."""
    if _arrow("all", _arrow("string_is_ascii", cells)).as_py():  # which is far quicker
        cells = _arrow("ascii_lower", cells)
    else:  # by way of capitals, as a final sigma has no capital of its own
        cells = _arrow("utf8_lower", _arrow("utf8_upper", _arrow("utf8_normalize", cells, "NFKD")))
        cells = _arrow("replace_substring", cells, "ß", "ss")
    if _any(codes := _arrow("ascii_is_decimal", cells)).as_py():
        cells = _arrow("if_else", codes, _arrow("ascii_ltrim", cells, "0"), cells)
    return hash_cells(cells)
