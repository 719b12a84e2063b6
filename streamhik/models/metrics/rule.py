"""How a model's scores become its answers.

A column of scores is a *place*. Where all classes are scored, it is the class. The search of a tree
scores only each row's best, and its `candidates` give the class at each place.
"""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from streamhik.data.names.spelling import ClassIndex
from streamhik.data.names.spelling import label_text as label_text
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.targets import Targets

NEEDS_LOGISTIC = "a model trained with --loss logistic"
_FEW_PLACES = 32  # up to which finding each is quicker than sorting
_SHOWN = 60  # characters of a label
_COMPARED = 10_000  # classes, among which the nearest to a label is looked for


@dataclass(frozen=True, eq=False)
class Rule:
    classes: np.ndarray  # none in regression
    multilabel: bool = False
    logistic: bool = False
    threshold: float = 0.0  # on the score
    top: int = 0  # how many of the best classes to give, in place of a decision
    floor: float | None = None  # in regression, the least prediction
    capped: bool = False  # whether `top` only limits the labels that pass the threshold

    @classmethod
    def of(cls, targets: Targets, options: Options) -> "Rule":
        """Give a fit's rule before held-out rows choose, and refuse a threshold of no use."""
        rule = cls(targets.classes, targets.multilabel, options.loss == "logistic")
        if isinstance(options.threshold, str):
            rule._require_yes_or_no()
        elif options.threshold is not None:
            return rule.with_threshold(options.threshold)
        return rule

    @property
    def regression(self) -> bool:
        return not len(self.classes)

    @property
    def exclusive(self) -> bool:
        """Whether several scores compete for a row."""
        return len(self.classes) > 2 and not self.multilabel

    @property
    def shown_threshold(self) -> float | None:
        """The threshold as `with_threshold` takes it, if the model has one."""
        if self.regression or self.exclusive:
            return None
        return float(np.exp(-np.logaddexp(0, -self.threshold))) if self.logistic else self.threshold

    @property
    def ranks(self) -> bool:
        """Whether each row's answer is its `top` best classes, whatever their scores."""
        return bool(self.top) and not self.capped

    def asked(self, top: int | None, threshold: float | None) -> "Rule":
        """Apply what a prediction asks for. With both, a label must pass both."""
        rule = self if top is None else self.with_top(top)
        if threshold is None:
            return rule
        return replace(rule.with_threshold(threshold), capped=bool(top) and self.multilabel)

    def with_threshold(self, threshold: float) -> "Rule":
        """Set the threshold, which is a probability for a logistic model and otherwise a score."""
        self._require_yes_or_no()
        if not isinstance(threshold, Real):
            raise StreamhikError(f"--threshold must be a number here, not {threshold!r}")
        if not (0 < threshold < 1 if self.logistic else np.isfinite(threshold)):
            kind = "a probability, above 0 and below 1" if self.logistic else "a finite score"
            raise StreamhikError(f"the threshold of this model is {kind}, not {threshold:g}")
        score = np.log(threshold / (1 - threshold)) if self.logistic else threshold
        return replace(self, threshold=float(score))

    def with_top(self, top: int) -> "Rule":
        if self.regression:
            raise StreamhikError("--top needs a model of classes, and this is a regression")
        if not isinstance(top, Integral) or top < 1:
            raise StreamhikError(f"--top must be a whole number from 1, not {top!r}")
        return replace(self, top=min(int(top), len(self.classes)))

    def by_class(self, scores: np.ndarray) -> np.ndarray:
        """Give each class a column of scores, also where two classes share one problem."""
        return scores if self.multilabel or self.exclusive else np.hstack([-scores, scores])

    def best(self, scores: np.ndarray, count: int) -> np.ndarray:
        """Return the places of each row's best classes, best first. Ties go to the first."""
        left, rows = (
            self.by_class(scores - self.threshold * (not self.multilabel)),
            np.arange(len(scores)),
        )
        if count > _FEW_PLACES:
            return np.argsort(-left, axis=1, kind="stable")[:, :count]
        best = np.empty((len(left), min(count, left.shape[1])), np.intp)
        for place in best.T:
            place[:] = left.argmax(axis=1)
            left[rows, place] = -np.inf
        return best

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Return the place of each row's class, its value in regression, or a mask of places."""
        if self.regression:
            return scores[:, 0] if self.floor is None else np.maximum(scores[:, 0], self.floor)
        if self.multilabel:
            passes = scores > self.threshold
            if self.capped:
                among = np.zeros_like(passes)
                np.put_along_axis(among, self.best(scores, self.top), True, axis=1)
                passes &= among
            return passes
        return (
            scores.argmax(axis=1)
            if self.exclusive
            else (scores[:, 0] > self.threshold).astype(np.intp)
        )

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return a column for each class. Competing classes are normalised, as in LIBLINEAR."""
        logs = -np.logaddexp(0, -self.by_class(scores))
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True) if self.exclusive else logs

    def shown(self, scores: np.ndarray, probabilities: bool) -> np.ndarray:
        """Return the scores or probabilities to write: with `top`, only the best classes'."""
        values = np.exp(self.log_probabilities(scores)) if probabilities else scores
        if not self.top:
            return values
        values = values if probabilities else self.by_class(scores)
        return np.take_along_axis(values, self.best(scores, self.top), axis=1)

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's index in `classes`, or -1."""
        if labels.dtype.kind not in "ifU" or labels.dtype.kind != self.classes.dtype.kind:
            return self._index.codes(labels)
        codes = self._order.take(self.classes.searchsorted(labels, sorter=self._order), mode="clip")
        missed = self.classes[codes] != labels
        respelled = labels.dtype.kind == "U" and missed.any()
        codes[missed] = self._index.codes(labels[missed]) if respelled else -1
        return codes

    def unmatched(self, label: str) -> str:
        """Word the warning that no label is a class, showing this one beside the nearest class."""
        names = [label_text(each)[:_SHOWN] for each in self.classes[:_COMPARED]]
        (closest,) = get_close_matches(label[:_SHOWN], names, 1, 0)
        return (
            f"no label is a class of the model, so there is no accuracy: the data has"
            f" {label[:_SHOWN]!r}, and the model has {closest!r}"
        )

    def _require_yes_or_no(self) -> None:
        if self.regression or self.exclusive:
            raise StreamhikError("a threshold needs a model of two classes, or a multi-label one")

    @cached_property
    def _index(self) -> ClassIndex:
        return ClassIndex(self.classes)

    @cached_property
    def _order(self) -> np.ndarray:
        return self.classes.argsort(kind="stable")


def class_names(classes: np.ndarray) -> list[str]:
    """Give the `label_text` of each class, quickly also where there are very many."""
    if classes.dtype.kind == "f" and ((classes % 1 == 0) & (np.abs(classes) < 2**63)).all():
        classes = classes.astype(np.int64)
    if classes.dtype.kind in "iuU":
        return list(map(str, classes.tolist()))
    return list(map(label_text, classes))


def classes_at(places: np.ndarray, candidates: np.ndarray | None) -> np.ndarray:
    """Give the class at one place of each row, or at several."""
    if candidates is None:
        return places
    rows = np.arange(len(places))
    return candidates[rows if places.ndim == 1 else rows[:, None], places]


def marked_classes(
    marks: np.ndarray, candidates: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """List the classes at each row's marked places, rising, and where each row's start."""
    rows, codes = np.divmod(np.flatnonzero(marks), marks.shape[1])
    if candidates is not None:
        codes = candidates[rows, codes]
        codes = codes[np.lexsort((codes, rows))]
    return codes, rows.searchsorted(np.arange(len(marks) + 1))
