"""One loss a file, which calls it `LOSS` and is named in `options.LOSSES`.

    primal   |w|^2 / 2 + sum_i loss_i(y_i w.x_i)
    dual     sum_i dual_i(alpha_i) - |w|^2 / 2,   w = sum_i alpha_i y_i x_i

A row's `margin` is y w.x, and its `cost` is C times its weight. In regression y is 1, the margin is
the error w.x - target, and the solver adds alpha times the target to the dual term.
"""

from importlib import import_module
from typing import Protocol

import numpy as np

from streamhik.options import REGRESSION_LOSSES, Options


class Loss(Protocol):
    @property
    def smooth(self) -> bool:
        """Whether its slope is continuous. numba needs a field to tell the losses apart."""

    def terms(self, alpha: float, margin: float, cost: float) -> tuple[float, float]:
        """A row's term of the primal, and of the dual."""

    def slope(self, alpha: float, margin: float, cost: float) -> float:
        """The dual's slope along alpha, or 0 where a bound holds alpha back."""

    def step(self, alpha: float, margin: float, cost: float, diagonal: float) -> float:
        """The best alpha, if a change of 1 in it moves the margin by `diagonal`."""

    def clearance(self, alpha: float, margin: float, cost: float) -> float:
        """Tell how safe it is to skip the row: at most 1 if alpha may move, and safer above."""

    def feasible(self, alphas: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The nearest alphas that these costs allow."""


def loss_of(options: Options) -> Loss:
    if not options.regression:
        return import_module(f"{__name__}.{options.loss}").LOSS
    loss = import_module(f"{__name__}.{REGRESSION_LOSSES[options.loss]}").LOSS
    return loss._replace(epsilon=float(options.epsilon))
