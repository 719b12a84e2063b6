"""Arrow's arrays whose cells hold several values: lists, maps and Spark's vectors."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streamhik.data.tables.arrow.arrays import POOL, as_numbers, decoded
from streamhik.runtime.errors import StreamhikError

_VECTOR_FIELDS = {"type", "size", "indices", "values"}


def is_vector(kind: Any) -> bool:
    return types.is_struct(kind) and {field.name for field in kind} == _VECTOR_FIELDS


def lengths(array: Any) -> np.ndarray:
    """How many items each cell has. A struct that is no vector counts as one."""
    if types.is_struct(array.type) and not is_vector(array.type):
        return np.ones(len(array), np.int64)
    if types.is_null(array.type):
        return np.zeros(len(array), np.int64)
    found = as_numbers(pc.list_value_length(_as_lists(array), memory_pool=POOL))
    return np.nan_to_num(found).astype(np.int64)


def flattened(array: Any) -> Any:
    """The items of all cells in a row."""
    if types.is_null(array.type) or (types.is_struct(array.type) and not is_vector(array.type)):
        return array[:0] if types.is_null(array.type) else array
    items = pc.list_flatten(_as_lists(array), memory_pool=POOL)
    return decoded(pa.chunked_array([items]))


def field_of(structs: Any, name: str) -> Any:
    return pc.struct_field(structs, name, memory_pool=POOL)


def _as_lists(array: Any) -> Any:
    """A vector is the list of its values, and a map that of its pairs."""
    if is_vector(array.type):
        return field_of(array, "values")
    if types.is_map(array.type):
        return array.view(pa.list_(array.type.field(0)))
    return array


def from_pandas(column: Any, name: str) -> Any:
    """Converts pandas' array of lists, sets, arrays or dictionaries, or of Arrow's own cells."""
    if hasattr(column.dtype, "pyarrow_dtype"):
        return decoded(column.__arrow_array__())
    cells = [[*cell] if isinstance(cell, set | frozenset) else cell for cell in column]
    cells = [None if isinstance(cell, dict) and not cell else cell for cell in cells]
    try:
        return pa.array(cells, _map_type(cells), from_pandas=True, memory_pool=POOL)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        cause = f"the cells of column {name!r} are not all lists of one type, or maps to numbers"
        raise StreamhikError(f"X: {cause}: {error}") from None


def _map_type(cells: list[Any]) -> Any:
    """The type of dictionaries and of lists of pairs, in which Arrow would see no map."""
    first = next((cell for cell in cells if isinstance(cell, dict | list) and cell), None)
    if isinstance(first, dict) and first.keys() != _VECTOR_FIELDS:
        key = next(iter(first))
    elif isinstance(first, list) and isinstance(first[0], tuple) and len(first[0]) == 2:
        key = first[0][0]
    else:
        return None
    return pa.map_(pa.string() if isinstance(key, str) else pa.int64(), pa.float64())
