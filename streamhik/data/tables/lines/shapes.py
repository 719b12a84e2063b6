"""What the keys of JSON objects hold, and the types of Arrow's that fit all of it.

Python reads only the lines that Arrow refuses. It finds new keys and types in them, names a broken
one, or rewrites them so that Arrow can read them.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streamhik.data.labels import FIRST_WIDE
from streamhik.data.tables.cells import BadCell
from streamhik.data.tables.lines.table import decoded_lines

MAX_DEPTH = 32

_TOO_DEEP = f"lists and objects nest deeper than the limit of {MAX_DEPTH}"
_KINDS: dict[type, str] = {dict: "an object", list: "a list"}
_ONE_VALUE = "a single value"


@dataclass
class Shape:
    """What has been seen at one place in the rows. The first value decides its `kind`."""

    kind: str | None = None
    types: set[str] = field(default_factory=set)  # of single values
    keys: dict[str, "Shape"] = field(default_factory=dict)  # of objects
    items: "Shape | None" = None  # of lists

    @property
    def is_wide(self) -> bool:
        """Whether it has whole numbers that only an int64 holds exactly."""
        return "wide" in self.types

    def add(self, value: Any, depth: int = 0) -> int:
        """Widens the shape to hold the value, if it can. Returns how many keys are new."""
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if value is None:
            return 0
        kind = _KINDS.get(type(value), _ONE_VALUE)
        self.kind = self.kind or kind
        if kind != self.kind:  # This is refused only if the column is read.
            Shape().add(value, depth)
            return 0
        if kind == _ONE_VALUE:
            self.types.add(_type_of(value))
            return 0
        if isinstance(value, list):
            items = self.items = self.items or Shape()
            return sum(items.add(item, depth + 1) for item in value)
        new = [key for key in value if key not in self.keys]
        self.keys |= {key: Shape() for key in new}
        return len(new) + sum(self.keys[key].add(each, depth + 1) for key, each in value.items())

    def arrow_type(self, empty: Any) -> Any:
        """Values that share no other type are strings. Nulls alone have the type `empty`."""
        if self.items:
            return pa.list_(self.items.arrow_type(empty))
        if self.kind == _KINDS[dict]:
            return pa.struct({key: shape.arrow_type(empty) for key, shape in self.keys.items()})
        if not self.types:
            return empty
        if self.types <= {"int", "wide"}:
            return pa.int64()
        if self.types <= {"int", "float"}:
            return pa.float64()
        return pa.bool_() if self.types == {"bool"} else pa.large_string()


def _type_of(value: Any) -> str:
    if type(value) is int and abs(value) >= FIRST_WIDE:
        return "wide" if abs(value) < 2**63 else "str"
    return "str" if type(value) is float and math.isinf(value) else type(value).__name__


def objects(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    """Parses each line. NaN, which Python writes though JSON has none, is a null."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_without_repeats,
        parse_constant=lambda word: None if word == "NaN" else float(word),
    )
    for row, line in enumerate(decoded_lines(lines, "UTF-8")):
        try:
            value = decoder.decode(line)
        except RecursionError:
            raise BadCell(row, _TOO_DEEP) from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
            raise BadCell(row, f"the line is not one whole JSON object: {cause}") from None
        except ValueError as error:
            raise BadCell(row, str(error)) from None
        if not isinstance(value, dict):
            raise BadCell(row, 'the line is no JSON object, such as {"x": 1}')
        yield value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for written, value in pairs:
        if (key := written.encode(errors="replace").decode()) in found:
            raise ValueError(f"an object has the key {key[:40]!r} twice")
        found[key] = value
    return found


def rewritten(lines: list[bytes], kind: Any) -> bytes:
    """Writes the lines again with only the fields of Arrow's struct `kind`, each in its type."""
    rows = enumerate(objects(lines))
    texts = (json.dumps(_as_type(each, kind, row, ()), ensure_ascii=False) for row, each in rows)
    return "\n".join(texts).encode(errors="replace")


def _as_type(value: Any, kind: Any, row: int, path: tuple[str, ...]) -> Any:
    if value is None:
        return None
    expected = {pa.StructType: dict, pa.ListType: list}.get(type(kind), str)
    found, usual = (_KINDS.get(each, _ONE_VALUE) for each in (type(value), expected))
    if found != usual:
        raise BadCell(
            row,
            f"{'.'.join(path)!r} holds {found}, where it first held {usual}; write it in one way,"
            " or name its column in --ignore",
        )
    if isinstance(value, list):
        return [_as_type(item, kind.value_type, row, path) for item in value]
    if isinstance(value, dict):
        keys = (key for key in value if kind.get_field_index(key) >= 0)
        return {key: _as_type(value[key], kind[key].type, row, (*path, key)) for key in keys}
    return json.dumps(value) if kind == pa.large_string() and type(value) is not str else value
