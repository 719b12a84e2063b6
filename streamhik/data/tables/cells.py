"""A table's cells as its reader gives them, and what their texts mean."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol
from unicodedata import normalize

import numpy as np

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
NO_NUMBER = ("\\N", "<NA>", "None", *_ERRORS)  # missing among numbers, and words among words
DAY_SECONDS = 86_400

_TRUTHS = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"-?\d+\.0")  # as pandas writes whole numbers in a column with gaps
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
_DRESSED = re.compile(r"[-+\u2212(]?[$€£¥]?\s?-?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%$€£)-]?")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.]\d\d?[-/.]|[-/. ]+{_MONTH}[-/. ]+)\d{{1,4}}"
    rf"|{_MONTH}\.? \d\d?,? \d{{4}})([ T].*)?",
    re.IGNORECASE,
)


class Words(NamedTuple):
    codes: np.ndarray  # into `texts`; -1 where the cell is empty
    texts: list[str]
    missing: tuple[str, ...] = MISSING

    def cleaned(self) -> list[str | None]:
        """The texts as values, where None is a missing one, and one more None for the code -1."""
        stripped = [normalize("NFC", text.strip()) for text in self.texts]
        plain = [text[:-2] if _WHOLE.fullmatch(text) else text for text in stripped]
        return [None if text in self.missing else text for text in [*plain, ""]]


Cells = np.ndarray | Words  # numbers are float64, with NaN for an empty cell


class Table(Protocol):
    name: str
    paths: list[str]
    headers: list[str]  # numbers from 1, if the file has none
    headerless: bool
    textual: list[bool]  # whether a column is read as words, unless it is asked for so anyway
    date_formats: tuple[str, ...]
    size: int | None  # in rows
    reader_bytes: int

    def batches(self, as_words: Mapping[int, bool], rows: int) -> Iterator[list[Cells]]:
        """Of the columns at these positions."""

    def split(self, rows: int) -> list["Table"]: ...

    def place(self, row: int) -> str:
        """Where a row is, for a message."""


def number_of(text: str) -> float | None:
    """A date is the days since 1970."""
    if _NUMBER.fullmatch(text):
        return float(text)
    if text in NO_NUMBER:
        return np.nan
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / DAY_SECONDS
    return _TRUTHS.get(text.lower())


def look_like_numbers(texts: set[str], dates_too: bool) -> bool:
    """Whether most do, so that numbers in another spelling are refused and not made categories."""
    texts = texts.difference(NO_NUMBER)
    count = sum(
        bool(_NUMBER.fullmatch(text) or _DRESSED.fullmatch(text))
        or (dates_too and bool(_DATE.fullmatch(text) or text.lower() in _TRUTHS))
        for text in texts
    )
    return 2 * count > len(texts)


def not_a_number(text: str, column: str) -> str:
    if _DATE.fullmatch(text):
        advice = "write dates in one form, best as 2024-01-31"
    elif _DRESSED.fullmatch(text) and "," in text:
        advice = "give --decimal ',' for a decimal comma, and write no thousands separator"
    elif _NUMBER.fullmatch(text):
        advice = "write one decimal mark throughout, which --decimal names"
    else:
        advice = "write a plain number, list it in --missing"
    return (
        f"{text[:40]!r} is not a number, as others in column {column!r} are; {advice}, or name the"
        " column in --categorical or --ignore"
    )
