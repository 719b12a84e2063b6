"""When a budget is too small, a read in bounded memory finds one that works."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks
from streamhik.features.cells import Extent
from streamhik.features.levels.scales import scales_differ
from streamhik.features.levels.shared import default_count, padded_width
from streamhik.models.model import Model
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime.budget import MB, Budget, TooSmall
from streamhik.runtime.compiler import compiled, mix, trailing_zeros, u64
from streamhik.runtime.memory import format_memory
from streamhik.runtime.threads import ONE_THREAD
from streamhik.solvers.labels.classes import MAX_CLASSES
from streamhik.solvers.streaming.memory_plan import (
    STATE_BYTES,
    allot,
    dictionary_bytes,
    table_bytes,
)
from streamhik.training.placement.shards import RESULT_BYTES
from streamhik.training.plan import is_tall

_BLOCK_NNZ = 1 << 17
_REGISTER_BITS = 16
_MARGIN = 1.03  # on the count of features: seven of its standard errors
_LARGE_READER = 256 * MB


@dataclass
class _Size:
    extent: Extent = field(default_factory=lambda: Extent(0, 0, 0))
    registers: np.ndarray = field(default_factory=lambda: np.zeros(1 << _REGISTER_BITS, np.uint8))
    scales_differ: bool = False
    values: set[float] = field(default_factory=set)  # until there are more than any levels
    classes: set[object] = field(default_factory=set)

    def add(self, block: Block) -> None:
        longest = int(np.diff(block.indptr).max(initial=0))
        self.extent = self.extent.plus(Extent(block.rows, len(block.data), longest))
        _register(block.indices, self.registers)
        self.scales_differ |= scales_differ(block)
        for seen, more, most in (
            (self.values, block.data, MAX_LEVELS),
            (self.classes, block.labels, MAX_CLASSES),
        ):
            if more is not None and len(seen) <= most:
                seen.update(np.unique(more)[: most + 1].tolist())

    @property
    def features(self) -> float:
        """By HyperLogLog (Flajolet, Fusy, Gandouet and Meunier, 2007)."""
        count, empty = len(self.registers), int((self.registers == 0).sum())
        estimate = 0.7213 * count**2 / np.exp2(-self.registers.astype(float)).sum()
        return count * np.log(count / empty) if empty and estimate < 5 * count else estimate


@contextmanager
def advising(
    source: Source,
    options: Options,
    reserved: int,
    model: Model | None,
    on_workers: bool,
    room: float = 1.0,
) -> Iterator[None]:
    """A refusal comes at the first lack, and does not know of the later ones.

    The advice has `room` times the spare bytes that training needs.
    """
    try:
        yield
    except TooSmall as refusal:
        traceback.clear_frames(refusal.__traceback__)
        raise _advised(refusal, source, options, reserved, model, on_workers, room) from None


def _advised(
    refusal: TooSmall,
    source: Source,
    options: Options,
    reserved: int,
    model: Model | None,
    on_workers: bool,
    room: float,
) -> TooSmall:
    budget, reader = Budget(options.memory, reserved), source.schema.reader_bytes
    if source.schema.width is None and reader > max(budget.total // 2, _LARGE_READER):
        return TooSmall(
            f"{source.name} has a zstd window of {format_memory(reader)}, so {refusal} beside what"
            " its rows need, or compress it again without `--long`"
        )
    if not source.paths and source.size is None:
        return TooSmall(f"{refusal}; a pipe cannot be read again to tell whether that is enough")
    size = _Size()
    stage = "too little memory; measuring what is needed"
    for _ in map_blocks(size.add, source, ONE_THREAD, stage, _BLOCK_NNZ):
        pass
    fits, spare = partial(_fits, size, options, model, on_workers), max(budget.spare, 0)
    while not fits(Budget(budget.total - budget.spare + spare, reserved)):
        spare += max(spare // 50, MB)
    if (
        spare := int(room * spare)
    ) <= budget.spare:  # then it is a worker's own limit that is too small
        return TooSmall(
            f"{refusal}; raise the workers' memory limit" if on_workers else str(refusal)
        )
    return budget.too_small(spare, "for this data")


def _fits(
    size: _Size, options: Options, model: Model | None, on_workers: bool, budget: Budget
) -> bool:
    known, extent = len(model.pipeline.ids) if model else 0, size.extent
    features, fewest = int(_MARGIN * size.features) + known + 1, int(size.features / _MARGIN)
    matched = options.match_features == "yes" or (options.may_match and size.scales_differ)
    levels = options.levels or default_count(options.quantizer, fewest, matched)
    if options.quantizer == "uniform":
        levels *= 2  # for each sign
    elif not (matched or model or options.scales_by_feature or options.scale_rows):
        levels = min(levels, len(size.values))
    levels = max(levels, 1 + (min(size.values, default=0) < 0))
    tables = len(size.classes) if options.solver == "crammer_singer" else 1
    sides = 1 + (matched and min(size.values, default=0) < 0)
    entries = (
        tables
        * sides
        * features
        * padded_width(len(model.pipeline.levels.values) if model else levels)
    )
    plain, fast = (table_bytes(options.solver, entries, each) for each in (False, True))
    fixed = dictionary_bytes(features, options)
    fixed += matched * (32 * features + 36 * min(extent.nnz + known * levels, features * levels))
    try:
        budget.require()
        if on_workers:
            budget, plain = budget.for_worker(0.5).less(RESULT_BYTES), 2 * fast
        for accelerated in {None, fast if is_tall(extent.rows, fewest) else None}:
            allot(budget, extent, 2, tables * (STATE_BYTES + 4), plain, accelerated, fixed)
    except TooSmall:
        return False
    return True


@compiled
def _register(ids: np.ndarray, registers: np.ndarray) -> None:
    for feature in ids:
        bits = mix(feature)
        place = bits >> u64(64 - _REGISTER_BITS)
        registers[place] = max(registers[place], np.uint8(trailing_zeros(bits) + u64(1)))
