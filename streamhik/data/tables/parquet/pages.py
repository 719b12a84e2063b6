"""The sizes of a Parquet file's pages, which only their own headers tell.

Arrow holds a whole page of each column. Writers aim at 1 MB, but some look only every 1,024 rows,
so that a page of long texts can have hundreds.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

_LARGE_BYTES = 4 << 20  # of a column in one group of rows, for its pages to be looked at
_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12  # types in Thrift's compact protocol
_SIZE, _PACKED_SIZE, _DATA, _DICTIONARY, _DATA_V2 = 2, 3, 5, 7, 8  # fields of a page's header
_DAMAGE = (LookupError, TypeError, ValueError, OverflowError, RecursionError)


class PageSizes(NamedTuple):
    """What reading a column takes in one group of rows."""

    held_bytes: int  # for its dictionary, and its largest page both compressed and not
    cell_bytes: int  # on average, in the page where that is largest


def large_texts(path: str, footer: Any) -> dict[tuple[int, int], PageSizes]:
    """The pages of the large columns of text, by the numbers of their group and their leaf."""
    found = {}
    columns = map(footer.schema.column, range(footer.num_columns))
    texts = [leaf for leaf, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"]
    with open(path, "rb") as file:
        for number, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
            for leaf in texts if group.total_byte_size > _LARGE_BYTES else ():
                if (chunk := group.column(leaf)).total_uncompressed_size > _LARGE_BYTES:
                    with suppress(*_DAMAGE):  # Arrow reports it, if the column is read
                        found[number, leaf] = _pages(file, chunk)
    return found


def _pages(file: BinaryIO, chunk: Any) -> PageSizes:
    dictionary = buffer = held = cell_bytes = 0
    for header in _headers(file, chunk):
        size = header[_SIZE]
        count = (header.get(_DATA) or header.get(_DATA_V2) or header[_DICTIONARY])[1]
        dictionary += size * (_DICTIONARY in header)
        growth = size * (size > buffer)  # while the buffer grows, the old one is held too
        held, buffer = max(held, header[_PACKED_SIZE] + buffer + growth), max(buffer, size)
        cell_bytes = max(cell_bytes, size // max(count, 1))
    return PageSizes(dictionary + held, cell_bytes)


def _headers(file: BinaryIO, chunk: Any) -> Iterator[dict[int, Any]]:
    start = file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
    while file.tell() < start + chunk.total_compressed_size:
        yield (header := _struct(file))
        file.seek(header[_PACKED_SIZE], 1)


def _struct(file: BinaryIO) -> dict[int, Any]:
    """Reads the whole numbers, which are not negative, and the inner structs, by their fields."""
    fields: dict[int, Any] = {}
    field = 0
    while byte := file.read(1)[0]:
        field = field + (byte >> 4) if byte >> 4 else _varint(file) >> 1
        if (kind := byte & 15) in _INTEGERS:
            fields[field] = _varint(file) >> 1
        elif kind == _STRUCT:
            fields[field] = _struct(file)
        elif kind == _BINARY:
            file.seek(_varint(file), 1)
    return fields


def _varint(file: BinaryIO) -> int:
    byte = file.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * _varint(file)
