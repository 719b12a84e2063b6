"""The few levels that stand for all non-zero values."""

from dataclasses import dataclass

import numpy as np

DROPPED = -1
_DEFAULT_UNIFORM = 3
_UNIFORM_PERCENTILE = 0.975
_MANY_FEATURES = 1 << 16  # from here on, 16 levels would push T out of the processor's cache
_LLOYD_ROUNDS = 1000
_HUGE = 10  # times the next smaller magnitude
_STRAYS, _FEWEST_VALUES = 1e-3, 20  # a share of the rows; and values that can show what is usual


@dataclass(frozen=True)
class Levels:
    """A value with k edges at or below it gets level `of_interval[k]`, or is DROPPED."""

    values: np.ndarray  # float64, rising: what each level stands for, in the data's units
    edges: np.ndarray  # float32, rising
    of_interval: np.ndarray  # int32
    unit: float  # the kernel sees `values / unit`

    @property
    def width(self) -> int:
        return padded_width(len(self.values))

    def assign(self, values: np.ndarray) -> np.ndarray:
        return self.of_interval[np.searchsorted(self.edges, values, side="right")]


def padded_width(count: int) -> int:
    """The length of a row of T: a power of two, so that it fills whole vectors."""
    return 1 if count == 1 else max(4, 1 << (count - 1).bit_length())


def default_count(quantizer: str, features: int, matched: bool = False) -> int:
    if quantizer == "uniform":
        return _DEFAULT_UNIFORM
    return 8 if features >= _MANY_FEATURES else 32 if matched else 16


def usual(values: np.ndarray, weights: np.ndarray, rows: int) -> np.ndarray:
    """Marks all but a few values that are far larger than the rest. Those get the outer levels."""
    order = np.argsort(-np.abs(values))
    sizes, larger = np.abs(values[order], dtype=float), np.cumsum(weights[order])
    few = (larger[:-1] <= max(_STRAYS * rows, 1)) & (larger[-1] >= _FEWEST_VALUES)
    gaps = np.flatnonzero(few & (sizes[:-1] >= _HUGE * sizes[1:]))
    return np.abs(values) <= sizes[gaps.max(initial=-1) + 1]


def rank_levels(count: int, values: np.ndarray) -> Levels:
    """Equal steps from 0 to 1 for each sign that `values` have. `Ranks` assigns them."""
    signs = values.min() < 0, values.max() > 0
    below, above = (max(count // sum(signs), 1) * sign for sign in signs)
    steps = [np.arange(1, side + 1) / max(side, 1) for side in (below, above)]
    no_edges = np.empty(0, np.float32), np.full(1, DROPPED, np.int32)
    return Levels(np.concatenate([-steps[0][::-1], steps[1]]), *no_edges, unit=1.0)


def fit_levels(quantizer: str, count: int, values: np.ndarray, weights: np.ndarray) -> Levels:
    """Levels for a histogram of rising non-zero `values`. Each sign gets levels of its own."""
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
    return Levels(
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
    """Levels for each sign, by its share of the values: at least one, and none to waste."""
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
