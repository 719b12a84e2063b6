"""A step of the feature pipeline is one class, and works wherever a model does."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse import csr_array

import streamhik
from streamhik.features import steps
from tests.commands import invoke, write_text
from tests.reference import counts


@pytest.fixture
def row_length(monkeypatch):
    monkeypatch.setattr(steps, "_KINDS", steps.kinds())

    @dataclass(frozen=True, eq=False)
    class RowLength(steps.Step):
        """Adds how far a row's count of non-zeros is above the least in the sample."""

        number = 100
        least: np.ndarray

        @classmethod
        def fit(cls, sample, context):
            return cls(np.diff(sample.indptr).min(keepdims=True))

        def __call__(self, block):
            ids = self.ids(np.zeros(block.rows, int))
            return block.with_entries(
                np.arange(block.rows), ids, np.diff(block.indptr) - self.least
            )

        def name(self, payload, name_of):
            return "length"


@pytest.mark.usefixtures("row_length")
@pytest.mark.parametrize("match", ["no", "yes"])
def test_a_new_step_trains_predicts_is_saved_and_is_explained(tmp_path, match):
    X, _ = counts(rows=2000)
    lengths = np.count_nonzero(X, axis=1)
    y = lengths % 2  # which no sum of the columns' curves can tell
    data, path = write_text(tmp_path / "rows.svm", csr_array(X), y), tmp_path / "model"
    invoke("train", data, path, "--match-features", match, "-c", 1)
    assert invoke("predict", data, path, tmp_path / "out", "--json")["accuracy"] > 0.98

    model = streamhik.load(path)
    alone = [model.decision_function(X[n : n + 1])[0] for n in range(9)]
    np.testing.assert_array_equal(alone, model.decision_function(data)[:9])
    assert invoke("explain", path, "--json")["features"][0] == "length"
    terms = model.explain(X, row=int(lengths[:9].argmax()), label=1)
    assert "length" in terms
    assert sum(terms.values()) + model.intercept_[0] == pytest.approx(alone[lengths[:9].argmax()])
