import json

import pytest
from click.testing import CliRunner

from streamhik.cli.main import streamhik
from tests.commands import histograms, write_text


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command in this process and in an empty folder: quick, and errors stay exceptions."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        arguments = [str(argument) for argument in arguments]
        done = CliRunner().invoke(streamhik, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return invoke


@pytest.fixture
def text(tmp_path):
    """Two noisy classes, labelled as in most LIBSVM files."""
    X, y = histograms(noise=0.2)
    return write_text(tmp_path / "train.svm", X, [("-1", "+1")[label] for label in y])


@pytest.fixture
def model(run, text, tmp_path):
    run("train", text, "first.model")
    return tmp_path / "first.model"
