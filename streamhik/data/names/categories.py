"""One category in its several spellings: Red, RED and red, or 02134 and 2134."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.data.words.ids import hashed_id
from streamhik.data.words.strings import strings

if TYPE_CHECKING:  # The kernels are imported late, since numba slows every command's start.
    from streamhik.data.words.lookup import Lookup

_COMMON_ROWS = 5
_COMMON_SHARE = 0.02  # of the rows that have the value in any spelling


class CategoryIndex:
    """Finds the ids of a column's cells by their hashes.

    A cell gets the id of the listed value that is spelled like it, or else of the only one that
    is the same category. Any other cell gets a hashed id.
    """

    def __init__(self, listed: Mapping[str, int], column: int) -> None:
        """`listed` has the id of each value, and `column` is the column's number, from 1."""
        from streamhik.data.words.lookup import Lookup

        self._column = column
        ids = np.array([*listed.values()], np.int64)
        hashes, spellings = hashes_of(strings([*listed]))
        _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        alone = counts[inverse] == 1
        self._by_hash = Lookup(hashes[alone], ids[alone])
        # Values that are one category, and yet are listed apart, go by their own spelling.
        self._by_spelling = None if alone.all() else Lookup(spellings[~alone], ids[~alone])

    def find(self, cells: Any, missing: Sequence[str] = ("",)) -> np.ndarray:
        """Return the id of each of Arrow's strings, or -1 for a missing one."""
        hashes, spellings = hashes_of(cells)
        ids = self.of_hashes(hashes)
        if self._by_spelling:
            self._by_spelling.overwrite(spellings, ids)
        return _gaps(tuple(missing)).overwrite(spellings, ids)

    def of_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """The ids of the categories that have these hashes."""
        return self._by_hash.overwrite(hashes, hashes | hashed_id(self._column))


def hashes_of(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each of Arrow's strings, a hash of its category and one of its spelling."""
    from streamhik.data.words.hashing import hash_categories

    return hash_categories(cells)


@cache
def _gaps(missing: tuple[str, ...]) -> "Lookup":
    from streamhik.data.words.lookup import Lookup

    return Lookup(hashes_of(strings(missing))[1], np.full(len(missing), -1))


def merged(counts: Counter[str]) -> Counter[str]:
    """Count each category under its commonest spelling.

    Two common spellings, such as Aa and AA, stay apart, and so do codes such as 07 and 7.
    """
    spellings = defaultdict(list)
    for text, hashed in zip(counts, hashes_of(strings([*counts]))[0].tolist(), strict=True):
        if not text.isdecimal():
            spellings[hashed].append(text)
    values = counts.copy()
    for texts in (texts for texts in spellings.values() if len(texts) > 1):
        total = sum(counts[text] for text in texts)
        common = max(_COMMON_ROWS, _COMMON_SHARE * total)
        if sum(counts[text] >= common for text in texts) < 2:
            for text in texts:
                del values[text]
            values[max(sorted(texts), key=counts.__getitem__)] = total
    return values
