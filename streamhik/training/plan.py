"""What is decided on the sample: the steps, the levels, the busy features, the kernel and C."""

from dataclasses import dataclass, replace

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.cells import Extent
from streamhik.features.dictionary import counted, expected_keys
from streamhik.features.ids import DROPPED, FLAG, Ids, Kind, Levelled, are_flags, kinds_of
from streamhik.features.levels.matrix import level_matrix
from streamhik.features.levels.own import OwnLevels, curve_features
from streamhik.features.levels.scales import shared_levels_fail
from streamhik.features.levels.shared import (
    SharedLevels,
    default_count,
    fit_levels,
    fit_shared,
    padded_width,
)
from streamhik.features.pipeline import Levels, Pipeline, fit_steps
from streamhik.features.steps import FitContext
from streamhik.features.steps.crosses import Crosses
from streamhik.models.model import Model
from streamhik.options import CUSTOM, Options
from streamhik.runtime.budget import TooSmall
from streamhik.runtime.errors import StreamhikError
from streamhik.training.sample import Sample

RANKING_BYTES = 450  # for each feature, while its own levels are made
_UNIFORM_C = 0.001
_WORD_LEVELS, _TREE_WORD_LEVELS = 8, 4
_TREE_C = 0.5, 4.0  # times a flat model's: for the hinge losses, and for the logistic
_FREE_BIAS_ROWS = 1000
_CROSSED_ROWS = 2000  # tell which cells of the crosses are busy


@dataclass(frozen=True)
class Plan:
    """How rows become cells. It holds nothing for each row, so it can be sent to workers."""

    pipeline: Pipeline
    matrix: np.ndarray  # the kernel on the levels
    flag: float  # the kernel of two rows that share a flag
    level_shares: np.ndarray  # for each level, its share of the curves' cells
    typical: float  # the mean k(x, x)
    options: Options  # with the defaults filled in, but for C
    expected: Extent  # of the encoded rows
    chosen: float = 1.0  # the factor on the default C that held-out rows chose
    held_out: bool = False  # whether any rows were, to choose something
    guesses: tuple[np.ndarray, ...] = ()  # each problem's tables in the best trial, if small

    @property
    def is_tree(self) -> bool:
        return self.options.tree == "yes"

    @property
    def default_C(self) -> float:
        by_rule = _UNIFORM_C if self.options.quantizer == "uniform" else 2 / self.typical
        if self.is_tree:  # whose nodes prune more at a smaller C
            by_rule *= _TREE_C[self.options.loss == "logistic"]
        return by_rule * self.chosen


