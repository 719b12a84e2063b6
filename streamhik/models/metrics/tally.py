"""Sums over rows from which the metrics follow. Those of blocks add up, in bounded memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.data.labels import as_targets
from streamhik.models.metrics.ranking import MOST_RANKED, Ranking
from streamhik.models.metrics.rule import Rule, label_text
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import MAX_FLAT_CLASSES

Weights = np.ndarray | None  # how much each row counts; by default, once
PLACES = (1, 3, 5)
NEED_ALL_SCORES = ("roc_auc", "average_precision", "log_loss")  # which a search cannot give
_LEAST_LOG = float(np.log(np.finfo(float).eps))  # of a probability, as in scikit-learn


@dataclass(frozen=True)
class Errors:
    """The sums from which a regression's metrics follow."""

    rows: int
    weight: float  # of them all, by which the others are weighted
    mean: float  # of the targets
    variation: float  # their summed squares about it
    squared: float
    absolute: float

    @classmethod
    def of(cls, errors: np.ndarray, targets: np.ndarray, weights: Weights = None) -> "Errors":
        weight = float(_summed(np.ones(len(targets)), weights))
        mean = _summed(targets, weights) / weight if weight else 0.0
        sums = (
            np.square(targets - mean),
            np.square(errors, dtype=float),
            np.abs(errors, dtype=float),
        )
        return cls(len(targets), weight, float(mean), *(float(_summed(s, weights)) for s in sums))

    def __add__(self, other: "Errors") -> "Errors":
        weight = self.weight + other.weight
        apart = other.mean - self.mean
        share = other.weight / (weight or 1)
        variation = self.variation + other.variation + apart**2 * self.weight * share
        sums = self.squared + other.squared, self.absolute + other.absolute
        return Errors(self.rows + other.rows, weight, self.mean + apart * share, variation, *sums)

    def metrics(self) -> dict[str, float]:
        r2 = 1 - self.squared / self.variation if self.variation else float(not self.squared)
        return {
            "r2": r2,
            "rmse": (self.squared / self.weight) ** 0.5,
            "mae": self.absolute / self.weight,
        }


