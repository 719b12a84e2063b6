"""Whole numbers that repeat may be codes, such as users or postcodes. Then each gets a flag too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.ids import Kind
from streamhik.features.levels.ranks import Distinct
from streamhik.features.steps import FitContext, Step
from streamhik.runtime.compiler import compiled, u64

_VALUE_BITS = 42  # of a payload; the rest number the column
_LARGEST = 2 ** (_VALUE_BITS - 1)
_MOST_COLUMNS = 2 ** (54 - _VALUE_BITS)
_FEW_VALUES = 16  # which levels keep apart anyway
_GLANCE = 1 << 12  # entries
_PRIOR_ROWS = 10
_CLEAR = 2.0  # standard deviations of the gain that noise has
_LEAST_GAIN = 0.01  # of the squared residuals; less does not pay for the flags' own noise


@dataclass(frozen=True, eq=False)
class Codes(Step):
    number = 20

    features: np.ndarray  # int64

    @classmethod
    def candidates(cls, sample: Block, context: FitContext) -> np.ndarray:
        if not (context.columns and context.is_table and context.options.may_match):
            return np.empty(0, np.int64)
        features = np.array(context.columns.plain_numbers[:_MOST_COLUMNS], np.int64)
        first = slice(_GLANCE)  # most columns of fractions show it at once, and need no sorting
        values = sample.data[first]
        features = features[~np.isin(features, sample.indices[first][np.abs(values % 1) > 0])]
        if not len(features):
            return features
        owners, values, _ = Distinct.of(sample, features)
        distinct = np.bincount(owners, minlength=len(features))
        others = np.bincount(owners, ~_are_codes(values), len(features))
        return features[(others == 0) & (distinct > _FEW_VALUES) & (2 * distinct < sample.rows)]

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self | None:
        """Take as codes the columns in which rows with the same value have like residuals."""
        if context.judged is None:
            return None
        candidates = cls.candidates(sample, context)
        sample, residuals = context.judged
        found = cls(candidates).lookup.get(sample.indices)
        rows = np.repeat(np.arange(sample.rows), np.diff(sample.indptr))
        residuals = np.ascontiguousarray(residuals, float)
        chosen, total = [], 0.0
        for number, feature in enumerate(candidates):
            own = np.flatnonzero(found == number)
            own = own[~np.isnan(sample.data[own])]
            gain, noise = _agreement(_groups(sample.data[own]), rows[own], residuals)
            if gain > _CLEAR * noise > 0:
                chosen.append(feature)
                total += gain
        worth_a_trial = total > _LEAST_GAIN * np.square(residuals).sum()
        return cls(np.array(chosen, np.int64)) if worth_a_trial else None

    def __call__(self, block: Block) -> Block:
        numbers = self.lookup.get(block.indices)
        own = np.flatnonzero(numbers != ABSENT)
        own = own[_are_codes(block.data[own])]
        values = block.data[own].astype(np.int64) + _LARGEST
        ids = self.ids(numbers[own].astype(np.int64) << _VALUE_BITS | values, Kind.FLAG)
        rows = block.indptr.searchsorted(own, "right") - 1
        return block.with_entries(rows, ids, np.ones(len(ids)))

    def columns_of(self, payloads: np.ndarray) -> np.ndarray:
        """Tell the column of each of this step's flags, as a place in `features`."""
        return payloads >> _VALUE_BITS

    def code(self, payload: int) -> tuple[int, int]:
        """Give the feature and the value that one of this step's flags stands for."""
        number, value = divmod(payload, 2**_VALUE_BITS)
        return int(self.features[number]), value - _LARGEST

    def name(self, payload: int, name_of: Callable[[int], str]) -> str:
        feature, value = self.code(payload)
        return f"{name_of(feature)}={value}"

    @cached_property
    def lookup(self) -> Dictionary:
        return Dictionary.of(self.features, np.arange(len(self.features)))


def _are_codes(values: np.ndarray) -> np.ndarray:
    return (values == np.rint(values)) & (np.abs(values) < _LARGEST)


def _groups(values: np.ndarray) -> np.ndarray:
    """Number the distinct values."""
    return Dictionary().number(values.astype(float).view(np.int64))


def _agreement(groups: np.ndarray, rows: np.ndarray, residuals: np.ndarray) -> tuple[float, float]:
    """Sum the products of the residuals within groups, and give the deviation that noise has."""
    shrunk = np.bincount(groups)[:, None] + _PRIOR_ROWS
    powers = np.zeros((len(shrunk), residuals.shape[1], 3))
    _add_powers(groups, rows, residuals, powers)
    sums, squares, fourths = powers.transpose(2, 0, 1)
    variance = (2 * (squares**2 - fourths) / shrunk**2).sum()
    return ((sums**2 - squares) / shrunk).sum(), max(variance, 0) ** 0.5


@compiled
def _add_powers(
    groups: np.ndarray, rows: np.ndarray, residuals: np.ndarray, powers: np.ndarray
) -> None:
    for j in range(len(groups)):
        for problem in range(residuals.shape[1]):
            own, residual = powers[u64(groups[j]), problem], residuals[u64(rows[j]), problem]
            own[0] += residual
            own[1] += residual**2
            own[2] += (residual**2) ** 2
