"""Arrow's numbers as NumPy's, without importing Arrow."""

from typing import Any

import numpy as np

DAY_SECONDS = 86_400


def arrow_numbers(array: Any, dtype: type, count: int) -> np.ndarray:
    """Returns an Arrow array's values, or its strings' offsets. `to_numpy` would import pandas."""
    return np.frombuffer(array.buffers()[1], dtype, array.offset + count)[array.offset :]
