"""cost * max(0, 1 - margin). Its dual term is alpha, for 0 <= alpha <= cost."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import method


class Hinge(NamedTuple):
    smooth: bool = False

    @method
    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        return cost * max(1.0 - margin, 0.0), alpha

    @method
    def slope(self, alpha: float, margin: float, cost: float) -> float:
        return 1.0 - margin if (alpha < cost if margin < 1 else alpha > 0) else 0.0

    @method
    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        return min(max(alpha + (1.0 - margin) / diagonal, 0.0), cost)

    @method
    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        if alpha == cost:
            return 2.0 - margin
        return margin if alpha == 0 else min(margin, 1.0)

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return np.minimum(alphas, costs)


LOSS = Hinge()
