import numpy as np
import pytest
from sklearn.metrics import f1_score

from streamhik.data.sources import as_source
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.classes import Labels
from tests.reference import counts, fit, scores, validated
from tests.streaming import cornered


def stratified_folds(labels, folds, seed):
    rows = Annotations(labels.classes, labels.rows, np.inf, None)
    rows.codes, rows.indptr = labels.codes, labels.indptr
    rows.deal_folds(folds, seed, np.zeros(len(labels.classes) + 1, int))
    return rows.folds[:]


def test_folds_are_stratified_and_seeded():
    y = np.repeat(np.arange(4), [103, 51, 7, 2])
    folds = stratified_folds(Labels.of(y, None), 5, seed=0)
    for label in range(4):
        assert np.ptp(np.bincount(folds[y == label], minlength=5)) <= 1
    assert (folds != stratified_folds(Labels.of(y, None), 5, seed=1)).any()
    with pytest.raises(StreamhikError, match="the largest has 103"):
        validated(as_source(np.ones((len(y), 1)), y), None, 104)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("solver", "classes"), [("dual", 2), ("dual", 3), ("primal", 2), cornered("crammer_singer", 3)]
)
def test_scores_equal_those_of_separate_fits(solver, classes):
    X, y = counts(classes=classes)
    options = {"solver": solver, "bias": 1, "tol": 1e-6, "threads": 1}
    found = validated(as_source(X, y), [0.1, 0.02], folds=3, **options)
    folds = stratified_folds(Labels.of(y, None), 3, seed=0)
    assert found.Cs == [0.02, 0.1] and all(found.converged)
    for (step, fold), score in np.ndenumerate(found.scores):
        held = folds == fold
        model = fit(X[~held], y[~held], C=found.Cs[step], **options)
        # Two fits agree only within the tolerance, so a row on the boundary may go either way.
        values = scores(model, X[held])
        nudge = 2e-3 * np.eye(classes)[y[held]]
        nudge = nudge[:, 1:] - nudge[:, :1] if classes == 2 else nudge
        least, most = (np.mean(model.rule.decide(values + s * nudge) == y[held]) for s in (-1, 1))
        assert least <= score <= most < least + 0.04
    assert found.best_C == found.Cs[found.scores.mean(axis=1).argmax()]


def test_several_labels_are_scored_by_micro_f1():
    X, _ = counts()
    tags = X[:, :3] + np.random.default_rng(0).normal(size=(240, 3)) > 1
    source = as_source(X, tags, multilabel=True)
    found = validated(source, [0.05], folds=2, bias=1, tol=1e-6, threshold=0)
    block = next(source.readers(1 << 20)).read()
    held = stratified_folds(Labels.of(block.labels, block.label_indptr), 2, seed=0) == 0
    model = fit(X[~held], tags[~held], multilabel=True, C=0.05, bias=1)
    expected = f1_score(tags[held], scores(model, X[held]) > 0, average="micro")
    assert (found.metric, found.scores[0, 0]) == ("micro_f1", pytest.approx(expected))
