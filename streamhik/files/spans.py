"""Many short reads or writes in one call, so that threads do not queue for Python's lock."""

from typing import Any

import numpy as np
from numba import types

from streamhik.runtime.compiler import compiled

_SIGNATURE = types.intp(types.intc, types.uintp, types.uintp, types.int64)
_pread: Any = types.ExternalFunction("pread", _SIGNATURE)
_pwrite: Any = types.ExternalFunction("pwrite", _SIGNATURE)
_advise: Any = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)


@compiled
def move_spans(file: int, writes: bool, at: int, offsets: np.ndarray, sizes: np.ndarray) -> int:
    """Read or write the spans at this address. Returns how many went whole."""
    for number in range(len(sizes)):
        size = sizes[number]
        if writes:
            done = _pwrite(np.intc(file), np.uintp(at), np.uintp(size), offsets[number])
        else:
            done = _pread(np.intc(file), np.uintp(at), np.uintp(size), offsets[number])
        if done != size:
            return number
        at += size
    return len(sizes)


@compiled
def advise_spans(file: int, advice: int, offsets: np.ndarray, sizes: np.ndarray) -> None:
    for number in range(len(sizes)):
        _advise(np.intc(file), offsets[number], sizes[number], np.intc(advice))
