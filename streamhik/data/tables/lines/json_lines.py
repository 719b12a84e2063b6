"""JSON Lines, whose pieces Arrow parses. The fields of an object within a row are columns too."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamhik.data.labels import FIRST_WIDE
from streamhik.data.names.selection import Selection
from streamhik.data.tables.arrow.arrays import POOL, as_numbers, as_strings, decoded
from streamhik.data.tables.arrow.nested import is_vector
from streamhik.data.tables.cells import (
    BadCell,
    Column,
    Lists,
    Strings,
    Table,
    missing_in,
    placed,
    with_missing,
)
from streamhik.data.tables.delimited.text import MAX_COLUMNS
from streamhik.data.tables.lines.shapes import Shape, objects, rewritten
from streamhik.data.tables.lines.table import PIECE_BYTES, LineTable
from streamhik.files.inputs import HEAD_BYTES, PlainCopy
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import Threads

_PIECE_CELLS = 1 << 20  # since Arrow gives each row a cell for every key, even if it has few
_KEY_BYTES = 16 << 10
# Spark writes a dense vector without the fields that only a sparse one needs.
_DENSE_VECTOR = pa.struct({"type": pa.int64(), "values": pa.list_(pa.float64())})
_SPARSE_FIELDS = pa.struct({"size": pa.int64(), "indices": pa.list_(pa.int64())})

Path = tuple[str, ...]  # the keys that lead to a column


class JsonLines(LineTable):
    """Any row may bring a new key or type, so a first read of all rows finds the columns."""

    typed = True

    def __init__(self, plain: PlainCopy, missing: tuple[str, ...]) -> None:
        super().__init__(plain)
        self.missing = missing

    @classmethod
    def opened(cls, copies: Sequence[PlainCopy], selection: Selection) -> list[Table]:
        """Opens files with the same columns, since a writer may leave out a key that is null."""
        tables = [cls(copy, missing_in(selection.dialect)) for copy in copies]
        shape, keys = Shape(), 0
        with progress.stage("keys", sum(table.size or 0 for table in tables)) as bar:
            for table in tables:
                keys = table._widen(shape, keys, selection.threads, bar)
        for table in tables:
            table._describe(shape)
        return [*tables]

    def _describe(self, shape: Shape) -> None:
        self._fields = [*_fields(shape.arrow_type(pa.large_string()))]
        self.headers = [".".join(path) for path, _ in self._fields]
        if not self.headers:
            raise StreamhikError(f"{self.name} is empty: its rows have no keys")
        kinds = [kind for _, kind in self._fields]
        self.textual = [kind == pa.large_string() for kind in kinds]
        self.dated = [False] * len(kinds)
        self.nested = {".".join(path) for path, kind in self._fields if pa.types.is_nested(kind)}
        self.reader_bytes += _KEY_BYTES * len(kinds)
        self._limit_pieces(len(kinds))

    def _limit_pieces(self, keys: int) -> None:
        self._most_bytes = min(_PIECE_CELLS // (keys + 1) * self._row_bytes, PIECE_BYTES)

    def _widen(self, shape: Shape, keys: int, threads: Threads, bar: Any) -> int:
        """Widens a shape that has so many keys by all rows, and returns how many it then has.

        Arrow checks each piece against what is known, and Python learns from those that it refuses.
        """
        known = shape.arrow_type(pa.null())
        self._most_bytes = HEAD_BYTES

        def check(span: tuple[int, int]) -> tuple[int, int, bool]:
            return *span, self._fits(self._text(*span), known, shape)

        for start, stop, fits in threads.map(check, self._ranges()):
            if not fits:
                with placed(partial(self._place, start, stop)):
                    keys = _learn(shape, keys, self._rows(self._text(start, stop)))
                known = shape.arrow_type(pa.null())
            self._limit_pieces(keys)
            bar.advance(stop - start, 0)
        return keys

    def _fits(self, text: bytes, kind: Any, shape: Shape) -> bool:
        """Whether each line is one object, which Arrow's struct `kind` holds exactly."""
        if not kind.num_fields:
            return False
        try:
            table = _parsed(text, kind, "error")
        except pa.ArrowException:
            return False
        arrays = (
            (each, shape.keys[key]) for key in table.column_names for each in table[key].chunks
        )
        return len(table) == len(self._rows(text)) and not any(starmap(_turns_wide, arrays))

    def _columns(self, wanted: Mapping[int, bool], text: bytes) -> list[Column]:
        kind = _struct(self._fields[at] for at in {max(at, ~at) for at in wanted})
        try:
            table = _parsed(text, kind)
        except pa.ArrowException:
            table = _parsed(rewritten(self._rows(text), kind), kind)
        return [self._column(table, at, strings) for at, strings in wanted.items()]

    def _column(self, table: Any, at: int, strings: bool) -> Column:
        (first, *inner), kind = self._fields[max(at, ~at)]
        array = decoded(table[first]) if len(table) else pa.nulls(0, table[first].type, POOL)
        for key in inner:
            array = pc.struct_field(array, [array.type.get_field_index(key)], memory_pool=POOL)
        if at < 0:
            return Strings(array)
        if pa.types.is_nested(kind):
            return Lists(array, self.missing)
        if strings or self.textual[at]:
            return Strings(as_strings(array), self.missing)
        return with_missing(as_numbers(array), self.missing)


