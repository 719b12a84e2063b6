"""Consecutive rows in one process, from their one read to their solution."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Source
from streamhik.features.compact import Compact
from streamhik.features.dictionary import ABSENT, Dictionary
from streamhik.features.levels.histogram import rounded
from streamhik.features.levels.ranks import RankSummary
from streamhik.features.weighting import Usage, Weighting
from streamhik.files.scratch import ScratchArrays, Tape
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Threads
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.reads import AveragedPass
from streamhik.solvers.row_set import Here
from streamhik.solvers.solver import Solver
from streamhik.solvers.streaming.memory_plan import (
    LABEL_PART,
    STATE_BYTES,
    WAITING_PART,
    allot,
    table_bytes,
)
from streamhik.solvers.streaming.pages import Pages
from streamhik.training.placement.dealing import Dealt, Hand, deal
from streamhik.training.plan import Plan
from streamhik.training.recording import RecordedSource
from streamhik.training.survey import Survey, dictionary_bytes, feature_usage, survey

_LONG_ROW = 256  # sorting the cells of shorter rows costs more than it saves


class Work(NamedTuple):
    """The problems to solve. It is sent to workers, so it holds none of the results."""

    keys: Sequence[int]
    solve: Callable[[Plan, Solver, Sequence[int]], Iterator[object]]  # for some of the keys
    unit: int = 1  # consecutive keys that one process must solve
    fits: int = 1  # of each problem
    folds: int = 0
    result_bytes: int = 0  # of each problem
    checkpoint: Checkpoint | None = None


class Shard:
    read: AveragedPass  # the pass that is under way, if other shards have the other rows

    def __init__(self, source: Source, options: Options, budget: Budget, threads: Threads) -> None:
        self._source, self._options, self._budget, self._threads = source, options, budget, threads
        self._given = source
        self._dealt: Dealt | None = None
        self._labels = Tape(budget.spare // LABEL_PART, options.scratch)

    def usage(self) -> Usage:
        if not self._source.rereadable:  # on disk, since the survey's rows will wait in memory
            self._source = RecordedSource(
                self._source, ScratchArrays(self._budget.spare // LABEL_PART, self._options.scratch)
            )
        return feature_usage(self._source, self._options, self._budget, self._threads)

    def survey(self, scaling: Weighting) -> Survey:
        tapes = Tape(self._budget.spare // WAITING_PART, self._options.scratch), self._labels
        how = scaling, self._options, self._budget, self._threads
        found, self._waiting = survey(self._source, *how, tapes)
        self._seen, self._source = found.outline(), self._given
        return found

    def label(self, expected: Survey, classes: np.ndarray) -> None:
        """`expected` is what the first read saw. This may be a second, on another worker."""
        seen, limit = self._seen, self._budget.spare // LABEL_PART
        if (seen.extent, seen.digest, seen.labels) != (
            expected.extent,
            expected.digest,
            expected.labels,
        ) or not (seen.classes is None or seen.regression or np.isin(seen.classes, classes).all()):
            raise StreamhikError(f"{seen.name} changed while it was being read")
        self.annotations = Annotations(
            classes, seen.extent.rows, limit, self._options.scratch, seen.regression
        )
        self.annotations.label(self._labels.drain(), seen.labels, seen.multilabel)

    def summarise(self, ids: np.ndarray, bins: int, exact: bool) -> RankSummary:
        """The values of these features, from the rows that wait."""
        numbers = Dictionary.of(ids, np.arange(len(ids)))

        def of_batch(batch: Compact) -> RankSummary:
            found, values = numbers.get(batch.ids)[batch.id_numbers], batch.exact_values()
            values = values if exact else np.nan_to_num(rounded(values))
            wanted = (found != ABSENT) & (values != 0)
            return RankSummary.of(found[wanted], values[wanted])

        return RankSummary.merged(self._waiting.map(of_batch), len(ids), bins)

    def learn(self, plan: Plan) -> None:
        self.plan = plan
        plan.encoder.prepare()

    def start_dealing(self, first: int, shards: int, size: int, taking: bool) -> None:
        """The compact rows are kept, for a shard that is lost to be dealt its rows again."""
        encoded = self._waiting.map(lambda batch: (self._finish(batch), len(batch.lengths)))
        self._hands = deal(encoded, self.annotations, first, shards, size)
        if taking:
            self._dealt = Dealt(shards, self._budget.spare // WAITING_PART, self._options.scratch)

    def deal(self) -> list[Hand]:
        return next(self._hands)

    def take(self, *hands: Hand) -> None:
        assert self._dealt
        self._dealt.add(hands)

    def encode(self, problems: int, held: int) -> tuple[int, list[slice]]:
        """Returns how many problems fit beside `held` bytes, and the runs of the rows."""
        plan, options, dealt = self.plan, self.plan.options, self._dealt
        entries, features = plan.targets.tables * plan.space.size, plan.space.features
        plain, accelerated = (table_bytes(options.solver, entries, each) for each in (False, True))
        if dealt:
            extent, annotations = (
                dealt.extent(plan.extent.longest),
                dealt.annotations(self.annotations),
            )
            encoded, held = dealt.words(), self._budget.spare // WAITING_PART
            plain = accelerated = 2 * accelerated  # with the tables that come from other shards
        else:
            extent, annotations = plan.extent, self.annotations
            encoded = self._waiting.map(self._finish, last=True)
        ranks = plan.encoder.ranks
        memory_plan = allot(
            self._budget.less(held),
            extent,
            problems,
            plan.targets.tables * (STATE_BYTES + 4 * (options.regression or bool(plan.prior))),
            plain,
            accelerated if dealt or plan.is_tall else None,
            dictionary_bytes(features, options) + (ranks.nbytes if ranks else 0),
            Dictionary.bytes_for(features) * (1 + options.scales_by_feature),
        )
        return_freed_memory()
        with progress.stage("encode", extent.words) as bar:
            pages = Pages(_shown(encoded, bar), extent, memory_plan, options.scratch, options.seed)
        plan.encoder.release()
        return_freed_memory()
        self.rows = HeldRows(pages, annotations, plan.targets, options, self._threads)
        self.rows.centred = (plan.centre, plan.space) if plan.prior else None
        return memory_plan.group, pages.runs

    def _finish(self, batch: Compact) -> np.ndarray:
        extent = self.plan.extent
        return self.plan.encoder.finish(batch, sort=extent.nnz >= _LONG_ROW * extent.rows)

    def solve(self, work: Work) -> Iterator[object]:
        return work.solve(
            self.plan, Solver(Here(self.rows), work.checkpoint, self.plan.targets.unit), work.keys
        )


def _shown(batches: Iterator[np.ndarray], bar: progress.Bar) -> Iterator[np.ndarray]:
    for batch in batches:
        yield batch
        bar.advance(len(batch))
