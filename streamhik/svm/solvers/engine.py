"""Encoded rows within a budget, and the solver that the options ask for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from streamhik.runtime.memory import return_freed_memory
from streamhik.svm.certificate import Certificate
from streamhik.svm.options import Options
from streamhik.svm.solvers import descent, primal
from streamhik.svm.solvers.passes import Passes
from streamhik.svm.solvers.problem import FIELDS, Problem
from streamhik.svm.solvers.spaces import LevelSpace, Space
from streamhik.svm.streaming.deck import Deck
from streamhik.svm.streaming.plan import Plan
from streamhik.svm.streaming.rows import Extent


def problem_bytes(solver: str, tables: int, rows: int, size: int) -> int:
    """What one problem holds while it is being solved."""
    entry = primal.TABLE_BYTES if solver == "primal" else descent.TABLE_BYTES
    return tables * (4 * FIELDS * rows + entry * size)


class Engine:
    def __init__(
        self, encoded: Iterable[np.ndarray], extent: Extent, plan: Plan, options: Options
    ) -> None:
        return_freed_memory()
        self.deck = Deck(encoded, extent, plan, options.scratch, options.seed)
        self._plan = plan
        self._passes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.deck.close()

    def groups(self, keys: Sequence[int]) -> Iterator[Sequence[int]]:
        """The fewest groups that fit, of about equal size."""
        count = -(-len(keys) // self._plan.group)
        for i in range(count):
            return_freed_memory()
            yield keys[i * len(keys) // count : (i + 1) * len(keys) // count]

    def solve(
        self,
        problems: Sequence[Problem],
        space: Space,
        options: Options,
        warm: bool = False,
        after_pass: Callable[[], None] = lambda: None,
    ) -> Certificate:
        """Go on from the problems' states. With `warm`, start anew from their alphas alone."""
        passes = Passes(problems, self.deck.extent.rows, self._passes, after_pass)
        dual = descent.Descent(self.deck, space, options, self._plan.working_bytes, passes)
        if warm:
            dual.restart(problems)
        if options.solver == "primal":
            assert isinstance(space, LevelSpace)
            states = {problem.key: problem.state for problem in problems}
            primal.solve(
                problems, space, options, passes, partial(primal.answer, self.deck, space, states)
            )
        else:
            dual.solve(problems)
        self._passes += passes.count
        return passes.report(options.C or 0)
