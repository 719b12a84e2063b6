"""A calibration among scikit-learn's tools, and the mistakes that it must not let pass."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from anndata import AnnData
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhik
from streamhik import MultiKernelClassifier, StreamhikError, gram
from streamhik.calibration.learning import combination, memory_plan
from streamhik.calibration.views.layout import ViewSchema
from tests.calibration.reference import labelled_views
from tests.commands import invoke, write_text

(VIEWS, Y), (NEW, NEW_Y) = labelled_views(150), labelled_views(100, seed=1)
X, X_NEW = np.hstack(VIEWS[:2]), np.hstack(NEW[:2])
COLUMNS = [range(6), range(6, X.shape[1])]
FRAME = pd.DataFrame(X, columns=[f"c{n}" for n in range(X.shape[1])])


def text(name, view):
    return write_text(name, sp.csr_array(view), Y)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_columns_of_one_matrix_are_views():
    expected = MultiKernelClassifier("rbf", 0).fit(VIEWS[:2], Y).decision_function(NEW[:2])
    names = [FRAME.columns[:6], [*FRAME.columns[6:]]]
    store = streamhik.write_store("store", [(X, Y)])
    for data, columns in [
        (X, COLUMNS),
        (FRAME, names),
        (store, [slice(6), np.arange(6, X.shape[1])]),
    ]:
        MultiKernelClassifier("rbf", 0, columns=columns).fit(data, Y).save("model")
        assert_allclose(streamhik.load("model").decision_function(X_NEW), expected, atol=1e-4)
    with pytest.raises(StreamhikError, match="has 5 columns"):
        streamhik.load("model").predict(X[:, :5])
    with pytest.raises(StreamhikError, match="no column named 'typo'"):
        MultiKernelClassifier(columns=[["typo"]]).fit(FRAME, Y)


def test_in_a_pipeline_and_a_search():
    views = MultiKernelClassifier("rbf", 0, columns=COLUMNS)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), views), {"multikernelclassifier__C": [1e-4, 3]}, cv=2
    )
    assert search.fit(X, Y).score(X_NEW, NEW_Y) > 0.85
    assert make_pipeline(views, LogisticRegression()).fit(X, Y).score(X_NEW, NEW_Y) > 0.85


@pytest.mark.parametrize("combine", ["average", "mkl"])
def test_features_give_the_centred_kernel(combine):
    MultiKernelClassifier("rbf", "scaled", combine).fit(VIEWS, Y).save("model")
    model, centre = streamhik.load("model"), np.eye(150) - 1 / 150
    features, K = model.transform(VIEWS), centre @ model.gram(VIEWS).compute() @ centre
    assert_allclose(features @ features.T, K, atol=1e-3)
    assert_allclose(
        model.gram(NEW, VIEWS, positive=True), model.transform(NEW) @ features.T, atol=1e-5
    )


def test_probabilities_and_weights_are_those_of_logistic_regression():
    y, weights = Y > 0, np.linspace(0, 2, 150)
    weights[y] *= 3 * weights[~y].sum() / weights[y].sum()  # so the intercept starts at 0
    model = MultiKernelClassifier("rbf", 0, loss="logistic", class_weight={False: 3}, tol=1e-7)
    model.fit(VIEWS, y, weights).save("model")
    features = model.transform(VIEWS)
    bias = np.square(features).sum(axis=1).mean() ** 0.5
    peer = LogisticRegression(C=model.C_, fit_intercept=False, class_weight={False: 3}, tol=1e-8)
    peer.fit(np.c_[features, np.full(150, bias)], y, weights)
    expected = peer.predict_proba(np.c_[model.transform(NEW), np.full(100, bias)])
    assert_allclose(streamhik.load("model").predict_proba(NEW), expected, atol=2e-3)
    assert not hasattr(MultiKernelClassifier(), "predict_proba")


def test_probabilities_are_not_timid():
    X, y = load_digits(n_class=4, return_X_y=True)
    model = MultiKernelClassifier("rbf", loss="logistic").fit(X[:600:2], y[:600:2])
    assert model.converged_
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.05


def test_the_mean_probability_is_the_base_rate():
    y = np.arange(150) % 30 == 0
    noise = np.random.default_rng(0).random((150, 3))
    model = MultiKernelClassifier("linear", loss="logistic", C=0.1).fit(noise, y)
    assert model.predict_proba(noise)[:, 1].mean() == pytest.approx(y.mean(), rel=0.02)


def test_a_gap_takes_the_median_of_the_training_rows():
    frame = (FRAME + 5).rename(index=str)
    gappy = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    store = streamhik.write_store("gappy", [AnnData(gappy)])
    few = AnnData(gappy[:9])
    filled = gappy.fillna(gappy.median())
    model = MultiKernelClassifier("rbf").fit(store, Y)
    expected = MultiKernelClassifier("rbf").fit(filled, Y).decision_function(filled)
    assert_allclose(model.decision_function(store), expected, atol=0.01)
    assert_allclose(gram(few, store, "linear"), gram(filled[:9], filled, "linear"), rtol=1e-5)

    MultiKernelClassifier("rbf").fit(frame, Y).save("whole")  # which has met no gap
    scores = streamhik.load("whole").decision_function
    assert_allclose(scores(few), scores(gappy[:9].fillna(frame.median())), atol=1e-3)


def test_a_calibration_without_medians_takes_a_gap_for_zero():
    model = MultiKernelClassifier("rbf").fit(FRAME + 1, Y)
    stored = model.model_.layout.stored()
    del stored["medians"]
    model.model_ = replace(model.model_, layout=ViewSchema.restore(["X"], stored))
    scores = [model.decision_function(FRAME[:9].assign(c1=cell)) for cell in (np.nan, 0)]
    assert_allclose(*scores, atol=1e-4)


def test_tables_and_npy_files_as_views():
    FRAME.iloc[:, :6].assign(kind=np.array([*"abc"])[Y]).to_csv("a.csv", index=False)
    FRAME.iloc[:, 6:].to_parquet("b.parquet")
    FRAME.iloc[:, :5:-1].to_parquet("turned.parquet")
    invoke("calibrate", "a.csv", "b.parquet", "out", "--label", "kind", "--loss", "logistic")
    found = [
        invoke("predict", "a.csv", b, "out", "p", "-b", 1, "--json")
        for b in ("b.parquet", "turned.parquet")
    ]
    assert found[0] == found[1] and found[0]["log_loss"] < 0.6
    with pytest.raises(StreamhikError, match="too few names match"):
        invoke("predict", "b.parquet", "a.csv", "out", "p")
    with pytest.raises(StreamhikError, match="no column 'typo'"):
        invoke("calibrate", "a.csv", "b.parquet", "out", "--label", "typo")
    np.save("x.npy", X)
    np.savetxt("y.txt", Y)
    invoke("calibrate", "x.npy", "out", "--labels", "y.txt", "--class-weight", "0=2")
    assert invoke("predict", "x.npy", "out", "p", "--labels", "y.txt", "--json")["accuracy"] > 0.9


def test_views_in_the_wrong_order_do_not_pass_in_silence():
    wide = np.tile(VIEWS[1], 3)
    texts = [text(name, view) for name, view in [("a", VIEWS[0]), ("b", wide), ("c", wide)]]
    model = MultiKernelClassifier("rbf", 0).fit(texts[:2])
    with pytest.raises(StreamhikError, match="changed places, by their names"):
        model.predict(texts[1::-1])
    with pytest.raises(StreamhikError, match="changed places, by their widths"):
        model.predict([texts[2], texts[0]])
    alike = [VIEWS[0], 100 + VIEWS[0]]
    with pytest.warns(UserWarning, match="check the order of the views"):
        MultiKernelClassifier("rbf", 0).fit(alike, Y).predict(alike[::-1])


def test_the_gamma_of_the_whole_fixes_its_blocks():
    whole = gram(X, kernel="rbf")
    assert whole.gamma == pytest.approx(1 / np.square(X[:, None] - X).sum(axis=2).mean())
    assert_allclose(gram(X[:9], X[20:50], "rbf", gamma=whole.gamma), whole[:9, 20:50])
    assert gram(X).gamma is None


def test_an_indefinite_kernel_is_named_and_its_positive_part_offered():
    views = [text(name, view) for name, view in zip("abc", VIEWS, strict=True)]
    command = [
        "calibrate",
        *views,
        "out",
        "--kernel",
        "rbf,hik,linear",
        "--template",
        0,
        "--maps-only",
    ]
    with pytest.warns(UserWarning, match=r"indefinite: [\d.]+% .* --positive"):
        invoke(*command, "--gram", "whole")
    invoke(*command, "--gram", "positive", "--positive")
    centre = np.eye(150) - 1 / 150
    values, vectors = np.linalg.eigh(centre @ zarr.open_array("whole")[:] @ centre)
    assert_allclose(zarr.open_array("positive"), vectors * values.clip(0) @ vectors.T, atol=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        ["--p", 1.5],
        ["--maps-only", "--tol", 0.1],
        ["--positive"],
        ["--combine", "mkl", "--loss", "hinge"],
    ],
)
def test_a_flag_without_effect_gets_a_warning(flags):
    with pytest.warns(UserWarning, match="has no effect"):
        invoke("calibrate", text("a", X), "out", *flags)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--template", 5], "from 0 to 0"),
        (["--report", "."], "is a folder"),
        (["--kernel", "l1"], "distance"),
    ],
)
def test_options_are_checked_before_any_row_is_read(flags, cause):
    Path("broken").write_text("1 1:x\n")
    with pytest.raises(StreamhikError, match=cause):
        invoke("calibrate", "broken", "out", *flags)


def test_the_report_says_whether_it_helped():
    views = [text(name, view) for name, view in zip("ab", VIEWS[::2], strict=True)]
    said = invoke(
        "calibrate", *views, "out", "--kernel", "rbf", "--template", 0, "--report", "page"
    )
    signal, noise = streamhik.load("out").comparison_.alone
    assert signal.mean > 0.7 > 0.5 > noise.mean
    assert noise.error == pytest.approx((noise.mean * (1 - noise.mean) / 149) ** 0.5)
    assert "against plain scaling, which is noise" in said
    assert all(text in Path("page").read_text() for text in ("Did it help?", str(signal), "noise."))


def test_landmarks_leave_out_nothing_of_their_own_rows():
    model = MultiKernelClassifier("rbf:gamma=1", "none", landmarks=140).fit(VIEWS[0], Y)
    K, features = model.gram(VIEWS[0]).compute(), model.transform(VIEWS[0])
    spanned = features.var(axis=0).sum() / (K.diagonal().mean() - K.mean())
    assert model.left_out_share_ == pytest.approx(1 - spanned, abs=0.01)
    assert 0.02 < model.left_out_share_ <= 10 / 150


def test_landmarks_grow_only_where_they_leave_much_out(monkeypatch):
    for module in (memory_plan, combination):
        monkeypatch.setattr(module, "USUAL_LANDMARKS", 50)
    views, y = labelled_views(600)
    low, high = (MultiKernelClassifier(k).fit(views[0], y) for k in ("linear", "rbf:gamma=1"))
    assert (low.landmarks_, high.landmarks_) == (50, 150)
    assert low.left_out_share_ < 0.01 < 0.3 < high.left_out_share_
    with pytest.warns(UserWarning, match="HIKClassifier"):
        MultiKernelClassifier("hik").fit(views[1], y)


def test_format_version_2_keeps_opening():
    model = streamhik.load(Path(__file__).parent.parent / "fixtures/calibration-v2.cal")
    assert model.comparison_ and model.transform(X_NEW).shape[0] == 100
    assert_allclose(model.predict_proba(X_NEW[:1]), [[0.24909, 0.62948, 0.12143]], atol=1e-4)
