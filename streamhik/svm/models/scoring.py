"""Scoring rows block by block."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from streamhik.data.blocks import BLOCK_NNZ, Block, Source, map_blocks
from streamhik.data.sources import as_source
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.svm.metrics.tally import Tally, tally_of
from streamhik.svm.models.model import Model

R = TypeVar("R")


def open_for(model: Model, data: object, **selected: Any) -> Source:
    """The data, with the ids that the model has for its features."""
    return as_source(data, multilabel=model.multilabel, like=model.columns, **selected)


def scoring_map(
    function: Callable[[Model, Block], R], model: Model, source: Source, executor: Executor
) -> Generator[R, None, None]:
    """Yield `function(model, block)` in row order, with blocks whose scores stay small."""
    nnz = max(BLOCK_NNZ // -(-len(model.intercepts) // 8), BLOCK_NNZ // 64)
    total = 0
    model.tables.hold()
    model.encoder.prepare()
    for rows, result in map_blocks(
        partial(_counted, function, model), source, executor, "predicting", nnz
    ):
        total += rows
        yield result
    if not total:
        raise StreamhikError(f"{source.name} has no rows")


def _counted(function: Callable[[Model, Block], R], model: Model, block: Block) -> tuple[int, R]:
    return block.rows, function(model, block)


def tally_block(model: Model, block: Block) -> Tally:
    block = block.labelled()
    if block.labels is None:
        raise StreamhikError("the rows have no labels to compare with")
    return tally_of(model.rule, model.scores(block), block.labels, block.label_indptr)
