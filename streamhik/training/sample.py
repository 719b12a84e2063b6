"""A bounded sample of a source, on which everything is decided before the rows are read."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Block, Source, slices
from streamhik.data.labels import label_cost
from streamhik.files.scratch import ScratchArray
from streamhik.runtime import progress
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import Threads
from streamhik.solvers.labels.annotations import require_weight_a_row

ROW_COST = 16  # in non-zeros
_LEAST_RUNS, _RUNS = 16, 128
_SCATTERED_RUNS = 512
_MOST_ARRAYS = 1 << 17  # in the runs of a table, since each column of each run takes some time
_THINNING = 8  # rows of a scattered run, for each that is kept
MOST_SCATTERED = 1 / (2 * _THINNING)  # a larger share of the rows is drawn from a read of all
_PLENTY = 1 << 21  # non-zeros; beyond these, the runs of larger data get half of what is allowed
_CLEARLY = 4  # times the sample, from which data need not be read to see that it is larger


@dataclass(frozen=True)
class Sample:
    """Short runs of rows from all over the source, or all rows of a small one."""

    runs: Sequence[Block]
    rows: float  # about how many with a label the source has
    is_whole: bool
    share: float = 1.0  # about how much of the source the runs are
    # What a read has shown since:
    curves: int | None = None  # how many the source has
    uncovered: tuple[Block, ...] = ()  # rows that the plan did not cover

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        runs = [run for part in parts for run in part.runs]
        rows = sum(part.rows for part in parts)
        share = sum(part.share * part.rows for part in parts) / max(rows, 1)
        return cls(runs, rows, all(part.is_whole for part in parts), share)

    @property
    def nbytes(self) -> int:
        return nbytes_of(self.runs)

    @property
    def source_nnz(self) -> float:
        """About how many non-zeros and rows the source has, which is how blocks are measured."""
        return sum(len(run.data) + run.rows for run in self.runs) / self.share

    def values(self) -> Block:
        """Join the labelled rows into one block, without their labels."""
        runs = (Block(*run.labelled()[:3]) for run in self.runs)
        return Block.joined([_NO_ROWS, *runs, *self.uncovered])

    def before(self, key: float | None) -> "Sample":
        if key is None:
            return self
        return replace(self, runs=[run.before(key) for run in self.runs])


class RandomRows(NamedTuple):
    """Rows that were drawn one by one, so that their order in the source does not matter.

    A sample's runs cannot judge a fit. Neighbours are often alike, so a run's held-out rows reward
    learning them by heart, and a run that is held out whole hides what a user's own rows teach.
    """

    runs: Sequence[Block]
    numbers: np.ndarray  # of those rows among all that were read, rising
    read: int  # how many rows they were drawn from

    @classmethod
    def all_of(cls, runs: Sequence[Block]) -> "RandomRows":
        count = sum(run.rows for run in runs)
        return cls(runs, np.arange(count), count)

    @classmethod
    def joined(cls, parts: Iterable["RandomRows"]) -> "RandomRows":
        runs, numbers, read = list[Block](), [np.empty(0, np.int64)], 0
        for part in parts:
            runs += part.runs
            numbers.append(read + part.numbers)
            read += part.read
        return cls(runs, np.concatenate(numbers), read)

    def in_one_run(self) -> "RandomRows":
        return self._replace(runs=[Block.joined(self.runs)]) if self.runs else self

    def weighted(self, of_all: ScratchArray | None) -> Sequence[Block]:
        """Give the runs, with their rows' weights multiplied by theirs among those of all rows."""
        if of_all is None:
            return self.runs
        require_weight_a_row(of_all, self.read)
        weights = [np.empty(0, np.float32)]
        for rows in slices(self.read):
            first, stop = self.numbers.searchsorted([rows.start, rows.stop])
            weights.append(of_all[rows][self.numbers[first:stop] - rows.start])
        each = np.split(np.concatenate(weights), np.cumsum([run.rows for run in self.runs]))
        pairs = zip(self.runs, each, strict=False)
        return [run._replace(weights=weights_of(run) * own) for run, own in pairs]


