"""Whether a delimited file has a header, and which lines above it are only a title."""

import re
from collections.abc import Sequence
from itertools import takewhile

from streamhik.data.names.selection import Selection, position
from streamhik.data.tables.cells import MISSING, NO_NUMBER, look_like_numbers
from streamhik.data.tables.delimited.text import DelimitedText, Row

_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_TIME = re.compile(r"\d\d?:\d\d.*")


def find_header(text: DelimitedText, rows: Sequence[Row], selection: Selection) -> int | None:
    """Returns the header's index in `rows`. Only above a header can a line be a mere title."""
    given = selection.dialect.get("header")
    if given is False:
        return None
    titles = _titles(rows[:_TITLE_ROWS], text.usual_width)
    narrow = [at for at in range(titles) if any(rows[at].cells[1:])]  # a header, if rows are uneven
    for at in [titles, *narrow[-1:], 0] if 0 < titles < len(rows) else [0]:
        first = [cell.strip() for cell in rows[at].cells]
        below = [row.cells for row in rows[at + 1 : at + _SAMPLE_ROWS]]
        columns = [{row[n].strip() for row in below if n < len(row)} for n in range(len(first))]
        if given or _is_named(first, columns, selection):
            return at
        found = _stands_out(first, columns, selection)
        if found is None:
            raise text.error(
                rows[at].start, "this may be a header or a row; give --header or --no-header"
            )
        if found:
            return at
    return None


def _titles(rows: Sequence[Row], width: int) -> int:
    """Counts the first rows that are comments or phrases. One phrase may hold the delimiter."""
    cut = 0

    def is_title(row: Row) -> bool:
        nonlocal cut
        if width == 1 or any(row.cells[width - 1 :]):
            return row.cells[0].startswith("#") and len(row.cells) != width
        if row.cells[0].startswith("#") and len(row.cells) < width:
            return True
        if any(row.cells[1:]):
            cut += 1
            return cut == 1 and len(row.cells) < width and not any(map(_is_value, row.cells))
        return not _is_value(row.cells[0])

    return len([*takewhile(is_title, rows)])


def _is_named(first: list[str], columns: list[set[str]], selection: Selection) -> bool:
    """Whether the row has the name of the label, or most of the names that the model knows."""
    like = selection.like
    if like and not like.headerless and 2 * len({*like.names} & {*first}) > len(like.names):
        return True
    label = "label" if selection.asked.label is None else str(selection.asked.label)
    at = None if re.fullmatch(r"-?\d+", label) else position(first, label)
    return at is not None and first[at] not in columns[at]


def _stands_out(first: list[str], columns: list[set[str]], selection: Selection) -> bool | None:
    """Whether the row is unlike those below it. None is for one that may be either."""
    like = selection.like
    gaps = {*MISSING, *NO_NUMBER, *selection.dialect.get("missing", ())}
    heads = [
        (cell, column)
        for cell, column in zip(first, columns, strict=True)
        if 2 * sum(map(_is_value, column - gaps)) > len(column - gaps)
    ]
    values = [cell for cell, _ in heads if _is_value(cell)]
    words = [cell for cell, column in heads if not (cell in gaps or _is_value(cell))]
    if words:
        return True if len(words) >= len(values) or _rise(values) else None
    if like and like.headerless:
        return False
    counted = first[not first[0] :]
    if len(counted) > 2 and counted == [*map(str, range(len(counted)))]:  # as pandas names columns
        whole = all(cell.isdecimal() for column in columns for cell in column)
        return None if whole and len(counted) < 6 else True
    if heads or all(_is_value(cell) or cell in gaps for cell in first):
        return False
    # Among words, a row's label comes again, and a name does not.
    at = None if like else position([""] * len(first), str(selection.asked.label))
    return at is None or not (first[at] in columns[at] or first[at] in gaps)


def _rise(cells: list[str]) -> bool:
    """Whether the cells are rising numbers, as years or wavelengths in a header are."""
    numbers = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
    return len(numbers) == len(cells) > 2 and numbers == sorted(set(numbers))


def _is_value(cell: str) -> bool:
    return look_like_numbers({cell.strip()}, True) or bool(_TIME.fullmatch(cell))
