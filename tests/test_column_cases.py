"""Files with text, lists and tags as users save them, each with the result that is right."""

import json
import shlex
from pathlib import Path

import pytest

from tests.commands import invoke


@pytest.fixture
def run(shared_data, tmp_path, monkeypatch):
    """Runs a case's commands, and gives their summaries."""
    cases = json.loads((shared_data / "columns/cases.json").read_text())
    monkeypatch.chdir(tmp_path)

    def run(name):
        (case,) = (each for each in cases if each["name"] == name)
        for path, text in case["files"].items():
            Path(path).write_bytes(text.encode())
        return [invoke(*shlex.split(each)[1:], "--json") for each in case["commands"]]

    return run


def test_fasttext(run):
    assert run("fastText's format")[-1]["accuracy"] >= 0.98
    assert {*Path("out.txt").read_text().split()} == {"refund", "delivery"}


def test_json_lines(run):
    assert run("JSON Lines")[-1]["accuracy"] >= 0.98


def test_plain_lines(run):
    run("plain lines for a model of one text column")
    assert Path("out.txt").read_text().split() == ["refund", "delivery", "other"]
