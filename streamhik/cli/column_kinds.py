"""What a model took each column of its table for."""

from collections import defaultdict
from itertools import accumulate
from typing import TYPE_CHECKING

from streamhik.cli.common import aligned
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from streamhik.models.model import Model

_LEFT_OUT = ("empty", "row number")
_LINE = 66  # characters of names
_NAME = 40


def column_kinds(model: "Model") -> dict[str, str]:
    """Returns the kind of each column by its name, if the model was trained on a table."""
    from streamhik.features.steps.codes import Codes

    columns = model.columns
    if not (columns and columns.is_table):
        return {}
    codes = model.pipeline.step(Codes)
    coded = [columns.keys[feature][0] for feature in codes.features] if codes else []
    return {**columns.kinds, **dict.fromkeys(coded, "number and categories")}


def kinds_table(kinds: dict[str, str]) -> str:
    """Returns one line for each kind, however many columns there are."""
    names = defaultdict(list)
    for name, kind in kinds.items():
        names[kind + " (left out)" * (kind in _LEFT_OUT)].append(printable(name[:_NAME]))
    return aligned([(kind, _first_of(each)) for kind, each in names.items()])


def _first_of(names: list[str]) -> str:
    ends = accumulate(len(name) + 2 for name in names)
    shown = max(sum(end <= _LINE for end in ends), 1)
    return ", ".join(names[:shown]) + f" and {len(names) - shown:,} more" * (shown < len(names))
