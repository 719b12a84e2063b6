"""Predictions as lines of text."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from streamhik.files.compression import compressing
from streamhik.files.outputs import output_file
from streamhik.files.paths import is_stream
from streamhik.models.metrics.rule import Rule, class_names, classes_at, marked_classes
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
        self._ambiguous = re.compile(f'^["#]|^${commas}{blanks}')
        # A class is spelled when it is first written, since a model may have millions.
        self._spellings = np.empty(len(rule.classes), object)
        self._is_spelled = np.zeros(len(rule.classes), bool)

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
            text = self._lines(self.answers(scored), values)
        if block is not None and block.row_names is not None:
            names = (_quoted(name, _ODD_NAME) for name in block.row_names.tolist())
            text = "".join(map("{}\t{}\n".format, names, text.split("\n")))
        return text.encode()

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[bytes], None]]:
        with output_file(output) as raw, compressing(raw, output) as file:
            if self._columns and not self.rule.top:
                names = self._names(np.arange(len(self.rule.classes)))
                file.write(f"# {' '.join(names)}\n".encode())

            def write(content: bytes) -> None:
                file.write(content)
                if is_stream(output):
                    file.flush()

            yield write

    def answers(self, scored: Scored) -> list[str]:
        """Spell each row's label, or its labels with commas between them."""
        scores, candidates = scored.scores, scored.candidates
        if self.rule.top:
            best = self._names(classes_at(self.rule.best(scores, self.rule.top), candidates))
            if self.rule.capped:
                counts = self.rule.decide(scores).sum(axis=1).tolist()
                best = [names[:count] for names, count in zip(best, counts, strict=True)]
            return list(map(",".join, best))
        decided = self.rule.decide(scores)
        if decided.ndim == 1:
            return self._names(classes_at(decided, candidates))
        codes, indptr = marked_classes(decided, candidates)
        names = self._names(codes)
        return [",".join(names[a:b]) for a, b in pairwise(indptr.tolist())]

    def _names(self, codes: np.ndarray) -> list[Any]:
        new = np.unique(codes[~self._is_spelled[codes]])
        names = class_names(self.rule.classes[new])
        self._spellings[new] = [_quoted(name, self._ambiguous) for name in names]
        self._is_spelled[new] = True
        return self._spellings[codes].tolist()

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
