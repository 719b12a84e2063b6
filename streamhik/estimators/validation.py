"""Cross-validation over C, with one encoded copy of the rows for all folds."""

import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES
from streamhik.estimators.hik import HIKClassifier
from streamhik.estimators.inputs import checked_weights
from streamhik.estimators.scoring import stopped_short
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor
from streamhik.svm.folds import CrossValidation, Validation
from streamhik.svm.training import train


def cross_validate(
    X: Any,
    y: Any = None,
    *,
    Cs: Iterable[float] | None = None,
    folds: int = 5,
    sample_weight: Any = None,
    multilabel: bool = False,
    label: str | None = None,
    **parameters: Any,
) -> Validation:
    """Score values of C on stratified folds, without a copy of the data for each.

    Parameters
    ----------
    X, y, sample_weight, multilabel, label
        As in `HIKClassifier.fit`.
    Cs : list of float, optional
        By default 1/16, 1/4, 1, 4 and 16 times the default C.
    folds : int, default 5
        How many.
    **parameters
        Those of `HIKClassifier`, such as `memory` and `n_jobs`.

    Returns
    -------
    Validation
        It has `Cs`, `scores` (a row for each C, a column for each fold), `metric`, `best_C` and
        `converged`.
    """
    if "C" in parameters or isinstance(Cs, Real):
        raise StreamhikError("cross_validate takes a list of values of C, as in Cs=[0.1, 1]")
    classifier = HIKClassifier(**parameters)
    source, _ = classifier._labelled_source(X, y, multilabel, label)
    goal = CrossValidation(None if Cs is None else list(Cs), folds)
    weights, executor = checked_weights(sample_weight), choose_executor(classifier.n_jobs)
    found = train(source, classifier._options(), executor, goal, weights, SCIKIT_LEARN_BYTES)
    if short := stopped_short(found.Cs, found.converged, classifier.tol):
        warnings.warn(f"{short}; raise max_passes or tol", ConvergenceWarning, stacklevel=2)
    return found
