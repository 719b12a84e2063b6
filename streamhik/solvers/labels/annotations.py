"""What each row has beside its cells: labels, a weight, a key and a fold. They spill to disk."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from streamhik.data.blocks import slices
from streamhik.files.scratch import Array, ScratchArray
from streamhik.runtime.compiler import compiled, mix, random_below, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import Labels
from streamhik.solvers.labels.parts import Groups, Periods, trains_on

Weights = np.ndarray | ScratchArray | Iterator[np.ndarray] | None  # one a row, at once or in pieces


class Annotations:
    """The rows' labels, weights, keys and folds, in the order of the input."""

    def __init__(
        self,
        classes: np.ndarray,
        rows: int,
        limit: float,
        scratch: str | None,
        regression: bool = False,
    ) -> None:
        self.regression = regression
        self.classes, self.rows, self.place = classes, rows, (limit, scratch)
        self.codes: Array = np.empty(0, np.int32)
        self.indptr: Array | None = None
        self.weights: Array | None = None
        self.keys: Array | None = None  # as blocks have them
        self.folds: Array | None = None  # the one that scores each row
        self.forward = False  # whether a fold trains only on the rows of higher ones

    def label(self, batches: Iterable[Sequence[np.ndarray]], count: int, multilabel: bool) -> None:
        """Take `count` labels, in batches that have their own classes."""
        self.codes = self._zeros(count, float if self.regression else np.int32)
        self.indptr = self._zeros(self.rows + 1, np.int64) if multilabel else None
        at, row = 0, 1
        for classes, codes, *indptr in batches:
            is_own = self.regression or classes is self.classes
            renumbered = codes if is_own else np.searchsorted(self.classes, classes)[codes]
            self.codes[at : at + len(codes)] = renumbered
            if self.indptr is not None:
                self.indptr[row : row + len(indptr[0]) - 1] = indptr[0][1:] + at
                row += len(indptr[0]) - 1
            at += len(codes)

    def append(self, codes: np.ndarray, ends: np.ndarray, weights: np.ndarray) -> None:
        """Add rows with any number of labels, to annotations that began with none."""
        if not self.rows:
            self.codes, self.indptr = self._zeros(0, np.int32), self._zeros(1, np.int64)
            self.weights = self._zeros(0, np.float32)
        kept = self.indptr, self.codes, self.weights
        for array, more in zip(kept, (len(self.codes) + ends, codes, weights), strict=True):
            assert isinstance(array, ScratchArray)
            array.append(more)
        self.rows += len(ends)

    def weigh(self, start: int, weights: np.ndarray) -> None:
        """Multiply the weights of these rows, which are 1 at first."""
        if self.weights is None:
            self.weights = self._zeros(self.rows, np.float32)
            for rows in slices(self.rows):
                self.weights[rows] = np.ones(rows.stop - rows.start, np.float32)
        if len(weights):
            rows = slice(start, start + len(weights))
            self.weights[rows] = self.weights[rows] * weights

    def key(self, start: int, keys: np.ndarray) -> None:
        if self.keys is None:
            self.keys = self._zeros(self.rows, float)
        self.keys[start : start + len(keys)] = keys

    def weights_of(self, rows: slice, fold: int | None = None) -> np.ndarray:
        """Give the rows' weights, which are 0 for those that `fold` does not train on."""
        count = rows.stop - rows.start
        weights = np.ones(count, np.float32) if self.weights is None else self.weights[rows]
        if fold is None or self.folds is None:
            return weights
        return weights * trains_on(self.folds[rows], fold, self.forward)

    def labels(self, rows: slice) -> Labels:
        if self.indptr is None:
            return Labels(self.classes, self.codes[rows])
        indptr = self.indptr[rows.start : rows.stop + 1]
        return Labels(
            self.classes, self.codes[int(indptr[0]) : int(indptr[-1])], indptr - indptr[0]
        )

    def pick(self, rows: slice, chosen: np.ndarray) -> list[np.ndarray]:
        """Give the marked rows' codes, offsets if there are any, weights and folds."""
        labels = self.labels(rows).where(chosen)
        rest = [np.empty(0) if a is None else a[rows][chosen] for a in (self.weights, self.folds)]
        return [labels.codes, *([] if labels.indptr is None else [labels.indptr]), *rest]

    def gather(
        self, picked: Iterable[Sequence[np.ndarray]], count: int, like: "Annotations"
    ) -> None:
        """Take what `pick` gave, with `count` labels in all."""
        self.weights = None if like.weights is None else self._zeros(self.rows, np.float32)
        self.folds = None if like.folds is None else self._zeros(self.rows, np.uint16)
        self.forward = like.forward

        def batches() -> Iterator[list[np.ndarray]]:
            start = 0
            for *labels, weights, folds in picked:
                for kept, values in ((self.weights, weights), (self.folds, folds)):
                    if kept is not None:
                        kept[start : start + len(values)] = values
                start += max(len(weights), len(folds))
                yield [self.classes, *labels]

        self.label(batches(), count, like.indptr is not None)

    def mass(self, fold: int | None = None) -> np.ndarray:
        """Sum the weights of the rows that a fold trains on: for each class, and then for all.

        In regression, the classes give way to two weighted moments about the least target.
        """
        mass = np.zeros(3 if self.regression else len(self.classes) + 1)
        for rows in slices(self.rows):
            labels = self.labels(rows)
            weights = self.weights_of(rows, fold)
            mass[-1] += weights.sum(dtype=np.float64)
            if self.regression:
                above = labels.codes - self.classes[0]
                mass[:2] += (weights * above).sum(), (weights * above**2).sum()
                continue
            if labels.indptr is not None:
                weights = np.repeat(weights, np.diff(labels.indptr))
            np.add.at(mass, labels.codes, weights.astype(float))
        return mass

    def deal_folds(self, folds: int, seed: int, before: np.ndarray) -> np.ndarray:
        """Stratify by class, or by the last label. `before` counts each stratum's earlier rows.

        Returns how many rows of each stratum these are.
        """
        self.folds, sizes = self._zeros(self.rows, np.uint16), before.copy()
        for rows in slices(self.rows):
            labels = self.labels(rows)
            dealt = np.empty(labels.rows, np.uint16)
            strata = np.zeros(labels.rows, np.int32) if self.regression else labels.codes
            if labels.indptr is not None:
                last = np.append(strata, np.int32(0))[labels.indptr[1:] - 1]
                strata = np.where(np.diff(labels.indptr) > 0, last, np.int32(len(self.classes)))
            _deal(strata, folds, seed, sizes, dealt)
            self.folds[rows] = dealt
        return sizes - before

    def cut_folds(self, parts: Periods | Groups) -> None:
        assert self.keys is not None
        self.folds = self._zeros(self.rows, np.uint16)
        self.forward = isinstance(parts, Periods)
        for rows in slices(self.rows):
            self.folds[rows] = parts(self.keys[rows]).astype(np.uint16)

    def _zeros(self, count: int, dtype: DTypeLike) -> Array:
        return ScratchArray(dtype, (count,), *self.place)


