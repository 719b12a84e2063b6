import numpy as np
from distributed import Client

from streamhik import HIKClassifier, HIKRegressor, write_store
from streamhik.data.sources import as_source
from tests.commands import histograms, invoke, summary, write_text


def documents(rows=400, seed=0):
    """Rare words tell the class, and common ones drown them in rows of any length."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    rates = np.c_[np.full((2, 10), 10.0), np.repeat([[0.03, 0.002], [0.002, 0.03]], 60, axis=1)]
    return rng.poisson(rates[y] * rng.lognormal(0, 0.7, (rows, 1))).astype(float), y


def test_it_finds_a_weighting_that_helps_on_new_rows():
    plain, tuned = (HIKClassifier(tune=tune).fit(*documents()) for tune in (False, True))
    assert tuned.tuned_["idf"] and not plain.tuned_
    assert tuned.score(*documents(4000, seed=1)) > plain.score(*documents(4000, seed=1))


def test_its_flags_give_the_same_model_and_leave_the_users_alone(tmp_path, cli):
    X, y = documents()
    text = write_text(tmp_path / "a.svm", as_source(X)[:], y)
    given = ["--kernel", "hik", "--tf", "raw", "-c", "3", "-q", "--json"]
    piped = cli("train", "-", tmp_path / "tuned", "--tune", *given, input=text.read_text())
    chosen = summary(piped)["tuned"].split()
    assert "--idf" in chosen and not {"--kernel", "--tf", "-c"} & {*chosen}
    invoke("train", text, tmp_path / "again", *given, *chosen)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "tuned").read_bytes()


def test_a_cluster_makes_the_same_choice(tmp_path, dask_cluster):
    store = write_store(tmp_path / "store", [documents()])
    here = HIKClassifier(tune=True).fit(store).tuned_
    with Client(dask_cluster.address):
        assert HIKClassifier(tune=True).fit(store).tuned_ == here


def test_regression_with_weights_and_several_labels():
    X, y = histograms(classes=3)
    target, weights = X @ np.arange(40.0), np.arange(300) % 2
    tuned = HIKRegressor(tune=True, crosses=0).fit(X, np.where(weights, target, 0), weights)
    assert tuned.C_ > HIKRegressor().fit(X, target).C_  # there is no noise
    assert tuned.score(X, target) > 0.9
    marks = np.eye(3, dtype=int)[y]
    assert HIKClassifier(tune=True, crosses=0).fit(X, marks).score(X, marks) > 0.9


def test_tuning_turns_crosses_on_where_columns_interact():
    X = np.random.default_rng(0).normal(size=(400, 2))
    tuned = HIKClassifier(tune=True).fit(X, X[:, 0] * X[:, 1] > 0)
    assert tuned.tuned_["crosses"] == "auto" and "C" not in tuned.tuned_
