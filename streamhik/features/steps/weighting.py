"""What is done to values as rows are read: damp them, scale each feature, then each row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.steps import FitContext, Step
from streamhik.features.usage import Usage, magnitude_bits
from streamhik.options import Options
from streamhik.runtime.compiler import as_float, compiled, summing

_FLOAT32 = np.finfo(np.float32)
_LARGEST = float(_FLOAT32.max)
_POWERS = {None: 0, "l1": 1, "l2": 2}


@dataclass(frozen=True, eq=False)
class Weighting(Step):
    number = 10

    rows: str | None = None  # "l1" or "l2"
    features: np.ndarray | None = None  # ids, int64
    by_feature: np.ndarray | None = None  # each one's divisor, float32
    tf: str | None = None
    unseen: float = 1.0  # the divisor of other features

    @classmethod
    def fit(cls, sample: Block, context: FitContext) -> Self | None:
        options = context.options
        if context.usage:
            return cls._of(context.usage, options)
        if options.scale_rows or options.tf in ("sqrt", "log"):
            return cls(options.scale_rows, tf=options.tf)
        return None

    @classmethod
    def _of(cls, usage: Usage, options: Options) -> Self:
        ids, divisors, unseen = np.empty(0, np.int64), np.ones(1), 1.0
        if options.scale_features:
            ids, bits = usage.peaks.items()
            divisors = damped(bits.astype(np.int32).view(np.float32), options.tf)
        if options.idf:
            ids, counts = usage.counts.items()
            weights = (np.log((1 + usage.rows) / (1 + np.append(counts, 0))) + 1) ** options.idf
            divisors, unseen = divisors / weights[:-1], float(1 / weights[-1])
        by_feature = np.maximum(divisors, _FLOAT32.smallest_subnormal).astype(np.float32)
        return cls(options.scale_rows, ids, by_feature, options.tf, unseen)

    def updated(self, sample: Block, context: FitContext) -> Self:
        """Old features keep their divisors. A new one gets its peak, and an unseen one's idf."""
        if self.features is None or context.usage is None:
            return self
        peaks = self._of(context.usage, replace(context.options, idf=None))
        fresh = np.setdiff1d(context.usage.peaks.items()[0], self.features)
        divisors = self.divisors(self.features), peaks.divisors(fresh) * np.float32(self.unseen)
        features = np.concatenate([self.features, fresh])
        return replace(self, features=features, by_feature=np.concatenate(divisors))

    def check(self) -> None:
        if self.features is None or self.by_feature is None:
            return
        if self.by_feature.dtype != np.float32 or self.by_feature.shape != (len(self.features),):
            raise ValueError("the features' scales have the wrong shape")
        if not ((self.by_feature > 0).all() and self.unseen > 0):
            raise ValueError("a feature's scale is not positive")

    def __call__(self, block: Block) -> Block:
        data = damped(block.data, self.tf)
        if self.by_feature is not None or self.rows:
            ids = block.indices[:0] if self.by_feature is None else block.indices
            bits = self.lookup.get(ids)
            data = data.copy() if data is block.data else data
            _scale(block.indptr, data, bits, np.float32(self.unseen), _POWERS[self.rows])
        return block if data is block.data else block._replace(data=data)

    def divisors(self, ids: np.ndarray) -> np.ndarray:
        bits = self.lookup.get(ids)
        return np.where(bits == ABSENT, np.float32(self.unseen), bits.view(np.float32))

    def undone(self, feature: int, values: np.ndarray) -> np.ndarray:
        if self.rows or feature < 0:
            return values
        sizes = np.abs(values) * self.divisors(np.array([feature]))[0]
        if self.tf == "log":
            sizes = np.where(sizes > 1, np.exp(sizes - 1), sizes)
        return np.copysign(sizes**2 if self.tf == "sqrt" else sizes, values)

    @cached_property
    def lookup(self) -> Dictionary:
        if self.features is None or self.by_feature is None:
            return Dictionary()
        order = np.argsort(-self.by_feature)  # under an idf, the frequent features come first
        return Dictionary.of(self.features[order], magnitude_bits(self.by_feature)[order])


def damped(values: np.ndarray, tf: str | None) -> np.ndarray:
    """1 + log(x) is for counts. Below 1 it would turn negative, so there values stay."""
    if tf == "sqrt":
        sizes = np.abs(values)
        return np.copysign(np.sqrt(sizes, out=sizes), values, out=sizes)
    if tf != "log" or (values.max(initial=0) <= 1 and values.min(initial=0) >= -1):
        return values
    logs = np.abs(values)
    with np.errstate(divide="ignore"):
        np.log(logs, out=logs)  # NumPy's is vectorised, unlike a kernel's
    _add_one(values, logs)
    return logs


@compiled
def _add_one(values: np.ndarray, logs: np.ndarray) -> None:
    one = np.float32(1)
    for j in range(len(values)):
        value, size = values[j], logs[j] + one
        logs[j] = size if value > one else -size if value < -one else value


@summing
def _length(row: np.ndarray, power: int) -> float:
    total = 0.0
    for j in range(len(row)):
        size = abs(np.float64(row[j])) if row[j] == row[j] else 0.0
        total += size * size if power == 2 else size
    return np.sqrt(total) if power == 2 else total


@compiled
def _scale(
    indptr: np.ndarray, data: np.ndarray, divisors: np.ndarray, unseen: float, power: int
) -> None:
    """Divide by the `divisors`, which are bits, if there are any, and then by the rows' norms."""
    most = np.float32(_LARGEST)
    for i in range(len(indptr) - 1):
        row, bits = data[indptr[i] : indptr[i + 1]], divisors[indptr[i] : indptr[i + 1]]
        for j in range(len(bits)):
            value = row[j] / (unseen if bits[j] == ABSENT else as_float(np.uint32(bits[j])))
            row[j] = most if value > most else -most if value < -most else value
        length = _length(row, power) if power else 0.0
        if length:
            for j in range(len(row)):
                row[j] /= length
