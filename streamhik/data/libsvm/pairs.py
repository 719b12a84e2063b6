"""The usual pairs of LIBSVM text, a window at a time, in loops that have no branches to mispredict.

A usual pair has an id of up to 8 digits. Its value, after any minus, has up to 7 digits, or is a
digit, a point and up to 21 more. The scanner reads all others by itself.
"""

from typing import NamedTuple

import numpy as np

from streamhik.data.libsvm.lanes import (
    WIDE,
    ZEROS,
    first_digits,
    last_digits,
    later,
    ones,
    places_of,
    value_of,
    word_at,
)
from streamhik.runtime.compiler import inlined, trailing_zeros, u64

WINDOW = 4096  # bytes, whose pairs stay in the fastest cache
UNUSUAL = u64(2**64 - 1)  # in place of where a pair starts
_ROOM = WINDOW + 72  # with the places that are written past the last
# The fields lie at constant distances in one array, so LLVM can see that they do not overlap.
START, END, ID, _FIRST, _SECOND, _THIRD = (u64(n * _ROOM) for n in range(6))
_MINUS, _DOT, _COLON = b"-.:"
_POINT = u64((_DOT ^ ord("0")) << 8)
_0, _1, _8, _ALL = (u64(n) for n in (0, 1, 8, 2**64 - 1))


class Pairs(NamedTuple):
    """The parsed pairs of a window, one for each colon."""

    fields: np.ndarray
    values: np.ndarray

    @classmethod
    def room(cls) -> "Pairs":
        return cls(np.empty(6 * _ROOM, np.uint64), np.empty(_ROOM, np.float32))


@inlined
def list_pairs(text: np.ndarray, start: int, stop: int, pairs: Pairs) -> int:
    """Parse a window's pairs, and return how many there are. `start` is at least 8."""
    fields = pairs.fields
    count = dots = _0
    for at in range(start, stop, u64(WIDE)):
        dots |= places_of(text, at, _DOT)
        bits = places_of(text, at, _COLON)
        end = count + u64(ones(bits))
        while True:
            for k in range(8):
                fields[START + count + u64(k)] = at + trailing_zeros(bits)
                bits &= bits - _1
            count += _8
            if not bits:
                break
        count = end
    for k in range(count):
        colon = fields[START + k]
        digits = colon + _1 + u64(text[colon + _1] == _MINUS)
        fields[END + k] = digits
        fields[ID + k] = word_at(text, colon - _8)
        fields[_FIRST + k] = word_at(text, digits)
    if dots:
        for k in range(count):
            fields[_SECOND + k] = word_at(text, fields[END + k] + _8)
            fields[_THIRD + k] = word_at(text, fields[END + k] + _8 + _8)
        for k in range(count):
            value, length, certain = _decimal(fields, k)
            _finish(pairs, k, value, length, certain)
    else:
        for k in range(count):
            value, length, certain = _whole(fields, k)
            _finish(pairs, k, value, length, certain)
    return count


@inlined
def _whole(fields: np.ndarray, k: int) -> tuple[np.float32, int, bool]:
    """Return a whole value without its sign, its length, and whether both are certain."""
    first = fields[_FIRST + k] ^ ZEROS
    length = first_digits(first)
    value = np.int32(value_of(later(first, _8 - length)))
    return np.float32(value), length, length < _8  # 8 digits may be too many for float32


@inlined
def _decimal(fields: np.ndarray, k: int) -> tuple[np.float32, int, bool]:
    """Parse a decimal. Once its first digit replaces the point, 16 digits spell 10^14 times it."""
    first = fields[_FIRST + k] ^ ZEROS
    second = fields[_SECOND + k] ^ ZEROS
    third = fields[_THIRD + k] ^ ZEROS
    pointed = first & u64(0xFF00) == _POINT
    first = first & ~u64(0xFFFF) | (first & u64(0xFF)) << _8 if pointed else first
    in_first = first_digits(first)
    in_second = first_digits(second) if in_first == _8 else _0
    in_third = first_digits(third) if in_second == _8 else _0
    first = first & ~later(_ALL, in_first) if pointed else later(first, _8 - in_first)
    second &= ~later(_ALL, in_second)
    digits = np.int32(value_of(first)) * 1e8 + np.int32(value_of(second))
    value = digits / (1e14 if pointed else 1e8)  # of exact doubles, so it is rounded correctly
    settled = np.float32(value) == np.float32(value + 2e-14 if in_third else value)
    short = in_third < _8 if pointed else in_first < _8
    return np.float32(value), in_first + in_second + in_third, short & settled


@inlined
def _finish(pairs: Pairs, k: int, value: np.float32, length: int, certain: bool) -> None:
    fields, values = pairs
    colon = fields[START + k]
    feature = fields[ID + k] ^ ZEROS
    width = last_digits(feature)
    values[k] = value if fields[END + k] == colon + _1 else -value
    fields[START + k] = colon - width if (width != _0) & (value > 0) & certain else UNUSUAL
    fields[END + k] += length
    fields[ID + k] = value_of(feature & later(_ALL, _8 - width))
