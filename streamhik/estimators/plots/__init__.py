"""Figures of a model's terms, its convergence and its test results. They need the `plot` extra."""

from streamhik.estimators.plots.judging import gap, judged
from streamhik.estimators.plots.layout import curves

__all__ = ["curves", "gap", "judged"]
