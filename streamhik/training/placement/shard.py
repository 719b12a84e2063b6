"""A shard holds consecutive rows in one process, from their read to their solution."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks
from streamhik.data.spool import Spool
from streamhik.features.cells import Extent, Packing
from streamhik.features.encoder import Encoded, Encoder, renumber
from streamhik.features.packing import Packer, packing_for
from streamhik.features.usage import Usage
from streamhik.files.scratch import Array, ScratchSpace
from streamhik.options import Options
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.memory import keep_freed_memory, return_freed_memory, room_under_limit
from streamhik.runtime.threads import ONE_THREAD, Threads
from streamhik.solvers.averaged_pass import AveragedPass
from streamhik.solvers.held import HeldRows
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.labels.classes import Labels, are_among, require_tree_for_many
from streamhik.solvers.streaming.memory_plan import (
    MemoryPlan,
    Shapes,
    dictionary_bytes,
    packing_within,
    paging,
    reading,
    require_room,
    table_bytes,
)
from streamhik.solvers.streaming.pages import Pages
from streamhik.training.census import Census
from streamhik.training.placement.dealing import Dealt, Parcel, deal
from streamhik.training.plan import Plan
from streamhik.training.problems import ProblemSet
from streamhik.training.sample import (
    MOST_SCATTERED,
    RandomRows,
    Sample,
    draw_rows,
    draw_sample,
    draw_scattered,
)

R = TypeVar("R")

_MOST_SPOOLED = 64 * MB  # in memory; rows that are read back just once gain little by it
_LEAST_NNZ = 1 << 16  # of a block that is worth a thread
_SLIGHT, _AMPLE = 16 * MB, 1024 * MB  # of encoded rows, and of spare memory


class Shard:
    read: AveragedPass  # the pass that is under way, if other shards have the other rows

    def __init__(self, source: Source, options: Options, budget: Budget, threads: Threads) -> None:
        self.source = source
        self._options = options
        self._budget = budget
        self._threads = threads
        self._dealt: Dealt | None = None
        self.whole: Spool | None = None  # the sample of data in memory, if it has all rows
        self.spooled = 0  # bytes in memory

    def spool(self, numbered: bool = False) -> None:
        """Keep the rows of a source that cannot seek, or with `numbered` not to a row's number."""
        if not self.source.seekable or (numbered and not self.source.schema.sized_in_rows):
            scratch_space = self._scratch_space(min(self._budget.limits.spool, _MOST_SPOOLED))
            self.source = Spool.of(
                self.source, self._map(lambda block: block, "read"), scratch_space
            )
            self.spooled = scratch_space.held_bytes
            return_freed_memory()

    def usage(self, horizon: float | None) -> Usage:
        usage = Usage()
        for block in self._map(partial(Block.before, key=horizon), "scale"):
            usage.add(block, self._options)
            self._require_room(max(usage.peaks.size, usage.counts.size), 0)
        return usage

    def sample(self, most: int) -> Sample:
        threads = reading(self._budget, self._threads)[0]
        return draw_sample(self.source, most, self._options.seed, threads, self._admit)

    def draw(
        self, share: float, source_nnz: float | None = None, workers: Executor | None = None
    ) -> RandomRows:
        """Draw a share of the rows from scattered runs, or else from a read of all of them."""
        threads, nnz = reading(self._budget, self._threads)
        seed = self._options.seed
        if source_nnz and share < MOST_SCATTERED:
            return draw_scattered(self.source, share, source_nnz, seed, threads, self._admit)
        return draw_rows(self.source, share, seed, workers or threads, nnz, self._admit)

    def encode(self, plan: Plan, paged: bool, horizon: float | None = None) -> Census:
        """Read the rows into cells. Unless they are `paged`, they wait to be dealt.

        Rows with a key from the `horizon` on never count as uncovered by the plan.
        """
        expected, options = plan.expected, self._options
        encoder = Encoder(plan.pipeline)
        census = Census(self.source.name, options.regression)
        self._labels: list[list[Array]] = []
        self._sides: list[list[Array | None]] = []  # each block's weights and keys
        for_labels = self._scratch_space(self._budget.limits.labels)
        fixed = 0

        def sized(nnz: int) -> int:
            """Rows in memory are cut so that every thread has some."""
            if isinstance(self.whole or self.source, Spool):
                nnz = min(nnz, max(expected.nnz // self._threads.count, _LEAST_NNZ))
            return plan.pipeline.block_nnz(nnz)

        def finished() -> Iterator[tuple[np.ndarray, Extent, int]]:
            """Each block's plain rows, and how many flags there are by then."""
            nonlocal census, fixed
            for encoded, found, labels, sides in self._map(
                partial(self._encoded, encoder, horizon), "encode", sized, self.whole
            ):
                census += found
                words = encoder.finish(encoded)
                classes = census.seen.joined if census.seen else np.empty(0)
                require_tree_for_many(classes, self.source.schema.multilabel, options)
                fixed = self._require_room(sum(encoder.sizes), census.given.longest, classes.nbytes)
                self._labels.append(list(map(for_labels.keep, labels)))
                self._sides.append([x if x is None else for_labels.keep(x) for x in sides])
                yield words, found.extent, encoder.sizes[1]

        self._tidy(expected)
        if paged:
            ids = plan.pipeline.ids
            packing = packing_within(self._budget, expected, ids.width)
            pack = Packer(ids, packing)
            layout = paging(self._budget, expected)
            self._pages = Pages(layout, packing, options.scratch, options.seed)
            packers = reading(self._budget, self._threads)[0] if packing.stripes else ONE_THREAD
            for words in packers.map(lambda rows: pack(*rows), finished()):
                self._pages.append(words, beside=fixed + self.spooled)
            self._pages.close()
        else:
            limits = self._budget.limits
            for_words = self._scratch_space(limits.dealt if plan.is_tree else limits.spool)
            self._waiting = [(for_words.keep(words), each.rows) for words, each, _ in finished()]
        new = encoder.found()
        self._ids = None if paged or plan.is_tree else plan.pipeline.ids + new
        plan.pipeline.release()
        self._census = census.outline()
        return replace(census, new=new)

    def label(self, expected: Census, classes: np.ndarray) -> None:
        """`expected` is what the first read saw. This may be a second, on another worker."""
        seen = self._census
        known = seen.classes is None or seen.regression or are_among(seen.classes, classes).all()
        if not (known and seen.agrees_with(expected)):
            raise StreamhikError(f"{seen.name} changed while it was being read")
        place = self._budget.limits.labels, self._options.scratch
        self.annotations = Annotations(classes, seen.extent.rows, *place, seen.regression)
        batches = ([array[:] for array in batch] for batch in self._labels)
        self.annotations.label(batches, seen.labels, self.source.schema.multilabel)
        start = 0
        for (weights, keys), batch in zip(self._sides, self._labels, strict=True):
            if weights is not None:
                self.annotations.weigh(start, weights[:])
            if keys is not None:
                self.annotations.key(start, keys[:])
            start += len(batch[-1]) - self.source.schema.multilabel
        del self._labels, self._sides, self.source  # with its spool
        self.whole = None

    @property
    def extent(self) -> Extent:
        return self._census.extent

    def plain_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the rows that wait to be dealt: each block's span, and its words."""
        start = 0
        for words, rows in self._waiting:
            yield slice(start, start + rows), words[:]
            start += rows

    def learn(self, posed: ProblemSet) -> None:
        self.posed = posed

    def start_dealing(self, first: int, shards: int, size: int, taking: bool) -> None:
        """Prepare to deal our rows. They are kept, so that a lost shard can get its rows again."""
        own = self._ids
        ids = self.posed.pipeline.ids
        assert own is not None
        cells = ids.lookup.get(own.keys)
        ids.release()

        def renumbered() -> Iterator[tuple[np.ndarray, int]]:
            for kept, rows in self._waiting:
                renumber(words := kept[:].copy(), cells, own)
                yield words, rows

        pack = Packer(ids, self._dealt_packing)

        def packed(words: np.ndarray, rows: int) -> np.ndarray:
            extent = Extent(rows, len(words), self.posed.extent.longest)
            return pack(words, extent, len(ids.flags))

        self._parcels = deal(renumbered(), packed, self.annotations, first, shards, size)
        if taking:
            self._dealt = Dealt(shards, self._scratch_space(self._budget.limits.spool))

    @property
    def _dealt_packing(self) -> Packing:
        """Dealt rows have one stripe, since each shard has one thread."""
        return packing_for(0, self.posed.pipeline.ids.width)

    def deal(self) -> list[Parcel]:
        return next(self._parcels)

    def take(self, *parcels: Parcel) -> None:
        assert self._dealt
        self._dealt.add(parcels)

    def hold(self, problems: int, held: int = 0) -> None:
        """Make room for as many of the problems as fit beside `held` bytes."""
        posed = self.posed
        options = posed.options
        annotations = self.annotations
        if dealt := self._dealt:
            held = self._budget.limits.spool
            layout = paging(self._budget, dealt.extent(posed.extent))
            self._pages = Pages(layout, self._dealt_packing, options.scratch, options.seed)
            for words in dealt.words():
                self._pages.append(words, beside=2 * held)
            self._pages.close()
            annotations = dealt.annotations(annotations)
        shapes = Shapes(
            self._pages.extent,
            problems,
            posed.targets.tables,
            posed.space.size,
            options.solver,
            tall=posed.is_tall,
            shared=bool(dealt),
            fixed=posed.pipeline.nbytes,
            offsets=posed.targets.is_shifted or bool(posed.prior),
            threads=self._threads.count,
            packed=self._pages.nbytes * bool(self._pages.packing.stripes),
            striped=self._pages.packing.stripes > 1,
        )
        memory_plan = MemoryPlan.of(self._budget.less(held), shapes)
        self._tidy(self._pages.extent)
        short = max(self._budget.spare - held - room_under_limit(), 0)
        working = max(memory_plan.working_bytes - short, memory_plan.working_bytes // 8)
        self._pages.settle(replace(memory_plan, working_bytes=working))
        self.rows = HeldRows(self._pages, annotations, posed.targets, options, self._threads)
        self.rows.centred = (posed.centre, posed.space) if posed.prior else None

    def _encoded(
        self, encoder: Encoder, horizon: float | None, given: Block
    ) -> tuple[Encoded, Census, list[np.ndarray], list[np.ndarray | None]]:
        block, regression = given.labelled(), self._options.regression
        assert block.labels is not None
        if regression:
            labels = Labels.of_targets(block.labels)
        else:
            labels = Labels.of(block.labels, block.label_indptr)
        encoded = encoder(block)
        examples: tuple[Block, ...] = ()
        if len(encoded.uncovered):
            uncovered = block.where(np.isin(np.arange(block.rows), encoded.uncovered))
            examples = (Block(*uncovered.before(horizon)[:3]),)
        census = replace(
            Census.of(self.source.name, regression, block, labels),
            extent=encoded.extent,
            unlabelled=given.rows - block.rows,
            uncovered=sum(each.rows for each in examples),
            examples=examples,
        )
        codes = labels.codes.astype(
            float if regression else np.min_scalar_type(len(labels.classes))
        )
        indptr = [] if labels.indptr is None else [labels.indptr]
        return encoded, census, [labels.classes, codes, *indptr], [block.weights, block.keys]

    def _map(
        self,
        function: Callable[[Block], R],
        stage: str,
        sized: Callable[[int], int] = int,
        source: Source | None = None,
    ) -> Iterator[R]:
        readers, nnz = reading(self._budget, self._threads)
        keep_freed_memory(self._budget.limits.freed // readers.count)
        return map_blocks(function, source or self.source, readers, stage, sized(nnz), self._admit)

    def _tidy(self, rows: Extent) -> None:
        """Return freed memory, unless a small fit would then spend its time getting it back."""
        if rows.nbytes > _SLIGHT or self._budget.spare < _AMPLE:
            return_freed_memory()

    def _admit(self, longest: int) -> None:
        self._require_room(0, longest)

    def _require_room(self, features: int, longest: int, classes: int = 0) -> int:
        """Refuse a budget too small for the features, the row and the bytes of the classes.

        Returns the bytes that are held so far.
        """
        fixed = dictionary_bytes(features, self._options) + classes
        least = table_bytes(self._options.solver, features)
        require_room(self._budget, fixed, least, longest, "for the start of this data")
        return fixed

    def _scratch_space(self, limit: int) -> ScratchSpace:
        return ScratchSpace(limit, self._options.scratch)
