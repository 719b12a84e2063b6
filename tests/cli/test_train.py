import json
import os
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.cli.commands.train import train
from streamhik.options import TABLE
from tests.commands import histograms, summary, write_text


def test_every_option_has_a_flag():
    assert set(TABLE) <= {flag.name for flag in train.params}


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("", {}),
        ("-c 0.2 -B -1 --loss hinge --seed 3", dict(C=0.2, bias=-1, loss="hinge", random_state=3)),
        ("--kernel ehik --gamma 0.3 --levels 4", dict(kernel="ehik", gamma=0.3, levels=4)),
        ("--scale-rows l1 --scale-features", dict(scale_rows="l1", scale_features=True)),
        ("--class-weight -1=3,+1=0.5", dict(class_weight={-1: 3, 1: 0.5})),
        ("--class-weight balanced", dict(class_weight="balanced")),
    ],
)
def test_flags_train_what_python_trains(run, text, flags, parameters):
    found = run("train", text, "m", *flags.split(), "--json")
    fitted = HIKClassifier(**parameters).fit(text)
    expected = [fitted.C_, fitted.n_iter_, fitted.primal_, fitted.dual_, fitted.gap_, True]
    assert [found[key] for key in ("C", "passes", "primal", "dual", "gap", "converged")] == expected
    assert sorted(os.listdir()) == ["m", "train.svm"]


def test_the_same_run_gives_the_same_bytes(run, text, model):
    run("train", text, "second.model")
    assert Path("second.model").read_bytes() == model.read_bytes()


def test_sample_weights_as_a_spreadsheet_saves_them(run, text):
    weights = np.linspace(0, 3, 300)
    lines = "".join(f"{weight} \r\n" for weight in weights)
    Path("w.txt").write_bytes(f"{lines}\r\n".encode("utf-8-sig"))
    found = run("train", text, "m", "--sample-weight", "w.txt", "--json")
    assert found["primal"] == HIKClassifier().fit(text, sample_weight=weights).primal_


@pytest.mark.parametrize(
    ("weights", "cause"), [("1\n1,5\n", "w.txt, line 2"), ("-1\n", "line 1"), ("1\n2\n", "300")]
)
def test_bad_sample_weights(run, text, weights, cause):
    Path("w.txt").write_text(weights)
    with pytest.raises(StreamhikError, match=cause):
        run("train", text, "m", "--sample-weight", "w.txt")


@pytest.mark.parametrize("weights", ["1:5", "one=5", "1=-2", "1=nan", "7=2"])
def test_bad_class_weights(run, text, weights):
    with pytest.raises(StreamhikError, match=r"class.weight"):
        run("train", text, "m", "--class-weight", weights)


@pytest.mark.filterwarnings("ignore::UserWarning:anndata")
def test_anndata_with_a_label_column(run):
    X, y = histograms(classes=3)
    obs = pd.DataFrame({"cluster": pd.Categorical(y.astype(str))}, [f"c{i}" for i in range(300)])
    anndata.AnnData(X, obs).write_zarr("cells.zarr")
    run("train", "cells.zarr", "m", "--label", "cluster", "--class-weight", "1=2")
    found = run("predict", "cells.zarr", "m", "out", "--label", "cluster", "--json")
    fitted = HIKClassifier(class_weight={"1": 2}).fit("cells.zarr", label="cluster")
    assert found["accuracy"] == fitted.score("cells.zarr") > 0.95


def test_only_a_model_is_replaced_and_that_is_checked_first(run, text, model):
    run("train", text, model, "-c", 0.25)
    assert streamhik.load(model).C_ == 0.25
    Path("bad.svm").write_text("not read yet")
    before = text.read_bytes(), model.read_bytes()
    with pytest.raises(StreamhikError, match="already exists"):
        run("train", "bad.svm", model, "--no-overwrite")
    with pytest.raises(StreamhikError, match="not a streamhik model"):
        run("train", "bad.svm", text)
    with pytest.raises(StreamhikError, match="no folder"):
        run("train", "bad.svm", "nowhere/m")
    assert (text.read_bytes(), model.read_bytes()) == before


def test_stopping_short_warns_even_when_quiet(cli, run, text):
    done = cli("train", text, "m", "-q", "--json", "-c", 100, "--tol", 1e-9, "--max-passes", 2)
    assert summary(done)["converged"] is False
    assert done.stderr.startswith("streamhik: warning: stopped after")


def test_a_budget_that_cannot_work_is_refused(run, text):
    with pytest.raises(StreamhikError, match=r"\d+ ?MB"):
        run("train", text, "m", "--memory", "20MB")


def test_on_s3(run, text, model, s3):
    streamhik.convert(text, f"{s3}/train.zarr")
    run("train", f"{s3}/train.zarr", f"{s3}/my.model", "--scratch", ".")
    assert run("info", f"{s3}/my.model", "--json") == run("info", model, "--json")
    run("predict", f"{s3}/train.zarr", f"{s3}/my.model", "remote", "--scores")
    run("predict", text, model, "local", "--scores")
    assert Path("remote").read_text() == Path("local").read_text()
    records = [".local.streamhik", ".remote.streamhik"]
    assert sorted(os.listdir()) == [*records, "first.model", "local", "remote", "train.svm"]


@pytest.mark.parametrize(
    "line", ["cat a.svm | streamhik train - m --workers 1", "streamhik cv <(cat a.svm) -c 1"]
)
def test_a_pipe_gives_what_its_file_gives(run, line):
    write_text("a.svm", *histograms(noise=0.2))
    command = f"{line} -q --json".replace("streamhik", f"{sys.executable} -m streamhik")
    piped = json.loads(subprocess.check_output(["bash", "-c", command]))
    words = ["train", "a.svm", "m"] if "train" in line else ["cv", "a.svm", "-c", 1]
    assert piped == run(*words, "--json")
