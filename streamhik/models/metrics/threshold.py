"""Finds the threshold at which some scored rows meet a goal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamhik.models.metrics.ranking import Ranking
from streamhik.options import Goal

_FEW_ANSWERS = 100  # of yes; among fewer, a high precision may be luck
_FEW_IN_STRETCH = 0.1  # of those


class Decision(NamedTuple):
    """A threshold on the score, with the precision and recall that it had."""

    threshold: float
    precision: float
    recall: float
    reached: bool  # whether those meet the goal


@dataclass(frozen=True)
class Pooled:
    """The scores of all labels in one ranking, since they share one threshold."""

    ranking: Ranking
    count: int  # of the scores
    missed: float = 0.0  # the weight of the true labels that a search did not score

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> "Pooled":
        """All three have a row for each row, and a column for each label."""
        ranking = Ranking.of(scores.reshape(-1, 1), truth.reshape(-1, 1), weights.ravel())
        return cls(ranking, scores.size)

    def out_of(self, given: float) -> "Pooled":
        """Note the weight of all true labels, with a score or without."""
        scored = self.ranking.counts[self.ranking.keys & 1 == 1].sum()
        return replace(self, missed=max(given - scored, 0.0))

    def __add__(self, other: "Pooled") -> "Pooled":
        return Pooled(
            self.ranking + other.ranking, self.count + other.count, self.missed + other.missed
        )

    def decision(self, goal: Goal, stretches: Sequence["Pooled"] = ()) -> Decision | None:
        """Meet the goal, or come nearest to it. That needs rows with a label and rows without.

        If the rows are those of some `stretches`, a precision must rest on answers from each.
        Neighbours are right or wrong together, so many answers from one stretch may still be luck.
        """
        if (curve := next(self.ranking.curves(), None)) is None:
            return None
        precision, recall = curve.precision_recall()
        recall, reached = recall / (1 + self.missed / curve.positives.sum()), True
        if goal.metric == "f1":
            best = np.argmax(precision * recall / np.maximum(precision + recall, 1e-300))
        elif goal.metric == "recall":
            best, reached = (
                np.argmax(recall >= min(goal.least, recall[-1])),
                recall[-1] >= goal.least,
            )
        else:
            own = [each._highest(_FEW_IN_STRETCH) for each in stretches]
            enough = curve.scores <= max(min([self._highest(), *own]), curve.scores[-1])
            meets = enough & (precision >= goal.least)
            reached = bool(meets.any())
            best = np.argmax(recall * meets if reached else precision * enough)
        # Halfway to the next score, rows that tie stay on their side when the model moves a little.
        score, below = np.append(curve.scores, curve.scores[-1] - 1.0)[best : best + 2].tolist()
        return Decision(
            (score + below) / 2, float(precision[best]), float(recall[best]), bool(reached)
        )

    def _highest(self, share: float = 1.0) -> float:
        """Give the highest score that has enough answers at or above it, or that share of them."""
        if (curve := next(self.ranking.curves(), None)) is None:
            return np.inf
        answers = np.cumsum(curve.positives + curve.negatives)
        few = share * _FEW_ANSWERS * answers[-1] / self.count  # as weight
        return float(curve.scores[np.argmax(answers >= min(few, curve.positives.sum() / 2))])
