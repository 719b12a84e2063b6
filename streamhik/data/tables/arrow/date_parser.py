"""Arrow's strings as days since 1970.

Each way to write a date is a regular expression, whose groups have the letters of strptime.
Arrow's own strptime would take 30 February, and knows neither fractions of a second nor zones.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhik.data.tables.arrow.arrays import POOL, as_numbers, cast, from_numpy
from streamhik.data.tables.arrow.buffers import DAY_SECONDS, arrow_numbers
from streamhik.data.words.strings import strings
from streamhik.runtime.errors import StreamhikError

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "mon tue wed thu fri sat sun"
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = f"(?:{_WEEKDAYS.replace(' ', '|')})[a-z]*"
_ZONE = r"(?:UTC|GMT)?[-+]\d\d?(?::?\d\d){0,2}|Z|UTC|GMT|[a-z]+/[\w/+-]+"
_FIELDS = {
    **dict.fromkeys("mdHMSyUWV", r"\d\d?"),
    **{"Y": r"[1-9]\d{3}", "j": r"\d{1,3}", "f": r"\d+", "u": "[0-7]"},
    **{"b": _MONTH, "a": _WEEKDAY, "p": "[ap]m", "z": _ZONE},
}
_SAME = dict(zip("IBhAGgnwZ", "HbbaYffuz", strict=True))  # letters that are read as others are
_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%x": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S"}

_GROUP = {letter: f"(?P<{letter}>{pattern})" for letter, pattern in _FIELDS.items()}
_CLOCK = r"(?:[T, ]+{H}:{M}(?::{S}(?:\.{f})?)?(?: ?{p})?(?: ?{z})?)?".format(**_GROUP)
_PARTS = {
    **_GROUP,
    "d": _GROUP["d"] + "(?:st|nd|rd|th)?",
    "y": "(?:{Y}|(?P<y>\\d\\d))".format(**_GROUP),
}
_ISO = r"(?P<Y>\d{{4}})-{m}-{d}(?:[T ]{H}(?::{M}(?::{S}(?:\.{f})?)?)?(?: ?{z})?)?".format(**_GROUP)


def parse(
    texts: Any, formats: Sequence[str], missing: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The days or NaN, and whether each text is neither a date nor one of the `missing`."""
    coded = pc.dictionary_encode(texts, memory_pool=POOL)
    codes, distinct = arrow_numbers(coded.indices, np.int32, len(texts)), _tidied(coded.dictionary)
    gaps = as_numbers(pc.is_in(distinct, strings(missing), memory_pool=POOL)) > 0
    days = np.full(len(distinct), np.nan)
    for read in [*_readings(formats)]:  # the first that fits a text holds
        if len(rest := np.flatnonzero(np.isnan(days) & ~gaps)):
            days[rest] = read(pc.take(distinct, from_numpy(rest), memory_pool=POOL))
    return days[codes], (np.isnan(days) & ~gaps)[codes]


def _tidied(texts: Any) -> Any:
    """Leaves single plain spaces, and drops the .0 that pandas adds to numbers beside gaps."""
    texts = pc.utf8_trim_whitespace(texts, memory_pool=POOL)
    for pattern, tidy in (r"[\s\pZ]{2,}|[^\PZ ]|[^\S ]", " "), (r"^(-?\d+)\.0$", r"\1"):
        texts = pc.replace_substring_regex(texts, pattern, tidy, memory_pool=POOL)
    return texts


def _readings(formats: Sequence[str]) -> Iterator[Callable[[Any], np.ndarray]]:
    yield from (partial(_matched, _pattern_of(each)) for each in formats)
    yield _plain_iso
    yield partial(_matched, _ISO)
    if order := re.match(r"%-?([dm])\W*%-?(?!\1)([dm])", formats[0]) if formats else None:
        yield partial(_in_order, f"{order[1]}{order[2]}y")
    else:
        yield _in_both_orders
    yield from (partial(_in_order, letters) for letters in ("dby", "bdy", "Ymd", "Ybd"))


def _pattern_of(form: str) -> str:
    """The expression for a format of strptime. One without an hour may be followed by a time."""
    spelled = re.sub("%.", lambda found: _SHORTHANDS.get(found[0], found[0]), form)
    tokens = re.findall(r"%-?.?|[^%]", " ".join(spelled.split()))
    letters = [_SAME.get(each[-1], each[-1]) if each[0] == "%" else "" for each in tokens]
    pattern = ""
    for at, (token, letter) in enumerate(zip(tokens, letters, strict=True)):
        if not letter or token == "%%":
            pattern += re.escape(token[-1])
            continue
        if letter not in _FIELDS:
            raise StreamhikError(f"--date-format: {token} in {form!r} is no part of a date")
        field = _FIELDS[letter]
        neighbours = {*letters[max(at - 1, 0) : at], *letters[at + 1 : at + 2]}
        if field == _FIELDS["d"] and "-" not in token and neighbours & {*"YymdjHMSUWVu"}:
            field = r"\d\d"  # or 202311 would be the first of January
        pattern += f"(?:{field})" if letter in letters[:at] else f"(?P<{letter}>{field})"
    return pattern if {*"HMSfpz"} & {*letters} else pattern + _CLOCK


