"""The distribution of a Gram matrix's entries, as integer counts at and between knots."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamhik.files.archive import open_archive, require, write_archive
from streamhik.runtime.errors import StreamhikError

_KIND, _VERSION = "summary", 1


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The distribution of a Gram matrix's entries, as `summarize` returns it.

    Between two knots, entries are taken as evenly spread.

    Attributes
    ----------
    knots : ndarray of float32
        Rising values, from the smallest entry to the largest.
    counts : ndarray of int64
        The entries at knot 0, between it and knot 1, at knot 1, and so on to the last knot.
    rank_error : float
        Bounds the error of `cdf`, and of the rank of `quantile`.
    exact : bool
        Whether every entry was counted, or a sample.
    """

    knots: np.ndarray
    counts: np.ndarray
    rank_error: float
    exact: bool

    @property
    def count(self) -> int:
        """How many entries were counted."""
        return int(self.counts.sum())

    @property
    def min(self) -> float:
        """The smallest entry counted."""
        return float(self.knots[0])

    @property
    def max(self) -> float:
        """The largest entry counted."""
        return float(self.knots[-1])

    def __repr__(self) -> str:
        return (
            f"Summary({self.count:,} {'entries' if self.exact else 'sampled entries'} "
            f"from {self.min:.6g} to {self.max:.6g}, rank_error={self.rank_error:.2g})"
        )

    def cdf(self, values: ArrayLike) -> np.ndarray:
        """The rank of each value: P(K < v) + P(K = v) / 2.

        Parameters
        ----------
        values : float or array-like
            They are rounded to float32, as the entries were.

        Returns
        -------
        float or ndarray
            Ranks from 0 to 1, in the shape of `values`.
        """
        below, through = self._cumulative(values)
        return ((below + through) / (2 * self.count))[()]

    def quantile(self, ranks: ArrayLike) -> np.ndarray:
        """The value below which each share of the entries lies.

        Parameters
        ----------
        ranks : float or array-like
            Shares from 0 to 1.

        Returns
        -------
        float or ndarray
            Values in the shape of `ranks`.
        """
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

    def histogram(self, bins: ArrayLike = 50) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges, like those of `np.histogram`.

        Parameters
        ----------
        bins : int or array-like, default 50
            A number of equal bins, or their edges.

        Returns
        -------
        counts : ndarray of shape (bins,)
            The entries in each bin.
        edges : ndarray of shape (bins + 1,)
            Where the bins begin and end.
        """
        edges = np.histogram_bin_edges([self.min, self.max], bins)
        below, through = self._cumulative(edges)
        return np.diff(np.append(below[:-1], through[-1]).round().astype(np.int64)), edges

    def merge(self, other: "Summary") -> "Summary":
        """The summary of two sets of entries together.

        Parameters
        ----------
        other : Summary
            Of the other entries.

        Returns
        -------
        Summary
            A new one, whose rank error covers both.
        """
        knots = np.union1d(self.knots, other.knots)
        total = self.count + other.count
        error = (self.rank_error * self.count + other.rank_error * other.count) / total
        cumulative = np.add(self._cumulative(knots), other._cumulative(knots))
        error += np.abs(cumulative - cumulative.round()).max() / total
        return Summary(knots, _counts(*cumulative), float(error), self.exact and other.exact)

    def rebinned(self, bins: int) -> "Summary":
        """Keep only the counts in equal-width bins. The rank error then covers the fullest bin."""
        knots = np.unique(np.linspace(self.min, self.max, bins + 1).astype(np.float32))
        counts = _counts(*self._cumulative(knots))
        return Summary(knots, counts, min(1.0, largest_gap(counts) + self.rank_error), self.exact)

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ranks and values between which the quantile function is linear."""
        return np.append(0, np.cumsum(self.counts)) / self.count, self.knots.repeat(2).astype(float)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write one file, which `streamhik.load` reads.

        Parameters
        ----------
        path : str or path-like
            A local path or a URL.
        overwrite : bool, default True
            Replace a file of the same kind. Nothing else is ever replaced.
        """
        write_archive(path, _KIND, _VERSION, self.fields(), self.arrays(), overwrite=overwrite)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Summary":
        """Read a file that `save` wrote.

        Parameters
        ----------
        path : str or path-like
            A local path or a URL.

        Returns
        -------
        Summary
            As it was saved.
        """
        with open_archive(path, _KIND, _VERSION) as archive, archive.checking_contents():
            return Summary.restore(archive.header, archive.array)

    def describe(self) -> dict[str, Any]:
        """Return what `streamhik info` prints."""
        return {"count": self.count, "min": self.min, "max": self.max} | self.fields()

    def fields(self) -> dict[str, Any]:
        """Return what a file's header holds of this summary."""
        return {"rank_error": self.rank_error, "exact": self.exact}

    def arrays(self, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
        """Yield the arrays that a file holds of this summary, with their names."""
        yield f"{prefix}knots", self.knots
        yield f"{prefix}counts", self.counts

    @staticmethod
    def restore(
        fields: dict[str, Any], array: Callable[[str], np.ndarray], prefix: str = ""
    ) -> "Summary":
        """Rebuild and check a summary from its `fields`, and its `arrays` by name."""
        knots, counts = array(f"{prefix}knots"), array(f"{prefix}counts")
        require(knots.dtype == np.float32 and counts.dtype == np.int64, "a summary has wrong types")
        require(
            knots.ndim == 1 and counts.shape == (2 * len(knots) - 1,), "a summary's shape is wrong"
        )
        require(
            np.isfinite(knots).all() and (knots[1:] > knots[:-1]).all(), "the knots do not rise"
        )
        require(
            counts.min() >= 0 and 0 < counts.sum(dtype=float) < 2**63, "a count is out of range"
        )
        require(0 <= fields["rank_error"] < 2, "the rank error is out of range")
        return Summary(knots, counts, fields["rank_error"], fields["exact"])

    def _cumulative(self, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return how many entries are below each value, and how many are at most it."""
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
    """Make a summary from how many entries lie below each knot, and how many at or below it."""
    counts = _counts(below, through)
    error = min(1.0, largest_gap(counts) + (sampling_error or 0))
    return Summary(knots, counts, error, exact=sampling_error is None)


def largest_gap(counts: np.ndarray) -> float:
    """Return the largest share of entries between two knots, where their places are unknown."""
    return float(counts[1::2].max(initial=0) / counts.sum())


def _counts(below: np.ndarray, through: np.ndarray) -> np.ndarray:
    return np.diff(np.column_stack([below, through]).round().astype(np.int64).ravel())
