"""Every additive kernel is a small matrix over the levels."""

from collections.abc import Callable

import numpy as np

from streamhik.options import CUSTOM, Options
from streamhik.runtime.errors import StreamhikError

_PROBES = 257  # points besides the levels at which a user's g must not fall


def level_matrix(values: np.ndarray, options: Options) -> np.ndarray:
    """K[a, b] is the kernel of the two levels' magnitudes, and 0 where their signs differ."""
    a, b = np.abs(values)[:, None], np.abs(values)[None, :]
    with np.errstate(all="ignore"):
        if options.kernel == "chi2":
            matrix = 2 * a * b / (a + b)
        elif options.kernel == "jensen_shannon":
            matrix = (a * np.log1p(b / a) + b * np.log1p(a / b)) / (2 * np.log(2))
        elif options.kernel == "hellinger":
            matrix = np.sqrt(a * b)
        else:
            heights = _heights(options, np.abs(values))
            matrix = np.minimum.outer(heights, heights)
    if not np.abs(matrix).max() < np.finfo(np.float32).max:
        raise StreamhikError(f"the kernel is not finite in float32 for values up to {a.max():g}")
    return matrix * (np.sign(values)[:, None] == np.sign(values))


def _heights(options: Options, magnitudes: np.ndarray) -> np.ndarray:
    """Return g(level) - g(0). The bias takes the place of g(0), so that zeros add nothing."""
    if callable(options.kernel):
        return _user_heights(options.kernel, magnitudes)
    if options.kernel == CUSTOM:
        raise StreamhikError(
            "a model does not keep its g; pass the callable as kernel to train again"
        )
    named: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "hik": lambda x: x,
        "ehik": lambda x: np.expm1(np.multiply(options.gamma or 0, x)),
        "ghik": lambda x: x**options.power,
        "logistic": lambda x: np.tanh(x / 2) / 2,
        "tanh": np.tanh,
    }
    return named[options.kernel](magnitudes)


def _user_heights(g: Callable, magnitudes: np.ndarray) -> np.ndarray:
    points = np.union1d(magnitudes, np.linspace(0, magnitudes.max(), _PROBES))
    heights = np.array([g(point) for point in points], np.float64)
    if not np.isfinite(heights).all():
        raise StreamhikError(
            f"the kernel's g is not finite at {points[~np.isfinite(heights)][0]:g}"
        )
    falls = np.flatnonzero(np.diff(heights) < -1e-12 * np.abs(heights).max())
    if len(falls):
        start, end = points[falls[0]], points[falls[0] + 1]
        raise StreamhikError(
            f"the kernel's g must be non-decreasing, but it decreases from {start:g} to {end:g}"
        )
    return np.maximum.accumulate(heights)[np.searchsorted(points, magnitudes)] - heights[0]
