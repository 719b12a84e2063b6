"""The problems of a tree: what all its nodes share, and what their solutions come to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamhik.models.bands import MOST_PROBLEMS, STORED, Stored, section_of
from streamhik.models.curves import Curves
from streamhik.models.tree import Tree
from streamhik.options import Options
from streamhik.solvers.certificate import Certificate, relative_gap
from streamhik.solvers.labels.targets import Targets, starts_from_odds
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.tree.updating import Centres, EarlierTree

# Some problems' curves, and for each its intercept, primal, dual and passes.
Piece = tuple[Curves, np.ndarray]


class Grown(NamedTuple):
    """The solutions of some problems."""

    sections: Stored
    intercepts: np.ndarray
    certificate: Certificate

    @classmethod
    def joined(cls, parts: Sequence["Grown"]) -> "Grown":
        return cls(
            {name: np.concatenate([part.sections[name] for part in parts]) for name in STORED},
            np.concatenate([part.intercepts for part in parts]),
            Certificate.join(part.certificate for part in parts),
        )

    @property
    def problems(self) -> np.ndarray:
        return self.sections["problems"]


@dataclass(frozen=True)
class TreeProblems:
    """It holds nothing for each row, so it can be sent to workers."""

    tree: Tree
    space: LevelSpace
    shape: tuple[int, int]  # of a model's table
    options: Options
    C: float
    own_weights: np.ndarray  # for each problem, of its positive rows
    rest_weights: np.ndarray
    wanted: np.ndarray  # marks the problems that are to be solved, and those above them
    solved: np.ndarray  # marks those that an earlier run has solved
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

    def want(self, problems: np.ndarray) -> None:
        """Grow only as much of the tree as these problems need."""
        self.wanted[:] = False
        for _, path in self.tree.paths(problems):
            self.wanted[path] = True

    def unsolved(self, node: int) -> np.ndarray:
        """Give the places, among a node's children, of the problems to solve."""
        children = self.tree.children(node)
        return np.flatnonzero(self.wanted[children] & ~self.solved[children])

    def nodes_below(self, node: int) -> tuple[list[int], list[int]]:
        """Give the places of the wanted children that are nodes, and their numbers."""
        children = self.tree.children(node)
        (places,) = (self.wanted[children] & (children >= self.tree.labels)).nonzero()
        return places.tolist(), self.tree.node_of(children[places]).tolist()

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

    def gathered(
        self, node: int, pieces: Iterable[Piece], features: np.ndarray, limit: int
    ) -> Iterator[Grown]:
        """Gather a node's curves into the fewest sections of about `limit` bytes."""

        def grown(pieces: list[Piece]) -> Grown:
            intercepts, primals, duals, passes = np.concatenate([x for _, x in pieces]).T
            totals = int(passes.max()), float(primals.sum()), float(duals.sum())
            converged = bool((primals - duals <= self.options.tol * primals).all())
            history = [(totals[0], relative_gap(*totals[1:]))]
            section = section_of(node, [curves for curves, _ in pieces], features, self.shape[0])
            return Grown(section, intercepts, Certificate(self.C, *totals, converged, history))

        waiting: list[Piece] = []
        for piece in pieces:
            full = sum(len(outcomes) for _, outcomes in (*waiting, piece)) > MOST_PROBLEMS
            if waiting and (full or sum(curves.nbytes for curves, _ in waiting) > limit):
                yield grown(waiting)
                waiting = []
            waiting.append(piece)
        if waiting:
            yield grown(waiting)