def new_plan(sample: Sample, context: FitContext) -> Plan:
    options = context.options
    steps, block = fit_steps(sample.values(), context._replace(rows=sample.rows), None)
    rows = max(block.rows, 1)
    values, counts = np.unique(_numbers(block), return_counts=True)
    values, counts = values[values != 0], counts[values != 0]
    varied = bool(len(values))
    if not varied:  # no row has a feature, and the bias is all there is to learn
        values, counts = np.ones(1, np.float32), np.ones(1, np.int64)
    count = options.levels or default_count(
        options.quantizer, _curves_expected(counted(block.indices)[1], block, sample)
    )
    if options.idf and not options.levels:  # more are no better for weighed words, and far slower
        count = min(count, _WORD_LEVELS)
    shared = fit_shared(options.quantizer, count, values, counts, rows)
    by_rank = varied and _wants_own_levels(block, context, shared)
    levels: Levels = shared
    matrix, gamma = _kernel_on(levels, options)
    level_counts = np.bincount(shared.assign(values) - DROPPED, counts, len(matrix) + 1)[1:]
    in_own_units = float(level_counts @ np.diag(matrix))
    if not in_own_units > 0:
        raise StreamhikError("the kernel is constant on this data's values")
    flag = in_own_units / level_counts.sum()

    if by_rank:
        levels, count = _own_levels(block, sample, options, context.room)
        # Two rows that differ in a category are as far apart as a column's ends.
        middle = ((count - 1) // 2 + 1) / count
        matrix, gamma = _kernel_on(
            replace(levels, values=np.append(levels.values, middle)), options
        )
        flag = float(matrix[-1, -1])
        matrix = matrix[:-1, :-1]
    levelled = levels(block)
    level_counts, flags = _tally(levelled, len(matrix))
    total = float(level_counts @ np.diag(matrix)) + flags * flag
    if by_rank and total:  # so that a given C is as strong as with shared levels
        matrix = matrix * (in_own_units / total)
        flag *= in_own_units / total
    typical = (in_own_units if by_rank or not total else total) / rows

    ids = Ids.busiest_first(levelled, padded_width(len(matrix))).scaled(1 / rows)
    bias = (_bias_share(options, sample.rows) * typical) ** 0.5
    bias = bias if options.bias is None else options.bias
    kernel = options.kernel if isinstance(options.kernel, str) else CUSTOM
    return Plan(
        Pipeline(steps, levels, ids),
        matrix,
        flag,
        level_counts / max(level_counts.sum(), 1),
        typical,
        replace(options, bias=float(bias), levels=count, kernel=kernel, gamma=gamma),
        _expected(levelled, sample),
    )


def continued_plan(sample: Sample, context: FitContext, model: Model) -> Plan:
    """Extend a model's steps, levels and kernel to the new rows' features."""
    old, options = model.pipeline, context.options
    context = context._replace(known=model.terms().features)
    steps, block = fit_steps(sample.values(), context, old)
    rows = max(block.rows, 1)
    matrix = _kernel_on(old.levels, options)[0] if model.matrix is None else model.matrix
    flag = model.flag or float(model.level_shares @ np.diag(matrix))
    levels: Levels
    if isinstance(old.levels, SharedLevels):
        levels, matrix = _more_shared_levels(old.levels, matrix, block, options)
    else:
        levels = old.levels.extended(block, old.ids)
    levelled = levels(block)
    level_counts, flags = _tally(levelled, len(matrix))
    shares = model.level_shares
    if isinstance(old.levels, SharedLevels) and len(matrix) > len(shares):
        shares = level_counts * (rows / (rows + (model.rows or rows)) / level_counts.sum())
        shares[old.levels.places_in(levels.values)] += model.level_shares * (1 - shares.sum())
    known = replace(old.ids, width=padded_width(len(matrix)))
    if (earlier := old.step(Crosses)) and isinstance(crosses := steps[-1], Crosses):
        curves, flagged = (crosses.renamed(keys, earlier) for keys in (known.curves, known.flags))
        known = replace(known, curves=curves, flags=flagged)
    typical = (float(level_counts @ np.diag(matrix)) + flags * flag) / rows or flag
    ids = known.scaled(0) + Ids.busiest_first(levelled, known.width).scaled(1 / rows)
    pipeline = Pipeline(steps, levels, ids)
    expected = _expected(levelled, sample)
    return Plan(pipeline, matrix, flag, shares, typical, options, expected)


def _more_shared_levels(
    old: SharedLevels, matrix: np.ndarray, sample: Block, options: Options
) -> tuple[SharedLevels, np.ndarray]:
    """Extend the levels and their kernel. A model has a custom kernel only at its old levels."""
    is_custom = options.kernel == CUSTOM
    levels = old.extended(sample, 0 if is_custom else options.levels or 0)
    if len(levels.values) == len(matrix):
        return levels, matrix
    if not is_custom:
        return levels, _kernel_on(levels, options)[0]
    kept, mirrored = old.places_in(levels.values), np.zeros((len(levels.values),) * 2)
    mirrored[kept, kept] = matrix
    return levels, mirrored + mirrored[::-1, ::-1]


def with_crosses(plan: Plan, crosses: Crosses, sample: Block) -> Plan:
    """Add crosses, but keep the levels and kernel. `sample` has been through the earlier steps."""
    old = plan.pipeline
    sample = sample.where(np.arange(sample.rows) % -(-sample.rows // _CROSSED_ROWS) == 0)
    levelled = old.levels(crosses(sample))
    level_counts, flags = _tally(levelled, len(plan.matrix))
    typical = (float(level_counts @ np.diag(plan.matrix)) + flags * plan.flag) / sample.rows
    ids = old.ids + Ids.busiest_first(levelled, old.ids.width).only_new(old.ids).scaled(
        1 / sample.rows
    )
    rows, nnz, longest = plan.expected
    return replace(
        plan,
        pipeline=Pipeline((*old.steps, crosses), old.levels, ids),
        typical=typical,
        expected=Extent(rows, nnz + crosses.added * rows, longest + crosses.added),
    )


def _own_levels(block: Block, sample: Sample, options: Options, room: int) -> tuple[OwnLevels, int]:
    """Give each feature levels of its own, and tell how many were asked for."""
    ids, counts = counted(block.indices)
    is_word = kinds_of(ids) == Kind.WEIGHT
    numbers = curve_features(block)
    if RANKING_BYTES * len(numbers) > room:
        raise TooSmall(f"too little memory to give {len(numbers):,} features levels of their own")
    expected = _curves_expected(counts[is_word | np.isin(ids, numbers)], block, sample)
    count = options.levels or default_count("adaptive", expected, matched=True)
    steps, weights = count, None
    if is_word.any():
        steps = max(count - _WORD_LEVELS, _WORD_LEVELS) * bool(len(numbers))
        usual = _TREE_WORD_LEVELS if options.tree == "yes" else _WORD_LEVELS
        for_words = _WORD_LEVELS if steps else options.levels or usual
        of_words = block.data[kinds_of(block.indices) == Kind.WEIGHT]
        weights = fit_levels("adaptive", for_words, *np.unique(of_words, return_counts=True)).values
    levels = OwnLevels.empty(steps, weights).extended(block)
    return replace(levels, coverage=None) if sample.is_whole else levels, count


def _bias_share(options: Options, rows: float) -> float:
    """The default bias squared, over the mean k(x, x).

    Probabilities match the base rate only if the penalty barely holds the intercept back.
    """
    if options.tree == "yes":  # most rows are negative, which a free intercept says most briefly
        return 0.25
    if options.loss == "logistic":
        return float(np.clip(_FREE_BIAS_ROWS / max(rows, 1), 0.1, 4))
    return 0.1


def _wants_own_levels(sample: Block, context: FitContext, shared: SharedLevels) -> bool:
    if context.columns and context.columns.texts:
        return context.options.match_features != "no"
    if not context.options.may_match:
        return context.options.match_features == "yes"
    return context.is_table or shared_levels_fail(sample, shared)


def _numbers(block: Block) -> np.ndarray:
    """Give the values of the features that are not flags."""
    return block.data[~are_flags(block.indices)] if block.indices.itemsize > 4 else block.data


def _curves_expected(counts: np.ndarray, block: Block, sample: Sample) -> int:
    """Estimate how many all rows have, from each one's count in the sample's block."""
    return sample.curves or expected_keys(counts, sample.rows / max(block.rows, 1))


def _tally(rows: Levelled, levels: int) -> tuple[np.ndarray, int]:
    """Count the cells at each level, and the flags."""
    counts = np.zeros(levels - FLAG, np.int64)
    np.add.at(counts, rows.levels, 1)  # DROPPED and FLAG count from the end
    return counts[:levels], int(counts[FLAG])


def _expected(rows: Levelled, sample: Sample) -> Extent:
    cells = np.count_nonzero(rows.levels != DROPPED) * sample.rows / max(len(rows.indptr) - 1, 1)
    return Extent(round(sample.rows), round(cells), int(np.diff(rows.indptr).max(initial=0)))


def _kernel_on(levels: Levels, options: Options) -> tuple[np.ndarray, float | None]:
    """Compute the kernel between the levels, and give the gamma that it used."""
    values = levels.values / levels.unit
    if options.kernel == "ehik" and options.gamma is None:
        options = replace(options, gamma=1 / float(np.abs(values).max()))
    return level_matrix(values, options), options.gamma
