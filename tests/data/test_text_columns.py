"""Which columns are text, and how it is cut."""

import json
import random
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamhik
from streamhik import HIKClassifier
from streamhik.data.sources import as_source
from streamhik.runtime.errors import StreamhikError
from tests.commands import invoke

pytestmark = pytest.mark.filterwarnings("ignore:.*a word of their own")

CASES = {
    "emoticons": ({"text": "text"}, 0.98),
    "C, C++ and C#": ({"text": "text"}, 0.98),
    "text among stock messages": ({"text": "text"}, 0.98),
    "URLs": ({"url": "text"}, 0.98),
    "codes with a suffix": ({"meter": "categories"}, 1),
    "an id that rises with gaps, sorted by label": ({"customer_id": "row number"}, 0.8),
}
EMOJI = [chr(code) for code in range(0x1F600, 0x1F640)]


def letters(rng, count, alphabet="abcdefghijklmnopqrstuvwxyz"):
    return "".join(rng.choices(alphabet, k=count))


def read(rng, y):
    return letters(rng, 30, "ACGT") + ["GATTACAG", "CCGGTTAA"][y] + letters(rng, 30, "ACGT")


TEXTS = {
    "URLs": lambda rng, y: f"https://{letters(rng, 6)}.example/{['cart', 'news'][y]}",
    "memos": lambda rng, y: f"{['rent', 'fuel'][y]} {letters(rng, 5)}",
    "emoji": lambda rng, y: letters(rng, 3, EMOJI) + "👍👎"[y],
    "reads": read,
    "stock": lambda rng, y: (
        f"{['late', 'lost'][y]} {letters(rng, 5)}" * (rng.random() < 0.2) or "ok"
    ),
}
CATEGORIES = {
    "hashes": lambda rng, y: letters(rng, 32, "0123456789abcdef"),
    "ids that follow the label": lambda rng, y: f"CUST-{y + 1}{rng.randrange(10_000):04}",
    "names": lambda rng, y: f"{rng.choice(['Ann', 'Bob', 'Eve'])} {letters(rng, 6)}",
    "towns": lambda rng, y: f"{['North', 'South'][y]} {rng.choice('ABCDEFGHIJKLMNOPQRST')}ton",
    "codes": lambda rng, y: f"{rng.randrange(10**14, 10**15)}OIL",
}


def table(cell, rows=400, seed=0):
    rng = random.Random(seed)
    y = [2 * row // rows for row in range(rows)]
    return pd.DataFrame({"c": [cell(rng, n) for n in y], "x": [rng.random() for _ in y], "y": y})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_cases(shared_data, name):
    cases = json.loads((shared_data / "columns/cases.json").read_text())
    (case,) = (each for each in cases if each["name"] == name)
    for path, text in case["files"].items():
        Path(path).write_bytes(text.encode())
    trained, judged = (invoke(*shlex.split(each)[1:], "--json") for each in case["commands"])
    kinds, least = CASES[name]
    assert kinds.items() <= trained["columns"].items()
    assert judged["accuracy"] >= least


@pytest.mark.parametrize("name", TEXTS | CATEGORIES)
def test_a_column_is_text_if_its_tokens_tell_the_label(name):
    rows = table((TEXTS | CATEGORIES)[name])
    rows.to_csv("classes.csv", index=False)
    rows.assign(y=rows.y + rows.x).to_csv("target.csv", index=False)
    sources = [as_source(path, label="y") for path in ("classes.csv", "target.csv")]
    sources.append(as_source(rows[["c", "x"]], rows.y))
    kinds = {source.schema.columns.kinds["c"] for source in sources}
    assert kinds == {"text" if name in TEXTS else "categories"}


def test_the_only_column_is_not_advised_away():
    table(CATEGORIES["codes"]).assign(x=lambda rows: "u" + rows.c.str[:9]).to_csv(
        "a.csv", index=False
    )
    with pytest.warns(UserWarning, match="cuts a column into words$"):
        as_source("a.csv", label="y", ignore="c")


def test_runs_of_characters_are_kept_by_models_stores_and_updates():
    table(read).to_csv("a.csv", index=False)
    table(read, seed=1).to_csv("b.csv", index=False)
    invoke("train", "a.csv", "m", "--label", "y", "--ngrams", "8")
    invoke("convert", "b.csv", "b.zarr", "--label", "y", "--ngrams", "8")
    assert (
        json.loads(Path("b.zarr/zarr.json").read_text())["attributes"]["streamhik"]["version"] == 5
    )
    model = streamhik.load("m")
    assert model.score("b.csv") > 0.98
    np.testing.assert_allclose(*map(model.decision_function, ("b.csv", "b.zarr")), atol=1e-5)
    with pytest.raises(StreamhikError, match="cannot change a model that cuts text into runs of 8"):
        as_source("b.csv", like=as_source("b.zarr").schema.columns, growing=True, ngrams=3)
    assert model.partial_fit("b.csv").score("b.zarr") > 0.98
    invoke("convert", "b.csv", "words.zarr", "--label", "y")
    with pytest.raises(StreamhikError, match=r"cut into words and punctuation in words\.zarr"):
        model.predict("words.zarr")


@pytest.mark.parametrize("ngrams", [0, -1, 33, 2.5, True, "3"])
def test_a_run_has_a_sensible_length(ngrams):
    with pytest.raises(StreamhikError, match="from 1 to 32 characters"):
        HIKClassifier().fit(table(read), label="y", ngrams=ngrams)


def test_runs_need_text():
    with pytest.raises(StreamhikError, match="has no column of text"):
        HIKClassifier().fit(table(CATEGORIES["towns"]), label="y", ngrams=3)


def test_an_old_model_passes_over_punctuation_and_so_does_its_update():
    old = Path(__file__).parents[1] / "fixtures/formats-3"
    rows = pd.read_csv(old / "table.csv")
    rows.assign(note=rows.note + " :)").to_csv("marked.csv", index=False)
    invoke("train", "marked.csv", "updated", "--from", old / "table.model")
    for model in map(streamhik.load, (old / "table.model", "updated")):
        expected = model.decision_function(old / "table.csv")
        np.testing.assert_array_equal(model.decision_function("marked.csv"), expected)


@pytest.mark.parametrize("label", ["tags", "y,other"])
def test_several_labels_a_row_show_text_too(label):
    rows = table(TEXTS["memos"])
    rows = rows.assign(tags=[["a", "bc"[y]] for y in rows.y], other=1 - rows.y)
    rows[["c", "x", *label.split(",")]].to_parquet("a.parquet")
    assert as_source("a.parquet", label=label).schema.columns.kinds["c"] == "text"


def test_a_large_table_shows_text_in_its_sample():
    rows = table(TEXTS["URLs"], 22_000)
    rows.join(pd.DataFrame(0, rows.index, range(100))).to_csv("a.csv", index=False)
    assert as_source("a.csv", label="y").schema.columns.kinds["c"] == "text"
