"""A piece's columns as the entries of a block. Hashed values are named on the way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import column_of, hash_of, is_hashed
from streamhik.data.words.lookup import places_in
from streamhik.data.words.strings import taken
from streamhik.runtime.compiler import compiled, u64

# If more of a column's cells than this are new, its values are ids, and a rare one is not named.
_MOST_NOVELTY = 0.5


def category_ids(
    columns: Columns, name: str, cells: Any, missing: Sequence[str], naming: bool | None
) -> np.ndarray:
    """The id of each of Arrow's strings, or -1 for one that gives no entry."""
    ids = columns.usable(name, columns.categories[name].find(cells, missing))
    name_values(columns, name, ids, partial(taken, cells), naming)
    return ids


def name_values(
    columns: Columns,
    name: str,
    ids: np.ndarray,
    cells_at: Callable[[np.ndarray], Any],
    naming: bool | None,
) -> None:
    """Name a column's hashed ids. `cells_at` gives Arrow's strings for some places among them.

    If `naming` is False, that is done only while the column may still get all its names, and if
    it is None, never.
    """
    if (names := columns.hashed.get(name)) is None:
        return
    rare_too = not names.is_full and columns.novelty.get(name, 1) < _MOST_NOVELTY
    if naming or (naming is not None and rare_too):
        rows = np.flatnonzero(is_hashed(ids))
        hashes = hash_of(ids[rows])

        def spell(wanted: np.ndarray) -> list[str]:
            found = cells_at(rows[_firsts(wanted, hashes)])
            return [text.strip() for text in found.to_pylist()]

        names.count(hashes, spell, rare_too)


def word_counts(columns: Columns, name: str, cells: Any, naming: bool | None) -> Block:
    """Count the words in each of Arrow's strings."""
    from streamhik.data.words.hashing import hash_words, spell_words

    cut = columns.cut(name)
    indptr, hashes, counts = hash_words(cells, cut)

    def spell(wanted: np.ndarray) -> list[str]:
        rows = np.unique(indptr.searchsorted(_firsts(wanted, hashes), "right") - 1)
        return spell_words(taken(cells, rows), cut, wanted)

    if naming:
        columns.hashed[name].count(hashes, spell, rare_too=False)
    return Block(indptr, hashes | columns.first_hashed(name), counts)


def spelled(columns: Columns, name: str, cells: Any, ids: np.ndarray) -> dict[int, str]:
    """Find the text behind each of the column's hashed ids, in the cells that gave them."""
    from streamhik.data.words.hashing import spell_words

    ids = ids[column_of(ids) == columns.number(name)]
    if name in columns.texts:
        names = spell_words(cells, columns.cut(name), hash_of(ids))
        return dict(zip(ids.tolist(), names, strict=True))
    found = columns.categories[name].find(cells)
    return {each: cells[int((found == each).argmax())].as_py().strip() for each in ids.tolist()}


def as_rows(features: np.ndarray, numbers: np.ndarray, categories: np.ndarray) -> Block:
    """Turn columns into rows without zeros.

    `numbers` and `categories` hold one column after another, the first of values and the second
    of ids. `features` has their order in a row: a number's id, or -1 for the next category.
    """
    rows = numbers.shape[1]
    indptr = np.zeros(rows + 1, np.int64)
    ids = np.empty(len(features) * rows, np.int64)
    values = np.empty(len(ids))
    _interleave(features, numbers, categories, indptr, ids, values)
    return Block(indptr, ids[: indptr[-1]], values[: indptr[-1]])


@compiled
def _interleave(
    features: np.ndarray,
    numbers: np.ndarray,
    categories: np.ndarray,
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> None:
    """Every entry is written, and one that is not wanted is overwritten, which needs no branch."""
    used = u64(0)
    for row in range(len(indptr) - 1):
        number = category = u64(0)
        for feature in features:
            if feature >= 0:
                value = numbers[number, row]
                number += u64(1)
                ids[used], values[used] = feature, value
                used += u64(np.float32(value) != 0)
            else:
                found = categories[category, row]
                category += u64(1)
                ids[used], values[used] = found, 1.0
                used += u64(found >= 0)
        indptr[row + 1] = used


def _firsts(wanted: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Find the first place of each of the distinct `wanted` among `hashes`."""
    places = places_in(wanted, hashes)
    found = np.flatnonzero(places >= 0)
    return found[np.unique(places[found], return_index=True)[1]]
