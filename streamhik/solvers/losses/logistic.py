"""cost * log(1 + exp(-margin)). Its dual term is cost times the entropy of alpha / cost."""

import math
from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import inlined, method

_NEWTON_STEPS = 60
_CLOSE = 1e-3  # a last step of Newton's this short leaves about its square


class Logistic(NamedTuple):
    smooth: bool = True

    @method
    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        share, primal = alpha / cost, max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
        if not 0 < share < 1:
            return cost * primal, 0.0
        return cost * primal, -cost * (share * math.log(share) + (1 - share) * math.log1p(-share))

    @method
    def slope(self, alpha: float, margin: float, cost: float) -> float:
        """Give a slope with the sign of the true one, which is infinite at the bounds."""
        return _chance_wrong(margin) - alpha / cost

    @method
    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        """Newton's method on the new margin, kept within a bracket."""
        low, high, new = margin - diagonal * alpha, margin + diagonal * (cost - alpha), margin
        wrong = move = last = 0.0
        for _ in range(_NEWTON_STEPS):
            wrong = _chance_wrong(new)
            excess = new - margin - diagonal * (cost * wrong - alpha)
            move = excess / (1 + diagonal * cost * wrong * (1 - wrong))
            if abs(move) < _CLOSE:
                break
            low, high = (low, new) if excess > 0 else (new, high)
            # Around the curve's bend, Newton's steps may go back and forth without shrinking.
            swings = move * last < 0 and abs(move) > abs(last) / 2
            last = move if low < new - move < high and not swings else new - (low + high) / 2
            new, move = new - last, 0.0
        return cost * wrong * (1 + move * (1 - wrong))

    @method
    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        return 0.0  # every row pulls a little

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return np.minimum(alphas, costs)


@inlined
def _chance_wrong(margin: float) -> float:
    return 1 / (1 + math.exp(margin))


LOSS = Logistic()
