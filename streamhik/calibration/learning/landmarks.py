"""Landmark features: from kernel values against m training rows to a linear problem.

A matched kernel is often indefinite, and an SVM's dual is then not concave. Keeping only the
positive part of the landmarks' spectrum gives features whose problem is convex at any size.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Computed, Stored
from streamhik.calibration.gram.recipes import against_training
from streamhik.data.views import FloatRows, View, as_view, dense
from streamhik.runtime.executor import Executor

_ROUNDING = 2.0**-23


@dataclass(frozen=True)
class Landmarks:
    """What one view needs to place new rows beside the chosen training rows."""

    chosen: np.ndarray  # their numbers among the training rows
    rows: FloatRows | None  # their features, unless the kernel is precomputed
    serials: np.ndarray | None = None  # their ids in LIBSVM's precomputed form

    @staticmethod
    def take(
        matrix: Computed | Stored, chosen: np.ndarray, executor: Executor
    ) -> tuple["Landmarks", np.ndarray]:
        """Read the chosen rows as landmarks, and compute the kernel among them."""
        if isinstance(matrix, Computed):
            rows = matrix.right.take(chosen, None, executor)
            return Landmarks(chosen, rows), matrix.kernel.block(rows, rows)
        serials = None if matrix.columns is None else matrix.columns[chosen]
        values = matrix.view.take(chosen, chosen if serials is None else serials, executor)
        return Landmarks(chosen, None, serials), matrix.kernel.finish(dense(values))

    def subset(self, at: np.ndarray) -> "Landmarks":
        rows, serials = (None if part is None else part[at] for part in (self.rows, self.serials))
        return Landmarks(self.chosen[at], rows, serials)

    def against(self, kernel: Kernel, view: View, training_rows: int) -> Computed | Stored:
        """Return the kernel between the rows of `view` and the landmarks."""
        if self.rows is not None:
            return Computed(kernel, view, as_view(self.rows, "the training rows"))
        whole = against_training(kernel, view, training_rows, None)
        if not view.is_store:
            return replace(whole, columns=self.chosen)
        return replace(whole, columns=self.chosen + 1 if self.serials is None else self.serials)


@dataclass(frozen=True)
class Projection:
    """Maps kernel values to `(K(X, L) - centre) @ basis`, whose dot products are the centred K."""

    centre: np.ndarray
    basis: np.ndarray  # (landmarks, features), in float32, since its product is most of the work
    spread: float  # the landmarks' mean squared length

    @staticmethod
    def of(among: np.ndarray, extrapolates: bool) -> "Projection":
        """Decompose the landmarks' kernel. With `extrapolates`, other rows are trained on too."""
        values, vectors = np.linalg.eigh(_centred(among))
        noise = _noise(among)
        kept = values > noise
        # Eigenvalues as small as the negative ones are chance. Dividing by them would blow up
        # every row but the landmarks themselves.
        negative = -values[values < -noise]
        floor = np.median(negative) if extrapolates and len(negative) else 0
        basis = vectors[:, kept] / np.sqrt(np.maximum(values[kept], floor))
        centre = among.mean(axis=0, dtype=float)
        return Projection(centre, basis.astype(np.float32), float(values[kept].sum()) / len(among))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        return (block - self.centre).astype(np.float32) @ self.basis


def spread(among: np.ndarray) -> float:
    """Return the rows' variance in the kernel's space: the mean diagonal less the mean entry."""
    return float(among.diagonal().mean(dtype=float) - among.mean(dtype=float))


def left_out_share(projection: Projection, others: np.ndarray, own: np.ndarray) -> float:
    """Measure the share of other rows' variance that lies outside the landmarks' span.

    `others` has their kernel values with the landmarks, and `own` those with themselves.
    """
    lengths = own - 2 * others.mean(axis=1, dtype=float) + projection.centre.mean()
    inside = np.square(projection(others), dtype=float)
    return float(np.clip(1 - inside.sum() / lengths.sum(), 0, 1)) if lengths.sum() > 0 else 0.0


def negative_share(among: np.ndarray) -> float:
    """Return the negative share of the centred spectrum, which training leaves out."""
    values = np.linalg.eigvalsh(_centred(among))
    negative = np.abs(values[values < -_noise(among)]).sum()
    return float(negative / np.abs(values).sum()) if negative else 0.0


def _centred(among: np.ndarray) -> np.ndarray:
    centred = np.add(among, among.T, dtype=float)
    centred /= 2
    centred -= centred.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    return centred


def _noise(among: np.ndarray) -> float:
    """Return the largest eigenvalue that rounding the entries to float32 is likely to cause."""
    return 2 * _ROUNDING * float(np.abs(among).max()) * len(among) ** 0.5
