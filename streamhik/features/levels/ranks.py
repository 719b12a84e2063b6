"""Cuts each feature's values into intervals of equal rank, on both sides of its median.

Equal ranks alone would put the top few percent in one interval, so the outermost is cut again and
again, down to two rows.
"""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.runtime.compiler import compiled, inlined, u64

TINY = float(np.finfo(np.float32).smallest_subnormal)
_ZERO, _MAGNITUDE, _INFINITY = 1 << 31, (1 << 31) - 1, 0x7F800000  # among a float32's bits
_TAIL_RATIO, _TAIL_ROWS = 2**0.5, 2  # of the rows beyond neighbouring cuts; and beyond the last


class Distinct(NamedTuple):
    """The distinct values of each feature in turn, in rising order and with zero among them."""

    owners: np.ndarray  # the feature's number
    values: np.ndarray
    counts: np.ndarray  # of rows

    @classmethod
    def of(cls, sample: Block, features: np.ndarray) -> "Distinct":
        """Count each feature's distinct values, leaving out the missing ones."""
        numbers = Dictionary.of(features, np.arange(len(features))).get(sample.indices)
        values, distinct = sample.data, None
        if values.itemsize > 4:  # too wide for a key, so their ranks stand in, as if they were bits
            distinct, ranks = np.unique(np.append(values, 0), return_inverse=True)
            zero = ranks[-1]
            bits = np.where(ranks < zero, zero - ranks | 1 << 31, ranks - zero)[:-1]
            bits = np.where(np.isnan(values), _INFINITY + 1, bits).astype(np.uint32)
        else:
            bits = values.astype(np.float32, copy=False).view(np.uint32)
        keys = np.empty(len(bits) + len(features), np.int64)
        absent = np.full(len(features), sample.rows)
        keys = keys[: _as_keys(numbers, np.require(bits, requirements="W"), absent, keys)]
        keys.sort()
        counts = np.empty(len(keys), np.int64)
        bits = np.empty(len(keys), np.uint32)
        count = _count_keys(keys, absent, bits, counts)
        bits = bits[:count]
        if distinct is None:
            return cls(keys[:count], bits.view(np.float32).astype(float), counts[:count])
        away = (bits & _MAGNITUDE).astype(int)
        values = distinct[zero + np.where(bits > _MAGNITUDE, -away, away)]
        return cls(keys[:count], values, counts[:count])

    def where(self, kept: np.ndarray | slice) -> "Distinct":
        return Distinct(*(array[kept] for array in self))

    def medians(self) -> np.ndarray:
        """Find the place of each feature's median. Of two, the one nearer to zero is taken."""
        ends, starts = np.cumsum(self.counts), starts_of(self.owners)
        middles = ends[starts] - self.counts[starts] + np.add.reduceat(self.counts, starts) / 2
        lower, upper = ends.searchsorted(middles), ends.searchsorted(middles, "right")
        return np.where(np.abs(self.values[upper]) < np.abs(self.values[lower]), upper, lower)


@compiled
def _as_keys(numbers: np.ndarray, bits: np.ndarray, absent: np.ndarray, keys: np.ndarray) -> int:
    """Write keys that sort by feature and then by value, with one for each feature's zero."""
    count = 0
    for j in range(len(numbers)):
        if numbers[j] != ABSENT:
            absent[u64(numbers[j])] -= 1
            size = np.int64(bits[j] & _MAGNITUDE)
            signed = -size if bits[j] > _MAGNITUDE else size
            keys[u64(count)] = (np.int64(numbers[j]) << 32) + _ZERO + signed
            count += 1 if size <= _INFINITY else 0
    for number in range(len(absent)):
        keys[count + number] = (number << 32) + _ZERO
    return count + len(absent)


@compiled
def _count_keys(keys: np.ndarray, absent: np.ndarray, bits: np.ndarray, counts: np.ndarray) -> int:
    """Count the sorted keys' values. Their features' numbers take the keys' place."""
    count = start = 0
    for j in range(len(keys)):
        if j + 1 == len(keys) or keys[u64(j + 1)] != keys[j]:
            number, signed = keys[j] >> 32, (keys[j] & 0xFFFFFFFF) - _ZERO
            rows = j + 1 - start + (0 if signed else absent[number] - 1)
            at, start = u64(count), j + 1
            keys[at], counts[at] = number, rows
            bits[at] = _ZERO - signed if signed < 0 else signed
            count += rows > 0
    return count


