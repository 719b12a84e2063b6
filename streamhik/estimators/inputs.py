"""scikit-learn's conventions for X and y, in front of the sources that training reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from streamhik.data.blocks import Source
from streamhik.data.labels import plain_labels
from streamhik.data.matrix import as_matrix, is_dask, is_frame
from streamhik.data.names.selection import DIALECT
from streamhik.data.sources import is_stored, validation_source
from streamhik.data.tables.frame import TextTable, are_texts
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError


def checked_reading(reading: dict[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """Refuse any keyword that does not say how X is read."""
    for name in reading:
        if name not in known:
            raise TypeError(f"unexpected keyword {name!r}; expected one of {', '.join(known)}")
    return reading


def checked_for_scoring(reading: dict[str, Any]) -> dict[str, Any]:
    """Refuse keywords that would change the columns' kinds, which the model has fixed."""
    return checked_reading(reading, ("label", "ignore", "layer", "date_format", *DIALECT))


def checked_validation(training: Source, given: Any, scratch: str | None) -> Source | None:
    """Open validation data, which brings its own labels or is a pair of X and y."""
    if given is None:
        return None
    X, y = given, None
    if isinstance(given, tuple | list) and len(given) == 2 and not is_stored(given):
        X, y = given
        X = TextTable(X, training.schema.columns) if are_texts(X) else X
    return validation_source(training, X, y, scratch)


def checked_matrix(estimator: Any, X: Any) -> Any:
    """Return X as CSR, a NumPy array or a Dask array, without a copy if it is one already.

    Its values are checked block by block, as they are read.
    """
    if is_dask(X):
        return as_matrix(X)
    return check_array(
        X, accept_sparse="csr", ensure_all_finite=False, input_name="X", estimator=estimator
    )


def checked_labels(y: Any, multilabel: bool) -> Any:
    """Return y as an array of one label a row, a 0/1 indicator, or a list of lists of labels."""
    if _has_lists(y):
        return list(y)
    y = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
    if y.ndim == 1 or (y.shape[1] == 1 and not multilabel):
        y = column_or_1d(y, warn=True)
        check_classification_targets(plain_labels(y))
    return y


def indicator_width(y: Any) -> int | None:
    """Return the number of columns of checked labels, if they are an indicator."""
    return y.shape[1] if getattr(y, "ndim", 1) == 2 else None


def checked_weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.ndim != 1:
        raise StreamhikError(f"sample_weight must be 1-D, not of shape {weights.shape}")
    return weights


def with_labels(truth: np.ndarray) -> np.ndarray:
    """Tell which rows have a label, and so count towards a score. The others are NaN."""
    if np.isnan(truth).all():
        raise StreamhikError("no row has a label to compare with")
    return ~np.isnan(truth)


def require_width(estimator: Any, model: Model, X: Any) -> None:
    """Refuse a matrix of another width, in which every feature may be in the wrong column."""
    found, expected = X.shape[1], model.n_columns
    if found == expected:
        return
    # Files differ in their largest id. But a column that has become the first shows a shift.
    if model.any_width and (0 in model.terms().features or not abs(X[:, :1]).sum()):
        return
    message = (
        f"X has {found} features, but {type(estimator).__name__} is expecting {expected} features"
        " as input."
    )
    if model.columns and model.columns.origin != "frame":
        message += " To match them by name, give a store, AnnData or a data frame."
    elif model.any_width or abs(found - expected) == 1:
        message += (
            " In streamhik a column is the id as written in the file, so a file whose ids start at"
            " 1 leaves column 0 empty, while load_svmlight_file drops that column unless it is"
            " given zero_based=True."
        )
    raise StreamhikError(message)


def _has_lists(y: Any) -> bool:
    """Whether y is lists of labels. Lists that scikit-learn accepts keep their meaning."""
    of_objects = not is_frame(y) and getattr(y, "dtype", None) == np.dtype(object)
    if not isinstance(y, list | tuple) and not of_objects:
        return False
    if not len(y) or not all(isinstance(row, list | tuple | set | np.ndarray) for row in y):
        return False
    if any(isinstance(row, set) for row in y) or len({len(row) for row in y}) > 1:
        return True
    return not all(len(row) == 1 or set(row) <= {0, 1} for row in y)  # a column, or an indicator
