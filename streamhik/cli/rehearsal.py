"""After installing, a second process compiles the solver while the first compiles the readers."""

import atexit
import json
import subprocess
import sys
from dataclasses import replace

import click
import numpy as np

from streamhik.features.cells import Extent, Packing
from streamhik.models.tables import TablesWriter
from streamhik.options import Options
from streamhik.runtime import kernel_cache, progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.threads import ONE_THREAD
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.problem import Problem
from streamhik.solvers.row_set import Here
from streamhik.solvers.solver import Solver
from streamhik.solvers.spaces import LevelSpace
from streamhik.solvers.streaming.memory_plan import MemoryPlan, Shapes, paging
from streamhik.solvers.streaming.pages import Pages, copy_rows

_MODULES = tuple(f"streamhik.solvers.{name}" for name in ("methods", "problem", "sharding"))


def compile_ahead(options: Options, threads: int) -> None:
    """On a first run, start a process that compiles the solver, unless --memory is given."""
    if not kernel_cache.is_empty(copy_rows):
        return
    if progress.is_shown():
        click.echo("compiling the inner loops, which only the first run must do", err=True)
    if threads > 1 and options.memory is None:
        chosen = json.dumps([options.loss, options.solver, options.regression])
        command = [sys.executable, "-P", "-m", __name__, chosen]
        nowhere = subprocess.DEVNULL  # if it fails, this process compiles them
        process = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
        atexit.register(process.kill)
        kernel_cache.expect(_MODULES, process.wait)


def _rehearse(options: Options) -> None:
    """Solve a problem of two rows with one cell each."""
    extent = Extent(2, 2, 1)
    budget = Budget("1GB")
    space = LevelSpace(np.ones((1, 1)), 2, 1.0, 0, 1.0, 1.0)
    notes = Annotations(np.arange(2), 2, np.inf, None)
    notes.codes = np.arange(2, dtype=float if options.regression else np.int32)
    targets = Targets.of(notes.classes, False, options, np.array([1.0, 1.0, 2.0]))
    shapes = Shapes(extent, 1, targets.tables, space.size, options.solver, False, False, 0, True)
    pages = Pages(paging(budget, extent), Packing(), None, 0)
    pages.append(np.array([1, 0, 1, 1], np.uint32))
    pages.close()
    pages.settle(MemoryPlan.of(budget, replace(shapes, tall=options.solver != "primal")))
    problem = Problem.zeros(targets.specs()[0], targets.tables, space.size)
    rows = HeldRows(pages, notes, targets, options, ONE_THREAD)
    Solver(Here(rows)).solve([problem], space, replace(options, C=1.0))
    writer = TablesWriter((2, 3), budget.spare, None)
    writer.add(0, np.ones((2, 4), np.float32)[:, :3])
    writer.close()


if __name__ == "__main__":
    loss, solver, regression = json.loads(sys.argv[1])
    _rehearse(Options(loss=loss, solver=solver, regression=regression))
