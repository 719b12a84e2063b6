"""Open whatever streamhik saved."""

import os
from typing import Any

from streamhik.files.archive import kind_of


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator, or the summary, saved at a path or URL. Runs no code from the file."""
    path = os.fspath(path)
    kind = kind_of(path)
    if kind == "summary":
        from streamhik.calibration.matching.summary import Summary

        return Summary.load(path)
    if kind == "calibration":
        from streamhik.estimators.multikernel import load_calibration

        return load_calibration(path)
    from streamhik.estimators.hik import load_classifier

    return load_classifier(path)
