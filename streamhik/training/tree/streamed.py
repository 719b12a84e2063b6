"""Solves a node whose rows do not fit in memory, as a flat model of its children."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamhik.features.cells import HEADER
from streamhik.features.ids import Ids
from streamhik.features.packing import SLACK, Packer
from streamhik.models.curves import Curves, Pruning
from streamhik.models.tables import LARGEST_BAND
from streamhik.runtime.budget import Budget
from streamhik.runtime.threads import Threads
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import Problem
from streamhik.solvers.row_set import Here
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import MemoryPlan, Shapes, packing_within, paging
from streamhik.solvers.streaming.pages import Pages, copy_rows
from streamhik.training.held_out import ROUGH_TOL
from streamhik.training.problems import is_tall
from streamhik.training.tree.problems import Grown, Piece, TreeProblems
from streamhik.training.tree.records import NodeRows


def solve_streamed(
    problems: TreeProblems, node: int, rows: NodeRows, ids: Ids, budget: Budget, threads: Threads
) -> Iterator[Grown]:
    options, space, children = problems.options, problems.space, problems.tree.children(node)
    places = problems.unsolved(node)
    pages, notes = _paged(problems, node, rows, ids, budget)
    mass = notes.mass()
    centres = problems.centres(children, mass[:-1], mass[-1], notes.rows)
    is_centred = bool(len(centres.values) or centres.intercepts.any())
    shapes = Shapes(
        pages.extent,
        len(places),
        1,
        space.size,
        options.solver,
        # A wide gap is reached in a pass or two, before momentum can pay for its tables.
        tall=is_tall(pages.extent.rows, len(ids)) and options.tol < ROUGH_TOL,
        shared=False,
        fixed=0,
        offsets=is_centred,
        threads=threads.count,
        packed=pages.nbytes * bool(pages.packing.stripes),
        striped=pages.packing.stripes > 1,
    )
    pages.settle(MemoryPlan.of(budget, shapes))
    weights = problems.own_weights[children], problems.rest_weights[children]
    targets = Targets(notes.classes, True, False, *weights)
    held = HeldRows(pages, notes, targets, options, threads)
    if is_centred:
        held.centred = (lambda child: centres.table(child, space.size)[None], space)
    solver, specs = Solver(Here(held)), targets.specs()
    pruning = Pruning.of(space, options) if options.prune else None

    def pieces() -> Iterator[Piece]:
        for group in solver.groups([specs[child] for child in places]):
            solved = [Problem.zeros(spec, 1, space.size) for spec in group]
            passes = solver.solve(solved, space, replace(options, C=problems.C)).passes
            while solved:
                problem = solved.pop()
                table = problem.tables[0] + centres.table(problem.key, space.size)
                by_row = space.as_rows(table)[:, : problems.shape[1]]
                outcome = np.array([[table[-1], problem.primal, problem.dual, passes]], float)
                yield Curves.of(children[problem.key], by_row, pruning), outcome

    features = np.arange(problems.shape[0], dtype=np.uint32)
    return problems.gathered(node, pieces(), features, min(budget.limits.finished, LARGEST_BAND))


def _paged(
    problems: TreeProblems, node: int, rows: NodeRows, ids: Ids, budget: Budget
) -> tuple[Pages, Annotations]:
    """Page the rows, with the node's children as their labels."""
    options, count = problems.options, len(problems.tree.children(node))
    packing, layout = packing_within(budget, rows.extent, ids.width), paging(budget, rows.extent)
    pack, pages = Packer(ids, packing), Pages(layout, packing, options.scratch, options.seed)
    notes = Annotations(np.arange(count), 0, budget.limits.labels, options.scratch)
    for block in rows.blocks(budget.limits.dealt_block // 4):
        extent, members = block.extent, block.members(problems.tree, node)
        plain = np.zeros(extent.words + SLACK, np.uint32)
        copy_rows(block.words, block.starts + HEADER, plain)
        pages.append(pack(plain[:-SLACK], extent, len(ids.flags)))
        codes = np.arange(count, dtype=np.int32).repeat(np.diff(members.firsts))
        ends = np.bincount(members.rows, minlength=extent.rows).cumsum()
        notes.append(codes[np.argsort(members.rows, kind="stable")], ends, block.weights)
    pages.close()
    return pages, notes
