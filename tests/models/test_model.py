import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from streamhik.data.sources import as_source
from streamhik.estimators.explanation import contributions
from streamhik.files.archive import open_archive, write_archive
from streamhik.models.model_file import read_model, write_model
from streamhik.runtime.errors import StreamhikError
from tests.reference import counts, fit, scores

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(scope="module")
def model():
    X, y = counts(classes=3, signed=True)
    names = np.array(["ash", "birch", "cedar"])[y]
    return fit(X, names, kernel=np.sqrt, scale_features=True, class_weight={"ash": 2})


def test_a_saved_or_pickled_model_scores_the_same_without_its_callable(model, tmp_path):
    X, _ = counts(seed=1, signed=True)
    write_model(model, tmp_path / "model")
    for copy in (read_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(scores(copy, X), scores(model, X))
        assert (copy.options, copy.certificate) == (model.options, model.certificate)
        assert list(copy.classes) == ["ash", "birch", "cedar"]


def test_format_version_1_still_opens():
    model = read_model(FIXTURES / "model-1.model")
    expected = np.loadtxt(FIXTURES / "model-1.scores")
    np.testing.assert_allclose(scores(model, expected[:, :-3]), expected[:, -3:], atol=1e-5)
    assert list(model.classes) == ["ash", "birch", "cedar"] and model.certificate.converged


def test_contributions_and_curves_add_up_to_the_scores(model):
    X, _ = counts(rows=1, seed=2, signed=True)
    row = next(as_source(X).readers(100)).read()
    for problem, label in enumerate(model.classes):
        _, intercept, terms = contributions(model, row, label)
        total = intercept + sum(added for _, added in terms)
        assert total == pytest.approx(scores(model, X)[0, problem])
        for feature, added in terms:
            term = model.terms()[feature]
            interval = term.edges.searchsorted(X[0, feature], "right")
            assert term.scores[interval, problem] == pytest.approx(added)
            assert term.values[interval] == pytest.approx(X[0, feature])


def test_the_feature_that_decides_the_label_is_the_most_influential():
    X, _ = counts()
    model = fit(X, X[:, 9] > 1)
    assert model.terms().features[model.terms().influence(0).argmax()] == 9


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("levels/of_interval", lambda a: a + 5, "level is out of range"),
        ("levels/of_interval", lambda a: a[:-1], "wrong shape"),
        ("ids/curves", lambda a: a * 0, "repeated"),
        ("ids/curves", lambda a: a - 7, "id is"),
        ("levels/edges", lambda a: a[::-1], "do not rise"),
        ("bands/0/values", lambda a: a[1:], "wrong shape"),
        ("bands/0/values", lambda a: a * np.nan, "not finite"),
        ("bands/0/counts", lambda a: a + 1, "wrong shape"),
        ("bands/0/columns", lambda a: a + 1, "class is out of range"),
        ("bands/0/spans", lambda a: a + 1, "level is out of range"),
        ("bands/0/problems", lambda a: a + 1, "class has no table"),
        ("intercepts", lambda a: a[1:], "wrong shape"),
        ("step10/by_feature", lambda a: a * 0, "not positive"),
    ],
)
def test_contents_out_of_range_are_refused(model, tmp_path, name, change, cause):
    path = tmp_path / "model"
    write_model(model, path)
    with zipfile.ZipFile(path) as file, open_archive(path, "model", 4) as archive:
        arrays = {n[:-4]: archive.array(n[:-4]) for n in file.namelist() if n.endswith(".npy")}
    arrays[name] = change(arrays[name])
    write_archive(path, "model", 4, archive.header, arrays.items(), overwrite=True)
    with pytest.raises(StreamhikError, match=f"damaged model.*{cause}"):
        read_model(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(model, tmp_path):
    X, _ = counts(rows=20, signed=True)
    path, refused = tmp_path / "model", 0
    write_model(model, path)
    good = path.read_bytes()
    for place in np.random.default_rng(0).integers(0, 8 * len(good), 200):
        bad = bytearray(good)
        bad[place // 8] ^= 1 << place % 8
        path.write_bytes(bad)
        try:
            np.testing.assert_array_equal(scores(read_model(path), X), scores(model, X))
        except StreamhikError:
            refused += 1
    assert refused > 100
