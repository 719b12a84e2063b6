"""Going on from a tree. Its shape stays, and new labels join it at the root."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhik.models.tree import NONE, ROOT, Tree
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.prior import NEW_SCORE, Prior

FEW_LABELS = 32  # that become children of the root; more get a subtree


class Centres(NamedTuple):
    """What the penalty pulls some problems' tables towards."""

    firsts: np.ndarray  # where each problem's entries start
    places: np.ndarray  # in the table
    values: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def constant(cls, intercepts: np.ndarray) -> "Centres":
        firsts = np.zeros(len(intercepts) + 1, np.int64)
        return cls(firsts, np.empty(0, np.int64), np.empty(0, np.float32), intercepts)

    def table(self, number: int, size: int) -> np.ndarray:
        table, own = np.zeros(size, np.float32), slice(*self.firsts[number : number + 2])
        table[self.places[own]], table[-1] = self.values[own], self.intercepts[number]
        return table


@dataclass(frozen=True)
class EarlierTree:
    prior: Prior
    sources: np.ndarray  # for each problem, the old one, or NONE
    moves: Any  # a sparse matrix, from each entry of an old table to the new ones that inherit it

    @classmethod
    def of(cls, prior: Prior, space: LevelSpace, new: Tree) -> tuple[Tree, "EarlierTree"]:
        """Graft the tree of the new labels on to the old one. Returns the whole, and the model."""
        from scipy import sparse

        old, known = prior.model.tree, prior.factors > 0
        graft = np.where(new.parents == ROOT, ROOT, new.parents + old.nodes - 1)
        labels = np.empty(len(known), np.int32)
        labels[known], labels[~known] = old.parents[prior.sources[known]], graft[: new.labels]
        parents = labels, old.parents[old.labels :], graft[new.labels :]
        nodes = np.arange(old.labels, len(old.parents)), np.full(new.nodes - 1, NONE)
        sources = np.concatenate([np.where(known, prior.sources, NONE), *nodes])
        shape = prior.model.tables.shape
        numbers = np.arange(1, 1 + np.prod(shape)).reshape(shape)
        inherited = prior.laid_out(numbers, space)
        (places,) = inherited.nonzero()
        entries = np.ones(len(places), bool), (inherited[places] - 1, places)
        moves = sparse.csr_array(entries, (numbers.size, space.size))
        return Tree(len(known), np.concatenate(parents, dtype=np.int32)), cls(prior, sources, moves)

    def centres(self, problems: np.ndarray) -> Centres:
        model, sources = self.prior.model, self.sources[problems]
        known, width = sources != NONE, model.tables.shape[1]
        counts, places = np.zeros(len(problems) + 1, np.int64), [np.empty(0, np.int64)]
        values = [np.empty(0, np.float32)]
        curves = model.tables.curves(sources[known])
        for number, (rows, kept) in zip(np.flatnonzero(known), curves, strict=True):
            moved = self.moves[(rows[:, None].astype(np.int64) * width + np.arange(width)).ravel()]
            places.append(moved.indices)
            values.append(kept.ravel().repeat(np.diff(moved.indptr)))
            counts[number + 1] = moved.nnz
        intercepts = np.where(known, model.all_intercepts[sources], NEW_SCORE)
        return Centres(counts.cumsum(), np.concatenate(places), np.concatenate(values), intercepts)
