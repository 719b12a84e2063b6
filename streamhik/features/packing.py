"""Rows in about a byte a cell, and cut into stripes that threads can share.

The table is cut into chunks, which are dealt round to the *stripes*. Within a stripe a cell is
known by its *rank*: its place among that stripe's own entries. Busy features come first, so a
row's sorted ranks differ little, and their differences take few bits.

    row       its length in words; where each stripe after the first begins; the stripes
    stripe    the counts of its curves and of its flags; the curves' segment; the flags' segment
    segment   a byte for each group of eight ranks; then the groups

A group holds its ranks, or the differences between them, at the bits that the largest needs. Its
byte says which, and how many bits. So ranks that do not rise cost more, but are never wrong.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamhik.features.cells import HEADER, Extent, Packing, Rows
from streamhik.features.ids import Ids
from streamhik.runtime.compiler import (
    address,
    compiled,
    inlined,
    intrinsic,
    leading_zeros,
    load_bytes,
    prefetch,
    store_bytes,
    u64,
    viewing,
)

SLACK = 16  # words past the last row that packing and unpacking may touch
LONG_ROW = 256  # cells; sorting shorter rows triples the time to pack them, to save a sixth
_MOST_STRIPES = 8
_STRIPE_CELLS = 200  # of a mean row in each stripe, so that sweeping them outlasts an exchange
_CHUNK_FEATURES, _LEAST_SHIFT = 64, 7  # of a chunk; the processor fetches past smaller ones
_GROUP = 8
_DIFFERENCES = 64  # in a group's byte, beside its bits
_WIDEST = 28  # bits, beyond which two ranks might not lie within eight bytes
_TIERS = 8
_WINDOW = 2048  # words that are ranked together
_ALL = 2**32 - 1
_i64: Any = np.int64


def packing_for(cells: float, width: int) -> Packing:
    """For rows of so many cells on average, and curves of this width."""
    stripes = 1 << max(int(cells / _STRIPE_CELLS).bit_length() - 1, 0)
    shift = max((_CHUNK_FEATURES * width).bit_length() - 1, _LEAST_SHIFT)
    return Packing(min(stripes, _MOST_STRIPES), shift)


class Packer:
    """Packs plain rows. Any thread may call it."""

    def __init__(self, ids: Ids, packing: Packing) -> None:
        self._packing = packing
        # The complement of a flag's cell is its number plus 1.
        self._tiers = _tiers(ids.curves, ids.width, 0), _tiers(ids.flags, 1, 1)

    def __call__(self, words: np.ndarray, extent: Extent, flags: int) -> np.ndarray:
        """`flags` is how many there are by now, since only that tells their cells from curves'.

        The slack must follow the words in memory.
        """
        stripes, (rows, _, longest) = self._packing.stripes, extent
        if not stripes:
            return words
        out = np.empty(len(words) * 33 // 32 + 5 * stripes * rows + SLACK, np.uint32)
        buckets = np.empty(longest + _WINDOW + _GROUP, np.uint8)
        room = np.empty((3, len(buckets)), np.uint32)
        ends = np.empty(2 * _TIERS * stripes, np.uint32)
        return out[: _pack(words, self._packing, self._tiers, flags, buckets, room, ends, out)]


class Unpacker(NamedTuple):
    """A thread's room for its stripes of a few rows: all their curves, and then all their flags."""

    cells: np.ndarray
    bounds: np.ndarray  # int64: for each row in the room, where its segments begin and end
    first: int
    last: int

    @classmethod
    def of(cls, rows: Rows, part: int = 0, parts: int = 1, held: int = 1) -> "Unpacker | None":
        """For one of so many `parts` of the stripes, and `held` rows at a time.

        Plain rows need none. A kernel is compiled apart for that, and so pays nothing for packing.
        """
        if not (stripes := rows.packing.stripes):
            return None
        first, last = part * stripes // parts, (part + 1) * stripes // parts
        bounds = np.empty((held, 2 * (last - first) + 1), np.int64)
        bounds[:, 0] = np.arange(held) * (rows.longest + _GROUP)
        return cls(np.empty(held * (rows.longest + _GROUP), np.uint32), bounds, first, last)


@inlined
def unpack(rows: Rows, i: int, into: Unpacker, place: int) -> None:
    start, bounds = rows.starts[i] + HEADER, into.bounds[place]
    _unpack(rows.words, start, rows.packing, into.first, into.last, into.cells, bounds)


