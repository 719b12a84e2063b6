"""What moved each row's score away from the average training row's.

A *reason* is a number with its flags, a column of categories, a cross or a word. Its contribution
is what it adds to the row, less what it adds to training rows on average.
"""

from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT
from streamhik.features.ids import FIRST_FLAG, Cells
from streamhik.models.model import Model, Scored
from streamhik.runtime.compiler import compiled, u64

_KEPT_MEANS = 1 << 21  # over all problems


class Contributions(NamedTuple):
    names: list[Any]
    values: np.ndarray  # (rows, terms)
    baselines: np.ndarray


class Largest(NamedTuple):
    """Each row's largest reasons, in arrays of shape (rows, places), with the largest first."""

    reasons: np.ndarray
    contributions: np.ndarray
    present: np.ndarray  # whether the row has the reason's feature


class _Average(NamedTuple):
    means: np.ndarray  # of each reason
    order: np.ndarray  # the reasons, by falling magnitude of those


class Reasons:
    def __init__(self, model: Model) -> None:
        self._model = model
        terms = model.terms()
        self.ids, self._of_terms = np.unique(terms.owners(terms.features), return_inverse=True)
        self._of_keys = self._of_terms[terms.of_keys()].astype(np.int32)
        self._averages: dict[int, _Average] = {}

    def names(self) -> list[Any]:
        return list(map(self._model.terms().column_name, self.ids.tolist()))

    def all(self, block: Block, problem: int | None) -> np.ndarray:
        """Return each row's baseline and then every contribution, by default to its best score."""
        scores, _, cells, _ = self._model.scored(block)
        problems = scores.argmax(axis=1) if problem is None else np.full(block.rows, problem)
        indptr, reasons, scores = self._entries(cells, problems)
        values = np.zeros((block.rows, 1 + len(self.ids)))
        for each in np.unique(problems).tolist():
            means = self._average(each).means
            baseline = self._model.intercepts[each] + means.sum()
            values[problems == each] = np.append(baseline, -means)
        np.add.at(values, (np.arange(block.rows).repeat(np.diff(indptr)), 1 + reasons), scores)
        return values

    def largest(self, scored: Scored, count: int) -> Largest:
        """Find the `count` largest reasons for each row's best score. There must be as many."""
        problems = scored.scores.argmax(axis=1)
        entries = self._entries(scored.cells, problems)
        shape = len(problems), count
        found = Largest(
            np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, bool)
        )
        sums, seen = np.zeros(len(self.ids)), np.zeros(len(self.ids), np.int64)
        for problem in np.unique(problems).tolist():
            rows = np.flatnonzero(problems == problem)
            _rank(rows, *entries, self._average(problem), sums, seen, found)
        return found

    def _entries(self, cells: Cells | None, problems: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the rows' offsets, each entry's reason (-1 if it has none), and its score."""
        assert cells
        reasons = np.empty(len(cells.firsts), np.int32)
        _find_reasons(cells, self._of_keys, len(self._model.pipeline.ids.curves), reasons)
        return cells.indptr, reasons, self._model.tables.entry_scores(cells, problems)

    def _average(self, problem: int) -> _Average:
        if (found := self._averages.get(problem)) is None:
            (of_terms,) = self._model.terms().moments(problem, 1)
            means = np.bincount(self._of_terms, of_terms, len(self.ids)).astype(float)
            found = _Average(means, np.argsort(-np.abs(means), kind="stable").astype(np.int32))
            if len(self._averages) * len(means) < _KEPT_MEANS:
                self._averages[problem] = found
        return found


@compiled
def _find_reasons(cells: Cells, of_keys: np.ndarray, curves: int, reasons: np.ndarray) -> None:
    for j in range(len(reasons)):
        first = cells.firsts[j]
        flag = FIRST_FLAG - first
        is_flag = 0 <= flag < len(of_keys) - curves
        key = curves + flag if is_flag else np.int64(np.uint32(first)) >> cells.shift
        reasons[j] = -1 if first == ABSENT else of_keys[key]


@compiled
def _rank(
    rows: np.ndarray,
    indptr: np.ndarray,
    reasons: np.ndarray,
    scores: np.ndarray,
    average: _Average,
    sums: np.ndarray,
    seen: np.ndarray,
    found: Largest,
) -> None:
    """Fill `found` with the largest reasons of these rows.

    `seen` holds one more than the last row that had a reason, negated once that is ranked.
    """
    count = found.reasons.shape[1]
    for row in rows:
        own = reasons[indptr[row] : indptr[row + 1]]
        for j in range(len(own)):
            if own[j] >= 0:
                at = u64(own[j])
                before = sums[at] if seen[at] == row + 1 else -average.means[at]
                sums[at] = before + scores[u64(indptr[row] + j)]
                seen[at] = row + 1
        filled = 0
        # First the row's own. Then those that it lacks, whose means say how much that counts.
        for j in range(len(own) + len(average.order)):
            present = j < len(own)
            reason = own[j] if present else average.order[j - len(own)]
            if reason < 0 or seen[u64(reason)] == -row - 1:
                continue
            value = np.float32(sums[u64(reason)] if present else -average.means[u64(reason)])
            seen[u64(reason)] = -row - 1
            if filled == count and abs(value) <= abs(found.contributions[row, count - 1]):
                if present:
                    continue
                break
            place = min(filled, count - 1)
            filled = place + 1
            while place and abs(found.contributions[row, place - 1]) < abs(value):
                found.reasons[row, place] = found.reasons[row, place - 1]
                found.contributions[row, place] = found.contributions[row, place - 1]
                found.present[row, place] = found.present[row, place - 1]
                place -= 1
            found.reasons[row, place] = reason
            found.contributions[row, place] = value
            found.present[row, place] = present
