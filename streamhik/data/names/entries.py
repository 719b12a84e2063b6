"""A batch of a column's cells as hashed ids. The frequent ones are named on the way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.data.words.hashing import hash_words, places_in, spell_words
from streamhik.data.words.ids import FIRST_HASHED, HASH_BITS
from streamhik.data.words.unlisted import taken


def categories(
    columns: Columns, name: str, cells: Any, missing: Sequence[str], naming: bool
) -> np.ndarray:
    """An id for each of Arrow's strings, or -1."""
    ids = columns.hashed_categories[name].find(cells, missing)
    rows = np.flatnonzero(ids >= FIRST_HASHED)
    hashes = ids[rows] & (FIRST_HASHED - 1)

    def spell(wanted: np.ndarray) -> list[str]:
        return [text.strip() for text in taken(cells, rows[_firsts(wanted, hashes)]).to_pylist()]

    if naming:
        columns.hashed[name].count(hashes, spell)
    return ids


def words(columns: Columns, name: str, cells: Any, naming: bool) -> Block:
    """How often each of Arrow's strings has each word."""
    grams = name in columns.grams
    indptr, hashes, counts = hash_words(cells, grams)

    def spell(wanted: np.ndarray) -> list[str]:
        rows = np.unique(indptr.searchsorted(_firsts(wanted, hashes), "right") - 1)
        return spell_words(taken(cells, rows), grams, wanted)

    if naming:
        columns.hashed[name].count(hashes, spell)
    return Block(indptr, hashes | columns.first_hashed(name), counts.astype(np.float32, copy=False))


def spelled(columns: Columns, name: str, cells: Any, ids: np.ndarray) -> dict[int, str]:
    """Those of the hashed ids that these cells of a column have."""
    ids = ids[ids >> HASH_BITS == columns.first_hashed(name) >> HASH_BITS]
    if name in columns.texts:
        names = spell_words(cells, name in columns.grams, ids % FIRST_HASHED)
        return dict(zip(ids.tolist(), names, strict=True))
    found = columns.hashed_categories[name].find(cells)
    return {each: cells[int((found == each).argmax())].as_py().strip() for each in ids.tolist()}


def _firsts(wanted: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Where each of the rising `wanted` first is among `hashes`."""
    places = places_in(wanted, hashes)
    found = np.flatnonzero(places >= 0)
    return found[np.unique(places[found], return_index=True)[1]]
