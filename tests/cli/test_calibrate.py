import json
import re
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError
from streamhik.calibration.gram import writing
from streamhik.calibration.gram.lazy import recipe_of
from streamhik.calibration.learning import report
from streamhik.runtime.executor import choose_executor
from tests.calibration.reference import labelled_views, write_text
from tests.commands import histograms, invoke

(VIEWS, Y), (NEW, NEW_Y) = labelled_views(120), labelled_views(50, seed=1)
NAMES = ["a.svm", "<img src=x>.svm", "c.svm"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("views")
    for name, view, new in zip(NAMES, VIEWS, NEW, strict=True):
        write_text(folder / name, view, Y)
        write_text(folder / f"new-{name}", new, NEW_Y)
    flags = ["--kernel", "rbf,hik,poly:degree=3", "--report", "page.html", "--gram", "K.zarr"]
    done = cli("calibrate", *NAMES, "out", *flags, "--scratch", ".", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    (folder / "fields.json").write_text(done.stdout)
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_a_saved_classifier_predicts_from_the_command_line_as_in_python(folder, cli):
    model = MultiKernelClassifier(["rbf", "hik", "poly:degree=3"]).fit(VIEWS, Y)
    new = [f"new-{name}" for name in NAMES]
    done = cli("predict", *new, "out", "labels", "--json", cwd=folder)
    assert json.loads(done.stdout)["accuracy"] == model.score(NEW, NEW_Y)
    assert_array_equal(np.loadtxt(folder / "labels"), model.predict(NEW))
    fields = json.loads((folder / "fields.json").read_text())
    assert (fields["rows"], fields["template"]) == (120, model.template_)
    assert invoke("info", "out", "--json").items() >= fields.items()
    assert not list(folder.glob(".streamhik*")), "converted text was left behind"


def test_predicting_needs_every_view():
    with pytest.raises(StreamhikError, match=r"got 1 view; expected 3, as in training: a\.svm"):
        invoke("predict", "new-a.svm", "out", "labels")


def test_the_combined_kernel_is_a_plain_zarr_array(folder):
    expected = streamhik.load(folder / "out").gram([folder / name for name in NAMES])
    assert_array_equal(zarr.open_array(folder / "K.zarr"), expected)


def test_the_kernel_is_written_in_mirrored_chunks_and_replaces_only_its_like(tmp_path):
    K, path = streamhik.gram(np.random.default_rng(0).random((2100, 3))), str(tmp_path / "K")
    for _ in range(2):
        writing.write_gram(recipe_of(K), path, True, choose_executor())
    assert_array_equal(zarr.open_array(path), K)
    with pytest.raises(StreamhikError, match="already exists"):
        writing.check_writable(path, overwrite=False)
    shutil.rmtree(path)
    zarr.create_array(path, data=np.ones(3))
    with pytest.raises(StreamhikError, match="so it is kept"):
        writing.write_gram(recipe_of(K), path, True, choose_executor())
    assert [entry.name for entry in tmp_path.iterdir()] == ["K"]


def test_the_report_stands_alone_and_names_stay_text(folder):
    page = (folder / "page.html").read_text()
    assert page.count("<svg") == 6
    assert "&lt;img src=x&gt;.svm" in page
    assert not any(text in page for text in ("<img", "<script", "<link", "http"))
    for score in json.loads((folder / "fields.json").read_text())["template_scores"].values():
        assert f"{score:.1%}" in page


def test_the_report_shows_the_shapes_of_scaled_kernels_that_lie_far_apart():
    K = streamhik.gram(VIEWS[0], kernel="rbf").compute()
    model = MultiKernelClassifier("precomputed", "scaled").calibrate([K, K + 100])
    plots = re.findall("<figure class=after>.*?</figure>", report.page(model.model_))
    assert [plot.count("<rect") > 30 for plot in plots] == [True, True]


def test_unlabelled_views_give_maps_that_refuse_to_predict():
    np.save("x.npy", VIEWS[0])
    said = invoke("calibrate", "x.npy", "maps", "--kernel", "hik,rbf", "--template", 1)
    assert "Only the maps" in said
    with pytest.raises(StreamhikError, match="holds only maps"):
        invoke("predict", "x.npy", "maps", "none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.svm", "new-c.svm", "x"], "new-c.svm has 50 rows; expected 120"),
        (["a.svm", "c.svm"], "c.svm exists and is not a streamhik calibration"),
        (["a.svm", "x", "--report", "a.svm"], "also the input"),
    ],
)
def test_mistakes_are_named(folder, arguments, message):
    with pytest.raises(StreamhikError, match=message):
        invoke("calibrate", *arguments)
    assert not (folder / "x").exists()


def test_views_in_different_orders_are_refused(folder):
    turned = write_text(folder / "turned.svm", VIEWS[1][::-1], Y[::-1])
    with pytest.raises(StreamhikError, match="different labels"):
        MultiKernelClassifier().fit([folder / "a.svm", turned])


def test_libsvms_own_precomputed_example(shared_data):
    train, test = (shared_data / f"formats/kernel.{part}" for part in ("train", "test"))
    model = MultiKernelClassifier("precomputed", C=100).fit(train)
    assert model.predict(train).tolist() == [15, 45, 25]
    assert len(model.predict(test)) == 1


def test_one_npz_file_holds_the_views_and_their_labels(run):
    X, y = histograms(90)
    left, right = np.hsplit(X.toarray(), [15])
    np.savez_compressed("views.npz", y=y, left=left, right=right)
    np.savez("swapped.npz", right=right, left=left, kind=y)
    for name, array in {"left": left, "right": right, "y": y}.items():
        np.save(name, array)
    flags = "--template", "1", "--kernel", "hik,chi2"
    run("calibrate", "views.npz", "one", *flags)
    run("calibrate", "left.npy", "right.npy", "many", "--labels", "y.npy", *flags)
    expected = run("predict", "left.npy", "right.npy", "many", "-", "--scores")
    assert run("predict", "views.npz", "one", "-", "--scores") == expected
    assert (
        run("predict", "swapped.npz", "one", "out", "--label", "kind", "--json")["accuracy"] > 0.9
    )
    with pytest.raises(StreamhikError, match="no array 'z'"):
        run("calibrate", "views.npz", "one", "--label", "z")
    with open("cut.npz", "wb") as cut, open("views.npz", "rb") as whole:
        cut.write(whole.read(500))
    with pytest.raises(StreamhikError, match=r"cut\.npz cannot be read"):
        run("calibrate", "cut.npz", "one")
