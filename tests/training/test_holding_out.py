"""Validation by time, by group, by other data and by a splitter; and a column of weights."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn import metrics
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError, cross_validate
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.tally import tally_of
from streamhik.solvers.labels.parts import parts_by
from streamhik.training.placement import shards, spread
from tests.commands import histograms, invoke, write_text


def patients(groups=200, visits=6, seed=0):
    """The label is a coin toss for each patient, whose ward gives the patient away."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(groups), visits))
    return pd.DataFrame(
        {
            "patient": who,
            "ward": [f"w{n}" for n in who % groups],
            "noise": rng.normal(size=len(who)),
            "label": rng.integers(2, size=groups)[who],
        }
    )


def sales(rows=600, days=12, seed=0):
    """In no order. The weights have nothing to do with the label."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows).round(2)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-25") + pd.to_timedelta(rng.permutation(rows) % days, "D"),
            "x": x,
            "w": rng.integers(4, size=rows) / 2,
            "label": (x + rng.normal(size=rows) > 0) * 1,
        }
    )


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options) if path.suffix == ".csv" else frame.to_parquet(path)
    return path


def test_groups_score_at_chance_where_plain_folds_do_not(tmp_path):
    data = saved(patients(), tmp_path / "a.csv")
    assert max(invoke("cv", data, "-c", 1, "--ignore", "patient", "--json")["mean_scores"]) > 0.95
    grouped = invoke("cv", data, "-c", 1, "--group", "patient", "--json")["scores"]
    assert 0.38 < np.mean(grouped) < 0.6
    for other in (patients(), saved(patients(), tmp_path / "a.parquet")):
        found = cross_validate(other, label="label", group="patient", Cs=[1])
        np.testing.assert_allclose(found.scores, grouped)


def test_groups_choose_a_smaller_C_and_are_no_feature():
    fit = HIKClassifier(loss="logistic").fit
    plain = fit(patients(), label="label", ignore="patient").C_
    grouped = fit(patients(), label="label", group="patient")
    assert plain > 50 * grouped.C_
    assert list(grouped.feature_names_in_) == ["ward", "noise"]


def test_parts_keep_times_and_groups_whole_and_are_never_empty():
    times = np.repeat([1.0, 2, 3, 4], [1, 1, 1, 500])
    assert parts_by("time", times, 3, 0)(np.arange(6.0)).tolist() == [3, 3, 2, 1, 0, 0]
    assert (
        np.bincount(parts_by("time", np.arange(90.0), 2, 0)(np.arange(90.0))).tolist() == [30] * 3
    )
    keys = np.repeat(np.arange(6.0), [50, 10, 10, 10, 10, 10])
    assert np.bincount(parts_by("group", keys, 2, 0)(keys)).tolist() == [50, 50]
    many = np.arange(30_000.0)
    assert np.ptp(np.bincount(parts_by("group", many, 3, 0)(many))) < 500


@pytest.mark.parametrize(
    "options", [{"regression": True}, {"loss": "logistic", "metric": "log_loss", "crosses": 2}]
)
def test_no_row_is_scored_by_a_model_that_saw_a_later_one(options):
    frame = sales()
    last = frame.day >= frame.day.max() - pd.Timedelta(2, "D")
    relabelled = frame.assign(label=frame.label.where(~last, frame.x < -1) * 1)
    options = options | {"label": "label", "time": "day", "folds": 3, "Cs": [1e-5]}
    before, after = (cross_validate(each, **options).scores[0] for each in (frame, relabelled))
    assert before[:2].tolist() == after[:2].tolist() and abs(before[2] - after[2]) > 0.1

    # Later values may change the solver's path, though not its optimum.
    moved = relabelled.assign(x=frame.x.where(~last, 50 * frame.x + 9))
    before, after = (cross_validate(each, tol=1e-6, **options).scores[0] for each in (frame, moved))
    np.testing.assert_allclose(before[:2], after[:2], atol=1e-5)
    assert abs(before[2] - after[2]) > 0.1


def test_time_folds_are_those_of_a_splitter_on_sorted_rows(tmp_path):
    frame = sales().assign(w=1.0)
    options = {"label": "label", "Cs": [0.1], "regression": True, "tol": 1e-6, "ignore": "day"}
    by_splitter = cross_validate(frame.sort_values("day"), folds=TimeSeriesSplit(3), **options)
    text = saved(frame, tmp_path / "a.csv", date_format="%d/%m/%Y")  # which sorts otherwise
    counted = frame.assign(day=frame.day.dt.dayofyear)
    for data in (text, saved(frame, tmp_path / "a.parquet"), counted):
        found = cross_validate(data, time="day", folds=3, **options)
        np.testing.assert_allclose(found.scores, by_splitter.scores, atol=2e-3)


def test_splitters_score_as_separate_fits_do(tmp_path):
    X, y = histograms(noise=0.3)
    splitter = ShuffleSplit(2, train_size=0.3, test_size=0.5, random_state=0)
    options = {"tol": 1e-6, "idf": 1, "scale_features": True}
    expected = [
        HIKRegressor(0.01, **options).fit(X[a], y[a]).score(X[b], y[b])
        for a, b in splitter.split(X)
    ]
    for data in [(X, y), (write_text(tmp_path / "a.svm", X, y),)]:
        found = cross_validate(*data, folds=splitter, Cs=[0.01], regression=True, **options)
        np.testing.assert_allclose(found.scores[0], expected, atol=2e-3)
    frame = patients()
    for groups in [{"group": "patient"}, {"groups": frame.patient}]:
        found = cross_validate(frame, label="label", folds=GroupKFold(2), Cs=[1], **groups)
        assert found.scores.mean() < 0.6


def test_validation_data_scores_and_chooses_and_is_not_trained_on(tmp_path):
    spelled = patients().assign(label=lambda rows: rows.label.map({0: "False", 1: "True"}))
    train = saved(spelled, tmp_path / "a.csv")
    others = patients(seed=1)  # whose labels are tossed anew, and spelled otherwise
    check = saved(others[others.columns[::-1]], tmp_path / "b.parquet")
    (tmp_path / "w").write_text("1\n" * len(spelled))
    flags = "--ignore", "patient", "--loss", "logistic", "--json"
    invoke("train", train, tmp_path / "m", "-c", 1, *flags)
    expected = invoke("predict", check, tmp_path / "m", tmp_path / "out", "--json")["accuracy"]
    weighted = "--sample-weight", tmp_path / "w"
    found = invoke("cv", train, "-c", 1, "--validate", check, *weighted, *flags)
    assert found["scores"] == [[pytest.approx(expected, abs=0.01)]] and expected < 0.6
    plain = invoke("train", train, tmp_path / "m", *flags)["C"]
    assert plain > 50 * invoke("train", train, tmp_path / "m", "--validate", check, *flags)["C"]
    assert streamhik.load(tmp_path / "m")._model.rows == len(spelled)


def test_tuning_prints_each_candidate_by_the_rows_that_are_held_out(tmp_path):
    data = saved(patients(60), tmp_path / "a.csv")
    given = (
        "--tune",
        "-e",
        0.1,
        "--crosses",
        0,
        "--levels",
        8,
        "--match-features",
        "yes",
        "--kernel",
        "hik",
    )
    found = invoke("train", data, tmp_path / "m", *given, "--group", "patient", "--json")
    assert len(found["candidates"]) == 4 and len(found["candidates"][0]["scores"]) == 5
    assert np.mean(found["candidates"][0]["scores"]) < 0.7
    check = saved(patients(60)[:100], tmp_path / "b.csv")
    given += "--ignore", "patient"
    lines = invoke("train", data, tmp_path / "m", *given, "--validate", check).splitlines()
    assert ["100.00%", "(the", "defaults)"] in map(str.split, lines)
    timed = saved(sales(200, days=2), tmp_path / "c.csv")
    found = invoke("train", timed, tmp_path / "m", *given[:-2], "--time", "day", "--json")
    assert [len(each["scores"]) for each in found["candidates"]] == [1] * 4


def test_a_column_of_weights_trains_as_sample_weights_do_and_is_remembered(tmp_path):
    frame, later = sales(), sales(seed=1)
    factors = np.arange(600) % 3
    by_column = HIKClassifier().fit(frame, None, factors, label="label", weight="w")
    by_array = HIKClassifier().fit(frame, None, factors * frame.w, label="label", ignore="w")
    assert by_column.primal_ == by_array.primal_
    by_column.save(tmp_path / "m")
    expected = np.average(by_column.predict(later.assign(w=np.nan)) == later.label, None, later.w)
    data = saved(later, tmp_path / "b.csv")
    assert by_column.score(data) == pytest.approx(expected)
    assert by_column.score(later.drop(columns="label"), later.label) == pytest.approx(expected)
    found = invoke("predict", data, tmp_path / "m", tmp_path / "out", "--json")
    assert (found["accuracy"], found["weight"]) == (pytest.approx(expected), "w")
    with pytest.warns(UserWarning, match="lacks the weights of column 'w'"):
        by_column.score(later.drop(columns="w"))

    updated = invoke("train", data, tmp_path / "n", "--from", tmp_path / "m", "--json")
    by_array.partial_fit(later, sample_weight=later.w)
    assert updated["primal"] == pytest.approx(by_array.primal_, rel=2e-3)


def test_large_weights_do_not_make_the_chosen_C_too_strong():
    frame = sales()
    small, large = (
        HIKClassifier().fit(frame.assign(w=size), label="label", weight="w") for size in (1, 4**8)
    )
    assert pytest.approx(small.C_) == large.C_ * 4**8


def test_the_scores_of_folds_are_weighted():
    frame, later = sales(), sales(seed=1).assign(w=lambda rows: 0.01 + rows.label)
    options = {"label": "label", "weight": "w", "ignore": "day"}
    found = cross_validate(frame, validate=later, Cs=[0.01], regression=True, **options)
    expected = HIKRegressor(0.01).fit(frame, **options).score(later)
    assert found.scores[0, 0] == pytest.approx(expected, rel=0.05) and expected < -1


def test_weighted_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    y, scores, w = rng.integers(2, size=200), rng.normal(size=(200, 1)), rng.random(200) / 500
    w[::5] = 0
    rule = Rule(np.arange(2), logistic=True)
    halves = [tally_of(rule, scores[at], y[at], None, w[at]) for at in np.split(np.arange(200), 2)]
    predicted, chances = scores[:, 0] > 0, 1 / (1 + np.exp(-scores[:, 0]))
    assert (halves[0] + halves[1]).metrics() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted, sample_weight=w),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=w),
            "f1_macro": metrics.f1_score(y, predicted, average="macro", sample_weight=w),
            "roc_auc": metrics.roc_auc_score(y, chances, sample_weight=w),
            "average_precision": metrics.average_precision_score(y, chances, sample_weight=w),
            "log_loss": metrics.log_loss(y, chances, sample_weight=w),
        }
    )
    rule = Rule(np.empty(0))
    halves = [tally_of(rule, scores[at], y[at], None, w[at]) for at in np.split(np.arange(200), 2)]
    found = (halves[0] + halves[1]).metrics()
    assert found["r2"] == pytest.approx(metrics.r2_score(y, scores, sample_weight=w))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, scores, sample_weight=w))


def test_rows_on_disk_and_on_workers_get_the_same_folds(
    tmp_path, stream, dask_cluster, monkeypatch
):
    frame = sales()
    data = [saved(frame[n::3], tmp_path / f"{n}.csv") for n in range(3)]
    options = {"weight": "w", "ignore": "day", "Cs": [0.0005], "regression": True, "tol": 0.02}
    ways = [{"group": "day", "folds": 2}, {"validate": data.pop()}]
    here = [cross_validate(data, **way, **options).scores for way in ways]
    monkeypatch.setattr(spread, "FEWEST_MERGES", 2)
    with Client(dask_cluster.address):
        for way, expected in zip(ways, here, strict=True):
            if "validate" in way:  # spreading the rows is slow, so only this one fold does
                monkeypatch.setattr(shards, "SHARED_NNZ", 1)
            found = cross_validate(data, **way, **options).scores
            np.testing.assert_allclose(found, expected, atol=0.01)
    stream()
    found = cross_validate(data, **ways[1], **options).scores
    np.testing.assert_allclose(found, here[1], atol=0.01)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"time": "day", "group": "x"}, "only one of"),
        ({}, {"time": "day", "validate": sales()}, "only one of"),
        ({}, {"validate": sales(), "folds": 3}, "the one fold"),
        ({}, {"validate": sales().drop(columns="label")}, "no labelled rows"),
        ({}, {"time": "day", "folds": TimeSeriesSplit()}, "not with a splitter"),
        ({}, {"folds": [([0, 1], [1])]}, "both trains on and scores"),
        ({}, {"group": "label"}, "is the label"),
        ({}, {"weight": "v"}, "has no column 'v'"),
        ({}, {"weight": np.ones(600)}, "names one column"),
        ({}, {"time": "day", "folds": 12}, "12 folds need 13 different values"),
        ({"w": 0}, {"weight": "w"}, "weight above zero"),
        ({"w": [1] * 599 + [-1]}, {"weight": "w"}, "line 601: the weight in column 'w' is -1"),
        ({"w": [1, None] * 300}, {"weight": "w"}, "line 3: each row needs a weight"),
        ({"day": "soon"}, {"time": "day"}, "line 2: each row needs a time"),
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, change, options, message):
    data = saved(sales().assign(**change), tmp_path / "a.csv")
    with pytest.raises(StreamhikError, match=message):
        cross_validate(data, Cs=[1], **options)


def test_it_says_where_it_cannot_or_need_not_hold_out(tmp_path):
    X, y = histograms()
    with pytest.raises(StreamhikError, match=r"column of a table, but .* is LIBSVM text"):
        HIKClassifier().fit(write_text(tmp_path / "a.svm", X, y), time="day")
    with pytest.warns(UserWarning, match="held no rows out"):
        HIKClassifier(1).fit(X, y, validate=(X[:50], y[:50]))


def test_held_out_rows_stay_out_of_the_plan_of_data_that_is_larger_than_its_sample(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE_NNZ", 4000)
    frame, later = sales(3000), sales(seed=1)
    later = later.assign(label=(later.x > 0) * 1)
    options = {"label": "label", "ignore": "day", "Cs": [1e-3], "regression": True, "tol": 1e-6}
    near, distant = (
        cross_validate(frame, validate=rows, match_features="no", **options).scores
        for rows in (later.assign(x=np.sign(later.x) * size) for size in (10, 1e6))
    )
    assert near > 0.5 and distant == pytest.approx(near, abs=1e-4)
