"""The coordinates of Newton's method, and what it knows of the Hessian in them."""

import numpy as np

from streamhik.solvers.spaces import LevelSpace

_DIAGONAL = 0.01  # how much of the Hessian's diagonal is used


class Coordinates:
    """w in an orthonormal basis of the kernel's feature space: flags, curves, then the bias."""

    def __init__(self, space: LevelSpace) -> None:
        self.space = space
        self.factor, self._inverse = space.factors

    def of_table(self, table: np.ndarray) -> np.ndarray:
        space = self.space
        flags = table[: space.offset] / space.flag**0.5
        curves = space.by_curve(table) @ self._inverse
        return np.r_[flags, curves.ravel(), table[-1] / space.bias if space.bias else 0.0]

    def of_sums(self, sums: np.ndarray, power: int = 1) -> np.ndarray:
        space = self.space
        flags = sums[: space.offset] * space.flag ** (power / 2)
        curves = space.by_curve(sums) @ self.factor**power
        return np.r_[flags, curves.ravel(), sums[-1] * space.bias**power]

    def to_table(self, w: np.ndarray) -> np.ndarray:
        space = self.space
        table = np.zeros(space.size, np.float32)
        table[: space.offset] = w[: space.offset] * space.flag**0.5
        curves = w[space.offset : -1].reshape(space.curves, self.factor.shape[1])
        space.by_curve(table)[:] = curves @ self.factor.T
        table[-1] = w[-1] * space.bias
        return table


def head_of(space: LevelSpace, entries: int) -> range:
    """Choose up to so many entries of the busiest flags and curves, which lie side by side."""
    width = len(space.matrix)
    flags = min(space.offset, max(entries // 2, entries - space.curves * width))
    curves = min(space.curves, (entries - flags) // width)
    return range(space.offset - flags, space.offset + curves * width)


class Preconditioner:
    """The Hessian's inverse: exact for the head and the bias, and by the diagonal for the rest."""

    def __init__(
        self, coordinates: Coordinates, head: range, weights: np.ndarray, pairs: np.ndarray
    ) -> None:
        """Factor the Hessian. `pairs` has each two cells' weight once, and is overwritten."""
        from scipy import linalg, sparse

        space, factor = coordinates.space, coordinates.factor
        self._scale = 1 / (1 + _DIAGONAL * coordinates.of_sums(weights, power=2))
        flags = space.offset - head.start
        curves = (head.stop - space.offset) // len(factor)
        self._own = np.r_[head.start : space.offset + curves * factor.shape[1], -1]
        blocks = [np.eye(1) * space.flag**0.5] * flags + [factor] * curves + [[[space.bias]]]
        of_cells = sparse.block_diag(blocks, "csc").T
        pairs += pairs.T
        alone = np.append(weights[head.start : head.stop], weights[-1])
        pairs[np.diag_indices(len(pairs))] += alone
        pairs[-1] = pairs[:, -1] = alone
        hessian = of_cells @ (of_cells @ pairs).T
        # Rounding must not outweigh the penalty's own curvature of 1.
        np.fill_diagonal(hessian, 1 + (1 + 1e-12) * hessian.diagonal())
        self._factor = linalg.cho_factor(hessian.T, overwrite_a=True, check_finite=False)

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        from scipy import linalg

        scaled = self._scale * residual
        scaled[self._own] = linalg.cho_solve(self._factor, residual[self._own], check_finite=False)
        return scaled
