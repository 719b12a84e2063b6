import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import dump_svmlight_file

from streamhik import HIKClassifier, HIKRegressor, write_store
from streamhik.data.sources import as_source
from streamhik.options import Options
from streamhik.runtime.threads import ONE_THREAD
from streamhik.training.dataset import Dataset
from streamhik.training.trials import tuning
from streamhik.training.trials.validation import score_folds
from tests.commands import histograms, invoke, summary, write_text
from tests.training.test_default_weighting import texts
from tests.training.test_tree import tagged


def documents(rows=400, seed=0):
    """Rare words tell the class, and common ones drown them in rows of any length."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    rates = np.c_[np.full((2, 10), 10.0), np.repeat([[0.03, 0.002], [0.002, 0.03]], 60, axis=1)]
    return rng.poisson(rates[y] * rng.lognormal(0, 0.7, (rows, 1))).astype(float), y


def noisy_tags():
    """Each row also has the words of labels that it lacks."""
    X, Y = tagged(1200, 16)
    return X + tagged(1200, 16, seed=1)[0], Y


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


def test_it_turns_the_default_weighting_off_where_a_common_word_tells_the_class(tmp_path):
    X, _ = texts(600)
    text = write_text(tmp_path / "a.svm", X, (X[:, 0].toarray().ravel() > 12).astype(int))
    assert "--idf" in invoke("train", text, tmp_path / "m", "--json")["chosen"]
    found = invoke("train", text, tmp_path / "tuned", "--tune", "--json")
    assert found["tuned"].startswith("--tf raw") and "--idf" not in found["tuned"]
    invoke("train", text, tmp_path / "again", *found["tuned"].split())
    assert (tmp_path / "again").read_bytes() == (tmp_path / "tuned").read_bytes()


def test_a_candidate_with_a_C_names_the_default_weighting(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_CHANGES", {"C": tuning._costs})
    text = write_text(tmp_path / "a.svm", *texts())
    weighting = invoke("train", text, tmp_path / "m", "--json")["chosen"]
    _, *others = invoke("train", text, tmp_path / "m", "--tune", "--json")["candidates"]
    assert "--idf" in weighting
    assert [each["flags"].partition(" -c ")[0] for each in others] == [weighting] * 3


@pytest.mark.parametrize("tree", ["auto", "yes"])
def test_a_cluster_makes_the_same_choice(tmp_path, dask_cluster, tree):
    store = write_store(tmp_path / "store", [noisy_tags() if tree == "yes" else documents()])
    here = HIKClassifier(tune=True, tree=tree).fit(store).tuned_
    with Client(dask_cluster.address):
        assert HIKClassifier(tune=True, tree=tree).fit(store).tuned_ == here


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


def test_crosses_that_fall_behind_get_no_further_fold():
    X = np.random.default_rng(0).normal(size=(200, 2))
    data = Dataset.of(as_source(X, X[:, 0] > 0), Options(crosses=2), ONE_THREAD)
    whole, dropped = (score_folds(data, [], 2, "accuracy", bar=bar)[0] for bar in (-0.5, -1.01))
    assert whole.scores.shape == (1, 2) and dropped.scores.tolist() == [[whole.scores[0, 0]]]


def test_a_tree_is_tuned_on_leaves_and_its_flags_give_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_NOISE", -np.inf)  # so that the best score wins
    monkeypatch.setattr(tuning, "score_folds", None)
    text, given = str(tmp_path / "a.svm"), ["--multilabel", "--tree", "yes", "--json"]
    dump_svmlight_file(*noisy_tags(), text, multilabel=True, zero_based=False)
    found = invoke("train", text, tmp_path / "tuned", "--tune", *given)
    default, *others = found["candidates"]
    assert found["metric"] == "ndcg_at_5" and 0.4 < default["scores"][0] < 1
    assert all("-c" in each["flags"].split() for each in others)
    assert found["tuned"] == max(others, key=lambda each: each["scores"])["flags"]
    invoke("train", text, tmp_path / "again", *given, *found["tuned"].split())
    assert (tmp_path / "again").read_bytes() == (tmp_path / "tuned").read_bytes()
