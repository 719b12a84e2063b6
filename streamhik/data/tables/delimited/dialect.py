"""Finds a file's delimiter and its decimal mark from its first rows."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from typing import NamedTuple

from streamhik.data.labels import NUMBER, is_whole, may_be_classes
from streamhik.data.tables.cells import NO_MARK, THOUSANDS

_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 1000


class _Shape(NamedTuple):
    share: float  # of the rows that have the width
    rows: int
    width: int


def delimiter_of(head: str, given: str | None, suffix: str) -> tuple[str, int]:
    """Returns the given delimiter or else the likeliest, and the usual number of cells in a row."""
    lines = [*islice(filter(str.strip, StringIO(head)), _SAMPLE_LINES)]
    shapes = {each: _shape(lines, each) for each in given or _DELIMITERS}
    delimiter = given or _likeliest(shapes, head, suffix)
    return delimiter, shapes[delimiter].width


def _shape(lines: list[str], delimiter: str) -> _Shape:
    """Finds the commonest number of cells in a row."""
    readings: list[Counter[int]] = [Counter()]
    with suppress(csv.Error):
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
        readings[0].update(map(len, rows))
    if delimiter == "\t":  # where a quote may be text
        readings.append(Counter(line.count("\t") + 1 for line in lines))
    shapes = [_Shape(n / each.total(), n, width) for each in readings for width, n in each.items()]
    wide = [shape for shape in shapes if shape.width > 1 and shape.share > 0.2]
    return max(wide, default=_Shape(0, 0, 1))


def _likeliest(shapes: dict[str, _Shape], head: str, suffix: str) -> str:
    tabs = all("\t" in line for line in StringIO(head) if line.strip()) and ",\t" not in head
    if tabs or (suffix in (".tsv", ".tab") and shapes["\t"].share > 0.5):
        return "\t"
    # Decimal commas alone can make one more cell than the true delimiter does.
    ranks = {each: (shape.share, shape.width + (each in "\t;")) for each, shape in shapes.items()}
    best = max(ranks, key=ranks.__getitem__)
    return best if shapes[best].share else ","


def decimal_of(columns: Sequence[Sequence[str]], delimiter: str) -> str:
    """Returns a comma if the columns of numbers have no other mark, and otherwise a point.

    1,234 and 1.234 show no mark. If no number shows one, and 1.234 may well mean 1234, it returns
    `NO_MARK`.
    """
    if delimiter == ",":
        return "."
    marks: set[str] = set()
    doubtful = delimiter == ";"
    for column in columns:
        numbers = [cell for cell in column if NUMBER.fullmatch(cell.replace(",", "."))]
        if 2 * len(numbers) > len(column):
            telling = [cell for cell in numbers if not THOUSANDS.fullmatch(cell)]
            marks.update(*telling)
            doubtful |= len(telling) < len(numbers) and any(map(is_whole, telling))
    return "." if "." in marks else "," if "," in marks else NO_MARK if doubtful else "."


def may_be_lists(labels: Sequence[str], delimiter: str) -> bool:
    """Whether a label such as 2,3 may be two labels, and not a number with a decimal comma."""
    return delimiter != ";" or may_be_classes(Counter(labels))
