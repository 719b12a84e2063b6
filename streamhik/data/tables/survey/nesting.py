"""Which columns hold several values a row, and whether as lists, arrays, vectors or maps."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from streamhik.data.names.columns import Kind, Nested, listed
from streamhik.data.names.selection import Selection
from streamhik.data.tables.cells import BadCell, Column, Lists, Table, number_of
from streamhik.data.tables.delimited.text import MAX_COLUMNS
from streamhik.data.tables.survey.label_sets import SEPARATORS
from streamhik.data.tables.survey.roles import resolved
from streamhik.runtime.errors import StreamhikError

_JUDGED_CELLS = 2000
_JUDGED_CHARACTERS = 1 << 19
_FEW_CELLS = 20  # such as [0, 10], which are categories
_LEAST_CUT = 0.2  # of the distinct cells, that have the separator
_LEAST_REPEATS = 3  # distinct cells that have an item, on average
_PHRASE_WORDS = 3
_QUOTED = re.compile(r"""\[\s*['"]""")


def told_lists(
    table: Table, features: Collection[str], told: Mapping[str, Kind], selection: Selection
) -> list[str]:
    """Returns the columns of --list, and refuses that flag or --separator where it does nothing."""
    names = resolved(table, selection.asked.list, "list")
    known = selection.like.kinds if selection.like else {}
    kinds = known if selection.keeps_columns else dict.fromkeys(features, "list") | {**told}
    numeric = resolved(table, selection.asked.numeric, "numeric")
    if odd := [name for name in names if kinds.get(name) != "list" or name in numeric]:
        raise StreamhikError(
            f"--list: {listed(odd)} is no feature, or the model or a flag gives it another kind"
        )
    if selection.asked.separator and not (
        names or selection.asked.multilabel or "list" in known.values()
    ):
        raise StreamhikError("--separator is for the columns of --list, or for --multilabel")
    return names


class TypedCells:
    """Looks at a column of `Lists` until it knows their kind. Without any item they have none."""

    def __init__(self, name: str, is_list: bool) -> None:
        self._name, self._is_list = name, is_list
        self._sizes: set[int] = set()
        self.nested: Nested | None = None

    def add(self, cells: Column) -> bool:
        from pyarrow import types

        from streamhik.data.tables.arrow.nested import is_vector
        from streamhik.data.tables.nested import vector_sizes

        if not (isinstance(cells, Lists) and (sizes := cells.sizes()).any()):
            return False
        kind, items = cells.array.type, int(sizes.mean()) + 1
        if is_vector(kind) or types.is_map(kind):
            if self._is_list:
                raise BadCell(0, f"--list: column {self._name!r} holds vectors or maps")
            size = int(vector_sizes(cells)[0][sizes > 0][0]) if is_vector(kind) else 0
            self.nested = Nested("vector" if size else "map", size, items)
            return True
        try:
            item = cells.values.type
        except BadCell as cell:
            raise BadCell(0, f"column {self._name!r}: {cell}; name it in --ignore") from None
        are_whole = types.is_integer(item)
        are_numbers = are_whole or types.is_floating(item) or types.is_decimal(item)
        # A list of items may well be empty, but an array that is missing is a null.
        self._sizes.update(sizes[sizes > 0].tolist())
        is_ragged = len(self._sizes) > 1 or (sizes == 0).sum() > cells.array.null_count
        if self._is_list or not are_numbers or (are_whole and is_ragged):
            self.nested = Nested("list", items=items)
            return True
        self.nested = _of_numbers(int(sizes[sizes > 0][0]))
        return not are_whole


def written_kind(counts: Counter[str], are_numbers: bool, separator: str | None) -> Nested | None:
    """Finds cells such as [0.1, -0.3], ['a', 'b'] or a|b. In numbers, a comma parts no items."""
    cells = _judged(counts)
    if cells and all(cell[0] == "[" and cell[-1] == "]" for cell in cells):
        rows = [cell[1:-1].replace(",", " ").split() for cell in cells]
        if all(number_of(item, ".") is not None or item == "nan" for row in rows for item in row):
            sizes = Counter(map(len, rows))
            if len(sizes) > 1 and all(item.isdecimal() for row in rows for item in row):
                return list_of(counts, ",")
            is_varied = len(counts) > min(_FEW_CELLS, counts.total() / 2)
            size = max(sizes, key=lambda size: sizes[size] * bool(size))
            return _of_numbers(size) if is_varied and size else None
        if any(map(_QUOTED.match, cells)):
            return list_of(counts, ",")
    separator = separator or _commonest_separator(cells)
    if not separator or (are_numbers and separator == ","):
        return None
    rows = [[*{item.strip() for item in cell.split(separator)}] for cell in cells]
    items = Counter(item for row in rows for item in row)
    is_cut = sum(len(row) > 1 for row in rows) >= _LEAST_CUT * len(rows)
    repeat = items.total() >= _LEAST_REPEATS * len(items)
    # Commas and semicolons also part the clauses of a text, and a town from its country.
    are_phrases = 2 * sum(len(item.split()) >= _PHRASE_WORDS for item in items) > len(items)
    is_ragged = len({cell.count(separator) for cell in cells}) > 1
    are_items = separator not in ",;" or (is_ragged and not are_phrases)
    return list_of(counts, separator) if is_cut and repeat and are_items else None


def list_of(counts: Counter[str], separator: str | None) -> Nested:
    """Takes the cells for lists, with this separator or with the one that most of them have."""
    cells = _judged(counts)
    separator = separator or _commonest_separator(cells)
    cuts = sum(cell.count(separator) for cell in cells) if separator else 0
    return Nested("list", items=cuts // max(len(cells), 1) + 1, separator=separator)


def _of_numbers(size: int) -> Nested:
    """A list that is too long for a column at each place is a dense vector."""
    return Nested("array", size) if size <= MAX_COLUMNS else Nested("vector", size, size)


def _commonest_separator(cells: Iterable[str]) -> str:
    found = Counter(mark for cell in cells for mark in SEPARATORS if mark in cell)
    return max(SEPARATORS, key=found.__getitem__) if found else ""


def _judged(counts: Counter[str]) -> list[str]:
    """Returns some of the cells, whichever order they came in."""
    step = max(len(counts) // _JUDGED_CELLS, sum(map(len, counts)) // _JUDGED_CHARACTERS)
    return sorted(counts)[:: step + 1]
