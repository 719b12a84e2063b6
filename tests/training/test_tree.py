"""Trees of labels, against a brute-force Gram matrix and SciPy's optimiser."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.datasets import dump_svmlight_file

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.data.blocks import Block
from streamhik.models.model_file import read_model
from streamhik.training.tree import clustering, growing, nodes
from tests.commands import invoke

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def tagged(rows, labels, seed=0, words=None):
    """Counts up to 3. A row has one or two labels of a topic of four, and words of each."""
    rng, words = np.random.default_rng(seed), words or 8 * labels
    own = 4 * rng.integers(labels // 4, size=(rows, 1)) + rng.integers(4, size=(rows, 2))
    of_topic = own[:, :1] // 4 * 32 + 24 + rng.integers(8, size=(rows, 3))
    of_labels = (own // 4 * 32 + own % 4 * 6).repeat(3, 1) + rng.integers(6, size=(rows, 6))
    ids = np.hstack([of_topic, of_labels, rng.integers(words, size=(rows, 3))])

    def counted(ids, width):
        places = np.arange(rows).repeat(ids.shape[1]), ids.ravel().astype(np.int32)
        return sp.csr_matrix((np.ones(ids.size), places), (rows, width))

    return counted(ids, words).minimum(3), counted(own, labels).minimum(1)


def precision(model, X, Y):
    return Y[np.arange(Y.shape[0]), model.predict(X, top=1)[:, 0]].mean()


def as_cells(model, X):
    return model.pipeline(Block(X.indptr.astype(np.int64), X.indices, X.data.astype(np.float32)))


@pytest.fixture
def small_nodes(monkeypatch):
    """Leaves of four labels, and four children a node."""
    monkeypatch.setattr(clustering, "_LEAF_LABELS", 4)
    monkeypatch.setattr(clustering, "_HALVINGS", 2)


def solve_in(space, monkeypatch):
    monkeypatch.setattr(nodes, "_gram_pays", lambda extent, _: space == "gram" and extent.rows)
    if space == "streamed":
        monkeypatch.setattr(growing, "node_bytes", lambda *_: np.inf)
        monkeypatch.setattr(growing, "subtree_bytes", lambda *_: np.inf)


def optimum(K, y, costs, loss):
    """The least objective and its scores, over the coefficients of a factor of K."""
    values, vectors = np.linalg.eigh(K)
    F = vectors * np.sqrt(values.clip(0))

    def objective(w):
        margins = y * (F @ w)
        if loss == "logistic":
            terms, slopes = np.logaddexp(0, -margins), 1 / (1 + np.exp(margins))
        else:
            terms, slopes = (1 - margins).clip(0) ** 2, 2 * (1 - margins).clip(0)
        return w @ w / 2 + costs @ terms, w - F.T @ (costs * y * slopes)

    found = minimize(objective, np.zeros(len(y)), jac=True, method="L-BFGS-B", tol=1e-13)
    return found.fun, F @ found.x


@pytest.mark.parametrize(
    ("space", "loss"),
    [(space, "squared_hinge") for space in ("levels", "gram", "streamed")]
    + [(space, "logistic") for space in ("gram", "streamed")],
)
def test_each_node_brackets_the_optimum_on_its_own_rows(space, loss, small_nodes, monkeypatch):
    X, Y = tagged(90, 32)
    weights = np.random.default_rng(1).choice([0, 0.5, 1, 2], 90)
    solve_in(space, monkeypatch)
    solved = []
    for module, name in (nodes, "solve_node"), (growing, "solve_node"), (growing, "solve_streamed"):
        real = getattr(module, name)

        def noting(*given, solve=real):
            (grown,) = solve(*given)
            solved.append((given[1], grown))
            return [grown]

        monkeypatch.setattr(module, name, noting)
    options = {"bias": 1, "tol": 1e-5, "prune": 0, "threshold": 0.5, "match_features": "no"}
    model = HIKClassifier(0.3, tree="yes", loss=loss, **options).fit(X, Y, weights)._model
    tree, dense = model.tree, X.toarray()
    assert sorted(node for node, _ in solved) == list(range(tree.nodes)) and tree.nodes == 11
    K = np.minimum(dense[:, None], dense).sum(axis=2) + 1
    below = np.zeros((90, len(tree.parents)), bool)
    for labels, problems in tree.paths(np.arange(tree.labels)):
        for label, problem in zip(model.classes[labels], problems, strict=True):
            below[:, problem] |= Y[:, label].toarray().ravel() > 0
    scores = model.tables.scores(as_cells(model, X), model.all_intercepts)
    for node, grown in solved:
        rows, least = below[:, tree.children(node)].any(axis=1) & (weights > 0), 0
        for problem in tree.children(node) if rows.any() else ():
            y = np.where(below[rows, problem], 1, -1)
            objective, expected = optimum(K[rows][:, rows], y, 0.3 * weights[rows], loss)
            np.testing.assert_allclose(scores[rows, problem], expected, atol=0.02)
            least += objective
        assert grown.certificate.dual <= least * (1 + 1e-6)
        assert least * (1 - 1e-6) <= grown.certificate.primal <= least * (1 + 2e-5)


def test_labels_of_one_topic_mostly_share_a_leaf(small_nodes):
    model = HIKClassifier(tree="yes", threshold=0).fit(*tagged(900, 32))._model
    leaves = model.tree.parents[:32].reshape(8, 4)
    assert (leaves[:, 1:] == leaves[:, :1]).mean() > 0.4  # by chance, 0.1


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_a_beam_as_wide_as_the_tree_gives_the_scores_of_every_label(loss, small_nodes):
    X, Y = tagged(400, 64)
    model = HIKClassifier(tree="yes", loss=loss, threshold=0.4).fit(X, Y)._model
    cells, tree, logistic = as_cells(model, X[:50]), model.tree, loss == "logistic"
    own = model.tables.scores(cells, model.all_intercepts)
    path = np.stack([own[:, problems] for _, problems in tree.paths(np.arange(64))])
    if logistic:
        chances = (1 / (1 + np.exp(-path))).prod(axis=0)
        expected = np.log(chances / (1 - chances))
    else:
        shortfall = np.cbrt(((1 - path).clip(0) ** 3).sum(axis=0))
        expected = np.where(shortfall > 0, 1 - shortfall, path.min(axis=0))
    np.testing.assert_allclose(tree.combined(own, logistic), expected, atol=1e-9)
    for count in 5, 64:
        scores, labels = model.tables.search(cells, model.all_intercepts, logistic, count, 99)
        np.testing.assert_allclose(scores, -np.sort(-expected)[:, :count], atol=1e-9)
        np.testing.assert_allclose(scores, np.take_along_axis(expected, labels, 1), atol=1e-9)


@pytest.fixture(scope="module")
def many():
    X, Y = tagged(5000, 280)
    return X[:4000], Y[:4000], X[4000:], Y[4000:]


@pytest.fixture(scope="module")
def fitted(many):
    return HIKClassifier().fit(*many[:2])


def test_many_labels_get_a_tree_that_is_small_and_as_good_as_a_flat_model(many, fitted, tmp_path):
    X, Y, X_test, Y_test = many
    flat = HIKClassifier(tree="no", threshold=0).fit(X, Y)
    assert precision(fitted, X_test, Y_test) > precision(flat, X_test, Y_test) - 0.01
    fitted.save(tmp_path / "tree"), flat.save(tmp_path / "flat")
    assert (tmp_path / "tree").stat().st_size < (tmp_path / "flat").stat().st_size / 5
    loaded = streamhik.load(tmp_path / "tree")
    assert (loaded.tree, loaded.prune) == ("yes", 0.1)
    np.testing.assert_array_equal(*(each.decision_function(X_test) for each in (loaded, fitted)))


def test_the_threshold_of_a_few_paths_is_near_the_best(many, fitted):
    *_, X, Y = many
    scores, truth = fitted.decision_function(X), Y.toarray() > 0

    def f1(threshold):
        return 2 * (scores[truth] > threshold).sum() / ((scores > threshold).sum() + truth.sum())

    assert fitted.threshold_ != 0
    assert f1(fitted.threshold_) > max(map(f1, np.linspace(-1, 1, 41))) - 0.015


def test_a_promised_precision_holds(many):
    X, Y, X_test, Y_test = many
    said = HIKClassifier(1.0, threshold="precision=0.97").fit(X, Y).predict(X_test)
    assert said.multiply(Y_test).sum() / said.sum() == pytest.approx(0.97, abs=0.02)


def test_threads_do_not_change_the_model(many, fitted):
    other = HIKClassifier(n_jobs=3).fit(*many[:2])
    np.testing.assert_array_equal(*(each.decision_function(many[2]) for each in (other, fitted)))


def test_classes_that_the_sample_lacks_still_make_a_tree(monkeypatch):
    from streamhik.training.placement import shards

    monkeypatch.setattr(shards, "SAMPLE_NNZ", 4000)
    X, Y = tagged(4000, 300)
    y = np.char.add("c", np.asarray(Y.argmax(axis=1)).ravel().astype(str))
    model = HIKClassifier(class_weight="balanced").fit(X, y)
    assert not model._model.tree.is_flat and model.score(X, y) > 0.9


@pytest.mark.parametrize(("new", "space"), [(8, "gram"), (40, "levels"), (8, "streamed")])
def test_an_update_learns_new_labels_and_keeps_the_old(new, space, tmp_path, monkeypatch):
    X, Y = tagged(2400, 64 + new)
    old = np.flatnonzero(Y[:1200, new:].getnnz(axis=1))  # the new labels sort first
    lists = [row.indices.tolist() for row in Y]
    first = HIKClassifier(tree="yes").fit(X[old], [lists[n] for n in old], multilabel=True)
    solve_in(space, monkeypatch)
    later = [n for n in range(1200, 2000) if lists[n][0] < new + 16]
    dump_svmlight_file(X[later], Y[later], str(tmp_path / "later.svm"), multilabel=True)
    first.save(tmp_path / "model")
    invoke("train", tmp_path / "later.svm", tmp_path / "model", "--from", tmp_path / "model")
    updated = streamhik.load(tmp_path / "model")
    assert len(updated.classes_) == 64 + new
    is_new = Y[2000:, :new].getnnz(axis=1) > 0
    for rows in is_new, ~is_new:
        assert precision(updated, X[2000:][rows], Y[2000:][rows]) > 0.85


def test_a_stopped_fit_goes_on_from_its_finished_subtrees(many, tmp_path, monkeypatch):
    dump_svmlight_file(*many[:2], str(tmp_path / "rows.svm"), multilabel=True)
    words = (
        "train",
        tmp_path / "rows.svm",
        "--multilabel",
        "-c",
        1,
        "--threshold",
        0,
        "--threads",
        1,
    )
    solve, tops = growing.solve_subtree, []

    def noting(problems, room, task):
        tops.append(task[0])
        if len(tops) == 3:
            raise InterruptedError
        return solve(problems, room, task)

    invoke(*words[:2], tmp_path / "whole", *words[2:])
    monkeypatch.setattr(growing, "solve_subtree", noting)
    with pytest.raises(InterruptedError):
        invoke(*words[:2], tmp_path / "model", *words[2:])
    monkeypatch.setattr(growing, "cluster", None)
    invoke(*words[:2], tmp_path / "model", *words[2:], "--resume")
    assert len(tops) == 5 and not set(tops[:2]) & set(tops[2:])
    scores = (
        streamhik.load(tmp_path / name).decision_function(many[2]) for name in ("whole", "model")
    )
    np.testing.assert_array_equal(*scores)


def test_cross_validation_scores_as_fits_to_the_folds_do(many):
    X, Y, X_test, Y_test = many
    both, split = (sp.vstack([X, X_test]), sp.vstack([Y, Y_test])), (range(4000), range(4000, 5000))
    found = streamhik.cross_validate(*both, Cs=[0.01, 0.1], folds=[split], threshold=-0.2)
    for C, (score,) in zip(found.Cs, found.scores, strict=True):
        said = HIKClassifier(C, threshold=-0.2).fit(X, Y).predict(X_test)
        f1 = 2 * said.multiply(Y_test).sum() / (said.sum() + Y_test.sum())
        assert score == pytest.approx(f1, abs=0.015)
    noise = Y[np.random.default_rng(0).permutation(4000)]
    chance = streamhik.cross_validate(X, noise, Cs=[1], folds=2, metric="roc_auc")
    assert chance.scores.mean() == pytest.approx(0.5, abs=0.02)


def test_pruning_shrinks_a_flat_model(many, tmp_path):
    X, Y, X_test, Y_test = many
    sizes, precisions = [], []
    for prune in 0, 0.1:
        model = HIKClassifier(tree="no", prune=prune, threshold=0).fit(X[:1500], Y[:1500])
        model.save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
        precisions.append(precision(model, X_test, Y_test))
    assert sizes[1] < sizes[0] / 4 and precisions[1] > precisions[0] - 0.02


@pytest.mark.parametrize(
    ("options", "classes", "message"),
    [
        ({"solver": "crammer_singer"}, 8, "needs a flat model"),
        ({"crosses": "auto"}, 8, "needs a flat model"),
        ({"warm_start": True}, 8, "needs a flat model"),
        ({}, 3, "needs 4 classes"),
    ],
)
def test_what_a_tree_cannot_do_is_refused(options, classes, message):
    with pytest.raises(StreamhikError, match=message):
        HIKClassifier(tree="yes", **options).fit(tagged(80, 8)[0], np.arange(80) % classes)


def test_a_tree_that_does_not_fit_is_searched_from_scratch_disk(many, fitted, tmp_path):
    fitted.save(tmp_path / "model")
    model = read_model(tmp_path / "model", room=0)
    model.tables.to_scratch()
    (tmp_path / "model").unlink()
    found = model.tables.search(as_cells(model, many[2]), model.all_intercepts, False, 5)[1]
    assert not model.tables.is_held
    np.testing.assert_array_equal(model.classes[found], fitted.predict(many[2], top=5))
