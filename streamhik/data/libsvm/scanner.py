"""The compiled inner loops of the LIBSVM parser. `parser.py` sizes their arrays and calls them.

`text` ends with a line end and then PADDING more bytes, so every loop meets a byte that stops it
and a wide load stays inside. Positions are unsigned, which spares the wraparound test.
"""

from typing import Any

import numpy as np

from streamhik.data.blocks import EXACT_FROM, EXACT_TO
from streamhik.data.libsvm.lanes import (
    WIDE,
    ZEROS,
    first_digits,
    later,
    ones,
    places_of,
    value_of,
    word_at,
)
from streamhik.data.libsvm.pairs import END, ID, START, WINDOW, Pairs, list_pairs
from streamhik.runtime.compiler import compiled, inlined

PADDING = WIDE
MAX_ID = 2**63 - 2  # the number of columns, one more, is an int64

U = np.uint64
_0, _1, _3, _4, _8, _10 = (U(n) for n in (0, 1, 3, 4, 8, 10))
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _COLON, _E = b"\t\n\r #+,-.0:e"
_BOM = U(int.from_bytes(b"\xef\xbb\xbf", "little"))
_QID = U(int.from_bytes(b"qid:", "little"))
_TENS = np.array([float(10**n) for n in range(309)])

# How well `_number` knows a number.
_EXACT, _CLOSE, _UNKNOWN, _INVALID = 0, 1, 2, 3
_CLOSE_ERROR = 2.0**-46  # well above the roundings of 100 digits taken eight at a time


@inlined
def _eight_digits(word: U) -> tuple[U, U]:
    """The value and the count of the digits that `word` starts with."""
    count = first_digits(word ^ ZEROS)
    return value_of(later(word ^ ZEROS, _8 - count)), count


@inlined
def _digits(text: np.ndarray, at: U, value: float) -> tuple[float, U]:
    """Append the digits at `at` to `value`, which stays exact below 2^53."""
    while True:
        group, count = _eight_digits(word_at(text, at))
        value = value * _TENS[count] + np.int64(group)
        at += count
        if U(text[at] - _ZERO) >= _10:
            return value, at


@inlined
def _number(text: np.ndarray, at: U) -> tuple[float, U, int]:
    """The decimal number at `at`, where it ends, and how well it is known."""
    sign = 1.0
    if text[at] < _DOT:
        sign -= 2.0 * (text[at] == _MINUS)
        at += U((text[at] == _MINUS) | (text[at] == _PLUS))
    start = at
    if (text[at + _1] == _DOT) & (U(text[at] - _ZERO) < _10):
        value, at = float(text[at] - _ZERO), at + _1
    else:
        value, at = _digits(text, at, 0.0)
    count, power = np.int64(at - start), np.int64(0)
    if text[at] == _DOT:
        start = at + _1
        value, at = _digits(text, start, value)
        power = np.int64(start - at)
        count -= power
    if text[at] | 32 == _E:
        after = text[at + _1]
        start = at + _1 + U((after == _MINUS) | (after == _PLUS))
        exponent, at = _digits(text, start, 0.0)
        if at == start:
            return 0.0, at, _INVALID
        shift = np.int64(exponent) if exponent < 1e9 else np.int64(10**9)
        power += -shift if after == _MINUS else shift
    if count == 0:
        return 0.0, at, _INVALID
    size = U(-power if power <= 0 else power)
    if count > 100 or size > U(308):
        return 1.0, at, _UNKNOWN
    # One operation on two exact doubles is rounded correctly.
    known = _EXACT if (value < 2.0**53) & (size <= U(22)) else _CLOSE
    return sign * (value / _TENS[size] if power <= 0 else value * _TENS[size]), at, known


