"""Scoring rows block by block, or a few at once."""

from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import BLOCK_NNZ, Block, Source, exact_values, map_blocks
from streamhik.data.matrix import is_sparse
from streamhik.data.sources import as_source
from streamhik.files.paths import PathLike
from streamhik.files.scratch import ScratchError
from streamhik.models.metrics.ranking import MOST_RANKED, ranking_bytes
from streamhik.models.metrics.tally import Tally, tally_of
from streamhik.models.model import Crowded, Model
from streamhik.models.model_file import read_model
from streamhik.runtime.budget import MB, Budget, Limits
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.compiler import compiled
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.memory import free_memory
from streamhik.runtime.threads import Threads
from streamhik.solvers.streaming.memory_plan import reading

R = TypeVar("R")

FEW_VALUES = 1 << 16  # entries of a matrix, or scores, that are not worth a thread
_SCORES = 1 << 20  # of a block, at most
_LEAST_FOR_ROWS = 16 * MB
_PLENTY_FOR_ROWS = 96 * MB
_CLASS_BYTES = 160  # its name, its place in the tree, and its counts in some tallies
_SCORE_BYTES = 160  # as a number, as text and in the metrics


def open_for(model: Model, data: object, **selected: Any) -> Source:
    """Open the data so that its features get the ids that the model has for them."""
    return as_source(
        data,
        multilabel=model.multilabel,
        like=model.columns,
        classes=None if model.options.regression else model.classes,
        knows=model.knows,
        predicting=True,
        **selected,
    )


def read_within(path: PathLike, budget: Budget | None) -> Model:
    return read_model(path, _room_for_tables(budget))


def _room_for_tables(budget: Budget | None) -> int:
    return (budget.limits if budget else Limits(free_memory())).model


