"""Reordered, missing and extra features, on every path."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import streamhik
from streamhik import HIKClassifier, StreamhikError
from tests.commands import histograms, invoke

pytestmark = pytest.mark.filterwarnings("ignore:Transforming to str", "ignore:Variable names")

X, Y = histograms(classes=3)
FRAME = pd.DataFrame(X.toarray(), columns=[f"gene{n}" for n in range(40)])
REORDERED = FRAME.iloc[:, ::-1].assign(extra=1.0)


def save(frame, path):
    if path.suffix == ".csv":
        frame.assign(label=Y).to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.assign(label=Y).to_parquet(path)
    elif path.suffix == ".h5ad":
        anndata.AnnData(frame, {"label": Y}).write_h5ad(path)
    else:
        streamhik.write_store(path, [(frame, Y)])
    return path


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".h5ad", ".zarr"])
def test_features_are_matched_by_name(tmp_path, dask_cluster, suffix):
    fitted = HIKClassifier().fit(save(FRAME, tmp_path / f"train{suffix}"))
    fitted.save(tmp_path / "model")
    expected, other = fitted.decision_function(X), save(REORDERED, tmp_path / f"other{suffix}")
    fewer = save(FRAME.iloc[:, :30], tmp_path / f"fewer{suffix}")
    few = save(FRAME.iloc[:, :10], tmp_path / f"few{suffix}")

    def check(scores):
        np.testing.assert_allclose(scores(other), expected, atol=1e-6)
        with pytest.raises(StreamhikError, match="too few names match"):
            scores(few)
        if suffix != ".h5ad":  # only genes may be missing
            with pytest.raises(StreamhikError, match=r"lacks 10 .*ignore"):
                scores(fewer)
            return
        with pytest.warns(UserWarning, match="lacks 10 of the model's 40 features"):
            found = scores(fewer)
        zeroed = X.toarray() * (np.arange(40) < 30)
        np.testing.assert_allclose(found, fitted.decision_function(zeroed), atol=1e-6)

    def command(path):
        invoke("predict", path, tmp_path / "model", tmp_path / "out", "--scores")
        return np.loadtxt(tmp_path / "out")[:, 1:]

    loaded = streamhik.load(tmp_path / "model")
    for scores in (fitted.decision_function, loaded.decision_function, command):
        check(scores)
    np.testing.assert_allclose(loaded.decision_function(REORDERED), expected, atol=1e-6)
    with Client(dask_cluster.address):
        check(loaded.decision_function)
        again = HIKClassifier().fit(other, ignore="extra" if suffix in ".csv.parquet" else None)
    assert (again.predict(FRAME.assign(extra=1.0)) == fitted.predict(X)).mean() > 0.99


def test_a_data_frame_keeps_the_rule_of_scikit_learn_after_loading(tmp_path):
    HIKClassifier().fit(FRAME, Y).save(tmp_path / "model")
    model = streamhik.load(tmp_path / "model")
    assert model.feature_names_in_.tolist() == FRAME.columns.tolist()
    assert set(model.top_features(3)) < set(FRAME.columns)
    assert model.plot_curves(["gene3"]).axes[0].get_title() == "gene3"
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME.iloc[:, ::-1])


def test_repeated_names_are_refused_where_they_are_ambiguous():
    twice = FRAME.rename(columns={"gene2": "gene1"})
    model = HIKClassifier().fit(anndata.AnnData(twice), Y)
    assert model.score(anndata.AnnData(twice), Y) > 0.9
    with pytest.raises(StreamhikError, match="several features named 'gene1'"):
        model.predict(anndata.AnnData(twice.iloc[:, ::-1]))


def test_stores_with_other_orders_train_as_one(tmp_path):
    paths = [save(FRAME, tmp_path / "a.zarr"), save(FRAME.iloc[:, ::-1], tmp_path / "b.zarr")]
    expected = HIKClassifier().fit([paths[0]] * 2).decision_function(X)
    np.testing.assert_array_equal(HIKClassifier().fit(paths).decision_function(X), expected)


def test_store_version_2_still_opens():
    store = streamhik.open_store(Path(__file__).parent.parent / "fixtures/store-v2.zarr")
    store.verify()
    assert store.feature_names == ["size", "colour=blue", "colour=red"]
    assert store[:].toarray().tolist() == [[1.5, 0, 1], [-2, 1, 0], [0, 0, 1]]
    assert store.labels.tolist() == ["spam", None, "ham"]
