"""The lines that `predict` writes, and what it says of them."""

import json
import re
from typing import Any

import numpy as np

from streamhik.cli.common import Result
from streamhik.data.blocks import Block
from streamhik.estimators.scoring import Tally, compare, label_text
from streamhik.svm.model import Model

Batch = tuple[bytes, int, Tally]  # lines, how many, and how they compare with the rows' labels


class PredictionText:
    """One line a row: its label or labels, and with `with_scores` its decision values."""

    def __init__(self, classes: np.ndarray, multilabel: bool, with_scores: bool) -> None:
        self.classes, self.with_scores = classes, with_scores
        separators = r"\r\n" + ("," if multilabel else "") + (r"\s" if with_scores else "")
        ambiguous = re.compile(rf'[{separators}]|^["#]|^$')
        names = [label_text(label) for label in classes]
        self._names = np.array(
            [json.dumps(n, ensure_ascii=False) if ambiguous.search(n) else n for n in names], object
        )

    def header(self) -> bytes:
        return f"# {' '.join(self._names)}\n".encode() if self.with_scores else b""

    def of_block(self, model: Model, block: Block) -> Batch:
        scores = model.scores(block)
        return self.batch(model.decide(scores), scores, block.labels, block.label_indptr)

    def batch(self, decided: np.ndarray, scores: np.ndarray, labels: Any, indptr: Any) -> Batch:
        tally = Tally() if labels is None else compare(self.classes, decided, labels, indptr)[1]
        return self._lines(decided, scores), len(decided), tally

    def _lines(self, decided: np.ndarray, scores: np.ndarray) -> bytes:
        if decided.ndim == 1:
            labels = self._names[decided].tolist()
        else:
            names = self._names[decided.nonzero()[1]].tolist()
            ends = decided.sum(axis=1).cumsum().tolist()
            labels = [",".join(names[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        if not self.with_scores:
            return "\n".join([*labels, ""]).encode()
        # One formatting call for the whole block: a loop over rows would cost more than scoring.
        rows, problems = scores.shape
        cells = np.empty((rows, 1 + problems), object)
        cells[:, 0], cells[:, 1:] = labels, scores
        return (f"%s{' %.8g' * problems}\n" * rows % tuple(cells.ravel().tolist())).encode()


def summary(rows: int, total: Tally, multilabel: bool) -> Result:
    if not total.rows:
        return Result({"rows": rows, "accuracy": None}, f"Predicted {rows:,} unlabelled rows")
    fields = {"rows": rows, "accuracy": total.accuracy, "unknown_labels": total.unknown}
    lines = [f"Accuracy = {100 * total.accuracy:g}% ({total.right}/{total.rows})"]
    if multilabel:
        fields["micro_f1"] = total.micro_f1
        lines.append(f"Micro F1 = {100 * total.micro_f1:g}%")
    if total.unknown:
        lines.append(f"Labels that the model never saw, counted as wrong: {total.unknown:,}")
    return Result(fields, "\n".join(lines))
