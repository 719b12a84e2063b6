"""cost * max(0, |error| - epsilon). Its dual term is -epsilon |alpha|, for |alpha| <= cost."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import method


class AbsoluteError(NamedTuple):
    smooth: bool = False
    epsilon: float = 0.0

    @method
    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        return cost * max(abs(margin) - self.epsilon, 0.0), -self.epsilon * abs(alpha)

    @method
    def slope(self, alpha: float, margin: float, cost: float) -> float:
        if alpha == 0:
            return min(max(margin, -self.epsilon), self.epsilon) - margin
        slope = -margin - self.epsilon * np.sign(alpha)
        return 0.0 if abs(alpha) == cost and slope * alpha > 0 else slope

    @method
    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        pull = diagonal * alpha - margin
        pull -= min(max(pull, -self.epsilon), self.epsilon)
        return min(max(pull / diagonal, -cost), cost) if pull != 0 else 0.0

    @method
    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        if abs(alpha) == cost:
            return 1.0 - self.epsilon - margin * np.sign(alpha)
        return 1.0 + self.epsilon - abs(margin) if alpha == 0 else 0.0

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return np.clip(alphas, -costs, costs)


LOSS = AbsoluteError()
