"""Tables as users saved them, each with the result that is right."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from streamhik.data.sources import as_source
from tests.commands import invoke

ACCURACIES = {
    "dates as dd/mm/yy": (0.98, 1),
    "dates as mm/dd/yy, and a short file to predict": (1, 1),
    "the hour of a timestamp": (1, 1),
    "empty against zero": (1, 1),
    "categories in another letter case": (1, 1),
    "a row counter, sorted by label": (0.72, 0.9),
    "True against TRUE": (1, 1),
    "partition folders": (0.9, 1),
}
PREDICTIONS = {  # of the first rows, and how far off they may be
    "empty only in prediction": ([500], 50),
    "infinity in prediction": ([1, 1, 0], 0),
    "a column that was empty in training": ([1, 0], 0),
    "an update past the first range": ([4, 16, 24, 36], 2),
}
KINDS = {
    "dates as 01-Jan-2023": {"d": "date"},
    "numbers and 3+": {"kids": "categories", "x": "number"},
    "\\N for a missing number": {"a": "number"},
    "True, False and unknown": {"b": "categories", "x": "number"},
    "decimal commas": {"a": "number"},
}


@pytest.fixture(scope="module")
def cases(shared_data):
    return {
        each["name"]: each for each in json.loads((shared_data / "saved/cases.json").read_text())
    }


@pytest.fixture
def run(cases, tmp_path, monkeypatch):
    """Runs a case's commands, and gives the last one's summary."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        for path, text in cases[name]["files"].items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text.encode())
        return [invoke(*shlex.split(each)[1:], "--json") for each in cases[name]["commands"]][-1]

    return run


@pytest.mark.parametrize("name", ACCURACIES)
def test_accuracy(run, name):
    least, most = ACCURACIES[name]
    assert least <= run(name)["accuracy"] <= most


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions(run, name):
    run(name)
    expected, tolerance = PREDICTIONS[name]
    np.testing.assert_allclose(np.loadtxt("out")[: len(expected)], expected, atol=tolerance)


@pytest.mark.parametrize("name", KINDS)
def test_kinds(run, name):
    assert run(name)["columns"] == KINDS[name]


def test_counts_are_never_negative(run):
    run("a target of counts")
    assert np.loadtxt("out").min() >= 0


def test_probabilities_match_the_base_rate(run):
    run("probabilities from few rows")
    assert np.loadtxt("out")[:, -1].mean() == pytest.approx(0.1, abs=0.01)


def test_codes_in_place_of_words_get_a_warning(run):
    with pytest.warns(UserWarning, match="100% of the values in column 'c' .*'0'"):
        run("words in training, codes in prediction")


@pytest.mark.filterwarnings("ignore:.*a word of their own")
@pytest.mark.parametrize(
    ("name", "label", "kinds"),
    [
        ("titanic", "Survived", {"PassengerId": "row number", "Ticket": "categories"}),
        ("loans", "Loan_Status", {"Gender": "categories", "LoanAmount": "number"}),
        ("cars93", "Price", {"Cylinders": "categories", "Luggage.room": "number"}),
    ],
)
def test_real_tables_need_only_their_label(shared_data, name, label, kinds):
    source = as_source(shared_data / f"saved/{name}.csv", label=label)
    assert kinds.items() <= source.schema.columns.kinds.items()
    assert sum(reader.read().rows for reader in source.readers(1 << 20)) > 90
