"""The tree of labels, and the search for a row's best ones. A flat model has only the root.

Each child of a node is a problem. The labels' problems come first, and then those of the nodes
below the root. A label's score is a soft minimum of the scores on its path: their shortfalls from
1 add up in cubes or, under the logistic loss, their probabilities are multiplied.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhik.files.archive import require
from streamhik.runtime.compiler import inlined, method

ROOT, NONE = 0, -1
_DEEPEST = 64


@dataclass(frozen=True, eq=False)
class Tree:
    labels: int
    parents: np.ndarray  # int32: the node of each problem

    @classmethod
    def flat(cls, problems: int) -> "Tree":
        return cls(problems, np.zeros(problems, np.int32))

    @property
    def nodes(self) -> int:
        return len(self.parents) - self.labels + 1

    @property
    def is_flat(self) -> bool:
        return self.nodes == 1

    def children(self, node: int) -> np.ndarray:
        """Give a node's problems, rising."""
        order, firsts = self._by_parent
        return order[firsts[node] : firsts[node + 1]]

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each problem's place among its node's children."""
        (order, firsts), ranks = self._by_parent, np.empty(len(self.parents), np.int32)
        ranks[order] = np.arange(len(order)) - firsts[self.parents[order]]
        return ranks

    def node_of(self, problems: Any) -> Any:
        """Give the node that each problem leads to. It is not above 0 for a label's."""
        return problems - self.labels + 1

    def above(self, problems: np.ndarray) -> np.ndarray:
        """Give the problem that leads to each one's node, or NONE at the root."""
        nodes = self.parents[problems]
        return np.where(nodes == ROOT, NONE, nodes + self.labels - 1)

    def paths(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Climb from the labels. Yield the places of those still under way, and their problems."""
        places, problems = np.arange(len(labels)), labels
        while len(places):
            yield places, problems
            problems = self.above(problems)
            places, problems = places[problems != NONE], problems[problems != NONE]

    def depths(self, labels: np.ndarray) -> np.ndarray:
        """Count the problems on each label's path."""
        depths = np.zeros(len(labels), np.float32)
        for places, _ in self.paths(labels):
            depths[places] += 1
        return depths

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """Turn a column for each problem into one for each label: the mean over its path."""
        if self.is_flat:
            return values
        labels = np.arange(self.labels)
        sums = np.zeros((len(values), self.labels))
        for places, problems in self.paths(labels):
            sums[:, places] += values[:, problems]
        return sums / self.depths(labels)

    def combined(self, scores: np.ndarray, logistic: bool) -> np.ndarray:
        """Turn a column of scores for each problem into one for each label."""
        if self.is_flat:
            return scores
        merits = merit(scores, logistic)
        total = np.full((len(scores), self.labels), np.inf)
        for places, problems in self.paths(np.arange(self.labels)):
            total[:, places] = joined(total[:, places], merits[:, problems])
        return as_score(total, logistic)

    def checked(self) -> "Tree":
        """Raise ValueError unless every path ends at the root."""
        parents, nodes = self.parents, self.nodes
        earlier = (parents[self.labels :] < np.arange(1, nodes)).all()
        require(nodes > 0 and earlier and 0 <= parents.min() <= parents.max() < nodes, "no tree")
        steps = zip(range(_DEEPEST + 1), self.paths(np.arange(len(parents))), strict=False)
        require(sum(1 for _ in steps) <= _DEEPEST, "its tree is too deep")
        return self

    @cached_property
    def _by_parent(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.parents, kind="stable").astype(np.int32)
        return order, np.append(0, np.bincount(self.parents, minlength=self.nodes).cumsum())

    def __getstate__(self) -> dict[str, Any]:
        return {"labels": self.labels, "parents": self.parents}


def merit(scores: Any, logistic: bool) -> Any:
    """Put scores on the scale on which those of a path are joined. Below 0 they add up."""
    if logistic:
        return -np.logaddexp(0.0, -scores)
    short = np.minimum(scores - 1.0, 0.0)
    return np.maximum(scores - 1.0, 0.0) + short * short * short


def joined(first: Any, second: Any) -> Any:
    least = np.minimum(first, second)
    return np.minimum(first, 0.0) + np.minimum(second, 0.0) + np.maximum(least, 0.0)


def as_score(merits: np.ndarray, logistic: bool) -> np.ndarray:
    if logistic:
        return merits - np.log(np.maximum(-np.expm1(merits), np.finfo(float).tiny))
    return 1 + np.maximum(merits, 0) + np.cbrt(np.minimum(merits, 0))


_merit, _joined = inlined(merit), inlined(joined)


class Best(NamedTuple):
    """For each row, a heap of the items with the highest values. The lowest comes first."""

    values: np.ndarray  # (rows, places)
    items: np.ndarray  # int32

    @classmethod
    def empty(cls, rows: int, places: int) -> "Best":
        return cls(np.full((rows, places), -np.inf), np.full((rows, places), NONE, np.int32))

    def falling(self) -> "Best":
        order = np.argsort(-self.values, axis=1, kind="stable")
        rows = np.arange(len(order))[:, None]
        return Best(self.values[rows, order], self.items[rows, order])

    @method
    def offer(self, row: int, item: int, value: float) -> None:
        values, items, at = self.values[row], self.items[row], 0
        if not value > values[0]:
            return
        while 2 * at + 1 < len(values):
            left, right = 2 * at + 1, min(2 * at + 2, len(values) - 1)
            child = right if values[right] < values[left] else left
            if not values[child] < value:
                break
            values[at], items[at], at = values[child], items[child], child
        values[at], items[at] = value, item


class Beam(NamedTuple):
    """One step down the tree. It takes the scores of some nodes for each row, as `AllScores` does.

    Children that are labels compete for `found`, and the others for the next step.
    """

    firsts: np.ndarray  # where each node's visits start
    rows: np.ndarray  # of each visit
    merits: np.ndarray  # of the path that leads to each visit
    intercepts: np.ndarray  # of all problems
    labels: int
    logistic: bool
    found: Best
    coming: Best

    @method
    def visits(self, node: int) -> tuple[int, int]:
        return self.firsts[node], self.firsts[node + 1]

    @method
    def row(self, visit: int) -> int:
        """A path only loses merit, so one that is behind the labels found so far ends here."""
        row = self.rows[visit]
        return row if self.merits[visit] > self.found.values[row, 0] else -1

    @method
    def take(self, visit: int, problems: np.ndarray, scores: np.ndarray) -> None:
        row, path = self.rows[visit], self.merits[visit]
        for k, problem in enumerate(problems):
            best = self.found if problem < self.labels else self.coming
            score = scores[k] + self.intercepts[problem]
            if self.logistic and min(path, 0.0) + score < best.values[row, 0]:
                continue  # since a probability's logarithm is below its score
            best.offer(row, problem, _joined(path, _merit(score, self.logistic)))
