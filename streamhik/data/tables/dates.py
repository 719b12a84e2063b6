"""Dates in their usual spellings, as days since 1970, and the parts of those."""

import re
from collections.abc import Sequence

import numpy as np

from streamhik.data.names.columns import DATE_PARTS, DateColumn
from streamhik.data.tables.arrow.buffers import DAY_SECONDS
from streamhik.data.tables.cells import (
    MONTH,
    NO_NUMBER,
    WEEKDAY,
    BadCell,
    Column,
    Strings,
    numbers_of,
)
from streamhik.data.words.strings import strings
from streamhik.runtime.errors import StreamhikError

# Formats are written as for strptime. ISO dates and those with a month's name are always read too,
# and so are other separators and years, with day and month in the order of the first format.
Formats = tuple[str, ...]

EITHER: Formats = ()  # reads only what is the same in both orders
DAY_FIRST: Formats = ("%d/%m/%Y",)
MONTH_FIRST: Formats = ("%m/%d/%Y",)

_DETECTED = (EITHER, DAY_FIRST, MONTH_FIRST)
# A zone's abbreviation after a time of day. BST is the zone of both Britain and Bangladesh.
_ABBREVIATION = re.compile(
    rf":\d\d(\.\d+)?( ?[ap]m)? *(?!([ap]m|z|utc|gmt|{MONTH})\b|{WEEKDAY})"
    r"(?P<zone>[a-z]+)(?![a-z/])",
    re.IGNORECASE,
)


def days_of(cells: Column, formats: Formats, column: str) -> np.ndarray:
    """Convert dates to days since 1970. A missing cell gives NaN, and any other is refused."""
    if not isinstance(cells, Strings):
        return numbers_of(cells, column)
    days, unread = _parsed(cells, formats)
    if not unread.any():
        return days
    text = cells.array[row := int(unread.argmax())].as_py().strip()
    if zone := _zone_in(text, formats):
        raise BadCell(
            row,
            f"{text[:40]!r} in column {column!r} has the zone {zone!r}, and such a name may"
            " mean several; write an offset such as +01:00, or a zone such as Europe/London",
        )
    like = f"such as {formats[0]!r}" if formats else "that we know"
    raise BadCell(
        row,
        f"{text[:40]!r} in column {column!r} is no date of a form"
        f" {like}; mend it, give --date-format, list it in --missing, or name the column in"
        " --categorical or --ignore",
    )


def parsed(texts: Sequence[str], formats: Formats) -> np.ndarray:
    """The days since 1970, or NaN for a text that is no date."""
    return _parsed(Strings(strings(texts)), formats)[0]


def _parsed(cells: Strings, formats: Formats) -> tuple[np.ndarray, np.ndarray]:
    from streamhik.data.tables.arrow.date_parser import parse

    return parse(cells.array, formats, (*cells.missing, *NO_NUMBER))


def parts_of(days: np.ndarray) -> dict[str, np.ndarray]:
    """Return each date's month, weekday and hour, in UTC. January and Monday are 1."""
    known = np.isfinite(days)
    milliseconds = np.round(np.where(known, days, 0) * (1000 * DAY_SECONDS)).astype(np.int64)
    hours = milliseconds // 3_600_000
    parts = {
        "month": hours.astype("M8[h]").astype("M8[M]").astype(np.int64) % 12 + 1,
        "weekday": (hours // 24 + 3) % 7 + 1,
        "hour": hours % 24,
    }
    return {name: np.where(known, part, np.nan) for name, part in parts.items()}


class DateTally:
    """Finds the formats that fit a whole column, and which parts of its dates vary."""

    def __init__(self, column: str, given: str | None, known: Formats) -> None:
        self._column = column
        self._told = [each for each in ((given,) if given else (), known) if each]
        readings = self._told + ([] if known else list(_DETECTED))
        self._seen = {each: {part: set[int]() for part in DATE_PARTS} for each in readings}

    def add(self, cells: Column) -> None:
        failures = []
        agreed = None
        for formats in sorted(self._seen, key=bool):  # where EITHER fits, both orders give the same
            try:
                reuse = agreed is not None and formats in _DETECTED
                days = agreed if reuse else days_of(cells, formats, self._column)
            except BadCell as failure:
                failures.append(failure)
                del self._seen[formats]
                continue
            assert days is not None
            agreed = days if formats == EITHER else agreed
            for name, part in parts_of(days[np.isfinite(days)]).items():
                self._seen[formats][name].update(map(int, np.unique(part)))
        if not self._seen:
            raise max(failures, key=lambda failure: failure.row)

    def dates(self, source: str) -> DateColumn:
        formats = next(iter(self._seen))
        if formats == DAY_FIRST and formats not in self._told and MONTH_FIRST in self._seen:
            raise StreamhikError(
                f"{source}: the dates in column {self._column!r} do not tell days from months; give"
                " --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'"
            )
        seen = self._seen[formats].items()
        return DateColumn(
            formats, {name: min(each, default=0) for name, each in seen if len(each) < 2}
        )


def _zone_in(text: str, formats: Formats) -> str | None:
    """Find the abbreviation of a zone other than UTC, unless the user's format has that word."""
    found = _ABBREVIATION.search(text)
    return found["zone"] if found and found["zone"] not in "".join(formats) else None
