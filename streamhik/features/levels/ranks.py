"""Cuts each feature's values into intervals of equal rank, on both sides of a base."""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary

_TINY = float(np.finfo(np.float32).smallest_subnormal)


class Intervals(NamedTuple):
    """Feature after feature, each with rising values."""

    owners: np.ndarray  # the feature's number
    steps: np.ndarray  # of the kernel from the base: negative below it
    edges: np.ndarray  # halfway from the interval before
    least: np.ndarray
    most: np.ndarray
    means: np.ndarray
    counts: np.ndarray


def rank_intervals(sample: Block, features: np.ndarray, levels: int) -> Intervals:
    """With up to `levels` steps on each side."""
    owners, values, counts = distinct_values(sample, features)
    side = np.sign(values).astype(int)
    steps = side * _steps(owners, side, counts, levels)

    starts, interval = _runs(owners * (2 * levels + 1) + steps)
    least = values[starts]
    most = values[np.append(starts, len(values))[1:] - 1]
    before = np.roll(most, 1)
    edges = np.clip(before / 2 + least / 2, np.nextafter(before, np.inf), least)
    # In sparse data, a value that the sample missed must not pass for an absent one.
    is_zero = (least == 0) & (most == 0)
    edges[is_zero] = 0
    edges[np.roll(is_zero, 1)] = _TINY
    firsts = _runs(owners[starts])[0]
    edges[firsts] = least[firsts]
    sizes = np.bincount(interval, counts)
    means = np.clip(np.bincount(interval, counts * values) / sizes, least, most)
    return Intervals(owners[starts], steps[starts], edges, least, most, means, sizes)


def distinct_values(sample: Block, features: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each feature's number, its values with zero, rising, and how many rows have each."""
    numbers = Dictionary.of(features, np.arange(len(features))).get(sample.indices)
    wanted = numbers != ABSENT
    numbers = numbers[wanted]
    values, ranks = np.unique(np.append(sample.data[wanted], np.float32(0)), return_inverse=True)
    zeros = np.arange(len(features)) << 32 | ranks[-1]
    keys, counts = np.unique(
        np.append(numbers.astype(np.int64) << 32 | ranks[:-1], zeros), return_counts=True
    )
    counts[keys.searchsorted(zeros)] += sample.rows - np.bincount(numbers, None, len(features)) - 1
    keys, counts = keys[counts > 0], counts[counts > 0]
    return keys >> 32, values[keys & 0xFFFFFFFF].astype(float), counts


def _steps(owners: np.ndarray, side: np.ndarray, counts: np.ndarray, levels: int) -> np.ndarray:
    """For each value, by the middle of its rank on its side."""
    starts, run = _runs(3 * owners + side)
    mass = np.bincount(run, counts)[run]
    before = np.cumsum(counts) - counts
    rank = before - before[starts][run] + counts / 2
    outwards = np.where(side < 0, mass - rank, rank)
    return np.floor(outwards / mass * levels).astype(int) + 1


def _runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts, and each key's run."""
    starts = np.diff(keys, prepend=keys[:1] - 1) != 0
    return np.flatnonzero(starts), np.cumsum(starts) - 1
