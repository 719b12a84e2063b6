"""The columns of a table of predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamhik.cli.predictions.arrays import no_formula
from streamhik.cli.predictions.asked import Asked
from streamhik.cli.predictions.lines import Lines
from streamhik.cli.predictions.reason_text import ReasonText
from streamhik.data.tables.arrow.arrays import from_numpy
from streamhik.data.words.strings import strings, taken
from streamhik.models.metrics.rule import Rule, label_text
from streamhik.models.model import Model, Scored
from streamhik.runtime.errors import StreamhikError


class TableColumns:
    def __init__(
        self, rule: Rule, asked: Asked, model: Model | None, for_spreadsheets: bool
    ) -> None:
        self.rule = rule
        self.asked = asked
        self._safe = no_formula if for_spreadsheets else str
        self._lines = Lines(rule, None)
        self._reasons = None
        if model and asked.reasons:
            self._reasons = ReasonText(model, asked.reasons, self._safe)
        self._names = [label_text(label) for label in rule.classes]
        classes = rule.classes
        if classes.dtype.kind not in "iuf":
            self._classes = strings([self._safe(name) for name in self._names])
        else:
            whole = (classes == np.rint(classes)).all() and (np.abs(classes) < 2**63).all()
            self._classes = from_numpy(classes.astype(np.int64 if whole else float))

    def __call__(self, scored: Scored) -> Any:
        """Returns the rows' names, kept columns and predictions as one of Arrow's batches."""
        block, columns, metadata = scored.block, {}, {}
        if block is not None and block.row_names is not None:
            columns["row_name"] = strings(block.row_names.tolist())
        if block is not None and block.kept is not None:
            columns |= zip(block.kept.schema.names, block.kept.columns, strict=True)
            metadata = {field.name: field.metadata for field in block.kept.schema}
        for name, column in self._own(scored):
            if name in columns:
                raise StreamhikError(f"--keep: the predictions have a column {name!r} of their own")
            columns[name] = column
        schema = pa.schema(
            pa.field(name, column.type, metadata=metadata.get(name))
            for name, column in columns.items()
        )
        return pa.RecordBatch.from_arrays([*columns.values()], schema=schema)

    def _own(self, scored: Scored) -> Iterator[tuple[str, Any]]:
        rule, scores = self.rule, scored.scores
        if rule.regression:
            yield "prediction", from_numpy(rule.decide(scores))
        elif rule.top or rule.multilabel:
            yield "prediction", strings([*map(self._safe, self._lines.answers(scores))])
        else:
            yield "prediction", taken(self._classes, rule.decide(scores))
        labels = range(1, rule.top + 1) if rule.top else self._names
        for kind, wanted in ("score", self.asked.scores), ("probability", self.asked.probabilities):
            if wanted:
                values = rule.shown(scores, kind == "probability")
                shared = values.shape[1] < len(labels)  # by two classes
                names = [kind] if shared else [f"{kind}_{label}" for label in labels]
                yield from zip(names, map(from_numpy, values.T), strict=True)
        if self._reasons:
            for place, (texts, values) in enumerate(self._reasons(scored), 1):
                yield f"reason_{place}", texts
                yield f"contribution_{place}", from_numpy(values)
