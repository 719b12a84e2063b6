"""A table's cells as its reader gives them, and what their texts mean."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol
from unicodedata import normalize

import numpy as np

from streamhik.data.labels import NUMBER, TRUTHS
from streamhik.data.tables.arrow.buffers import DAY_SECONDS, arrow_numbers
from streamhik.data.words.strings import strings, taken
from streamhik.runtime.errors import StreamhikError

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
NO_NUMBER = ("\\N", "<NA>", "None", *_ERRORS)  # missing among numbers, and words among words
MAX_ITEMS = 1 << 20  # of a cell that holds several values
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # or a number with three decimals
NO_MARK = "?"  # the decimal mark of a file that shows none: a point, but not that of 1.200

_WHOLE = re.compile(r"-?\d+\.0")  # as pandas writes whole numbers in a column with gaps
_NUMBER = re.compile(rf"{NUMBER.pattern}|[-+]?inf(inity)?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_GROUPED = r"\d{1,3}([.,'\u2019\s]\d{3})+|\d\d?(,\d\d)+,\d{3}"
DRESSED = re.compile(
    rf"[-+\u2212(]?[$€£¥]?\s?-?(?=[.,]?\d)({_GROUPED}|\d*)([.,]\d*)?([eE][-+]?\d+)?\s?[%$€£)-]?"
)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"\d\d?(st|nd|rd|th)?"
_YEAR = r"\d\d(\d\d)?"
WEEKDAY = "(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
DATE = re.compile(
    rf"({WEEKDAY})?(\d{{4}}[-/.](\d\d?|{MONTH})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}"
    rf"|({_DAY}[-/. ]+{MONTH}|{MONTH}[-/. ]+{_DAY})[-/., ]+{_YEAR})([T, ]+\d.*)?",
    re.IGNORECASE,
)


class Coded(NamedTuple):
    """Strings as pandas factorizes them."""

    codes: np.ndarray  # into `texts`; -1 where the cell is empty
    texts: list[str]


@dataclass(frozen=True)
class Strings:
    """A column of strings. Arrow's become Python's only if `texts` is asked for, and each once."""

    cells: Coded | Any  # or Arrow's strings, without nulls
    missing: tuple[str, ...] = MISSING
    decimal: str = "."
    metadata: Any = None  # of a kept column's field, which names a type that Arrow does not know

    def __len__(self) -> int:
        return len(self.cells.codes if isinstance(self.cells, Coded) else self.cells)

    def __getitem__(self, rows: slice) -> "Strings":
        if not isinstance(self.cells, Coded):
            return replace(self, cells=self.cells[rows])
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        texts = [self.texts[code] if code >= 0 else "" for code in used.tolist()]
        return replace(self, cells=Coded(codes, texts))

    @property
    def codes(self) -> np.ndarray:
        return self._coded.codes

    @property
    def texts(self) -> list[str]:
        return self._coded.texts

    @cached_property
    def array(self) -> Any:
        """The cells as Arrow's strings."""
        if not isinstance(self.cells, Coded):
            return self.cells
        return taken(strings([*self.texts, ""]), self.codes % (len(self.texts) + 1))

    def sizes(self) -> np.ndarray:
        """Returns the length of each cell, in bytes or in characters."""
        if isinstance(self.cells, Coded):
            return np.array([*map(len, self.texts), 0])[self.codes]
        return np.diff(_offsets(self.cells))

    @cached_property
    def _coded(self) -> Coded:
        if isinstance(self.cells, Coded):
            return self.cells
        coded = _arrow("dictionary_encode", self.cells)
        codes = arrow_numbers(coded.indices, np.int32, len(self))
        return Coded(codes, coded.dictionary.to_pylist())

    def cleaned(self) -> list[str | None]:
        """Returns the texts tidied, with None for a missing one and a last None for code -1."""
        stripped = [normalize("NFC", text.strip()) for text in self.texts]
        plain = [text[:-2] if _WHOLE.fullmatch(text) else text for text in stripped]
        return [None if text in self.missing else text for text in [*plain, ""]]

    def counts(self) -> Counter[str]:
        """Counts the rows that have each value."""
        counts: Counter[str] = Counter()
        rows = np.bincount(self.codes[self.codes >= 0]).tolist()
        for text, count in zip(self.cleaned(), rows, strict=False):
            if text and count:
                counts[text] += count
        return counts


