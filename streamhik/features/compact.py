"""Rows between their one read and their encoding, while the levels are still unknown."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import number_keys
from streamhik.features.levels.histogram import EXACT_VALUES, STEP
from streamhik.runtime.compiler import compiled

_MAGNITUDE, _LARGEST = 0x7FFFFFFF, 0x7F7FFFFF  # of float32's bits


class Compact(NamedTuple):
    """A block names few ids and values, so a non-zero is two small numbers: mostly 3 or 4 bytes."""

    lengths: np.ndarray  # of the rows
    id_numbers: np.ndarray
    value_numbers: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    lost: np.ndarray  # int16: what rounding took from each value's bits, if that is kept

    def exact_values(self) -> np.ndarray:
        bits = self.values.view(np.int32)[self.value_numbers]
        return (bits + self.lost if len(self.lost) else bits).view(np.float32)


class Counts(NamedTuple):
    ids: np.ndarray | None  # None if each is listed as often as it occurs
    values: np.ndarray
    is_rounded: bool


def compact(
    block: Block, rounding: bool, exact: bool, numbered: bool = True
) -> tuple[Compact, Counts]:
    """Values are rounded if they are too many here, or if the histogram is `rounding` already.

    With `exact`, that can be undone, as ranks within a narrow range need. Rows that will not
    be kept need not have their ids `numbered`.
    """
    by_id = (
        number_keys(block.indices, max(len(block.data), 1))
        if numbered
        else (np.arange(len(block.data), dtype=np.uint32), block.indices, None)
    )
    bits, by_value = block.data.view(np.int32), None
    low, high, used = _span(bits)
    fine = bool(used % STEP)  # whether rounding would change a value
    if fine and not rounding:
        by_value = number_keys(bits, EXACT_VALUES)
    assert by_id
    numbers, values, counts = by_value or _number_rounded(bits, low, high, used)
    lengths = np.diff(block.indptr)
    lengths = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))
    is_rounded = fine and by_value is None
    lost = (bits + STEP // 2 & STEP - 1) - STEP // 2 if is_rounded and exact else bits[:0]
    rows = Compact(
        lengths, by_id[0], numbers, by_id[1], values.view(np.float32), lost.astype(np.int16)
    )
    return rows, Counts(by_id[2], counts, is_rounded)


def _number_rounded(
    bits: np.ndarray, low: int, high: int, used: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `number_keys`, with no search: all rounded values in the range are listed."""
    step = max(used & -used & _MAGNITUDE, STEP)
    first, last, signs = (low + step // 2) // step, (high + step // 2) // step, 1 + (used < 0)
    magnitudes = np.arange(first, max(first, last) + 1) * step
    values = (magnitudes[:, None] + np.array([0, -(2**31)])[:signs]).astype(np.int32).ravel()
    numbers, counts = np.empty(len(bits), np.uint32), np.zeros(len(values), np.int64)
    _number(bits, step.bit_length() - 1, first, signs, numbers, counts)
    return numbers.astype(np.min_scalar_type(len(values))), values, counts


@compiled
def _span(bits: np.ndarray) -> tuple[int, int, int]:
    """The bits of the least and the largest magnitude, and all bits that are in use."""
    low, high, used = np.int32(_LARGEST), np.int32(0), np.int32(0)
    for j in range(len(bits)):
        magnitude = np.int32(bits[j] & _MAGNITUDE)
        low, high, used = min(low, magnitude), max(high, magnitude), np.int32(used | bits[j])
    return int(low), int(high), int(used)


@compiled
def _number(
    bits: np.ndarray, shift: int, first: int, signs: int, numbers: np.ndarray, counts: np.ndarray
) -> None:
    for j in range(len(bits)):
        rank = ((bits[j] & _MAGNITUDE) + (1 << shift >> 1) >> shift) - first
        numbers[j] = rank * signs + (bits[j] < 0)
    for number in numbers:
        counts[number] += 1
