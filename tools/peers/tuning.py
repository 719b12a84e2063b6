"""The one search that chooses every peer's settings."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

MOST_PASSES = 10

_WORTH_A_PASS = 0.001


def climb(
    score: Callable[..., float], grid: Mapping[str, Sequence[Any]], **start: Any
) -> dict[str, Any]:
    """From `start`, step one setting at a time along `grid`, until no step raises the score."""

    @cache
    def scored(*values: Any) -> float:
        settings = dict(zip(start, values, strict=True))
        result = score(**settings)
        print(f"  {settings}: {result:.4f}", file=sys.stderr)
        return result

    best, moved = start, True
    while moved:
        moved = False
        for name, values in grid.items():
            for step in (1, -1):
                while 0 <= (at := values.index(best[name]) + step) < len(values):
                    candidate = {**best, name: values[at]}
                    if scored(*candidate.values()) <= scored(*best.values()):
                        break
                    best, moved = candidate, True
    return best


def climb_with_passes(
    scores: Callable[..., list[float]], grid: Mapping[str, Sequence[Any]], **start: Any
) -> dict[str, Any]:
    """`climb` for a learner with a score after each pass. Adds the fewest passes near the best."""
    by_pass = cache(scores)
    best = climb(lambda **settings: max(by_pass(**settings)), grid, **start)
    enough = max(by_pass(**best)) - _WORTH_A_PASS
    return {**best, "passes": next(n for n, s in enumerate(by_pass(**best), 1) if s >= enough)}


def powers(base: float, low: int, high: int) -> list[float]:
    return [float(base) ** exponent for exponent in range(low, high + 1)]
