"""What the training views were like, so that new rows are read in the same way or refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from streamhik.calibration.views.sets import as_views, named_views, unpacked
from streamhik.data.names.columns import Columns
from streamhik.data.views import PathOptions, View
from streamhik.files.archive import require
from streamhik.runtime.errors import StreamhikError

_UNLIKE = 1.25  # a ratio of widths that unseen ids are unlikely to explain


@dataclass(frozen=True)
class ViewSchema:
    """Each training view's name, width, columns and medians. The oldest files have only names."""

    names: list[str]
    widths: list[int | None]
    columns: list[Columns | None]
    medians: list[np.ndarray | None]
    picks: list[slice | np.ndarray] | None = None  # if all views are columns of one matrix

    @classmethod
    def of(cls, views: list[View]) -> "ViewSchema":
        picks = [view.picked for view in views if view.picked is not None]
        widths = [view.data.shape[1] for view in views]
        columns = [view.columns for view in views]
        medians = [view.medians for view in views]
        return cls([view.name for view in views], widths, columns, medians, picks or None)

    def open(self, views: Any, options: PathOptions) -> list[View]:
        """Open a view of new rows for each kernel, with its gaps filled as in training."""
        each = zip(self._open(views, options), self.medians, strict=True)
        return [replace(view, medians=medians) for view, medians in each]

    def _open(self, views: Any, options: PathOptions) -> list[View]:
        views = unpacked(views, options)
        distinct = list(dict.fromkeys(self.names))
        if isinstance(views, Mapping) and not self.picks:
            if set(map(str, views)) != set(distinct):
                raise StreamhikError(
                    f"the views are named {', '.join(map(str, views))}; expected "
                    f"{', '.join(distinct)} as in training, or a list in that order"
                )
            likes = [self.columns[self.names.index(str(name))] for name in views]
            by_name = {view.name: view for view in as_views(views, options, likes)}
            return [by_name[name] for name in self.names]
        count, single = len(named_views(views)), bool(self.picks) or len(distinct) == 1
        if count != (1 if self.picks else len(self.names)) and not (single and count == 1):
            expected = "one matrix" if self.picks else f"{len(self.names)}"
            raise StreamhikError(
                f"got {count} view{'s' * (count > 1)}; expected {expected}, "
                f"as in training: {', '.join(self.names)}"
            )
        opened = as_views(views, options, self.columns)
        if not self.picks:
            self._check_order(opened)
            return opened * (len(self.names) // count)
        if not opened[0].is_store and opened[0].shape[1] != self.widths[0]:
            raise StreamhikError(
                f"{opened[0].name} has {opened[0].shape[1]:,} columns; expected {self.widths[0]:,}"
            )
        return [_picked(opened[0], *each) for each in zip(self.picks, self.names, strict=True)]

    def stored(self) -> dict[str, Any]:
        picks = [
            {"start": ids.start, "stop": ids.stop} if isinstance(ids, slice) else ids.tolist()
            for ids in self.picks or ()
        ]
        columns = [each and each.stored() for each in self.columns]
        medians = [None if each is None else each.tolist() for each in self.medians]
        return {
            "widths": self.widths,
            "columns": columns,
            "medians": medians,
            "picks": picks or None,
        }

    @classmethod
    def restore(cls, names: list[str], stored: dict[str, Any]) -> "ViewSchema":
        columns = [Columns.restore(each) if each else None for each in stored["columns"]]
        picks = stored["picks"] and [
            _ids(range(ids["start"], ids["stop"]) if isinstance(ids, dict) else ids, width, None)
            for ids, width in zip(stored["picks"], stored["widths"], strict=True)
        ]
        lists = stored.get("medians", [[]] * len(names))  # before format 3, a gap was zero
        medians = [None if each is None else np.fromiter(each, float) for each in lists]
        finite = all(each is None or np.isfinite(each).all() for each in medians)
        require(finite and len(medians) == len(names), "the medians have the wrong form")
        return cls(names, stored["widths"], columns, medians, picks)

    def _check_order(self, views: list[View]) -> None:
        """Refuse two views whose names or widths show that they have changed places.

        A store's width is only its largest id, so each must be nearer to the other's.
        """

        def distance(view: int, place: int) -> float:
            return abs(np.log((views[view].shape[1] + 1) / ((self.widths[place] or 0) + 1)))

        for a, b in combinations(range(len(views)), 2):
            named = [views[b].name, views[a].name] == [self.names[a], self.names[b]]
            own, crossed = distance(a, a) + distance(b, b), distance(a, b) + distance(b, a)
            sized = crossed == 0 < own or own > 2 * (crossed + np.log(_UNLIKE))
            stores = views[a].is_store or views[b].is_store
            if (named and self.names[a] != self.names[b]) or (
                sized and stores and all(self.widths)
            ):
                raise StreamhikError(
                    f"{views[a].name} and {views[b].name} seem to have changed places, by their "
                    f"{'names' if named else 'widths'}; expected the order of training: "
                    + ", ".join(self.names)
                )


def split_columns(views: list[View], columns: Any) -> list[View]:
    """Cut one matrix into the views that `columns=` lists."""
    if len(views) > 1:
        raise StreamhikError(f"columns= divides one matrix, but {len(views)} views were given")
    if isinstance(columns, str) or not np.iterable(columns) or not len(columns := [*columns]):
        raise StreamhikError("columns must list each view's columns, as in [range(6), [6, 9]]")
    (whole,) = views
    picks = [_ids(each, whole.shape[1], whole.columns) for each in columns]
    return [_picked(whole, ids, f"view {number}") for number, ids in enumerate(picks)]


def _picked(whole: View, ids: slice | np.ndarray, name: str) -> View:
    return replace(whole, name=name, picked=ids)


def _ids(given: Any, width: int, columns: Columns | None) -> slice | np.ndarray:
    """Resolve a slice, numbers, a mask or names. A column of categories gives all its features."""
    if isinstance(given, slice):
        given = range(width)[given]
    if isinstance(given, range) and given.step == 1 and 0 <= given.start < given.stop <= width:
        return slice(given.start, given.stop)
    items: Sequence[Any] = [given] if np.isscalar(given) else list(given)
    if items and all(isinstance(item, str) for item in items):
        places: dict[str, list[int]] = {}
        for number, (name, _) in enumerate(columns.keys if columns else ()):
            places.setdefault(name, []).append(number)
        if missing := [item for item in items if item not in places]:
            raise StreamhikError(f"columns: X has no column named {missing[0]!r}")
        items = [number for item in items for number in places[item]]
    ids = np.array(items)
    ids = np.flatnonzero(ids) if ids.dtype == bool and len(ids) == width else ids
    if ids.ndim != 1 or ids.dtype.kind not in "iu" or not -width <= ids.min() <= ids.max() < width:
        raise StreamhikError(f"columns: {given!r} does not name columns from 0 to {width - 1}")
    return ids % width
