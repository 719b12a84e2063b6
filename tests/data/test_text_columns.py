"""Columns of text, and of more categories than a table's sample has."""

import warnings

import numpy as np
import pandas as pd
import pytest

import streamhik
from streamhik import HIKClassifier
from tests.commands import invoke
from tests.data.helpers import sample_only_the_ends


def messages(count, seed=0, cues=("refund", "delivery")):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    fillers = random.integers(30, size=(count, 3))
    texts = [
        f"My {cues[label].title()} w{a} w{b} w{c} secret{seed}x{row}"
        for row, (label, (a, b, c)) in enumerate(zip(labels, fillers, strict=True))
    ]
    return pd.DataFrame({"message": texts, "size": fillers[:, 0], "label": labels})


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def clicks(tmp_path, monkeypatch):
    """Sorted, so that the sample lacks most shops."""
    sample_only_the_ends(monkeypatch)
    shops = np.repeat(np.arange(40), 25)
    frame = pd.DataFrame({"shop": [f"Shop{n}" for n in shops], "label": shops % 2})
    return saved(frame, tmp_path / "clicks.csv")


def test_text_is_recognised_and_explained_but_not_kept(tmp_path):
    data = saved(messages(200), tmp_path / "a.csv")
    model = tmp_path / "a.model"
    assert "text" in invoke("train", data, model)
    loaded = streamhik.load(model)
    assert loaded.score(saved(messages(100, 1), tmp_path / "b.csv")) == 1
    assert {"message: refund", "message: my refund"} <= {*loaded.top_features(40)}
    assert "secret0x17" not in str(loaded._model.columns.stored())
    own = invoke("explain", model, data, "--row", 17, "--top", 100, "--json")["features"]
    assert "message: secret0x17" in own


@pytest.mark.parametrize("given", [list, pd.Series, np.array])
def test_strings_with_labels_are_texts(given):
    texts = given(["good film", "bad film", "so good", "so bad"])
    model = HIKClassifier().fit(texts, ["+", "-", "+", "-"])
    assert model.predict(["GOOD grief"]).tolist() == ["+"]
    assert "text: bad" in model.explain(["too bad"])


def test_text_with_several_labels_and_updates():
    first = messages(100)
    later = messages(100, 1, ("money", "parcel"))
    model = HIKClassifier().fit(first.message, [[n, 2] for n in first.label], multilabel=True)
    model.partial_fit(later.message, [[n, 2] for n in later.label])
    assert model.predict(["my refund", "my parcel"]).tolist() == [[1, 0, 1], [0, 1, 1]]
    assert {"message: refund", "message: parcel"} <= {*model.top_features(100)}


def test_text_goes_through_a_store(tmp_path):
    frame = messages(200)
    data = saved(frame, tmp_path / "a.csv")
    store = streamhik.convert(data, tmp_path / "a.zarr")
    store.verify()
    direct = HIKClassifier(C=1, tol=1e-5).fit(data)
    stored = HIKClassifier(C=1, tol=1e-5).fit(store)
    assert "message: refund" in stored.top_features(40)
    expected = direct.decision_function(data)
    assert stored.decision_function(data) == pytest.approx(expected, abs=0.02)
    turned = streamhik.convert(saved(frame.iloc[:, ::-1], tmp_path / "b.csv"), tmp_path / "b.zarr")
    assert direct.decision_function(turned) == pytest.approx(expected, abs=1e-5)


def test_categories_that_the_sample_lacks_are_hashed_and_named(clicks, tmp_path):
    model = HIKClassifier().fit(clicks)
    assert model._model.columns.values["shop"] == ("Shop0", "Shop39")
    assert {*model.top_features(40)} == {f"shop=Shop{n}" for n in range(40)}
    shops = pd.DataFrame({"shop": [" SHOP0", "shop1 ", "SHOP38", " shop39"] * 50})
    with warnings.catch_warnings(action="error"):
        assert model.predict(shops)[:4].tolist() == [0, 1, 0, 1]
    with pytest.warns(UserWarning, match="100% of the values in column 'shop' are new"):
        model.predict(pd.DataFrame({"shop": [f"Stall{n}" for n in range(200)]}))
    store = streamhik.convert(clicks, tmp_path / "a.zarr")
    assert len(store.feature_names) == 40
    assert model.score(store) == 1


def test_an_update_keeps_the_ids_of_hashed_categories(clicks, tmp_path):
    model = HIKClassifier().fit(clicks)
    later = pd.DataFrame({"shop": ["Shop39", "Stall"] * 10, "label": [1, 0] * 10})
    model.partial_fit(saved(later, tmp_path / "later.csv"))
    assert {*model.top_features(50)} == {"shop=Stall", *(f"shop=Shop{n}" for n in range(40))}
    assert model.score(clicks) == 1


def test_cells_of_many_lines_are_read_whole_across_queries(tmp_path):
    cell = "int a,b;\n};\n" * 2000
    path = tmp_path / "code.csv"
    path.write_text("label,text\n" + "".join(f'{n % 2},"{cell}w{n % 2}"\n' for n in range(1000)))
    model = HIKClassifier().fit(path)
    assert model.predict(path).tolist() == [n % 2 for n in range(1000)]


def test_rare_values_share_slots_and_frequent_ones_keep_their_say(tmp_path, monkeypatch):
    monkeypatch.setattr("streamhik.features.steps.slots._CATEGORY_BYTES", 1 << 16)
    rng = np.random.default_rng(0)
    rows = 300_000  # more cells than are listed
    common = rng.random(rows) < 0.5
    values = np.where(common, rng.integers(0, 50, rows), rng.integers(50, 10**9, rows))
    frame = pd.DataFrame({"shop": [f"s{value}" for value in values], "label": values % 2})
    frame.to_csv(tmp_path / "shops.csv", index=False)
    model = HIKClassifier(C=1, memory="1GB").fit(tmp_path / "shops.csv")
    described = model._model.describe()
    assert 0 < described["shared_slots"] < 20_000
    assert model.score(frame[common][["shop"]], frame[common].label) == 1
