"""Finds text among the columns that look like categories, and says how text is cut.

A value that occurs once teaches nothing as a category. Its tokens may: those of a URL or a DNA read
tell the label, and those of an id do not. Only the labels can show which it is.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from streamhik.data.labels import LabelArrays
from streamhik.data.names.selection import Selection
from streamhik.data.tables.cells import Column, number_of
from streamhik.data.tables.survey.kinds import LEAST_TEXTS, SHORT_TEXT, spread
from streamhik.data.tables.survey.scan import SAMPLE_CELLS, SAMPLE_ROWS, Scan
from streamhik.data.words.cut import LONGEST_NGRAM, Cut
from streamhik.data.words.strings import strings, taken
from streamhik.runtime.errors import StreamhikError

_LEAST_SINGLES = 0.05  # of a column's filled cells, which have a value of their own
_JUDGED_ROWS = 2000
_LEAST_GAIN = 5  # standard errors
_PRIOR_ROWS = 5  # added to a token's, so that a rare one has less say
_MOST_CLASSES = 20  # among numbers, of which more are a target's values
_WORDY = re.compile(r"[^\W\d_]{3}|[^\x00-\u218f]")  # three letters, a symbol or an ideograph
_DIGITS = re.compile(r"\d+")


def cut_for(selection: Selection) -> Cut:
    """Returns the way to cut text that the user asks for. A model with text keeps its own."""
    ngrams, like = selection.asked.ngrams, selection.like
    is_whole = isinstance(ngrams, Integral) and not isinstance(ngrams, bool)
    if ngrams is not None and not (is_whole and 0 < ngrams <= LONGEST_NGRAM):
        raise StreamhikError(f"--ngrams is from 1 to {LONGEST_NGRAM} characters, not {ngrams!r}")
    if not (like and like.texts):
        return Cut(marks=not ngrams, ngrams=int(ngrams or 0))
    cut = Cut(marks=like.marks, ngrams=like.ngrams)
    if ngrams and ngrams != cut.ngrams:
        raise StreamhikError(f"--ngrams {ngrams} cannot change a model that cuts text into {cut}")
    return cut


def hidden_texts(
    counts: Mapping[str, Counter[str]],
    scan: Scan,
    label_columns: Sequence[str],
    y: LabelArrays,
    cut: Cut,
) -> list[str]:
    """Returns those of the counted columns whose tokens tell the labels of held-out rows."""
    names = [name for name in counts if _may_be_text(counts[name])]
    if not names or (not label_columns and y[0] is None):
        return []
    read = [*names, *label_columns]
    rows = min(SAMPLE_ROWS, SAMPLE_CELLS // len(read))
    reads_all = scan.samples_all or not label_columns  # only a row's number leads to its `y`
    step = scan.rows // rows + 1 if reads_all else 1
    samples = {name: _Cells(step, 2 * rows) for name in read}
    (scan.read if reads_all else scan.sample)({n: each.add for n, each in samples.items()}, read)
    cells = zip(*(samples[name].cells for name in label_columns), strict=True)
    labels = [*map("".join, cells)] if label_columns else _given(y, step, 2 * rows)
    return [name for name in names if _gain(samples[name].cells, labels, cut) > _LEAST_GAIN]


def is_lone_text(counts: Counter[str]) -> bool:
    """Whether a table's only column is text, since as categories most rows would be new."""
    return _may_be_text(counts) and 2 * len(_singles(counts)) > counts.total()


class _Cells:
    """Keeps the start of one cell in every `step`, until it has the `most`."""

    def __init__(self, step: int, most: int) -> None:
        self.cells: list[str] = []
        self._step, self._most, self._seen = step, most, 0

    def add(self, cells: Column) -> bool:
        assert not isinstance(cells, np.ndarray)
        rows = np.arange(-self._seen % self._step, len(cells), self._step)
        self._seen += len(cells)
        kept = taken(cells.array, rows).to_pylist()
        self.cells += [str(cell or "")[:SHORT_TEXT].strip() for cell in kept]
        return len(self.cells) >= self._most


def _given(y: LabelArrays, step: int, most: int) -> list[str]:
    """Returns one in every `step` of the labels, as text. A row's several are one."""
    labels, indptr = y
    assert labels is not None
    if indptr is None:
        return [*map(str, labels[::step][:most])]
    return [str(labels[indptr[i] : indptr[i + 1]]) for i in range(0, len(indptr) - 1, step)[:most]]


def _singles(counts: Counter[str]) -> list[str]:
    return [text for text, rows in counts.items() if rows == 1]


def _may_be_text(counts: Counter[str]) -> bool:
    """Whether many values occur once, and most of those have more in them than a code has."""
    singles = _singles(counts)
    if len(singles) < max(LEAST_TEXTS, _LEAST_SINGLES * (counts.total() - counts[""])):
        return False
    return 2 * sum(bool(_WORDY.search(text)) for text in singles) > len(singles)


def _gain(cells: Sequence[str], labels: Sequence[str], cut: Cut) -> float:
    """By how many standard errors a row's label is nearer to those of rows with its tokens.

    Each row whose value occurs once is held out in turn. Digits are left out, since those of an id
    follow the rows' order, and so may the labels.
    """
    from streamhik.data.words.hashing import hash_words

    label_of = dict(zip(cells, labels, strict=False))
    texts = spread([text for text in _singles(Counter(cells)) if label_of.get(text)], _JUDGED_ROWS)
    if len(texts) < LEAST_TEXTS:
        return 0.0
    classes = _classes([label_of[text] for text in texts])
    cut = cut._replace(grams=True)
    indptr, hashes, _ = hash_words(strings([_DIGITS.sub(" ", text) for text in texts]), cut)
    rows = np.repeat(np.arange(len(texts)), np.diff(indptr))
    tokens = np.unique(hashes, return_inverse=True)[1]
    pairs = np.unique(tokens * len(texts) + classes[rows], return_inverse=True)[1]
    others, alike = np.bincount(tokens)[tokens] - 1, np.bincount(pairs)[pairs] - 1
    # A residual is a row's class, as a unit vector, less the classes' shares. This is the product
    # of a row's with the sum of those of the token's other rows.
    shares = np.bincount(classes) / len(texts)
    own = shares[classes[rows]]
    theirs = np.bincount(tokens, own)[tokens] - own
    products = alike - theirs - others * (own - shares @ shares)
    gains = np.bincount(rows, products / (others + _PRIOR_ROWS), len(texts))
    return float(gains.mean() * np.sqrt(len(texts)) / (gains.std() + 1e-9))


def _classes(labels: list[str]) -> np.ndarray:
    """Numbers the labels from 0. A target's values go by their quartile."""
    distinct, classes = np.unique(np.array(labels, object), return_inverse=True)
    numbers = np.array([number_of(text.replace(",", "."), ".") for text in distinct], float)
    if len(distinct) <= _MOST_CLASSES or not np.isfinite(numbers).mean() > 0.9:
        return classes
    values = np.nan_to_num(numbers)[classes]
    return np.quantile(values, [0.25, 0.5, 0.75], method="lower").searchsorted(values)
