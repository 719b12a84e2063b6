from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import streamhik
from streamhik import HistogramMatcher, StreamhikError, gram, summarize
from streamhik.calibration.matching import search
from streamhik.data.views import as_view
from tests.calibration.reference import rank_match, rows

N = 600


def _with_outliers():
    X = rows(N, 10, signed=True)
    X[:3] *= 300
    return X


HARD = {
    "rbf near 0": lambda: gram(rows(N, 10, signed=True), kernel="rbf", gamma=3, chunks=256),
    "rbf near 1": lambda: gram(rows(N, 10), kernel="rbf", gamma=1e-5, chunks=256),
    "quadratic": lambda: gram(rows(N, 10, signed=True) ** 3, kernel="poly", chunks=256),
    "outliers": lambda: gram(_with_outliers(), kernel="linear", chunks=256),
    "sparse hik": lambda: gram(sp.csr_array(rows(N, 300, 0.01)), chunks=256),
}


@pytest.fixture(scope="module")
def hard():
    lazy = {name: make() for name, make in HARD.items()}
    return {name: (K.compute(), summarize(K)) for name, K in lazy.items()}


def true_rank_error(summary, K):
    ordered = np.sort(K, axis=None)
    values = np.unique(ordered)
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2 / K.size
    return np.abs(summary.cdf(values) - ranks).max()


@pytest.mark.parametrize("name", HARD)
def test_rank_error_is_certified_against_a_full_sort(hard, name):
    K, summary = hard[name]
    assert true_rank_error(summary, K) <= summary.rank_error + 1e-12 <= 1e-3
    assert (summary.count, summary.min, summary.max) == (K.size, K.min(), K.max())
    ranks, ordered = np.linspace(0, 1, 997), np.sort(K, axis=None)
    quantiles = summary.quantile(ranks).astype(np.float32)
    assert (ordered.searchsorted(quantiles) / K.size <= ranks + 1e-3).all()
    assert (ordered.searchsorted(quantiles, "right") / K.size >= ranks - 1e-3).all()


@pytest.mark.parametrize("source", HARD)
def test_matching_is_near_exact_rank_matching_monotone_and_symmetric(hard, source):
    K, summary = hard[source]
    order = np.argsort(K, axis=None)
    positions = rank_match(K, np.arange(K.size)).ravel()[order]  # rising, so np.interp is quick
    for template, target in hard.values():
        matched = HistogramMatcher().fit(summary, target).transform(K)
        exact = np.interp(positions, np.arange(K.size), np.sort(template, axis=None))
        rising = matched.ravel()[order]
        assert np.linalg.norm(rising - exact) <= 0.01 * np.linalg.norm(exact)
        assert (np.diff(rising) >= 0).all()
        assert_array_equal(matched, matched.T)


def test_hik_counts_are_identical_under_any_chunking():
    X = rows(600, 40, 0.3)
    K = gram(X).compute()
    expected = summarize(gram(X))
    forms = [gram(sp.csr_array(X), chunks=77), gram(X, chunks=(250, 90)), K]
    for form in [*forms, da.from_array(K, chunks=(130, 211)), gram(X).rechunk(250)]:
        summary = summarize(form)
        assert_array_equal(summary.knots, expected.knots)
        assert_array_equal(summary.counts, expected.counts)


def test_sampled_pairs_keep_their_bound(hard):
    summary = summarize(HARD["outliers"](), exact=False)
    assert not summary.exact
    assert true_rank_error(summary, hard["outliers"][0]) <= summary.rank_error <= 1e-3


@pytest.mark.parametrize("kernel", ["hik", "exp_chi2", "l2", lambda a, b: a @ b.T])
@pytest.mark.parametrize("density", [1, 0.05])
def test_sampled_pairs_are_the_entries_of_the_blocks(kernel, density):
    X = rows(400, 20, density, signed=True).round(1) * 10
    K = gram(replace(as_view(sp.csr_array(X)), room=int(1000 * density)), kernel=kernel, chunks=150)
    from_rows, from_blocks = summarize(K, pairs=500), summarize(K + 0, pairs=500)
    assert_array_equal(from_rows.knots, from_blocks.knots)
    assert_array_equal(from_rows.counts, from_blocks.counts)


def test_a_changed_array_is_not_taken_for_its_recipe():
    K = gram(rows(20, 3))
    K[0, 0] = 1000
    assert summarize(K).max == 1000
    assert summarize(K[:5]).count == 100


def test_ties_take_the_middle_rank():
    summary = summarize(np.array([[0, 0], [-0.0, 4]]))
    assert summary.cdf([-1, 0, 2, 4, 5]).tolist() == [0, 0.375, 0.75, 0.875, 1]
    assert summary.quantile([0, 0.5, 0.9, 1]).tolist() == [0, 0, 4, 4]
    assert summary.rank_error == 0


def test_histogram_is_numpys_within_the_rank_error(hard):
    K, summary = hard["sparse hik"]
    for bins in (20, [0, 0.1, 0.5]):
        counts, edges = summary.histogram(bins)
        expected, expected_edges = np.histogram(K, bins)
        assert_allclose(edges, expected_edges, rtol=1e-6)
        assert_allclose(counts, expected, atol=2 * summary.rank_error * K.size)
    assert summary.histogram(20)[0].sum() == K.size


def test_summaries_merge_and_are_saved(hard, tmp_path):
    K = hard["outliers"][0]
    merged = summarize(K[:200]).merge(summarize(K[200:]))
    assert merged.count == K.size
    assert true_rank_error(merged, K) <= merged.rank_error <= 1e-3
    merged.save(tmp_path / "summary")
    loaded = streamhik.load(tmp_path / "summary")
    assert_array_equal(loaded.cdf(K[0]), merged.cdf(K[0]))
    assert loaded.rank_error == merged.rank_error


@pytest.mark.parametrize("seed", range(20))
def test_search_agrees_with_numpy_on_any_floats(seed):
    random = np.random.default_rng(seed)
    values = random.integers(2**32, size=3000, dtype=np.uint32).view(np.float32)
    values = values[np.isfinite(values)] if seed % 2 else random.normal(size=3000).round(2)
    values = values.astype(np.float32)
    knots = np.unique(random.choice(values, 1 + seed**2))
    cells = knots.searchsorted(values) + knots.searchsorted(values, "right")
    assert_array_equal(search.count(values, knots), np.bincount(cells, None, 2 * len(knots) + 1))


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_nan_is_refused_wherever_it_is(wrap):
    K = np.ones((600, 600))
    K[500, 3] = np.nan
    with pytest.raises(StreamhikError, match="NaN"):
        summarize(wrap(K))
