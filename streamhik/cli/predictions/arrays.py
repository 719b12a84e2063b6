"""Arrow's arrays, made without pandas and without Arrow's own pool, which reserves a gigabyte."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhik.data.tables.arrow.arrays import POOL, from_numpy
from streamhik.data.words.strings import strings
from streamhik.runtime.errors import StreamhikError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBERS = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?(,[-+]?[\d.]+)*", re.ASCII)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # of a second, in each unit


def as_text(values: np.ndarray) -> Any:
    """Spell numbers with the fewest digits that read back the same."""
    return pc.cast(from_numpy(values), pa.large_string(), memory_pool=POOL)


def joined(*columns: Any) -> Any:
    """Concatenate arrays of strings row by row."""
    return pc.binary_join_element_wise(*columns, strings([""])[0], memory_pool=POOL)


def stacked(*arrays: Any) -> Any:
    return pa.concat_arrays(arrays, POOL)


def for_text(field: Any, column: Any) -> Any:
    """Spell out a kept column for which Arrow's CSV would write only stored numbers or bytes."""
    if pa.types.is_duration(column.type):
        digits = _DIGITS[column.type.unit]
        ticks = column.view(pa.int64()).to_pylist()
        return strings(["" if each is None else _clock(each, digits) for each in ticks])
    if column.type == pa.uuid():
        return strings([str(each or "") for each in column.to_pylist()])
    if isinstance(column.type, pa.JsonType):
        return column.storage
    named = b"ARROW:extension:name" in (field.metadata or ())
    if named or isinstance(column.type, pa.BaseExtensionType):
        raise StreamhikError(f"--keep: the type of {field.name!r} needs an OUTPUT named .parquet")
    return column


def _clock(ticks: int, digits: int) -> str:
    """Spell durations as hours, minutes and seconds, which pandas, SQL and spreadsheets read."""
    seconds, fraction = divmod(abs(ticks), 10**digits)
    minutes, seconds = divmod(seconds, 60)
    text = f"{'-' * (ticks < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return f"{text}.{fraction:0{digits}}" if fraction else text


def no_formula(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would compute."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBERS.fullmatch(text) else text
