"""Rewrites rows of CSV and TSV, as people save them, in a tidy form that Arrow cannot misread.

In that form nothing is quoted, and each row ends in a line feed. A quote is the escape character:
it stands before each delimiter, line feed or quote that belongs to a cell. Arrow's own quoting
serves only plain rows, because it lets an open quote swallow the next rows in silence.
"""

from typing import NamedTuple

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, u64

BADLY_QUOTED = -1  # in place of a row's number of cells

_QUOTE, _BACKSLASH, _BLANK, _TAB, _RETURN, _FEED = b'"\\ \t\r\n'


class Syntax(NamedTuple):
    """How a file writes its rows."""

    delimiter: np.ndarray  # its bytes in UTF-8
    tidy_delimiter: int  # the one byte that takes its place
    backslashes: bool  # whether a backslash escapes a quote
    usual_width: int  # by which a row of TSV shows whether its quotes are text


def tidied(
    text: np.ndarray, syntax: Syntax, width: int, whole: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the tidy text, where each row starts in `text`, and how many cells each has.

    A blank line has no cells, and empty cells past `width` are dropped. Unless the text is known
    to be `whole` rows, a row that reaches its end is the last, since more text might continue it.
    """
    lines = 1 + np.count_nonzero(text == _FEED) + np.count_nonzero(text == _RETURN)
    out = np.empty(2 * len(text) + 1, np.uint8)
    starts, widths = np.empty((2, lines), np.int64)
    size, rows = _copy_rows(text, syntax, width, whole, out, starts, widths)
    return out[:size], starts[:rows], widths[:rows]


@compiled
def _copy_rows(
    text: np.ndarray,
    syntax: Syntax,
    width: int,
    whole: bool,
    out: np.ndarray,
    starts: np.ndarray,
    widths: np.ndarray,
) -> tuple[int, int]:
    at = size = rows = 0
    quoting = True
    while at < len(text):
        end, written, cells = _copy_row(text, at, out, size, syntax, width, quoting)
        unsure = syntax.tidy_delimiter == _TAB and cells == BADLY_QUOTED
        if quoting and unsure and (whole or end < len(text)):
            quoting = False  # In TSV the quotes of such a row are text, so it is copied again.
            continue
        starts[rows], widths[rows] = at, cells
        at, size, rows, quoting = end, written, rows + 1, True
    return size, rows


@inlined
def _copy_row(
    text: np.ndarray, at: int, out: np.ndarray, size: int, syntax: Syntax, width: int, quoting: bool
) -> tuple[int, int, int]:
    """Returns where the row ends in `text` and in `out`, and how many cells it has."""
    mark = syntax.tidy_delimiter
    is_tsv = mark == _TAB
    row_start = cell_start = width_end = size
    cells, tabs, full_lines = 1, 0, 0
    quoted = closed = faulty = False
    blank = True  # whether the cell has had only blanks
    while at < len(text):
        byte = text[u64(at)]
        at += 1
        following = text[u64(at)] if at < len(text) else 0
        tabs += byte == _TAB
        if (byte == _FEED) | (byte == _RETURN):
            at += byte == _RETURN and following == _FEED
            full_lines += is_tsv and tabs >= syntax.usual_width - 1
            byte, tabs = _FEED, 0
            if not quoted or full_lines > 1:  # Lines of TSV that are rows themselves never join.
                break
        elif not quoted and _is_delimiter(text, at - 1, syntax.delimiter):
            at += len(syntax.delimiter) - 1
            width_end = size if cells == width else width_end
            out[u64(size)] = mark
            size = cell_start = size + 1
            cells, closed, blank = cells + 1, False, True
            continue
        elif byte == _QUOTE and quoting and blank and not (is_tsv and size > cell_start):
            size, quoted, blank = cell_start, True, False
            continue
        elif (byte == _QUOTE and quoted and following == _QUOTE) or (
            byte == _BACKSLASH and syntax.backslashes and following in (_QUOTE, _BACKSLASH)
        ):
            byte, at = following, at + 1
        elif byte == _QUOTE and quoted:
            quoted, closed = False, True
            continue
        elif closed and byte == _BLANK and not is_tsv:
            continue
        faulty |= closed
        blank &= (byte == _BLANK) | (byte == _TAB)
        out[u64(size)] = _QUOTE
        size += (byte == mark) | (byte == _QUOTE) | (byte == _FEED)
        out[u64(size)] = byte
        size += 1
    faulty |= quoted or (is_tsv and quoting and (full_lines > 1 or cells != syntax.usual_width))
    if cells == 1 and blank:
        size, cells = row_start, 0
    elif cells > width and size - width_end == cells - width:
        size, cells = width_end, width
    out[u64(size)] = _FEED
    return at, size + 1, BADLY_QUOTED if faulty else cells


@inlined
def _is_delimiter(text: np.ndarray, at: int, delimiter: np.ndarray) -> bool:
    if text[u64(at)] != delimiter[0]:
        return False
    same = at + len(delimiter) <= len(text)
    for k in range(1, len(delimiter)):
        same = same and text[at + k] == delimiter[k]
    return same
