"""Columns of lists, arrays, vectors and maps as numbers and entries, whether typed or written."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streamhik.data.blocks import Block, exact_values
from streamhik.data.indexed import ids_rise
from streamhik.data.names import entries
from streamhik.data.names.columns import Columns
from streamhik.data.tables.arrow.arrays import POOL, as_numbers, as_strings, decoded, is_textual
from streamhik.data.tables.arrow.nested import field_of, flattened, is_vector, lengths
from streamhik.data.tables.cells import (
    MAX_ITEMS,
    BadCell,
    Column,
    Lists,
    Strings,
    cut,
    numbers_of,
)
from streamhik.data.tables.survey.label_sets import SEPARATORS, items_of
from streamhik.data.words.strings import strings, taken

_LARGEST = float(np.finfo(np.float32).max)
_BETWEEN = "\x1f"  # ASCII's own separator, which stands in for all others
_DENSE = 1  # the type of Spark's dense vectors


def array_numbers(cells: Column, name: str, size: int) -> np.ndarray:
    """Returns a row of `size` numbers for each cell. They are NaN if it is empty."""
    indptr, values = _numbers(cells, name)
    _require_size(sizes := np.diff(indptr), size, name)
    numbers = np.full((len(cells), size), np.nan)
    numbers[sizes > 0] = values.reshape(-1, size)
    return numbers


def vector_entries(columns: Columns, name: str, cells: Column) -> Block:
    """Reads Spark's vectors. A plain list of numbers is a dense one."""
    indptr, values = _numbers(cells, name)
    size, counts = columns.nested[name].size, np.diff(indptr)
    sizes, sparse, given = counts, np.zeros(len(cells), bool), np.empty(0)
    if isinstance(cells, Lists) and is_vector(cells.array.type):
        sizes, sparse = vector_sizes(cells)
        indices = field_of(cells.array, "indices")
        if (odd := lengths(indices) != counts * sparse).any():
            raise BadCell(int(odd.argmax()), f"the vector in {name!r} has not one id a value")
        given = as_numbers(flattened(indices))
    _require_size(sizes, size, name)
    places = given
    if len(given) < len(values):
        places = np.arange(len(values), dtype=float) - np.repeat(indptr[:-1], counts)
        places[np.repeat(sparse, counts)] = given
    if (outside := ~((places >= 0) & (places < size))).any():
        cause = f"has the id {places[outside][0]:.0f}, which is outside its size of {size:,}"
        raise BadCell(_row(indptr, outside), f"the vector in {name!r} {cause}")
    block = Block(indptr, places.astype(np.int64) | columns.first_place(name), values)
    if not ids_rise(indptr, block.indices):
        block = block.sorted()
        if (twice := _repeats(block)).any():
            raise BadCell(_row(indptr, twice), f"the vector in {name!r} has an id twice")
    return _checked(block, name)


def vector_sizes(cells: Lists) -> tuple[np.ndarray, np.ndarray]:
    """Returns each vector's size, which is 0 for a null, and whether it is sparse."""
    sparse = as_numbers(field_of(cells.array, "type")) != _DENSE
    stated = np.nan_to_num(as_numbers(field_of(cells.array, "size"))).astype(np.int64)
    return np.where(sparse & (stated > 0), stated, cells.sizes()), sparse


def item_entries(
    columns: Columns, name: str, cells: Column, separator: str, naming: bool | None
) -> tuple[Block, Strings]:
    """Reads lists, or maps to numbers. Returns the items or keys too, which name the ids."""
    values = None
    if columns.nested[name].kind == "list":
        indptr, items = _items(cells, name, separator)
    elif isinstance(cells, Lists) and types.is_map(cells.array.type):
        indptr, (items, values) = _indptr(cells, name), _pairs(cells, name)
    else:
        indptr, items = _items(cells, name, "")
        if (filled := columns.categories[name].find(items.array, items.missing) >= 0).any():
            raise BadCell(_row(indptr, filled), f"the cell in {name!r} is no map to numbers")
    ids = columns.categories[name].find(items.array, items.missing)
    # Each entry's value is its place among the items at first, which sorting carries along.
    block = Block(indptr, ids, np.arange(len(ids))).without(ids < 0).sorted()
    repeats = _repeats(block)
    if values is not None:
        values = np.bincount(np.cumsum(~repeats) - 1, values[block.data])
    block = block.without(repeats)
    entries.name_values(
        columns, name, block.indices, lambda at: taken(items.array, block.data[at]), naming
    )
    data = np.ones(len(block.data), np.float32) if values is None else values
    return _checked(block._replace(data=data), name), items


