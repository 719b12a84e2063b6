"""The frozen map `v -> Q_template(F_source(v))`, tabulated so that one search applies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamhik.calibration.matching import search
from streamhik.calibration.matching.summary import Summary
from streamhik.runtime.errors import StreamhikError


@dataclass(frozen=True, eq=False)
class Matching:
    """A rising, piecewise linear map, which jumps at a knot where either distribution has ties."""

    knots: np.ndarray  # float32, rising
    outputs: np.ndarray  # (knots, 3) float32: just before each knot, at it, and just after it

    @staticmethod
    def between(source: Summary, templates: Sequence[Summary]) -> "Matching":
        """Match `source` to the mean of the templates' quantile functions."""
        if all(template.min == template.max for template in templates):
            raise StreamhikError(
                f"the template is constant (every entry is {templates[0].min:g}); "
                "expected a kernel with at least two different values"
            )
        bends = [source.quantile(template.corners()[0]) for template in templates]
        knots = np.unique(np.concatenate([source.knots, *bends]).astype(np.float32))
        before, after = (np.nextafter(knots, np.float32(side)) for side in (-np.inf, np.inf))
        ranks = source.cdf(np.column_stack([before, knots, after]))
        outputs = np.mean([template.quantile(ranks) for template in templates], axis=0)
        return Matching(knots, outputs.astype(np.float32))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return search.interpolate(values, self.knots, self._pieces)

    @cached_property
    def _pieces(self) -> np.ndarray:
        knots = self.knots.astype(float)
        before, at, after = self.outputs.astype(float).T
        slopes = np.append(np.maximum(before[1:] - after[:-1], 0) / np.diff(knots), 0)
        pieces = np.empty((len(knots) + 1, 4))
        pieces[0] = 0, 0, before[0], before[0]
        pieces[1:] = np.column_stack([knots, slopes, after, at])
        return pieces


@dataclass(frozen=True)
class Scaling:
    """Multiplies a kernel by a constant, as the plain alternative to matching."""

    factor: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.multiply(values, self.factor, dtype=float).astype(np.float32)


Map = Matching | Scaling
