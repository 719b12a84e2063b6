"""Counts the reads of all rows, shows each one, and says when to give up."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate, relative_gap
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.problem import Problem
from streamhik.solvers.row_set import RowSet

OUT_OF_RANGE = (
    "training needs numbers beyond the range of float32; bring the values, the weights and C"
    " nearer to 1, as --scale-features does"
)
PATIENCE = 20  # certificates without progress, after which float32 is taken to be the limit
_SLOPE = 5  # passes from which a method is judged
_RIVAL_PASSES = 30  # that must be left, for another to take over
_TREND = 3  # passes from which the time left is estimated


class Passes:
    def __init__(
        self,
        problems: Sequence[Problem],
        rows: RowSet,
        options: Options,
        group: int,
        checkpoint: Checkpoint | None,
        rival: float = math.inf,
    ) -> None:
        """Start counting for a group, from 1. Another method would take about `rival` passes."""
        self._rival = rival
        self.outrun = False  # whether it should take over
        self._problems, self._rows, self._tol = problems, rows, options.tol
        self._most, self._checkpoint = options.max_passes, checkpoint
        self._group = f" of group {group}" * (group > 1)
        self._history: list[tuple[int, float]] = []
        self._ends: list[float] = []
        self.count = 0

    @contextmanager
    def next(self, gap: str | None = None) -> Iterator[progress.Bar]:
        """One pass. `gap` is how to introduce the gap, if the pass sets the objectives."""
        name = "closing certificate" if self.spent else f"pass {self.count + 1}"
        self.count += not self.spent
        with progress.stage(name + self._group, self._rows.extent.rows) as bar:
            with np.errstate(over="ignore", invalid="ignore"):
                yield bar
            if not self._rows.intact:  # so the pass has set no objectives
                return
            if gap and not math.isfinite(sum(self._objectives())):
                raise StreamhikError(OUT_OF_RANGE)
            if gap:
                self._history.append((self.count, relative_gap(*self._objectives())))
                if self._checkpoint and not all(p.converged for p in self._problems):
                    self._checkpoint.save(self._problems, self._rows)
                self._ends = [*self._ends[-_TREND:], time.monotonic()]
                bar.note(f"{gap} {self._history[-1][1]:.1e}{self._time_left()}")

    @property
    def spent(self) -> bool:
        """Whether all that is left is one read, to certify the model as it stands."""
        return self.count >= self._most

    def race(self, distances: Sequence[float], problem: Problem, cost: float = 1) -> None:
        """Set `outrun`, by how the primal's distance from the dual has fallen."""
        if len(distances) <= _SLOPE or self._most - self.count < _RIVAL_PASSES:
            return
        now, earlier = min(distances), min(distances[:-_SLOPE])
        goal = self._tol * problem.primal
        if self._rival < math.inf and now > goal > 0:
            fallen = math.log(earlier / now) / _SLOPE  # in a pass
            self.outrun |= cost * math.log(now / goal) > self._rival * fallen

    def certificate(self, C: float) -> Certificate:
        converged = all(problem.converged for problem in self._problems)
        return Certificate(
            C, self.count, *self._objectives(), converged, self._history, self._rows.shards
        )

    def _objectives(self) -> tuple[float, float]:
        return sum(p.primal for p in self._problems), sum(p.dual for p in self._problems)

    def _time_left(self) -> str:
        """The gap falls about geometrically. A rate that would outlast the passes is no guide."""
        (first, earlier), (last, now) = self._history[-len(self._ends)], self._history[-1]
        if not self._tol < now < earlier:
            return ""
        spans = math.log(now / self._tol, earlier / now)
        seconds = (self._ends[-1] - self._ends[0]) * spans
        if seconds <= 1 or last + spans * (last - first) > self._most:
            return ""
        return f", about {timedelta(seconds=round(seconds))} to go"


@dataclass
class Patience:
    gap: float = math.inf
    dual: float = -math.inf
    stalled: int = 0

    def ends(self, gap: float, dual: float) -> bool:
        """Hear of a certificate, and tell whether too many in a row have brought nothing."""
        improved = gap < self.gap or dual - 1e-7 * abs(dual) > self.dual
        self.stalled = 0 if improved else self.stalled + 1
        self.gap, self.dual = min(gap, self.gap), max(dual, self.dual)
        return self.stalled >= PATIENCE