@viewing
def unpacked(room: Unpacker, place: int) -> np.ndarray:
    return room.cells[room.bounds[place, 0] : room.bounds[place, -1]]


@viewing
def cells_of(rows: Rows, i: int, room: Unpacker | None) -> np.ndarray:
    """Good until the room is used again."""
    if room is None:
        start = rows.starts[i] + HEADER
        return rows.words[start : start + rows.words[u64(start - HEADER)]]
    unpack(rows, i, room, 0)
    return unpacked(room, 0)


@inlined
def fetch_stripes(rows: Rows, i: int, room: Unpacker) -> None:
    """Start loading a thread's stripes of a long row, whose first words are at hand."""
    start, stripes = rows.starts[i] + HEADER, rows.packing.stripes
    if stripes > 1:
        at = _stripe_at(rows.words, start, room.first, stripes) // u64(4)
        for line in range(3 * (room.last - room.first) + 1):
            prefetch(rows.words, at + u64(16 * line))


def as_plain(rows: Rows, out: np.ndarray) -> Rows:
    """The packed rows, unpacked into `out`, which needs room for them and the slack."""
    starts = np.empty_like(rows.starts)
    _as_plain(rows, out, starts, np.empty(2 * rows.packing.stripes + 1, np.int64))
    return Rows(out, starts, rows.numbers, Packing(), rows.longest)


@compiled
def count_cells(words: np.ndarray, starts: np.ndarray, stripes: int, counts: np.ndarray) -> None:
    for i, start in enumerate(starts):
        counts[i] = 0 if stripes else words[start]
        for stripe in range(stripes):
            curves, at = _read_count(words, _stripe_at(words, start + HEADER, stripe, stripes))
            counts[i] += curves + _read_count(words, at)[0]


def _tiers(keys: np.ndarray, step: int, first: int) -> tuple[np.uint32, ...]:
    """The cell at which each tier after the first begins. Features that came later are the last.

    A tier is a run of rising keys. Keys rise within a row of data too, so a stable partition by
    tier sorts its cells.
    """
    starts = np.r_[np.flatnonzero(np.diff(keys) < 0) + 1, [len(keys)] * _TIERS][: _TIERS - 1]
    return tuple((first + step * starts).astype(np.uint32))


