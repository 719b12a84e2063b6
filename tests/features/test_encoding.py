from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import maxabs_scale, normalize

from streamhik.data.blocks import Block
from streamhik.data.sources import as_source
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.encoder import Encoder
from streamhik.features.ids import DROPPED
from streamhik.features.levels.shared import fit_levels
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


@pytest.mark.parametrize("options", [{}, {"quantizer": "uniform"}, {"match_features": "yes"}])
def test_training_and_prediction_find_the_same_cells_for_features_that_the_sample_lacked(options):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (400, 80)) * (rng.random((400, 80)) < rng.random(80) ** 4)
    X[:, ::7] = X[:, ::7] != 0
    planned = fit(X[:20], np.arange(20) % 2, tol=0.1, **options).pipeline
    encoder = Encoder(planned)
    blocks = [reader.read() for reader in as_source(X).readers(3000)]
    words = np.concatenate([encoder.finish(encoder(block)) for block in blocks]).view(np.int32)
    new = encoder.found()
    assert len(new)
    whole = replace(planned, ids=planned.ids + new)
    indptr, firsts, levels, _, _ = whole(Block.joined(blocks))
    for start, stop in pairwise(indptr):
        cells, words = np.split(words[1:], [words[0]])
        kept = levels[start:stop] != DROPPED
        expected = (firsts + np.maximum(levels, 0))[start:stop][kept]
        assert sorted(cells) == sorted(expected)
        assert sorted(cells < 0) == list(cells < 0)
    assert not len(words)


def test_a_flag_takes_one_cell():
    X, y = counts()
    X = np.c_[X, np.eye(240)]
    pipeline = fit(X, y, match_features="yes").pipeline
    assert (len(pipeline.ids.curves), len(pipeline.ids.flags)) == (14, 240)
    assert pipeline.ids.entries <= 15 * pipeline.ids.width + 240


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
