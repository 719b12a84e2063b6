"""The one read of the data: which features, values and labels it has. Surveys of parts merge."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from streamhik.data.blocks import Block, Source, map_blocks
from streamhik.features.cells import MAX_ROWS, Extent
from streamhik.features.compact import Compact, Counts, compact
from streamhik.features.dictionary import Dictionary
from streamhik.features.levels.histogram import Histogram
from streamhik.features.levels.scales import no_sums, scale_sums, scales_differ
from streamhik.features.weighting import Usage, Weighting
from streamhik.files.scratch import Tape
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import keep_freed_memory
from streamhik.runtime.threads import Threads
from streamhik.solvers.labels.classes import Labels, join_classes
from streamhik.solvers.streaming.memory_plan import reading, require_room, table_bytes
from streamhik.training.waiting import Digest, Waiting, digest_of

_WORD = 2**64

_NARROW = 1 << 14  # features, up to which rows wait with exact values in case they are matched


@dataclass
class Survey:
    name: str
    multilabel: bool
    regression: bool
    counts: Dictionary = field(default_factory=Dictionary)
    values: Histogram = field(default_factory=Histogram)
    scales: np.ndarray = field(default_factory=no_sums)
    classes: np.ndarray | None = None  # in regression, the least target alone
    labels: int = 0  # how many the rows have in all
    unlabelled: int = 0  # rows that were left out
    extent: Extent = field(default_factory=lambda: Extent(0, 0, 0))
    digest: Digest = (0, 0)  # a fingerprint of the data

    def outline(self) -> "Survey":
        """Without the features and values."""
        return replace(self, counts=Dictionary(), values=Histogram(), scales=np.empty(0))

    def asks_for_ranks(self, options: Options) -> bool:
        if options.may_match:
            return scales_differ(self.scales, self.extent.rows)
        return options.match_features == "yes"

    def keeps_exact(self, source: Source, options: Options) -> bool:
        """Features only grow, so if this holds at the end, it held for every block."""
        narrow = bool(source.schema.columns) or self.counts.size <= _NARROW
        return options.match_features == "yes" or (options.may_match and narrow)

    def merge(self, later: "Survey") -> "Survey":
        self.counts.add(*later.counts.items())
        self.values.merge(later.values)
        self.scales += later.scales
        self.unlabelled += later.unlabelled
        self.append(later.extent, later.digest, later.classes, later.labels)
        return self

    def append(
        self, extent: Extent, digest: Digest, classes: np.ndarray | None, labels: int
    ) -> None:
        plain, weighted = digest
        self.digest = (
            (self.digest[0] + plain) % _WORD,
            (self.digest[1] + weighted + self.extent.rows * plain) % _WORD,
        )
        self.extent, self.labels = self.extent.plus(extent), self.labels + labels
        if self.extent.rows > MAX_ROWS:
            raise StreamhikError(f"{self.name}: more than {MAX_ROWS:,} rows, the limit")
        if classes is not None and extent.rows:
            self.classes = join_classes(self.classes, classes, self.name)[
                : 1 if self.regression else None
            ]


def survey(
    source: Source,
    scaling: Weighting,
    options: Options,
    budget: Budget,
    threads: Threads,
    tapes: tuple[Tape, Tape],
) -> tuple[Survey, Waiting]:
    """Survey the source, and keep its rows and its labels on the two tapes."""
    if options.regression and source.schema.multilabel:
        raise StreamhikError(f"{source.name}: regression needs one number a row as its target")
    found = Survey(source.name, source.schema.multilabel, options.regression)
    readers, nnz = reading(budget, threads)
    keep_freed_memory(budget.spare // 8 // readers.count)
    scaling.lookup  # noqa: B018 (or each thread would build one)

    def prepare(block: Block) -> tuple[Compact, Counts]:
        how = found.values.is_rounded, found.keeps_exact(source, options)
        return compact(scaling(block), *how, numbered=not waiting.reads_again)

    waiting = Waiting(source, tapes[0], (readers, nnz), lambda block: prepare(block)[0])
    look = partial(_look_at, prepare, options)
    for seen in map_blocks(look, source, readers, "survey", nnz, partial(_admit, budget)):
        rows, counts, labels, digest, left, scales = seen
        found.unlabelled += left
        found.scales += scales
        found.counts.add(rows.ids, counts.ids)
        found.values.add(rows.values, counts.values, counts.is_rounded)
        extent = Extent(labels.rows, len(rows.id_numbers), int(rows.lengths.max(initial=0)))
        found.append(extent, digest, labels.classes, len(labels.codes))
        fixed = dictionary_bytes(found.counts.size, options)
        least = table_bytes(options.solver, found.counts.size)
        require_room(budget, fixed, least, found.extent.longest, "for the start of this data")
        codes = labels.codes.astype(
            float if found.regression else np.min_scalar_type(len(labels.classes))
        )
        waiting.append(rows, digest)
        tapes[1].append(
            [labels.classes, codes, *([] if labels.indptr is None else [labels.indptr])]
        )
    return found, waiting


def dictionary_bytes(features: int, options: Options) -> int:
    dictionaries = 1 + options.scales_by_feature
    return dictionaries * (Dictionary.bytes_for(features) + 12 * features)


def feature_usage(source: Source, options: Options, budget: Budget, threads: Threads) -> Usage:
    """A read before the survey, for the scaling that it then applies."""
    usage, (readers, nnz) = Usage(), reading(budget, threads)
    for block in map_blocks(Block.labelled, source, readers, "scale", nnz, partial(_admit, budget)):
        usage.add(block, options)
        features = max(usage.peaks.size, usage.counts.size)
        least = table_bytes(options.solver, features)
        fixed = dictionary_bytes(features, options)
        require_room(budget, fixed, least, 0, "for the start of this data")
    return usage


def _admit(budget: Budget, longest: int) -> None:
    require_room(budget, 0, 0, longest, "for a row of this data")


def _look_at(
    prepare: Callable[[Block], tuple[Compact, Counts]], options: Options, block: Block
) -> tuple[Compact, Counts, Labels, Digest, int, np.ndarray | int]:
    given, block = block.rows, block.labelled()
    assert block.labels is not None
    labels = (
        Labels.of_targets(block.labels)
        if options.regression
        else Labels.of(block.labels, block.label_indptr)
    )
    scales = scale_sums(block) if options.may_match else 0
    return *prepare(block), labels, digest_of(block), given - block.rows, scales
