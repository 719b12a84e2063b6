"""What the flags of `predict` ask for."""

from collections.abc import Sequence
from typing import NamedTuple

from streamhik.models.metrics.rule import NEEDS_LOGISTIC, Rule
from streamhik.models.metrics.tally import PLACES
from streamhik.runtime.errors import StreamhikError

_NORMALISED = 64  # of a tree's best classes, whose probabilities are made to sum to 1


class Asked(NamedTuple):
    scores: bool
    probabilities: bool
    threshold: float | None
    top: int | None
    row_names: bool
    keep: Sequence[str]
    reasons: int

    def applied(self, rule: Rule) -> Rule:
        if (self.scores or self.probabilities) and rule.regression:
            flag = "--scores" if self.scores else "--probabilities"
            raise StreamhikError(f"{flag} needs a model of classes, and this is a regression")
        if self.probabilities and not rule.logistic:
            raise StreamhikError(f"probabilities need {NEEDS_LOGISTIC}")
        return rule.asked(self.top, self.threshold)

    @property
    def all_scores(self) -> bool:
        return (self.scores or self.probabilities) and not self.top

    def least(self, rule: Rule) -> int:
        """Count the classes that a search must find for the metrics and the probabilities."""
        return _NORMALISED if self.probabilities and rule.exclusive else PLACES[-1]
