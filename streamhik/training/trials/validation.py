"""Cross-validation in which no held-out row helps to choose the crosses that score it."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.executor import Executor
from streamhik.solvers.labels.annotations import Weights, checked_weights
from streamhik.solvers.streaming.memory_plan import reading
from streamhik.training.folds import CrossValidation, Validation
from streamhik.training.placement.placements import Work
from streamhik.training.placement.shard import Shard
from streamhik.training.placement.shards import SAMPLE_NNZ, Shards
from streamhik.training.plan import Plan
from streamhik.training.sample import ROW_COST
from streamhik.training.train import train
from streamhik.training.trials.trial import Rows


def validate(
    source: Source,
    options: Options,
    executor: Executor,
    task: CrossValidation,
    weights: Weights = None,
    reserved: int = 0,
) -> Validation:
    """Folds share one read, unless each needs crosses of its own."""
    if not options.most_crosses:
        return train(source, options, executor, task, weights, reserved)
    budget = Budget(options.memory, reserved + source.schema.nbytes)
    weights = checked_weights(weights, budget.limits.labels, options.scratch)
    if not source.paths:  # a pipe can be read only once
        shard = Shard(source, options, budget, executor.local)
        shard.spool()
        source = shard.source
    plain = replace(options, crosses=None)
    rows, own, folds = train(source, plain, executor, _Dealing(task.folds), weights, reserved)
    reserved += 2 * sum(array.nbytes for array in rows if array is not None)
    for fold in task.each_fold():
        others = Rows([rows.where(folds != fold)], None if own is None else own[folds != fold])
        found = train(source, options, executor, task, weights, reserved, choosers=others)
    return found


class _Dealing:
    """The task of finding evenly spaced rows, with their weights and folds."""

    stays_here = needs_C = False

    def __init__(self, folds: int) -> None:
        self._folds = folds

    def begin(self, plan: Plan, shards: Shards) -> Work:
        most = min(SAMPLE_NNZ, shards.budget.limits.sample_nnz)
        step = -(-(plan.extent.nnz + ROW_COST * plan.extent.rows) // most)
        weights, folds = shards.dealt(self._folds, step)
        threads, nnz = reading(shards.budget, shards.threads)
        runs, start = [], 0
        for block in map_blocks(Block.labelled, shards.source, threads, "folds", nnz):
            runs.append(block.where(np.arange(start, start + block.rows) % step == 0))
            start += block.rows
        self._found = Block.joined(runs), weights, folds
        return Work([], lambda *_: iter(()))  # type: ignore[arg-type,return-value]

    def keep(self, result: Any) -> None:
        """It solves nothing."""

    def assemble(self) -> tuple[Block, np.ndarray | None, np.ndarray]:
        return self._found
