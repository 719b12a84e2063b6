"""Several views of the same rows: their names, their kernels and their labels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, TypeVar

import numpy as np

from streamhik.data.labels import LabelArrays, as_labels, read_labels
from streamhik.data.names.columns import Columns
from streamhik.data.names.selection import NoSuchLabel
from streamhik.data.numpy_files import NpzFile, is_npz
from streamhik.data.views import PathOptions, View, as_view, npz_view
from streamhik.runtime.errors import StreamhikError

T = TypeVar("T")

# In place of a reader's advice, whose flags a calibration lacks.
_ONE_LABEL = (
    "expected one label a row. TagTransfer takes several, and `streamhik convert` has flags that"
    " say how to read a label"
)


def named_views(views: Any) -> list[tuple[str, Any]]:
    """Name each of the views, which come as a list, as a dict, or as a single one."""
    if isinstance(views, Mapping):
        named = [(str(name), data) for name, data in views.items()]
    elif getattr(views, "ndim", 0) == 3 or (
        isinstance(views, list | tuple) and all(map(is_table, views))
    ):
        named = [(f"view {number}", data) for number, data in enumerate(views)]
    else:
        named = [("X", views)]
    if not named:
        raise StreamhikError("expected at least one view")
    return named


def unpacked(views: Any, options: PathOptions) -> Any:
    """Open a single .npz file of several matrices as a dict of views. Pass others through."""
    only = views[0] if isinstance(views, list | tuple) and len(views) == 1 else views
    if not is_npz(only) or options.dialect:  # which is refused when the view is opened
        return views
    file = NpzFile(only, options.label, options.scratch)
    if len(file.matrices) == 1:
        return views
    return {key: npz_view(file, key, key, options.scratch) for key in file.matrices}


def as_views(views: Any, options: PathOptions, likes: Sequence[Columns | None] = ()) -> list[View]:
    """Open the views, matching their columns to training's `likes`. Only one needs labels."""
    views = unpacked(views, options)
    opened: dict[object, View] = {}  # a view given twice is converted and sent once
    result, refusals = [], []
    for (name, data), like in zip(named_views(views), chain(likes, repeat(None)), strict=False):
        key = data if isinstance(data, str | os.PathLike) else id(data)
        if key not in opened:
            try:
                opened[key] = as_view(data, name, options._replace(like=like))
            except NoSuchLabel as refusal:
                refusals.append(refusal)
                opened[key] = as_view(data, name, options._replace(like=like, label=None))
            except StreamhikError as error:
                fault, _, advice = str(error).rpartition("; ")
                if options.multilabel or not (fault and "multilabel" in advice):
                    raise
                raise StreamhikError(f"{fault}; {_ONE_LABEL}") from None
        result.append(
            replace(opened[key], name=name) if isinstance(views, Mapping) else opened[key]
        )
    if len(refusals) == sum(bool(view.is_store or view.scratch) for view in opened.values()) > 0:
        raise refusals[0]
    for view in result:
        if view.shape[0] != result[0].shape[0]:
            raise StreamhikError(
                f"{view.name} has {view.shape[0]:,} rows; expected {result[0].shape[0]:,} "
                f"as in {result[0].name}, since views describe the same rows"
            )
    return result


def listed(specs: Any) -> list[Any]:
    return list(specs) if np.iterable(specs) and not isinstance(specs, str) else [specs]


def paired(specs: Any, views: list[T]) -> tuple[list[Any], list[T]]:
    """Return as many kernels as views, repeating a single one of either."""
    if not (specs := listed(specs)):
        raise StreamhikError("expected at least one kernel")
    if len(specs) == 1:
        return specs * len(views), views
    if len(views) not in (1, len(specs)):
        raise StreamhikError(f"got {len(views)} views; expected {len(specs)}, one for each kernel")
    return specs, views * (len(specs) // len(views))


def labels_of(views: list[View], y: object = None, multilabel: bool = False) -> LabelArrays:
    """Return the labels `y`, or else those that the views hold, which must agree."""
    rows = views[0].shape[0]
    if isinstance(y, str | os.PathLike):
        y = read_labels(os.fspath(y))
    if y is not None:
        return as_labels(y, rows, multilabel)
    found: Any = (None, None)
    for view in {id(view.data): view for view in views}.values():
        stored = view.data.labels if view.is_store else view.labels
        if stored is None:
            continue
        if getattr(stored, "dtype", None) == np.dtype(object):
            raise StreamhikError(f"{view.name} lacks some labels; expected one for each row")
        labels: Any = as_labels(
            stored, rows, view.data.schema.multilabel if view.is_store else multilabel
        )
        if found[0] is None:
            found, first = labels, view
        elif labels[0] is not None and not all(map(np.array_equal, found, labels)):
            raise StreamhikError(
                f"{view.name} and {first.name} have different labels; "
                "expected views of the same rows in the same order"
            )
    return found


def single_labels(views: list[View], y: object = None) -> np.ndarray | None:
    labels, indptr = labels_of(views, y)
    if indptr is not None:
        holder = "the views have" if y is None else "y has"
        raise StreamhikError(f"{holder} several labels a row; expected one, or use TagTransfer")
    return labels


def is_table(data: object) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and np.ndim(data[0]) > 0
    return isinstance(data, str | os.PathLike) or len(getattr(data, "shape", ())) >= 2
