"""Finds the line breaks that are outside quotes. As in DuckDB, only a cell's start may open one."""

import numpy as np

from streamhik.runtime.compiler import compiled, inlined, u64

_QUOTE, _BLANK, _RETURN, _FEED = b'" \r\n'


def rows_end(lines: bytes, delimiter: bytes, quoted: bool) -> int:
    """Where the last whole row ends. The lines start a row, or else within a `quoted` cell."""
    text, mark = (np.frombuffer(each, np.uint8) for each in (lines, delimiter))
    return int(_rows_end(text, mark, quoted))


@compiled
def _rows_end(text: np.ndarray, delimiter: np.ndarray, quoted: bool) -> int:
    end = 0
    closed = -2  # the last closing quote; another right after it makes the two one of the text
    for at in range(len(text)):
        byte = text[u64(at)]
        if byte == _QUOTE:
            if quoted:
                quoted, closed = False, at
            else:
                start = at - (at > 0 and text[at - 1] == _BLANK and delimiter[0] != _BLANK)
                quoted = closed == at - 1 or _starts_cell(text, start, delimiter)
        elif ((byte == _FEED) | (byte == _RETURN)) & (not quoted):
            end = at + 1
    return end


@inlined
def _starts_cell(text: np.ndarray, at: int, delimiter: np.ndarray) -> bool:
    if at == 0 or text[at - 1] == _FEED or text[at - 1] == _RETURN:
        return True
    first = at - len(delimiter)
    follows = first >= 0
    for k in range(len(delimiter)):
        follows = follows and text[first + k] == delimiter[k]
    return follows