def _plain_iso(texts: Any) -> np.ndarray:
    """Reads the commonest form many times as fast as an expression does, if all texts have it."""
    for zone in (None, "UTC"):
        try:
            return as_numbers(cast(texts, pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    return np.full(len(texts), np.nan)


def _in_order(letters: str, texts: Any) -> np.ndarray:
    date = "[-/., ]+".join(_PARTS[letter] for letter in letters)
    return _matched(f"(?:{_WEEKDAY},? )?{date}{_CLOCK}(?:Z| UTC| GMT)?", texts)


def _in_both_orders(texts: Any) -> np.ndarray:
    days = _in_order("dmy", texts)
    return np.where(days == _in_order("mdy", texts), days, np.nan)


def _matched(pattern: str, texts: Any) -> np.ndarray:
    found = pc.extract_regex(texts, f"(?i)^{pattern}$", memory_pool=POOL)
    days = np.full(len(texts), np.nan)
    if found.null_count == len(texts):
        return days
    fits = pc.is_valid(found, memory_pool=POOL)
    found = pc.filter(found, fits, memory_pool=POOL)
    groups = {field.name: _coded(found.field(field.name)) for field in found.type}
    zones = groups.pop("z", None)
    fields = {
        letter: np.array([_number(letter, text) for text in distinct])[codes]
        for letter, (codes, distinct) in groups.items()
    }
    seconds = DAY_SECONDS * _day(fields, len(found)) + _seconds(fields, len(found))
    if zones:
        for code, zone in enumerate(zones[1]):
            rows = (zones[0] == code) & ~np.isnan(seconds)
            seconds[rows] -= _offsets(zone, seconds[rows])
    days[as_numbers(fits) > 0] = seconds / DAY_SECONDS
    return days


def _coded(texts: Any) -> tuple[np.ndarray, list[str]]:
    coded = pc.dictionary_encode(texts, memory_pool=POOL)
    return arrow_numbers(coded.indices, np.int32, len(texts)), coded.dictionary.to_pylist()


def _number(letter: str, text: str) -> float:
    """The value of a field, or NaN if it is absent. January and Monday are 1."""
    if not text:
        return np.nan
    if letter in "ab":
        return (_WEEKDAYS if letter == "a" else _MONTHS).split().index(text[:3].casefold()) + 1
    if letter == "p":
        return 12 * (text[0] in "pP")
    return float(f"0.{text}" if letter == "f" else text)


def _field(fields: Mapping[str, np.ndarray], letters: str, default: Any) -> np.ndarray:
    """For each row, whichever of these fields it has."""
    for letter in fields.keys() & {*letters}:
        default = np.where(np.isnan(fields[letter]), default, fields[letter])
    return default


def _day(fields: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    """The whole days since 1970, or NaN for a day that the calendar does not have."""
    ones = np.ones(rows)
    year = _field(fields, "Y", (_field(fields, "y", np.nan * ones) - 69) % 100 + 1969)
    year = np.nan_to_num(year, nan=1900)
    month, day = _field(fields, "mb", ones), _field(fields, "dj", ones)

    def first_of(month: Any) -> np.ndarray:
        months = (12 * (year - 1970) + month - 1).astype(int)
        return months.astype("M8[M]").astype("M8[D]").astype(int)

    if weeks := [letter for letter in "UWV" if letter in fields and "d" not in fields]:
        # Week 1 starts on the year's first Sunday or Monday or, in ISO, holds 4 January.
        starts_on, earliest = 1 - ("U" in weeks), first_of(1) - 3 * ("V" in weeks)
        first_week = earliest + (starts_on - earliest - 4) % 7
        week, weekday = fields[weeks[0]], _field(fields, "au", starts_on)
        return np.where(week < 54, first_week + 7 * (week - 1) + (weekday - starts_on) % 7, np.nan)
    days = first_of(month) + day - 1
    exists = (month >= 1) & (month <= 12) & (day >= 1)
    return np.where(exists & (days < first_of(13 if "j" in fields else month + 1)), days, np.nan)


def _seconds(fields: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    """The seconds since midnight, or NaN for a time that no clock shows."""
    hour, minute, second, fraction = (_field(fields, each, np.zeros(rows)) for each in "HMSf")
    noon = _field(fields, "p", np.nan)
    exists = (minute < 60) & (second < 60) & (np.isnan(noon) | (hour >= 1) & (hour <= 12))
    hour = np.where(np.isnan(noon), hour, hour % 12 + noon)
    seconds = 3600 * hour + 60 * minute + second + fraction
    return np.where(exists & (seconds <= DAY_SECONDS), seconds, np.nan)


def _offsets(zone: str, seconds: np.ndarray) -> np.ndarray | float:
    """How many seconds these local times are ahead of UTC, or NaN if the zone is unknown."""
    if "/" in zone:
        whole = np.floor(seconds).astype(np.int64)
        local = from_numpy(whole).view(pa.timestamp("s"))
        try:
            utc = pc.assume_timezone(
                local, zone, ambiguous="latest", nonexistent="latest", memory_pool=POOL
            )
        except pa.ArrowInvalid:
            return np.nan
        return whole - arrow_numbers(utc, np.int64, len(utc))
    parts = map(int, re.findall(r"\d\d?(?=(?:\d\d)*\b)", zone))
    ahead = sum(part * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))
    return np.nan if ahead >= DAY_SECONDS else -ahead if "-" in zone else ahead