_NO_ROWS = Block(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


def draw_sample(
    source: Source, most: int, seed: int, threads: Threads, admit: Callable[[int], None]
) -> Sample:
    """Sample about `most` non-zeros of a source that can seek. `admit` may refuse a long row.

    The first and the last run are the source's ends, where sorted data has its extremes.
    """
    size = source.size
    assert size is not None
    with progress.stage("sample"):
        if not (pilot := _run(source, most // 64, admit, 0)):
            return Sample([], 0, is_whole=True)
        row_cost = float(costs_of(pilot.block).mean())
        cost = row_cost * pilot.density * size
        if cost < _CLEARLY * most and (whole := _whole(source, most, admit)):
            return whole
        most = max(most // 2, min(most, _PLENTY))
        count = int(np.clip(most / row_cost / 2, 2, _most_runs(source, _RUNS)))
        leeway = size / count * max(1 - most / cost, 0)
        shifts = np.r_[0, np.random.default_rng(seed).random(count - 2), 1] * leeway
        starts = (np.arange(count) * size / count + shifts).astype(int).tolist()
        runs = list(filter(None, threads.map(partial(_run, source, most // count, admit), starts)))
    blocks = [run.block for run in runs]
    share = _labelled(blocks) / sum(block.rows for block in blocks)
    rows = float(np.mean([run.density for run in runs]) * size * share)
    costs = [costs_of(block) for block in blocks]
    total = (
        np.mean([run.density * each.mean() for run, each in zip(runs, costs, strict=True)]) * size
    )
    return Sample(blocks, rows, is_whole=False, share=float(sum(map(np.sum, costs)) / total))


def draw_rows(
    source: Source,
    share: float,
    seed: int,
    executor: Executor,
    nnz: int,
    admit: Callable[[int], None],
) -> RandomRows:
    """Read the source in blocks of `nnz`, and keep each labelled row with a chance of `share`.

    Each part has its own random numbers, so threads and workers do not change the result.
    """
    parts = source.split(TASK_NNZ) if source.paths else [source]
    drawn = []
    with progress.stage("draw", len(parts)) as bar:
        for rows in executor.map(partial(_drawn_from, share, seed, nnz, admit), enumerate(parts)):
            drawn.append(rows)
            bar.advance(1)
    return RandomRows.joined(drawn)


def draw_scattered(
    source: Source,
    share: float,
    source_nnz: float,
    seed: int,
    threads: Threads,
    admit: Callable[[int], None],
) -> RandomRows:
    """Draw a small share of the rows of a source that can seek, without reading all of it.

    The source is cut into equal stretches, and one short run of each is read. Only some of a run's
    rows are kept, so that few of them are neighbours.
    """
    assert source.size
    count = _most_runs(source, _SCATTERED_RUNS)
    stretch = source.size / count
    nnz = int(_THINNING * share * source_nnz / count)

    def drawn(number: int) -> RandomRows:
        rng = np.random.default_rng([seed, number])
        start = int((number + rng.random() / 2) * stretch)
        room = int((number + 1) * stretch) - start
        for block, size in islice(_blocks(source, start, nnz, admit), bool(room)):
            # A run that reaches into the next stretch is cut, so that no row is drawn twice.
            block = block.between(0, min(block.rows, block.rows * room // max(size, 1)))
            return _some(share * stretch / max(min(size, room), 1), rng, block)
        return RandomRows.joined([])

    with progress.stage("draw"):
        return RandomRows.joined(threads.map(drawn, range(count))).in_one_run()


def _most_runs(source: Source, usual: int) -> int:
    """A wide text table has fewer runs, which are longer."""
    columns = source.schema.columns if source.schema.sized_in_bytes else None
    return (
        int(np.clip(_MOST_ARRAYS // len(columns.names), _LEAST_RUNS, usual)) if columns else usual
    )


def _drawn_from(
    share: float, seed: int, nnz: int, admit: Callable[[int], None], numbered: tuple[int, Source]
) -> RandomRows:
    number, part = numbered
    rng = np.random.default_rng([seed, number])
    blocks = _blocks(part, 0, nnz, admit)
    return RandomRows.joined(_some(share, rng, block) for block, _ in blocks).in_one_run()


def _some(share: float, rng: np.random.Generator, block: Block) -> RandomRows:
    kept = rng.random(block.rows) < share
    if block.unlabelled is not None:
        kept &= ~block.unlabelled
    return RandomRows([block.where(kept)] if kept.any() else [], kept.nonzero()[0], block.rows)


def costs_of(block: Block) -> np.ndarray:
    """Give the memory that each row takes, counted in non-zeros."""
    letters = 0 if block.labels is None else block.labels.itemsize // 4
    labels = 1 if block.label_indptr is None else np.diff(block.label_indptr)
    return np.diff(block.indptr) + ROW_COST + labels * (label_cost(letters) - 1)


def weights_of(block: Block) -> np.ndarray:
    return np.ones(block.rows, np.float32) if block.weights is None else block.weights


class _Run(NamedTuple):
    block: Block
    density: float  # rows for each unit of the source's size


def _whole(source: Source, most: int, admit: Callable[[int], None]) -> Sample | None:
    """Read all rows, or give None if they are too many."""
    runs, cost = list[Block](), 0
    with closing(_blocks(source, 0, most // 8, admit)) as blocks:
        for block, _ in blocks:
            runs.append(block)
            cost += int(costs_of(block).sum())
            if cost > most and block.rows and cost - costs_of(block)[-1] > most:
                return None
    return Sample(runs, _labelled(runs), is_whole=True)


def _run(source: Source, quota: int, admit: Callable[[int], None], start: int) -> _Run | None:
    """Read rows from `start` until they reach the quota."""
    parts, cost, size = [], 0, 0
    with closing(_blocks(source, start, quota, admit)) as blocks:
        for block, read in blocks:
            parts.append(block)
            cost += int(costs_of(block).sum())
            size += read
            if cost >= quota:
                break
    if not cost:
        return None
    run = parts[0] if len(parts) == 1 else Block.joined(parts)
    rows = min(int(np.cumsum(costs_of(run)).searchsorted(quota)) + 1, run.rows)
    return _Run(Block.joined([run.between(0, rows)]), run.rows / size)


def _blocks(
    source: Source, start: int, nnz: int, admit: Callable[[int], None]
) -> Generator[tuple[Block, int], None, None]:
    for reader in source.readers(max(nnz, 1), start):
        if reader.nnz > 2 * nnz:
            admit(reader.nnz - nnz)
        yield reader.read(), reader.size


def nbytes_of(blocks: Sequence[Block]) -> int:
    return sum(array.nbytes for block in blocks for array in block if array is not None)


def _labelled(blocks: Sequence[Block]) -> int:
    return sum(b.rows if b.unlabelled is None else int((~b.unlabelled).sum()) for b in blocks)
