"""Arrow's strings, made and picked without the pandas that Arrow's own ways would import."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def strings(texts: Sequence[str]) -> Any:
    """The texts as an Arrow array."""
    import pyarrow

    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(b"".join(encoded))]
    return pyarrow.Array.from_buffers(pyarrow.large_string(), len(texts), buffers)


def taken(cells: Any, rows: np.ndarray) -> Any:
    """These rows of an Arrow array."""
    import pyarrow.compute

    buffers = [None, pyarrow.py_buffer(rows.astype(np.int64))]
    places = pyarrow.Array.from_buffers(pyarrow.int64(), len(rows), buffers)
    pool = pyarrow.system_memory_pool()  # Arrow's own would reserve a gigabyte
    return pyarrow.compute.take(cells, places, memory_pool=pool)
