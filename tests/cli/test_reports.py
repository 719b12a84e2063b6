"""info, cv, explain and demo."""

import os
import re
from pathlib import Path

import pytest

import streamhik
from streamhik import StreamhikError
from tests.commands import histograms


def test_info_on_a_store(run, text):
    streamhik.convert(text, "a.zarr")
    found = run("info", "a.zarr", "--json")
    assert (found["rows"], found["features"]) == (300, 40)
    assert found["nnz"] == histograms(noise=0.2)[0].nnz
    assert re.search(r"^rows +300$", run("info", "a.zarr", "--verify"), re.M)


@pytest.mark.parametrize("damaged", ["a.zarr/X/data/c/0", "first.model"])
def test_verify_finds_a_flipped_bit(run, text, model, damaged):
    streamhik.convert(text, "a.zarr")
    content = bytearray(Path(damaged).read_bytes())
    content[len(content) // 2] ^= 1
    Path(damaged).write_bytes(content)
    with pytest.raises(StreamhikError, match="damaged"):
        run("info", damaged.split("/")[0], "--verify")


def test_info_on_a_model_and_on_anything_else(run, text, model):
    assert re.search(r"^classes +2$", run("info", model), re.M)
    with pytest.raises(StreamhikError, match="not a store"):
        run("info", text)
    with pytest.raises(StreamhikError, match="no such file or store"):
        run("info", "missing")


def test_cv_prints_what_python_finds(run, text):
    expected = streamhik.cross_validate(text, Cs=[0.001, 10], folds=3)
    found = run("cv", text, "-c", "0.001,10", "--folds", 3, "--json")
    assert found["scores"] == expected.scores.tolist()
    lines = run("cv", text, "-c", "0.001,10", "--folds", 3).splitlines()
    assert lines[1].split()[:2] == ["0.001", f"{expected.scores[0].mean():.2%}"]
    assert lines[-1] == "Best C = 0.001"


def test_explain(run, text, model):
    fitted = streamhik.load(model)
    found = run("explain", model, "--top", 3, "--json", "--plot-gap", "gap.svg")
    assert found["features"] == list(fitted.top_features(3))
    assert "<svg" in Path("gap.svg").read_text()
    found = run("explain", model, text, "--row", 8, "--class", "+1", "--json")
    assert found["score"] == pytest.approx(fitted.decision_function(text)[8], abs=1e-5)
    run("explain", model, text, "--top", 2, "--plot-curves", "curves.png")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "command", ["cv train.svm -c 0.01", "info first.model", "explain first.model"]
)
def test_quiet_does_not_hide_an_answer(run, model, command):
    assert run(*command.split(), "-q") == run(*command.split()) != ""


def test_explain_lists_the_classes_when_given_another(run, model):
    with pytest.raises(StreamhikError, match="no class 'spam'; it has -1, 1"):
        run("explain", model, "--class", "spam")


def test_demo(cli, tmp_path):
    done = cli("demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert re.findall(r"\$ streamhik (\w+)", done.stdout) == ["convert", "train", "predict"]
    assert float(re.search(r"Accuracy = ([\d.]+)%", done.stdout)[1]) > 70  # chance is 20
    assert not os.listdir(tmp_path)
