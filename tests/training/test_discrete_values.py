"""A value that the sample missed, in a column that has few."""

import numpy as np
import pytest

from streamhik import HIKClassifier
from streamhik.training.placement import shards
from tests.reference import stages

ODD = slice(20_110, 20_150)  # between the sample's runs


@pytest.fixture
def statuses(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_NNZ", 20_000)
    return np.random.default_rng(0).choice([200, 301, 404, 503], (60_000, 1))


@pytest.mark.parametrize(("match", "odd"), [("yes", 410), ("yes", 0), ("no", 410)])
def test_a_new_value_gets_its_own_level(statuses, match, odd):
    statuses[ODD] = odd
    y = np.isin(statuses[:, 0], [odd, 503])
    with stages() as names:
        model = HIKClassifier(C=0.01, match_features=match, tol=0.01).fit(statuses, y)
    assert names.count("encode") == 2
    assert model.score(statuses, y) == 1


def test_an_update_looks_for_new_values_too(statuses):
    model = HIKClassifier(C=0.01, match_features="yes", tol=0.01)
    with stages() as names:
        model.fit(statuses, statuses[:, 0] == 503)
    assert names.count("encode") == 1
    statuses[ODD] = 410
    y = statuses[:, 0] > 404
    assert model.partial_fit(statuses, y).score(statuses, y) == 1
