"""Arrow's arrays, made without pandas and without Arrow's own pool, which reserves a gigabyte."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhik.data.words.unlisted import strings

POOL = pa.system_memory_pool()
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBERS = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?(,[-+]?[\d.]+)*", re.ASCII)


def numbers(values: np.ndarray) -> Any:
    values = np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def as_text(values: np.ndarray) -> Any:
    """With the fewest digits that tell each from its neighbours."""
    return pc.cast(numbers(values), pa.large_string(), memory_pool=POOL)


def joined(*columns: Any) -> Any:
    """Row by row."""
    return pc.binary_join_element_wise(*columns, strings([""])[0], memory_pool=POOL)


def stacked(*arrays: Any) -> Any:
    return pa.concat_arrays(arrays, POOL)


def no_formula(text: str) -> str:
    """With an apostrophe before what a spreadsheet would compute."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBERS.fullmatch(text) else text
