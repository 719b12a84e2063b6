"""Reasons in words, such as `age=42`, `shop=north, hour=9` or `message: refund`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamhik.cli.predictions.arrays import as_text, joined, stacked
from streamhik.data.blocks import Block
from streamhik.data.words.ids import column_of, hash_of, is_hashed
from streamhik.data.words.strings import strings, taken
from streamhik.features.crossing.cross import CELL_BITS
from streamhik.features.ids import maker_and_payload
from streamhik.features.steps.crosses import Crosses
from streamhik.models.model import Model, Scored
from streamhik.models.reasons import Reasons
from streamhik.runtime.compiler import compiled, u64
from streamhik.runtime.errors import StreamhikError

MAX_REASONS = 1000
_NONE = -1  # which is no id
_LAST_DAY = 2_900_000  # of the year 9999


class ReasonText:
    def __init__(self, model: Model, count: int, safe: Callable[[str], str]) -> None:
        """Spell each row's `count` largest reasons. `safe` keeps a text from being a formula."""
        if count > MAX_REASONS:
            raise StreamhikError(f"--reasons is at most {MAX_REASONS:,}")
        self._model = model
        self._terms = model.terms()
        self._safe = safe
        self._reasons = Reasons(model)
        self._count = min(count, len(self._reasons.ids))
        columns = model.columns
        self._dates = [columns.numbers[name, None] for name in columns.dates] if columns else []
        kinds = columns.kinds.values() if columns else ()
        self._valued = [n for n, kind in enumerate(kinds, 1) if kind in ("vector", "map")]
        self._crosses, self._crossed = self._columns_of_crosses()

    def __call__(self, scored: Scored) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield the rows' texts and contributions: for their first reasons, then the second, ..."""
        if not self._count or (block := scored.block) is None:
            return
        found = self._reasons.largest(scored, self._count)
        owners = self._terms.owners(block.indices)
        for reasons, values, present in zip(*(array.T for array in found), strict=True):
            ids = self._reasons.ids[reasons]
            crosses = np.flatnonzero(np.isin(ids, self._crosses))
            parts = self._crossed[self._crosses.searchsorted(ids[crosses])]
            ids[crosses] = parts[:, 0]
            texts = self._texts(block, owners, np.arange(block.rows), ids, present, self._safe)
            for part in parts.T[1:]:
                rows = crosses[part != _NONE]
                more = self._texts(block, owners, rows, part[part != _NONE], present, ", {}".format)
                places = np.zeros(block.rows, np.int64)
                places[rows] = 1 + np.arange(len(rows))
                texts = joined(texts, taken(stacked(strings([""]), more), places))
            yield texts, values

    def _texts(
        self,
        block: Block,
        owners: np.ndarray,
        rows: np.ndarray,
        ids: np.ndarray,
        present: np.ndarray,
        start: Callable[[str], str],
    ) -> Any:
        """Spell a reason for each row: numbers by Arrow, and other distinct values by Python."""
        entries = np.empty(len(rows), np.int64)
        _find(block.indptr, owners, rows, ids, entries)
        values = np.append(block.data, block.data.dtype.type(0))[entries]
        is_category = is_hashed(ids) & bool(self._model.columns)
        is_category &= ~np.isin(column_of(ids), self._valued)
        is_date = np.isin(ids, self._dates) & (np.abs(values) < _LAST_DAY)
        is_number = ~(is_category | is_date | np.isnan(values)) & (ids >= 0)
        details = np.where(is_category, np.append(block.indices, _NONE)[entries], present[rows])
        details[is_date] = np.floor(values[is_date])

        distinct, of_number = np.unique(ids[is_number], return_inverse=True)
        names = strings([start(f"{self._terms.column_name(each)}=") for each in distinct.tolist()])
        numbers = joined(taken(names, of_number), as_text(values[is_number]))
        others = np.flatnonzero(~is_number)
        keys = np.unique(ids[others], return_inverse=True)[1] << 33 | is_date[others] * 1 << 32
        keys |= np.unique(details[others], return_inverse=True)[1]
        _, firsts, of_other = np.unique(keys, return_index=True, return_inverse=True)
        cases = zip(
            *(each[others[firsts]].tolist() for each in (ids, details, is_date)), strict=True
        )
        spelled = strings([start(self._spelled(*case)) for case in cases])
        places = np.cumsum(is_number) - 1
        places[others] = len(numbers) + of_other
        return taken(stacked(numbers, spelled), places)

    def _spelled(self, reason: int, detail: int, is_date: bool) -> str:
        name = str(self._terms.column_name(reason))
        if is_date:
            return f"{name}={np.datetime64(detail, 'D')}"
        if reason < 0:
            return name if detail else f"{name} (absent)"
        if not is_hashed(reason) or not self._model.columns or column_of(reason) in self._valued:
            return f"{name} is missing"
        if detail != _NONE:
            return self._terms.in_words(detail)
        return f"{name} (absent)" if hash_of(reason) else f"{name} is new or missing"

    def _columns_of_crosses(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the crosses' rising ids, and for each the owners of its columns."""
        ids, step = self._reasons.ids, self._model.pipeline.step(Crosses)
        if not step:
            return ids[:0], np.empty((0, 1), np.int64)
        crosses = ids[maker_and_payload(ids)[0] == Crosses.number]
        variables = step.variables
        members = (
            variables.members_of(v)[0] for v in range(len(step.numbers), len(variables.sizes))
        )
        owners = self._terms.owners(np.array([*step.numbers, *members], np.int64))
        sets = [
            step.crosses[number].variables for number in maker_and_payload(crosses)[1] >> CELL_BITS
        ]
        parts = np.full((len(sets), max(map(len, sets), default=1)), _NONE)
        for part, columns in zip(parts, sets, strict=True):
            own = [*dict.fromkeys(owners[list(columns)].tolist())]
            part[: len(own)] = own
        return crosses, parts


@compiled
def _find(
    indptr: np.ndarray, owners: np.ndarray, rows: np.ndarray, wanted: np.ndarray, found: np.ndarray
) -> None:
    """Fill `found` with the entry of each row that has the wanted owner, or with -1."""
    for i in range(len(rows)):
        entry = -1
        for j in range(indptr[rows[i]], indptr[rows[i] + 1]):
            entry = j if owners[u64(j)] == wanted[i] else entry
        found[i] = entry