@inlined
def _usual_pairs(
    text: np.ndarray, pairs: Pairs, window: Any, row: Any, ids: np.ndarray, values: np.ndarray
) -> tuple[Any, Any]:
    """Take rising pairs of the usual kind, as long as they follow one another.

    `window` is its next pair, its count and its end. `row` is the position in the text, the count
    of values, and the smallest id that keeps the row rising. Returns both anew.
    """
    k, listed, stop = window
    at, n, least = row
    fields = pairs.fields
    last = U(len(text) - PADDING)
    while True:
        while k < listed and fields[END + k] <= at:
            k += _1
        while k < listed:
            end = fields[END + k]
            if fields[START + k] != at or fields[ID + k] < least or text[end] > _SPACE:
                return (k, listed, stop), (at, n, least)
            ids[n] = fields[ID + k]
            values[n] = pairs.values[k]
            least = fields[ID + k] + _1
            at = end + U(text[end] == _SPACE)
            n += _1
            k += _1
        if stop >= last:
            return (k, listed, stop), (at, n, least)
        k = _0
        listed = list_pairs(text, stop, min(stop + U(WINDOW), last), pairs)
        stop += U(WINDOW)


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR) | (byte == _HASH)


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@inlined
def _in_word(byte: int) -> bool:
    return (byte > _SPACE) & (byte != _COMMA) & (byte != _COLON)


@compiled
def count_marks(text: np.ndarray) -> tuple[np.int64, ...]:
    """How many colons, commas, line feeds and carriage returns there are."""
    colons = commas = feeds = returns = np.int64(0)
    size = U(len(text))
    whole = size - size % U(WIDE)
    for at in range(_0, whole, U(WIDE)):
        colons += ones(places_of(text, at, _COLON))
        commas += ones(places_of(text, at, _COMMA))
        feeds += ones(places_of(text, at, _LF))
        returns += ones(places_of(text, at, _CR))
    for byte in text[whole:]:
        colons, commas = colons + (byte == _COLON), commas + (byte == _COMMA)
        feeds, returns = feeds + (byte == _LF), returns + (byte == _CR)
    return colons, commas, feeds, returns


