"""A block of rows to lines of LIBSVM text, each number in the fewest digits that read back.

The kernels print plain decimals. Python prints the hard numbers, which need an exponent or more
than 15 digits, and the kernels copy its text.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block, exact_values
from streamhik.runtime.compiler import compiled, inlined, u64

EMPTY_ROW = b" 0:0"  # a row without labels or features, since an empty line is no row

_SMALLEST_PLAIN = 1e-4  # Python and NumPy give anything smaller an exponent
_PLAIN_VALUE_LIMIT = 1e6  # from here on, the text of a float32 depends on NumPy's version
_DIGITS_LIMIT = 1e15  # with more digits, scaling a float64 can round to the wrong last one
_HARD = -1
_NUMBER_BYTES = len("-1.2345678901234567e-308,")
_ID_BYTES = len(f"{2**63 - 1}:")

_SCALES = np.array([float(10**power) for power in range(20)])
_POWERS = np.array([10**power for power in range(20)], np.uint64)
_DIGIT_PAIRS = np.frombuffer(b"".join(b"%02d" % pair for pair in range(100)), np.uint8)
_EMPTY_ROW = np.frombuffer(EMPTY_ROW, np.uint8)
_SPACE, _COMMA, _COLON, _MINUS, _POINT, _ZERO, _LINE_FEED = b" ,:-.0\n"


class _Numbers(NamedTuple):
    numbers: np.ndarray
    places: np.ndarray  # digits after the point; for a hard number, ~(its row of `hard_texts`)
    hard_texts: np.ndarray  # a row of bytes for each distinct hard number, padded with zeros


def print_rows(block: Block) -> memoryview:
    """Print a line for each row. The block's labels must be numbers that fit a float64."""
    assert block.labels is not None
    labels = _prepare(block.labels.astype(np.float64), np.float64, _DIGITS_LIMIT, _label_texts)
    values = _prepare(block.data, np.float32, _PLAIN_VALUE_LIMIT, _value_texts)
    label_indptr = np.arange(block.rows + 1) if block.label_indptr is None else block.label_indptr
    room = (
        len(block.labels) * _NUMBER_BYTES
        + len(block.data) * (_ID_BYTES + _NUMBER_BYTES)
        + block.rows * (len(EMPTY_ROW) + 1)
    )
    text = np.empty(room, np.uint8)
    size = _put_rows(text, label_indptr, labels, block.indptr, block.indices, values)
    return text[:size].data


def _prepare(
    numbers: np.ndarray,
    precision: type,
    plain_limit: float,
    texts_of: Callable[[np.ndarray], list[str]],
) -> _Numbers:
    """Find each number's decimal places. Below `plain_limit`, reading rounds to `precision`."""
    places = np.empty(len(numbers), np.int64)
    if not _find_places(numbers.astype(precision, copy=False), plain_limit, places):
        return _Numbers(numbers, places, np.empty((0, 0), np.uint8))
    hard = np.flatnonzero(places == _HARD)
    distinct, inverse = np.unique(numbers[hard], return_inverse=True)
    places[hard] = ~inverse
    texts = np.array([text.removesuffix(".0") for text in texts_of(distinct)], bytes)
    return _Numbers(numbers, places, texts.view(np.uint8).reshape(len(texts), -1))


def _label_texts(labels: np.ndarray) -> list[str]:
    return list(map(repr, labels.tolist()))


def _value_texts(values: np.ndarray) -> list[str]:
    """Spell each value so that it reads back the same by way of float64."""
    texts: list[str] = values.astype(np.float32).astype(str).tolist()
    for at in np.flatnonzero(exact_values(np.array(texts, np.float64)) != values):
        texts[at] = repr(float(values[at]))  # it is not rounded, or rounding twice moved it
    return texts


@compiled
def _find_places(numbers: np.ndarray, plain_limit: float, places: np.ndarray) -> int:
    """Fill `places`, and count the hard numbers."""
    n_hard = 0
    for at in range(len(numbers)):
        size = abs(np.float64(numbers[at]))
        plain = _SMALLEST_PLAIN <= size < plain_limit or size == 0
        places[at] = _fewest_places(size, numbers.dtype.type) if plain else _HARD
        n_hard += places[at] == _HARD
    return n_hard


@inlined
def _fewest_places(size: float, precision: type) -> int:
    if size == np.rint(size):
        return 0
    for places in range(1, len(_SCALES)):
        digits = np.rint(size * _SCALES[places])
        if digits >= _DIGITS_LIMIT:
            break
        if precision(digits / _SCALES[places]) == size:  # both exact, so it rounds as reading does
            return places
    return _HARD


@compiled
def _put_rows(
    text: np.ndarray,
    label_indptr: np.ndarray,
    labels: _Numbers,
    indptr: np.ndarray,
    ids: np.ndarray,
    values: _Numbers,
) -> int:
    """Print the rows into `text`. Like each `_put` function, this returns where they end."""
    end = u64(0)
    for row in range(len(indptr) - 1):
        start = end
        for at in range(label_indptr[row], label_indptr[row + 1]):
            if end > start:
                end = _put_byte(text, end, _COMMA)
            end = _put_number(text, end, labels, u64(at))
        for at in range(indptr[row], indptr[row + 1]):
            end = _put_byte(text, end, _SPACE)
            end = _put_whole(text, end, u64(ids[u64(at)]))
            end = _put_byte(text, end, _COLON)
            end = _put_number(text, end, values, u64(at))
        if end == start:
            end = _put_text(text, end, _EMPTY_ROW)
        end = _put_byte(text, end, _LINE_FEED)
    return int(end)


@inlined
def _put_number(text: np.ndarray, end: int, source: _Numbers, at: int) -> int:
    number, places = np.float64(source.numbers[at]), source.places[at]
    if places < 0:
        return _put_text(text, end, source.hard_texts[~places])
    if number < 0:
        end = _put_byte(text, end, _MINUS)
    whole = u64(np.int64(abs(number)))
    end = _put_whole(text, end, whole)
    if places:
        digits = u64(np.int64(np.rint(abs(number) * _SCALES[places])))
        end = _put_byte(text, end, _POINT)
        end = _put_digits(text, end, digits - whole * _POWERS[places], u64(places))
    return end


@inlined
def _put_whole(text: np.ndarray, end: int, whole: int) -> int:
    count = u64(1)
    while whole >= _POWERS[count]:
        count += u64(1)
    return _put_digits(text, end, whole, count)


@inlined
def _put_digits(text: np.ndarray, end: int, digits: int, count: int) -> int:
    """Print `count` digits, with leading zeros. Two at a time halves the divisions."""
    left = count
    while left >= u64(2):
        left -= u64(2)
        pair = digits % u64(100) * u64(2)
        digits //= u64(100)
        text[end + left] = _DIGIT_PAIRS[pair]
        text[end + left + u64(1)] = _DIGIT_PAIRS[pair + u64(1)]
    if left:
        text[end] = u64(_ZERO) + digits
    return end + count


@inlined
def _put_text(text: np.ndarray, end: int, padded: np.ndarray) -> int:
    for byte in padded:
        if byte:
            end = _put_byte(text, end, byte)
    return end


@inlined
def _put_byte(text: np.ndarray, end: int, byte: int) -> int:
    text[end] = byte
    return end + u64(1)
