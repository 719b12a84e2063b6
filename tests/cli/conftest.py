import pytest

from tests.commands import histograms, invoke, write_text


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`invoke`, in an empty folder."""
    monkeypatch.chdir(tmp_path)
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
