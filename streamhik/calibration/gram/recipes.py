"""Which recipe a kernel and its views make. LIBSVM's precomputed form is understood here."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Computed, Stored
from streamhik.data.views import View, dense
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor


def recipe(kernel: Kernel, left: View, right: View | None, executor: Executor) -> Computed | Stored:
    if not kernel.is_precomputed:
        return Computed(kernel, left, right or left)
    if right is None and left.is_store and left.shape[1] == left.shape[0] + 1:
        with suppress(StreamhikError):  # test rows need no serial numbers
            return recipe(kernel, left, left, executor)
    if right is None:
        return Stored(kernel, left, np.arange(1, left.shape[1]) if left.is_store else None)
    columns = _serials(right, executor) if right.is_store else None
    training = Stored(kernel, right, columns) if kernel.unscaled_distance else None
    return replace(against_training(kernel, left, right.shape[0], columns), training=training)


def against_training(kernel: Kernel, view: View, rows: int, serials: np.ndarray | None) -> Stored:
    """Open a precomputed matrix that has one column for each of `rows` training rows."""
    width = view.shape[1] - view.is_store
    if width != rows and not (view.is_store and width < rows):  # text may leave zeros out
        raise StreamhikError(
            f"{view.name} has {width:,} columns; expected {rows:,}, one for each training row"
        )
    if not view.is_store:
        return Stored(kernel, view)
    return Stored(kernel, view, np.arange(1, rows + 1) if serials is None else serials)


def training_recipe(kernel: Kernel, view: View, executor: Executor) -> Computed | Stored:
    if kernel.is_precomputed:
        require_square((view.shape[0], view.shape[1] - view.is_store), view.name)
    return recipe(kernel, view, view, executor)


def require_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise StreamhikError(
            f"{name} has shape {shape}; expected a square training kernel, "
            "with one row and one column for each training row"
        )


def _serials(view: View, executor: Executor) -> np.ndarray:
    """Read LIBSVM's serial numbers: `0:s` says that this training row's column is id s."""
    every = np.arange(view.shape[0])
    serials = dense(view.take(every, np.array([0]), executor)).ravel()
    if not np.array_equal(np.sort(serials), every + 1):
        raise StreamhikError(
            f"{view.name} is not a training kernel in LIBSVM's precomputed form; expected its "
            f"rows to start with 0:1 to 0:{len(every)}, in any order"
        )
    return serials.astype(np.int64)