@compiled
def _pack(
    words: np.ndarray,
    packing: Packing,
    tiers: Any,
    flags: int,
    buckets: np.ndarray,
    room: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> int:
    """Returns how many words of `out` are used."""
    ranks, places, ordered = room[0], room[1], room[2]
    read = used = first = ranked = 0
    while read < len(words):
        read, size = read + HEADER, _i64(words[read])
        if read + size > ranked:
            first, ranked = read, min(read + max(size, _WINDOW), len(words))
            for j in range(first, ranked, _GROUP):
                _rank(words, j, packing, tiers, _ALL - flags, buckets, ranks, j - first)
        row, own = ranks[read - first :][:size], buckets[read - first :]
        if size >= LONG_ROW or packing.stripes > 1:
            _sort(row, own, places, ends, ordered)
            row = ordered
        else:
            ends[_TIERS - 1] = ends[-1] = size
            while ends[_TIERS - 1] and own[ends[_TIERS - 1] - 1] >= _TIERS:
                ends[_TIERS - 1] -= 1
        read += size
        body = u64(4 * (used + HEADER))
        at, start = body + u64(4 * (packing.stripes - 1)), 0
        for stripe in range(packing.stripes):
            if stripe:
                out[used + stripe] = at - body
            last = 2 * _TIERS * (stripe + 1) - 1
            bounds = start, _i64(ends[last - _TIERS]), _i64(ends[last])
            for kind in range(2):
                at = _write_count(out, at, bounds[kind + 1] - bounds[kind])
            for kind in range(2):
                at = _write_segment(row[bounds[kind] :], bounds[kind + 1] - bounds[kind], out, at)
            start = bounds[2]
        store_bytes(out, at, u64(0))  # so that equal rows have equal words
        out[used] = (at - body + u64(3)) // u64(4)
        used += HEADER + out[used]
    return used


@inlined
def _sort(
    ranks: np.ndarray, buckets: np.ndarray, places: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    """A counting sort, which leaves where each bucket `ends`.

    Separate loops take half the time, since no step then waits for the last one's write.
    """
    for bucket in range(len(ends)):
        ends[bucket] = 0
    for j in range(len(ranks) - 1, -1, -1):
        bucket = buckets[u64(j)]
        ends[bucket] = places[u64(j)] = ends[bucket] + 1
    for bucket in range(1, len(ends)):
        ends[bucket] += ends[bucket - 1]
    for j in range(len(ranks)):
        places[j] = ends[buckets[j]] - places[j]
    for j in range(len(ranks)):
        out[places[j]] = ranks[j]


@inlined
def _write_segment(ranks: np.ndarray, count: int, out: np.ndarray, marks: int) -> int:
    """Returns the byte after it."""
    groups = u64(count + _GROUP - 1) // u64(_GROUP)
    at, before = marks + groups, np.uint32(0)
    for group in range(groups):
        first = u64(group) * u64(_GROUP)
        size = min(u64(count) - first, u64(_GROUP))
        mark, pairs = _narrowed(ranks, first, size, before)
        bits, before = mark % u64(_DIFFERENCES), ranks[first + size - u64(1)]
        store_bytes(out, marks + u64(group), np.uint8(mark))
        pending = filled = u64(0)
        end = at
        for pair in pairs:
            pending |= pair << filled
            store_bytes(out, end, pending)
            filled += u64(2) * bits
            end += filled >> u64(3)
            half = (filled & ~u64(7)) >> u64(1)  # a shift by all 64 bits at once is undefined
            pending, filled = pending >> half >> half, filled & u64(7)
        at += (size * bits + u64(7)) >> u64(3)
    return at


@inlined
def _write_count(out: np.ndarray, at: int, count: int) -> int:
    """Seven bits a byte, of which all but the last have the eighth set."""
    while count >= 128:
        store_bytes(out, at, np.uint8(count | 128))
        at, count = at + u64(1), count >> 7
    store_bytes(out, at, np.uint8(count))
    return at + u64(1)


@inlined
def _read_count(words: np.ndarray, at: int) -> tuple[Any, int]:
    """Returns the count, and the byte after it."""
    count = shift = u64(0)
    while True:
        byte, at = load_bytes(words, at), at + u64(1)
        count |= (byte & u64(127)) << shift
        if not byte & u64(128):
            return np.int64(count), at
        shift += u64(7)


@inlined
def _stripe_at(words: np.ndarray, start: int, stripe: int, stripes: int) -> int:
    """In bytes, for the row whose words begin at `start`."""
    return u64(4 * start + (words[u64(start + stripe - 1)] if stripe else 4 * (stripes - 1)))


@inlined
def _unpack(
    words: np.ndarray,
    start: int,
    packing: Packing,
    first: int,
    last: int,
    out: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """To `out`, from `bounds[0]` on."""
    own, bits = last - first, u64(63) - leading_zeros(u64(packing.stripes))
    for segment in range(2 * own):
        stripe = first + (segment if segment < own else segment - own)
        count, at = _read_count(words, _stripe_at(words, start, stripe, packing.stripes))
        flags, at = _read_count(words, at)
        chunk, flip = packing.shift, 0
        if segment >= own:
            count, at, chunk, flip = flags, u64(bounds[segment + 1]), _LEAST_SHIFT, _ALL
        if count:
            place = (1 << chunk) - 1, bits, stripe << chunk ^ flip
            at = _read_segment(words, at, count, out, bounds[segment], *place)
        if segment < own:
            bounds[segment + own + 1] = at  # where its flags begin, until their bound is known
        bounds[segment + 1] = bounds[segment] + count


@compiled
def _as_plain(rows: Rows, out: np.ndarray, starts: np.ndarray, bounds: np.ndarray) -> None:
    at, packing = 0, rows.packing
    for i in range(len(starts)):
        starts[i], bounds[0] = at, at + HEADER
        _unpack(rows.words, rows.starts[i] + HEADER, packing, 0, packing.stripes, out, bounds)
        out[at], at = bounds[-1] - bounds[0], bounds[-1]


# LLVM does not find the vector form of a group by itself, so it is written out below.
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_RANKS, _PAIRS = ir.VectorType(_I32, _GROUP), ir.VectorType(_I64, _GROUP // 2)


def _lanes(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def _splat(builder: Any, kind: Any, value: Any) -> Any:
    lane = builder.trunc(value, kind.element)
    return _lanes(
        builder, builder.insert_element(kind(None), lane, _I32(0)), kind(None), [0] * kind.count
    )


def _bits_needed(builder: Any, ranks: Any) -> Any:
    for step in (4, 2, 1):
        ranks = builder.or_(ranks, _lanes(builder, ranks, ranks, [n ^ step for n in range(_GROUP)]))
    zeros = builder.ctlz(builder.extract_element(ranks, _I32(0)), cgutils.false_bit)
    bits = builder.zext(builder.sub(_I32(32), zeros), _I64)
    return builder.select(builder.icmp_unsigned(">", bits, _I64(_WIDEST)), _I64(32), bits)


@intrinsic
def _rank(
    _: Any,
    words: Any,
    at: Any,
    packing: Any,
    tiers: Any,
    first_flag: Any,
    buckets: Any,
    ranks: Any,
    to: Any,
) -> Any:
    """Eight cells' ranks, and their buckets: by stripe, then curves before flags, then by tier."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def vector_at(array: int, index: int, kind: Any) -> Any:
            start = address(context, builder, signature.args[array], args[array], args[index])
            return builder.bitcast(start, kind.as_pointer())

        def each(value: Any) -> Any:
            return _splat(builder, _RANKS, _I32(value) if isinstance(value, int) else value)

        cells = builder.load(vector_at(0, 1, _RANKS), align=4)
        stripes, shift = cgutils.unpack_tuple(builder, args[2])
        is_flag = builder.icmp_unsigned(">=", cells, each(args[4]))
        cells = builder.select(is_flag, builder.not_(cells), cells)
        shift = builder.select(is_flag, each(_LEAST_SHIFT), each(shift))
        stripe = builder.and_(builder.lshr(cells, shift), builder.sub(each(stripes), each(1)))
        bucket = builder.add(builder.add(stripe, stripe), builder.zext(is_flag, _RANKS))
        bucket = builder.mul(bucket, each(_TIERS))
        kinds = (cgutils.unpack_tuple(builder, x) for x in cgutils.unpack_tuple(builder, args[3]))
        for of_curves, of_flags in zip(*kinds, strict=True):
            start = builder.select(is_flag, each(of_flags), each(of_curves))
            past = builder.icmp_unsigned(">=", cells, start)
            bucket = builder.add(bucket, builder.zext(past, _RANKS))
        narrow = ir.VectorType(_I8, _GROUP)
        builder.store(builder.trunc(bucket, narrow), vector_at(5, 7, narrow), align=1)
        chunk = builder.shl(each(-1), shift)
        moved = builder.lshr(cells, each(builder.cttz(stripes, cgutils.false_bit)))
        rank = builder.or_(builder.and_(moved, chunk), builder.and_(cells, builder.not_(chunk)))
        builder.store(rank, vector_at(6, 7, _RANKS), align=4)

    number = types.int64
    return types.void(words, number, packing, tiers, number, buckets, ranks, number), build


@intrinsic
def _narrowed(_: Any, ranks: Any, first: Any, size: Any, before: Any) -> Any:
    """A group's byte, and its numbers two by two. Lanes from `size` on count as 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = address(context, builder, signature.args[0], *args[:2])
        given = builder.load(builder.bitcast(start, _RANKS.as_pointer()), align=4)
        earlier = _lanes(builder, given, _splat(builder, _RANKS, args[3]), [8, *range(7)])
        used = builder.icmp_signed("<", _RANKS([*range(_GROUP)]), _splat(builder, _RANKS, args[2]))
        plain, steps = (
            builder.select(used, each, _RANKS(None))
            for each in (given, builder.sub(given, earlier))
        )
        plain_bits, step_bits = _bits_needed(builder, plain), _bits_needed(builder, steps)
        rises = builder.icmp_unsigned("<=", step_bits, plain_bits)
        bits = builder.select(rises, step_bits, plain_bits)
        wide = builder.bitcast(builder.select(rises, steps, plain), _PAIRS)
        upper = builder.shl(builder.lshr(wide, _PAIRS([32] * 4)), _splat(builder, _PAIRS, bits))
        pairs = builder.or_(builder.and_(wide, _PAIRS([_ALL] * 4)), upper)
        mark = builder.or_(bits, builder.select(rises, _I64(_DIFFERENCES), _I64(0)))
        four = cgutils.pack_array(
            builder, [builder.extract_element(pairs, _I32(n)) for n in range(4)]
        )
        return context.make_tuple(builder, signature.return_type, [mark, four])

    result = types.Tuple([types.uint64, types.UniTuple(types.uint64, 4)])
    return result(ranks, types.uint64, types.uint64, types.uint32), build


@intrinsic
def _read_segment(
    _: Any, words: Any, at: Any, count: Any, out: Any, first: Any, within: Any, bits: Any, own: Any
) -> Any:
    """Write the cells of the segment at the byte `at` to `out[first:]`. Returns the byte after it.

    A rank's cell has the same bits `within` a chunk, the others moved up by `bits`, and all of
    them flipped by `own`.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, marks, count, out, first = args[:5]
        within, stripe_bits, own = (_splat(builder, _RANKS, each) for each in args[5:])
        start = address(context, builder, signature.args[0], words, _I64(0))
        start = builder.bitcast(start, _I8.as_pointer())
        out = address(context, builder, signature.args[3], out, first)
        out = builder.bitcast(out, _RANKS.as_pointer())
        groups = builder.lshr(builder.add(count, _I64(_GROUP - 1)), _I64(3))
        at = cgutils.alloca_once_value(builder, builder.add(marks, groups))
        last_bits = cgutils.alloca_once_value(builder, _I64(0))
        before = cgutils.alloca_once_value(builder, _RANKS(None))
        with cgutils.for_range(builder, groups) as loop:
            mark = builder.load(builder.gep(start, [builder.add(marks, loop.index)]))
            mark = builder.zext(mark, _I64)
            bits = builder.and_(mark, _I64(_DIFFERENCES - 1))
            ranks = _numbers(builder, builder.gep(start, [builder.load(at)]), bits)
            rises = builder.icmp_unsigned(">=", mark, _I64(_DIFFERENCES))
            ranks = builder.select(rises, _running(builder, ranks, builder.load(before)), ranks)
            builder.store(_lanes(builder, ranks, ranks, [_GROUP - 1] * _GROUP), before)
            low = builder.and_(ranks, within)
            cells = builder.or_(builder.shl(builder.xor(ranks, low), stripe_bits), low)
            builder.store(builder.xor(cells, own), builder.gep(out, [loop.index]), align=4)
            builder.store(builder.add(builder.load(at), bits), at)
            builder.store(bits, last_bits)
        unused = builder.mul(builder.and_(builder.neg(count), _I64(7)), builder.load(last_bits))
        return builder.sub(builder.load(at), builder.lshr(unused, _I64(3)))

    number = types.uint64
    return number(words, number, number, out, number, number, number, number), build


def _numbers(builder: Any, start: Any, bits: Any) -> Any:
    """A group's eight, of so many bits each. Every load of eight bytes brings two."""
    pairs = _PAIRS(None)
    for lane in range(4):
        byte = builder.gep(start, [builder.lshr(builder.mul(bits, _I64(lane)), _I64(2))])
        pair = builder.load(builder.bitcast(byte, _I64.as_pointer()), align=1)
        pairs = builder.insert_element(pairs, pair, _I32(lane))
    each = _splat(builder, _PAIRS, bits)
    skipped = builder.and_(builder.mul(each, _PAIRS([0, 2, 4, 6])), _PAIRS([7] * 4))
    pairs = builder.lshr(pairs, skipped)
    mask = builder.not_(builder.shl(_PAIRS([-1] * 4), each))
    lower, upper = builder.and_(pairs, mask), builder.and_(builder.lshr(pairs, each), mask)
    return builder.bitcast(builder.or_(lower, builder.shl(upper, _PAIRS([32] * 4))), _RANKS)


def _running(builder: Any, steps: Any, before: Any) -> Any:
    """The running sums, on top of `before`. Lane 8 is a zero."""
    for earlier in [8, 0, 8, 2, 8, 4, 8, 6], [8, 8, 1, 1, 8, 8, 5, 5], [8, 8, 8, 8, 3, 3, 3, 3]:
        steps = builder.add(steps, _lanes(builder, steps, _RANKS(None), earlier))
    return builder.add(steps, before)
