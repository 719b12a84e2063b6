"""What is done to a block's values before they get their levels. A step is one file here.

A step may change values, and may add features of its own, whose ids are negative.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar, NamedTuple, Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns
from streamhik.features.dictionary import WithLookup
from streamhik.features.ids import Kind, derived_ids
from streamhik.features.usage import Usage
from streamhik.options import Options

_KINDS: dict[int, type["Step"]] = {}


class FitContext(NamedTuple):
    """What a step may know beside the sample."""

    options: Options
    columns: Columns | None = None
    usage: Usage | None = None  # of all rows, if the options ask for it
    rows: float = 0  # about how many the source has
    room: int = 1 << 62  # bytes for the features' dictionary and tables
    judged: tuple[Block, np.ndarray] | None = None  # rows as read, and a first fit's residuals
    known: np.ndarray = np.empty(0, np.int64)  # in an update, the model's features
    steps: tuple["Step", ...] = ()  # those that the sample has been through

    @property
    def is_table(self) -> bool:
        return bool(self.columns and self.columns.is_table)


@dataclass(frozen=True, eq=False)
class Step(WithLookup):
    """One change to every block. A model stores its fields, which are arrays or plain values."""

    # From 2 to 127: its place among the steps. Stored models know it by this.
    number: ClassVar[int]
    # Whether an update may add it, because it changes none of the model's features.
    joins_updates: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        _KINDS[cls.number] = cls

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self | None:
        """Fit the step to a sample that has passed the earlier ones, or give None to skip it."""
        return None

    def __call__(self, block: Block) -> Block:
        raise NotImplementedError

    def updated(self, sample: Block, context: FitContext) -> Self:
        """Fit the step to an update's rows too. The model's features must keep their meaning."""
        return self

    def check(self) -> None:
        """Raise ValueError unless the fields, which came from a file, are safe to use."""

    def name(self, payload: int, name_of: Callable[[int], str]) -> str:
        """Name one of the features that this step makes."""
        raise NotImplementedError

    def owners(self, payloads: np.ndarray) -> np.ndarray | None:
        """Give the id of each feature's term, if several of this step's features make one."""
        return None

    @property
    def added(self) -> int:
        """How many features it adds to every row, which blocks must leave room for."""
        return 0

    def undone(self, feature: int, values: np.ndarray) -> np.ndarray:
        """Take a feature's values back to what they were before this step, as far as possible."""
        return values

    @classmethod
    def ids(cls, payloads: np.ndarray, kind: Kind = Kind.NUMBER) -> np.ndarray:
        """Give the ids of features that this step makes. A payload has 54 bits."""
        return derived_ids(cls.number, payloads, kind)


def kinds() -> dict[int, type[Step]]:
    """Find the classes of all steps, by their numbers and in that order."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return dict(sorted(_KINDS.items()))
