"""Explains why the scanner refused a line."""

import math
import re
from itertools import islice

from streamhik.data.libsvm.dialect import Dialect, counts_in
from streamhik.data.libsvm.scanner import MAX_ID

_ROW = re.compile(rb"(?<![^\r\n])(?:\xef\xbb\xbf)?+[ \t]*+([^\r\n#]+)")
_NUMBER = re.compile(rb"[+-]?(\d++\.?+\d*+|\.\d++)([eE][+-]?\d++)?")
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_LONGEST_WORD = 256
_IN_LABELS = bytes(range(ord(" ") + 1, 256))
_OTHER_FORMATS = {
    rb"(?i)@(relation|attribute|data)\b|%(?!%)": "ARFF; save it as CSV",
    rb"%%MatrixMarket": "a Matrix Market file; read it with scipy.io.mmread",
    rb"[^|]*(?<![^ \t])('\S*)?\|": "Vowpal Wabbit's text, whose features have names and no ids",
    rb"\S+\s+\d+:\d+:[-+.\d]": "libffm's field:id:value; take the fields out",
}
_OTHER_FILES = {
    (b"\xff\xfe", b"\xfe\xff"): "this is UTF-16 or UTF-32 text; save it as UTF-8",
    (b"\x1f\x8b",): "this is gzip data; end the name in .gz, or pipe it through zcat",
    (b"BZh",): "this is bzip2 data; end the name in .bz2, or pipe it through bzcat",
    (b"\xfd7zXZ",): "this is xz data; end the name in .xz, or pipe it through xzcat",
    (b"\x28\xb5\x2f\xfd",): "this is zstd data; end the name in .zst, or pipe it through zstdcat",
    (b"PK\x03\x04",): "this is a zip archive; end the name in .zip, or unpack it",
}


class BadLine(Exception):
    """A fault in a buffer of text. Whoever read the buffer knows the file and the line number."""

    def __init__(self, offset: int, cause: str) -> None:
        self.offset, self.cause = offset, cause


def diagnose(text: bytes, row: int, dialect: Dialect) -> tuple[int, str]:
    """Return where row number `row` of `text` starts, and what is wrong with it."""
    line = next(islice(_ROW.finditer(text), row, None))
    return line.start(), _line_fault(line[1], dialect) or "this is not LIBSVM text"


def value_fault(token: bytes) -> str | None:
    if fault := _number_fault(token):
        return fault
    if abs(float(token)) >= _FLOAT32_OVERFLOW:
        return "is too large for float32, whose limit is 3.4e38"
    return None


def label_fault(token: bytes) -> str | None:
    if fault := _number_fault(token):
        return fault
    digits = token.lstrip(b"+-0")
    if math.isinf(float(token)) or (digits.isdigit() and int(digits) != float(digits)):
        return "is too large to keep exactly; whole labels are exact up to 2^53"
    return None


def word_fault(token: bytes) -> str | None:
    if not 0 < len(token) <= _LONGEST_WORD:
        return f"is empty, or longer than the limit of {_LONGEST_WORD} bytes"
    if b":" in token:
        return "has a colon"
    return None if token.decode(errors="ignore").encode() == token else "is not UTF-8"


def _number_fault(token: bytes) -> str | None:
    if _NUMBER.fullmatch(token):
        return None
    if _NUMBER.fullmatch(token.replace(b",", b".")):
        return "has a comma; write decimals with a point, and no thousands separator"
    if token.endswith((b",", b";")):
        return "ends in a comma or semicolon; separate pairs with blanks"
    if token.lstrip(b"+-").lower() in (b"nan", b"inf", b"infinity"):
        return "is not a finite number"
    return "is not a number"


def _line_fault(line: bytes, dialect: Dialect) -> str | None:
    multilabel, words = dialect.multilabel, dialect.labels == "strings"
    for starts, advice in _OTHER_FILES.items():
        if line.startswith(starts):
            return advice
    if line[257:262] == b"ustar":
        return "this is a tar archive; end the name in .tar, or unpack it"
    if b"\0" in line:
        return "this is binary data or UTF-16, not LIBSVM text (it has NUL bytes)"
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, line):
            return f"this is not LIBSVM text, but {what}"
    if counts_in(line + b"\n"):
        return (
            "this is not a row of LIBSVM text; as the Extreme Classification header it needs"
            " --multilabel, and as a row of a table it needs --label"
        )
    if odd := re.compile(rb"[^\t -~]").search(
        line, len(line) - len(line.lstrip(_IN_LABELS)) if words else 0
    ):
        character = line[odd.start() : odd.start() + 4].decode(errors="replace")[0]
        return f"the character {character!a} cannot stand outside a comment in LIBSVM text"

    head = re.match(rb"([^ \t,]*+(?:,[ \t]*+[^ \t,]*+)*+)(.*)", line)
    assert head is not None
    first, tokens = head[1], head[2].split()
    if b":" not in line and (len(tokens) > 1 or re.search(rb"[;,].*[;,]|;|[A-Za-z].*,", line)):
        return (
            "this is not LIBSVM text (label id:value id:value ...); it looks like a table or CSV,"
            " which needs --label or a name that ends in .csv"
        )
    if b":" in first and b"," not in first.partition(b":")[0]:
        if dialect.labels and not multilabel:
            return f"the label is missing: the row starts with {_show(first)}, and others have one"
        tokens = line.split()
    elif not dialect.labels:
        return f"the row starts with the label {_show(first)}, but it is missing from earlier rows"
    elif b"," in first and not multilabel:
        if b":" in first:
            return "this is not LIBSVM text: blanks, not commas, separate the label and the pairs"
        return f"the label {_show(first)} has a comma; for several labels a row, use --multilabel"
    else:
        for label in first.split(b","):
            if fault := (word_fault if words else label_fault)(label.strip()):
                hint = "" if b":" in line else "; this is not LIBSVM text, or a title without '#'"
                return f"the label {_show(label.strip())} {fault}{hint}"
    if tokens and tokens[0].startswith(b"qid:"):
        if not re.fullmatch(rb"qid:-?\d+", tokens[0]):
            return f"the query id in {_show(tokens[0])} is not a whole number"
        del tokens[0]
    return _pairs_fault(tokens)


def _pairs_fault(tokens: list[bytes]) -> str | None:
    seen = set()
    for token in tokens:
        name, colon, value = token.partition(b":")
        if not (colon and name and value):
            return f"{_show(token)} is not an id:value pair"
        if name == b"qid":
            return f"{_show(token)} must come right after the label"
        if not name.isdigit():
            return f"the feature id {_show(name)} is not a whole number from 0 up"
        feature = int(name.lstrip(b"0")[:20] or b"0")
        if feature > MAX_ID:
            return f"the feature id {_show(name)} is past the limit of {MAX_ID} (2^63 - 2)"
        if fault := value_fault(value):
            return f"the value {_show(value)} of feature {feature} {fault}"
        if feature in seen:
            return f"the feature id {feature} appears twice in the row"
        seen.add(feature)
    return None


def _show(token: bytes) -> str:
    return repr(token[:40].decode(errors="replace") + "..." * (len(token) > 40))
