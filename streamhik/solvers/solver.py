"""Brings a group of problems to their certificates, by the method that suits the rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.methods import accelerated, primal, shrinking
from streamhik.solvers.methods.curvature import Curvature
from streamhik.solvers.passes import OUT_OF_RANGE, Passes
from streamhik.solvers.problem import Problem, ProblemSpec
from streamhik.solvers.row_set import Here, RowSet
from streamhik.solvers.spaces import Space

Alphas = dict[int, np.ndarray]  # each problem's, by row and table
_EXTREME = 1e37  # costs are float32


class Solver:
    def __init__(
        self, rows: RowSet, checkpoint: Checkpoint | None = None, unit: float = 1.0
    ) -> None:
        """Solve on these rows. `unit` scales C where the loss has the target's units."""
        self._unit = unit
        self._checkpoint = checkpoint
        self._group = 1
        self._curvatures: dict[int, Curvature] = {}  # of the open problems, for their next C
        self.rows = rows

    def groups(self, specs: Sequence[ProblemSpec]) -> Iterator[Sequence[ProblemSpec]]:
        """Cut the problems into the fewest groups that fit, of about equal size."""
        count = -(-len(specs) // self.rows.group)  # none if no problem is left
        for number in range(count):
            self._group = number + 1
            yield specs[number * len(specs) // count : (number + 1) * len(specs) // count]

    def solve(
        self,
        problems: Sequence[Problem],
        space: Space,
        options: Options,
        alphas: Mapping[int, np.ndarray] | None = None,
        guesses: Sequence[np.ndarray] = (),
        rough: bool = False,
    ) -> Certificate:
        """Go on from the checkpoint, from `alphas`, or from these problems' last solution.

        Failing those, Newton's method starts from the tables in `guesses`, by a problem's number.
        A `rough` solution only ranks candidates, so its gap may have float32's rounding.
        """
        assert options.C
        if not 1 / _EXTREME < options.C < _EXTREME:
            raise StreamhikError(f"with C = {options.C:.3g}, {OUT_OF_RANGE}")
        rows = self.rows
        costs = rows.open({problem.spec: problem.begun for problem in problems}, options.C)
        fitting = {p.key for p in problems if p.swept_at <= options.C}
        for problem in problems:
            problem.swept_at = np.inf
            problem.primal, problem.dual, problem.converged, problem.method = 0.0, 0.0, False, ""
            if alphas and problem.key in alphas:
                rows.set_alphas(problem.key, alphas[problem.key].__getitem__)
                problem.begun = True
            if self._checkpoint:
                self._checkpoint.restore(problem, rows)
        newton = primal.Newton.of(rows, space, options, len(problems))
        rival = newton.passes if newton else np.inf
        passes = Passes(problems, rows, options, self._group, self._checkpoint, rival)
        unsolved = list(problems)
        leads = options.solver == "primal" or bool(newton and newton.leads)
        keys = self._curvatures.keys() & costs.keys() if leads else ()
        self._curvatures = {key: self._curvatures[key] for key in keys}
        if not isinstance(rows, Here) or (rows.rows.pages.memory_plan.accelerated and not leads):
            self._name(problems, accelerated.NAME + f" on {rows.shards} shards" * (rows.shards > 1))
            stiffness = {
                key: total / max(count, 1) * space.mean_diagonal / self._unit
                for key, (total, count) in costs.items()
            }
            fitting.clear()
            unsolved = accelerated.solve(rows, problems, space, options, passes, stiffness)
        if unsolved and not (leads or passes.outrun):
            assert isinstance(rows, Here)
            self._name(unsolved, shrinking.NAME)
            for problem in unsolved * (rows.shards > 1):
                rows.rows.forget_diagonals(problem.key)
            # Rows in memory start with a certificate, which rebuilds the tables that it scores.
            stale = [p for p in unsolved if not (rows.rows.pages.resident and p.tables.any())]
            self._rebuild([problem for problem in stale if problem.begun], space, passes)
            rough &= bool(rows.rows.pages.resident) and not rows.rows.targets.joint
            rough &= not any(p.begun and p.key not in fitting for p in unsolved)
            unsolved = shrinking.Shrinking(rows.rows, space, options, passes, rough).solve(unsolved)
        if unsolved:
            assert newton
            self._name(unsolved, primal.NAME)
            self._rebuild([p for p in unsolved if p.begun and not p.tables.any()], space, passes)
            for problem in (p for p in unsolved if not p.begun and p.spec.number < len(guesses)):
                if (guess := guesses[problem.spec.number]).shape == problem.tables.shape:
                    problem.tables[:] = guess
            newton.solve(unsolved, passes, self._curvatures if newton.leads else {})
        return passes.certificate(options.C)

    def _name(self, problems: Sequence[Problem], method: str) -> None:
        for problem in problems:
            problem.method += " then " * bool(problem.method) + method

    def _rebuild(self, problems: Sequence[Problem], space: Space, passes: Passes) -> None:
        """Make the tables fit the alphas."""
        if problems:
            with passes.next() as bar:
                totals = self.rows.sum_alphas(space, [problem.key for problem in problems], bar)
            for problem in problems:
                found, problem.momentum = totals.pop(problem.key), None
                norm = sum(map(space.rebuild, found.sums, problem.tables))
                problem.dual = found.alpha_sum - norm / 2
