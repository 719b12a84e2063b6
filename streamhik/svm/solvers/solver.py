"""Encoded rows within a budget, and the solver that the options ask for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Threads
from streamhik.svm.certificate import Certificate
from streamhik.svm.options import Options
from streamhik.svm.solvers import descent, primal
from streamhik.svm.solvers.checkpoint import Checkpoint
from streamhik.svm.solvers.passes import Passes
from streamhik.svm.solvers.problem import Problem
from streamhik.svm.spaces import LevelSpace, Space
from streamhik.svm.streaming.allotment import Allotment
from streamhik.svm.streaming.dealing import DealtRows
from streamhik.svm.streaming.rows import Extent


class Solver:
    def __init__(
        self,
        encoded: Iterable[np.ndarray],
        extent: Extent,
        allotment: Allotment,
        options: Options,
        threads: Threads,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        return_freed_memory()
        self.dealt = DealtRows(encoded, extent, allotment, options.scratch, options.seed)
        self._allotment, self._threads = allotment, threads
        self._checkpoint, self._passes = checkpoint, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dealt.close()

    def groups(self, keys: Sequence[int]) -> Iterator[Sequence[int]]:
        """The fewest groups that fit, of about equal size."""
        count = -(-len(keys) // self._allotment.group)
        for i in range(count):
            return_freed_memory()
            yield keys[i * len(keys) // count : (i + 1) * len(keys) // count]

    def solve(
        self,
        problems: Sequence[Problem],
        space: Space,
        options: Options,
        warm: bool = False,
    ) -> Certificate:
        """Go on from the problems' states. With `warm`, start anew from their alphas alone."""
        passes = Passes(problems, self.dealt.extent.rows, self._passes, self._checkpoint)
        dual = descent.Descent(
            self.dealt, space, options, self._allotment.working_bytes, passes, self._threads
        )
        if warm:
            dual.restart(problems)
        if options.solver == "primal":
            assert isinstance(space, LevelSpace)
            states = {problem.key: problem.state for problem in problems}
            primal.solve(
                problems,
                space,
                options,
                passes,
                partial(primal.answer, self.dealt, space, states, self._threads),
            )
        else:
            dual.solve(problems)
        self._passes += passes.count
        return passes.certificate(options.C or 0)
