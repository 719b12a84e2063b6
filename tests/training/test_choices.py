"""What held-out rows choose does not depend on the rows' order, on a leak or on a hidden error."""

import errno
import os
import tempfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client
from sklearn.metrics import log_loss

from streamhik import HIKClassifier, HIKRegressor, StreamhikError, convert, cross_validate
from streamhik.data.sources import as_source
from streamhik.options import Options
from streamhik.runtime import budget
from streamhik.runtime.threads import ONE_THREAD
from streamhik.training import sample
from streamhik.training.dataset import Dataset
from streamhik.training.placement import shards
from streamhik.training.trials import trial, tuning
from tests.commands import histograms, invoke, write_text
from tests.streaming import OnDisk


@pytest.fixture
def months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for month in (1, 2, 3):
        rows = pd.DataFrame({"x": rng.normal(size=50), "label": rng.integers(2, size=50)})
        rows.to_csv(f"month{month}.csv", index=False)
    os.symlink("month3.csv", "latest.csv")
    os.link("month3.csv", "same.csv")


def test_a_validation_file_is_not_trained_on_under_any_name(months):
    data = "month*.csv"
    for call in [
        lambda: invoke("cv", data, "--validate", "month3.csv"),
        lambda: invoke("train", data, "m", "--validate", "latest.csv"),
        lambda: invoke("train", "month3.csv", "m", "--tune", "--validate", "./month3.csv"),
        lambda: cross_validate(data, validate="same.csv"),
        lambda: HIKRegressor().fit("month3.csv", validate="*3.csv"),
        lambda: HIKClassifier(tune=True).fit(data, validate="latest.csv"),
    ]:
        with pytest.raises(StreamhikError, match="is also trained on"):
            call()


def test_a_store_is_not_validated_on_itself_but_another_file_is(months):
    store = convert("month1.csv", "a.zarr")
    with pytest.raises(StreamhikError, match="is also trained on"):
        cross_validate(store, validate="./a.zarr/")
    assert cross_validate("month[12].csv", validate="latest.csv", Cs=[1]).scores.shape == (1, 1)


def users(seed, count=1000, each=20):
    """Sorted by user. Each user has an effect, which is the same whatever the seed."""
    user = np.repeat(np.arange(count), each)
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(len(user), 1))
    X = sp.hstack([sp.csr_array((np.ones(len(user)), user, np.arange(len(user) + 1))), x], "csr")
    effects = np.random.default_rng(0).normal(-2, 4, count)
    return X, effects[user] + 4 * x[:, 0] + rng.logistic(size=len(user)) > 0


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_NNZ", 60_000)
    monkeypatch.setattr(tuning, "_SAMPLE_NNZ", 60_000)


def test_rows_that_are_sorted_by_user_train_and_tune_as_shuffled_ones_do(small_samples):
    (X, y), (new, later) = users(1), users(2)
    orders = np.arange(len(y)), np.random.default_rng(0).permutation(len(y))
    in_order, shuffled = (
        log_loss(later, HIKClassifier(loss="logistic").fit(X[rows], y[rows]).predict_proba(new))
        for rows in orders
    )
    assert in_order < shuffled + 0.02 < 0.37
    given = ["match_features", "tf", "idf", "scale_rows", "crosses", "kernel", "levels", "C"]
    fixed = Options(given=frozenset(given))
    in_order, shuffled = (
        tuning.choose_options(data)[1].candidates[0].scores.mean()
        for data in (Dataset.of(as_source(X[rows], y[rows]), fixed, ONE_THREAD) for rows in orders)
    )
    assert in_order == pytest.approx(shuffled, abs=0.03) and shuffled > 0.7


def test_drawn_rows_keep_their_weights_on_threads_and_on_workers(
    tmp_path, small_samples, dask_cluster, monkeypatch
):
    monkeypatch.setattr(sample, "TASK_NNZ", 5000)
    X, y = users(1, count=300)
    noise = np.random.default_rng(0).random(len(y)) < 0.7  # which weighs nothing
    y = np.where(noise, np.arange(len(y)) % 2, y).astype(int)
    data = write_text(tmp_path / "a.svm", X, y)

    def chosen(weights, **options):
        return HIKClassifier(loss="logistic", tol=0.1, **options).fit(data, None, weights).C_

    here = chosen(~noise * 1.0, n_jobs=1)
    assert here > 3 * chosen(None) and here == chosen(~noise * 1.0, n_jobs=2)
    with Client(dask_cluster.address):
        assert here == chosen(~noise * 1.0)


def test_classes_that_take_turns_both_reach_the_trials(monkeypatch):
    monkeypatch.setattr(trial, "TRIAL_ROWS", 300)
    X, y = histograms(600)
    mixed = np.random.default_rng(0).permutation(600)
    in_turns, shuffled = (
        HIKClassifier(loss="logistic").fit(X[rows], y[rows]).C_ for rows in (np.sort(mixed), mixed)
    )
    assert in_turns > shuffled / 5


@pytest.mark.parametrize("tune", [False, True])
def test_a_disk_that_is_full_during_a_trial_is_an_error(monkeypatch, tune):
    """Labels go to disk, which is full just once: in the first trial, or in a later candidate."""
    X, y = histograms(100)
    monkeypatch.setattr(budget, "Limits", OnDisk)
    real, due = tempfile.TemporaryFile, [True] * (not tune)

    def fill_disk(*_):
        due.append(True)
        return [{"kernel": "chi2"}]

    monkeypatch.setattr(tuning, "_CHANGES", {"kernel": fill_disk})

    def open_scratch(**how):
        if due and due.pop():
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(**how)

    monkeypatch.setattr(tempfile, "TemporaryFile", open_scratch)
    with pytest.raises(StreamhikError, match="No space left"):
        HIKClassifier(tune=tune, crosses=None if tune else 2).fit(X, y)


@pytest.mark.filterwarnings("ignore:.*held")
def test_a_trial_that_cannot_run_says_why_and_blames_no_cross(tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "shop": "north", "label": X[:, 0] > 0})
    with pytest.warns(UserWarning, match="a trial failed: .*no rows to hold out"):
        HIKClassifier(crosses=2).fit(frame, label="label", group="shop")
    frame.to_csv(tmp_path / "a.csv", index=False)
    said = invoke("train", tmp_path / "a.csv", tmp_path / "m", "--crosses", 2, "--group", "shop")
    assert "none could be tried" in said


@pytest.mark.parametrize("C", [1.0, None], ids=["codes", "C"])
def test_held_out_labels_do_not_choose_what_scores_them(tmp_path, C):
    """Shops matter only in the regions of fold 0, so separate fits choose unlike each other."""
    rng = np.random.default_rng(0)
    region = np.repeat(np.arange(6), [400, 390, 370, 340, 300, 250])
    first = np.isin(region, [0, 3, 4])  # since each goes to the fold that is smaller so far
    shop = rng.integers(200, size=len(region))
    label = rng.normal(size=len(region)) + rng.normal(0, 2, 200)[shop] * first
    shop = shop if C else [f"s{n}" for n in shop]
    rows = pd.DataFrame({"shop": shop, "region": region, "label": label})
    expected = [
        HIKRegressor(C).fit(rows[~held], label="label", group="region").score(rows[held])
        for held in (first, ~first)
    ]
    rows.to_csv(tmp_path / "a.csv", index=False)
    flags = "--regression", "--group", "region", "--json", *(["-c", C] if C else [])
    (scores,) = invoke("train", tmp_path / "a.csv", "-v", 2, *flags)["scores"]
    assert scores == pytest.approx(expected, rel=0.02, abs=0.01)
