"""Hashes of cells and of their words, straight from Arrow's buffers.

Models store these hashes, so neither the arithmetic nor the kinds of characters may change.
"""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhik.data.words.cut import LONGEST_NGRAM, Cut
from streamhik.data.words.ids import HASH_BITS
from streamhik.data.words.strings import taken
from streamhik.runtime.compiler import compiled, inlined, mix, u64

FIRST_HASH = 1 << 24
LONGEST_WORD = 40  # a longer run of characters is known by its grams alone
LONGEST_NAME = 60
_SEED = 0x243F6A8885A308D3
_FACTOR = 0x2545F4914F6CDD1D
_EDGE = ord(" ")  # marks a word's ends in its grams
_MINUS, _POINT, _COMMA, _ZERO, _CAPITAL_A = b"-.,0A"
_RING = 2 * LONGEST_NGRAM  # a power of two
_BLANKS = re.compile("[\0- ]+")

# A blank parts words. A sign is a word by itself. A word in an unspaced script always has grams.
# A mark is a blank that is also a token, but stays out of pairs, which keeps rows short.
LETTER, UNSPACED, SIGN, BLANK, MARK = range(5)
# Code points, with later lines overruling earlier ones. Any other is a letter. Python's own
# tables would change with its version.
_RANGES = [
    (BLANK, "0-2f 3a-60 7b-bf d7 f7"),  # with the underscore, so that identifiers share parts
    (UNSPACED, "e00-eff 1000-109f 1780-17ff 3040-30ff"),  # Thai, Lao, Burmese, Khmer, kana
    (BLANK, "55a-55f 589-58a 5be 5c0 5c3 5f3-5f4 60c 61b-61f 66a-66d 6d4 964-965 e4f e5a-e5b"),
    (BLANK, "f04-f14 104a-104b 1360-1368 1680 17d4-17d6 1800-180a 2000-206f 2500-259f"),
    (BLANK, "2e00-2e7f 3000-3004 3008-3020 3030 30a0 30fb fe00-fe1f fe30-fe6f feff fffc-fffd"),
    (MARK, "21-2f 3a-40 5b-5e 60 7b-7e a1-ac ae-bf d7 f7 55a-55f 589 60c 61b 61f 6d4 964-965"),
    (MARK, "2010-2027 2030-205e 2500-259f 3001-3004 3008-3020 3030 30fb"),
    (SIGN, "21 24-25 3f a2-a5 e3f 20a0-20cf"),  # ! ? % and currencies
    (SIGN, "2190-24ff 25a0-2bff 1f000-1faff"),  # symbols and emoji
    (SIGN, "3400-9fff f900-faff 20000-3ffff"),  # ideographs, whose pairs are most Chinese words
]


def _kinds() -> np.ndarray:
    kinds = np.zeros(1 << 21, np.uint8)
    for kind, ranges in _RANGES:
        for span in ranges.split():
            first, _, last = span.partition("-")
            kinds[int(first, 16) : int(last or first, 16) + 1] = kind
    return kinds


KINDS = _kinds()


class Tokens(NamedTuple):
    """Cell i has `hashes[indptr[i]:indptr[i + 1]]`, each once, in the order of first use."""

    indptr: np.ndarray
    hashes: np.ndarray
    counts: np.ndarray


class _Tally(NamedTuple):
    hashes: np.ndarray
    counts: np.ndarray
    # Where each was first seen: the bytes of a word or gram, and those of a pair's second word.
    # A gram has its two ~ there, and a shape its digits. No rows unless names are wanted.
    spans: np.ndarray
    # A hash table of places in `hashes`. A place before the cell's first marks a free slot.
    slots: np.ndarray


