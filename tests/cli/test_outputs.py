"""What an output may replace, and what users' text may do in one."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from streamhik import HIKClassifier, StreamhikError
from streamhik.cli import main
from tests.commands import histograms, write_text

NOT_PREDICTIONS = [
    "a,b,y\n0.63,0.62,1\n",
    "1,1,-1\n-1,1,1\n",
    "1\n-1 3:1 7:2\n",
    "1 0.5 0.25\n",
    "1\n0.5\n2\n",
    "# notes\n",
    "# 1 2\n1 3:1\n",
    "7\t1\n8\t-1\n",
    "1",
]


def test_predict_keeps_a_file_that_holds_no_predictions(run, text, model):
    for content in NOT_PREDICTIONS:
        Path("kept").write_text(content)
        with pytest.raises(StreamhikError, match=r"is kept.*--overwrite"):
            run("predict", text, model, "kept")
        assert Path("kept").read_text() == content
    run("predict", text, model, "kept", "--overwrite")
    assert len(Path("kept").read_text().splitlines()) == 300
    for path in (text, model):
        with pytest.raises(StreamhikError, match="choose another name"):
            run("predict", text, model, path, "--overwrite")


def test_predict_replaces_its_own_output_in_every_form(run, text, model):
    Path("out").touch()
    for flags in (["--scores"], ["--top", 2], ["--top", 2, "--scores"], [], []):
        run("predict", text, model, "out", *flags)
    assert set(Path("out").read_text().split()) == {"-1", "1"}


def test_a_regression_tells_its_values_from_weights(run, text):
    run("train", text, "m", "--regression")
    run("predict", text, "m", "out")
    run("predict", text, "m", "out")
    for weights in ("1\n0.5\n", f"{1 / 3}\n", "1.000000000000000000e+00\n"):
        Path("weights").write_text(weights)
        with pytest.raises(StreamhikError, match="is kept"):
            run("predict", text, "m", "weights")


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf"])
def test_a_plot_replaces_only_a_plot(run, model, name):
    Path(name).write_text("a thesis")
    with pytest.raises(StreamhikError, match=r"is kept.*--overwrite"):
        run("explain", model, "--plot-gap", name)
    assert Path(name).read_text() == "a thesis"
    run("explain", model, "--plot-gap", name, "--overwrite")
    run("explain", model, "--plot-gap", name)
    with pytest.raises(StreamhikError, match="a file of its own"):
        run("explain", model, "--plot-gap", name, "--plot-curves", name)


def test_a_report_replaces_only_a_report(run):
    X, y = histograms(60)
    flags = write_text("a.svm", X, y), "out", "--template", "0", "--report", "page"
    Path("page").write_text("<html>mine")
    with pytest.raises(StreamhikError, match="not a report"):
        run("calibrate", *flags)
    Path("page").unlink()
    run("calibrate", *flags)
    run("calibrate", *flags)
    Path("out").unlink()
    with pytest.raises(StreamhikError, match="page already exists"):
        run("calibrate", *flags, "--no-overwrite")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_control_characters_stay_text(run, text, capsys):
    import pandas as pd

    labels = ["a\x1b]0;title\x07", "b\x0bc", "d\u2028e", "f\x85\x9bg"]
    X, y = histograms(classes=4)
    frame = pd.DataFrame(X.toarray()).add_prefix("\x1b]0;\x07")
    frame.to_parquet("rows.parquet")
    HIKClassifier().fit(frame, np.array(labels)[y]).save("m")
    for _ in range(2):
        run("predict", "rows.parquet", "m", "out")
    lines = Path("out").read_text().splitlines()
    assert all(map(str.isprintable, lines))
    assert set(map(json.loads, lines)) == set(labels)

    shown = run("explain", "m", "rows.parquet", "--top", 1, "--plot-curves", "a.svg")
    assert shown.replace("\n", "").isprintable()
    ElementTree.parse("a.svg")
    with pytest.raises(StreamhikError) as refusal:
        run("explain", "m", "--class", "other")
    assert str(refusal.value).isprintable()
    main._show_warning(labels[0])
    with pytest.raises(SystemExit):
        main._fail(labels[0])
    assert capsys.readouterr().err.count(r"a\u001b]0;title\u0007") == 2
