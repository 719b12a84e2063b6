"""cost * max(0, 1 - margin)^2. Its dual term is alpha - alpha^2 / 4 cost, for alpha >= 0."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import method


class SquaredHinge(NamedTuple):
    smooth: bool = True

    @method
    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        shortfall = max(1.0 - margin, 0.0)
        return cost * shortfall * shortfall, alpha - alpha * alpha / (4.0 * cost)

    @method
    def slope(self, alpha: float, margin: float, cost: float) -> float:
        slope = 1.0 - margin - 0.5 / cost * alpha
        return slope if slope > 0 or alpha > 0 else 0.0

    @method
    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        ridge = 0.5 / cost
        return max(alpha + (1.0 - margin - ridge * alpha) / (diagonal + ridge), 0.0)

    @method
    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        return margin if alpha == 0 else min(margin, 1.0)

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return alphas * (costs != 0)


LOSS = SquaredHinge()
