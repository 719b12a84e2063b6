"""Small real sets in memory: rows, labels, and masks of the rows that each split holds out."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file, load_svmlight_files

from tools.corpora.cache import PUBLIC_DATA
from tools.corpora.real import corpus

_MLBENCH = Path(os.environ.get("R_LIBS_SITE", "/usr/lib/R/site-library"), "mlbench/data")
_FEW_ROWS = 2000  # up to which every fifth is held out in turn


class Splits(NamedTuple):
    X: np.ndarray | sp.csr_matrix
    y: np.ndarray
    held: np.ndarray
    regression: bool = False


def mlbench(name: str, target: str) -> tuple[np.ndarray, np.ndarray]:
    """The complete rows of one of R's sets."""
    import rdata

    frame = rdata.read_rda(_MLBENCH / f"{name}.rda", default_encoding="ascii")[name].dropna()
    y = frame.pop(target)
    return frame.astype(float).to_numpy(), (y.cat.codes if y.dtype == "category" else y).to_numpy()


def _fifths(X: np.ndarray, y: np.ndarray, regression: bool = False) -> Splits:
    folds = np.random.default_rng(0).permutation(len(y)) % 5
    return Splits(X, y, folds == np.arange(5 if len(y) <= _FEW_ROWS else 1)[:, None], regression)


def _given(name: str, dense: bool = True) -> Splits:
    X, y, X_test, y_test = load_svmlight_files(corpus(name), zero_based=True)
    rows = sp.csr_matrix(sp.vstack([X, X_test]))
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    held = np.arange(rows.shape[0]) >= len(y)
    return Splits(rows.toarray() if dense else rows, np.append(y, y_test), held[None])


def _uci(name: str) -> Splits:
    X, y = load_svmlight_file(PUBLIC_DATA / f"uci/{name}.svm")
    return _fifths(X.toarray(), y)


def _vehicle_with_timestamps() -> Splits:
    X, y = mlbench("Vehicle", "Class")
    return _fifths(np.c_[X, np.random.default_rng(0).uniform(1.6e9, 1.7e9, len(y))], y)


def _mfeat() -> Splits:
    views = np.load(PUBLIC_DATA / "mfeat/views.npz")
    return _fifths(np.hstack([views[name] for name in views if name != "y"]), views["y"])


def _kdd() -> Splits:
    import pandas as pd

    frame = pd.read_csv(PUBLIC_DATA / "tables/kdd99.csv.gz", header=None)
    y = frame.pop(41).factorize()[0]
    return _fifths(pd.get_dummies(frame).to_numpy(np.float32), y)


SETS: dict[str, Callable[[], Splits]] = {
    "Vehicle": lambda: _fifths(*mlbench("Vehicle", "Class")),
    "Vehicle with timestamps": _vehicle_with_timestamps,
    "Sonar": lambda: _uci("sonar"),
    "Heart": lambda: _uci("heart"),
    "Ozone (R²)": lambda: _fifths(*mlbench("Ozone", "V4"), regression=True),
    "mfeat": _mfeat,
    "Satellite": lambda: _fifths(*mlbench("Satellite", "classes")),
    "a9a": lambda: _given("a9a"),
    "KDD Cup 99": _kdd,
    "scene15": lambda: _given("scene15"),
    "news20": lambda: _given("news20", dense=False),
}
