"""Whether a delimited file's decimal mark is a point or a comma."""

import re
from collections import Counter
from collections.abc import Sequence

from streamhik.data.labels import is_whole, may_be_classes
from streamhik.data.tables.cells import NO_MARK, THOUSANDS

NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *", re.ASCII)


def decimal_of(columns: Sequence[Sequence[str]], delimiter: str) -> str:
    """A comma, if the columns of numbers have no other mark. 1,234 and 1.234 tell nothing.

    Where nothing tells, and 1.234 may well be a thousand and more, it is `NO_MARK`.
    """
    if delimiter == ",":
        return "."
    marks: set[str] = set()
    doubtful = delimiter == ";"
    for column in columns:
        numbers = [cell.strip() for cell in column if NUMBER.fullmatch(cell.replace(",", "."))]
        if 2 * len(numbers) > len(column):
            telling = [cell for cell in numbers if not THOUSANDS.fullmatch(cell)]
            marks.update(*telling)
            doubtful |= len(telling) < len(numbers) and any(map(is_whole, telling))
    return "." if "." in marks else "," if "," in marks else NO_MARK if doubtful else "."


def may_be_lists(labels: Sequence[str], delimiter: str) -> bool:
    """Whether labels such as 2,3 may each be two, where no other column has a decimal comma."""
    return delimiter != ";" or may_be_classes(Counter(labels))
