"""Labels as users hold them in Python, to the arrays that a block carries."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from io import BytesIO
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhik.files.inputs import locate, text_lines
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from scipy.sparse import sparray

LabelArrays = tuple[np.ndarray | None, np.ndarray | None]  # a block's `labels` and `label_indptr`

INEXACT = "whole labels past 2^53 would be rounded; give all labels one integer type"
FIRST_WIDE = 2**53  # from here on, a float64 does not keep whole numbers apart
TRUTHS = {"true": 1, "false": 0}
_FEW_CLASSES = 20
_WHOLE = re.compile(r"[-+]?\d+")
FRACTION = re.compile(r"\d+\.(\d*[1-9]\d*)")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def as_labels(y: Any, rows: int, multilabel: bool = False) -> LabelArrays:
    """Convert `y`, which is one label a row, a list of lists, or a 0/1 matrix."""
    if y is None:
        return None, None
    if hasattr(type(y), "compute"):  # on a frame itself, that would find a column
        y = y.compute()
    indptr: np.ndarray | None
    if hasattr(type(y), "tocsr"):
        labels, indptr = _from_indicator(y)
    elif isinstance(y, list | tuple) and y and isinstance(y[0], _COLLECTIONS):
        labels, indptr = _from_lists(y)
    else:
        y = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
        if y.ndim == 2 and (multilabel or y.shape[1] != 1):
            labels, indptr = _from_indicator(y)
        elif y.ndim not in (1, 2):
            raise StreamhikError(f"y must have one entry a row, but its shape is {y.shape}")
        elif y.dtype == object and y.size and isinstance(y.flat[0], _COLLECTIONS):
            labels, indptr = _from_lists(y.ravel())
        else:
            labels = plain_labels(y.ravel())
            indptr = np.arange(len(labels) + 1) if multilabel else None
    count = len(labels) if indptr is None else len(indptr) - 1
    if count != rows:
        raise StreamhikError(f"X has {rows} rows, but y has {count}")
    return labels, indptr


def plain_labels(labels: np.ndarray) -> np.ndarray:
    """Check that the labels are finite numbers, booleans or strings, and give a plain array."""
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        if 0 < sum(isinstance(item, str) for item in items) < len(items):
            odd = next(item for item in items if not isinstance(item, str))
            raise StreamhikError(f"the labels mix strings with {odd!r}; is one missing?")
        labels = np.array(items)
        if labels.dtype.kind == "f" and np.isfinite(labels).all() and labels.tolist() != items:
            raise StreamhikError(INEXACT)
    if labels.dtype == np.longdouble:  # Zarr has no such type
        labels = labels.astype(np.float64)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    if labels.dtype.kind not in "biufU" or labels.ndim != 1:
        raise StreamhikError("Unknown label type: labels are numbers or strings, with none missing")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise StreamhikError("the labels contain NaN or infinity")
    return labels


def is_padded(text: str) -> bool:
    """Whether it is a code such as 01, whose spelling a number would lose."""
    return len(text) > 1 and text[0] == "0" and text.isdecimal()


def is_whole(text: str) -> bool:
    return bool(_WHOLE.fullmatch(text))


def is_wide(text: str) -> bool:
    """Whether it is a whole number that a float64 may round."""
    return is_whole(text) and abs(float(text)) >= FIRST_WIDE


def may_be_classes(counts: Counter[str]) -> bool:
    """Whether the labels repeat too often to be measurements."""
    return len(counts) <= max(_FEW_CLASSES, counts.total() / 2)


def are_versions(texts: Collection[str]) -> bool:
    """Whether a last zero means something, as that of 3.10 does beside 3, 3.1 or 3.9.

    A program that writes numbers gives all of them such zeros, or none.
    """
    fractions = [found[1] for found in map(FRACTION.fullmatch, texts) if found]
    lengths = {*map(len, fractions), *(0 for text in texts if is_whole(text))}
    return len(lengths) > 1 and any(each.endswith("0") for each in fractions)


def label_cost(characters: int) -> int:
    """Return the memory of a label of so many characters, counted in entries of a block."""
    return 1 + characters // 8


def as_targets(labels: np.ndarray) -> np.ndarray:
    """Convert labels to a regression's targets. A code such as 01 or 3.10 counts as a number."""
    for text in dict.fromkeys(labels.tolist()) if labels.dtype.kind == "U" else ():
        if not NUMBER.fullmatch(text):
            raise StreamhikError(
                f"regression needs one number a row as its target, not {text[:40]!r}"
            )
    return labels.astype(float)


