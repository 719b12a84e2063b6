"""Figures of a model's terms, its convergence and its test results. They need the `plot` extra."""

from streamhik.estimators.plots.layout import curves
from streamhik.estimators.plots.results import evaluation, gap

__all__ = ["curves", "evaluation", "gap"]
