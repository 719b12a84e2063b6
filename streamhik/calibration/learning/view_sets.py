"""Several views of the same rows: their names, their kernels and their labels."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamhik.data.labels import Labels, as_labels
from streamhik.data.views import PathOptions, View, as_view
from streamhik.runtime.errors import StreamhikError


def as_views(views: Any, options: PathOptions) -> list[View]:
    """Several views of the same rows, as a list or a dict, or a single one."""
    if isinstance(views, Mapping):
        named = [(str(name), data) for name, data in views.items()]
    elif getattr(views, "ndim", 0) == 3 or (
        isinstance(views, list | tuple) and all(map(_is_table, views))
    ):
        named = [(f"view {number}", data) for number, data in enumerate(views)]
    else:
        named = [("X", views)]
    if not named:
        raise StreamhikError("expected at least one view")
    opened: dict[object, View] = {}  # a view given twice is converted and sent once
    result = []
    for name, data in named:
        key = data if isinstance(data, str | os.PathLike) else id(data)
        if key not in opened:
            opened[key] = as_view(data, name, options)
        result.append(
            replace(opened[key], name=name) if isinstance(views, Mapping) else opened[key]
        )
    for view in result:
        if view.shape[0] != result[0].shape[0]:
            raise StreamhikError(
                f"{view.name} has {view.shape[0]:,} rows; expected {result[0].shape[0]:,} "
                f"as in {result[0].name}, since views describe the same rows"
            )
    return result


def paired(specs: Any, views: list[View]) -> tuple[list[Any], list[View]]:
    """As many kernels as views. A single one of either serves all of the other."""
    specs = list(specs) if np.iterable(specs) and not isinstance(specs, str) else [specs]
    if not specs:
        raise StreamhikError("expected at least one kernel")
    if len(specs) == 1:
        return specs * len(views), views
    if len(views) not in (1, len(specs)):
        raise StreamhikError(f"got {len(views)} views; expected {len(specs)}, one for each kernel")
    return specs, views * (len(specs) // len(views))


def as_in_training(views: object, names: list[str], options: PathOptions) -> list[View]:
    """A view of new rows for each kernel, given the `names` of the kernels' training views."""
    distinct = list(dict.fromkeys(names))
    if isinstance(views, Mapping) and set(map(str, views)) != set(distinct):
        raise StreamhikError(
            f"the views are named {', '.join(map(str, views))}; expected {', '.join(distinct)} "
            "as in training, or a list in that order"
        )
    opened = as_views(views, options)
    if isinstance(views, Mapping):
        by_name = {view.name: view for view in opened}
        return [by_name[name] for name in names]
    if len(opened) == len(distinct) == 1:
        return opened * len(names)
    if len(opened) != len(names):
        raise StreamhikError(
            f"got {len(opened)} view{'s' * (len(opened) > 1)}; expected {len(names)}, "
            f"as in training: {', '.join(names)}"
        )
    return opened


def labels_of(views: list[View], y: object = None, multilabel: bool = False) -> Labels:
    """The labels `y`, or else those that the stores among the views hold, which must agree."""
    rows = views[0].shape[0]
    if y is not None:
        return as_labels(y, rows, multilabel)
    found: Any = (None, None)
    for view in dict.fromkeys(view for view in views if view.is_store):
        labels: Any = as_labels(view.data.labels, rows, view.data.schema.multilabel)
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


def _is_table(data: object) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and np.ndim(data[0]) > 0
    return isinstance(data, str | os.PathLike) or len(getattr(data, "shape", ())) >= 2
