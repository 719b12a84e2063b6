import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from streamhik import HistogramMatcher, StreamhikError, gram, summarize
from tests.calibration.reference import rows

X, NEW = rows(200, 8), rows(30, 8, seed=1)


@pytest.fixture(scope="module")
def matcher():
    return HistogramMatcher().fit(gram(X), gram(X, kernel="rbf"))


def test_new_rows_go_through_the_frozen_map_lazily(matcher, tmp_path):
    K = gram(NEW, X, chunks=64)
    eager = matcher.transform(K.compute())
    source, template = np.sort(gram(X).compute(), None), gram(X, kernel="rbf").compute()
    expected = np.quantile(template, source.searchsorted(K.compute()) / source.size)
    assert_allclose(eager, expected, atol=0.01)
    for form in (K, K + 0, zarr.array(K.compute())):
        assert isinstance(matcher.transform(form), da.Array)
        assert_array_equal(matcher.transform(form), eager)
    matcher.transform(K).to_zarr(tmp_path / "matched.zarr")
    assert_array_equal(zarr.open_array(tmp_path / "matched.zarr"), eager)


def test_values_beyond_the_training_range_are_clamped(matcher):
    assert matcher.transform([-1e30, 1e30]).tolist() == [matcher.template_.min, 1]


def test_a_matched_kernel_has_the_templates_distribution(matcher):
    ranks = np.linspace(0.01, 0.99, 50)
    matched = summarize(matcher.transform(gram(X)))
    assert_allclose(matcher.template_.cdf(matched.quantile(ranks)), ranks, atol=2e-3)


def test_subnormal_gaps_do_not_overflow():
    K = (np.arange(10_000).reshape(100, 100) * 1e-44).astype(np.float32)
    template = np.arange(10_000.0).reshape(100, 100) * 1e30
    assert_allclose(HistogramMatcher().fit_transform(K, template), template, atol=2e30)


def test_equal_width_bins_do_for_mild_kernels_and_report_their_error_on_skewed_ones(matcher):
    binned = HistogramMatcher(bins=1500).fit(matcher.source_, matcher.template_)
    assert len(binned.source_.knots) == 1501
    assert_allclose(binned.transform(gram(X)), matcher.transform(gram(X)), atol=0.02)
    assert binned.rank_error_ < 0.02
    assert (
        HistogramMatcher(bins=1500).fit(gram(X, kernel="rbf:gamma=20"), gram(X)).rank_error_ > 0.4
    )


def test_errors_say_what_was_expected(matcher):
    with pytest.raises(StreamhikError, match="template is constant"):
        HistogramMatcher().fit(gram(X), np.ones((5, 5)))
    with pytest.raises(StreamhikError, match=r"\(30, 200\); expected a square"):
        HistogramMatcher().fit(gram(NEW, X), gram(X))
    with pytest.raises(StreamhikError, match="NaN"):
        matcher.transform(np.array([[np.nan]]))
    with pytest.raises(NotFittedError):
        HistogramMatcher().transform(X)