def plan_scoring(
    model: Model, source: Source, budget: Budget | None, executor: Executor, ranks: bool = True
) -> tuple[Executor, Budget | None]:
    """Hold the tables in memory if they fit. Otherwise each thread reads a band at a time.

    Returns the threads that there is room for, and what is left for the rows. `ranks` tells
    whether the scores of labelled rows may be ranked.
    """
    sizes = model.tables.sizes
    if not model.tables.is_held and sum(sizes) <= _room_for_tables(budget):
        model.tables.hold()
    if not budget:
        _tree_to_scratch(model, executor)
        return executor, None
    held = model.pipeline.lookup_bytes + 16 * len(model.pipeline.ids) + model.pipeline.nbytes
    held += source.schema.nbytes + _CLASS_BYTES * len(model.classes) * (not model.tree.is_flat)
    held += ranking_bytes(len(model.intercepts)) * bool(ranks and source.schema.labels)
    if held + sum(sizes) + _PLENTY_FOR_ROWS <= budget.spare:
        model.tables.hold()
    tables = sum(sizes) if model.tables.is_held else max(sizes)
    if budget.spare < held + tables + _LEAST_FOR_ROWS:
        # A larger budget may hold tables that this one reads.
        others = held + _LEAST_FOR_ROWS
        needed = others + min(sum(sizes), max(others, 2 * tables))
        raise budget.too_small(max(needed, budget.spare + 1), "for this model")
    if not model.tables.is_held and isinstance(executor, Threads):
        executor = Threads(max(min(executor.count, budget.less(held).limits.model // tables), 1))
        tables *= executor.count
    _tree_to_scratch(model, executor)
    return executor, budget.less(held + tables)


def _tree_to_scratch(model: Model, executor: Executor) -> None:
    """Every block would read the file at each depth. Without scratch space, it still does."""
    if model.tables.paths and not model.tree.is_flat and isinstance(executor, Threads):
        with suppress(ScratchError):
            model.tables.to_scratch()


def scoring_map(
    function: Callable[[Model, Block], R],
    model: Model,
    source: Source,
    executor: Executor,
    budget: Budget | None = None,
    places: int | None = None,
) -> Generator[R, None, None]:
    """Yield `function(model, block)` in row order, for blocks whose scores stay small.

    `places` counts the scores that the function takes for a row. By default, it scores all.
    """
    columns, scores, nnz = places or model.places(), _SCORES, BLOCK_NNZ
    if source.schema.width and not source.paths:  # a matrix, of which every thread should get some
        nnz //= 4
    if isinstance(executor, Cluster):  # where a task returns the results of many blocks at once
        executor.require_visible(model.tables.paths)
        nnz = max(BLOCK_NNZ // -(-columns // 8), BLOCK_NNZ // 64)
    elif budget:
        executor, nnz = reading(budget, executor)
        scores = min(scores, budget.limits.scores // (executor.count + 2) // _SCORE_BYTES)
    model.pipeline.prepare()
    rows, total = max(scores // columns, 1), 0
    task = partial(_in_slices, function, model, rows, isinstance(executor, Cluster))
    for count, results, rest in map_blocks(
        task, source, executor, "predicting", model.pipeline.block_nnz(nnz)
    ):
        total += count
        yield from results
        if rest:
            yield from chain.from_iterable(executor.map(partial(in_parts, function, model), rest))
    if not total:
        raise StreamhikError(f"{source.name} has no rows")


def _in_slices(
    function: Callable[[Model, Block], R], model: Model, rows: int, all_now: bool, block: Block
) -> tuple[int, list[R], list[Block]]:
    """Cut a block up. Return its number of rows, the first results, and the slices left to do."""
    parts = [block.between(a, min(a + rows, block.rows)) for a in range(0, block.rows, rows)]
    now = len(parts) if all_now else 1
    results = [each for part in parts[:now] for each in in_parts(function, model, part)]
    return block.rows, results, parts[now:]


def in_parts(function: Callable[[Model, Block], R], model: Model, block: Block) -> list[R]:
    """Apply the function to the block or, if a search finds that too crowded, to its quarters."""
    with suppress(Crowded):
        return [function(model, block)]
    return _in_slices(function, model, -(-block.rows // 4), True, block)[1]


def few_rows(X: Any, model: Model, places: int | None = None) -> Block | None:
    """Turn a small CSR matrix or array into a block, or return None if it needs the full checks."""
    kind = "dense" if type(X) is np.ndarray else is_sparse(X) and X.format
    if kind not in ("csr", "dense") or len(shape := X.shape) != 2 or shape[1] != model.n_columns:
        return None
    if not 0 < shape[0] * (places or model.places()) <= FEW_VALUES or not model.tables.is_held:
        return None
    if X.size > FEW_VALUES or X.dtype.kind not in "biuf":
        return None
    if kind == "dense":
        rows, ids = X.nonzero()
        indptr, values = rows.searchsorted(np.arange(shape[0] + 1)), X[rows, ids]
    else:
        indptr, ids, values = X.indptr, X.indices, X.data
    block = Block(indptr.astype(np.int64), ids.astype(np.int64), exact_values(values))
    if len(indptr) != shape[0] + 1 or not _is_clean(*block[:3], shape[1]):
        return None
    narrow = shape[1] <= 1 << 31  # such ids are known to be no flags, which saves a look at each
    return Block(block.indptr, ids.astype(np.int32), block.data) if narrow else block


def tally_block(model: Model, block: Block) -> Tally:
    """Tally all scores, for curves."""
    if len(model.intercepts) > MOST_RANKED:
        raise StreamhikError(f"these curves need a model of at most {MOST_RANKED:,} classes")
    block = block.labelled()
    if block.labels is None:
        raise StreamhikError("the rows have no labels to compare with")
    return tally_of(model.rule, model.scores(block), block.labels, block.label_indptr)


@compiled
def _is_clean(indptr: np.ndarray, ids: np.ndarray, values: np.ndarray, width: int) -> bool:
    """Tell whether the offsets, ids and values are all as a block requires."""
    if len(indptr) < 2 or indptr[0] != 0 or not indptr[-1] == len(ids) == len(values):
        return False
    for i in range(len(indptr) - 1):
        if not indptr[i] <= indptr[i + 1] <= len(ids):
            return False
        before = -1
        for j in range(indptr[i], indptr[i + 1]):
            if not before < ids[j] < width or values[j] == 0 or np.isinf(values[j]):
                return False
            before = ids[j]
    return True
