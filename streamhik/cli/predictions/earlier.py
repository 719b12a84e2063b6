"""Tells a file that `predict` wrote, and so may replace, from one of data, labels or weights."""

import json
import re

from streamhik.files.outputs import HEAD_BYTES
from streamhik.models.metrics.rule import Rule, label_text
from streamhik.runtime.printable import printable

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_NUMBER = r"-?(?:[\d.]++(?:e[-+]\d+)?|inf|nan)"
_SCORED = re.compile(rf"((?:{_QUOTED}|\S)*+)((?: {_NUMBER})++)")
_COMPUTED = re.compile(r"[\d.]{9}")  # more digits than people give a weight or a target


def are_predictions(rule: Rule, row_names: bool, head: bytes) -> bool:
    """Whether a file that starts so has answers of this rule, or scores under their own header."""
    *lines, rest = head.decode(errors="replace").split("\n")
    if not lines or (rest and len(head) < HEAD_BYTES):
        return False
    header = lines.pop(0) if lines[0].startswith("# ") else ""
    if row_names:
        lines = [line.split("\t", 1)[-1] for line in lines]
    if header:
        classes = re.findall(rf"{_QUOTED}|\S+", header[2:])
        return bool(lines) and _have_scores(lines, classes)
    if rule.regression:
        return all(map(_is_value, lines)) and any(map(_COMPUTED.search, lines))
    names = set(map(label_text, rule.classes))
    names |= {printable(json.dumps(name, ensure_ascii=False)) for name in names}
    return all(_is_answer(line, names) for line in lines)


def _have_scores(lines: list[str], classes: list[str]) -> bool:
    names = set(classes)
    counts = (1, len(classes))
    found = map(_SCORED.fullmatch, lines)
    return all(
        each and _labels(each[1], names) >= 0 and each[2].count(" ") in counts for each in found
    )


def _is_value(line: str) -> bool:
    try:
        return f"{float(line):.12g}" == line
    except ValueError:
        return False


def _is_answer(line: str, names: set[str]) -> bool:
    """A label, a list of labels, or such a list with a score for each."""
    if line in names or _labels(line, names) >= 0:
        return True
    scored = _SCORED.fullmatch(line)
    return scored is not None and _labels(scored[1], names) == scored[2].count(" ")


def _labels(answer: str, names: set[str]) -> int:
    """How many different classes it lists, or -1 if it is no such list."""
    listed = re.findall(rf"{_QUOTED}|[^,]+", answer)
    is_list = ",".join(listed) == answer and len(names.intersection(listed)) == len(listed)
    return len(listed) if is_list else -1
