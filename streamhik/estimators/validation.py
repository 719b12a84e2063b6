"""Cross-validation over C, with one encoded copy of the rows for all folds."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES
from streamhik.estimators.hik import HIKClassifier
from streamhik.estimators.inputs import READING, checked_weights
from streamhik.estimators.regressor import HIKRegressor
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import choose_executor
from streamhik.training.folds import CrossValidation, Validation, metric_for, stopped_short
from streamhik.training.trials.validation import validate


def cross_validate(
    X: Any,
    y: Any = None,
    *,
    Cs: Iterable[float] | None = None,
    folds: int = 5,
    sample_weight: Any = None,
    metric: str | None = None,
    regression: bool = False,
    **parameters: Any,
) -> Validation:
    """Score values of C on stratified folds, without a copy of the data for each.

    Parameters
    ----------
    X, y, sample_weight
        As in `HIKClassifier.fit`.
    Cs : list of float, optional
        By default 1/16, 1/4, 1, 4 and 16 times the default C.
    folds : int, default 5
        How many.
    metric : str, optional
        "accuracy", "balanced_accuracy", "f1_macro", "micro_f1", "roc_auc", "average_precision" or
        "log_loss"; or "r2", "rmse" or "mae". By default accuracy, micro_f1 for multi-label, or r2.
    regression : bool, default False
        Validate an `HIKRegressor`, whose parameters then apply.
    **parameters
        Those of `HIKClassifier`, such as `memory`, and the keywords of its `fit`, such as `label`.

    Returns
    -------
    Validation
        It has `Cs`, `scores` (a row for each C, a column for each fold), `metric`, `best_C` and
        `converged`.
    """
    if "C" in parameters or isinstance(Cs, Real):
        raise StreamhikError("cross_validate takes a list of values of C, as in Cs=[0.1, 1]")
    if parameters.get("tune"):
        raise StreamhikError("cross_validate scores values of C; give tune to an estimator")
    reading = {name: parameters.pop(name) for name in READING if name in parameters}
    estimator = (HIKRegressor if regression else HIKClassifier)(**parameters)
    source, _ = estimator._labelled_source(X, y, reading)
    goal = CrossValidation((None if Cs is None else list(Cs)) or None, folds, metric)
    options = estimator._options()
    metric_for(metric, options, source.schema.multilabel)  # refused before any row is read
    weights, executor = checked_weights(sample_weight), choose_executor(estimator.n_jobs)
    found = validate(source, options, executor, goal, weights, SCIKIT_LEARN_BYTES)
    if short := stopped_short(found, options.tol):
        warn(short, ConvergenceWarning, stacklevel=2)
    return found
