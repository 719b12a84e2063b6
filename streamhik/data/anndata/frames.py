"""AnnData's `obs` and `var` on disk, in each of the encodings that it has had.

Up to version 0.6 a frame is one array of records, with its categories in `uns`. In 0.7 it is a
group, and a column's attribute points to its categories. Since 0.8 a categorical is a group too.
Nodes are zarr's or h5py's, which are alike enough.
"""

from typing import Any, NamedTuple

import numpy as np

from streamhik.data.anndata.bands import Banded
from streamhik.data.labels import plain_labels


class Annotation(NamedTuple):
    values: Any  # read by slices
    categories: np.ndarray | None = None  # if the values are codes
    mask: Any = None  # in a nullable column, which values are missing

    def texts(self, span: slice) -> np.ndarray:
        values = self.values[span]
        return as_text(values if self.categories is None else self.categories[values])


class _Field:
    def __init__(self, records: Banded, name: str) -> None:
        self._records, self._name = records, name
        self.dtype, self.shape = records.dtype[name], records.shape

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._records[span][self._name]


class Frame:
    def __init__(self, root: Any, key: str) -> None:
        self._root, self._node = root, root.get(key)
        self.index: str | None = None
        self.names: list[str] = []
        if is_array(self._node):
            self.index, *self.names = self._node.dtype.names
        elif self._node is not None:
            self.index = text_of(self._node.attrs.get("_index", "_index"))
            self.names = list(map(text_of, self._node.attrs.get("column-order", [])))

    def column(self, name: str) -> Annotation:
        if is_array(self._node):
            categories = self._root.get(f"uns/{name}_categories")
            return Annotation(_Field(Banded(self._node), name), _categories(categories))
        node = self._node[name]
        if is_array(node):
            pointer = node.attrs.get("categories")
            return Annotation(Banded(node), _categories(self._node[pointer] if pointer else None))
        if "codes" in node:
            return Annotation(Banded(node["codes"]), _categories(node["categories"]))
        return Annotation(Banded(node["values"]), mask=Banded(node["mask"]))


def is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def text_of(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def as_text(values: np.ndarray) -> np.ndarray:
    return np.array(list(map(text_of, values.tolist())), str)


def _categories(node: Any) -> np.ndarray | None:
    if node is None:
        return None
    values = np.atleast_1d((node if is_array(node) else node["values"])[...])
    return plain_labels(values) if values.dtype.kind in "biuf" else as_text(values)
