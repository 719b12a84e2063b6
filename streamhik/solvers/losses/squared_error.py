"""cost * max(0, |error| - epsilon)^2. Its dual term is -epsilon |alpha| - alpha^2 / 4 cost."""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import method


class SquaredError(NamedTuple):
    smooth: bool = True
    epsilon: float = 0.0

    @method
    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        excess = max(abs(margin) - self.epsilon, 0.0)
        return cost * excess * excess, -self.epsilon * abs(alpha) - alpha * alpha / (4.0 * cost)

    @method
    def slope(self, alpha: float, margin: float, cost: float) -> float:
        if alpha == 0:
            return min(max(margin, -self.epsilon), self.epsilon) - margin
        return -margin - self.epsilon * np.sign(alpha) - 0.5 / cost * alpha

    @method
    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        pull = diagonal * alpha - margin
        return (pull - min(max(pull, -self.epsilon), self.epsilon)) / (diagonal + 0.5 / cost)

    @method
    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        return 1.0 + self.epsilon - abs(margin) if alpha == 0 else 0.0

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return alphas * (costs != 0)


LOSS = SquaredError()
