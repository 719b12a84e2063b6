"""`gram`: a recipe for a Gram matrix, dressed as a Dask array."""

import os
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Combined, Computed, Elementwise, Matrix, Stored
from streamhik.calibration.gram.views import (
    View,
    as_view,
    is_dask,
    require_finite,
    require_visible,
    spans,
)
from streamhik.runtime import workers
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    import dask.array as da


def gram(
    X: Any,
    Y: Any = None,
    kernel: Any = "hik",
    *,
    gamma: float | None = None,
    degree: int | None = None,
    coef0: float | None = None,
    chunks: int | tuple[int, int] | None = None,
) -> "da.Array":
    """The kernel between the rows of `X` and those of `Y`, as a lazy float32 Dask array.

    Parameters
    ----------
    X, Y : store, path, or NumPy, SciPy, Zarr or Dask matrix
        `Y` holds the training rows, and defaults to `X`.
    kernel : str or callable
        "hik", "chi2", "linear", "poly"; "rbf", "exp_l1", "exp_l2", "exp_chi2"; the distances "l1",
        "l2", "sqeuclidean", "chi2_distance"; "precomputed", or "exp_precomputed" for distances;
        or a function from two blocks of rows to their matrix.
    gamma : float, optional
        In `exp(-gamma * d)`, by default 1 over the mean distance between the rows of `Y`.
        In `(gamma * x.y + coef0) ** degree`, by default 1.
    degree, coef0 : optional
        Of "poly": 2 and 1 by default.
    chunks : int or pair of int, optional
        The rows and columns of a block.
    """
    parsed = Kernel.parse(kernel, gamma=gamma, degree=degree, coef0=coef0)
    if parsed.name == "precomputed" and is_dask(X) and X.ndim == 2 and Y is chunks is None:
        return X.astype(np.float32)
    left = as_view(X)
    right = None if Y is None else left if Y is X else as_view(Y, "Y")
    return as_dask(recipe(parsed, left, right), chunks)


def recipe(kernel: Kernel, left: View, right: View | None = None) -> Computed | Stored:
    if not kernel.is_precomputed:
        return Computed(kernel, left, right or left)
    if right is None and left.is_store and left.shape[1] == left.shape[0] + 1:
        with suppress(StreamhikError):  # test rows need no serial numbers
            return recipe(kernel, left, left)
    if right is None:
        return Stored(kernel, left, np.arange(1, left.shape[1]) if left.is_store else None)
    columns = _serials(right) if right.is_store else None
    training = Stored(kernel, right, columns) if kernel.unscaled_distance else None
    return replace(against_training(kernel, left, right.shape[0], columns), training=training)


def against_training(kernel: Kernel, view: View, rows: int, serials: np.ndarray | None) -> Stored:
    """A precomputed matrix with one column for each of `rows` training rows."""
    width = view.shape[1] - view.is_store
    if width != rows and not (view.is_store and width < rows):  # text may leave zeros out
        raise StreamhikError(
            f"{view.name} has {width:,} columns; expected {rows:,}, one for each training row"
        )
    if not view.is_store:
        return Stored(kernel, view)
    return Stored(kernel, view, np.arange(1, rows + 1) if serials is None else serials)


def training_recipe(kernel: Kernel, view: View) -> Computed | Stored:
    if kernel.is_precomputed:
        require_square((view.shape[0], view.shape[1] - view.is_store), view.name)
    return recipe(kernel, view, view)


def require_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise StreamhikError(
            f"{name} has shape {shape}; expected a square training kernel, "
            "with one row and one column for each training row"
        )


def as_dask(matrix: Matrix, chunks: Any = None) -> "da.Array":
    """One symbolic layer over the recipe, so the graph holds nothing for each block."""
    import dask.array as da
    from dask.blockwise import blockwise
    from dask.highlevelgraph import HighLevelGraph
    from dask.layers import ArraySliceDep
    from dask.task_spec import Task, TaskRef

    require_visible(matrix.views)
    steps = matrix.chunks if chunks is None else _checked(chunks)
    sizes = tuple(
        tuple(span.stop - span.start for span in spans(length, step))
        for length, step in zip(matrix.shape, steps, strict=True)
    )
    name = f"gram-{uuid.uuid4().hex}"
    key = _recipe_key(name)
    blocks = blockwise(
        _block, name, "ij", TaskRef(key), None, ArraySliceDep(sizes), "ij", numblocks={}
    )
    layers = {key: {key: Task(key, _Ready(matrix))}, name: blocks}
    graph = HighLevelGraph(layers, {key: set(), name: {key}})
    return da.Array(graph, name, sizes, meta=np.empty((0, 0), np.float32))


def mapped(K: Any, mapping: Elementwise) -> Any:
    """Apply `mapping` to values in memory at once, and to any others lazily."""
    if isinstance(K, str | os.PathLike) or hasattr(K, "readers") or hasattr(K, "store_path"):
        K = gram(K, kernel="precomputed")
    if not is_dask(K):
        return mapping(entries(K))
    matrix = recipe_of(K)
    if matrix is not None:
        return as_dask(Combined([matrix], [mapping], [1]), K.chunksize)
    meta = np.empty((0,) * K.ndim, np.float32)
    return K.map_blocks(lambda block: mapping(entries(block)), meta=meta, token="matched")


def entries(block: Any) -> np.ndarray:
    """A block of the user's Gram matrix, as finite float32 values."""
    values = np.asarray(block.toarray() if hasattr(block, "toarray") else block)
    require_finite(values, "the Gram matrix")
    return values if values.dtype == np.float32 else Kernel("precomputed").finish(values)


def recipe_of(array: Any) -> Matrix | None:
    """The recipe behind an unchanged result of `as_dask`."""
    key = _recipe_key(array.name)
    layer = getattr(array.dask, "layers", {}).get(key)
    return None if layer is None else layer[key].func.matrix


def _recipe_key(name: str) -> str:
    return f"recipe-{name}"


class _Ready:
    """The one task that all blocks share."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def __call__(self) -> Matrix:
        with workers.locally(1):
            return self.matrix.ready()


def _block(matrix: Matrix, region: tuple[slice, slice]) -> np.ndarray:
    return matrix.block(*region)


def _checked(chunks: Any) -> tuple[int, int]:
    steps = np.array(chunks if np.ndim(chunks) else (chunks, chunks))
    if steps.shape != (2,) or steps.dtype.kind not in "iu" or steps.min() < 1:
        raise StreamhikError(f"chunks must be a positive whole number or two, not {chunks!r}")
    return int(steps[0]), int(steps[1])


def _serials(view: View) -> np.ndarray:
    """LIBSVM's precomputed form: `0:s` says that this training row's column is id s."""
    every = np.arange(view.shape[0])
    serials = view.take(every, np.array([0])).toarray().ravel()
    if not np.array_equal(np.sort(serials), every + 1):
        raise StreamhikError(
            f"{view.name} is not a training kernel in LIBSVM's precomputed form; expected its "
            f"rows to start with 0:1 to 0:{len(every)}, in any order"
        )
    return serials.astype(np.int64)
