"""The problems of a tree: what all its nodes share, and what their solutions come to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamhik.models.bands import MOST_PROBLEMS, Stored, section_of
from streamhik.models.curves import Curves
from streamhik.models.tree import Tree
from streamhik.options import Options
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.labels.targets import Targets, starts_from_odds
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.tree.updating import Centres, EarlierTree


@dataclass(frozen=True)
class TreeProblems:
    """It holds nothing for each row, so it can be sent to workers."""

    tree: Tree
    space: LevelSpace
    shape: tuple[int, int]  # of a model's table
    options: Options  # with the C that is solved for
    own_weights: np.ndarray  # for each problem, of its positive rows
    rest_weights: np.ndarray
    wanted: np.ndarray  # marks the problems to solve
    earlier: EarlierTree | None = None

    @staticmethod
    def weights_in(tree: Tree, targets: Targets) -> list[np.ndarray]:
        """A node's class weight is the harmonic mean of its labels', which keeps them balanced."""
        weights = []
        for own in (targets.own_weights, targets.rest_weights):
            counts, inverses = np.zeros((2, len(tree.parents)))
            for labels, problems in tree.paths(np.flatnonzero(own)):
                counts += np.bincount(problems, minlength=len(counts))
                inverses += np.bincount(problems, 1 / own[own > 0][labels], len(counts))
            weights.append((counts / np.where(counts > 0, inverses, 1)).astype(np.float32))
        return weights

    def children(self, node: int) -> np.ndarray:
        """Give the places of a node's wanted problems among its children."""
        return np.flatnonzero(self.wanted[self.tree.children(node)])

    def centres(
        self, problems: np.ndarray, positive: np.ndarray, total: float, rows: int
    ) -> Centres:
        """Give the problems' centres, from the weight of each one's positive rows and of all."""
        if self.earlier:
            return self.earlier.centres(problems)
        intercepts = np.zeros(len(problems))
        if starts_from_odds(self.options) and rows:
            half = total / rows / 2  # so that a child without rows, or with all, has odds
            own, rest = self.own_weights[problems], self.rest_weights[problems]
            others = np.maximum(total - positive, 0)
            intercepts = np.log((own * positive + half) / (rest * others + half))
        return Centres.constant(intercepts)

    def sections(
        self, node: int, pieces: Iterable[Curves], features: np.ndarray, limit: int
    ) -> Iterable[Stored]:
        """Gather a node's curves into the fewest sections of about `limit` bytes."""
        waiting: list[Curves] = []
        for piece in pieces:
            full = sum(len(each.problems) for each in (*waiting, piece)) > MOST_PROBLEMS
            if waiting and (full or sum(each.nbytes for each in waiting) > limit):
                yield section_of(node, waiting, features, self.shape[0])
                waiting = []
            waiting.append(piece)
        if waiting:
            yield section_of(node, waiting, features, self.shape[0])


class Grown(NamedTuple):
    """The solutions of some problems."""

    sections: list[Stored]
    problems: np.ndarray
    intercepts: np.ndarray  # of those
    certificate: Certificate

    @classmethod
    def joined(cls, parts: Sequence["Grown"]) -> "Grown":
        return cls(
            [section for part in parts for section in part.sections],
            np.concatenate([part.problems for part in parts]),
            np.concatenate([part.intercepts for part in parts]),
            Certificate.join(part.certificate for part in parts),
        )
