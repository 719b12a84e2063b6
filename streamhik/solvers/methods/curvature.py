"""The coordinates of Newton's method, and what it knows of the Hessian in them."""

import numpy as np

from streamhik.runtime.compiler import compiled, u64
from streamhik.solvers.methods import cholesky
from streamhik.solvers.spaces import LevelSpace

_DIAGONAL = 0.01  # how much of the Hessian's diagonal is used
_JITTER = 1e-8  # on the kernel's diagonal, so that one of low rank has an inverse
_EXACT = 0.01  # the share of the curvature that the jitter may hide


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


def is_whole(space: LevelSpace, head: range) -> bool:
    return len(head) == space.offset + space.curves * len(space.matrix)


class Curvature:
    """The loss's second derivative over C, summed for each cell and for each two of the head.

    Few rows change theirs from one iterate to the next, or from one C to the next. So if it knows
    what each row has added, a pass only corrects the sums.
    """

    def __init__(self, space: LevelSpace, head: range, rows: int) -> None:
        """With no `rows`, every pass makes the sums afresh."""
        self.space, self.head = space, head
        self.of_rows = np.zeros(rows, np.float32)
        self.of_cells = np.zeros(space.size)
        self.of_pairs = np.zeros(len(head) * (len(head) + 1) // 2)  # a triangle, row by row
        self._used = np.zeros(((head.stop - space.offset) // len(space.matrix), len(space.matrix)))
        self._inverses = np.zeros((*self._used.shape, len(space.matrix)))

    def start_pass(self) -> None:
        if not len(self.of_rows):
            self.of_cells[:] = self.of_pairs[:] = 0

    def penalties(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark the levels that the head's curves have used, and invert the kernel on each's."""
        factor = self.space.factors[0]
        kernel = factor @ factor.T
        kernel[np.diag_indices(len(kernel))] *= 1 + _JITTER
        weights = self.space.by_curve(self.of_cells)[: len(self._used)]
        used = np.maximum(self._used, (weights > 0) & (kernel.diagonal() > 0))
        if (changed := (used != self._used).any(axis=1)).any():
            both = used[changed, :, None] * used[changed, None, :]
            inverses = np.linalg.inv(np.where(both, kernel, np.eye(len(kernel))))
            self._used, self._inverses[changed] = used, both * inverses
        return used > 0, self._inverses


class Preconditioner:
    """The Hessian's inverse: exact for the head and the bias, and by the diagonal for the rest.

    It is factored in the table's own entries, where the penalty is the inverse of the kernel.
    Entries that no row has are left out.
    """

    def __init__(self, coordinates: Coordinates, curvature: Curvature, C: float) -> None:
        space, head = coordinates.space, curvature.head
        self._factor, width = coordinates.factor, len(space.matrix)
        weights = C * np.maximum(curvature.of_cells, 0)
        self._scale = 1 / (1 + _DIAGONAL * coordinates.of_sums(weights, power=2))
        self._used, self._inverses = curvature.penalties()
        stiffest = (space.by_curve(weights) * space.matrix.diagonal()).max(initial=0)
        self.is_exact = is_whole(space, head) and stiffest * _JITTER < _EXACT
        self._curves = slice(space.offset, space.offset + len(self._used) * self._factor.shape[1])
        flags = head.start + np.flatnonzero(weights[head.start : space.offset])
        # The bias is a flag that all rows have, and comes last.
        self._flags = np.append(flags, -1) if space.bias else flags
        self._roots = np.where(self._flags < 0, space.bias, space.flag**0.5)
        curves, levels = self._used.nonzero()
        entries = np.concatenate([flags, space.offset + curves * width + levels]) - head.start
        count = len(self._flags) + len(curves)
        hessian = self._hessian = cholesky.room_for(count)
        _fill(hessian, curvature.of_pairs, C, entries, curves, levels, self._inverses)
        alone = weights[np.append(entries + head.start, -1)][:count]
        self._places = np.append(np.arange(len(flags)), count - 1)[: len(self._flags)]
        self._levels = slice(len(flags), len(entries))
        hessian[len(entries) : count, :count] = alone
        alone[len(entries) :] = 0
        alone[self._places] += self._roots**-2
        hessian[np.diag_indices(count)] += alone
        cholesky.factor(hessian)

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        own = residual[self._curves].reshape(len(self._used), self._factor.shape[1])
        table = own @ self._factor.T
        solved = np.zeros(len(self._hessian))
        solved[self._places] = residual[self._flags] / self._roots
        solved[self._levels] = np.einsum("cab,cb->ca", self._inverses, table)[self._used]
        cholesky.solve(self._hessian, solved)
        table[self._used] -= solved[self._levels]
        scaled = self._scale * residual
        scaled[self._flags] = solved[self._places] / self._roots
        held_back = np.einsum("cab,cb->ca", self._inverses, table) @ self._factor
        scaled[self._curves] = (own - held_back).ravel()
        return scaled


@compiled
def _fill(
    hessian: np.ndarray,
    pairs: np.ndarray,
    C: float,
    entries: np.ndarray,
    curves: np.ndarray,
    levels: np.ndarray,
    inverses: np.ndarray,
) -> None:
    """Write the pairs of these entries, and the penalty of the last ones, which are curves'."""
    flags = len(entries) - len(curves)
    for a in range(len(entries)):
        row = entries[a] * (entries[a] + 1) // 2
        for b in range(u64(a + 1)):
            hessian[u64(a), b] = C * pairs[u64(row + entries[b])]
        hessian[a, a] *= 2  # for a row that has one cell twice
    for a in range(len(curves)):
        b = a
        while b >= 0 and curves[b] == curves[a]:
            hessian[flags + a, flags + b] += inverses[curves[a], levels[a], levels[b]]
            b -= 1
