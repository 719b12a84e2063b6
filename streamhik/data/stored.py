"""What every store offers, whether we or another tool wrote it."""

from abc import abstractmethod
from itertools import pairwise
from typing import Protocol

import numpy as np

from streamhik.data.blocks import Schema, map_blocks
from streamhik.data.indexed import Rows, ids_are_valid, offsets_are_valid
from streamhik.data.labels import Labels, plain_labels
from streamhik.files.folders import Folder
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads


class StoredArray(Protocol):
    """An array on disk, which reads only the slice that is asked for."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def __getitem__(self, span: slice) -> np.ndarray: ...


class Store(Rows):
    """A sparse matrix and its labels on disk. `store[a:b]` reads rows as a CSR matrix.

    `open_store`, `convert` and `write_store` return one. Pickling it sends its path, not its rows.

    Attributes
    ----------
    shape : tuple of (int, int)
        The number of rows and of features.
    nnz : int
        The number of stored entries.
    labels : ndarray, list of lists or None
        Every row's labels, read when asked for.
    multilabel : bool
        Whether a row may have any number of labels.
    name : str
        The path or URL as it was given.
    """

    _labels: StoredArray | None = None
    _label_indptr: StoredArray | None = None  # multi-label only
    _names: np.ndarray | None = None  # if the labels are codes, what they stand for

    def __init__(self, folder: Folder) -> None:
        self._folder, self.name, self.paths = folder, folder.name, [folder.url]

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<store {self.name!r}: {rows:,} x {columns:,}, {self.nnz:,} non-zeros>"

    @property
    @abstractmethod
    def nnz(self) -> int:
        """The number of stored entries. A dense AnnData store is read once to count them."""

    @property
    def multilabel(self) -> bool:
        """Whether a row may have any number of labels."""
        return self._label_indptr is not None

    @property
    def schema(self) -> Schema:
        """The width and the kind of label, known without reading a row."""
        if self._labels is None:
            return Schema(self.shape[1], None)
        numeric = self._names is None and self._labels.dtype.kind in "biuf"
        return Schema(self.shape[1], "numbers" if numeric else "strings", self.multilabel)

    @property
    def labels(self) -> np.ndarray | list[list[float | str]] | None:
        """All labels, read now: an array, a list of one list a row if multi-label, or None."""
        labels, indptr = self._read_labels(0, self.shape[0])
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
            raise self._folder.damaged(
                f"rows {start} to {stop} have {what} offsets that are out of range"
            )
        return offsets

    def _read_labels(self, start: int, stop: int) -> Labels:
        if self._labels is None:
            return None, None
        indptr = None
        if self._label_indptr is not None:
            total = self._labels.shape[0]
            indptr = self._read_offsets(self._label_indptr, total, start, stop, "label")
            start, stop, indptr = int(indptr[0]), int(indptr[-1]), indptr - indptr[0]
        labels = self._labels[start:stop]
        if self._names is not None and ids_are_valid(labels, len(self._names)):
            return self._names[labels], indptr
        if self._names is not None:
            raise StreamhikError(f"{self.name}: a label is missing, or its code is out of range")
        try:
            return plain_labels(labels), indptr
        except StreamhikError as error:
            raise StreamhikError(f"{self.name}: {error}") from None