def _pairs(maps: Lists, name: str) -> tuple[Strings, np.ndarray]:
    """Returns the keys of all cells in a row, and their numbers. A null counts as 0."""
    keys, values = map(decoded, pa.chunked_array([flattened(maps.array)]).flatten(POOL))
    if types.is_nested(keys.type) or types.is_nested(values.type) or is_textual(values.type):
        raise BadCell(0, f"column {name!r} is no map to numbers; name it in --ignore")
    numbers = as_numbers(values)
    return Strings(as_strings(keys), maps.missing), np.where(np.isnan(numbers), 0, numbers)


def _items(cells: Column, name: str, separator: str) -> tuple[np.ndarray, Strings]:
    """Arrow cuts plain cells, and Python those in brackets, which may have quotes and escapes."""
    if not isinstance(cells, Lists):
        assert isinstance(cells, Strings)
        marks = separator or SEPARATORS
        texts = cells.array.cast(pa.large_string(), memory_pool=POOL)
        texts = pc.utf8_trim_whitespace(texts, memory_pool=POOL)
        bracketed = pc.match_substring_regex(texts, r"^(\[|\(|\{|set\()", memory_pool=POOL)
        written = pc.filter(texts, bracketed, memory_pool=POOL).to_pylist()
        joined = strings([_BETWEEN.join(items_of(text, marks)) for text in written])
        gaps = pc.is_in(texts, strings(cells.missing), memory_pool=POOL)
        texts = pc.if_else(gaps, strings([""])[0], texts, memory_pool=POOL)  # N/A is not cut at /
        for mark in marks:
            texts = pc.replace_substring(texts, mark, _BETWEEN, memory_pool=POOL)
        texts = pc.replace_with_mask(texts, bracketed, joined, memory_pool=POOL)
        cells = cut(Strings(texts, cells.missing), _BETWEEN)
    return _indptr(cells, name), cells.items


def _numbers(cells: Column, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each cell's numbers begin, and all of them in a row."""
    if not isinstance(cells, Lists):
        assert isinstance(cells, Strings)
        texts = pc.replace_substring(cells.array, ",", " ", memory_pool=POOL)
        texts = pc.utf8_trim(texts, "[] \t\r\n", memory_pool=POOL)
        gaps = pc.is_in(texts, strings(cells.missing), memory_pool=POOL)
        texts = pc.if_else(gaps, pa.nulls(len(texts), texts.type, POOL), texts, memory_pool=POOL)
        cells = Lists(pc.utf8_split_whitespace(texts, memory_pool=POOL), cells.missing)
    indptr, items = _indptr(cells, name), cells.values
    try:
        numbers = cells.items if is_textual(items.type) else as_numbers(items)
        return indptr, numbers_of(numbers, name)
    except BadCell as item:
        raise BadCell(int(indptr.searchsorted(item.row, "right")) - 1, str(item)) from None


def _indptr(cells: Lists, name: str) -> np.ndarray:
    indptr = cells.indptr
    if (long := np.diff(indptr) > MAX_ITEMS).any():
        cause = f"the cell in {name!r} passes the limit of {MAX_ITEMS:,} items"
        raise BadCell(int(long.argmax()), cause)
    return indptr


def _require_size(sizes: np.ndarray, size: int, name: str) -> None:
    if (odd := (sizes != size) & (sizes > 0)).any():
        raise BadCell(
            int(odd.argmax()),
            f"the cell in {name!r} has the size {sizes[odd][0]:,}, and the column's is {size:,}",
        )


def _checked(block: Block, name: str) -> Block:
    """The block without zeros, and with values as any block has them."""
    if (bad := ~(np.abs(block.data) <= _LARGEST)).any():
        cause = f"column {name!r} has NaN, infinity, or a value past the limit of {_LARGEST:.2g}"
        raise BadCell(_row(block.indptr, bad), cause)
    block = block._replace(data=exact_values(block.data))
    return block if block.data.all() else block.without(block.data == 0)


def _repeats(block: Block) -> np.ndarray:
    """Marks the entries that have the id of the one before them in their row."""
    same = np.append(np.diff(block.indices, prepend=-1) == 0, False)
    same[block.indptr] = False
    return same[:-1]


def _row(indptr: np.ndarray, marked: np.ndarray) -> int:
    """The row of the first marked entry."""
    return int(indptr.searchsorted(marked.argmax(), "right")) - 1
