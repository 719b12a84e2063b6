"""What an output may replace, and what users' text may do in one."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from streamhik import HIKClassifier, StreamhikError
from streamhik.cli import main
from streamhik.files.paths import filesystem
from tests.commands import histograms, write_text


def assert_is_kept(run, path, *command):
    content = Path(path).read_bytes()
    with pytest.raises(StreamhikError, match=r"is kept.*--overwrite"):
        run(*command)
    assert Path(path).read_bytes() == content


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_predict_keeps_a_file_of_true_labels(run, text, model, name):
    Path(name).write_text("1\n-1\n" * 150)
    assert_is_kept(run, name, "predict", text, model, name)
    for path in (text, model):
        with pytest.raises(StreamhikError, match="choose another name"):
            run("predict", text, model, path, "--overwrite")


@pytest.mark.parametrize(
    "name", ["out", "out.xz", "out.csv", "out.parquet", "o" * 255], ids=lambda name: name[:12]
)
def test_predict_replaces_its_own_output_from_any_model(run, text, model, name):
    X, y = histograms(classes=3)
    run("train", write_text("other.svm", X, y - 1), "other")
    run("train", text, "regression", "--regression")
    Path(name).touch()
    for each in ([model, "--scores"], ["other", "--top", 2], ["regression"], [model]):
        run("predict", text, each[0], name, *each[1:])
    run("predict", text, model, fresh := f"fresh{Path(name).suffix}")
    assert Path(name).read_bytes() == Path(fresh).read_bytes()


def test_an_output_is_known_through_a_link_and_in_a_copied_folder(run, text, model):
    Path("day").mkdir()
    Path("latest").symlink_to("day/out")
    run("predict", text, model, "latest")
    run("predict", text, model, "day/out", "--top", 2)
    shutil.copytree("day", "copy", copy_function=shutil.copyfile)
    run("predict", text, model, "copy/out")
    assert set(Path("copy/out").read_text().split()) == {"-1", "1"}


def test_a_glob_of_outputs_leaves_out_their_records(run, text, model, s3):
    run("predict", text, model, f"{s3}/a.csv", "--scores")
    assert run("convert", f"{s3}/*", "store", "--label", "prediction", "--json")["rows"] == 300


def test_an_output_in_a_bucket_is_known_until_it_is_edited(run, text, model, s3):
    run("predict", text, model, url := f"{s3}/out", "--scores")
    run("predict", text, model, url)
    fs, path = filesystem(url)
    fs.pipe_file(path, edited := b"-" + fs.cat_file(path).lstrip(b"-")[:-1])
    with pytest.raises(StreamhikError, match="is kept"):
        run("predict", text, model, url)
    assert fs.cat_file(path) == edited


def test_an_output_is_whole_even_if_its_record_cannot_be_written(run, text, model):
    Path(".out.streamhik").mkdir()
    with pytest.warns(UserWarning, match="out has no record"):
        run("predict", text, model, "out")
    assert len(Path("out").read_text().splitlines()) == 300


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.png", "a.svg", "a.pdf", "a.html"])
def test_an_output_that_was_edited_is_replaced_only_on_request(run, text, model, name):
    command = "explain", model, "--plot-gap", name
    if name.endswith(("txt", "csv")):
        command = "predict", text, model, name
    elif name.endswith("html"):
        X, y = histograms(60)
        command = "calibrate", write_text("a.svm", X, y), "out", "--template", "0", "--report", name
    Path(name).write_text("a thesis")
    assert_is_kept(run, name, *command)
    run(*command, "--overwrite")
    run(*command)
    with open(name, "ab") as file:
        file.write(b"1\n")
    assert_is_kept(run, name, *command)


def test_no_two_plots_share_a_file(run, model):
    with pytest.raises(StreamhikError, match="a file of its own"):
        run("explain", model, "--plot-gap", "a.png", "--plot-curves", "a.png")


def test_no_overwrite_keeps_even_an_earlier_report(run):
    X, y = histograms(60)
    flags = write_text("a.svm", X, y), "out", "--template", "0", "--report", "page"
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
