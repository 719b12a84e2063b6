"""Chunked arrays, read in whole chunks so that each is decoded once."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from streamhik.runtime.threads import Lock

_LEAST_BYTES, _MOST_BYTES = 1 << 20, 48 << 20
_KEPT = 2  # threads read neighbouring blocks, in no fixed order


class Banded:
    """Slices of the first axis, cut from bands that end where chunks do, unless those are huge."""

    def __init__(self, array: Any) -> None:
        self.dtype, self.shape = np.dtype(array.dtype), tuple(array.shape)
        row_bytes = max(self.dtype.itemsize * math.prod(self.shape[1:]), 1)
        chunk = (array.chunks or (1,))[0]
        chunk *= -(-_LEAST_BYTES // (chunk * row_bytes))
        rows = self._rows = -(-chunk // -(-chunk * row_bytes // _MOST_BYTES))
        self.nbytes = (_KEPT + 1) * min(rows, self.shape[0]) * row_bytes
        self._band = lru_cache(_KEPT)(lambda number: array[number * rows : (number + 1) * rows])
        self._lock = Lock()

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self.shape[0])
        values = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        with self._lock:
            for first in range(start - start % self._rows, stop if len(values) else 0, self._rows):
                part = self._band(first // self._rows)[max(start - first, 0) : stop - first]
                values[max(first - start, 0) :][: len(part)] = part
        return values
