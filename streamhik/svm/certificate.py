"""How near the optimum a fit is."""

from collections.abc import Iterable
from dataclasses import dataclass, field


def relative_gap(primal: float, dual: float) -> float:
    """No model's objective is below `dual`, so this bounds the relative distance to the best."""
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

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    @classmethod
    def join(cls, reports: Iterable["Certificate"]) -> "Certificate":
        """One certificate for groups of problems that were solved one after another."""
        parts = list(reports)
        passes, history = 0, []
        for part in parts:
            history += [(passes + number, gap) for number, gap in part.history]
            passes += part.passes
        primal, dual = sum(part.primal for part in parts), sum(part.dual for part in parts)
        history[-1:] = [(passes, relative_gap(primal, dual))]
        return cls(parts[0].C, passes, primal, dual, all(p.converged for p in parts), history)
