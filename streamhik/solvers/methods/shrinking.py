"""Coordinate descent that dwells on the rows near the margin: for wide data, where they are few.

A training pass sweeps block after block, and the working set between them. A certifying pass reads
every row with T frozen, and gives the exact duality gap. Rows in memory are the case of one block
that is its own working set.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamhik.options import Options
from streamhik.runtime.progress import Bar, stage
from streamhik.runtime.threads import Pool
from streamhik.solvers.held import Batch, HeldRows
from streamhik.solvers.passes import Passes, Patience
from streamhik.solvers.problem import (
    ALPHA,
    MARGIN,
    TARGET,
    Problem,
    SweepSettings,
    Swept,
    slack_after,
)
from streamhik.solvers.reads import Totals, read_frozen
from streamhik.solvers.spaces import Space
from streamhik.solvers.streaming.working_set import WorkingSet
from streamhik.solvers.team import Team

NAME = "shrinking"
_REVISITS = 0.25  # rows of the working set that are swept for each streamed row
_POLISH_TOL = 0.7  # polishing ends at this share of the tolerance,
POLISH_WORK = 10  # or after this many visits for each row of the data
# With only some of the rows near the margin at hand it ends sooner, since the other rows go stale:
_STREAMED_POLISH_GAIN = 0.005  # at this share of the last gap,
_STREAMED_POLISH_WORK = 1  # or after this many visits
POLISH_SWEEPS = 200


@dataclass
class _Run:
    """What the loop knows about a problem that is still being solved."""

    problem: Problem
    rng: np.random.Generator
    team: Team
    patience: Patience = field(default_factory=Patience)
    slack: float = np.inf
    seen: float = 0.0  # the gap that rows showed when this pass visited them
    expected: float = np.inf  # the relative gap that a certificate would give now
    distances: list[float] = field(default_factory=list)  # of the primal from the dual


def gap_left(shown: float, before: float) -> float:
    """The rows showed this gap before they were updated, so what is left is less."""
    return shown * min(shown / before, 1.0) if before > 0 else shown


class Shrinking:
    def __init__(
        self, rows: HeldRows, space: Space, options: Options, passes: Passes, rough: bool
    ) -> None:
        """If a `rough` gap will do, it takes |w|^2 from the scores, which spares the sums."""
        self._rough = rough
        self._rows, self._space, self._options, self._passes = rows, space, options, passes
        self._rng = np.random.default_rng(options.seed)
        self._runs: list[_Run] = []
        self._sums: dict[int, np.ndarray] = {}  # of the last certificate, as room for the next
        self._working: WorkingSet | None = None
        if rows.pages.memory_plan.working_bytes:
            self._working = WorkingSet(rows.pages.memory_plan.working_bytes, rows.pages)

    def solve(self, problems: Sequence[Problem]) -> list[Problem]:
        """Go on from their alphas and tables. Returns those that are left to a quicker method."""
        with Pool(self._rows.threads) as self._pool, ExitStack() as teams:
            for problem in problems:
                rng = np.random.default_rng([self._options.seed, problem.key])
                self._runs.append(_Run(problem, rng, teams.enter_context(Team(self._pool))))
            while self._runs:
                last = self._passes.spent
                if any(run.problem.begun for run in self._runs) and (
                    last or self._worth_certifying()
                ):
                    self._certify(last)
                else:
                    self._train()
                cost = 1 + (POLISH_WORK / 2 if self._holds_the_margin else _STREAMED_POLISH_WORK)
                for run in self._runs:
                    run.distances.append(run.problem.primal - run.problem.dual)
                    self._passes.race(run.distances, run.problem, cost)
                if self._passes.outrun:
                    break
                self._polish_all()
        return [run.problem for run in self._runs]

    @property
    def _holds_the_margin(self) -> bool:
        """Whether all rows that were last seen near the margin are in memory."""
        return bool(self._rows.pages.resident or (self._working and self._working.has_room))

    def _worth_certifying(self) -> bool:
        # With those rows at hand a certificate is never wasted, since it shows which to sweep next.
        near = all(run.expected <= self._options.tol for run in self._runs)
        return near or self._holds_the_margin

    def _train(self) -> None:
        with self._passes.next("gap about") as bar:
            before = [run.problem.gap if run.problem.primal else np.inf for run in self._runs]
            for run in self._runs:
                run.seen, run.problem.begun = 0.0, True
            if self._working:
                self._working.reopen()
            keys = [run.problem.key for run in self._runs]
            for block in self._rows.read(keys, self._pool, self._rng):
                count = len(block.rows.starts)
                self._pool.run(partial(self._sweep_block, run, block) for run in self._runs)
                if self._working:
                    self._offer(block)
                    near = block._replace(rows=self._working.next_rows(int(_REVISITS * count)))
                    self._pool.run(partial(self._sweep, run, near, run.slack) for run in self._runs)
                bar.advance(count, count)
            for run, gap in zip(self._runs, before, strict=True):
                run.problem.primal = run.problem.dual + run.seen
                # Rows were seen half a pass ago on average, and the gap falls geometrically.
                rate = min(run.problem.gap / gap, 1) if 0 < gap < np.inf else 1
                run.expected = run.problem.gap * rate**0.7

    def _sweep_block(self, run: _Run, block: Batch) -> None:
        run.seen += self._sweep(run, block, np.inf).gap

    def _polish_all(self) -> None:
        rows = self._working.rows if self._working else self._rows.pages.resident
        if rows and self._runs:
            with stage("sweeps near the margin") as bar:
                block = Batch(rows, self._rows.whole())
                sweeps = self._pool.run(
                    partial(self._polish, run, block, bar) for run in self._runs
                )
                bar.note(f"{max(sweeps)} sweeps")

    def _polish(self, run: _Run, block: Batch, bar: Bar) -> int:
        """Sweep the rows at hand, shrinking them, until the others must be looked at again."""
        problem, visits, before = run.problem, 0, 0.0
        gain, work = _STREAMED_POLISH_GAIN, _STREAMED_POLISH_WORK
        if self._holds_the_margin:
            gain, work = 0.0, POLISH_WORK
        stale, allowed = gain * (problem.primal - problem.dual), work * self._rows.pages.extent.rows
        for sweeps in range(1, POLISH_SWEEPS + 1):
            swept = self._sweep(run, block, run.slack)
            visits += swept.visited
            bar.advance(swept.visited, swept.visited)
            bar.note(f"sweep {sweeps}, gap about {swept.gap / max(problem.dual, 1e-300):.1e}")
            enough = max(stale, _POLISH_TOL * self._options.tol * problem.dual)
            if gap_left(swept.gap, before) <= enough or visits > allowed:
                break
            before = swept.gap
        return sweeps

    def _sweep(self, run: _Run, block: Batch, slack: float) -> Swept:
        problem, step = run.problem, SweepSettings(slack, 1.0, int(run.rng.integers(2**63)))
        run.team.threads = max(self._rows.threads.count // len(self._runs), 1)
        states, kernel = block.states[problem.key], self._space.kernel
        swept = self._rows.method.sweep(block.rows, states, problem.tables, kernel, step, run.team)
        problem.dual += swept.gain
        run.slack = slack_after(swept.violation)
        return swept

    def _certify(self, last: bool) -> None:
        with self._passes.next("gap") as bar:
            if self._working:
                self._working.reopen()
            scored: dict[int, np.ndarray | None] = {
                run.problem.key: run.problem.tables for run in self._runs
            }
            totals = read_frozen(
                self._rows, self._space, scored, bar, self._offer, self._sums, not self._rough
            )
            sums = {key: found.sums for key, found in totals.items()}
            going = self._pool.run(
                partial(self._judge, run, totals.pop(run.problem.key), last) for run in self._runs
            )
            self._runs = [run for run, goes_on in zip(self._runs, going, strict=True) if goes_on]
            self._sums = {run.problem.key: sums[run.problem.key] for run in self._runs}

    def _judge(self, run: _Run, found: Totals, last: bool) -> bool:
        """Set the problem's objectives, and tell whether to go on with it."""
        problem = run.problem
        problem.loss, problem.alpha_sum = found.loss, found.alpha_sum
        if self._rough:
            states = self._rows.whole()[problem.key][:, 0]
            scores = states[:, MARGIN] + states[:, TARGET:].sum(axis=1)
            norm = summed = float(np.einsum("i,i", states[:, ALPHA], scores, dtype=float))
        else:
            norm = sum(map(self._space.norm, problem.tables))
            # The sums are spent once their norm is known, so the rebuilt table takes their place.
            summed = sum(self._space.rebuild(s, s) for s in found.sums)
        problem.primal, problem.dual = problem.loss + norm / 2, problem.alpha_sum - summed / 2
        problem.converged = bool(problem.gap <= self._options.tol)
        if problem.converged or last or run.patience.ends(problem.gap, problem.dual):
            problem.swept_at = (self._rough and self._options.C) or np.inf
            return False
        if not self._rough:
            problem.tables[:] = found.sums  # free of the rounding errors of many float32 updates
        run.expected = np.inf
        return True

    def _offer(self, block: Batch) -> None:
        if self._working:
            self._working.offer(block.rows, self._clearances)

    def _clearances(self, numbers: np.ndarray) -> np.ndarray:
        least, states = np.full(len(numbers), np.inf, np.float32), self._rows.whole()
        for run in self._runs:
            self._rows.method.lower_clearances(numbers, states[run.problem.key], least)
        return least
