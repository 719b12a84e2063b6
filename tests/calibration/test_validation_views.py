"""A calibration that chooses by validation rows."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.svm import LinearSVC

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError
from tests.calibration.reference import labelled_views, write_text
from tests.commands import invoke

(VIEWS, Y), (NEW, NEW_Y) = labelled_views(150), labelled_views(200, seed=1)


def test_validation_rows_choose_the_template_and_are_not_trained_on():
    model = MultiKernelClassifier("rbf").fit(VIEWS, Y, validate=(NEW, NEW_Y))
    assert model.validation_score_ == model.score(NEW, NEW_Y)
    for template in ("scaled", 1):
        given = MultiKernelClassifier("rbf", template).calibrate(VIEWS)
        features, new = given.transform(VIEWS), given.transform(NEW)
        unit = features.var(axis=0).sum() ** 0.5
        expected = LinearSVC(C=2).fit(features / unit, Y).score(new / unit, NEW_Y)
        assert model.template_scores_[template] == pytest.approx(expected, abs=0.011)
    plain = MultiKernelClassifier("rbf", model.template_).fit(VIEWS, Y)
    assert_array_equal(model.decision_function(NEW), plain.decision_function(NEW))
    assert plain.validation_score_ is None


def test_validation_rows_choose_the_logistic_cost():
    model = MultiKernelClassifier("rbf", 0, loss="logistic")
    like, unlike = (model.fit(VIEWS, Y, validate=(NEW, y)).C_ for y in (NEW_Y, NEW_Y[::-1]))
    assert like > unlike


def test_precomputed_kernels_weights_and_unknown_classes():
    K, new = (streamhik.gram(X, VIEWS[0], "rbf").compute() for X in (VIEWS[0], NEW[0]))
    y = np.where(np.arange(200) < 50, 7, NEW_Y)
    model = MultiKernelClassifier("precomputed", loss="logistic")
    model.fit([K, K**2], Y, np.linspace(1, 2, 150), validate=([new, new**2], y))
    assert model.validation_score_ == model.score([new, new**2], y) < 0.75


@pytest.mark.parametrize(
    ("validate", "message"),
    [
        (NEW, "`validate`: the views have no labels"),
        ((NEW[:2], NEW_Y), "`validate`: got 2 views; expected 3"),
        ((NEW[::-1], NEW_Y), "`validate`: view 0 has 4 columns; expected 6"),
        ((NEW, NEW_Y + 5), "no label is a class"),
    ],
)
def test_unlike_validation_rows_are_refused(validate, message):
    with pytest.raises(StreamhikError, match=message):
        MultiKernelClassifier().fit(VIEWS, Y, validate=validate)


def test_validation_rows_that_choose_nothing_get_a_warning():
    with pytest.warns(UserWarning, match="`validate` has no effect"):
        MultiKernelClassifier("rbf", 0).calibrate(VIEWS, validate=(NEW, NEW_Y))


def test_the_command_reports_and_saves_the_validation_accuracy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for k in (0, 1):
        write_text(Path(f"{k}.svm"), VIEWS[k], Y)
        write_text(Path(f"new{k}.svm"), NEW[k], NEW_Y)
    flags = ["--validate", "new0.svm", "--validate", "new1.svm", "--report", "page"]
    said = invoke("calibrate", "0.svm", "1.svm", "out", *flags)
    accuracy = invoke("predict", "new0.svm", "new1.svm", "out", "labels", "--json")["accuracy"]
    assert streamhik.load("out").validation_score_ == accuracy
    for text in (said, Path("page").read_text()):
        assert f"Accuracy on 200 validation rows: {accuracy:.1%}" in text
        assert "Cross-validated" not in text

    np.savez("train.npz", a=VIEWS[0], b=VIEWS[1], y=Y)
    np.savez("new.npz", a=NEW[0], b=NEW[1])
    np.save("y.npy", NEW_Y)
    flags = ["--validate", "new.npz", "--validate-labels", "y.npy", "--json"]
    assert invoke("calibrate", "train.npz", "out", *flags)["validation_accuracy"] == accuracy


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("a.svm", "1,2 1:1\n2 1:2\n", []),
        ("a.csv", 'a,y\n1,"p,q"\n2,p\n3,q\n4,"p,q"\n', ["--label", "y"]),
    ],
)
def test_several_labels_are_refused_with_no_flag_that_is_lacking(tmp_path, name, text, flags):
    (tmp_path / name).write_text(text)
    with pytest.raises(StreamhikError, match=rf"{name}.*expected one label a row") as refusal:
        invoke("calibrate", tmp_path / name, tmp_path / "out", *flags)
    assert "multilabel" not in str(refusal.value)