@compiled
def scan(
    text: np.ndarray,
    labelled: bool,
    multilabel: bool,
    words: bool,
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    label_indptr: np.ndarray,
    labels: np.ndarray,
    hard: np.ndarray,
    large: np.ndarray,
    pairs: Pairs,
) -> tuple[bool, U, U, bool, U, U]:
    """Fill the arrays with rows, as written, up to the first bad one.

    Returns whether all were good, the count of good rows, the largest id, whether `tidy` has
    work to do, and the count of numbers left for `float()`. As many of those as fit go into
    `hard`, as (start, end, place): the place is in `values`, or, complemented, in `labels`.
    Labels that are `words` all go there. Last comes the count of `values` from `EXACT_FROM` on,
    which also go into `large` without rounding, as far as they fit.
    """
    end = U(len(text) - PADDING)
    at = rows = n = n_labels = n_hard = n_large = largest = _0
    untidy = False
    window = _0, _0, _8
    while at < end:
        if word_at(text, at) & U(0xFFFFFF) == _BOM:  # on any line, as files get concatenated
            at += _3
        while _is_blank(text[at]):
            at += _1
        if not _ends_line(text[at]):
            more = labelled
            if multilabel:  # a row without labels starts with a pair
                ahead = at
                while _in_word(text[ahead]) and (words or text[ahead] != _HASH):
                    ahead += _1
                more = text[ahead] != _COLON
            while more:
                if words:
                    label, stop = 0.0, at
                    while _in_word(text[stop]):
                        stop += _1
                    known = _UNKNOWN if stop > at else _INVALID
                else:
                    label, stop, known = _number(text, at)
                more = multilabel & (text[stop] == _COMMA)
                if known == _INVALID or not (more | _is_blank(text[stop]) | _ends_line(text[stop])):
                    return False, rows, largest, untidy, n_hard, n_large
                if known != _EXACT:
                    n_hard = _defer(hard, n_hard, at, stop, ~np.int64(n_labels))
                labels[n_labels] = label + 0.0  # -0 is the class 0
                n_labels += _1
                at = stop + U(more)
                while _is_blank(text[at]):
                    at += _1

            if word_at(text, at) & U(0xFFFFFFFF) == _QID:
                start = at + _4 + U(text[at + _4] == _MINUS)
                at = start
                while U(text[at] - _ZERO) < _10:
                    at += _1
                if at == start:
                    return False, rows, largest, untidy, n_hard, n_large

            least = _0  # the smallest id that keeps the row rising
            while True:
                window, row = _usual_pairs(text, pairs, window, (at, n, least), ids, values)
                at, n, least = row
                largest = least - _1 if least > largest else largest
                feature, count = _eight_digits(word_at(text, at))
                if count == _0:
                    if _ends_line(text[at]):
                        break
                    if not _is_blank(text[at]):
                        return False, rows, largest, untidy, n_hard, n_large
                    at += _1
                    continue
                at += count
                while text[at] != _COLON:
                    digit = U(text[at] - _ZERO)
                    if digit >= _10 or feature > (U(MAX_ID) - digit) // _10:
                        return False, rows, largest, untidy, n_hard, n_large
                    feature = feature * _10 + digit
                    at += _1
                value, stop, known = _number(text, at + _1)
                if known != _EXACT:
                    if known == _INVALID:
                        return False, rows, largest, untidy, n_hard, n_large
                    low = np.float32(value * (1 - _CLOSE_ERROR))
                    high = np.float32(value * (1 + _CLOSE_ERROR))
                    if known == _UNKNOWN or low != high or EXACT_FROM <= abs(low) <= EXACT_TO:
                        n_hard = _defer(hard, n_hard, at + _1, stop, np.int64(n))
                        value, untidy = 1.0, True  # it may turn out to be zero
                single = np.float32(value)
                if abs(single) >= EXACT_FROM:
                    if np.isinf(single):
                        return False, rows, largest, untidy, n_hard, n_large
                    if n_large < U(len(large)):
                        large[n_large] = value
                    n_large += _1
                ids[n], values[n] = feature, single
                n += _1
                untidy |= (feature < least) | (single == 0)
                least = feature + _1
                largest = feature if feature > largest else largest
                # What ends a number is no digit, so the next turn refuses all but a separator.
                at = stop
                if text[at] == _SPACE:
                    at += _1
            rows += _1
            indptr[rows] = n
            if multilabel:
                label_indptr[rows] = n_labels
        while text[at] != _LF and text[at] != _CR:
            at += _1
        at += _1
    return True, rows, largest, untidy, n_hard, n_large


@inlined
def _defer(hard: np.ndarray, count: U, start: U, stop: U, place: U) -> U:
    if count < U(len(hard)):
        hard[count, 0], hard[count, 1], hard[count, 2] = start, stop, place
    return count + _1


@compiled
def tidy(indptr: np.ndarray, ids: np.ndarray, values: np.ndarray) -> int:
    """Sort each row and drop its zeros, in place. Returns the first row with an id twice, or -1."""
    start = kept = 0
    for row in range(len(indptr) - 1):
        stop = indptr[row + 1]
        gap = 0
        for i in range(start + 1, stop):
            if ids[U(i)] < ids[U(i - 1)]:
                gap = stop - start
        while gap > 1:  # Shell's sort, which needs no memory
            gap = gap * 4 // 9 if gap > 4 else 1
            for i in range(start + gap, stop):
                feature, value, j = ids[U(i)], values[U(i)], i
                while j - gap >= start and ids[U(j - gap)] > feature:
                    ids[U(j)], values[U(j)] = ids[U(j - gap)], values[U(j - gap)]
                    j -= gap
                ids[U(j)], values[U(j)] = feature, value
        previous = -1
        for i in range(start, stop):
            feature, value = ids[U(i)], values[U(i)]
            if feature == previous:
                return row
            ids[U(kept)], values[U(kept)] = feature, value
            kept += value != 0
            previous = feature
        indptr[row + 1] = kept
        start = stop
    return -1
