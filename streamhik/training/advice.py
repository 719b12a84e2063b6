"""When a budget is too small, a read in bounded memory finds one that works."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from streamhik.data.blocks import Block, map_blocks
from streamhik.features.cells import Extent
from streamhik.features.ids import are_flags
from streamhik.features.levels.scales import scales_differ
from streamhik.features.levels.shared import default_count, padded_width
from streamhik.features.steps import FitContext
from streamhik.models.model import Model
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime.budget import MB, RUNTIME, Budget, TooSmall
from streamhik.runtime.compiler import compiled, mix, trailing_zeros, u64
from streamhik.runtime.memory import format_memory
from streamhik.runtime.threads import ONE_THREAD
from streamhik.solvers.labels.classes import MAX_FLAT_CLASSES
from streamhik.solvers.streaming.memory_plan import MemoryPlan, Shapes, dictionary_bytes
from streamhik.training.dataset import Dataset
from streamhik.training.placement.placements import RESULT_BYTES
from streamhik.training.placement.shards import SAMPLE_NNZ
from streamhik.training.plan import RANKING_BYTES
from streamhik.training.problems import is_tall
from streamhik.training.trials.weighting import VOCABULARY, weighting_is_open

ROOM_FOR_ROWS = 1.5  # times a fit's spare bytes, for a job that also holds some rows
_BLOCK_NNZ = 1 << 17
_REGISTER_BITS = 16
_MARGIN = 1.03  # on the count of features: seven of its standard errors
_LARGE_READER = 256 * MB


class _Distinct:
    """Counts ids by HyperLogLog (Flajolet, Fusy, Gandouet and Meunier, 2007)."""

    def __init__(self) -> None:
        self.registers = np.zeros(1 << _REGISTER_BITS, np.uint8)

    def __len__(self) -> int:
        count, empty = len(self.registers), int((self.registers == 0).sum())
        estimate = 0.7213 * count**2 / np.exp2(-self.registers.astype(float)).sum()
        return round(count * np.log(count / empty) if empty and estimate < 5 * count else estimate)


@dataclass
class _Size:
    extent: Extent = field(default_factory=lambda: Extent(0, 0, 0))
    features: _Distinct = field(default_factory=_Distinct)
    numbers: _Distinct = field(default_factory=_Distinct)  # the features that are not made as flags
    varied: _Distinct = field(default_factory=_Distinct)  # those of them with a value other than 1
    scales_differ: set[bool] = field(default_factory=set)  # what the blocks say
    values: set[float] = field(default_factory=set)  # until there are more than any levels
    classes: set[object] = field(default_factory=set)

    def add(self, block: Block) -> None:
        longest = int(np.diff(block.indptr).max(initial=0))
        self.extent = self.extent.plus(Extent(block.rows, len(block.data), longest))
        numbers = ~are_flags(block.indices)
        _register(block.indices, self.features.registers)
        _register(block.indices[numbers], self.numbers.registers)
        _register(block.indices[numbers & (block.data != 1)], self.varied.registers)
        self.scales_differ.add(scales_differ(block))
        for seen, more, most in (
            (self.values, block.data, MAX_LEVELS),
            (self.classes, block.labels, MAX_FLAT_CLASSES),
        ):
            if more is not None and len(seen) <= most:
                seen.update(np.unique(more)[: most + 1].tolist())


@contextmanager
def advising(data: Dataset, room: float = 1.0) -> Iterator[None]:
    """Turn a refusal of the budget, which knows only the first lack, into a size that works.

    The advice has `room` times the spare bytes that training needs. It takes a read of all rows,
    since a sample may miss the longest row, and can count a third too few features.
    """
    try:
        yield
        return
    except TooSmall as error:
        traceback.clear_frames(error.__traceback__)
        refusal = str(error)
    source, options, budget, model = data.source, data.options, data.budget, data.start.model
    reader, on_workers = source.schema.reader_bytes, data.on_workers
    if source.schema.width is None and reader > max(budget.total // 2, _LARGE_READER):
        raise TooSmall(
            f"{source.name} has a zstd window of {format_memory(reader)}, so {refusal} beside what"
            " its rows need, or compress it again without `--long`"
        )
    if not source.paths and source.size is None:
        raise TooSmall(f"{refusal}; a pipe cannot be read again to tell whether that is enough")
    size = _Size()
    stage = "too little memory; measuring what is needed"
    for _ in map_blocks(size.add, source, ONE_THREAD, stage, _BLOCK_NNZ):
        pass
    shapes = _shapes(size, options, model, on_workers)
    spare = max(budget.spare, 0)
    if any(_by_rank(size, options)):
        ranked = int(_MARGIN * len(size.varied if _is_as_given(options, model) else size.numbers))
        spare = max(spare, RANKING_BYTES * min(ranked, SAMPLE_NNZ))
    while not _fits(Budget(RUNTIME + spare), shapes):
        spare += max(spare // 50, MB)
    if room * spare > budget.spare:
        raise budget.too_small(int(room * spare), "for this data")
    raise TooSmall(f"{refusal}; raise the workers' memory limit" if on_workers else refusal)


def _by_rank(size: _Size, options: Options) -> set[bool]:
    """Tell whether features get levels of their own. Both answers come if the blocks disagree."""
    return size.scales_differ if options.may_match else {options.match_features == "yes"}


def _is_as_given(options: Options, model: Model | None) -> bool:
    return not (model or options.scales_by_feature or options.scale_rows)


def _shapes(size: _Size, options: Options, model: Model | None, on_workers: bool) -> Shapes:
    """Give shapes that are at least as large as a fit's will be."""
    known = len(model.pipeline.ids) if model else 0
    features = int(_MARGIN * len(size.features)) + known + 1
    fewest = int(len(size.features) / _MARGIN)
    by_rank = _by_rank(size, options)
    matched = any(by_rank)
    may_be_counts = len(size.varied) and _MARGIN * len(size.numbers) >= VOCABULARY
    may_weigh = may_be_counts and weighting_is_open(FitContext(options))
    as_given = _is_as_given(options, model) and not may_weigh
    signed = min(size.values, default=0) < 0
    levels = options.levels or default_count(options.quantizer, fewest, matched)
    if options.quantizer == "uniform":
        levels *= 2  # for each sign
    elif as_given and not matched:
        levels = min(levels, len(size.values))
    levels = len(model.pipeline.levels.values) if model else max(levels, 1 + signed)
    curves = int(_MARGIN * len(size.varied if as_given and all(by_rank) else size.numbers))
    curves += len(model.pipeline.ids.curves) if model else 0
    cells = (1 + (matched and signed)) * padded_width(levels)  # of a curve; a flag has one
    intervals = min(size.extent.nnz + known * levels, curves * levels)
    return Shapes(
        size.extent,
        problems=2,
        tables=len(size.classes) if options.solver == "crammer_singer" else 1,
        entries=curves * cells + features - curves,
        solver=options.solver,
        tall=is_tall(size.extent.rows, fewest),
        shared=on_workers,
        fixed=dictionary_bytes(features, options) + matched * (32 * curves + 36 * intervals),
        offsets=True,
    )


def _fits(budget: Budget, shapes: Shapes) -> bool:
    try:
        budget.require()
        if shapes.shared:
            budget = budget.for_worker(0.5).less(RESULT_BYTES)
        for tall in {False, shapes.tall}:  # since the count of features is an estimate
            MemoryPlan.of(budget, replace(shapes, tall=tall))
    except TooSmall:
        return False
    return True


@compiled
def _register(ids: np.ndarray, registers: np.ndarray) -> None:
    for feature in ids:
        bits = mix(feature)
        place = bits >> u64(64 - _REGISTER_BITS)
        registers[place] = max(registers[place], np.uint8(trailing_zeros(bits) + u64(1)))
