"""What every store offers, whether we or another tool wrote it."""

from abc import abstractmethod
from itertools import pairwise
from typing import Protocol

import numpy as np

from streamhik.data.blocks import Schema, map_blocks
from streamhik.data.indexed import IndexedSource, offsets_are_valid
from streamhik.data.labels import label_cost, named, without_nan
from streamhik.data.names.columns import Columns
from streamhik.runtime.errors import StreamhikError, located
from streamhik.runtime.executor import choose_threads

StoredLabels = tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]  # as in a block


class StoredArray(Protocol):
    """An array on disk, which reads only the slice that is asked for."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def __getitem__(self, span: slice) -> np.ndarray: ...


class Store(IndexedSource):
    """A sparse matrix and its labels on disk. `store[a:b]` reads rows as a CSR matrix.

    `open_store`, `convert` and `write_store` return one. Pickling it sends its path, not its rows.

    Attributes
    ----------
    shape : tuple of (int, int)
        The number of rows and of features.
    nnz : int
        The number of stored entries.
    labels : ndarray, list of lists or None
        Every row's labels, read when asked for. A missing one is None.
    feature_names : list of str or None
        What each feature is called, if the data had names.
    multilabel : bool
        Whether a row may have any number of labels.
    name : str
        The path or URL as it was given.
    """

    _labels: StoredArray | None = None
    _label_indptr: StoredArray | None = None  # multi-label only
    _names: np.ndarray | None = None  # if the labels are codes, what they stand for
    _columns: Columns | None = None
    _reader_bytes = 0

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<store {self.name!r}: {rows:,} x {columns:,}, {self.nnz:,} non-zeros>"

    @property
    @abstractmethod
    def nnz(self) -> int:
        """The number of stored entries. A dense AnnData store is read once to count them."""

    @property
    def _row_cost(self) -> int:  # type: ignore[override]
        return 1 if self._names is None else label_cost(self._names.itemsize // 4)

    @property
    def multilabel(self) -> bool:
        """Whether a row may have any number of labels."""
        return self._label_indptr is not None

    @property
    def schema(self) -> Schema:
        """The width and the kind of label, known without reading a row."""
        labels = self._labels if self._names is None else self._names
        rest = self.multilabel, self._columns, self._reader_bytes
        width = self._columns.width if self._columns else self.shape[1]
        if labels is None:
            return Schema(width, None, *rest)
        return Schema(width, "numbers" if labels.dtype.kind in "biuf" else "strings", *rest)

    @property
    def feature_names(self) -> list[str] | None:
        """What each feature is called, if the data had names and none is hashed."""
        return list(self._columns.features) if self._columns and not self._columns.hashed else None

    @property
    def labels(self) -> np.ndarray | list[list[float | str]] | None:
        """All labels, read now: an array, a list of one list a row if multi-label, or None."""
        labels, indptr, missing = self._read_labels(0, self.shape[0])
        if labels is not None and missing is not None:
            return np.where(missing, np.array(None), labels)
        if labels is None or indptr is None:
            return labels
        flat = labels.tolist()
        return [flat[start:stop] for start, stop in pairwise(indptr.tolist())]

    def describe(self) -> dict[str, object]:
        """Tell what is known without reading the rows.

        Returns
        -------
        dict
            `kind` ("store"), `rows`, `features`, `nnz`, `labels` ("numbers", "strings" or None)
            and `multilabel`.
        """
        return {
            "kind": "store",
            "rows": self.shape[0],
            "features": self.shape[1],
            "nnz": self.nnz,
            "labels": self.schema.labels,
            "multilabel": self.multilabel,
        }

    def verify(self, *, n_jobs: int | None = None) -> None:
        """Read everything, and check every checksum, id, offset and value.

        Parameters
        ----------
        n_jobs : int, optional
            Threads to use; -1 is every core. By default, `OMP_NUM_THREADS` or every core.

        Raises
        ------
        StreamhikError
            At the first fault, which it names.
        """
        for _ in map_blocks(lambda block: None, self, choose_threads(n_jobs), "verifying"):
            pass

    def _read_offsets(
        self, array: StoredArray, total: int, start: int, stop: int, what: str
    ) -> np.ndarray:
        offsets = array[start : stop + 1].astype(np.int64, copy=False)
        if (
            len(offsets) != stop - start + 1
            or not offsets_are_valid(offsets, total)
            or (start == 0 and offsets[0] != 0)
            or (stop == self.shape[0] and offsets[-1] != total)
        ):
            raise self._damaged(f"rows {start} to {stop} have {what} offsets that are out of range")
        return offsets

    def _read_labels(self, start: int, stop: int) -> StoredLabels:
        if self._labels is None:
            return None, None, None
        indptr = None
        if self._label_indptr is not None:
            total = self._labels.shape[0]
            indptr = self._read_offsets(self._label_indptr, total, start, stop, "label")
            start, stop, indptr = int(indptr[0]), int(indptr[-1]), indptr - indptr[0]
        codes = self._labels[start:stop]
        if self._names is None:
            try:
                labels, missing = without_nan(codes)
            except StreamhikError as error:
                raise located(error, self.name) from None
        elif codes.min(initial=0) >= -1 and codes.max(initial=-1) < len(self._names):
            labels, missing = named(codes, self._names)
        else:
            raise self._damaged("a label's code is out of range")
        if missing is not None and indptr is not None:
            raise self._damaged("a list of labels has a gap")
        return labels, indptr, missing

    def _damaged(self, fault: str) -> StreamhikError:
        return StreamhikError(f"{self.name} is a damaged store: {fault}")
