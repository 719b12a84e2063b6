"""What moved each row's score away from the average training row's.

A *reason* is a number with its flags, a column of categories, a cross or a word. Its contribution
is what it adds to the row, less what it adds to training rows on average. In a tree, that is
the mean over the label's path, and the baseline takes the rest of the score.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT
from streamhik.features.ids import FIRST_FLAG, Cells
from streamhik.models.model import Model, Scored
from streamhik.models.terms import Occurrence
from streamhik.models.tree import NONE, as_score, joined, merit
from streamhik.runtime.compiler import compiled, method, u64

_KEPT_MEANS = 1 << 21  # over all labels
_ARRAY_COST = 32  # means that take the room of an empty average


class Contributions(NamedTuple):
    names: list[Any]
    values: np.ndarray  # (rows, terms)
    baselines: np.ndarray


class Largest(NamedTuple):
    """Each row's largest reasons, in arrays of shape (rows, places), with the largest first."""

    reasons: np.ndarray
    contributions: np.ndarray
    present: np.ndarray  # whether the row has the reason's feature

    @method
    def enter(
        self, row: int, filled: int, seen: np.ndarray, reason: int, value: float, present: bool
    ) -> int:
        """Put a reason in its place unless it was offered before. Returns the places now filled."""
        count, size = self.reasons.shape[1], abs(np.float32(value))
        is_new, seen[u64(reason)] = seen[u64(reason)] != -row - 1, -row - 1
        if not is_new or (filled == count and size <= abs(self.contributions[row, count - 1])):
            return filled
        place = min(filled, count - 1)
        while place and abs(self.contributions[row, place - 1]) < size:
            self.reasons[row, place] = self.reasons[row, place - 1]
            self.contributions[row, place] = self.contributions[row, place - 1]
            self.present[row, place] = self.present[row, place - 1]
            place -= 1
        self.reasons[row, place] = reason
        self.contributions[row, place] = value
        self.present[row, place] = present
        return min(filled + 1, count)


class _Average(NamedTuple):
    """What one problem's own table adds to the average training row, by falling magnitude."""

    reasons: np.ndarray  # those that add anything
    means: np.ndarray


class _Path(NamedTuple):
    """The averages of the problems on a label's path. Labels of one node differ only in one."""

    problems: np.ndarray  # at each depth, or NONE
    counts: np.ndarray  # of their reasons
    orders: np.ndarray  # (depths, reasons): as `_Average.reasons`
    means: np.ndarray  # (depths, reasons)

    @classmethod
    def empty(cls, depths: int, reasons: int) -> "_Path":
        orders, means = np.empty((depths, reasons), np.int32), np.zeros((depths, reasons))
        return cls(np.full(depths, NONE), np.zeros(depths, np.int64), orders, means)

    def put(self, depth: int, problem: int, average: _Average) -> None:
        self.means[depth, self.orders[depth, : self.counts[depth]]] = 0
        self.problems[depth], self.counts[depth] = problem, len(average.reasons)
        self.orders[depth, : len(average.reasons)] = average.reasons
        self.means[depth, average.reasons] = average.means

    @method
    def mean(self, reason: int, depths: int) -> float:
        total = 0.0
        for depth in range(depths):
            total += self.means[depth, u64(reason)]
        return total / depths


