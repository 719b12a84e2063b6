"""Predictions as lines of text."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from streamhik.files.compression import compressing
from streamhik.files.outputs import output_file
from streamhik.files.paths import is_stream
from streamhik.models.metrics.rule import Rule, label_text
from streamhik.models.model import Scored
from streamhik.runtime.printable import UNPRINTABLE, printable

_ODD_NAME = re.compile(r'^["#]')


class Lines:
    """Writes a line for each row: its label, labels or value, then any scores or probabilities."""

    def __init__(self, rule: Rule, columns: str | None) -> None:
        self.rule = rule
        self._columns = columns
        commas = "|," if rule.multilabel or rule.top else ""
        blanks = r"|\s" if columns else ""
        ambiguous = re.compile(f'^["#]|^${commas}{blanks}')
        names = [label_text(label) for label in rule.classes]
        self._names = np.array([_quoted(name, ambiguous) for name in names], object)

    def content(self, scored: Scored) -> bytes:
        scores, block, *_ = scored
        if self.rule.regression:
            text = "%.12g\n" * len(scores) % tuple(self.rule.decide(scores).tolist())
        else:
            values = (
                self.rule.shown(scores, self._columns == "probabilities")
                if self._columns
                else scores
            )
            text = self._lines(self.answers(scores), values)
        if block is not None and block.row_names is not None:
            names = (_quoted(name, _ODD_NAME) for name in block.row_names.tolist())
            text = "".join(map("{}\t{}\n".format, names, text.split("\n")))
        return text.encode()

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[bytes], None]]:
        with output_file(output) as raw, compressing(raw, output) as file:
            if self._columns and not self.rule.top:
                file.write(f"# {' '.join(self._names)}\n".encode())

            def write(content: bytes) -> None:
                file.write(content)
                if is_stream(output):
                    file.flush()

            yield write

    def answers(self, scores: np.ndarray) -> list[str]:
        """Spell each row's label, or its labels with commas between them."""
        if self.rule.top:
            best = self._names[self.rule.best(scores, self.rule.top)].tolist()
            if self.rule.capped:
                counts = self.rule.decide(scores).sum(axis=1).tolist()
                best = [names[:count] for names, count in zip(best, counts, strict=True)]
            return list(map(",".join, best))
        decided = self.rule.decide(scores)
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
