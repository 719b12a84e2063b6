"""Fits that used to crawl, and what is said of those that stop short."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from streamhik import HIKClassifier
from tests.commands import histograms


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_a_separable_table_converges(loss):
    rng, rows = np.random.default_rng(0), 200_000
    table = pd.DataFrame({f"noise {n}": rng.integers(1, 9, rows) for n in range(6)})
    table["code"] = np.where(rng.random(rows) < 0.002, 44, rng.choice([10, 20, 30, 45], rows))
    model = HIKClassifier(loss=loss).fit(table, table["code"] > 40)
    assert model.converged_ and model.n_iter_ < 60
    assert model.score(table, table["code"] > 40) == 1


@pytest.mark.parametrize(("max_passes", "blamed"), [(2, True), (10**6, False)])
def test_the_warning_names_max_passes_only_if_they_ran_out(max_passes, blamed):
    with pytest.warns(ConvergenceWarning, match="short of 1e-15") as caught:
        HIKClassifier(loss="hinge", tol=1e-15, max_passes=max_passes).fit(*histograms(noise=0.3))
    assert ("max_passes" in str(caught[0].message)) == blamed
