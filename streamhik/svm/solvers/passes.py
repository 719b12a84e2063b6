"""Counts the reads of all rows, and shows each one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from streamhik.runtime import progress
from streamhik.svm.certificate import Certificate, relative_gap
from streamhik.svm.solvers.checkpoint import Checkpoint
from streamhik.svm.solvers.problem import Problem


class Passes:
    def __init__(
        self,
        problems: Sequence[Problem],
        rows: int,
        before: int = 0,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """`before` passes were spent on earlier groups. The problems start from `checkpoint`."""
        self._problems, self._rows, self._before = problems, rows, before
        self._checkpoint = checkpoint
        for problem in problems:
            if checkpoint:
                checkpoint.restore(problem)
        self._history: list[tuple[int, float]] = []
        self.count = 0

    @contextmanager
    def next(self, gap: str | None = None) -> Iterator[progress.Bar]:
        """One pass. `gap` is how to introduce the gap, if the pass sets the objectives."""
        self.count += 1
        with progress.stage(f"pass {self._before + self.count}", self._rows) as bar:
            yield bar
            if gap:
                self._history.append((self.count, relative_gap(*self._objectives())))
                if self._checkpoint and not all(p.converged for p in self._problems):
                    self._checkpoint.save(self._problems)
                bar.note(f"{gap} {self._history[-1][1]:.1e}")

    def certificate(self, C: float) -> Certificate:
        converged = all(problem.converged for problem in self._problems)
        return Certificate(C, self.count, *self._objectives(), converged, self._history)

    def _objectives(self) -> tuple[float, float]:
        return sum(p.primal for p in self._problems), sum(p.dual for p in self._problems)
