"""Views of other rows, which a calibration chooses by and is scored on, but is not trained on."""

from typing import Any, NamedTuple

import numpy as np

from streamhik.calibration.views.layout import ViewSchema
from streamhik.calibration.views.sets import is_table, single_labels
from streamhik.data.views import PathOptions, View
from streamhik.models.metrics.rule import Rule
from streamhik.runtime.errors import StreamhikError, located


class ValidationViews(NamedTuple):
    views: list[View]  # one for each kernel
    labels: np.ndarray

    @classmethod
    def open(
        cls, given: Any, y: object, training: list[View], options: PathOptions
    ) -> "ValidationViews":
        """Read the views as those of training were read. They may come paired with their `y`."""
        if isinstance(given, tuple) and len(given) == 2 and not all(map(is_table, given)):
            given, y = given
        try:
            views = ViewSchema.of(training).open(given, options)
            for view, like in zip(views, training, strict=True):
                if view.shape[1] != like.shape[1] and not (view.is_store or like.is_store):
                    raise StreamhikError(
                        f"{view.name} has {view.shape[1]:,} columns; expected {like.shape[1]:,}"
                    )
            if (labels := single_labels(views, y)) is None:
                raise StreamhikError("the views have no labels; expected one for each row")
        except StreamhikError as error:
            raise located(error, "--validate") from None
        return cls(views, labels)

    def codes(self, classes: np.ndarray) -> np.ndarray:
        """Give each row's place in `classes`, or -1."""
        codes = Rule(classes).codes(self.labels)
        if (codes < 0).all():
            raise StreamhikError(
                f"--validate: no label is a class of the training rows, such as {classes[0]}"
            )
        return codes
