"""The order of each class's scores, in bounded memory, for ROC and precision-recall curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_BINS_A_CLASS, _LEAST_BINS, _MOST_BINS = 1 << 14, 1 << 17, 1 << 21
_CLASS_SHIFT = 33
MOST_RANKED = 1 << 16  # classes; more would each have too few bins


class Curve(NamedTuple):
    """One class's scores, falling, and how many rows at each score have and lack the class."""

    column: int
    scores: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray

    def flipped(self) -> "Curve":
        """Return the curve of the other class, where two share one score."""
        return Curve(self.column, -self.scores[::-1], self.negatives[::-1], self.positives[::-1])

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates of false and of true positives."""
        false, true = (
            np.cumsum(np.append(0, n)) / n.sum() for n in (self.negatives, self.positives)
        )
        return false, true

    def precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        found = np.cumsum(self.positives)
        return found / np.cumsum(self.positives + self.negatives), found / found[-1]

    def reliability(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Bin log odds, and return each bin's mean probability, share of the class and rows."""
        chances, rows = np.exp(-np.logaddexp(0, -self.scores)), self.positives + self.negatives
        place = np.minimum(chances * bins, bins - 1).astype(int)
        sizes, stated, true = (
            np.bincount(place, w, bins) for w in (rows, rows * chances, self.positives)
        )
        return stated[sizes > 0] / sizes[sizes > 0], true[sizes > 0] / sizes[sizes > 0], sizes

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(*self.roc()[::-1]))

    @property
    def average_precision(self) -> float:
        return float(self.precision_recall()[0] @ self.positives / self.positives.sum())


@dataclass(frozen=True)
class Ranking:
    """Counts every distinct float32 score. When they are too many, all lose their lowest bits."""

    columns: int
    keys: np.ndarray  # rising: the column, then the score's rank among floats, then the truth
    counts: np.ndarray
    dropped: int = 0  # bits

    @classmethod
    def of(
        cls, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> "Ranking":
        with np.errstate(over="ignore"):
            bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
        ranks = np.where(bits < 0, ~bits, bits + 2**31)
        keys = np.arange(scores.shape[1]) << _CLASS_SHIFT | ranks << 1 | truth
        if weights is None:
            return cls(scores.shape[1], *np.unique(keys, return_counts=True))
        keys, places = np.unique(keys[weights > 0].ravel(), return_inverse=True)
        each = np.repeat(weights[weights > 0], scores.shape[1])
        return cls(scores.shape[1], keys, np.bincount(places, each))

    @classmethod
    def empty(cls) -> "Ranking":
        return cls(0, np.empty(0, np.int64), np.empty(0, np.int64))

    def __add__(self, other: "Ranking") -> "Ranking":
        if not self.columns:
            return self
        keys, counts = np.append(self.keys, other.keys), np.append(self.counts, other.counts)
        dropped = max(self.dropped, other.dropped)
        while True:
            keys &= ~((1 << dropped) - 1 << 1)
            order = np.argsort(keys, kind="stable")  # which merges sorted runs in linear time
            starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            keys, counts = keys[order[starts]], np.add.reduceat(counts[order], starts)
            if len(keys) <= _bins(self.columns):
                return Ranking(self.columns, keys, counts, dropped)
            dropped += 1

    def curves(self) -> Iterator[Curve]:
        """Yield the curve of each class that some rows have and some lack."""
        bounds = self.keys.searchsorted(np.arange(self.columns + 1) << _CLASS_SHIFT)
        for column in range(self.columns):
            span = slice(bounds[column], bounds[column + 1])
            keys, counts = self.keys[span], self.counts[span]
            ranks, bins = np.unique(keys >> 1 & 2**32 - 1, return_inverse=True)
            positives, negatives = (
                np.bincount(bins, counts * (keys & 1 == side)) for side in (1, 0)
            )
            if positives.any() and negatives.any():
                scores = (
                    np.where(ranks < 2**31, ~ranks, ranks - 2**31).astype(np.int32).view(np.float32)
                )
                yield Curve(column, scores[::-1], positives[::-1], negatives[::-1])


def ranking_bytes(columns: int) -> int:
    """Return the most memory that adding two rankings takes."""
    return 48 * _bins(columns)


def _bins(columns: int) -> int:
    return min(max(_BINS_A_CLASS * columns, _LEAST_BINS), _MOST_BINS)
