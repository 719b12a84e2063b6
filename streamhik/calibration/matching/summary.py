"""The distribution of a Gram matrix's entries, as integer counts at and between knots."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.files.archive import open_archive, write_archive
from streamhik.runtime.errors import StreamhikError

_KIND, _VERSION = "summary", 1


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summarize` returns. Between two knots, entries are taken as evenly spread."""

    knots: np.ndarray  # float32, rising, from the smallest entry to the largest
    counts: np.ndarray  # int64: at knot 0, between it and knot 1, at knot 1, ..., at the last
    rank_error: float  # bounds the error of `cdf`, and of the rank of `quantile`
    exact: bool  # whether every entry was counted, or a sample

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def min(self) -> float:
        return float(self.knots[0])

    @property
    def max(self) -> float:
        return float(self.knots[-1])

    def __repr__(self) -> str:
        return (
            f"Summary({self.count:,} {'entries' if self.exact else 'sampled entries'} "
            f"from {self.min:.6g} to {self.max:.6g}, rank_error={self.rank_error:.2g})"
        )

    def cdf(self, values: Any) -> Any:
        """P(K < v) + P(K = v) / 2, for each value rounded to float32 as the entries were."""
        below, through = self._cumulative(values)
        return ((below + through) / (2 * self.count))[()]

    def quantile(self, ranks: Any) -> Any:
        """The value below which each share of the entries lies."""
        ranks = np.asarray(ranks, float)
        if not ((ranks >= 0) & (ranks <= 1)).all():
            raise StreamhikError("quantile expects ranks from 0 to 1")
        corners, values = self.corners()
        first, after = (corners.searchsorted(ranks, side) for side in ("left", "right"))
        upper = first.clip(1)
        share = (ranks - corners[upper - 1]) / np.diff(corners).clip(1e-300)[upper - 1]
        low, high = values[upper - 1], values[upper]
        inside = np.minimum(low + share * (high - low), high)
        # A rank just at a stretch without entries gets its middle, as a median does.
        return np.where(after > first, (values[first] + values[after - 1]) / 2, inside)[()]

    def histogram(self, bins: Any = 50) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges like `np.histogram`'s, for a number of equal bins or for given edges."""
        edges = np.histogram_bin_edges([self.min, self.max], bins)
        below, through = self._cumulative(edges)
        return np.diff(np.append(below[:-1], through[-1]).round().astype(np.int64)), edges

    def merge(self, other: "Summary") -> "Summary":
        """The summary of both sets of entries together."""
        knots = np.union1d(self.knots, other.knots)
        total = self.count + other.count
        error = (self.rank_error * self.count + other.rank_error * other.count) / total
        cumulative = np.add(self._cumulative(knots), other._cumulative(knots))
        error += np.abs(cumulative - cumulative.round()).max() / total
        return Summary(knots, _counts(*cumulative), float(error), self.exact and other.exact)

    def rebinned(self, bins: int) -> "Summary":
        """The same entries, known only by their counts in equal-width bins."""
        knots = np.unique(np.linspace(self.min, self.max, bins + 1).astype(np.float32))
        counts = _counts(*self._cumulative(knots))
        return Summary(knots, counts, min(1.0, largest_gap(counts) + self.rank_error), self.exact)

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """The ranks and values between which the quantile function is linear."""
        return np.append(0, np.cumsum(self.counts)) / self.count, self.knots.repeat(2).astype(float)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write one file, which `streamhik.load` reads."""
        write_archive(path, _KIND, _VERSION, self.fields(), self.arrays(), overwrite=overwrite)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Summary":
        with open_archive(path, _KIND, _VERSION) as archive:
            return Summary.restore(archive.header, archive.array)

    def describe(self) -> dict[str, Any]:
        return {"count": self.count, "min": self.min, "max": self.max} | self.fields()

    def fields(self) -> dict[str, Any]:
        return {"rank_error": self.rank_error, "exact": self.exact}

    def arrays(self, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
        yield f"{prefix}knots", self.knots
        yield f"{prefix}counts", self.counts

    @staticmethod
    def restore(
        fields: dict[str, Any], array: Callable[[str], np.ndarray], prefix: str = ""
    ) -> "Summary":
        knots, counts = array(f"{prefix}knots"), array(f"{prefix}counts")
        return Summary(knots, counts, fields["rank_error"], fields["exact"])

    def _cumulative(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """How many entries are below each value, and how many are at most it."""
        with np.errstate(over="ignore"):
            values = np.asarray(values, np.float32).astype(float)
        if np.isnan(values).any():
            raise StreamhikError("expected kernel values, not NaN")
        knots = self.knots.astype(float)
        before = np.append(0, np.cumsum(self.counts))
        k = (np.searchsorted(knots, values, "right") - 1).clip(0)
        width = np.append(np.diff(knots), 1)[k]
        share = ((values - knots[k]) / width).clip(0, 1)
        inside = before[2 * k + 1] + share * np.append(self.counts[1::2], 0)[k]
        through = np.where(values < knots[0], 0, inside)
        return np.where(values == knots[k], before[2 * k], through), through


def from_cumulative(
    knots: np.ndarray, below: np.ndarray, through: np.ndarray, sampling_error: float | None = None
) -> Summary:
    """From the number of entries below each knot and at most each. The rank error follows."""
    counts = _counts(below, through)
    error = min(1.0, largest_gap(counts) + (sampling_error or 0))
    return Summary(knots, counts, error, exact=sampling_error is None)


def largest_gap(counts: np.ndarray) -> float:
    """The largest share of entries between two knots, where their places are unknown."""
    return float(counts[1::2].max(initial=0) / counts.sum())


def _counts(below: np.ndarray, through: np.ndarray) -> np.ndarray:
    return np.diff(np.column_stack([below, through]).round().astype(np.int64).ravel())