def hash_categories(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, a hash of its category and one of its spelling. A null is an empty cell.

    Neither depends on outer blanks, composed accents, or the `.0` that pandas gives a whole number
    in a column with gaps. The first does not depend on case or on a code's leading zeros either.
    """
    hashes, spellings, beyond_ascii = _hashed(array, trim=True)
    if len(rows := np.flatnonzero(beyond_ascii)):
        # Unicode's rules are slow, so only the distinct cells that need them take them.
        coded = _arrow("dictionary_encode", taken(array, rows))
        codes = np.frombuffer(coded.indices.buffers()[1], np.int32, len(rows))
        cells = _arrow("utf8_trim_whitespace", coded.dictionary)
        cells = _arrow("replace_substring_regex", cells, r"^(-?\d+)\.0$", r"\1")
        spellings[rows] = _hashed(_arrow("utf8_normalize", cells, "NFD"), trim=False)[1][codes]
        # The way to lower case leads through capitals, as a final sigma has none of its own.
        cells = _arrow("utf8_lower", _arrow("utf8_upper", _arrow("utf8_normalize", cells, "NFKD")))
        hashes[rows] = _hashed(_arrow("replace_substring", cells, "ß", "ss"), trim=False)[0][codes]
    return hashes, spellings


def hash_words(array: pa.Array, cut: Cut) -> Tokens:
    """Each cell's tokens. In a run of characters, blanks that follow each other are one space.

    A shape is how many digits a word has, which is all that telephone numbers have in common.
    """
    return _tokens(*_buffers(_folded(array)), cut, with_spans=False)[0]


def spell_words(array: pa.Array, cut: Cut, hashes: np.ndarray) -> list[str]:
    """The text of each hash, or "" if no cell has it.

    In a gram, ~ is the rest of the word. A shape has a # for each digit, and a run a ␣ for a space.
    """
    offsets, text = _buffers(_folded(array))
    tokens, spans = _tokens(offsets, text, cut, with_spans=True)
    wanted = np.flatnonzero(np.isin(tokens.hashes, hashes))
    found, firsts = np.unique(tokens.hashes[wanted], return_index=True)
    where = dict(zip(found.tolist(), spans[wanted[firsts]].tolist(), strict=True))
    return [_spell(text, *where[h]) if h in where else "" for h in np.asarray(hashes).tolist()]


def _hashed(array: pa.Array, trim: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hashes, spellings = np.empty((2, len(array)), np.int64)
    beyond_ascii = np.empty(len(array), bool)
    _hash_cells(*_buffers(_filled(array)), trim, hashes, spellings, beyond_ascii)
    return hashes, spellings, beyond_ascii


def _spell(text: np.ndarray, start: int, stop: int, before: int, after: int) -> str:
    name = _BLANKS.sub("␣", text[start:stop].tobytes().decode())
    if not name:
        name = "#" * before
    elif after > 1:
        name += " " + text[before:after].tobytes().decode()
    else:
        name = "~" * before + name + "~" * after
    name = unicodedata.normalize("NFC", name)
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _arrow(function: str, *arguments: Any) -> pa.Array:
    pool = pa.system_memory_pool()  # Arrow's own would reserve a gigabyte
    return getattr(pc, function)(*arguments, memory_pool=pool)


def _filled(array: pa.Array) -> pa.Array:
    array = _arrow("cast", array, pa.large_string())
    return _arrow("coalesce", array, pa.scalar("", array.type)) if array.null_count else array


def _folded(array: pa.Array) -> pa.Array:
    """The cells in lower case and NFKD, since Arrow's versions differ on the composed forms."""
    # Arrow's `ascii_lower` reads past the end of a slice that has been cast, so it gets a copy.
    array = _arrow("ascii_lower", _filled(pa.concat_arrays([array], pa.system_memory_pool())))
    # Unicode's rules are slow, so only the cells that need them take them.
    wide = _arrow("invert", _arrow("string_is_ascii", array))
    if not wide.true_count:
        return array
    cells = _arrow("utf8_normalize", _arrow("filter", array, wide), "NFKD")
    return _arrow("replace_with_mask", array, wide, _arrow("utf8_lower", cells))


def _buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, text = array.buffers()
    offsets = np.frombuffer(offsets if len(array) else bytes(8), np.int64)
    offsets = offsets[array.offset : array.offset + len(array) + 1]
    text = np.frombuffer(text or b"", np.uint8)
    # One type of argument, so one compilation.
    offsets.flags.writeable = text.flags.writeable = False
    return offsets, text


def _tokens(
    offsets: np.ndarray, text: np.ndarray, cut: Cut, with_spans: bool
) -> tuple[Tokens, np.ndarray]:
    cells = max(len(offsets) - 1, 0)
    indptr = np.zeros(cells + 1, np.int64)
    # A guess that suits prose. The arrays grow if it is short, and are cut to size at the end.
    room = int((offsets[-1] - offsets[0]) * min(cut.tokens_a_byte, 1)) + 64 if cells else 0
    hashes = np.empty(room, np.int64)
    counts = np.empty(room, np.float32)
    spans = np.empty((room * with_spans, 4), np.int64)
    slots = 1 << 14
    done = 0
    while True:
        tally = _Tally(hashes, counts, spans, np.full(slots, -1, np.int64))
        if cut.ngrams:
            recent = np.zeros((2, _RING), np.int64)
            done, crowded = _count_runs(offsets, text, cut.ngrams, recent, done, indptr, tally)
        else:
            done, crowded = _count(offsets, text, KINDS, cut.grams, cut.marks, done, indptr, tally)
        if done < cells and crowded:
            slots *= 4
            continue
        room = 2 * room if done < cells else indptr[-1]
        hashes.resize(room, refcheck=False)
        counts.resize(room, refcheck=False)
        spans.resize((room * with_spans, 4), refcheck=False)
        if done == cells:
            return Tokens(indptr, hashes, counts), spans


@inlined
def _step(state: int, code: int) -> int:
    return (u64(state) ^ u64(code)) * u64(_FACTOR)


@inlined
def _finish(state: int) -> int:
    bits = np.int64(mix(state) >> u64(64 - HASH_BITS))
    return int(bits + FIRST_HASH if bits < FIRST_HASH else bits)


@inlined
def _is_blank(byte: int) -> bool:
    return byte <= _EDGE and (byte >= 0x1C or 0x09 <= byte <= 0x0D)


@inlined
def _trimmed(text: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """A cell's bytes without its outer blanks, and without the `.0` of a whole number."""
    while start < stop and _is_blank(text[u64(start)]):
        start += 1
    while start < stop and _is_blank(text[u64(stop - 1)]):
        stop -= 1
    if stop - start > 2 and text[u64(stop - 2)] == _POINT and text[u64(stop - 1)] == _ZERO:
        first = start + (text[u64(start)] == _MINUS)
        if 0 < _digits(text, first, stop - 2) == stop - 2 - first:
            stop -= 2
    return start, stop


@compiled
def _hash_cells(
    offsets: np.ndarray,
    text: np.ndarray,
    trim: bool,
    hashes: np.ndarray,
    spellings: np.ndarray,
    beyond_ascii: np.ndarray,
) -> None:
    for cell in range(len(hashes)):
        start, stop = offsets[cell], offsets[cell + 1]
        if trim:
            start, stop = _trimmed(text, start, stop)
        category = spelling = u64(_SEED)
        padded = start < stop and text[u64(start)] == _ZERO
        if padded and _digits(text, start, stop) == stop - start:
            while start < stop and text[u64(start)] == _ZERO:
                spelling = _step(spelling, _ZERO)
                start += 1
        bits = 0
        for at in range(start, stop):
            byte = int(np.int64(text[u64(at)]))
            spelling = _step(spelling, byte)
            category = _step(category, byte | (u64(byte - _CAPITAL_A) < u64(26)) << 5)
            bits |= byte
        hashes[cell] = _finish(category)
        spellings[cell] = _finish(spelling)
        beyond_ascii[cell] = bits >= 0x80


@inlined
def _decode(text: np.ndarray, at: int) -> tuple[int, int]:
    """The code point at a byte, and where the next starts. Arrow has checked the UTF-8."""
    code = int(np.int64(text[u64(at)]))
    if code < 0x80:
        return code, at + 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> size
    for byte in range(at + 1, at + size):
        code = code << 6 | text[u64(byte)] & 0x3F
    return code, at + size


@inlined
def _digits(text: np.ndarray, start: int, stop: int) -> int:
    digits = 0
    for at in range(start, stop):
        digits += 0x30 <= text[u64(at)] <= 0x39
    return digits


@inlined
def _add(
    tally: _Tally, first: int, used: int, mask: int, state: int, span: tuple[int, int, int, int]
) -> int:
    """Count a token of the cell whose tokens lie from `first` to `used`. Gives the new `used`."""
    token = _finish(state)
    slot = token & mask
    while tally.slots[u64(slot)] >= first:
        place = tally.slots[u64(slot)]
        if tally.hashes[u64(place)] == token:
            tally.counts[u64(place)] += np.float32(1)
            return used
        slot = (slot + 1) & mask
    tally.slots[u64(slot)] = used
    tally.hashes[u64(used)] = token
    tally.counts[u64(used)] = 1
    if len(tally.spans):
        for k in range(4):
            tally.spans[used, k] = span[k]
    return used + 1


@inlined
def _add_grams(
    tally: _Tally,
    first: int,
    used: int,
    mask: int,
    limit: int,
    text: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Count the 4-grams of a word of three characters or more, while there is room."""
    recent = u64(_EDGE)  # the last three characters, in 21 bits each
    seen = 1
    left = start
    at = start
    while at <= stop and used < limit:
        code, after = _decode(text, at) if at < stop else (_EDGE, stop + 1)
        seen += 1
        if seen > 5:
            left = _decode(text, left)[1]
        if seen >= 4:
            span = (left, min(after, stop), int(seen > 4), int(at < stop))
            used = _add(tally, first, used, mask, _step(mix(recent), code), span)
        recent = (recent << u64(22)) >> u64(1) | u64(code)
        at = after
    return used


@inlined
def _room(tally: _Tally, first: int, length: int) -> tuple[int, int]:
    """The mask of the slots for a cell of this many bytes, and the place where its tokens end."""
    # Two tokens a byte, and one, are the most. A short cell keeps to a few cache lines.
    size = 64
    while size < min(4 * length + 8, len(tally.slots)):
        size *= 2
    return size - 1, min(first + size // 2, len(tally.hashes) - 2)


@compiled
def _count_runs(
    offsets: np.ndarray,
    text: np.ndarray,
    n: int,
    recent: np.ndarray,
    done: int,
    indptr: np.ndarray,
    tally: _Tally,
) -> tuple[int, bool]:
    """As `_count`, for runs of `n` characters, by a rolling hash. A shorter cell is one run."""
    codes, starts = recent[0], recent[1]  # of the last characters, in a ring
    oldest = u64(1)  # the factor of the character that leaves the run
    for _ in range(n):
        oldest *= u64(_FACTOR)
    for cell in range(done, len(indptr) - 1):
        at, end = offsets[cell], offsets[cell + 1]
        while at < end and text[u64(end - 1)] <= _EDGE:
            end -= 1
        first = used = indptr[cell]
        mask, limit = _room(tally, first, end - at)
        state, seen, last = u64(0), 0, _EDGE
        while at < end:
            start = at
            code, at = _decode(text, at)
            code = max(code, _EDGE)
            if max(code, last) == _EDGE:
                continue
            last = code
            codes[u64(seen % _RING)], starts[u64(seen % _RING)] = code, start
            state = state * u64(_FACTOR) + u64(code)
            if seen >= n:
                state -= oldest * u64(codes[u64((seen - n) % _RING)])
            seen += 1
            if seen >= n or at == end:
                start = starts[u64(max(seen - n, 0) % _RING)]
                used = _add(tally, first, used, mask, state, (start, at, 0, 0))
                if used >= limit:
                    return cell, limit > first + mask // 2
        indptr[cell + 1] = used
    return len(indptr) - 1, False


@compiled
def _count(
    offsets: np.ndarray,
    text: np.ndarray,
    kinds: np.ndarray,
    grams: bool,
    marks: bool,
    done: int,
    indptr: np.ndarray,
    tally: _Tally,
) -> tuple[int, bool]:
    """Go on from cell `done` until one does not fit. Gives it, and whether slots are short."""
    for cell in range(done, len(indptr) - 1):
        at = offsets[cell]
        end = offsets[cell + 1]
        first = used = indptr[cell]
        mask, limit = _room(tally, first, end - at)
        last = u64(0)
        last_start = last_stop = 0
        while at < end:
            start = at
            code, at = _decode(text, at)
            kind = kinds[u64(code)]
            if kind == BLANK or (kind == MARK and not marks):
                continue
            state = _step(_SEED, code)
            if kind == MARK:
                if at < end:  # two are one token, as in :) and ++, unless the second ends a clause
                    code, after = _decode(text, at)
                    if kinds[u64(code)] == MARK and code != _COMMA and code != _POINT:
                        state, at = _step(state, code), after
                used = _add(tally, first, used, mask, state, (start, at, 0, 0))
                if used >= limit:
                    return cell, limit > first + mask // 2
                continue
            length = 1
            while kind != SIGN and at < end:
                code, after = _decode(text, at)
                if kinds[u64(code)] >= SIGN:
                    break
                kind = max(kind, kinds[u64(code)])
                state = _step(state, code)
                length += 1
                at = after
            is_word = length <= LONGEST_WORD
            if is_word and used < limit:
                used = _add(tally, first, used, mask, state, (start, at, 0, 0))
                if last_stop:
                    span = (last_start, last_stop, start, at)
                    used = _add(tally, first, used, mask, _step(mix(last), state), span)
                digits = _digits(text, start, at) if grams else 0
                if digits:
                    used = _add(tally, first, used, mask, digits, (0, 0, digits, 0))
            if length >= 3 and (grams or kind == UNSPACED or not is_word):
                used = _add_grams(tally, first, used, mask, limit, text, start, at)
            if used >= limit:
                return cell, limit > first + mask // 2
            last = state
            last_start = start
            last_stop = at if is_word else 0
        indptr[cell + 1] = used
    return len(indptr) - 1, False
