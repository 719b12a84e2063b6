import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import precision_score, recall_score

from streamhik import HistogramMatcher, StreamhikError, TagTransfer
from streamhik.calibration.gram import matrices
from tests.calibration.reference import rows, write_text


def tagged(count, seed):
    """Each view tells half of the tags, and the second is on a far larger scale."""
    X = rows(count, 8, seed=seed).astype(np.float32)
    return [X[:, :4], X[:, 4:] * 1000], (X > 0.75).astype(int)


(VIEWS, TAGS), (NEW, NEW_TAGS) = tagged(300, 0), tagged(80, 1)


def as_lists(indicator):
    return [[f"tag{k}" for k in np.flatnonzero(row)] for row in indicator]


def test_the_transfer_rule_on_a_worked_example():
    X = np.array([[0.0], [1], [2], [50], [51], [52]])
    tags = [["sea", "sky"], ["car", "boat"], ["car", "sun"], ["sea", "boat"], ["sky", "sun"]]
    tags.append(["sky", "sun"])
    # sky (3 rows) is more frequent than sea (2). With those two, sun co-occurs twice, boat once
    # and car never, though car has the most votes.
    model = TagTransfer(n_neighbors=3, n_tags=4).fit(X, tags)
    assert model.predict([[0.1]]) == [["sky", "sea", "sun", "boat"]]
    assert model.set_params(n_tags=1).predict([[0.1]]) == [["sky"]]


def test_blockwise_neighbours_are_those_of_the_whole_matched_sum(monkeypatch):
    monkeypatch.setattr(matrices, "_side", lambda rows: 37)
    train, new = ([view.round(1) for view in each] for each in (VIEWS, NEW))  # with many ties
    template, total = cdist(train[0], train[0], "cityblock"), 0
    for old, fresh, metric in zip(train, new, ["cityblock", "euclidean"], strict=True):
        matcher = HistogramMatcher().fit(cdist(old, old, metric), template)
        total = total + matcher.transform(cdist(fresh, old, metric))
    distances, found = TagTransfer(["l1", "l2"], 0).fit(train, TAGS).kneighbors(new)
    assert_array_equal(found, np.argsort(total, kind="stable")[:, :5])
    assert_allclose(distances, np.sort(total)[:, :5])


def test_scores_are_scikit_learns_and_calibration_helps():
    model = TagTransfer(metrics=["l1", "chi2"], n_tags=2).fit(VIEWS, TAGS)
    given, scores = model.predict(NEW), model.evaluate(NEW, NEW_TAGS)
    assert scores["precision"] == pytest.approx(precision_score(NEW_TAGS, given, average="macro"))
    assert scores["recall"] == pytest.approx(recall_score(NEW_TAGS, given, average="macro"))
    assert scores["recalled"] == (given * NEW_TAGS).any(axis=0).sum()
    plain = TagTransfer(["l1", "chi2"], None, n_tags=2).fit(VIEWS, TAGS)
    assert model.score(NEW, NEW_TAGS) > plain.score(NEW, NEW_TAGS) + 0.03


def test_tags_and_views_in_every_form(tmp_path):
    def fit(views, tags, metrics="l1"):
        return TagTransfer(metrics, "mean").fit(views, tags)

    expected = fit(VIEWS, TAGS).predict(NEW)
    assert_array_equal(fit(VIEWS, sp.csr_matrix(TAGS)).predict(NEW).toarray(), expected)
    assert list(map(sorted, fit(VIEWS, as_lists(TAGS)).predict(NEW))) == as_lists(expected)
    train = [cdist(view, view, "cityblock") for view in VIEWS]
    test = [cdist(*pair, "cityblock") for pair in zip(NEW, VIEWS, strict=True)]
    assert_array_equal(fit(train, TAGS, "precomputed").predict(test), expected)
    labels = [",".join(map(str, np.flatnonzero(row))) for row in TAGS]
    texts = [write_text(tmp_path / f"{k}.svm", view, labels) for k, view in enumerate(VIEWS)]
    assert as_lists(expected) == [
        [f"tag{tag:g}" for tag in sorted(row)] for row in fit(texts, None).predict(NEW)
    ]


def test_a_tag_never_seen_counts_as_missed():
    model = TagTransfer().fit([[0], [9]], [["a"], ["a"]])
    assert model.evaluate([[1]], [["a", "b"]]) == {"precision": 0.5, "recall": 0.5, "recalled": 1}


def test_errors_say_what_was_expected():
    for metric in ("hik", "cosine"):
        with pytest.raises(StreamhikError, match="not a distance; expected l1"):
            TagTransfer(metric).fit(VIEWS, TAGS)
    with pytest.raises(StreamhikError, match="got 1 view; expected 2"):
        TagTransfer(template=0).fit(VIEWS, TAGS).predict(NEW[0])
    with pytest.raises(StreamhikError, match="no tags"):
        TagTransfer().fit(VIEWS)
    with pytest.raises(StreamhikError, match="300 rows, but y has 80"):
        TagTransfer().fit(VIEWS, NEW_TAGS)
