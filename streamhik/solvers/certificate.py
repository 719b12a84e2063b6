"""How near the optimum a fit is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


def relative_gap(primal: float, dual: float) -> float:
    """No model's objective is below `dual`, so this bounds the relative distance to the best."""
    if not math.isfinite(primal - dual):
        return math.inf
    return float(max(primal - dual, 0.0) / primal) if primal > 0 else 0.0


@dataclass(frozen=True)
class Certificate:
    """Objectives are summed over the problems, each of which must reach the tolerance."""

    C: float
    passes: int
    primal: float
    dual: float
    converged: bool
    # (pass, gap). The last is certified; earlier ones may be estimates made while T moved.
    history: list[tuple[int, float]] = field(default_factory=list)
    shards: int = 1  # that swept one problem at once

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    def shortfall(self, tol: float, max_passes: int) -> str:
        """What to tell the user of a fit that has not converged."""
        whose = "with one class or more " * (self.gap <= tol)
        advice = "the gap had stopped falling, so raise --tol or lower -c"
        if self.passes >= max_passes:
            advice = "raise --max-passes or --tol, or lower -c"
        return (
            f"stopped after {self.passes} passes at a gap of {self.gap:.2e}, {whose}short of"
            f" {tol:g}; {advice}"
        )

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Certificate":
        C, primal, dual = (float(stored[name]) for name in ("C", "primal", "dual"))
        history = [(int(number), float(gap)) for number, gap in stored["history"]]
        passes, shards = int(stored["passes"]), int(stored.get("shards", 1))
        return cls(C, passes, primal, dual, bool(stored["converged"]), history, shards)

    @classmethod
    def join(cls, reports: Iterable["Certificate"]) -> "Certificate":
        """One certificate for groups of problems. Passes and earlier gaps are the slowest one's."""
        parts = list(reports)
        slowest = max(parts, key=lambda part: part.passes)
        primal, dual = sum(part.primal for part in parts), sum(part.dual for part in parts)
        history = [*slowest.history[:-1], (slowest.passes, relative_gap(primal, dual))]
        converged = all(part.converged for part in parts)
        shards = max(part.shards for part in parts)
        return cls(parts[0].C, slowest.passes, primal, dual, converged, history, shards)