def of_labelled(
    weights: Array, gaps: Iterable[tuple[int, np.ndarray | None]]
) -> Iterator[np.ndarray]:
    """`gaps` has each block's number of rows, and which of them have no label."""
    start = 0
    for rows, missing in gaps:
        piece, start = weights[start : start + rows], start + rows
        yield piece if missing is None else piece[~missing]


def checked_weights(weights: Weights, limit: float, scratch: str | None) -> ScratchArray | None:
    if weights is None or isinstance(weights, ScratchArray):
        return weights
    if isinstance(weights, np.ndarray):
        weights = map(weights.__getitem__, slices(len(weights)))
    kept, positive = ScratchArray(np.float32, (0,), limit, scratch), False
    for piece in weights:
        with np.errstate(over="ignore"):
            piece = piece.astype(np.float32)
        if not (np.isfinite(piece) & (piece >= 0)).all():
            raise StreamhikError("sample weights must be finite and not negative")
        kept.append(piece)
        positive |= bool(piece.any())
    if len(kept) and not positive:
        raise StreamhikError("every sample weight is zero")
    return kept


def require_weight_a_row(weights: ScratchArray, rows: int) -> None:
    if len(weights) != rows:
        raise StreamhikError(
            f"expected one sample weight for each of the {rows} rows, not {len(weights)}"
        )


@compiled
def _deal(
    strata: np.ndarray, folds: int, seed: int, sizes: np.ndarray, fold_of: np.ndarray
) -> None:
    """Each `folds` rows in a row of one stratum go to different folds, from a random first one."""
    for i in range(len(strata)):
        turn, place = divmod(sizes[strata[i]], folds)
        first = random_below(folds, mix(mix(seed) + u64(strata[i])) + u64(turn))
        fold_of[i] = (np.int64(first) + place) % folds
        sizes[strata[i]] += 1
