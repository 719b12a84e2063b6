"""The lines that `predict` writes, and what it says of them."""

import json
import re
from collections.abc import Generator, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhik.cli.common import Result
from streamhik.data.blocks import Block
from streamhik.models.metrics.rule import Rule, label_text
from streamhik.models.metrics.tally import PLACES, Errors, Hits, Tally, tally_of
from streamhik.models.model import Model
from streamhik.runtime.errors import warn
from streamhik.runtime.printable import UNPRINTABLE, printable

_LISTED_CLASSES = 30
_ODD_NAME = re.compile(r'^["#]')
_TITLES = {
    "micro_f1": "Micro F1",
    "balanced_accuracy": "Balanced accuracy",
    "f1_macro": "Macro F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    **{f"precision_at_{k}": f"Precision at {k}" for k in PLACES},
    **{f"ndcg_at_{k}": f"nDCG at {k}" for k in PLACES},
    "r2": "R^2",
    "rmse": "RMSE",
    "mae": "MAE",
}
PERCENTAGES = (
    "accuracy",
    "balanced_accuracy",
    "micro_f1",
    "f1_macro",
    *(f"precision_at_{k}" for k in PLACES),
)


class Batch(NamedTuple):
    lines: bytes
    rows: int
    answers: set[str]  # up to two different ones
    tally: Tally | None  # if the rows have labels


class PredictionText:
    """One line a row: its label, labels or value, and then any "scores" or "probabilities"."""

    def __init__(self, rule: Rule, columns: str | None) -> None:
        self.rule, self._columns = rule, columns
        commas = "|," if rule.multilabel or rule.top else ""
        blanks = r"|\s" if columns else ""
        ambiguous = re.compile(f'^["#]|^${commas}{blanks}')
        names = [label_text(label) for label in rule.classes]
        self._names = np.array([_quoted(name, ambiguous) for name in names], object)

    def header(self) -> bytes:
        named = self._columns and not self.rule.top
        return f"# {' '.join(self._names)}\n".encode() if named else b""

    def of_block(self, model: Model, block: Block) -> Batch:
        scores = model.scores(block)
        batch = self.batch(scores, block.labels, block.label_indptr, block.unlabelled)
        if block.row_names is None:
            return batch
        names = (_quoted(name, _ODD_NAME).encode() for name in block.row_names.tolist())
        lines = zip(names, batch.lines.split(b"\n"), strict=False)
        return batch._replace(lines=b"".join(b"%b\t%b\n" % each for each in lines))

    def of_scores(
        self, blocks: Iterable[np.ndarray], labels: np.ndarray | None
    ) -> Generator[Batch, None, None]:
        for scores in blocks:
            own, labels = (None, None) if labels is None else np.split(labels, [len(scores)])
            yield self.batch(scores, own, None)

    def batch(
        self,
        scores: np.ndarray,
        labels: np.ndarray | None,
        indptr: np.ndarray | None,
        unlabelled: np.ndarray | None = None,
    ) -> Batch:
        known = slice(None) if unlabelled is None else ~unlabelled
        tally = None
        if labels is not None and len(scores[known]):
            tally = tally_of(self.rule, scores[known], labels[known], indptr)
        if self.rule.regression:
            lines = "%.12g\n" * len(scores) % tuple(self.rule.decide(scores).tolist())
            return Batch(lines.encode(), len(scores), set(), tally)
        values = scores
        if self._columns == "probabilities":
            values = np.exp(self.rule.log_probabilities(scores))
        if self.rule.top:
            best = self.rule.best(scores, self.rule.top)
            answers = list(map(",".join, self._names[best].tolist()))
            values = self.rule.by_class(scores) if values is scores else values
            values = np.take_along_axis(values, best, axis=1)
        else:
            answers = self._answers(self.rule.decide(scores))
        some = set(islice(set(answers), 2))
        return Batch(self._lines(answers, values).encode(), len(scores), some, tally)

    def _answers(self, decided: np.ndarray) -> list[str]:
        if decided.ndim == 1:
            return self._names[decided].tolist()
        names = self._names[decided.nonzero()[1]].tolist()
        ends = decided.sum(axis=1).cumsum().tolist()
        return [",".join(names[a:b]) for a, b in zip([0, *ends], ends, strict=False)]

    def _lines(self, answers: list[str], scores: np.ndarray) -> str:
        if not self._columns:
            return "\n".join([*answers, ""])
        # One formatting call for the whole block: a loop over rows would cost more than scoring.
        rows, columns = scores.shape
        cells = np.empty((rows, 1 + columns), object)
        cells[:, 0], cells[:, 1:] = answers, scores
        return f"%s{' %.8g' * columns}\n" * rows % tuple(cells.ravel().tolist())


def _quoted(text: str, ambiguous: re.Pattern[str]) -> str:
    if ambiguous.search(text) or UNPRINTABLE.search(text):
        return printable(json.dumps(text, ensure_ascii=False))
    return text


def summary(rule: Rule, rows: int, total: Tally | None) -> Result:
    if total is None or (isinstance(total, Hits) and not total.by_class[0].any()):
        fields: dict[str, object] = {"rows": rows, "r2" if rule.regression else "accuracy": None}
        if total is None or not total.unknown:
            return Result(fields, f"Predicted {rows:,} unlabelled rows")
        warn(rule.unmatched(min(total.unknown_names)))
        return Result(fields | {"unknown_labels": total.unknown}, f"Predicted {rows:,} rows")
    metrics = total.metrics()
    lines = [
        f"{_TITLES[name]} = " + (f"{100 * value:g}%" if name in PERCENTAGES else f"{value:g}")
        for name, value in metrics.items()
        if name != "accuracy"
    ]
    if total.rows < rows:
        lines.append(f"Rows without a label, left out of these: {rows - total.rows:,}")
    if isinstance(total, Errors):
        return Result({"rows": rows, **metrics}, "\n".join(lines))
    lines.insert(0, f"Accuracy = {100 * metrics['accuracy']:g}% ({total.right}/{total.rows})")
    if total.unknown:
        lines.append(f"Labels that the model never saw, counted as wrong: {total.unknown:,}")
    names = [label_text(label) for label in rule.classes]
    by_class = {
        "classes": names,
        "precision": total.precision,
        "recall": total.recall,
        "support": total.by_class[0],
    }
    fields = {"rows": rows, **metrics, "unknown_labels": total.unknown, **by_class}
    return Result(fields, "\n".join([*lines, *_by_class(names, total)]))


def _by_class(names: list[str], hits: Hits) -> list[str]:
    support, precision, recall = hits.by_class[0], hits.precision, hits.recall
    listed = np.sort(np.argsort(-support, kind="stable")[:_LISTED_CLASSES])
    shown = {n: printable(names[n]) for n in listed}
    width = max(map(len, ["class", *shown.values()]))
    lines = [f"{'class':<{width}}  precision   recall       rows"]
    for n, name in shown.items():
        lines.append(f"{name:<{width}}  {precision[n]:>9.2%}  {recall[n]:>7.2%}  {support[n]:>9,}")
    more = len(names) - len(listed)
    return lines + [f"and {more:,} rarer classes, which --json lists"] * (more > 0)
