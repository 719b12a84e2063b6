"""Rules that cut rows into parts by their keys, so that a time or a group is never divided.

Fold k scores part k. It trains on all other parts or, if it looks forward, on the higher ones.
"""

from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import HeldBy
from streamhik.runtime.errors import StreamhikError

_BALANCED_GROUPS = 4096  # the largest; others are small enough to fall as they will


class Periods(NamedTuple):
    """Part 0 is the latest. The earliest is never scored."""

    starts: np.ndarray  # rising: the first time of each part but the earliest

    @classmethod
    def of(cls, times: np.ndarray, folds: int) -> "Periods":
        """Cut the times into periods with about as many rows, and at least one time each."""
        distinct, counts = np.unique(times, return_counts=True)
        steps = np.arange(1, folds + 1)
        firsts = (counts.cumsum() - counts / 2).searchsorted(len(times) * steps / (folds + 1))
        spare = np.clip(firsts - steps, 0, len(distinct) - 1 - folds)
        return cls(distinct[np.maximum.accumulate(spare) + steps])

    def __call__(self, times: np.ndarray) -> np.ndarray:
        return len(self.starts) - self.starts.searchsorted(times, "right")

    def start_of(self, part: int) -> float:
        return float(self.starts[-1 - part])


class Groups(NamedTuple):
    largest: np.ndarray  # rising keys
    parts: np.ndarray  # of those
    folds: int
    multiplier: np.uint64  # odd and random, it scatters the other groups

    @classmethod
    def of(cls, keys: np.ndarray, folds: int, seed: int) -> "Groups":
        """From the largest down, each group goes to the part that has the fewest rows."""
        distinct, counts = np.unique(keys, return_counts=True)
        rng = np.random.default_rng(seed)
        shuffled = rng.permutation(len(distinct))
        order = shuffled[np.argsort(-counts[shuffled], kind="stable")]
        order = order[: max(_BALANCED_GROUPS, folds)]
        parts = np.zeros(len(distinct), np.int64)
        sizes = np.zeros(folds, np.int64)
        for group in order:
            parts[group] = sizes.argmin()
            sizes[parts[group]] += counts[group]
        order.sort()
        return cls(
            distinct[order], parts[order], folds, np.uint64(2 * int(rng.integers(2**63)) + 1)
        )

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        places = self.largest.searchsorted(keys).clip(max=len(self.largest) - 1)
        others = (keys.astype(np.int64).view(np.uint64) * self.multiplier >> 32) % self.folds
        return np.where(self.largest[places] == keys, self.parts[places], others.astype(int))


Parts = Periods | Groups


def most_folds(held_by: HeldBy, keys: np.ndarray) -> int:
    """Give the most folds that rows with these keys allow."""
    return 1 if held_by == "validate" else len(np.unique(keys)) - (held_by == "time")


def parts_by(held_by: HeldBy, keys: np.ndarray, folds: int, seed: int) -> Parts:
    """`keys` are those of all rows, or of an even sample."""
    if held_by == "validate":  # as if the rows that are held out came later
        return Periods(np.ones(1))
    if (most := most_folds(held_by, keys)) < folds:
        first = held_by == "time"
        raise StreamhikError(
            f"{folds} folds need {folds + first} different values in the column of --{held_by};"
            f" it has {most + first}"
        )
    return Periods.of(keys, folds) if held_by == "time" else Groups.of(keys, folds, seed)


def trains_on(parts: np.ndarray, fold: int, forward: bool) -> np.ndarray:
    return parts > fold if forward else parts != fold
