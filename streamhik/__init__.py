"""Histogram-intersection-kernel SVMs for sparse data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so `streamhik --help` loads neither numba nor scikit-learn.
_EXPORTS = {
    "StreamhikError": "runtime.errors",
    "convert": "data.convert",
    "export": "data.export",
    "open_store": "data.store.reader",
    "write_store": "data.convert",
    "HIKClassifier": "estimators.hik",
    "HIKRegressor": "estimators.regressor",
    "cross_validate": "estimators.validation",
    "load": "estimators.loading",
    "gram": "calibration.gram.lazy",
    "summarize": "calibration.counting",
    "HistogramMatcher": "estimators.matcher",
    "MultiKernelClassifier": "estimators.multikernel",
    "TagTransfer": "estimators.tag_transfer",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