@dataclass(frozen=True)
class Lists:
    """A column whose cells hold several values."""

    array: Any  # Arrow's lists of any kind, its maps, or its structs; a null is an empty cell
    missing: tuple[str, ...] = MISSING

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Lists":
        return replace(self, array=self.array[rows])

    def sizes(self) -> np.ndarray:
        """Returns how many items each cell has."""
        from streamhik.data.tables.arrow.nested import lengths

        return lengths(self.array)

    @property
    def indptr(self) -> np.ndarray:
        """Where each cell's items begin among `items`, and where the last ones end."""
        return np.append(0, self.sizes().cumsum())

    @cached_property
    def values(self) -> Any:
        """The items of all cells in a row, as an Arrow array. They may not be nested further."""
        from pyarrow import types

        from streamhik.data.tables.arrow.nested import flattened

        if types.is_nested((values := flattened(self.array)).type):
            raise BadCell(0, f"a list of plain values is needed, not {self.array.type}"[:200])
        return values

    @cached_property
    def items(self) -> Strings:
        """The `values` as they are spelled."""
        from streamhik.data.tables.arrow.arrays import as_strings

        return Strings(as_strings(self.values), self.missing)


Column = np.ndarray | Strings | Lists  # numbers are float64, with NaN for an empty cell


def cut(cells: Strings, separator: str) -> Lists:
    """Cuts each cell at the separator. Items keep their blanks, and may be empty or missing."""
    import pyarrow.compute

    options = pyarrow.compute.SplitPatternOptions(separator)
    return Lists(_arrow("split_pattern", cells.array, options=options), cells.missing)


def missing_in(dialect: Mapping[str, Any]) -> tuple[str, ...]:
    return ("", *dialect["missing"]) if "missing" in dialect else MISSING


def with_missing(cells: Column, missing: tuple[str, ...], dated: bool = False) -> Column:
    """Marks these texts as missing. One such as -999 matches a number by its value."""
    if isinstance(cells, Strings | Lists):
        return replace(cells, missing=missing)
    gaps = [] if dated else _numbers_among(missing)
    return np.where(np.isin(cells, gaps), np.nan, cells) if gaps else cells


@cache
def _numbers_among(texts: tuple[str, ...]) -> list[float]:
    """Returns the numbers among the texts, each also as a column of float32 would have it."""
    numbers = [float(text) for text in texts if _NUMBER.fullmatch(text)]
    with np.errstate(over="ignore"):
        return numbers + np.array(numbers, np.float32).tolist()


class Piece(NamedTuple):
    """A run of a table's rows, which any thread may read, in any order and as often as needed."""

    read: Callable[[], list[Column]]  # the wanted columns
    size: int  # its share of the table's size
    place: Callable[[int], str]  # such as "sales.csv, line 12", for a row of this piece


class Table(Protocol):
    """A file or a frame whose rows have named columns."""

    name: str
    paths: list[str]
    headers: list[str]  # numbers from 1, if the file has none
    headerless: bool
    textual: list[bool]  # whether a column is read as strings, even if numbers are asked for
    dated: list[bool]  # whether its type is a date or a moment, which is read as days since 1970
    categorical: Collection[str]  # the columns whose type says that they are categories
    nested: Collection[str]  # those whose cells hold several values, and are read as `Lists`
    typed: bool  # whether its cells have types and nulls, and are not all text
    missing: tuple[str, ...]  # the texts that stand for no value
    size: int | None  # in bytes for a CSV file, and otherwise in rows
    seekable: bool  # whether it is safe and cheap to start in the middle
    reader_bytes: int

    def pieces(self, wanted: Mapping[int, bool], rows: int, start: int = 0) -> Iterator[Piece]:
        """Yields pieces of about so many rows, from `start` on, which is in the unit of `size`.

        `wanted` says of the column at each position whether to read it as strings. A file gives
        the columns at `~position` untouched, after the others.
        """

    def split(self, rows: int) -> list["Table"]:
        """Cuts the table into parts of about so many rows, for the workers of a cluster."""


class BadCell(Exception):
    """A cell cannot be read. `placed` adds where it is."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row  # within its piece


@contextmanager
def placed(place: Callable[[int], str]) -> Iterator[None]:
    """Turns a bad cell into an error that says where it is, by the `place` of its piece."""
    try:
        yield
    except BadCell as cell:
        raise StreamhikError(f"{place(cell.row)}: {cell}") from None


def number_of(text: str, decimal: str) -> float | None:
    """Returns the text's number, if it has one. A time of day is a fraction of the day."""
    if _NUMBER.fullmatch(pointed := text.translate(_SWAPPED_MARKS) if decimal == "," else text):
        return float(pointed)
    if text in NO_NUMBER:
        return np.nan
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        return (3600 * hour + 60 * int(clock[2]) + float(clock[3] or 0)) / DAY_SECONDS
    return TRUTHS.get(text.lower())