def named(codes: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the labels that the codes stand for, and a mask of the missing ones (code -1)."""
    return np.append(names, np.zeros(1, names.dtype))[codes], if_any(codes < 0)


def without_nan(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the labels with 0 for NaN, and a mask of those rows."""
    missing = if_any(np.isnan(labels)) if labels.dtype.kind == "f" else None
    return plain_labels(labels if missing is None else np.where(missing, 0, labels)), missing


def if_any(marks: np.ndarray) -> np.ndarray | None:
    return marks if marks.any() else None


def fit_float64(labels: np.ndarray) -> bool:
    """Whether numeric labels are in the range where a float64 keeps them apart."""
    return labels.dtype.kind not in "iu" or bool(((labels >= -(2**53)) & (labels <= 2**53)).all())


def slice_labels(
    labels: np.ndarray | None, indptr: np.ndarray | None, start: int, stop: int
) -> LabelArrays:
    """Copy the labels of rows `start` to `stop`."""
    if labels is None:
        return None, None
    if indptr is None:
        return labels[start:stop].copy(), None
    offsets = indptr[start : stop + 1]
    return labels[offsets[0] : offsets[-1]].copy(), offsets - offsets[0]


def sort_sets(labels: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row's labels, and drop repeats."""
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    labels = labels[np.lexsort((labels, rows))]
    new = np.ones(len(labels), bool)
    new[1:] = (labels[1:] != labels[:-1]) | (rows[1:] != rows[:-1])
    return labels[new], np.concatenate([[0], np.cumsum(new)])[indptr]


def _from_lists(y: Sequence[Collection[object]] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not all(isinstance(row, _COLLECTIONS) for row in y):
        raise StreamhikError("y mixes single labels with lists of labels")
    flat = np.fromiter(chain.from_iterable(y), object)
    labels = plain_labels(flat) if len(flat) else np.empty(0, np.int64)
    labels, indptr = sort_sets(labels, np.cumsum([0, *map(len, y)]))
    if len(labels) < len(flat):
        raise StreamhikError(
            "a row of y lists a label twice; if y is a 0/1 indicator, pass it as a NumPy array"
        )
    return labels, indptr


def _from_indicator(y: "np.ndarray | sparray") -> tuple[np.ndarray, np.ndarray]:
    from scipy.sparse import csr_array

    if y.dtype.kind in "biuf":
        marks = csr_array(y, copy=True)
        marks.sum_duplicates()
        marks.eliminate_zeros()
        if (marks.data == 1).all():
            return marks.indices.astype(np.int64), marks.indptr.astype(np.int64)
    raise StreamhikError("a 2-D y must hold only 0 and 1, with a column for each label")


def read_labels(path: str) -> np.ndarray:
    """Read a .npy file, or text with one label a line. The labels are numbers if most are."""
    if path.endswith(".npy"):
        with locate(path)[0].open() as file:
            try:
                return np.load(BytesIO(file.read()), allow_pickle=False)
            except (ValueError, EOFError):
                raise StreamhikError(f"{path} is not a whole .npy file of labels") from None
    lines = [line.strip() for line in text_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    numeric = [bool(NUMBER.fullmatch(line)) for line in lines]
    are_numbers = 2 * sum(numeric) > len(lines)
    for number, (line, is_number) in enumerate(zip(lines, numeric, strict=True), 1):
        if not line or (are_numbers and not is_number):
            raise StreamhikError(
                f"{path}, line {number}: {line[:40]!r} is not a label like the rest"
            )
    are_codes = any(map(is_padded, lines)) or any(map(is_wide, lines)) or are_versions(lines)
    return np.array(lines, float if are_numbers and not are_codes else str)
