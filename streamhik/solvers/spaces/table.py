"""What the tables of all spaces have in common."""

import numpy as np

_PADDING = 16


def padded(entries: int) -> int:
    """Whole vectors, and one more that ends in the intercept."""
    return -(-entries // _PADDING) * _PADDING + _PADDING


def intercept_norm(table: np.ndarray, bias: float) -> float:
    return (float(table[-1]) / bias) ** 2 if bias else 0.0