@dataclass(frozen=True)
class Hits:
    """The sums from which a classifier's metrics follow.

    With weights, only `rows` and `unknown` are plain counts.
    """

    multilabel: bool
    rows: int
    weight: float  # of all rows
    right: float  # rows whose predicted labels are exactly the given ones
    by_class: np.ndarray  # three rows: how often each class was given, predicted, and both
    unknown: int  # given labels that are no classes of the model
    unknown_weight: float
    unknown_names: frozenset[str]
    log_loss: float | None  # summed, if the model gives probabilities
    ranking: Ranking
    at_top: np.ndarray | None  # summed precision, then nDCG, at each of PLACES; if they apply

    @classmethod
    def of(
        cls,
        rule: Rule,
        scores: np.ndarray,
        codes: np.ndarray,
        indptr: np.ndarray | None,
        weights: Weights = None,
        candidates: np.ndarray | None = None,
        names: frozenset[str] = frozenset(),
    ) -> "Hits":
        """Tally rows by their classes' `codes`. Unknown labels have -1, and these `names`.

        A search must have given at least `PLACES[-1]` candidates for each row.
        """
        count, classes = len(scores), len(rule.classes)
        rows, known, unknown = _true_pairs(codes, indptr, classes)
        given = np.bincount(rows, minlength=count) + unknown
        truth = at_places(rows, known, (count, classes), candidates)
        chosen = rule.decide(scores)
        if not rule.multilabel:
            chosen = chosen[:, None] == np.arange(truth.shape[1])
        at_top = None
        if rule.top or rule.multilabel:
            best = truth[:, : PLACES[-1]]
            if candidates is None:
                best = np.take_along_axis(truth, rule.best(scores, PLACES[-1]), axis=1)
            at_top = _summed(precisions_and_ndcgs(best, given), weights).reshape(2, -1)
        log_loss, ranking = None, Ranking.empty()
        if candidates is None:
            log_loss, ranking = _of_all_scores(rule, scores, truth, unknown, weights)

        def by_class(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
            return np.bincount(codes, None if weights is None else weights[rows], classes)

        said, places = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        answers = places if candidates is None else candidates[said, places]
        hit = truth[said, places]
        answered, hits = (np.bincount(each, minlength=count) for each in (said, said[hit]))
        pairs = (rows, known), (said, answers), (said[hit], answers[hit])
        return cls(
            rule.multilabel,
            count,
            _summed(np.ones(count, bool), weights).item(),
            _summed((hits == answered) & (hits == given), weights).item(),
            np.array([by_class(*pair) for pair in pairs]),
            int(unknown.sum()),
            _summed(unknown, weights).item(),
            names,
            log_loss,
            ranking,
            at_top,
        )

    def __add__(self, other: "Hits") -> "Hits":
        names = self.unknown_names
        return Hits(
            self.multilabel,
            self.rows + other.rows,
            self.weight + other.weight,
            self.right + other.right,
            self.by_class + other.by_class,
            self.unknown + other.unknown,
            self.unknown_weight + other.unknown_weight,
            names | other.unknown_names if len(names) < MAX_FLAT_CLASSES else names,
            None if self.log_loss is None else self.log_loss + (other.log_loss or 0),
            self.ranking + other.ranking,
            None if self.at_top is None else self.at_top + other.at_top,
        )

    @property
    def precision(self) -> np.ndarray:
        return _share(self.by_class[2], self.by_class[1])

    @property
    def recall(self) -> np.ndarray:
        return _share(self.by_class[2], self.by_class[0])

    def metrics(self) -> dict[str, float]:
        """Compute the metrics that apply. An unknown label is one more class, never predicted."""
        (given, predicted, both), others = self.by_class, len(self.unknown_names)
        found = {"accuracy": self.right / self.weight}
        if self.multilabel:
            found["micro_f1"] = _share(
                2 * both.sum(), given.sum() + self.unknown_weight + predicted.sum()
            )
        else:
            found["balanced_accuracy"] = self.recall.sum() / (np.count_nonzero(given) + others)
        f1 = _share(2 * both, given + predicted)
        found["f1_macro"] = f1.sum() / max(np.count_nonzero(given + predicted) + others, 1)
        if areas := [(curve.roc_auc, curve.average_precision) for curve in self.ranking.curves()]:
            found["roc_auc"], found["average_precision"] = np.mean(areas, axis=0)
        if self.log_loss is not None:
            found["log_loss"] = self.log_loss / self.weight
        if self.at_top is not None:
            for name, sums in zip(("precision", "ndcg"), self.at_top, strict=True):
                found |= {
                    f"{name}_at_{k}": x / self.weight for k, x in zip(PLACES, sums, strict=True)
                }
        return {name: float(value) for name, value in found.items()}


Tally = Hits | Errors


def tally_of(
    rule: Rule,
    scores: np.ndarray,
    labels: np.ndarray,
    indptr: np.ndarray | None,
    weights: Weights = None,
    candidates: np.ndarray | None = None,
) -> Tally:
    """Compare a block's scores with its labels, as the data has them."""
    if rule.regression:
        if indptr is not None:
            raise StreamhikError("a regression is judged by one number a row, not by these labels")
        targets = as_targets(labels)
        return Errors.of(rule.decide(scores) - targets, targets, weights)
    codes = rule.codes(labels)
    others = codes < 0
    if weights is not None:
        others &= np.repeat(weights > 0, 1 if indptr is None else np.diff(indptr))
    names = frozenset(map(label_text, np.unique(labels[others])))
    return Hits.of(rule, scores, codes, indptr, weights, candidates, names)


def _true_pairs(
    codes: np.ndarray, indptr: np.ndarray | None, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the known labels' rows and classes, rising and each once. Count each row's others."""
    count = len(codes) if indptr is None else len(indptr) - 1
    rows = np.arange(count) if indptr is None else np.repeat(np.arange(count), np.diff(indptr))
    unknown = np.bincount(rows[codes < 0], minlength=count)
    rows, codes = rows[codes >= 0], codes[codes >= 0]
    if indptr is not None:
        keys = np.sort(rows * classes + codes, kind="stable")
        rows, codes = np.divmod(keys[np.diff(keys, prepend=-1) > 0], classes)
    return rows, codes, unknown


def at_places(
    rows: np.ndarray, codes: np.ndarray, shape: tuple[int, int], candidates: np.ndarray | None
) -> np.ndarray:
    """Mark the places that hold these rising pairs of a row and a class."""
    if candidates is None:
        truth = np.zeros(shape, bool)
        truth[rows, codes] = True
        return truth
    keys = np.append(rows * shape[1] + codes, shape[0] * shape[1])
    wanted = np.arange(shape[0])[:, None] * shape[1] + candidates
    return (keys[keys.searchsorted(wanted)] == wanted) & (candidates >= 0)


def _of_all_scores(
    rule: Rule, scores: np.ndarray, truth: np.ndarray, unknown: np.ndarray, weights: Weights
) -> tuple[float | None, Ranking]:
    """Sum the log loss, if the model gives probabilities, and rank each class's scores."""
    log_loss = None
    if rule.logistic and rule.multilabel:
        logs = rule.log_probabilities(np.where(truth, scores, -scores))
        log_loss = -float(_summed(np.maximum(logs, _LEAST_LOG), weights).mean())
    elif rule.logistic:
        logs = rule.log_probabilities(scores)
        given = np.maximum(logs, _LEAST_LOG).sum(axis=1, where=truth)
        log_loss = -float(_summed(given + unknown * _LEAST_LOG, weights))
        if rule.exclusive:  # ranked by the odds of the normalised probability
            scores = logs - np.log(np.maximum(-np.expm1(logs), np.finfo(float).tiny))
    if scores.shape[1] > MOST_RANKED:
        return log_loss, Ranking.empty()
    return log_loss, Ranking.of(scores, truth[:, -scores.shape[1] :], weights)


def precisions_and_ndcgs(found: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Return each row's precisions and nDCGs, as the Extreme Classification Repository does.

    `found` tells which of its best classes are among its `given` many labels.
    """
    gains = 1 / np.log2(np.arange(PLACES[-1]) + 2)
    ideals = [np.cumsum(gains)[np.clip(given, 1, k) - 1] for k in PLACES]
    earned = [found[:, :k] @ gains[: min(k, found.shape[1])] for k in PLACES]
    precisions = [found[:, :k].sum(axis=1) / k for k in PLACES]
    return np.column_stack([*precisions, *np.divide(earned, ideals)])


def _summed(values: np.ndarray, weights: Weights) -> Any:
    """Sum over the rows, by their weights if they have any."""
    return values.sum(axis=0) if weights is None else weights.astype(float) @ values


def _share(part: Any, whole: Any) -> Any:
    return part / np.where(whole > 0, whole, 1)


def added(total: Tally | None, more: Tally | None) -> Tally | None:
    return total + more if total and more else total or more  # type: ignore[operator]
