"""Trees that leave a fold's rows out, and their scores for those rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamhik.data.blocks import slices
from streamhik.features.ids import Cells
from streamhik.models.metrics.rule import Rule
from streamhik.models.model import search
from streamhik.models.tree import NONE, ROOT, Tree
from streamhik.solvers.labels.classes import Labels
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import HeldOut, label_sample
from streamhik.training.problems import ProblemSet
from streamhik.training.tree.fitting import root_rows
from streamhik.training.tree.growing import GrownTree, grow, tree_problems
from streamhik.training.tree.records import Records

CANDIDATES = 64  # of a row, among which a threshold is chosen
_BATCH_SCORES = 1 << 19
_FEW_BRANCHES, _FEW_LABELS = 8, 64


def fold_trees(
    data: Dataset,
    posed: ProblemSet,
    fold: int,
    Cs: list[float],
    tree: Tree | None = None,
    labels: np.ndarray | None = None,
) -> Iterator[GrownTree]:
    """Grow a tree at each C. Its shape comes from the fold's training rows, unless it is given.

    With `labels`, only the problems on their paths are solved.
    """
    rows, budget = root_rows(data, fold), data.budget.less(posed.nbytes).under_limit()
    problems = tree_problems(posed, rows, budget, data.executor.local, tree)
    if labels is not None:
        problems.want(labels)
    for C in Cs:
        yield grow(replace(problems, C=C), rows, posed.pipeline.ids, budget, data.executor)


def held_out_scores(
    data: Dataset, posed: ProblemSet, grown: GrownTree, fold: int, rule: Rule, least: int | None
) -> Iterator[HeldOut]:
    """Search for at `least` so many labels of each of the fold's rows, or with None score all."""
    tables, space, classes = grown.tables, posed.space, posed.targets.classes
    shift, threads = len(space.matrix).bit_length() - 1, data.executor.local
    width = CANDIDATES if least else len(grown.intercepts)
    step = max(_BATCH_SCORES // (width * threads.count), 1)

    def batches() -> Iterator[tuple[int, Records]]:
        rows, first = root_rows(data, fold, held_out=True), 0
        for block in rows.blocks(data.budget.limits.dealt_block // 32):
            for part in slices(len(block.starts), step):
                yield first + part.start, block.some(np.arange(part.start, part.stop))
            first += len(block.starts)

    def scored(batch: tuple[int, Records]) -> HeldOut:
        first, records = batch
        (indptr, firsts), (ends, codes) = records.cells(), records.labels()
        cells = Cells(indptr, firsts, np.zeros_like(firsts), space.offset, shift)
        if least:
            scores, candidates = search(tables, cells, grown.intercepts, rule, least)
        else:
            scores = tables.tree.combined(tables.scores(cells, grown.intercepts), rule.logistic)
            candidates = None
        labels = Labels(classes, codes, ends if posed.targets.multilabel else None)
        return HeldOut(first + np.arange(len(scores)), labels, records.weights, scores, candidates)

    return threads.map(scored, batches())


def few_labels(tree: Tree, masses: np.ndarray) -> np.ndarray:
    """Sample labels as `label_sample` does, but below only a few children of the root."""
    branches = np.full(tree.labels, NONE)
    for labels, problems in tree.paths(np.arange(tree.labels)):
        branches[labels] = tree.ranks[problems]
    count = len(tree.children(ROOT))
    factors = label_sample(np.bincount(branches, masses, count), _FEW_BRANCHES)[branches]
    return factors * label_sample(factors * masses, _FEW_LABELS)
