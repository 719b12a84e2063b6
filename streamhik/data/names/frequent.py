"""The names of a column's frequent hashed values, gathered as its rows go by."""

from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from threading import Lock

import numpy as np

LEAST_ROWS = 3  # that have a value, for it to be no single person's
MOST_NAMES = 1 << 15  # of all columns

_LONGEST = 40
_LOCK = Lock()

Named = tuple[int, str, int]  # a hash, its name, and about how many rows have it


class FrequentNames:
    """At most `most` are kept. Any thread may add."""

    def __init__(self, most: int, named: Iterable[Named] = ()) -> None:
        self.most = most
        self._hashes = np.empty(0, np.int64)  # rising
        self._rows = np.empty(0, np.int64)
        self._names: dict[int, str] = {}
        self._least = LEAST_ROWS  # of a block, for a value to get in
        self.update(named)

    def __len__(self) -> int:
        return len(self._names)

    def get(self, hashed: int) -> str | None:
        return self._names.get(hashed)

    def commonest(self) -> list[Named]:
        with _LOCK:
            pairs = zip(self._rows.tolist(), self._hashes.tolist(), strict=True)
            return [(each, self._names[each], rows) for rows, each in nlargest(self.most, pairs)]

    def count(self, hashes: np.ndarray, spell: Callable[[np.ndarray], Sequence[str]]) -> None:
        """From a block's hashes, each once a row. `spell` is asked only for those that get in."""
        from streamhik.data.words.hashing import places_in

        distinct, rows = np.unique(hashes, return_counts=True)
        common = rows >= LEAST_ROWS
        distinct = distinct[common]
        rows = rows[common]
        with _LOCK:
            places = places_in(self._hashes, distinct)
            known = places >= 0
            self._rows[places[known]] += rows[known]
        if (new := ~known & (rows >= self._least)).any():
            names = spell(distinct[new])
            self.update(zip(distinct[new].tolist(), names, rows[new].tolist(), strict=True))

    def update(self, named: Iterable[Named]) -> None:
        with _LOCK:
            new = {int(each): (name, rows) for each, name, rows in named if each not in self._names}
            self._names |= {each: _shortened(str(name), each) for each, (name, _) in new.items()}
            hashes = np.append(self._hashes, np.array([*new], np.int64))
            rows = np.append(self._rows, np.array([rows for _, rows in new.values()], np.int64))
            order = hashes.argsort()
            if len(order) > 2 * self.most:
                kept = np.sort(np.argsort(-rows[order], kind="stable")[: self.most])
                order = order[kept]
                self._least = int(rows[order].min()) + 1
                self._names = {each: self._names[each] for each in hashes[order].tolist()}
            self._hashes = hashes[order]
            self._rows = rows[order]


def _shortened(name: str, hashed: int) -> str:
    """The hash keeps it apart from others that start alike."""
    return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 15]}...{hashed:x}"
