"""Dates in their usual spellings, as days since 1970, and the parts of those."""

import re
from collections.abc import Sequence

import numpy as np

from streamhik.data.names.columns import DATE_PARTS, Dates
from streamhik.data.tables.cells import (
    DAY_SECONDS,
    MONTH,
    NO_NUMBER,
    WEEKDAY,
    BadCell,
    Column,
    Strings,
)
from streamhik.data.tables.database import Unreadable, batches_of, connected, literal
from streamhik.runtime.errors import StreamhikError

# As for strptime. Whatever they are, ISO dates and those with a month's name are read too, and
# so are other separators and years, with day and month in the same order.
Formats = tuple[str, ...]

EITHER: Formats = ()  # reads only what is the same in both orders
DAY_FIRST: Formats = ("%d/%m/%Y",)
MONTH_FIRST: Formats = ("%m/%d/%Y",)

_DETECTED = (EITHER, DAY_FIRST, MONTH_FIRST)
_SECONDS = [" %H:%M:%S" + end for end in ("", ".%f", "%z", " %z", ".%f%z")]
_TIMES = ["", " %H:%M", *_SECONDS, " %I:%M %p", " %I:%M:%S %p"]
_NAMED = ["%d %b", "%b %d", "%d %B", "%B %d"]
_TIDYING = {  # which keeps the list of formats short
    rf"(?i)^{WEEKDAY}|(Z| UTC| GMT)$": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r"(?i)(\d)([ap]m)$": r"\1 \2",
    r"(?i)\bsept\b": "Sep",
    r"^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[T, ]*": r"\1 \2 \3 ",
}
# What follows a time of day. BST is the zone of both Britain and Bangladesh.
_ABBREVIATION = re.compile(
    rf":\d\d(\.\d+)?( ?[ap]m)? *(?!([ap]m|z|utc|gmt|{MONTH})\b|{WEEKDAY})"
    r"(?P<zone>[a-z]+)(?![a-z/])",
    re.IGNORECASE,
)
_OFFSET = r" ?(Z|[-+]\d\d(:?\d\d)?)$"
_LONGEST = 100
_EARLIEST = "TIMESTAMPTZ '0999-12-31'"


def days_of(cells: Column, formats: Formats, column: str) -> np.ndarray:
    """NaN is an empty cell."""
    if not isinstance(cells, Strings):
        return cells
    texts = [None if text in NO_NUMBER else text for text in cells.cleaned()]
    days = parsed([text or "" for text in texts], formats)
    unread = (np.isnan(days) & np.array([text is not None for text in texts]))[cells.codes]
    if unread.any():
        row = int(unread.argmax())
        if zone := _zone_in(text := str(texts[cells.codes[row]]), formats):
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
    return days[cells.codes]


def parsed(texts: Sequence[str], formats: Formats) -> np.ndarray:
    """The days since 1970, or NaN."""
    spaced = (" ".join(text[:_LONGEST].split()) for text in texts)
    lines = "\n".join("" if _zone_in(text, formats) else text for text in spaced).replace("\0", "?")
    tidy = "cell"
    for pattern, replacement in _TIDYING.items():
        tidy = f"regexp_replace({tidy}, {literal(pattern)}, {literal(replacement)}, 'g')"
    days = f"coalesce(epoch({_moment(f'trim({tidy})', formats)}) / {DAY_SECONDS}, 'NaN'::DOUBLE)"
    query = f"SELECT {days} FROM (SELECT unnest(string_split({literal(lines)}, chr(10))) AS cell)"
    try:
        with connected("dates") as connection:
            return np.concatenate([each for (each,) in batches_of(connection, query, len(texts))])
    except Unreadable as error:
        raise StreamhikError(f"--date-format: {error.cause}") from None


def parts_of(days: np.ndarray) -> dict[str, np.ndarray]:
    """In UTC. January and Monday are 1."""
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

    def dates(self, source: str) -> Dates:
        formats = next(iter(self._seen))
        if formats == DAY_FIRST and formats not in self._told and MONTH_FIRST in self._seen:
            raise StreamhikError(
                f"{source}: the dates in column {self._column!r} do not tell days from months; give"
                " --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'"
            )
        seen = self._seen[formats].items()
        return Dates(formats, {name: min(each, default=0) for name, each in seen if len(each) < 2})


def _zone_in(text: str, formats: Formats) -> str | None:
    """The abbreviation of a zone other than UTC, unless the user's format spells that word out."""
    found = _ABBREVIATION.search(text)
    return found["zone"] if found and found["zone"] not in "".join(formats) else None


def _moment(tidy: str, formats: Formats) -> str:
    """As SQL, of the text `cell`."""

    def of(starts: list[str]) -> str:
        # %Y would take a year of two digits too, so %y comes before it.
        dates = [f"{start} {year}" for start in starts for year in ("%y", "%Y")]
        return _strptime(tidy, dates)

    readings = [_strptime("cell", formats)] if formats else []
    readings.append(r"if(regexp_matches(cell, '^\d{4}-'), try_cast(cell AS TIMESTAMPTZ), NULL)")
    order = re.match(r"%-?([dm])\W*%-?([dm])", formats[0]) if formats else None
    if order:
        readings.append(of([f"%{order[1]} %{order[2]}"]))
    else:
        readings.append(f"if({of(['%d %m'])} = {of(['%m %d'])}, {of(['%d %m'])}, NULL)")
    readings += [of(_NAMED), _strptime(tidy, ["%Y %m %d", "%Y %b %d"])]
    return f"coalesce({', '.join(readings)})"


def _strptime(text: str, dates: Sequence[str]) -> str:
    """Each format with or without a time of day. The year 23 is a misreading."""
    formats = [
        date + time for date in dates for time in ([""] if re.search("%-?[HI]", date) else _TIMES)
    ]
    # Beside a format with an offset, DuckDB takes 30 February, and gives a row the zone of the one
    # before. So those formats are tried apart, on dates that are valid without their offset.
    zoned = [each for each in formats if each.endswith("%z")]
    plain = [each for each in formats if each not in zoned]
    readings = [f"try_strptime({text}, {literal(plain)})::TIMESTAMPTZ"] if plain else []
    if zoned:
        local = f"regexp_replace({text}, {literal(_OFFSET)}, '')"
        without = [each.removesuffix("%z").rstrip() for each in zoned]
        valid = f"try_strptime({local}, {literal(without)}) IS NOT NULL"
        readings.append(f"if({valid}, try_strptime({text}, {literal(zoned)}), NULL)")
    moment = f"coalesce({', '.join(readings)})"
    return f"nullif(greatest({moment}, {_EARLIEST}), {_EARLIEST})"
