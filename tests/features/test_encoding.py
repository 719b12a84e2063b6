import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import maxabs_scale, normalize

from streamhik.data.sources import as_source
from streamhik.features.compact import compact
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.levels.histogram import Histogram, between_rounded, rounded
from streamhik.features.levels.shared import DROPPED, fit_levels
from streamhik.runtime.errors import StreamhikError
from tests.reference import counts, fit, scores, sparse_floats


def test_the_dictionary_counts_as_numpy_does():
    rng = np.random.default_rng(0)
    keys = rng.choice(np.append(rng.integers(0, 2**63 - 1, 20_000), [0, 2**63 - 1]), 200_000)
    dictionary = Dictionary()
    for part in np.array_split(keys, 7):
        dictionary.add(part)
    np.testing.assert_array_equal(dictionary.items(), np.unique(keys, return_counts=True))
    assert dictionary.get(np.array([12345])) == [ABSENT]


@pytest.mark.parametrize("distinct", [50, 4096, 4097, 30_000])
def test_a_histogram_does_not_depend_on_order_or_parts(distinct):
    rng = np.random.default_rng(0)
    pool = np.unique(rng.normal(size=2 * distinct).astype(np.float32))[::-1][:distinct]
    values = np.concatenate([pool, rng.choice(pool, 20_000)])
    whole, merged = Histogram(), Histogram()
    whole.add(*np.unique(values, return_counts=True))
    for part in np.array_split(rng.permutation(values), 9):
        piece = Histogram()
        piece.add(*np.unique(part, return_counts=True))
        merged.merge(piece)
    np.testing.assert_array_equal(whole.items(), merged.items())
    np.testing.assert_allclose(
        np.repeat(*whole.items()), np.sort(values), rtol=2e-3 * (distinct > 4096)
    )


@pytest.mark.parametrize("seed", range(20))
def test_levels_keep_order_and_sign_and_are_lossless_when_they_can_be(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(1, 40), int(rng.integers(2, 30))
    values = np.unique(
        (rng.choice([-1, 1, 1], size) * rng.lognormal(0, 5, size)).astype(np.float32)
    )
    levels = fit_levels("adaptive", count, values, rng.integers(1, 1000, len(values)))
    assigned = levels.assign(values)
    assert len(levels.values) == min(count, len(values)) == len(set(assigned) - {DROPPED})
    assert (np.diff(assigned) >= 0).all()
    np.testing.assert_array_equal(np.sign(levels.values[assigned]), np.sign(values))
    if len(values) <= count:
        np.testing.assert_allclose(levels.values[assigned], values, rtol=1e-12)


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("quantizer", ["adaptive", "uniform"])
@pytest.mark.parametrize("rows", [100, 3000])  # exact values, and rounded ones
def test_compact_rows_become_the_cells_that_prediction_finds(rows, quantizer, sort):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (rows, 80)) * (rng.random((rows, 80)) < rng.random(80) ** 4)
    encoder = fit(X, np.arange(rows) % 2, tol=0.1, quantizer=quantizer).encoder
    batch, found = compact(next(as_source(X).readers(1 << 20)).read(), False, True)
    np.testing.assert_array_equal(batch.exact_values(), np.float32(X[X != 0]))
    assert found.is_rounded == (rows == 3000)
    words, width = encoder.finish(batch, sort).astype(int), encoder.levels.width
    for dense in np.float32(X):
        cells, words = np.split(words[1:], [words[0]])
        assert not sort or (np.diff(cells) > 0).all()
        ids, levels = encoder.features[cells // width], encoder.levels.assign(dense)
        assert sorted(ids) == list(np.flatnonzero(levels != DROPPED))
        np.testing.assert_array_equal(cells % width, levels[ids])
    assert not len(words)


def test_no_edge_parts_a_value_from_its_rounded_one():
    rng = np.random.default_rng(0)
    edges = np.sort(rng.normal(size=50).astype(np.float32))
    moved = between_rounded(edges)
    near = (moved.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
    values = np.append(near, rng.normal(size=10_000).astype(np.float32))
    expected = np.searchsorted(edges, rounded(values), "right")
    np.testing.assert_array_equal(np.searchsorted(moved, values, "right"), expected)


@pytest.mark.parametrize(
    ("rows", "features"), [("l1", False), ("l2", False), (None, True), ("l2", True)]
)
def test_scaling_in_the_model_equals_scaling_the_file(rows, features):
    X, y = counts(signed=True)
    X *= np.arange(1, 15)
    scaled = maxabs_scale(X) if features else X
    scaled = normalize(scaled, rows) if rows else scaled
    ours = fit(X, y, scale_rows=rows, scale_features=features)
    np.testing.assert_allclose(scores(ours, X), scores(fit(scaled, y), scaled), atol=1e-2)


def test_the_defaults_make_scale_irrelevant():
    X, y = sparse_floats(400, 30, 0.3)
    np.testing.assert_allclose(
        scores(fit(X * 2**20, y), X * 2**20), scores(fit(X, y), X), atol=1e-3
    )


def test_the_default_C_is_two_over_the_mean_diagonal():
    X, y = counts()
    chosen = fit(X, y).certificate.C
    assert chosen == pytest.approx(2 / X.sum(axis=1).mean())


def test_unseen_features_and_signs_add_nothing():
    X, y = counts()
    model = fit(X, y)
    wider = scipy.sparse.hstack(
        [scipy.sparse.csr_array(np.where(X == 0, -1, X)), np.ones((240, 3))]
    )
    np.testing.assert_array_equal(scores(model, wider), scores(model, X))


@pytest.mark.parametrize(
    ("g", "cause"), [(np.cos, "decreases"), (np.log, "not finite"), (lambda x: 1, "constant")]
)
def test_a_bad_g_is_refused(g, cause):
    with pytest.raises(StreamhikError, match=cause):
        fit(*counts(), kernel=g)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.ones(240), "one class"),
        (np.linspace(0, 1, 240), "regression"),
        (np.arange(240) * 1000, "regression"),
        (None, "no labels"),
    ],
)
def test_labels_that_are_no_classes_are_refused(y, cause):
    with pytest.raises(StreamhikError, match=cause):
        fit(counts()[0], y)
