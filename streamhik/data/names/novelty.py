"""Tells when a column has far more new categories than training led one to expect."""

from collections import Counter
from collections.abc import Callable, Mapping
from math import sqrt

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import is_hashed
from streamhik.data.words.strings import strings
from streamhik.runtime.errors import warn

_LEAST_EXCESS = 0.1  # of the rows
_DEVIATIONS = 4
_MOST_WARNINGS = 5


def expected_novelty(counts: Counter[str]) -> float:
    """Good and Turing's estimate of the share of later cells that will have a new value."""
    once = sum(count == 1 for count in counts.values())
    return (once + 1) / (counts.total() + 2)


def report_new_values(
    source: str,
    sample: Mapping[str, Counter[str]],
    columns: Columns,
    knows: Callable[[np.ndarray], np.ndarray] | None = None,
) -> None:
    """Warn of the columns whose sampled values are new to a model far more often than expected.

    `knows` tells which hashed ids the model has.
    """
    warnings = []
    for name, counts in sample.items():
        texts = [*counts]
        ids = columns.categories[name].find(strings(texts))
        new = is_hashed(ids) & ~knows(ids) if knows else is_hashed(ids)
        if not new.any():
            continue
        share = np.array([*counts.values()])[new].sum() / counts.total()
        if _is_surprising(share, columns.novelty[name], counts.total()):
            known = "".join(f" {each[:40]!r}" for each in columns.values[name][-1:])
            warnings.append(
                f"{source}: {share:.0%} of the values in column {name!r} are new to the"
                f" model, and add nothing; it has {texts[new.argmax()][:40]!r}"
                + f", where training had such as{known}"
                * bool(known)
            )
    for warning in warnings[:_MOST_WARNINGS]:
        warn(warning)


def _is_surprising(share: float, expected: float, cells: int) -> bool:
    variance = expected * (1 - expected)
    return share - expected > max(_LEAST_EXCESS + variance, _DEVIATIONS * sqrt(variance / cells))
