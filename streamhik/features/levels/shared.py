"""A few levels that all features share, which stand for all non-zero values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import WithLookup
from streamhik.features.ids import DROPPED, FLAG, Levelled, are_flags
from streamhik.runtime.compiler import compiled

FAR = 10  # times the next smaller magnitude
NOTABLE = 8  # values or rows; fewer teach nothing, and may be typing errors
COMMON = 2 * NOTABLE  # rows; a sample with more of a value would have met its near neighbours too
_DEFAULT_UNIFORM = 3
_UNIFORM_PERCENTILE = 0.975
_MANY_FEATURES = 1 << 16  # from here on, 16 levels would push T out of the processor's cache
_LLOYD_ROUNDS = 1000
_STRAYS, _FEWEST_VALUES = 1e-3, 20  # a share of the rows; and values that can show what is usual
_STRAY_LEVEL = 2  # times the largest usual one
_BATCH = 1024  # values that stay in the fastest cache


@dataclass(frozen=True, eq=False)
class SharedLevels(WithLookup):
    """A value with k edges at or below it gets level `of_interval[k]`, or is DROPPED."""

    values: np.ndarray  # float64, rising: what each level stands for, in the data's units
    edges: np.ndarray  # float32, rising
    of_interval: np.ndarray  # int32
    unit: float  # the kernel sees `values / unit`
    low: float = -np.inf  # the levels do not cover a value below this,
    high: float = np.inf  # or above this
    discrete: bool = False  # whether they cover only their own values

    def __call__(self, block: Block) -> Levelled:
        levels = np.empty(len(block.data), np.int32)
        _assign(block.data, *self.lookup, levels)
        if block.indices.itemsize > 4:  # as those of the steps' own features are
            levels[are_flags(block.indices)] = FLAG
        return Levelled(block.indptr, block.indices, levels)

    def uncovered(self, block: Block) -> np.ndarray:
        """The rows with values that the levels do not cover."""
        data = block.data
        if self.discrete:
            outside = ~np.isin(data, np.append(self.values, 0).astype(data.dtype))
        elif self.low <= data.min(initial=0) and data.max(initial=0) <= self.high:
            return np.empty(0, int)
        else:
            outside = (data < self.low) | (data > self.high)
        entries = np.flatnonzero(outside)
        entries = entries[~are_flags(block.indices[entries])]
        return np.unique(block.indptr.searchsorted(entries, "right") - 1)

    def extended(self, sample: Block, most: int) -> "SharedLevels":
        """Add levels for an update's values past the old ones, up to `most` levels in all.

        A sign that had no levels gets the mirror image of the other's.
        """
        numbers = sample.data[~are_flags(sample.indices)]
        levels = self._with_spare(numbers, most - len(self.values))
        negative, positive = self.values[0] < 0, self.values[-1] > 0
        if (negative or (numbers >= 0).all()) and (positive or (numbers <= 0).all()):
            low, high = -np.inf if negative else 0, np.inf if positive else 0
            return replace(levels, low=low, high=high, discrete=False)
        return levels._mirrored()

    def _with_spare(self, numbers: np.ndarray, spare: int) -> "SharedLevels":
        """Give new values the levels that were left over because the first rows had few values."""
        least, most = self.values[[0, -1]]
        if spare <= 0:
            return self
        past = numbers[((numbers < least) & (least < 0)) | ((numbers > most) & (most > 0))]
        values, counts = np.unique(past, return_counts=True)
        kept = usual(values, counts, len(numbers)) if len(past) else counts > 0
        if counts[kept].sum() < NOTABLE:
            return self
        new = fit_levels("adaptive", spare, values[kept], counts[kept])
        # The edges next to zero move out, to halfway between the old values and the new.
        below = int((new.values < 0).sum())
        new.edges[below - 1 : below] = least / 2 + values[values < 0].max(initial=-np.inf) / 2
        new.edges[below : below + 1] = most / 2 + values[values > 0].min(initial=np.inf) / 2
        return self.joined(new.values, new.edges)

    def _mirrored(self) -> "SharedLevels":
        return self.joined(-self.values, np.nextafter(-self.edges, np.float32(np.inf)))

    def joined(self, values: np.ndarray, edges: np.ndarray) -> "SharedLevels":
        """Add these levels to ours."""
        values = np.sort(np.append(self.values, values))
        of_interval = np.insert(np.arange(len(values), dtype=np.int32), (values < 0).sum(), DROPPED)
        return SharedLevels(values, np.sort(np.append(self.edges, edges)), of_interval, self.unit)

    def places_in(self, values: np.ndarray) -> slice:
        """Where these levels are among the values of more."""
        first = int(values.searchsorted(self.values[0]))
        return slice(first, first + len(self.values))

    def assign(self, values: np.ndarray) -> np.ndarray:
        return self.of_interval[np.searchsorted(self.edges, values, side="right")]

    def check(self, count: int) -> None:
        kinds = self.edges.dtype, self.of_interval.dtype, self.of_interval.shape
        if kinds != (np.float32, np.int32, (self.edges.size + 1,)):
            raise ValueError("the levels have the wrong shape")
        if ((self.of_interval < DROPPED) | (self.of_interval >= count)).any():
            raise ValueError("a level is out of range")
        if not (np.diff(self.edges) >= 0).all():
            raise ValueError("the edges do not rise")

    @cached_property
    def lookup(self) -> tuple[np.ndarray, np.ndarray]:
        """Writable copies, as the kernel expects, even in a model that was unpickled."""
        return self.edges.copy(), self.of_interval.copy()


def padded_width(count: int) -> int:
    """The length of a row of T: a power of two, so that it fills whole vectors."""
    return 1 if count == 1 else max(4, 1 << (count - 1).bit_length())


def default_count(quantizer: str, features: int, matched: bool = False) -> int:
    if quantizer == "uniform":
        return _DEFAULT_UNIFORM
    return 8 if features >= _MANY_FEATURES else 32 if matched else 16


def fit_shared(
    quantizer: str, count: int, values: np.ndarray, counts: np.ndarray, rows: int
) -> SharedLevels:
    """Fit levels to a histogram of the rising non-zero `values` of so many rows.

    A few values far beyond the rest would take every level, and shrink C. So they are left out,
    and get the outer level, or one just past it if they are enough to learn from.
    """
    kept = usual(values, counts, rows)
    strays = [~kept & (sign * values > 0) for sign in (-1, 1)]
    apart = [quantizer == "adaptive" and count > 3 and counts[s].sum() >= NOTABLE for s in strays]
    levels = fit_levels(quantizer, count - sum(apart), values[kept], counts[kept])
    for marks, own_level in zip(strays, apart, strict=True):
        if own_level:
            levels = _with_outer_level(levels, min(values[marks], key=abs))
            kept |= marks
    reach = FAR * float(np.abs(values[kept]).max())
    low, high = -reach * (levels.values[0] < 0), reach * (levels.values[-1] > 0)
    discrete = np.array_equal(levels.values.astype(values.dtype), values) and counts.min() > COMMON
    return replace(levels, low=low, high=high, discrete=bool(discrete))


def usual(values: np.ndarray, weights: np.ndarray, rows: int) -> np.ndarray:
    """Marks all but a few values that are far larger than the rest."""
    order = np.argsort(-np.abs(values))
    sizes, larger = np.abs(values[order], dtype=float), np.cumsum(weights[order])
    few = (larger[:-1] <= max(_STRAYS * rows, 1)) & (larger[-1] >= _FEWEST_VALUES)
    gaps = np.flatnonzero(few & (sizes[:-1] >= FAR * sizes[1:]))
    return np.abs(values) <= sizes[gaps.max(initial=-1) + 1]


def _with_outer_level(levels: SharedLevels, nearest: float) -> SharedLevels:
    """Add one level for the values from `nearest` outwards."""
    value = np.copysign(_STRAY_LEVEL * np.abs(levels.values).max(), nearest)
    return levels.joined(np.array([value]), np.array([nearest / FAR**0.5], np.float32))


def fit_levels(quantizer: str, count: int, values: np.ndarray, weights: np.ndarray) -> SharedLevels:
    """Fit so many levels to weighted values. Each sign gets levels of its own."""
    values = values.astype(np.float64)
    negative = values < 0
    sides = [
        (-values[negative][::-1], weights[negative][::-1]),
        (values[~negative], weights[~negative]),
    ]
    if quantizer == "uniform":
        unit = _percentile(np.abs(values), weights) / count
        steps = unit * np.arange(1, count + 1)
        fitted = [(steps, steps) if len(side) else (side, side) for side, _ in sides]
    else:
        unit = 1.0
        shares = _share(
            count, [len(side) for side, _ in sides], weights[negative].sum() / weights.sum()
        )
        fitted = [_k_means(*side, share) for side, share in zip(sides, shares, strict=True)]
    (below, below_starts), (above, above_starts) = fitted
    # A negative level holds the values at or under minus its start.
    below_edges = np.nextafter(-_as_edges(below_starts)[::-1], np.float32(np.inf))
    return SharedLevels(
        values=np.concatenate([-below[::-1], above]),
        edges=np.concatenate([below_edges, _as_edges(above_starts)]),
        of_interval=np.insert(
            np.arange(len(below) + len(above), dtype=np.int32), len(below), DROPPED
        ),
        unit=unit,
    )


def _percentile(magnitudes: np.ndarray, weights: np.ndarray) -> float:
    return float(
        np.quantile(magnitudes, _UNIFORM_PERCENTILE, weights=weights, method="inverted_cdf")
    )


def _share(count: int, distinct: list[int], negative_mass: float) -> tuple[int, int]:
    """Divide the levels between the signs by their mass. Neither gets more than it has values."""
    below = min(max(round(count * negative_mass), count - distinct[1], 1), distinct[0])
    above = min(max(count - below, 1), distinct[1])
    return min(below, max(count - above, 1)), above


def _k_means(values: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's method on the square roots. Returns each cluster's mean value and where it starts."""
    if k == 0:
        return values, values
    roots = np.sqrt(values)
    mass, moment = (np.concatenate([[0], np.cumsum(x)]) for x in (weights, weights * roots))
    rank = np.arange(k + 1)

    def none_empty(cuts: np.ndarray) -> np.ndarray:
        bounds = np.concatenate([[0], cuts, [len(values)]]) - rank
        return np.maximum.accumulate(np.clip(bounds, 0, len(values) - k)) + rank

    bounds = none_empty(np.searchsorted(mass, mass[-1] * rank[1:-1] / k))
    for _ in range(_LLOYD_ROUNDS):
        centres = np.diff(moment[bounds]) / np.diff(mass[bounds])
        middles = (centres[1:] + centres[:-1]) / 2
        previous, bounds = bounds, none_empty(np.searchsorted(roots, middles))
        if np.array_equal(previous, bounds):
            break
    means = np.add.reduceat(weights * values, bounds[:-1]) / np.diff(mass[bounds])
    inner = bounds[1:-1]
    starts = np.clip(middles**2, np.nextafter(values[inner - 1], np.inf), values[inner])
    return means, np.concatenate([[np.finfo(np.float32).smallest_subnormal], starts])


def _as_edges(starts: np.ndarray) -> np.ndarray:
    """The least float32 at or above each start, which orders float32 values as the start does."""
    edges = starts.astype(np.float32)
    return np.where(edges < starts, np.nextafter(edges, np.float32(np.inf)), edges)


@compiled
def _assign(
    data: np.ndarray, edges: np.ndarray, of_interval: np.ndarray, all_levels: np.ndarray
) -> None:
    """Give each value its level, an edge at a time, since such loops are vectorised."""
    for start in range(0, len(data), _BATCH):
        values = data[start : start + _BATCH]
        levels = all_levels[start : start + _BATCH]
        for j in range(len(values)):
            levels[j] = of_interval[0]
        for k in range(len(edges)):
            edge = edges[k]
            step = np.int32(of_interval[k + 1] - of_interval[k])
            for j in range(len(values)):
                levels[j] += step if values[j] >= edge else np.int32(0)
