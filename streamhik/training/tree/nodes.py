"""Solves nodes whose rows are in memory, each on its own features, numbered afresh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import slices
from streamhik.features.cells import HEADER, Extent, Rows
from streamhik.features.ids import place
from streamhik.features.packing import cells_of
from streamhik.models.bands import MOST_PROBLEMS
from streamhik.models.curves import Curves, Pruning, find_kept
from streamhik.models.tables import LARGEST_BAND
from streamhik.runtime import progress
from streamhik.runtime.compiler import aligned_zeros, compiled, inlined, mix, u64
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.solvers.losses import Loss, loss_of
from streamhik.solvers.methods.resident import Workspace, solve_resident
from streamhik.solvers.problem import ALPHA, COST, MARGIN, TARGET, score, sign
from streamhik.solvers.spaces import LevelKernel, LevelSpace
from streamhik.solvers.spaces.gram import GramSpace
from streamhik.training.tree.problems import Grown, Piece, TreeProblems
from streamhik.training.tree.records import Members, NodeRows, Records, loaded
from streamhik.training.tree.updating import Centres

_LEVEL_NANOSECONDS = 2.5  # that all sweeps of one problem take for a cell
_CALL_NNZ = 1 << 28  # that one call of the kernel sweeps, so that Ctrl-C need not wait
_KEPT_ENTRIES = 1 << 19  # that one call returns, beyond one table's
_LEAST_SECTION = 1 << 22  # bytes of curves
_ROW_BYTES, _THREAD_ROW_BYTES = 48, 24  # beside a row's record; and for each thread that solves


class _Node(NamedTuple):
    """What the problems of one node share."""

    rows: Rows
    weights: np.ndarray
    kernel: LevelKernel
    pruning: Pruning
    members: Members
    centres: Centres
    places: np.ndarray  # of each problem, among the children
    costs: np.ndarray  # (problems, 2): of a positive row and of another
    seeds: np.ndarray
    tol: float
    most_passes: int


def node_bytes(problems: TreeProblems, rows: NodeRows, threads: int) -> int:
    """Bound the memory that solving a node takes, without a Gram matrix."""
    space, (count, nnz, _) = problems.space, rows.extent
    width = len(space.matrix)
    entries = min(space.size, width * nnz) if not problems.earlier else space.size
    each = _THREAD_ROW_BYTES * count + 16 * entries + 12 * _KEPT_ENTRIES
    shared = 8 * rows.size - 4 * nnz + _ROW_BYTES * count + 4 * _LEAST_SECTION
    return shared + 48 * space.size // width + threads * each


def subtree_bytes(problems: TreeProblems, rows: NodeRows) -> int:
    """Add a node's copy of the rows and the solutions, which are far larger if none is pruned."""
    return node_bytes(problems, rows, 1) + 4 * rows.size * (3 if problems.options.prune else 32)


def solve_subtree(problems: TreeProblems, room: int, task: tuple[int, NodeRows]) -> Grown:
    """Solve a node and all below it, on one thread."""
    tree, (top, rows), grown = problems.tree, task, list[Grown]()
    numbers, room = np.zeros(problems.shape[0], np.uint32), room - subtree_bytes(problems, rows)
    waiting = [(top, loaded(rows))]
    with progress.stage("subtree") as bar:
        while waiting:
            node, records = waiting.pop()
            members = records.members(tree, node)
            given = records.copy(), members, numbers, room, ONE_THREAD
            grown += solve_node(problems, node, *given)
            del given
            places, below = problems.nodes_below(node)
            waiting += zip(below, map(records.some, map(members.of, places)), strict=True)
            bar.advance(0)  # which lets a worker see that its task was cancelled
    return Grown.joined(grown)


