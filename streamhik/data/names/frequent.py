"""The names of a column's hashed values, gathered as its rows go by."""

from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from threading import Lock

import numpy as np

LEAST_ROWS = 3  # A value in fewer rows may identify a person, so it is not named.
MOST_NAMES = 1 << 15  # of all columns

_LONGEST = 40
_LONGEST_WHOLE = 250
_LOCK = Lock()

Named = tuple[int, str, int]  # a hash, its name, and about how many rows have it


class FrequentNames:
    """Keeps the names of the `most` commonest values. Any thread may add to it."""

    def __init__(self, most: int, named: Iterable[Named] = ()) -> None:
        self.most = most
        self.is_full = False  # whether there have been more than `most`
        self._hashes = np.empty(0, np.int64)
        self._rows = np.empty(0, np.int64)
        self._names: dict[int, str] = {}
        self._least = LEAST_ROWS  # how many rows of a block must have a value for it to be added
        self.update(named)

    def __len__(self) -> int:
        return len(self._names)

    def get(self, hashed: int) -> str | None:
        return self._names.get(hashed)

    def commonest(self) -> list[Named]:
        with _LOCK:
            pairs = zip(self._rows.tolist(), self._hashes.tolist(), strict=True)
            return [(each, self._names[each], rows) for rows, each in nlargest(self.most, pairs)]

    def count(
        self, hashes: np.ndarray, spell: Callable[[np.ndarray], Sequence[str]], rare_too: bool
    ) -> None:
        """Count a block's hashes, each once a row. `spell` is asked only for those that get in.

        With `rare_too` every value gets in under its whole name, for as long as all of them fit.
        """
        from streamhik.data.words.lookup import places_in

        distinct, rows = np.unique(hashes, return_counts=True)
        with _LOCK:
            self.is_full |= rare_too and len(distinct) > self.most
            rare_too &= not self.is_full
            if not rare_too:
                distinct, rows = distinct[rows >= LEAST_ROWS], rows[rows >= LEAST_ROWS]
            places = places_in(self._hashes, distinct)
            # Rows may be read several times, which must not make a rare value look common.
            counted = (places >= 0) & (rows >= LEAST_ROWS)
            self._rows[places[counted]] += rows[counted]
        if (new := (places < 0) & (rare_too | (rows >= self._least))).any():
            found = distinct[new].tolist()
            longest = _LONGEST_WHOLE if rare_too else _LONGEST
            pairs = zip(spell(distinct[new]), found, strict=True)
            names = [_shortened(name, hashed, longest) for name, hashed in pairs]
            self.update(zip(found, names, rows[new].tolist(), strict=True))

    def update(self, named: Iterable[Named]) -> None:
        """Add the values that are new. If there are then too many, drop the rarest."""
        with _LOCK:
            new = {int(each): (name, rows) for each, name, rows in named if each not in self._names}
            self._names |= {each: str(name) for each, (name, _) in new.items()}
            hashes = np.append(self._hashes, np.array([*new], np.int64))
            rows = np.append(self._rows, np.array([rows for _, rows in new.values()], np.int64))
            self.is_full |= len(hashes) > self.most
            kept = np.flatnonzero(rows >= LEAST_ROWS * self.is_full)
            if len(kept) > 2 * self.most:
                kept = kept[np.lexsort((hashes[kept], -rows[kept]))[: self.most]]
                self._least = int(rows[kept].min()) + 1
            self._hashes, self._rows = hashes[kept], rows[kept]
            if len(kept) < len(hashes):
                self._names = {each: self._names[each] for each in self._hashes.tolist()}


def _shortened(name: str, hashed: int, longest: int) -> str:
    """Cut a long name, and add its hash to keep it apart from others that start alike."""
    return name if len(name) <= longest else f"{name[: _LONGEST - 15]}...{hashed:x}"
