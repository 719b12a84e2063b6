"""Open whatever streamhik saved."""

import os
from typing import TYPE_CHECKING

from streamhik.files.archive import kind_of

if TYPE_CHECKING:
    from streamhik.calibration.matching.summary import Summary
    from streamhik.estimators.hik import HIKClassifier
    from streamhik.estimators.multikernel import MultiKernelClassifier
    from streamhik.estimators.regressor import HIKRegressor


def load(
    path: str | os.PathLike[str],
) -> "HIKClassifier | HIKRegressor | MultiKernelClassifier | Summary":
    """Open a file that streamhik saved. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        A local path or a URL.

    Returns
    -------
    HIKClassifier, HIKRegressor, MultiKernelClassifier or Summary
        The fitted estimator, or the summary, by the kind of file.
    """
    path = os.fspath(path)
    kind = kind_of(path)
    if kind == "summary":
        from streamhik.calibration.matching.summary import Summary

        return Summary.load(path)
    if kind == "calibration":
        from streamhik.estimators.multikernel import load_calibration

        return load_calibration(path)
    from streamhik.estimators.hik import HIKClassifier
    from streamhik.estimators.regressor import HIKRegressor
    from streamhik.models.model_file import read_model

    model = read_model(path)
    estimator = HIKRegressor() if model.options.regression else HIKClassifier()
    estimator._adopt_options(model.options)._adopt(model)
    return estimator
