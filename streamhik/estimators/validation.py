"""Cross-validation over C, with one encoded copy of the rows for all folds."""

import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES
from streamhik.estimators.hik import HIKClassifier
from streamhik.estimators.inputs import checked_weights
from streamhik.runtime.errors import StreamhikError
from streamhik.svm import folds as validation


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
) -> validation.Validation:
    """Score each of `Cs` on stratified folds. The other arguments are `HIKClassifier`'s.

    The result has `Cs`, `scores` (a row for each C, a column for each fold), `metric`, `best_C`
    and `converged`.
    """
    if "C" in parameters or isinstance(Cs, Real):
        raise StreamhikError("cross_validate takes a list of values of C, as in Cs=[0.1, 1]")
    classifier = HIKClassifier(**parameters)
    source, _ = classifier._labelled_source(X, y, multilabel, label)
    found = validation.cross_validate(
        source,
        classifier._options(),
        None if Cs is None else list(Cs),
        folds,
        sample_weight=checked_weights(sample_weight),
        reserved=SCIKIT_LEARN_BYTES,
    )
    short = [f"{C:g}" for C, done in zip(found.Cs, found.converged, strict=True) if not done]
    if short:
        warnings.warn(
            f"C = {', '.join(short)} stopped short of a gap of {classifier.tol:g};"
            " raise max_passes or tol",
            ConvergenceWarning,
            stacklevel=2,
        )
    return found
