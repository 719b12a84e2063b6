"""`gram`: a recipe for a Gram matrix, dressed as a Dask array."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Combined, Computed, Elementwise, Matrix, Stored
from streamhik.calibration.gram.recipes import recipe
from streamhik.data.matrix import is_dask
from streamhik.data.sources import is_stored
from streamhik.data.views import (
    FloatRows,
    PathOptions,
    as_view,
    dense,
    is_zarr,
    require_finite,
    require_visible,
    spans,
)
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor, choose_executor
from streamhik.runtime.threads import ONE_THREAD

if TYPE_CHECKING:
    import dask.array as da


def gram(
    X: object,
    Y: object = None,
    kernel: str | Callable[[FloatRows, FloatRows], FloatRows] = "hik",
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
    kernel : str or callable, default "hik"
        "hik", "chi2", "linear", "poly"; "rbf", "exp_l1", "exp_l2", "exp_chi2"; the distances "l1",
        "l2", "sqeuclidean", "chi2_distance"; "precomputed", or "exp_precomputed" for distances;
        or a function from two blocks of rows to their matrix.
    gamma : float, optional
        In `exp(-gamma * d)`, by default 1 over the mean distance between the rows of `Y`.
        In `(gamma * x.y + coef0) ** degree`, by default 1.
    degree : int, optional
        Of "poly", by default 2.
    coef0 : float, optional
        Of "poly", by default 1.
    chunks : int or pair of int, optional
        The rows and columns of a block.

    Returns
    -------
    dask.array.Array of shape (rows of X, rows of Y)
        No block is computed until it is asked for.
    """
    parsed = Kernel.parse(kernel, gamma=gamma, degree=degree, coef0=coef0)
    if parsed.name == "precomputed" and is_dask(X) and X.ndim == 2 and Y is chunks is None:
        return X.astype(np.float32)
    left = as_view(X)
    right = None if Y is None else left if Y is X else as_view(Y, "Y")
    executor = choose_executor()
    return as_dask(recipe(parsed, left, right, executor), executor, chunks)


def precomputed(K: object, name: str, n_jobs: int | None) -> Computed | Stored:
    """The recipe of a Gram matrix that the user computed."""
    view = as_view(K, name, PathOptions(n_jobs))
    return recipe(Kernel("precomputed"), view, None, choose_executor(n_jobs))


def as_dask(
    matrix: Matrix, executor: Executor, chunks: int | tuple[int, ...] | None = None
) -> "da.Array":
    """One symbolic layer over the recipe, so the graph holds nothing for each block."""
    import dask.array as da
    from dask.blockwise import blockwise
    from dask.highlevelgraph import HighLevelGraph
    from dask.layers import ArraySliceDep
    from dask.task_spec import Task, TaskRef

    require_visible(matrix.views, executor)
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
    ready = Task(key, partial(matrix.ready, ONE_THREAD))  # the one task that all blocks share
    layers = {key: {key: ready}, name: blocks}
    graph = HighLevelGraph(layers, {key: set(), name: {key}})
    return da.Array(graph, name, sizes, meta=np.empty((0, 0), np.float32))


def mapped(K: object, mapping: Elementwise, n_jobs: int | None) -> "np.ndarray | da.Array":
    """Apply `mapping` to values in memory at once, and to any others lazily."""
    executor = choose_executor(n_jobs)
    if is_stored(K) or is_zarr(K):
        return as_dask(Combined([precomputed(K, "X", n_jobs)], [mapping], [1]), executor)
    if not is_dask(K):
        return mapping(entries(K))
    if (matrix := recipe_of(K)) is not None:
        return as_dask(Combined([matrix], [mapping], [1]), executor, K.chunksize)  # type: ignore[arg-type]
    meta = np.empty((0,) * K.ndim, np.float32)
    return K.map_blocks(lambda block: mapping(entries(block)), meta=meta, token="matched")


def entries(block: FloatRows) -> np.ndarray:
    """A block of the user's Gram matrix, as finite float32 values."""
    values = dense(block)
    require_finite(values, "the Gram matrix")
    return values if values.dtype == np.float32 else Kernel("precomputed").finish(values)


def recipe_of(array: "da.Array") -> Matrix | None:
    """The recipe behind an unchanged result of `as_dask`."""
    key = _recipe_key(array.name)
    layer = getattr(array.dask, "layers", {}).get(key)
    return None if layer is None else layer[key].func.func.__self__


def _recipe_key(name: str) -> str:
    return f"recipe-{name}"


def _block(matrix: Matrix, region: tuple[slice, slice]) -> np.ndarray:
    return matrix.block(*region)


def _checked(chunks: int | tuple[int, ...]) -> tuple[int, int]:
    steps = np.array(chunks if np.ndim(chunks) else (chunks, chunks))
    if steps.shape != (2,) or steps.dtype.kind not in "iu" or steps.min() < 1:
        raise StreamhikError(f"chunks must be a positive whole number or two, not {chunks!r}")
    return int(steps[0]), int(steps[1])