def _learn(shape: Shape, keys: int, lines: list[bytes]) -> int:
    """Adds the lines to the shape, and their new keys to the count."""
    for row, value in enumerate(objects(lines)):
        try:
            keys += shape.add(value)
        except ValueError as error:
            raise BadCell(row, str(error)) from None
        if keys > MAX_COLUMNS:
            raise BadCell(
                row,
                f"the rows up to here have more than the limit of {MAX_COLUMNS:,} different keys;"
                " wider data can be lists, or LIBSVM text",
            )
    return keys


def _parsed(text: bytes, kind: Any, other_keys: str = "ignore") -> Any:
    text += b"\n"  # Arrow refuses a file of no bytes.
    # A thread of Arrow's may be the last to hold the buffer, and cannot free Python's at exit.
    buffer = pa.allocate_buffer(len(text), POOL)
    np.frombuffer(buffer, np.uint8)[:] = np.frombuffer(text, np.uint8)
    return pyarrow.json.read_json(
        pa.BufferReader(buffer),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(pa.schema(kind), unexpected_field_behavior=other_keys),
        POOL,
    )


def _turns_wide(array: Any, shape: Shape) -> bool:
    """Whether the array brings a number so large that a float may have rounded it, or would."""
    if pa.types.is_struct(array.type):
        shapes = (shape.keys[each.name] for each in array.type)
        return any(map(_turns_wide, array.flatten(POOL), shapes))
    if shape.items and pa.types.is_list(array.type):
        return _turns_wide(array.values, shape.items)
    may_round = array.type == pa.float64() or (array.type == pa.int64() and not shape.is_wide)
    return may_round and len(array) > 0 and bool((np.abs(as_numbers(array)) >= FIRST_WIDE).any())


def _fields(kind: Any, above: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields the columns in Arrow's struct, with their types. A vector of Spark's is one."""
    for each in kind if pa.types.is_struct(kind) else ():
        if each.type == _DENSE_VECTOR:
            yield (*above, each.name), pa.struct([*each.type, *_SPARSE_FIELDS])
        elif pa.types.is_struct(each.type) and not is_vector(each.type):
            yield from _fields(each.type, (*above, each.name))
        else:
            yield (*above, each.name), each.type


def _struct(fields: Iterable[tuple[Path, Any]]) -> Any:
    """Returns Arrow's struct that has only these columns."""
    own: dict[str, Any] = {}
    inner: dict[str, list[tuple[Path, Any]]] = {}
    for path, kind in fields:
        if path[1:]:
            inner.setdefault(path[0], []).append((path[1:], kind))
        else:
            own[path[0]] = kind
    return pa.struct(own | {key: _struct(each) for key, each in inner.items()})
