"""`summarize`: from any Gram matrix to the distribution of its entries."""

from streamhik.calibration.gram.lazy import block_shape, precomputed, recipe_of
from streamhik.calibration.gram.matrices import PairSampler
from streamhik.calibration.matching.summary import Summary
from streamhik.calibration.matching.tallies import summarize_array, summarize_matrix
from streamhik.data.matrix import is_dask
from streamhik.runtime.executor import choose_executor


def summarize(
    K: object,
    *,
    exact: bool | None = None,
    pairs: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Summary:
    """The distribution of all entries of a Gram matrix, found block by block.

    Parameters
    ----------
    K : Dask array, store, path, or NumPy, SciPy or Zarr matrix
        The Gram matrix, such as a result of `gram`.
    exact : bool, optional
        Count every entry, or only sampled pairs. By default, whichever is quicker.
    pairs : int, optional
        How many pairs to sample. The default, 2**23, bounds the rank error by 1e-3.
    seed : int, default 0
        Of the sampled pairs, which also place the knots of an exact summary.
    n_jobs : int, optional
        Threads that work in this process; -1 is every core. By default `OMP_NUM_THREADS`, or
        every core. An open Dask cluster does the counting.

    Returns
    -------
    Summary
        The counts, with a bound on their rank error.
    """
    executor = choose_executor(n_jobs)
    if not is_dask(K):
        stored = precomputed(K, "the Gram matrix", n_jobs)
        return summarize_matrix(stored, exact, pairs, PairSampler([stored], seed), executor)
    if (matrix := recipe_of(K)) is None:
        return summarize_array(K, exact, pairs, seed, executor.local)
    return summarize_matrix(
        matrix, exact, pairs, PairSampler([matrix], seed), executor, block_shape(K)
    )
