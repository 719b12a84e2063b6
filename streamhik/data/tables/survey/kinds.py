"""What kind a column is, from the counts of its values. Their order plays no part."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from streamhik.data.labels import is_padded
from streamhik.data.names.columns import Kind
from streamhik.data.tables.cells import (
    DATE,
    DRESSED,
    NO_NUMBER,
    Column,
    Strings,
    number_of,
    plain_numbers,
)
from streamhik.data.tables.dates import parsed
from streamhik.data.tables.survey.scan import SAMPLE_ROWS

_HEAD_ROWS = 64
_MEAN_LENGTH = 256  # a longer value takes the room of several
_LEAST_VARIED = 0.05  # of a sample's rows, which have another value than the commonest
LEAST_TEXTS = 30
SHORT_TEXT = 300  # characters
_JUDGED_TEXTS = 500
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, of which two characters are about a word
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{2}")
_FEW_NUMBERS = 20
_SEVERAL_WORDS = 3
# A suffix makes a code, and no amount, if a hyphen or the like joins it, or ten digits precede it.
_WITH_UNIT = re.compile(r"(?!\d{10})[-+]?[\d.,]*\d ?([^-_:@\d\s.,][^\d\s]{0,9})")


@dataclass
class ValueCounts:
    """Counts the values of a column of strings. Of numbers, it only notes that there are some."""

    most: float  # distinct values, after which it needs no more rows
    skips_numbers: bool = False  # until a piece has more than plain numbers, which saves time
    texts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    decimal: str = "."
    has_numbers: bool = False  # that are not in `texts`
    is_full: bool = False
    head: Column | None = None  # the first cells
    _characters: int = 0

    def add(self, cells: Column) -> bool:
        """Returns whether more rows would tell no more."""
        self.rows += len(cells)
        numbers = cells if isinstance(cells, np.ndarray) else None
        if isinstance(cells, Strings) and self.skips_numbers:
            numbers = plain_numbers(cells)
            self.skips_numbers = numbers is not None
        if self.head is None:
            self.head = cells[:_HEAD_ROWS] if numbers is None else numbers[:_HEAD_ROWS].copy()
        is_filled = numbers is not None and not np.isnan(numbers).all()
        self.has_numbers |= is_filled
        if not isinstance(cells, Strings):
            return self.has_numbers
        self.decimal = cells.decimal
        if is_filled:  # though a later piece may have words
            return False
        counts = cells.counts()
        self._characters += sum(len(text) for text in counts if text not in self.texts)
        self.texts.update(counts)
        is_full = max(len(self.texts), self._characters / _MEAN_LENGTH) > self.most
        self.is_full |= is_full
        return is_full

    @property
    def has_texts(self) -> bool:
        return any(text not in NO_NUMBER for text in self.texts)

    def is_doubtful(self, kind: Kind, is_sample: bool) -> bool:
        """Whether all rows must be counted, since they could show another kind than this one."""
        if self.has_numbers:
            return self.has_texts
        if not is_sample or kind in ("date", "empty"):
            return is_sample and kind == "empty"
        texts = spread(self.texts, _JUDGED_TEXTS)
        numbers = sum(number_of(text, self.decimal) is not None for text in texts)
        if kind == "number":
            return numbers < len(texts)
        varied = _varied_rows(self.texts)
        if kind == "text":
            return len(self.texts) < min(0.9 * varied, SAMPLE_ROWS / 3)
        mostly_numbers = len(texts) > numbers > len(texts) / 2
        return varied <= _LEAST_VARIED * self.rows or mostly_numbers or _are_phrases(self.texts)


def is_text(counts: Counter[str]) -> bool:
    """Whether the cells are of several words, and repeat too seldom to be categories."""
    enough = max(LEAST_TEXTS, min(_varied_rows(counts), SAMPLE_ROWS) / 3)
    return len(counts) >= enough and _are_phrases(counts)


def mean_length(counts: Counter[str]) -> int:
    return sum(len(text) * rows for text, rows in counts.items()) // max(counts.total(), 1)


def needs_grams(counts: Counter[str]) -> bool:
    """Whether words are too few to go by, as in short texts and in scripts without spaces."""
    joined = "".join(text[:SHORT_TEXT] for text in spread(counts, _JUDGED_TEXTS))
    return mean_length(counts) <= SHORT_TEXT or 10 * len(_UNSPACED.findall(joined)) > len(joined)


def kind_of(counts: Counter[str], decimal: str, date_format: str | None) -> Kind:
    """Tells numbers, dates and categories apart. Numbers with a stray word are still numbers."""
    texts = [text for text in spread(counts, SAMPLE_ROWS) if text not in NO_NUMBER]
    words = [text for text in texts if number_of(text, decimal) is None]
    numbers = len(texts) - len(words)
    if 2 * sum(bool(DATE.fullmatch(word)) for word in words) > len(texts):
        return "date"
    if date_format and _fit(texts, bool(words), date_format):
        return "date"
    if any(map(is_padded, texts)) and sum(map(str.isdecimal, texts)) == numbers:
        return "categories"
    if not words or _are_dressed(words):
        return "number"
    few = numbers <= _FEW_NUMBERS and counts.total() >= 2 * len(counts)
    many_words = len(words) >= min(numbers, max(len(texts) / 10, _SEVERAL_WORDS))
    return "categories" if few or many_words else "number"


def _varied_rows(counts: Counter[str]) -> int:
    """Counts the rows, but the commonest value only once, as it may just say "no comment"."""
    return counts.total() - max(counts.values(), default=1) + 1


def _are_phrases(counts: Counter[str]) -> bool:
    """Whether most values have several words."""
    texts = [text[:SHORT_TEXT] for text in spread(counts, _JUDGED_TEXTS)]
    words = [len(text.split()) + len(_UNSPACED.findall(text)) for text in texts]
    return 2 * sum(count >= _SEVERAL_WORDS for count in words) > len(texts)


def spread(values: Collection[str], most: int) -> list[str]:
    """Returns up to `most` of the values, whichever order they came in."""
    return sorted(values)[:: len(values) // most + 1]


def _fit(texts: list[str], has_words: bool, date_format: str) -> bool:
    """Whether most are dates in the user's format, which may be of digits alone."""
    if not texts or not (has_words or all(text[3:].isdecimal() for text in texts)):
        return False
    return bool(np.isfinite(parsed(texts, (date_format,))).mean() > 0.5)


def _are_dressed(words: list[str]) -> bool:
    """Whether the words are amounts with a currency sign, a thousands separator or one unit."""
    units = Counter(found[1] for found in map(_WITH_UNIT.fullmatch, words) if found)
    with_unit = max(units.values(), default=0)
    dressed = sum(bool(DRESSED.fullmatch(word)) for word in words)
    return 2 * max(dressed, with_unit * (with_unit > _FEW_NUMBERS)) > len(words)
