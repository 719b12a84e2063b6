"""Labelled CSR matrices in files. Peers' processes import this, so it needs only SciPy."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

Labelled = tuple[sp.csr_matrix, np.ndarray]


def save_rows(path: Path, X: sp.csr_matrix, y: np.ndarray) -> None:
    """Write a file that `scipy.sparse.load_npz` opens, with the labels as `y`."""
    ids = X.indices.astype(np.int32, copy=False)
    np.savez(path, format="csr", shape=X.shape, data=X.data, indices=ids, indptr=X.indptr, y=y)


def load_rows(path: Path) -> Labelled:
    return sp.load_npz(path), np.load(path)["y"]
