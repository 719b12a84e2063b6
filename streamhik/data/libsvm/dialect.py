"""What the first rows of a file say about the rest."""

import re
from typing import Literal, NamedTuple

_ROW = re.compile(rb"(?<![^\r\n])(?:\xef\xbb\xbf)?+[ \t]*+([^\s#]\S*+)([^\r\n#]*+)")
_PAIRS = re.compile(rb"(?:^|\s)(?:qid|\d+):[-+.\d]+(?:[eE][-+]?\d+)?(?:\s|$)")
_NUMBERS = re.compile(rb"([-+.\d,]+([eE][-+]?\d+)?|[-+]?(nan|inf|infinity))", re.IGNORECASE)
_COUNTS = re.compile(rb"(?:\xef\xbb\xbf)?(\d{1,18})[ \t]+(\d{1,18})[ \t]+\d+[ \t]*(?=[\r\n])")


class Dialect(NamedTuple):
    labels: Literal["numbers", "strings"] | None = "numbers"
    multilabel: bool = False


class Counts(NamedTuple):
    """The Extreme Classification Repository's header: rows, features and labels."""

    rows: int
    features: int
    length: int  # in bytes


def dialect_of(head: bytes, multilabel: bool) -> Dialect:
    """Judge the labels. They are strings only if most are, so one mistyped number is refused."""
    firsts = [row[1] for row in _ROW.finditer(head)]
    labels = [first for first in firsts if b":" not in first]
    if firsts and not labels and not multilabel:
        return Dialect(None)
    words = sum(not _NUMBERS.fullmatch(label) for label in labels)
    are_words = 2 * words > len(labels) and _PAIRS.search(head)
    return Dialect("strings" if are_words else "numbers", multilabel)


def has_pairs(head: bytes) -> bool:
    """Whether the first row is LIBSVM text, whatever the file is called."""
    row = _ROW.search(head)
    return bool(row and _PAIRS.search(row[0]) and not re.search(rb"[,;]", row[2]))


def is_all_pairs(head: bytes) -> bool:
    """Whether most rows have only pairs after their label, unlike a sentence with 10:30 in it."""
    rows = [(row[2] or row[1]).split() for row in _ROW.finditer(head) if row[2] or b":" in row[1]]
    return 2 * sum(all(map(_PAIRS.fullmatch, words)) for words in rows) > len(rows)


def counts_in(head: bytes) -> Counts | None:
    header = _COUNTS.match(head)
    return Counts(int(header[1]), int(header[2]), header.end()) if header else None