def plain_numbers(cells: Strings) -> np.ndarray | None:
    """Converts Arrow's strings at once, if each is missing or a plain number.

    Anything else gives None, also a code such as 007, and is left to `number_of`.
    """
    if isinstance(cells.cells, Coded):
        return None
    import pyarrow

    texts = cells.cells
    filled: slice | np.ndarray = slice(None)
    are_gaps, as_floats = _options(cells.missing)
    if (gaps := _arrow("is_in", texts, options=are_gaps)).true_count:
        texts = _arrow("filter", texts, _arrow("invert", gaps))
        bits = np.frombuffer(gaps.buffers()[1], np.uint8)
        filled = np.unpackbits(bits, count=len(cells), bitorder="little") == 0
    numbers = np.full(len(cells), np.nan)
    if not len(texts):
        return numbers
    offsets = _offsets(texts)
    written = np.frombuffer(texts.buffers()[2], np.uint8)
    longer = offsets[:-1][offsets[1:] - offsets[:-1] > 1]
    if ((written[longer] == ord("0")) & (written[longer + 1] - ord("0") < 10)).any():
        return None
    if cells.decimal != "." and ord(".") in written[offsets[0] : offsets[-1]]:
        return None
    if cells.decimal == ",":
        comma = pyarrow.compute.ReplaceSubstringOptions(",", ".")
        texts = _arrow("replace_substring", texts, options=comma)
    try:
        found = arrow_numbers(_arrow("cast", texts, options=as_floats), float, len(texts))
    except pyarrow.ArrowInvalid:
        return None
    numbers[filled] = found
    return None if np.isnan(found).any() else np.asarray(with_missing(numbers, cells.missing))


@cache
def _options(missing: tuple[str, ...]) -> tuple[Any, Any]:
    """Returns Arrow's options to find gaps and to cast, which take longer to make than to use."""
    import pyarrow.compute

    gaps = pyarrow.compute.SetLookupOptions(strings(["", *missing, *NO_NUMBER]))
    return gaps, pyarrow.compute.CastOptions(pyarrow.float64())


def _arrow(function: str, *arguments: Any, options: Any = None) -> Any:
    import pyarrow.compute

    pool = pyarrow.system_memory_pool()  # Arrow's own would reserve a gigabyte
    return pyarrow.compute.call_function(function, arguments, options, pool)


def _offsets(array: Any) -> np.ndarray:
    kind = np.int64 if str(array.type) == "large_string" else np.int32
    return arrow_numbers(array, kind, len(array) + 1)


def numbers_of(cells: Column, column: str) -> np.ndarray:
    """Returns the cells as numbers, and raises `BadCell` for the first that is none."""
    if isinstance(cells, Lists):
        raise BadCell(0, f"column {column!r} holds several values a row, and not one number")
    if not isinstance(cells, Strings):
        return cells
    if (plain := plain_numbers(cells)) is not None:
        return plain
    texts = cells.cleaned()
    numbers = [np.nan if text is None else number_of(text, cells.decimal) for text in texts]
    if cells.decimal == NO_MARK:
        numbers = [
            None if THOUSANDS.fullmatch(text or "") else number
            for text, number in zip(texts, numbers, strict=True)
        ]
    if None in numbers:
        row = int(np.array([number is None for number in numbers])[cells.codes].argmax())
        raise BadCell(row, not_a_number(texts[cells.codes[row]] or "", column, cells.decimal))
    return np.asarray(with_missing(np.array(numbers), cells.missing))[cells.codes]


def look_like_numbers(texts: set[str], dates_too: bool) -> bool:
    """Whether most texts are numbers in any spelling, even in one that will be refused."""
    texts = texts.difference(NO_NUMBER)
    count = sum(
        bool(_NUMBER.fullmatch(text) or DRESSED.fullmatch(text))
        or (dates_too and bool(DATE.fullmatch(text) or text.lower() in TRUTHS))
        for text in texts
    )
    return 2 * count > len(texts)


def not_a_number(text: str, column: str, decimal: str) -> str:
    """Says why a cell of a column of numbers is refused, and what to do."""
    if decimal == NO_MARK and "." in text and THOUSANDS.fullmatch(text):
        return (
            f"{text!r} in column {column!r} may be {text.replace('.', '')} or {float(text):g}; give"
            " --decimal '.' for a decimal point, or write no thousands separator"
        )
    if DRESSED.fullmatch(text) and "," in text:
        advice = "give --decimal ',' for a decimal comma, and write no thousands separator"
    elif _NUMBER.fullmatch(text):
        advice = "write one decimal mark throughout, which --decimal names"
    else:
        advice = "write a plain number, list it in --missing"
    return (
        f"{text[:40]!r} is not a number, but column {column!r} seems to hold numbers; {advice},"
        " or name the column in --categorical or --ignore"
    )
