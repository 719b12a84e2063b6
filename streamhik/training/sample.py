"""A bounded sample of a source, on which everything is decided before the rows are read."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block, HeldBy, Source, slices
from streamhik.data.labels import label_cost
from streamhik.data.spool import Spool
from streamhik.files.scratch import ScratchArray
from streamhik.runtime import progress
from streamhik.runtime.threads import Threads

ROW_COST = 16  # in non-zeros
_RUNS = 128
_RUNS_A_CLASS = 8  # with these, a class is nearly always among the runs that are trained on
_PLENTY = 1 << 21  # non-zeros; beyond these, the runs of larger data get half of what is allowed
_CLEARLY = 4  # times the sample, from which data need not be read to see that it is larger


@dataclass(frozen=True)
class Sample:
    """Short runs of rows from all over the source, or all rows of a small one."""

    runs: Sequence[Block]
    starts: Sequence[int]  # the number of each run's first row, if the source can tell
    rows: float  # about how many with a label the source has
    is_whole: bool
    # What a read has shown since:
    curves: int | None = None  # how many the source has
    misfits: tuple[Block, ...] = ()  # rows that the plan did not cover

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        runs = [run for part in parts for run in part.runs]
        rows = sum(part.rows for part in parts)
        if is_whole := all(part.is_whole for part in parts):
            return cls(runs, _firsts(runs), rows, is_whole)
        return cls(runs, parts[0].starts if len(parts) == 1 else (), rows, is_whole)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for run in self.runs for array in run if array is not None)

    def values(self) -> Block:
        """The rows that have a label, without it."""
        runs = (Block(*run.labelled()[:3]) for run in self.runs)
        return Block.joined([_NO_ROWS, *runs, *self.misfits])

    def before(self, key: float | None) -> "Sample":
        if key is None:
            return self
        return replace(self, runs=[run.before(key) for run in self.runs], starts=())

    def to_hold_out(
        self, held_by: HeldBy | None, regression: bool
    ) -> tuple[Sequence[Block], HeldBy | None]:
        """The runs, and what their keys are. Unless the user gave keys, a run is a group.

        Neighbours in a file are often alike, and would reward options that learn them by heart.
        """
        if held_by or not self._can_spare_runs(regression):
            return self.runs, held_by
        keyed = [run._replace(keys=np.full(run.rows, n, float)) for n, run in enumerate(self.runs)]
        return keyed, "group"

    def _can_spare_runs(self, regression: bool) -> bool:
        """Many classes in sorted order have too few each."""
        if self.is_whole or len(self.runs) < _RUNS_A_CLASS:
            return False
        if regression:
            return True
        classes = [np.unique(np.asarray(run.labelled().labels)) for run in self.runs]
        spread = np.unique(np.concatenate(classes), return_counts=True)[1]
        return bool(len(spread) and spread.mean() >= _RUNS_A_CLASS)

    def weights(self, of_all: ScratchArray | None) -> np.ndarray | None:
        """Of the runs' rows. Rows whose numbers are not known get the mean."""
        if of_all is None:
            return None
        # Too few weights are refused once the rows are counted.
        if self.starts and self.starts[-1] + self.runs[-1].rows <= len(of_all):
            pairs = zip(self.starts, self.runs, strict=True)
            return np.concatenate([of_all[start : start + run.rows] for start, run in pairs])
        total = sum(of_all[part].sum(dtype=float) for part in slices(len(of_all)))
        return np.full(sum(run.rows for run in self.runs), total / max(len(of_all), 1))


_NO_ROWS = Block(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


def draw_sample(
    source: Source, most: int, seed: int, threads: Threads, admit: Callable[[int], None]
) -> Sample:
    """Of up to about `most` non-zeros, from a source that can seek. `admit` may refuse a long row.

    The first and the last run are the source's ends, where sorted data has its extremes.
    """
    size = source.size
    assert size is not None
    with progress.stage("sample"):
        if not (pilot := _run(source, most // 64, admit, 0)):
            return Sample([], [], 0, is_whole=True)
        row_cost = float(costs_of(pilot.block).mean())
        cost = row_cost * pilot.density * size
        if cost < _CLEARLY * most and (whole := _whole(source, most, admit)):
            return whole
        most = max(most // 2, min(most, _PLENTY))
        count = int(np.clip(most / row_cost / 2, 2, _RUNS))
        leeway = size / count * max(1 - most / cost, 0)
        shifts = np.r_[0, np.random.default_rng(seed).random(count - 2), 1] * leeway
        starts = (np.arange(count) * size / count + shifts).astype(int).tolist()
        runs = list(filter(None, threads.map(partial(_run, source, most // count, admit), starts)))
    blocks = [run.block for run in runs]
    share = _labelled(blocks) / sum(block.rows for block in blocks)
    rows = float(np.mean([run.density for run in runs]) * size * share)
    numbered = source.schema.width is not None or isinstance(source, Spool)
    return Sample(blocks, [run.start for run in runs if numbered], rows, is_whole=False)


def costs_of(block: Block) -> np.ndarray:
    """Of each row, in non-zeros."""
    letters = 0 if block.labels is None else block.labels.itemsize // 4
    return np.diff(block.indptr) + ROW_COST + label_cost(letters) - 1


class _Run(NamedTuple):
    block: Block
    start: int
    density: float  # rows for each unit of the source's size


def _whole(source: Source, most: int, admit: Callable[[int], None]) -> Sample | None:
    """All rows, unless they are too many."""
    runs, cost = list[Block](), 0
    with closing(_blocks(source, 0, most // 8, admit)) as blocks:
        for block, _ in blocks:
            runs.append(block)
            cost += int(costs_of(block).sum())
            if cost > most and block.rows and cost - costs_of(block)[-1] > most:
                return None
    return Sample(runs, _firsts(runs), _labelled(runs), is_whole=True)


def _run(source: Source, quota: int, admit: Callable[[int], None], start: int) -> _Run | None:
    """The rows from `start` that reach the quota."""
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
    return _Run(Block.joined([run.between(0, rows)]), start, run.rows / size)


def _blocks(
    source: Source, start: int, nnz: int, admit: Callable[[int], None]
) -> Generator[tuple[Block, int], None, None]:
    for reader in source.readers(max(nnz, 1), start):
        if reader.nnz > 2 * nnz:
            admit(reader.nnz - nnz)
        yield reader.read(), reader.size


def _firsts(runs: Sequence[Block]) -> list[int]:
    return list(accumulate((run.rows for run in runs), initial=0))[:-1]


def _labelled(blocks: Sequence[Block]) -> int:
    return sum(b.rows if b.unlabelled is None else int((~b.unlabelled).sum()) for b in blocks)
