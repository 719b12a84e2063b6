"""`gram`: a recipe for a Gram matrix, dressed as a Dask array."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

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
)
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor, choose_executor
from streamhik.runtime.threads import ONE_THREAD, Lock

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
        No block is computed until it is asked for. Its `gamma` is the one in use. A default one
        depends on `Y`, so give `gamma=gram(X, kernel=...).gamma` to each block of one matrix.
    """
    parsed = Kernel.parse(kernel, gamma=gamma, degree=degree, coef0=coef0)
    if parsed.name == "precomputed" and is_dask(X) and X.ndim == 2 and Y is chunks is None:
        return X.astype(np.float32)
    left = as_view(X)
    right = None if Y is None else left if Y is X else as_view(Y, "Y")
    if right is not None and right is not left:
        left = replace(left, medians=right.medians)
    executor = choose_executor()
    array = as_dask(recipe(parsed, left, right, executor), executor, chunks)
    array.__dict__["_recipe"], array.__class__ = _recipes[array.name], _with_gamma()
    return array


def precomputed(K: object, name: str, n_jobs: int | None) -> Computed | Stored:
    """Return the recipe of a Gram matrix that the user computed."""
    view = as_view(K, name, PathOptions(n_jobs))
    return recipe(Kernel("precomputed"), view, None, choose_executor(n_jobs))


def as_dask(
    matrix: Matrix, executor: Executor, chunks: int | tuple[int, ...] | None = None
) -> "da.Array":
    """Wrap a recipe in a Dask array of one symbolic layer, whose graph does not grow with it."""
    import dask.array as da

    require_visible(matrix.views, executor)
    steps = matrix.chunks if chunks is None else _checked(chunks)
    recipe, meta = _Recipe(matrix), np.empty((0, 0), np.float32)
    array = da.from_array(recipe, steps, asarray=False, getitem=_block, meta=meta)
    _recipes[array.name] = recipe
    return array


class _Recipe:
    """Lets Dask slice a recipe like an array. Each process measures mean distances on first use."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.shape = matrix, matrix.shape
        self._token, self._lock = uuid.uuid4().hex, Lock()

    def ready(self) -> Matrix:
        with self._lock:
            self.matrix = self.matrix.ready(ONE_THREAD)
        return self.matrix

    def __dask_tokenize__(self) -> str:
        return self._token


_recipes: WeakValueDictionary[str, _Recipe] = WeakValueDictionary()  # by their arrays' names


@cache
def _with_gamma() -> Any:
    """Make a subclass of Dask's array whose `gamma` is measured when it is asked for."""
    import dask.array as da

    def gamma(array: Any) -> float | None:
        recipe = array.__dict__["_recipe"]
        recipe.matrix = recipe.matrix.ready(choose_executor())
        return recipe.matrix.kernel.gamma

    return type("Array", (da.Array,), {"gamma": property(gamma), "__slots__": ()})


def mapped(K: object, mapping: Elementwise, n_jobs: int | None) -> "np.ndarray | da.Array":
    """Apply `mapping` to values in memory at once, and to any others lazily."""
    executor = choose_executor(n_jobs)
    if is_stored(K) or is_zarr(K):
        return as_dask(Combined([precomputed(K, "X", n_jobs)], [mapping], [1]), executor)
    if not is_dask(K):
        return mapping(entries(K))
    if (matrix := recipe_of(K)) is not None:
        return as_dask(Combined([matrix], [mapping], [1]), executor, block_shape(K))
    meta = np.empty((0,) * K.ndim, np.float32)
    return K.map_blocks(lambda block: mapping(entries(block)), meta=meta, token="matched")


def entries(block: FloatRows) -> np.ndarray:
    """Return a block of the user's Gram matrix as finite float32 values."""
    values = dense(block)
    require_finite(values, "the Gram matrix")
    return values if values.dtype == np.float32 else Kernel("precomputed").finish(values)


def recipe_of(array: "da.Array") -> Matrix | None:
    """Return the recipe behind an unchanged result of `as_dask`, or None."""
    recipe = _recipes.get(array.name)
    return recipe.matrix if recipe else None


def block_shape(array: "da.Array") -> tuple[int, int]:
    return max(array.chunks[0]), max(array.chunks[1])


def _block(recipe: _Recipe, region: tuple[slice, slice], *_: object, **__: object) -> np.ndarray:
    return recipe.ready().block(*region)


def _checked(chunks: int | tuple[int, ...]) -> tuple[int, int]:
    steps = np.array(chunks if np.ndim(chunks) else (chunks, chunks))
    if steps.shape != (2,) or steps.dtype.kind not in "iu" or steps.min() < 1:
        raise StreamhikError(f"chunks must be a positive whole number or two, not {chunks!r}")
    return int(steps[0]), int(steps[1])
