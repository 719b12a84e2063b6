"""What a column is, from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from streamhik.data.labels import is_padded
from streamhik.data.names.columns import Kind
from streamhik.data.tables.cells import (
    DATE,
    DRESSED,
    NO_NUMBER,
    Column,
    Strings,
    Table,
    number_of,
)
from streamhik.data.tables.dates import parsed
from streamhik.data.tables.partitions import rows_in

_SAMPLE_ROWS = 1 << 14
_SAMPLE_CELLS = 1 << 18
_SAMPLE_BYTES = 4 << 20
_STEP_ROWS = 256  # since a cell may be a whole document
_LEAST_ROWS = 16
_LEAST_TEXTS = 30
_SHORT_TEXT = 300  # characters
_JUDGED_TEXTS = 500
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, of which two characters are about a word
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{2}")
_FEW_NUMBERS = 20
_SEVERAL_WORDS = 3
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d ?([^\d\s.,][^\d\s]{0,9})")


@dataclass
class ColumnSample:
    """A column's first cells or, if those are empty, the first that are not."""

    texts: Counter[str] = field(default_factory=Counter)  # unless its tables know its type
    decimal: str = "."
    filled: bool = False
    head: Column | None = None

    def add(self, cells: Column) -> None:
        if self.head is None:
            self.head = cells
        if isinstance(cells, Strings):
            counts = cells.counts()
            self.texts.update(counts)
            self.decimal = cells.decimal
            self.filled |= any(text not in NO_NUMBER for text in counts)
        else:
            self.filled |= not np.isnan(cells).all()


def batches_by_name(
    tables: Sequence[Table], as_words: Mapping[str, bool], rows: int
) -> Iterator[tuple[int, list[Column]]]:
    """Each with the number of its first row in its table."""
    for table in tables if as_words else ():
        place = {name: at for at, name in enumerate(table.headers)}
        wanted = {place[name]: words for name, words in as_words.items()}
        start = 0
        with closing(table.batches(wanted, rows)) as batches:  # type: ignore[type-var]
            for batch in batches:
                yield start, batch
                start += rows_in(batch)


def samples_of(
    tables: Sequence[Table], as_words: Mapping[str, bool], width: int = 1
) -> dict[str, ColumnSample]:
    """The more columns are sampled, or the more the `width` says are parsed, the fewer rows."""
    samples = {name: ColumnSample() for name in as_words}
    size = min(max(_SAMPLE_CELLS // max(len(samples), width), _LEAST_ROWS), _SAMPLE_ROWS)
    rows = 0
    read = 0
    for _, batch in batches_by_name(tables, as_words, min(size, _STEP_ROWS)):
        for sample, cells in zip(samples.values(), batch, strict=True):
            sample.add(cells)
        rows += rows_in(batch)
        read += bytes_in(batch)
        if rows >= size or read >= _SAMPLE_BYTES:
            break
    else:
        return samples
    empty = {name: as_words[name] for name, sample in samples.items() if not sample.filled}
    for _, batch in batches_by_name(tables, empty, size):
        for name, cells in zip(empty, batch, strict=True):
            if not samples[name].filled:
                samples[name].add(cells)
        if all(samples[name].filled for name in empty):
            break
    return samples


def bytes_in(batch: list[Column]) -> int:
    return sum(int(cells.sizes().sum()) for cells in batch if isinstance(cells, Strings))


def is_text(counts: Counter[str]) -> bool:
    """Whether the cells are of several words, and repeat too seldom to be categories."""
    if len(counts) < max(_LEAST_TEXTS, counts.total() / 3):
        return False
    texts = _judged(counts)
    words = [len(text.split()) + len(_UNSPACED.findall(text)) for text in texts]
    return 2 * sum(count >= _SEVERAL_WORDS for count in words) > len(texts)


def mean_length(counts: Counter[str]) -> int:
    return sum(len(text) * rows for text, rows in counts.items()) // max(counts.total(), 1)


def needs_grams(counts: Counter[str]) -> bool:
    """Short texts have too few words to go by, and some scripts do not mark them."""
    joined = "".join(_judged(counts))
    return mean_length(counts) <= _SHORT_TEXT or 10 * len(_UNSPACED.findall(joined)) > len(joined)


def _judged(counts: Counter[str]) -> list[str]:
    spread = islice(counts, 0, None, len(counts) // _JUDGED_TEXTS + 1)
    return [text[:_SHORT_TEXT] for text in spread]


def kind_of(counts: Counter[str], decimal: str, date_format: str | None) -> Kind:
    """Of a column of text. Numbers with a fault stay numbers, to be refused at its line."""
    spread = islice(counts, 0, None, len(counts) // _SAMPLE_ROWS + 1)
    texts = [text for text in spread if text not in NO_NUMBER]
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
