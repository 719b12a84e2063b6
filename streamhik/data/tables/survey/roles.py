"""Which columns of a table the user's flags name: the label, the features and the others."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

from streamhik.data.names.columns import Columns, Kind, listed
from streamhik.data.names.selection import (
    ROLES,
    ColumnList,
    NoSuchLabel,
    Selection,
    as_list,
    position,
    split_names,
)
from streamhik.data.tables.cells import Table
from streamhik.data.tables.frame import FrameTable
from streamhik.data.tables.parquet.table import ArrowTable
from streamhik.data.tables.partitions import as_written
from streamhik.runtime.errors import StreamhikError, warn

IN_MEMORY = FrameTable | ArrowTable


def label_columns(table: Table, selection: Selection) -> list[str]:
    """Returns the user's or, if the table has them, the model's or the one named "label"."""
    if selection.asked.label is not None:
        if not (names := [*dict.fromkeys(resolved(table, selection.asked.label, "label"))]):
            raise StreamhikError("--label names no column")
        return names
    if not (like := selection.like):
        return ["label"] if "label" in table.headers and not isinstance(table, IN_MEMORY) else []
    if like.label is None or like.label in table.headers:
        return as_list(like.label)
    # A model keeps its columns of 0 and 1 among the ignored ones, where updates may add more.
    names = [name for name in like.ignored if f",{name}," in f",{like.label},"]
    classes = as_list(selection.classes)
    more = [name for name in like.ignored if name in classes and name not in names]
    return names + more if len(names) > 1 and {*names, *more} <= {*table.headers} else []


def roles_in(tables: Sequence[Table], selection: Selection) -> dict[str, str]:
    """Returns the column of each role that has one. Only the time may be a feature too."""
    like = selection.like
    labels = label_columns(tables[0], selection)
    roles: dict[str, str] = {}
    for role in ROLES:
        if (given := getattr(selection.asked, role)) is None:
            continue
        name = _one_column(tables[0], given, role)
        if name in labels:
            raise StreamhikError(f"--{role}: {name!r} is the label")
        if name in roles.values():
            raise StreamhikError(f"--{role}: {name!r} is the column of --weight too")
        if like and name in like.names and role != "time":
            raise StreamhikError(f"--{role}: {name!r} is a feature of the model")
        if bare := [table.name for table in tables if name not in table.headers]:
            raise StreamhikError(f"--{role}: {bare[0]} has no column {name!r}")
        roles[role] = name
    labelled = bool(labels) or selection.growing
    remembered = like.weight if like and selection.needs_weights(labelled) else None
    if remembered and all(remembered in table.headers for table in tables):
        roles.setdefault("weight", remembered)
    return roles


def ignored_in(table: Table, selection: Selection) -> set[str]:
    """Returns the columns of --ignore, and those of 0 and 1 that are labels.

    --ignore may name a model's column that the table lacks.
    """
    known = selection.excused
    given = selection.ignored - known if known else selection.asked.ignore
    labels = label_columns(table, selection)
    return {*known, *resolved(table, given, "ignore"), *(labels if len(labels) > 1 else ())}


def kept_in(tables: Sequence[Table], selection: Selection) -> list[str]:
    """Returns the columns of --keep, which every table must have."""
    names = [*dict.fromkeys(resolved(tables[0], selection.asked.keep, "keep"))]
    for table in tables:
        if lacking := [name for name in names if name not in table.headers]:
            raise StreamhikError(f"--keep: {table.name} has no column {listed(lacking)}")
    return names


def features_in(tables: Sequence[Table], left_out: Collection[str | None]) -> list[str]:
    """Returns the names of the other columns, which all tables must share."""
    first = tables[0]
    names = [name for name in first.headers if name and name not in left_out]
    if not first.headers[0] and "" not in left_out:
        warn(f"{first.name}: column 1 has no name, so it is left out")
    if not names:
        raise StreamhikError(f"{first.name} has no column of features: {listed(first.headers)}")
    for table in tables:
        if odd := sorted(set(table.headers).difference(left_out, {""}) ^ set(names)):
            raise StreamhikError(f"only one of {first.name} and {table.name} has {listed(odd)}")
    return names


def told_kinds(
    table: Table, names: list[str], like: Columns, selection: Selection
) -> dict[str, Kind]:
    """Returns the kinds that the model `like` has, or that --categorical and --text give."""
    numeric = resolved(table, selection.asked.numeric, "numeric")
    categorical = resolved(table, selection.asked.categorical, "categorical")
    text = resolved(table, selection.asked.text, "text")
    flags = {"numeric": numeric, "categorical": categorical, "text": text}
    for one, other in combinations(flags, 2):
        if both := sorted({*flags[one]} & {*flags[other]}):
            raise StreamhikError(f"{listed(both)} is named in both --{one} and --{other}")
    if odd := [name for name in text if name not in names]:
        raise StreamhikError(f"--text: {listed(odd)} is the label, or is ignored")
    if odd := [name for name in text if like.kinds.get(name, "text") not in ("text", "empty")]:
        raise StreamhikError(f"--text: the model does not have {listed(odd)} as text")
    if odd := [name for name in numeric if name in like.values]:
        raise StreamhikError(f"--numeric: the model has {listed(odd)} as categories")
    told = {name: kind for name, kind in like.kinds.items() if kind != "empty"}
    told |= dict.fromkeys(categorical, "categories")
    told |= dict.fromkeys(text, "text")
    return {name: told[name] for name in names if name in told}


def resolved(table: Table, given: ColumnList, flag: str) -> list[str]:
    """Returns the names of the columns that a flag gives by name or by number."""
    headers, names = table.headers, []
    numbered = as_written(table).headers
    for each in split_names(given, headers):
        among = numbered if re.fullmatch(r"-?\d+", each) and each not in headers else headers
        if (at := position(among, each)) is None:
            has = f"no header, so give a number from 1 to {len(numbered)}, or --header"
            raise (NoSuchLabel if flag == "label" else StreamhikError)(
                f"--{flag}: {table.name} has no column {each!r}; it has"
                f" {has if table.headerless else listed(headers, 20)}"
            )
        names.append(among[at])
    return names


def _one_column(table: Table, given: ColumnList, flag: str) -> str:
    names = resolved(table, given, flag)
    if len(names) != 1:
        raise StreamhikError(f"--{flag} names one column, not {listed(names) or 'none'}")
    return names[0]
