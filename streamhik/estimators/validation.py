"""Cross-validation over C, with one encoded copy of the rows for all folds."""

from collections.abc import Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamhik.data.names.selection import READING
from streamhik.estimators.hik import HIKClassifier
from streamhik.estimators.regressor import HIKRegressor
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.training.prior import Start
from streamhik.training.trials.validation import Validation, stopped_short, validate

_FOLDS = 5


def cross_validate(
    X: Any,
    y: Any = None,
    *,
    Cs: Iterable[float] | None = None,
    folds: Any = _FOLDS,
    groups: Any = None,
    sample_weight: Any = None,
    metric: str | None = None,
    regression: bool = False,
    **parameters: Any,
) -> Validation:
    """Score values of C on folds, without a copy of the data for each.

    Parameters
    ----------
    X, y, sample_weight
        As in `HIKClassifier.fit`.
    Cs : list of float, optional
        By default 1/16, 1/4, 1, 4 and 16 times the default C.
    folds : int, splitter or iterable, default 5
        How many; they are stratified, unless `time` or `group` names a column. Or a splitter of
        scikit-learn, or pairs of the rows to train on and to score.
    groups : array, optional
        Each row's group, for a splitter. By default the column `group`.
    metric : str, optional
        "accuracy", "balanced_accuracy", "f1_macro", "micro_f1", "roc_auc", "average_precision" or
        "log_loss"; or "r2", "rmse" or "mae". By default accuracy, micro_f1 for multi-label, or r2.
    regression : bool, default False
        Validate an `HIKRegressor`, whose parameters then apply.
    **parameters
        Those of `HIKClassifier`, such as `memory`, and the keywords of its `fit`, such as `label`,
        `weight`, `time`, `group` and `validate`.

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
    given = parameters.pop("validate", None)
    splits = hasattr(folds, "split") or isinstance(folds, Iterable)
    if isinstance(folds, str | None) or callable(folds):
        raise StreamhikError(f"--folds must be a whole number or a splitter, not {folds!r}")
    if given is not None and (splits or folds != _FOLDS):
        raise StreamhikError("--validate is the one fold, so leave --folds out")
    if splits and reading.get("time") is not None:
        raise StreamhikError("give --time with a number of --folds, not with a splitter")
    if groups is not None and reading.get("group") is not None:
        raise StreamhikError("give --groups or --group, not both")
    if not hasattr(folds, "split") and (groups is not None or (splits and "group" in reading)):
        raise StreamhikError(
            "groups need a splitter that takes them, such as GroupKFold, as --folds"
        )
    estimator = (HIKRegressor if regression else HIKClassifier)(**parameters)
    source, _ = estimator._labelled_source(X, y, reading)
    Cs = (None if Cs is None else list(Cs)) or None
    options = estimator._options()
    data = estimator._dataset(source, options, sample_weight, given, Start())
    found = validate(data, Cs, partial(_splits, folds, groups) if splits else folds, metric)
    if short := stopped_short(found):
        warn(short, ConvergenceWarning, stacklevel=2)
    return found


def _splits(folds: Any, groups: Any, y: np.ndarray, keys: np.ndarray | None) -> Any:
    """Return the splits. A splitter gets no features, since they may not fit in memory."""
    if not hasattr(folds, "split"):
        return folds
    return folds.split(np.empty((len(y), 0)), y, keys if groups is None else groups)