class Reasons:
    def __init__(self, model: Model) -> None:
        self._model = model
        terms = model.terms()
        self.ids, self._of_terms = np.unique(terms.owners(terms.features), return_inverse=True)
        self._of_keys = self._of_terms[terms.of_keys()].astype(np.int32)
        self._averages: dict[int, _Average] = {}
        self._kept = 0  # means, in those

    def names(self) -> list[Any]:
        return list(map(self._model.terms().column_name, self.ids.tolist()))

    def all(self, block: Block, problem: int | None) -> np.ndarray:
        """Return each row's baseline and then every contribution, by default to its best score."""
        model = self._model
        if problem is None:
            scored = model.searched(block, replace(model.rule, top=1))
            cells, problems, totals = scored.cells, _best(scored), scored.scores.max(axis=1)
        else:
            cells, problems = model.pipeline(block), np.full(block.rows, problem)
        indptr, reasons, scores = self._entries(cells, problems)
        values = np.zeros((block.rows, 1 + len(self.ids)))
        for rows, path, depths in self._by_label(problems):
            means = path.means[:depths].mean(axis=0)
            values[rows] = np.append(model.intercepts[problems[rows[0]]] + means.sum(), -means)
        np.add.at(values, (np.arange(block.rows).repeat(np.diff(indptr)), 1 + reasons), scores)
        if not model.tree.is_flat:
            totals = totals if problem is None else label_scores(model, cells, problem)
            values[:, 0] = totals - values[:, 1:].sum(axis=1)
        return values

    def largest(self, scored: Scored, count: int) -> Largest:
        """Find the `count` largest reasons for each row's best score. There must be as many."""
        problems = _best(scored)
        entries = self._entries(scored.cells, problems)
        shape = len(problems), count
        found = Largest(
            np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, bool)
        )
        sums, seen = np.zeros(len(self.ids)), np.zeros(len(self.ids), np.int64)
        for rows, path, depths in self._by_label(problems):
            _rank(rows, *entries, path, depths, sums, seen, found)
        return found

    def _entries(self, cells: Cells | None, problems: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the rows' offsets, each entry's reason (-1 if it has none), and its score."""
        assert cells
        reasons = np.empty(len(cells.firsts), np.int32)
        _find_reasons(cells, self._of_keys, len(self._model.pipeline.ids.curves), reasons)
        return cells.indptr, reasons, self._model.tables.entry_scores(cells, problems)

    def _by_label(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, _Path, int]]:
        """Yield each label's rows, its path and that path's length, in the order of the tree."""
        order, tree = np.argsort(labels, kind="stable"), self._model.tree
        distinct, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
        lengths = tree.depths(distinct).astype(int)
        paths = np.full((len(distinct), lengths.max(initial=1)), NONE)
        for climbed, (places, problems) in enumerate(tree.paths(distinct), 1):
            paths[places, lengths[places] - climbed] = problems
        path = _Path.empty(paths.shape[1], len(self.ids))
        for at in np.lexsort(paths.T[::-1]).tolist():
            for depth, problem in enumerate(paths[at, : lengths[at]].tolist()):
                if path.problems[depth] != problem:
                    path.put(depth, problem, self._average(problem))
            yield order[starts[at] : starts[at] + counts[at]], path, int(lengths[at])

    def _average(self, problem: int) -> _Average:
        if (found := self._averages.get(problem)) is None:
            tables = self._model.tables
            ((rows, values),) = tables.curves(np.array([problem]))
            found = _Average(*_means(rows, values, self._model.terms().occurrence, self._of_terms))
            # Half of the room is kept for nodes, since each serves many labels.
            if self._kept < (_KEPT_MEANS if problem < len(tables) else 2 * _KEPT_MEANS):
                self._averages[problem] = found
                self._kept += len(found.means) + _ARRAY_COST
        return found


class _PathScores(NamedTuple):
    """Takes the scores of one label's path for every row, as `AllScores` takes all."""

    nodes: np.ndarray
    problems: np.ndarray
    scores: np.ndarray  # (rows, problems), which are added to

    @method
    def visits(self, node: int) -> tuple[int, int]:
        return 0, len(self.scores) if node in self.nodes else 0

    @method
    def row(self, visit: int) -> int:
        return visit

    @method
    def take(self, visit: int, problems: np.ndarray, scores: np.ndarray) -> None:
        for k in range(len(problems)):
            for step in range(len(self.problems)):
                if problems[k] == self.problems[step]:
                    self.scores[visit, step] += scores[k]


def label_scores(model: Model, cells: Any, label: int) -> np.ndarray:
    """Score one label of a tree, at the cost of its path alone."""
    problems = np.concatenate([each for _, each in model.tree.paths(np.array([label]))])
    scores = np.tile(model.all_intercepts[problems], (len(cells.indptr) - 1, 1))
    for band in model.tables.bands():
        band.score(cells, _PathScores(model.tree.parents[problems], problems, scores))
    logistic = model.rule.logistic
    return as_score(reduce(joined, merit(scores, logistic).T), logistic)


def _best(scored: Scored) -> np.ndarray:
    return scored.scores.argmax(axis=1) if scored.candidates is None else scored.candidates[:, 0]


def _means(
    rows: np.ndarray, values: np.ndarray, occurrence: Occurrence, of_terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum these rows of a table by reason, as `_Average` has them."""
    reasons, means = np.empty(values.size, np.int32), np.empty(values.size)
    count = _weigh(rows, values, occurrence, of_terms, reasons, means)
    reasons, places = np.unique(reasons[:count], return_inverse=True)
    sums = np.bincount(places, means[:count])
    order = np.argsort(-np.abs(sums), kind="stable")
    return reasons[order], sums[order]


@compiled
def _weigh(
    rows: np.ndarray,
    values: np.ndarray,
    occurrence: Occurrence,
    of_terms: np.ndarray,
    reasons: np.ndarray,
    means: np.ndarray,
) -> int:
    """List what each run of entries with one reason adds on average, and count those runs."""
    count = 0
    for i, row in enumerate(rows):
        for level in range(values.shape[1]):
            mean = np.float64(occurrence.shares[row, level]) * values[i, level]
            if mean != 0:
                reason = of_terms[occurrence.places[row, level]]
                if not count or reasons[count - 1] != reason:
                    reasons[count], means[count] = reason, 0.0
                    count += 1
                means[count - 1] += mean
    return count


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
    path: _Path,
    depths: int,
    sums: np.ndarray,
    seen: np.ndarray,
    found: Largest,
) -> None:
    """Fill `found` with the largest reasons of these rows.

    `seen` holds one more than the last row that had a reason, negated once that is ranked.
    """
    count, longest = found.reasons.shape[1], 0
    for depth in range(depths):
        longest = max(longest, path.counts[depth])
    for row in rows:
        own = reasons[indptr[row] : indptr[row + 1]]
        for j in range(len(own)):
            if own[j] >= 0:
                at = u64(own[j])
                before = sums[at] if seen[at] == row + 1 else -path.mean(own[j], depths)
                sums[at] = before + scores[u64(indptr[row] + j)]
                seen[at] = row + 1
        filled = 0
        for reason in own:
            if reason >= 0:
                filled = found.enter(row, filled, seen, reason, sums[u64(reason)], True)
        # The row lacks the others, so their means count. No later one's can pass the bound.
        for j in range(longest):
            bound = 0.0
            for depth in range(depths):
                if j < path.counts[depth]:
                    reason = path.orders[depth, j]
                    bound += abs(path.means[depth, reason]) / depths
                    value = -path.mean(reason, depths)
                    filled = found.enter(row, filled, seen, reason, value, False)
            if filled == count and np.float32(bound) <= abs(found.contributions[row, count - 1]):
                break
        for other in range(len(sums)):
            if filled == count:
                break
            filled = found.enter(row, filled, seen, other, 0.0, False)
