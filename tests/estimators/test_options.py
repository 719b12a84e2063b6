"""The command line and the estimators take the same options."""

import numpy as np
import pytest

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from streamhik.options import TABLE
from tests.commands import histograms, invoke, write_text


def test_every_option_is_a_parameter():
    parameters = HIKRegressor().get_params() | HIKClassifier().get_params()
    parameters |= {"seed": parameters["random_state"], "regression": False}
    for name, option in TABLE.items():
        # A given tol must be told from the default, since a tree has another.
        assert parameters[name] == (None if name == "tol" else option.default)


@pytest.mark.parametrize("name", sorted(TABLE.keys() - {"seed", "regression", "scratch"}))
def test_a_value_that_makes_no_sense_is_refused_by_name(name):
    estimator = HIKRegressor if name == "epsilon" else HIKClassifier
    with pytest.raises(StreamhikError, match=f"{name}.* must be .*, not 'nonsense'"):
        estimator(**{name: "nonsense"}).fit(*histograms(rows=10))


@pytest.mark.parametrize(
    ("loss", "counterpart", "kind"),
    [("squared_error", "squared_hinge", 12), ("absolute_error", "hinge", 13)],
)
def test_the_losses_of_regression_have_their_own_names(tmp_path, loss, counterpart, kind):
    X, y = histograms(noise=0.2)
    data = write_text(tmp_path / "a.svm", X, y)
    expected = HIKRegressor(loss=counterpart).fit(X, y).predict(X)
    np.testing.assert_array_equal(HIKRegressor(loss=loss).fit(X, y).predict(X), expected)
    for flags in (["--regression"], ["-s", kind]):
        invoke("train", data, tmp_path / "model", *flags, "--loss", loss)
        loaded = streamhik.load(tmp_path / "model")
        assert loaded.loss == loss
        np.testing.assert_array_equal(loaded.predict(X), expected)
    assert loaded.partial_fit(X, y).converged_
    with pytest.raises(StreamhikError, match="needs --regression"):
        invoke("train", data, tmp_path / "model", "--loss", loss)
