"""Grows a tree from the root down.

A node that is too large for one task is solved by all threads of this process, and deals its rows
to its children. Any other node is one task with its whole subtree, for a thread or a worker.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.features.ids import Ids
from streamhik.files.archive import Archive, require
from streamhik.models.bands import STORED, Band
from streamhik.models.tables import Tables, TablesWriter
from streamhik.models.tree import ROOT, Tree
from streamhik.runtime import progress
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Threads
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.passes import OUT_OF_RANGE
from streamhik.training.problems import ProblemSet
from streamhik.training.tree.clustering import cluster
from streamhik.training.tree.nodes import node_bytes, solve_node, solve_subtree, subtree_bytes
from streamhik.training.tree.problems import Grown, TreeProblems
from streamhik.training.tree.records import DealtRows, NodeRows, loaded
from streamhik.training.tree.streamed import solve_streamed
from streamhik.training.tree.updating import FEW_LABELS, EarlierTree

_LARGEST_TASK = 1000 * MB  # on a worker; its rows pass through the scheduler
_PROBLEM_BYTES = 64  # that the tree, its weights and its index take for each problem


class GrownTree(NamedTuple):
    tables: Tables
    intercepts: np.ndarray  # of all problems
    certificate: Certificate


def tree_problems(
    posed: ProblemSet,
    rows: NodeRows,
    budget: Budget,
    threads: Threads,
    tree: Tree | None = None,
) -> TreeProblems:
    """State the problems of a `tree`, or of one that these rows and any earlier model give."""
    targets, prior, earlier = posed.targets, posed.prior, None
    space, count = replace(posed.space, counts=None), len(targets.classes)
    labels = np.flatnonzero(prior.factors == 0) if prior else np.arange(count)
    if prior and len(labels) <= FEW_LABELS:
        tree = Tree.flat(len(labels))
    elif prior or not tree:
        tree = cluster(rows, space, labels, count, posed.options.seed, budget, threads)
        return_freed_memory()
    if prior:
        tree, earlier = EarlierTree.of(prior, space, tree)
    own, rest = TreeProblems.weights_in(tree, targets)
    wanted, solved = np.ones(len(tree.parents), bool), np.zeros(len(tree.parents), bool)
    shared = tree, space, posed.pipeline.shape, posed.options, posed.C
    return TreeProblems(*shared, own, rest, wanted, solved, earlier)


def grow(
    problems: TreeProblems,
    rows: NodeRows,
    ids: Ids,
    budget: Budget,
    executor: Executor,
    checkpoint: Checkpoint | None = None,
) -> GrownTree:
    """Solve the wanted problems, but for those that the checkpoint has."""
    tree, scratch = problems.tree, problems.options.scratch
    writer = TablesWriter(problems.shape, budget.limits.finished, scratch)
    intercepts, certificates = np.zeros(len(tree.parents)), []
    budget = budget.less(_PROBLEM_BYTES * len(tree.parents))
    growth = _Growth(problems, ids, budget, *_tasks_on(executor, budget))

    def take(grown: Grown) -> None:
        if not np.isfinite(grown.intercepts.sum() + grown.certificate.primal):
            raise StreamhikError(OUT_OF_RANGE)
        writer.add_band(Band.of(grown.sections, problems.shape[0]))
        intercepts[grown.problems] = grown.intercepts
        certificates.append(grown.certificate)
        bar.advance(len(grown.problems))

    with progress.stage("solve nodes", int(problems.wanted.sum())) as bar:
        if checkpoint:
            for grown in checkpoint.all_kept("nodes", partial(_restored, problems)):
                take(grown)
                problems.solved[grown.problems] = True
            problems.want(np.flatnonzero(~problems.solved))
        for grown in growth.below(ROOT, rows, budget.limits.dealt):
            take(grown)
            if checkpoint:
                arrays = [*grown.sections.items(), ("intercepts", grown.intercepts)]
                header = {"report": asdict(grown.certificate)}
                checkpoint.keep(f"nodes-{grown.problems[0]}", header, arrays)
                del arrays
            del grown
    return GrownTree(writer.close(tree), intercepts, Certificate.join(certificates))


def _restored(problems: TreeProblems, archive: Archive) -> Grown:
    sections = {name: archive.array(name) for name in STORED}
    band = Band.restore(sections, *problems.shape)
    fits = (problems.tree.parents[band.problems] == band.parents).all()
    require(fits and not problems.solved[band.problems].any(), "a table is in the wrong node")
    intercepts = archive.numbers("intercepts", np.float64, len(band.problems))
    return Grown(sections, intercepts, Certificate.restore(archive.header["report"]))


def _tasks_on(executor: Executor, budget: Budget) -> tuple[Executor, int]:
    """Give those who solve subtrees, and the memory of each."""
    if isinstance(executor, Cluster):
        return executor, min(*executor.map(_room_on_worker, [budget]), _LARGEST_TASK)
    count = max(min(executor.count, budget.limits.nodes // (64 * MB)), 1)
    return Threads(count), budget.limits.nodes // count


def _room_on_worker(budget: Budget) -> int:
    from distributed import get_worker

    return budget.on_worker(0, 1.0).limits.nodes // get_worker().state.nthreads


@dataclass(frozen=True)
class _Growth:
    problems: TreeProblems
    ids: Ids
    budget: Budget
    executor: Executor
    room: int  # of a task

    def below(self, node: int, rows: NodeRows, held: int) -> Iterator[Grown]:
        """Solve a large node, and all below it. Their rows may wait in `held` bytes of memory."""
        if len(self.problems.unsolved(node)):
            yield from self._solve(node, rows)
        dealt = self._deal(node, rows, held // 2)
        by_size = sorted(dealt, key=lambda child: -dealt[child].size)
        small = [n for n in by_size if subtree_bytes(self.problems, dealt[n]) <= self.room]
        if small:
            tasks = ((child, dealt.pop(child)) for child in small)
            yield from self.executor.map(partial(solve_subtree, self.problems, self.room), tasks)
        for child in list(dealt):
            yield from self.below(child, dealt.pop(child), held // 2)

    def _solve(self, node: int, rows: NodeRows) -> Iterator[Grown]:
        problems, room, threads = self.problems, self.budget.limits.nodes, self.executor.local
        return_freed_memory()
        fitting = [n for n in range(threads.count) if node_bytes(problems, rows, n + 1) <= room]
        if not fitting:
            budget = self.budget.less(self.budget.spare - room)
            return solve_streamed(problems, node, rows, self.ids, budget, threads)
        records, count = loaded(rows), len(fitting)
        given = records, records.members(problems.tree, node), np.zeros(problems.shape[0], "u4")
        room -= node_bytes(problems, rows, count)
        return solve_node(problems, node, *given, room, Threads(count))

    def _deal(self, node: int, rows: NodeRows, held: int) -> dict[int, DealtRows]:
        """Give each wanted child that is a node its rows."""
        tree, (places, nodes) = self.problems.tree, self.problems.nodes_below(node)
        dealt = {n: DealtRows(held // len(nodes), self.problems.options.scratch) for n in nodes}
        for block in rows.blocks(self.budget.limits.dealt_block // 4) if nodes else ():
            members = block.members(tree, node)
            for child, place in zip(nodes, places, strict=True):
                dealt[child].append(block.some(members.of(place)))
        return_freed_memory()
        return dealt
