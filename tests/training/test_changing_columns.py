"""Updates whose columns are not those of the first rows, from tables, frames and stores."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import streamhik
from streamhik import HIKClassifier, StreamhikError
from tests.commands import invoke

pytestmark = pytest.mark.usefixtures("one_thread")
each_way = pytest.mark.parametrize("way", ["table", "frame", "store"])
ROWS = 400


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(frame, *flags):
    frame.to_csv("first.csv", index=False)
    invoke("train", "first.csv", "model", "--label", "y", *flags)


def update(frame, way, ignore=None):
    """Replaces the file `model`, and opens it again."""
    flags = ["--ignore", ignore] if ignore else []
    frame.to_csv("later.csv", index=False)
    if way == "frame":
        streamhik.load("model").partial_fit(frame, ignore=ignore).save("model")
    elif way == "store":
        invoke("convert", "later.csv", "later.zarr", "--label", "y", "--overwrite")
        invoke("train", "later.zarr", "model", "--from", "model", *flags)
    else:
        invoke("train", "later.csv", "model", "--from", "model", *flags)
    return streamhik.load("model")


def noise(rng, rows=ROWS, **columns):
    """Two columns that say nothing, beside these."""
    numbers = {name: rng.normal(size=rows).round(3) for name in "ab"}
    return pd.DataFrame(numbers | {"y": rng.integers(2, size=rows)} | columns)


def column(kind, rng, y):
    """Values of this kind, which tell `y`."""

    def either(no, yes):
        return np.where(y, rng.choice(yes, len(y)), rng.choice(no, len(y)))

    if kind == "empty":
        return np.full(len(y), None)
    if kind == "text":
        fillers = rng.choice([f"word{n}" for n in range(40)], (len(y), 3))
        telling = either(["late", "broken"], ["quick", "lovely"])
        return [" ".join(words) for words in np.column_stack([fillers, telling])]
    if kind == "date":
        return either(["2024-03-04", "2024-03-12"], ["2024-03-09", "2024-04-06"])
    wide = np.arange(0, 1000, 7.5)
    values = {
        "constant": ([3], [3]),
        "flag": ([0], [1]),
        "count": (range(2, 7), range(7, 13)),
        "status": ([200, 404], [301, 503]),
        "more statuses": ([200, 404, 302], [410, 503]),
        "wide": np.split(wide, [67]),
        "narrow": np.split(wide / 1e4 + 500, [67]),
        "negative": np.split(-wide - 1, [67]),
        "colour": (["red", "green"], ["blue"]),
        "more colours": (["pink", "red"], ["teal", "grey"]),
    }
    return either(*values[kind])


@each_way
@pytest.mark.parametrize("before", ["empty", "absent", "beside other text"])
def test_a_column_of_text_is_learned(way, before):
    rng = np.random.default_rng(0)
    first, later, new = noise(rng), noise(rng), noise(rng)
    if before == "empty":
        first["note"] = None
    for frame in (first, later, new) if before == "beside other text" else ():
        frame["title"] = column("text", rng, rng.permutation(frame.y))
    for frame in later, new:
        frame["note"] = column("text", rng, frame.y)
    train(first)
    assert update(later, way).score(new) > 0.95


def test_a_model_that_would_not_open_replaces_nothing(tmp_path):
    train(noise(np.random.default_rng(0)))
    before, model = (tmp_path / "model").read_bytes(), streamhik.load("model")
    model.save("memory://uploaded/model")
    assert streamhik.load("memory://uploaded/model").intercept_ == model.intercept_
    model._model = replace(model._model, intercepts=np.array([np.nan]))
    for path in "model", "memory://uploaded/model":
        with pytest.raises(StreamhikError, match=r"left as it was.*intercepts is not finite"):
            model.save(path)
    assert (tmp_path / "model").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.csv", "model"]


@each_way
@pytest.mark.parametrize(
    ("before", "after"), [("flag", "count"), ("status", "more statuses"), ("wide", "narrow")]
)
def test_values_that_shared_a_level_are_told_apart(way, before, after):
    rng = np.random.default_rng(0)
    first, later, new = noise(rng), noise(rng), noise(rng)
    for frame, kind in (first, before), (later, after), (new, after):
        frame["x"] = column(kind, rng, frame.y)
    train(first)
    old = streamhik.load("model")
    assert update(later, way).score(new) > 0.95
    both = pd.concat([first, later])
    barely = deepcopy(old).set_params(C=1e-12).partial_fit(later)
    assert barely.decision_function(both) == pytest.approx(old.decision_function(both), abs=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_matrix_of_0_and_1_goes_on_to_counts(sign):
    rng = np.random.default_rng(0)
    first, later = sign * rng.integers(2, size=(ROWS, 3)), sign * rng.integers(13, size=(ROWS, 3))
    model = HIKClassifier().fit(first, first[:, 1] != 0)
    barely = deepcopy(model).set_params(C=1e-12).partial_fit(later, abs(later[:, 0]) > 6)
    assert barely.decision_function(later) == pytest.approx(model.decision_function(later), 1e-4)
    model.partial_fit(later, abs(later[:, 0]) > 6).save("model")
    assert streamhik.load("model").score(later, abs(later[:, 0]) > 6) > 0.95


@each_way
def test_new_categories_join_the_crosses(way):
    rng = np.random.default_rng(0)

    def sales(*shops):
        shop, day = rng.integers(2, size=(2, ROWS))
        return noise(rng, day=np.take(["mon", "sun"], day), shop=np.take(shops, shop), y=shop ^ day)

    train(sales("north", "south"), "--crosses", "day*shop")
    model = update(sales("east", "west"), way)
    assert model.score(sales("east", "west")) > 0.95
    assert model.score(sales("north", "south")) > 0.95


def test_a_store_keeps_the_roles_of_the_models_columns():
    rng = np.random.default_rng(0)
    first, later = (
        noise(rng, leak=rng.random(ROWS), w=rng.integers(4, size=ROWS), user=np.arange(ROWS) % 9)
        for _ in range(2)
    )
    scores = []
    for way in "table", "store":
        train(first, "--ignore", "leak", "--weight", "w", "--group", "user")
        model = update(later, way)
        assert model.feature_names_in_.tolist() == ["a", "b"]
        scores.append(model.decision_function(first[["a", "b"]]))
    np.testing.assert_allclose(*scores, atol=1e-4)
    with pytest.warns(UserWarning, match="lacks the weights"):
        model.partial_fit(streamhik.convert("later.csv", "bare", label="y", ignore="leak,w,user"))
    assert model.partial_fit(later).feature_names_in_.tolist() == ["a", "b"]


def test_a_column_that_an_update_ignored_stays_out():
    rng = np.random.default_rng(0)
    train(noise(rng))
    update(noise(rng, leak=rng.random(ROWS), shop="north"), "table", ignore="leak")
    model = update(noise(rng, leak=rng.random(ROWS), shop="south"), "table")
    assert model.feature_names_in_.tolist() == ["a", "b", "shop"]


NUMBERS = ["constant", "flag", "count", "status", "more statuses", "wide", "narrow", "negative"]
FAMILIES = [NUMBERS, NUMBERS, NUMBERS, ["colour", "more colours"], ["text"], ["date"]]


@pytest.mark.parametrize("seed", range(8))
def test_an_update_learns_what_a_fresh_fit_learns_or_changes_nothing(tmp_path, seed):
    """Columns appear, vanish, fill and change their range. In each batch one tells the label."""
    rng = np.random.default_rng(seed)
    families = {f"c{n}": FAMILIES[n] for n in rng.permutation(len(FAMILIES))[:3]}
    known = set()
    for batch in range(4):
        kinds = {
            name: rng.choice(["empty", "absent", rng.choice(family)], p=[0.15, 0.15, 0.7])
            for name, family in families.items()
        }
        telling = rng.choice([*families])
        kinds[telling] = rng.choice([kind for kind in families[telling] if kind != "constant"])
        frame = noise(rng, 2 * ROWS)
        for name, kind in kinds.items():
            if kind != "absent":
                told = frame.y if name == telling else rng.permutation(frame.y)
                frame[name] = column(kind, rng, told)
        rows, new = frame[:ROWS], frame[ROWS:]
        if not batch:
            train(rows)
            known = {name for name, kind in kinds.items() if kind != "absent"}
            continue
        way, gone = rng.choice(["table", "frame", "store"]), sorted(known - {*frame})
        if any(streamhik.load("model")._model.columns.kinds[name] != "empty" for name in gone):
            before = (tmp_path / "model").read_bytes()
            with pytest.raises(StreamhikError, match="lacks"):
                update(rows, way)
            assert (tmp_path / "model").read_bytes() == before
        model = update(rows, way, ignore=",".join(gone) or None)
        known |= {*frame} & {*families}
        fresh = HIKClassifier().fit(rows, label="y").score(new)
        assert fresh > 0.9
        assert model.score(new.assign(**dict.fromkeys(gone))) > fresh - 0.05, (kinds, telling, way)
