"""Arrow's arrays of any type as a table's columns: numbers, or strings without nulls."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streamhik.data.tables.arrow.buffers import DAY_SECONDS, arrow_numbers
from streamhik.data.words.strings import strings

POOL = pa.system_memory_pool()  # Arrow's own would reserve a gigabyte
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_BYTES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)
_ESCAPED = re.compile(rb"""[^ -~]|["'\\]""")
_EMPTY = strings([""])[0]
_PARQUET_INTERVAL = np.dtype([("months", "<u4"), ("days", "<u4"), ("ticks", "<u4")])
_ARROW_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("ticks", "i8")])


def from_numpy(values: np.ndarray) -> Any:
    """Shares their memory. `pyarrow.array` would import pandas."""
    values = np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


_NAN = from_numpy(np.array([np.nan]))[0]


def cast(array: Any, kind: Any) -> Any:
    return pc.cast(array, kind, safe=False, memory_pool=POOL)


def stored_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def value_type(kind: Any) -> Any:
    """The type of the values, however they are encoded."""
    kind = stored_type(kind)
    return kind.value_type if types.is_dictionary(kind) or types.is_run_end_encoded(kind) else kind


def is_bytes(kind: Any) -> bool:
    """Whether each cell is a run of bytes of any length."""
    return stored_type(kind) in _BYTES


def is_textual(kind: Any) -> bool:
    return is_bytes(value_type(kind)) or types.is_fixed_size_binary(value_type(kind))


def is_dated(kind: Any) -> bool:
    return types.is_date(value_type(kind)) or types.is_timestamp(value_type(kind))


def decoded(chunks: Any) -> Any:
    """A chunked array as one array of plain values, which `as_numbers` and `as_strings` take."""
    if types.is_dictionary(chunks.type):  # each chunk may have a dictionary of its own
        kind = chunks.type.value_type
        kind = pa.large_string() if kind == pa.string_view() else kind  # Arrow cannot take from it
        parts = [
            pc.take(cast(each.dictionary, kind), each.indices, memory_pool=POOL)
            for each in chunks.chunks
        ]
        return pa.concat_arrays(parts, POOL)
    array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks(POOL)
    if isinstance(array, pa.ExtensionArray) and array.type != pa.uuid():
        return array.storage
    if types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array, memory_pool=POOL)
    return cast(array, pa.float32()) if types.is_float16(array.type) else array


def as_numbers(array: Any) -> np.ndarray:
    """A null is NaN, and a date, a time of day or a duration is a number of days."""
    if types.is_interval(array.type):
        return interval_days(array)
    kind, ticks_a_day = array.type, 1
    if types.is_temporal(kind):
        unit = getattr(kind, "unit", "ms")
        ticks_a_day = 1 if types.is_date32(kind) else DAY_SECONDS * _TICKS_A_SECOND[unit]
        array = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif types.is_decimal(kind):  # which Arrow's direct cast does not round to the nearest
        array = cast(array, pa.string())
    array = cast(array, pa.float64())
    if array.null_count:
        array = pc.coalesce(array, _NAN, memory_pool=POOL)
    return arrow_numbers(array, np.float64, len(array)) / ticks_a_day


def interval_days(array: Any) -> np.ndarray:
    """Reads Arrow's intervals, or Parquet's, which come as 12 bytes. A month has 30 days."""
    of_arrow = types.is_interval(array.type)
    layout, unit = (_ARROW_INTERVAL, "ns") if of_arrow else (_PARQUET_INTERVAL, "ms")
    spans = np.frombuffer(array.buffers()[1], layout, array.offset + len(array))[array.offset :]
    days = 30.0 * spans["months"] + 5.25 * np.trunc(spans["months"] / 12) + spans["days"]
    days += spans["ticks"] / (DAY_SECONDS * _TICKS_A_SECOND[unit])
    return np.where(as_numbers(pc.is_valid(array, memory_pool=POOL)), days, np.nan)


def as_strings(array: Any) -> Any:
    """A null is the empty string. Models know categories by these spellings, so they must stay."""
    if array.type == pa.uuid():
        return strings([str(each or "") for each in array.to_pylist()])
    kind = array.type
    if types.is_duration(kind) or types.is_interval(kind):
        return as_strings(from_numpy(as_numbers(array)))
    if is_textual(kind) and kind not in _BYTES[:3]:
        return _respelled(cast(array, pa.large_binary()), _escaped)
    zoned = types.is_timestamp(kind) and kind.tz
    texts = cast(cast(array, pa.timestamp(kind.unit)) if zoned else array, pa.large_string())
    if types.is_timestamp(kind) or types.is_time(kind):
        without_zeros = r"^([^.]+)(?:(\.\d*[1-9])0*|\.0*)?$", r"\1\2+00" if zoned else r"\1\2"
        texts = pc.replace_substring_regex(texts, *without_zeros, memory_pool=POOL)
    elif types.is_decimal(kind) and kind.scale > 6:  # Arrow gives the smallest an exponent
        texts = _respelled(texts, lambda text: format(Decimal(text), "f"))
    elif types.is_floating(kind):  # Arrow gives other numbers an exponent than Python does
        unusual = pc.match_substring_regex(texts, r"e|^-?0\.0000", memory_pool=POOL)
        if pc.any(unusual, memory_pool=POOL).as_py():
            texts = _respelled(texts, lambda text: repr(float(text)))
    return pc.coalesce(texts, _EMPTY, memory_pool=POOL) if texts.null_count else texts


def _respelled(array: Any, spell: Callable[[Any], str]) -> Any:
    """Python spells each distinct value once."""
    coded = pc.dictionary_encode(array, "encode", memory_pool=POOL)
    texts = ["" if each is None else spell(each) for each in coded.dictionary.to_pylist()]
    return pc.take(strings(texts), coded.indices, memory_pool=POOL)


def _escaped(cell: bytes) -> str:
    return _ESCAPED.sub(lambda byte: b"\\x%02X" % ord(byte[0]), cell).decode()
