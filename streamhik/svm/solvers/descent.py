"""The passes of the dual solvers, which all problems of a group share.

A training pass sweeps block after block, and the working set between them. A certifying pass reads
every row with T frozen, and gives the exact duality gap. Rows in memory are the case of one block
that is its own working set.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from streamhik.runtime import progress
from streamhik.runtime.threads import Threads
from streamhik.svm.losses import loss_named
from streamhik.svm.options import Options
from streamhik.svm.solvers.crammer_singer import CrammerSinger
from streamhik.svm.solvers.dual import Dual
from streamhik.svm.solvers.passes import Passes
from streamhik.svm.solvers.problem import DIAGONAL, Problem, measure_margins, sum_alphas
from streamhik.svm.spaces import Space
from streamhik.svm.streaming.dealing import DealtRows
from streamhik.svm.streaming.rows import Rows
from streamhik.svm.streaming.working_set import WorkingSet

R = TypeVar("R")

_REVISITS = 0.5  # rows of the working set that are swept for each streamed row
_SLACK = 1.5  # a row is skipped when it clears the margin by this many typical violations
_POLISH_TOL = 0.7  # polishing ends at this share of the tolerance,
_POLISH_WORK = 10  # or after this many visits for each row of the data
# With only the working set at hand it ends sooner, since the other rows go stale:
_STREAMED_POLISH_GAIN = 0.02  # at this share of the last gap,
_STREAMED_POLISH_WORK = 0.5  # or after this many visits
_POLISH_SWEEPS = 200
_PATIENCE = 20  # certificates without progress, after which float32 is taken to be the limit


@dataclass
class _Run:
    """What the loop knows about a problem that is still being solved."""

    problem: Problem
    rng: np.random.Generator
    slack: float = np.inf
    seen: float = 0.0  # the gap that rows showed when this pass visited them
    expected: float = np.inf  # the relative gap that a certificate would give now
    best: tuple[float, float] = (np.inf, -np.inf)  # certified gap, and dual
    stalled: int = 0


class Descent:
    def __init__(
        self,
        dealt: DealtRows,
        space: Space,
        options: Options,
        working_bytes: int,
        passes: Passes,
        threads: Threads,
    ) -> None:
        self._dealt, self._space, self._options, self._passes = dealt, space, options, passes
        joint = options.solver == "crammer_singer"
        self._method = CrammerSinger() if joint else Dual(loss_named(options.loss))
        self._threads = threads
        self._rng = np.random.default_rng(options.seed)
        self._runs: list[_Run] = []
        self._working_bytes = working_bytes
        self._working: WorkingSet | None = None

    def restart(self, problems: Sequence[Problem]) -> None:
        """Make the alphas fit the costs, which may have changed, and the tables fit the alphas."""
        for problem in problems:
            self._method.make_feasible(problem.state)
            problem.state[:, :, DIAGONAL] = 0
        with ThreadPoolExecutor(self._threads.count) as self._pool, self._passes.next() as bar:
            for problem, sums in zip(problems, self._read(problems, bar, False), strict=True):
                norm = sum(map(self._space.rebuild, sums, problem.tables))
                problem.dual = self._method.objective(problem.state)[1] - norm / 2
                problem.primal, problem.converged = 0.0, False

    def solve(self, problems: Sequence[Problem]) -> None:
        """Go on from each problem's state until it has a certificate."""
        self._runs = [
            _Run(problem, np.random.default_rng([self._options.seed, problem.key]))
            for problem in problems
            if not problem.converged
        ]
        if self._dealt.resident is None:
            self._working = WorkingSet(self._working_bytes, self._dealt.extent)
        begun = any(problem.dual for problem in problems)
        with ThreadPoolExecutor(self._threads.count) as self._pool:
            while self._runs:
                last = self._passes.count + 1 >= self._options.max_passes
                if begun and (last or self._worth_certifying()):
                    self._certify(last)
                else:
                    self._train()
                begun = True

    def _worth_certifying(self) -> bool:
        # In memory a certificate is never wasted, since it shows which rows to sweep next.
        return self._working is None or all(r.expected <= self._options.tol for r in self._runs)

    def _train(self) -> None:
        with self._passes.next("gap about") as bar:
            before = [run.problem.gap if run.problem.primal else np.inf for run in self._runs]
            for run in self._runs:
                run.seen = 0.0
            if self._working:
                self._working.reopen()
            for block in self._dealt.blocks(self._rng):
                self._each(partial(self._sweep_block, run, block) for run in self._runs)
                if self._working:
                    self._working.offer(block, self._margins)
                    rows = self._working.next_rows(int(_REVISITS * len(block.starts)))
                    self._each(partial(self._sweep, run, rows, run.slack) for run in self._runs)
                bar.advance(len(block.starts), len(block.starts))
            for run, gap in zip(self._runs, before, strict=True):
                run.problem.primal = run.problem.dual + run.seen
                # Rows were seen half a pass ago on average, and the gap falls geometrically.
                rate = min(run.problem.gap / gap, 1) if 0 < gap < np.inf else 1
                run.expected = run.problem.gap * rate**0.7
            self._each(partial(self._polish, run) for run in self._runs)

    def _sweep_block(self, run: _Run, block: Rows) -> None:
        run.seen += self._sweep(run, block, np.inf)[0]

    def _polish(self, run: _Run) -> None:
        """Sweep the rows at hand, shrinking them, until the others must be looked at again."""
        rows = self._working.rows if self._working else self._dealt.resident
        assert rows is not None
        problem, visits, before = run.problem, 0, 0.0
        stale = _STREAMED_POLISH_GAIN * (problem.primal - problem.dual) if self._working else 0
        allowed = self._dealt.extent.rows * (
            _STREAMED_POLISH_WORK if self._working else _POLISH_WORK
        )
        for _ in range(_POLISH_SWEEPS):
            gap, visited = self._sweep(run, rows, run.slack)
            visits += visited
            # The rows showed `gap` before they were updated, so what is left is less.
            left = gap * min(gap / before, 1) if before > 0 else gap
            enough = max(stale, _POLISH_TOL * self._options.tol * problem.dual)
            if left <= enough or visits > allowed:
                return
            before = gap

    def _sweep(self, run: _Run, rows: Rows, slack: float) -> tuple[float, int]:
        seed = int(run.rng.integers(2**63))
        swept = self._method.sweep(rows, run.problem, self._space.kernel, slack, seed)
        run.problem.dual += swept.gain
        run.slack = _SLACK * swept.violation + 1e-6
        return swept.gap, swept.visited

    def _certify(self, last: bool) -> None:
        with self._passes.next("gap") as bar:
            sums = self._read([run.problem for run in self._runs], bar, True)
            pairs = zip(self._runs, sums, strict=True)
            going = self._each(partial(self._judge, *pair, last) for pair in pairs)
            del sums, pairs
            self._runs = [run for run, goes_on in zip(self._runs, going, strict=True) if goes_on]
        self._each(partial(self._polish, run) for run in self._runs)

    def _judge(self, run: _Run, sums: np.ndarray, last: bool) -> bool:
        """Set the problem's exact objectives, and tell whether to go on with it."""
        problem = run.problem
        problem.loss, problem.alpha_sum = self._method.objective(problem.state)
        problem.primal = problem.loss + sum(map(self._space.norm, problem.tables)) / 2
        # The sums are spent once their norm is known, so the rebuilt table may take their place.
        problem.dual = problem.alpha_sum - sum(self._space.rebuild(s, s) for s in sums) / 2
        problem.converged = bool(problem.gap <= self._options.tol)
        improved = problem.gap < run.best[0] or problem.dual > run.best[1] * (1 + 1e-7)
        run.stalled = 0 if improved else run.stalled + 1
        run.best = min(problem.gap, run.best[0]), max(problem.dual, run.best[1])
        if problem.converged or last or run.stalled >= _PATIENCE:
            return False
        problem.tables[:] = sums  # free of the rounding errors of many float32 updates
        run.expected = np.inf
        return True

    def _read(
        self, problems: Sequence[Problem], bar: progress.Bar, measure: bool
    ) -> list[np.ndarray]:
        """With T frozen, sum the alphas into cells, and perhaps measure every margin."""
        sums = [np.zeros(problem.tables.shape) for problem in problems]
        kernel = self._space.kernel
        if self._working:
            self._working.reopen()
        for block in self._dealt.blocks():
            count = len(block.starts)
            step = max(-(-count // 4), 1) if len(problems) == 1 else max(count, 1)
            parts = [block.part(i, i + step) for i in range(0, count, step)] if measure else []
            tasks = []
            for problem, totals in zip(problems, sums, strict=True):
                for state, table, total in zip(problem.state, problem.tables, totals, strict=True):
                    tasks.append(partial(sum_alphas, block, state, total, kernel))
                    tasks += [
                        partial(measure_margins, part, state, table, kernel) for part in parts
                    ]
            self._each(tasks)
            if self._working and measure:
                self._working.offer(block, self._margins)
            bar.advance(count, count)
        return sums

    def _margins(self, numbers: np.ndarray) -> np.ndarray:
        margins = np.full(len(numbers), np.inf, np.float32)
        for run in self._runs:
            self._method.lower_clearances(run.problem.state, numbers, margins)
        return margins

    def _each(self, tasks: Iterable[Callable[[], R]]) -> list[R]:
        """Run tasks that share nothing, so the number of threads cannot change the result."""
        return list(self._pool.map(lambda task: task(), tasks))
