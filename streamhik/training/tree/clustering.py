"""Puts labels whose rows are alike near each other, by balanced spherical 2-means.

A label is the normalised sum of its rows, cut down to its heaviest features. The labels are
halved again and again, and a few rounds of halving make one level of the tree.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from streamhik.data.blocks import slices
from streamhik.features.ids import place
from streamhik.features.packing import cells_of
from streamhik.models.tree import ROOT, Best, Tree
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.compiler import compiled, u64
from streamhik.runtime.threads import Threads
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.tree.records import Members, NodeRows

_LEAF_LABELS = 100
_HALVINGS = 5  # of one level, which so has up to 32 children a node
_FEWEST_FEATURES, _MOST_FEATURES = 8, 256  # of a label
_LABEL_BYTES = 60  # beside its features
_ROUNDS, _SETTLED = 12, 0.005  # of 2-means; and the share of the labels that may still move


def cluster(
    rows: NodeRows,
    space: LevelSpace,
    labels: np.ndarray,
    classes: int,
    seed: int,
    budget: Budget,
    threads: Threads,
) -> Tree:
    """Make a tree of these labels, out of so many classes. It numbers them from 0."""
    count = len(labels)
    depth = max((-(-count // _LEAF_LABELS) - 1).bit_length(), 1)
    features = space.offset + space.curves
    threads = Threads(min(threads.count, budget.limits.embedding // (32 * features + 1) + 1))
    with progress.stage("cluster labels", rows.size + depth * rows.size // 2) as bar:
        sums = _embedding(rows, space, labels, classes, budget, threads, bar)
        order = np.arange(count, dtype=np.int32)
        for level in range(depth):
            edges = np.arange(2 ** (level + 1) + 1) * count >> level + 1
            spans = np.column_stack([edges[:-1:2], edges[1::2], edges[2::2]])
            parts = np.array_split(spans, min(4 * threads.count, len(spans)))
            list(threads.map(partial(_halve_all, sums, features, order, seed), parts))
            bar.advance(rows.size // 2)
    return _tree_of(order, depth)


def _tree_of(order: np.ndarray, depth: int) -> Tree:
    """Share the halvings evenly among the fewest levels, since that makes the fewest problems."""
    levels = -(-depth // _HALVINGS)
    bits = [depth * level // levels for level in range(levels + 1)]
    firsts = np.cumsum([0, *(2**each for each in bits)])  # each level's first node
    nodes = [
        first + (np.arange(2**below) >> below - above)
        for first, (above, below) in zip(firsts, pairwise(bits), strict=False)
    ]
    sizes = np.diff(np.arange(2**depth + 1) * len(order) >> depth)
    leaves = np.empty(len(order), int)
    leaves[order] = firsts[-2] + np.arange(2**depth).repeat(sizes)
    return Tree(len(order), np.concatenate([leaves, *nodes], dtype=np.int32))


def _embedding(
    rows: NodeRows,
    space: LevelSpace,
    labels: np.ndarray,
    classes: int,
    budget: Budget,
    threads: Threads,
    bar: progress.Bar,
) -> Best:
    """Sum each label's rows. After each block, a sum keeps only its heaviest features."""
    features = space.offset + space.curves
    kept = (budget.limits.embedding // len(labels) - _LABEL_BYTES) // 8
    if kept < _FEWEST_FEATURES:
        lacking = (_LABEL_BYTES + 8 * _FEWEST_FEATURES) * len(labels) / budget.limits.embedding
        raise budget.too_small(int(1.1 * lacking * budget.spare), f"for {classes:,} classes")
    shape = len(labels), min(kept, _MOST_FEATURES, max(features, 1))
    sums = Best(np.zeros(shape, np.float32), np.zeros(shape, np.int32))
    # Their square roots would let common words outweigh a topic's own, among very many labels.
    heights = np.append(np.diag(space.matrix), space.flag).astype(np.float32)
    flat = Tree.flat(classes)
    for block in rows.blocks(budget.limits.dealt_block // 4):
        given = block.rows, block.weights, block.members(flat, ROOT), space.offset, heights

        def add(part: slice, given: tuple[object, ...] = given) -> None:
            room = np.zeros(features, np.float32), np.empty(features + 1, np.int32)
            _add_rows(*given, labels[part], Best(sums.values[part], sums.items[part]), *room)

        list(threads.map(add, slices(len(labels), -(-len(labels) // (4 * threads.count)))))
        bar.advance(len(block.words))
    lengths = np.sqrt(np.einsum("ij,ij->i", sums.values, sums.values, dtype=float))
    np.divide(sums.values, np.where(lengths > 0, lengths, 1)[:, None], out=sums.values)
    return sums


def _halve_all(sums: Best, features: int, order: np.ndarray, seed: int, spans: np.ndarray) -> None:
    centres = np.zeros((max(features, 1), 2), np.float32)
    for start, middle, stop in spans.tolist():
        labels, rng = order[start:stop], np.random.default_rng([seed, start, stop])
        sides, wanted = np.full((2, len(labels)), -1, np.int8)
        wanted[rng.choice(len(labels), 2, replace=False)] = 0, 1
        squares, leanings = np.zeros(2), np.empty(len(labels), np.float32)
        for _ in range(_ROUNDS):
            _move(sums, labels, sides, wanted, centres, squares)
            scales = np.maximum(squares, 1e-9) ** -0.5
            _lean(sums, labels, centres, scales, leanings)
            ranked = np.argpartition(leanings, middle - start)
            wanted[ranked[: middle - start]], wanted[ranked[middle - start :]] = 0, 1
            if np.count_nonzero(wanted != sides) <= _SETTLED * len(labels):
                break
        _clear(sums, labels, centres)
        labels[:] = labels[np.argsort(wanted, kind="stable")]


@compiled
def _add_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    members: Members,
    offset: int,
    heights: np.ndarray,
    labels: np.ndarray,
    sums: Best,
    totals: np.ndarray,
    touched: np.ndarray,
) -> None:
    width = u64(len(heights) - 1)
    bits = u64(np.log2(width))
    for number, label in enumerate(labels):
        own, count = members.rows[members.firsts[label] : members.firsts[label + 1]], 0
        if not len(own):
            continue
        for k, value in enumerate(sums.values[number]):
            if value > 0:
                touched[count], totals[sums.items[number, k]] = sums.items[number, k], value
                sums.values[number, k], count = 0, count + 1
        for i in own:
            for cell in cells_of(rows, i, None):
                feature, level = place(cell, offset), width
                if feature >= u64(offset):
                    feature, level = u64(offset) + (u64(cell) >> bits), u64(cell) & width - u64(1)
                before = totals[feature]
                touched[u64(count)], totals[feature] = feature, before + weights[i] * heights[level]
                count += before == 0 and totals[feature] != 0
        for feature in touched[:count]:
            sums.offer(number, feature, totals[feature])
            totals[feature] = 0


@compiled
def _move(
    sums: Best,
    labels: np.ndarray,
    sides: np.ndarray,
    wanted: np.ndarray,
    centres: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Bring each label to its wanted side, and keep the centres' squared lengths up to date."""
    for i, label in enumerate(labels):
        if sides[i] == wanted[i]:
            continue
        for side, sign in ((sides[i], -1), (wanted[i], 1)):
            if side >= 0:
                change = np.float32(0)
                for k, value in enumerate(sums.values[label]):
                    feature, step = u64(sums.items[label, k]), np.float32(sign) * value
                    change += step * (np.float32(2) * centres[feature, side] + step)
                    centres[feature, side] += step
                squares[side] += change
        sides[i] = wanted[i]


@compiled
def _lean(
    sums: Best, labels: np.ndarray, centres: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    """Tell how much nearer each label is to the second centre than to the first."""
    for i, label in enumerate(labels):
        first = second = np.float32(0)
        for k, value in enumerate(sums.values[label]):
            first += value * centres[u64(sums.items[label, k]), 0]
            second += value * centres[u64(sums.items[label, k]), 1]
        out[i] = second * scales[1] - first * scales[0]


@compiled
def _clear(sums: Best, labels: np.ndarray, centres: np.ndarray) -> None:
    for label in labels:
        for feature in sums.items[label]:
            centres[u64(feature), 0] = centres[u64(feature), 1] = 0