def solve_node(
    problems: TreeProblems,
    number: int,
    records: Records,
    members: Members,
    numbers: np.ndarray,
    room: int,
    threads: Threads,
) -> Iterator[Grown]:
    """Solve a node's problems. The records are spoilt, and `numbers` is room for T's rows.

    A Gram matrix may take `room` bytes.
    """
    options, places = problems.options, problems.unsolved(number)
    if not len(places):
        return
    own, rows, weights = problems.tree.children(number)[places], records.rows, records.weights
    sums = np.append(0, np.cumsum(weights[members.rows], dtype=float))[members.firsts]
    centres = problems.centres(own, np.diff(sums)[places], weights.sum(dtype=float), len(weights))
    features, space, centres = _localised(rows, problems.space, centres, numbers)
    gram = None
    if _gram_pays(records.extent, len(own)) and GramSpace.bytes_for(rows, space) <= room:
        gram = GramSpace.of(rows, space)
    costs = problems.C * np.column_stack([problems.own_weights[own], problems.rest_weights[own]])
    pruning, seeds = (
        Pruning.of(space, options),
        own ^ np.int64(options.seed << 32 & 2**63 - 1),
    )
    given = rows, weights, space.kernel, pruning, members, centres, places, costs, seeds
    node = _Node(*given, float(options.tol), options.max_passes)
    found = np.empty((len(own), 4))  # each problem's intercept, primal, dual and passes

    def solve(part: slice) -> list[Piece]:
        return list(_solved(problems, node, space, gram, own, part, found))

    shared = len(own) if threads.count == 1 else -(-len(own) // (4 * threads.count))
    parts = slices(len(own), min(_CALL_NNZ // (len(records.words) + 1) + 1, shared, MOST_PROBLEMS))
    pieces = (piece for pieces in threads.map(solve, parts) for piece in pieces)
    yield from problems.gathered(
        number, pieces, features, min(max(room, 0) // 4 + _LEAST_SECTION, LARGEST_BAND)
    )


def _gram_pays(extent: Extent, problems: int) -> bool:
    """Estimate the nanoseconds that one row takes in one problem, in both spaces."""
    cells = extent.nnz / max(extent.rows, 1)
    on_gram = cells * (0.02 * extent.rows / problems + 0.4) + 0.05 * extent.rows
    return extent.rows > 0 and on_gram < _LEVEL_NANOSECONDS * cells


def _localised(
    rows: Rows, space: LevelSpace, centres: Centres, numbers: np.ndarray
) -> tuple[np.ndarray, LevelSpace, Centres]:
    """Renumber the rows' cells, for a table of only the rows of T that they or the centres use.

    Returns those rows of T, their space, and the centres in it.
    """
    width = len(space.matrix)
    shift = width.bit_length() - 1
    features = np.empty(min(len(numbers), len(rows.words)) + 1, np.uint32)
    features = np.sort(features[: _list_features(rows, space.offset, shift, numbers, features)])
    if len(centres.places):
        features = np.union1d(features, centres.places >> shift).astype(np.uint32)
    numbers[features] = np.arange(len(features))
    flag_rows = int(features.searchsorted(space.offset >> shift))
    _renumber(rows, space.offset, shift, numbers, flag_rows * width)
    places = numbers[centres.places >> shift].astype(np.int64) << shift | centres.places & width - 1
    numbers[features] = 0
    own = replace(space, curves=len(features) - flag_rows, offset=flag_rows * width)
    return features, own, centres._replace(places=places)


def _solved(
    problems: TreeProblems,
    node: _Node,
    space: LevelSpace,
    gram: GramSpace | None,
    own: np.ndarray,
    part: slice,
    found: np.ndarray,
) -> Iterator[Piece]:
    """Solve some of a node's problems, and yield their curves whenever those fill their room."""
    tables = aligned_zeros((1, space.size), np.float32)
    table, scores = space.as_rows(tables[0]), aligned_zeros((1, gram.size if gram else 0), "f4")
    room = len(table) + min(_KEPT_ENTRIES // table.shape[1], len(table) * (part.stop - part.start))
    work, loss, first = Workspace.of(len(node.weights)), loss_of(problems.options), part.start
    while first < part.stop:
        ends, rows = np.empty(part.stop - first, np.int64), np.empty(room + 1, np.uint32)
        values = np.empty((room, problems.shape[1]), np.float32)
        kept = ends, rows, values
        count = _solve(node, first, gram, loss, work, tables, table, scores, found, *kept)
        size, scales = ends[count - 1], np.ones(count, np.float32)
        curves = Curves(
            own[first : first + count], ends[:count], rows[:size], values[:size], scales
        )
        curves = curves.rounded() if problems.options.prune else curves
        yield curves.compact(), found[first : first + count]
        first += count


@compiled
def _solve(
    node: _Node,
    first: int,
    gram: GramSpace | None,
    loss: Loss,
    work: Workspace,
    tables: np.ndarray,
    by_row: np.ndarray,
    scores: np.ndarray,
    found: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> int:
    """Solve problems from the first on, while there is room for their curves. Returns how many."""
    table, states, used = tables[0], work.states[:, 0], 0
    for count in range(len(ends)):
        if used + len(by_row) > len(values):
            return count
        problem = first + count
        _pose(node, problem, table, states)
        limits = node.tol, node.most_passes, np.int64(mix(node.seeds[problem]))
        if gram is None:
            solved = solve_resident(node.rows, tables, node.kernel, loss, work, *limits)
        else:
            solved = solve_resident(gram.rows, scores, gram.kernel, loss, work, *limits)
            for i, row in enumerate(states):
                if row[ALPHA]:
                    amount = sign(row[COST]) * row[ALPHA]
                    node.kernel.update(cells_of(node.rows, i, None), table, amount)
            table[-1] = scores[0, -1]
            _clear(scores[0])
        _add_centre(node.centres, problem, table)
        found[problem, 0] = table[-1]
        found[problem, 1], found[problem, 2], found[problem, 3] = solved
        ends[count] = used + find_kept(by_row, node.pruning, rows[used:])
        for at in range(used, ends[count]):
            for level in range(values.shape[1]):
                values[at, level] = by_row[rows[at], level]
        used = ends[count]
        _clear(table)
    return len(ends)


@inlined
def _pose(node: _Node, problem: int, table: np.ndarray, states: np.ndarray) -> None:
    """Set the rows' costs, and take what the centre scores off their targets."""
    child, centres = node.places[problem], node.centres
    for i, row in enumerate(states):
        row[COST] = -node.costs[problem, 1] * node.weights[i]
    for i in node.members.rows[node.members.firsts[child] : node.members.firsts[child + 1]]:
        states[i, COST] = node.costs[problem, 0] * node.weights[i]
    has_curves = centres.firsts[problem + 1] > centres.firsts[problem]
    _add_centre(centres, problem, table)
    for i, row in enumerate(states):
        start = score(node.kernel, cells_of(node.rows, i, None), table) if has_curves else table[-1]
        row[ALPHA], row[MARGIN] = 0, sign(row[COST]) * start
        row[TARGET] = -row[MARGIN]
    _clear(table if has_curves else table[-1:])


@inlined
def _add_centre(centres: Centres, problem: int, table: np.ndarray) -> None:
    for j in range(centres.firsts[problem], centres.firsts[problem + 1]):
        table[centres.places[j]] += centres.values[j]
    table[-1] += centres.intercepts[problem]


@inlined
def _clear(table: np.ndarray) -> None:
    for j in range(len(table)):
        table[j] = 0


@compiled
def _list_features(rows: Rows, offset: int, shift: int, seen: np.ndarray, out: np.ndarray) -> int:
    count = u64(0)
    for i in range(len(rows.starts)):
        for cell in cells_of(rows, i, None):
            row = place(cell, offset) >> u64(shift)
            out[count], count, seen[row] = row, count + u64(seen[row] == 0), 1
    return int(count)


@compiled
def _renumber(rows: Rows, offset: int, shift: int, numbers: np.ndarray, new_offset: int) -> None:
    bits = u64(shift)
    for start in rows.starts:
        cells = rows.words[start + HEADER : start + HEADER + rows.words[start]]
        for j in range(len(cells)):
            at = place(cells[j], offset)
            cells[j] = (u64(numbers[at >> bits]) << bits | at & u64((1 << shift) - 1)) - u64(
                new_offset
            )