class Intervals(NamedTuple):
    """The intervals of many features, one feature after another, each in rising order."""

    owners: np.ndarray
    steps: np.ndarray  # of the kernel from the base: negative below it
    edges: np.ndarray  # halfway from the interval before; a feature's first is its least value
    most: np.ndarray
    means: np.ndarray
    counts: np.ndarray

    def where(self, kept: np.ndarray) -> "Intervals":
        return Intervals(*(array[kept] for array in self))


@inlined
def last_reached(edges: np.ndarray, start: int, stop: int, value: float) -> int:
    """Find the last of these edges at or below the value, or else the first.

    Counting is vectorised. A binary search mispredicts its branches, and takes eight times as long.
    """
    at = np.int64(start)
    for k in range(u64(start + 1), u64(stop)):
        at += edges[k] <= value
    return int(at)


def rank_intervals(found: Distinct, bases: np.ndarray, levels: int) -> Intervals:
    """Cut each feature into up to `levels` steps on each side of its value at `bases`."""
    owners, values, counts = found
    steps = np.zeros(len(owners), np.int32)
    _set_steps(counts, np.append(starts_of(owners), len(owners)), bases, levels, steps)
    starts = np.union1d(starts_of(owners), starts_of(steps))
    least = values[starts]
    most = values[np.append(starts, len(values))[1:] - 1]
    before = np.roll(most, 1)
    edges = np.clip(before / 2 + least / 2, np.nextafter(before, np.inf), least)
    # In sparse data, a value that the sample missed must not pass for an absent one.
    is_absent = (least == 0) & (most == 0) & (steps[starts] == 0)
    edges[is_absent] = 0
    edges[np.roll(is_absent, 1)] = TINY
    firsts = starts_of(owners[starts])
    edges[firsts] = least[firsts]
    sizes = np.add.reduceat(counts, starts).astype(float)
    means = np.clip(np.add.reduceat(counts * values, starts) / sizes, least, most)
    return Intervals(owners[starts], steps[starts].astype(int), edges, most, means, sizes)


def starts_of(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts, and each key's run."""
    starts = np.diff(keys, prepend=keys[:1] - 1) != 0
    return np.flatnonzero(starts), np.cumsum(starts) - 1


@compiled
def _set_steps(
    counts: np.ndarray, bounds: np.ndarray, bases: np.ndarray, levels: int, steps: np.ndarray
) -> None:
    """Give each value the step that the middle of its rank falls in."""
    for owner in range(len(bases)):
        base, start, stop = bases[owner], bounds[owner], bounds[owner + 1]
        off_base = max(_total(counts[start:stop]) - counts[base], 1)
        for side in (-1, 1):
            distinct = base - start if side < 0 else stop - base - 1
            mass = _total(counts[start:base] if side < 0 else counts[base + 1 : stop])
            ranks = min(max(np.rint(levels * mass / off_base), 1.0), levels - levels // 4)
            size = mass / ranks  # of an interval, in rows
            span = np.log(max(size / _TAIL_ROWS, 1.0))
            ratio = max(span / max(levels - ranks, 1.0), np.log(_TAIL_RATIO))
            passed, lead = np.int64(0), np.int64(0)
            for distance in range(1, distinct + 1):
                j = base + side * distance
                within = passed + counts[j] / 2  # rows between the base and the value
                passed += counts[j]
                beyond = max(mass - within, _TAIL_ROWS)
                tail = np.log(size / beyond) / ratio + 1e-9 if beyond < size else 0.0
                step = np.int64((within + min(counts[base], size) / 2) / size + 0.5) + np.int64(
                    tail
                )
                # On a side with no more values than levels, each gets its own, however rare.
                lead = max(lead, min(step - distance, levels - distinct))
                step = lead + distance if distinct <= levels else np.minimum(step, levels)
                steps[j] = side * step


@inlined
def _total(counts: np.ndarray) -> int:
    total = 0
    for count in counts:
        total += count
    return total
