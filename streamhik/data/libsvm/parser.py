"""Whole lines of LIBSVM text to a block of rows."""

import numpy as np

from streamhik.data.blocks import EXACT_FROM, Block, exact_values
from streamhik.data.labels import sort_sets
from streamhik.data.libsvm import scanner
from streamhik.data.libsvm.diagnosis import BadLine, diagnose, label_fault, value_fault, word_fault
from streamhik.data.libsvm.dialect import Dialect
from streamhik.data.libsvm.pairs import Pairs


def text_buffer(size: int) -> np.ndarray:
    """Allocate `size` bytes for text, followed by the line end and padding that `parse` needs."""
    text = np.empty(size + 1 + scanner.PADDING, np.uint8)
    text[size], text[size + 1 :] = ord("\n"), 0
    return text


def parse(text: np.ndarray, dialect: Dialect, marks: np.ndarray | None = None) -> tuple[Block, int]:
    """Return a `text_buffer`'s rows, and one more than the largest id. Raises `BadLine`.

    `marks` is what `count_marks` gives for the buffer, if that is known.
    """
    labelled, multilabel = dialect.labels is not None, dialect.multilabel
    words = dialect.labels == "strings"
    colons, commas, feeds, returns = scanner.count_marks(text) if marks is None else marks
    lines = feeds + returns
    indptr = np.zeros(lines + 1, np.int64)
    ids, values = np.empty(colons, np.int32), np.empty(colons, np.float32)
    label_indptr = np.zeros(lines + 1 if multilabel else 0, np.int64)
    labels = np.empty(lines + commas * multilabel, np.float64)
    hard = np.empty((256 + len(labels) * words, 3), np.int64)
    large = np.empty(256, np.float64)
    pairs = Pairs.room()
    while True:  # once, unless the ids, the hard numbers or the large ones need more room
        arrays = indptr, ids, values, label_indptr, labels, hard, large, pairs
        good, rows, largest, untidy, n_hard, n_large = scanner.scan(
            text, labelled, multilabel, words, *arrays
        )
        if largest > np.iinfo(ids.dtype).max:
            ids = np.empty(colons, np.int64)
        elif n_hard > len(hard):
            hard = np.empty((n_hard, 3), np.int64)
        elif n_large > len(large):
            large = np.empty(n_large, np.float64)
        else:
            break
    indptr, label_indptr = indptr[: rows + 1], label_indptr[: rows + 1]
    width = largest + 1 if indptr[-1] else 0

    bad_rows = [] if good else [rows]
    hard = hard[:n_hard]
    if words:
        labels, undecoded = _words(text, hard[hard[:, 2] < 0])
        bad_rows += [_row_of(at, label_indptr) if multilabel else at for at in undecoded]
        hard = hard[hard[:, 2] >= 0]
    hard_values = {}
    for start, stop, place in hard.tolist():
        token = text[start:stop].tobytes()
        if place >= 0 and value_fault(token):
            bad_rows.append(_row_of(place, indptr))
        elif place >= 0:
            hard_values[place] = float(token)
        elif label_fault(token):
            bad_rows.append(_row_of(~place, label_indptr) if multilabel else ~place)
        else:
            labels[~place] = float(token) + 0.0
    values = values[: indptr[-1]]
    if n_large and not bad_rows:
        values = _put(values, np.flatnonzero(np.abs(values) >= EXACT_FROM), large[:n_large])
    if hard_values and not bad_rows:
        values = _put(values, np.array([*hard_values]), np.array([*hard_values.values()]))
    if untidy and (repeating := scanner.tidy(indptr, ids, values)) >= 0:
        bad_rows.append(repeating)
    if bad_rows:
        raise BadLine(*diagnose(text[: -scanner.PADDING].tobytes(), min(bad_rows), dialect))

    ids, values = ids[: indptr[-1]], values[: indptr[-1]]
    if multilabel:
        sets = sort_sets(labels[: label_indptr[-1]], label_indptr)
        return Block(indptr, ids, values, *sets), width
    return Block(indptr, ids, values, labels[:rows] if labelled else None), width


def _put(values: np.ndarray, places: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Put the numbers into `values`, which becomes float64 if they need that."""
    numbers = exact_values(numbers)
    values = values.astype(np.promote_types(values.dtype, numbers.dtype), copy=False)
    values[places] = numbers
    return values


def _words(text: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Decode the labels at these places. Also give the first that is too long or not UTF-8."""
    whole, numbers = text.tobytes(), dict[bytes, int]()
    codes = [numbers.setdefault(whole[a:b], len(numbers)) for a, b in spans[:, :2].tolist()]
    if bad := [number for word, number in numbers.items() if word_fault(word)]:
        return np.empty(0), [codes.index(bad[0])]
    return np.array([word.decode() for word in numbers], str)[codes], []


def _row_of(place: int, offsets: np.ndarray) -> int:
    return int(np.searchsorted(offsets, place, side="right")) - 1
