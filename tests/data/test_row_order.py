"""A table's columns have the same kinds, wherever in it their telling cells are."""

import numpy as np
import pandas as pd
import pytest

from streamhik import HIKClassifier, StreamhikError, convert
from streamhik.data.sources import as_source

pytestmark = pytest.mark.filterwarnings("ignore:.*a word of their own")


def notes(count, word="fine"):
    return [f"order {n} was {word} today" for n in range(count)]


def columns(rows, rng):
    """Each column's cells, with the telling ones last, and its kind."""
    rare = rows // 200
    days = pd.date_range("2020-01-01", periods=400).strftime("%d/%m/%Y")

    def after(common, cells):
        return [common] * (rows - len(cells)) + [*map(str, cells)]

    return {
        "notes": (after("", notes(rare)), "text"),
        "comments": (after("no comment", notes(rare)), "text"),
        "amounts": (after("-", rng.random(rare).round(6)), "number"),
        "late": (after("", ["red"]), "categories"),
        "sparse": (after("", [1.5]), "number"),
        "blank": (after("", ["NA"]), "empty"),
        "zip": (after("10001", ["02134"] * 4 * rare), "categories"),
        "children": (after("2", ["3+"] * 4 * rare), "categories"),
        "days": (after("01/02/2020", days), "date"),
        "titles": (np.sort(rng.choice(notes(rows // 50), rows)), "categories"),
    }


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
@pytest.mark.parametrize(("rows", "padding"), [(8_000, 0), (30_000, 70)], ids=["small", "sampled"])
def test_rows_in_any_order_give_the_same_kinds(tmp_path, form, rows, padding):
    rng = np.random.default_rng(rows)
    table = columns(rows, rng)
    ignored = [f"p{n}" for n in range(padding)]
    frame = pd.DataFrame({name: cells for name, (cells, _) in table.items()})
    frame = frame.join(pd.DataFrame(np.zeros((rows, padding), np.int8), columns=ignored))
    header, *lines = frame.to_csv(index=False).splitlines() if form == "csv" else [None]
    ordered = np.arange(rows)
    for order in (
        ordered,
        np.roll(ordered, rng.integers(rows)),
        rng.permutation(rows),
    ):
        data = tmp_path / f"a.{form}"
        if form == "csv":
            data.write_text("\n".join([header, *(lines[row] for row in order)]))
        elif form == "parquet":
            frame.iloc[order].to_parquet(data, index=False)
        else:
            data = frame.iloc[order]
        found = as_source(data, ignore=ignored, training=True).schema.columns
        assert found.kinds == {name: kind for name, (_, kind) in table.items()}
        assert found.dates["days"].formats == ("%d/%m/%Y",)


@pytest.mark.parametrize(("common", "shuffled"), [("", True), ("no comment", False)])
def test_few_or_late_messages_are_learned_as_text(tmp_path, common, shuffled):
    messages = notes(50, "fine") + notes(50, "broken")
    frame = pd.DataFrame({"note": [common] * 20_000 + messages, "label": [0] * 20_050 + [1] * 50})
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    model = HIKClassifier(C=10).fit(path)
    new = pd.DataFrame({"note": ["it was fine today", "it was broken today"]})
    assert model.predict(new).tolist() == [0, 1]


def test_numbers_below_many_dashes_are_no_categories(tmp_path):
    amounts = ["-"] * 30_000 + [f"{n}.5" for n in range(20_000)]
    pd.DataFrame({"a": amounts, "b": 1}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(StreamhikError, match=r"line 2: '-' is not a number.*`missing`"):
        convert(path, tmp_path / "refused")
    assert as_source(path, missing="-").schema.columns.features == ["a", "b"]


def test_training_lists_a_rare_category_that_the_sample_misses(tmp_path):
    rows = ["a,b,a,b,a,b,a,b", "b,a,b,a,b,a,b,a"] * 140_000
    rows[123_456] = "rare,b,a,b,a,b,a,b"
    (path := tmp_path / "a.csv").write_text("\n".join(["c,d,e,f,g,h,i,label", *rows]))
    found = as_source(path, training=True).schema.columns
    assert found.values["c"] == ("a", "b", "rare") and not found.hashed


@pytest.mark.parametrize("step", [1, -1])
def test_many_numbers_above_many_words_are_categories(step):
    tickets = [*map(str, range(70_000)), *(f"PC{n}" for n in range(70_000))][::step]
    found = as_source(pd.DataFrame({"ticket": tickets}), training=True).schema.columns
    assert found.kinds == {"ticket": "categories"}
