"""The lines that `predict` writes."""

import json
import re
from typing import Any

import numpy as np

from streamhik.estimators.scoring import Tally, compare, label_text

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
