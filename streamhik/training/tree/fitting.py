"""A dataset's rows as a tree's root, and the fits that are made of them."""

from collections.abc import Iterator

import numpy as np

from streamhik.files.archive import Archive
from streamhik.models.tree import Tree
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.training.dataset import Dataset
from streamhik.training.problems import ProblemSet
from streamhik.training.tree.growing import GrownTree, grow, tree_problems
from streamhik.training.tree.records import Records, RootRows


def root_rows(data: Dataset, fold: int | None = None, held_out: bool = False) -> RootRows:
    """Give the encoded rows that a fold trains on, or those that it holds out."""
    shard = data.shards.here
    notes = shard.annotations

    def read() -> Iterator[Records]:
        for rows, words in shard.plain_rows():
            weights = notes.weights_of(rows, None if held_out else fold)
            if held_out and notes.folds is not None:
                weights = weights * (notes.folds[rows] == fold)
            yield Records.of(words, weights, notes.labels(rows))

    return RootRows(read, shard.extent, len(notes.codes))


def fit_tree(data: Dataset, posed: ProblemSet, checkpoint: Checkpoint | None) -> GrownTree:
    """Grow the whole tree, or the rest of the one that the checkpoint has."""
    rows, count, budget = root_rows(data), len(posed.targets.classes), data.budget

    def restore(archive: Archive) -> Tree:
        return Tree(count, archive.numbers("parents", np.int32)).checked()

    budget = budget.less(posed.nbytes).under_limit()
    saved = checkpoint.kept("tree-0", restore) if checkpoint else None
    problems = tree_problems(posed, rows, budget, data.executor.local, saved)
    if checkpoint and not saved:
        checkpoint.keep("tree-0", {}, [("parents", problems.tree.parents)])
    return grow(problems, rows, posed.pipeline.ids, budget, data.executor, checkpoint)
