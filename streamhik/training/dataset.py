"""The rows of one job with all that goes with them. They are opened and sampled once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamhik.data.blocks import Block, HeldBy, Source
from streamhik.data.names.spelling import respelled
from streamhik.data.spool import Spool
from streamhik.features.steps import FitContext
from streamhik.files.scratch import ScratchArray
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.solvers.labels import parts
from streamhik.solvers.labels.annotations import Weights, checked_weights
from streamhik.solvers.labels.classes import require_labels
from streamhik.training.placement.shards import Shards
from streamhik.training.prior import Start, require_same_labels
from streamhik.training.sample import RandomRows, Sample
from streamhik.training.splits import require_apart

NO_START = Start()


@dataclass
class Dataset:
    """A labelled source with its weights, budget and sample. Nothing is read until it is needed.

    A source's own columns give its rows' keys: the time, group or use that holds a row out.
    """

    source: Source
    options: Options
    budget: Budget  # without what the caller holds
    executor: Executor
    weights: ScratchArray | None = None  # one a row, times any that the source has
    validation: Source | None = None  # rows that are held out in place of the source's own
    start: Start = NO_START
    stays_here: bool = False  # whether this process must hold all rows, as for a tree
    _shards: Shards | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        source: Source,
        options: Options,
        executor: Executor,
        weights: Weights = None,
        validation: Source | None = None,
        start: Start = NO_START,
        reserved: int = 0,
    ) -> "Dataset":
        """Check that the rows can be trained on. The caller holds `reserved` bytes."""
        require_labels(source)
        if options.regression and source.schema.multilabel:
            raise StreamhikError(f"{source.name}: regression needs one number a row as its target")
        if validation:
            require_apart(source, validation)
        if model := start.model:
            source = source if options.regression else respelled(source, model.classes)
            require_same_labels(source, model)
            reserved += model.tables.nbytes
        reserved += max(source.schema.nbytes, validation.schema.nbytes if validation else 0)
        budget = Budget(options.memory, reserved)
        weights = checked_weights(weights, budget.limits.labels, options.scratch)
        return cls(source, options, budget, executor, weights, validation, start)

    @property
    def on_workers(self) -> bool:
        """Whether there is a cluster, and its workers can read the rows."""
        reachable = self.source.paths and not (self.stays_here or self.source.schema.stays_here)
        return bool(reachable) and self.executor is not self.executor.local

    @property
    def shards(self) -> Shards:
        """The processes that hold the rows. They keep a copy of a source that cannot seek."""
        if self._shards is None:
            executor = self.executor if self.on_workers else self.executor.local
            self._shards = Shards(self.source, self.options, self.budget, executor)
            self._shards.open()
        return self._shards

    @cached_property
    def sample(self) -> Sample:
        """The rows on which the plan is made. Delete it to free their memory."""
        return self.shards.sample()

    def close(self) -> None:
        """Let go of the encoded rows. The next use of `shards` starts from the source again."""
        if self._shards:
            self._shards.close()
        self._shards = None

    def keep_here(self) -> None:
        """Have this process read the rows from now on."""
        if self.on_workers:
            self.close()
        self.stays_here = True

    def context(self, horizon: float | None = None) -> FitContext:
        """Gather what the feature steps need beside the sample, which may take a read."""
        options = self.options
        needs_usage = options.scale_features if self.start.model else options.scales_by_feature
        usage = self.shards.usage(horizon) if needs_usage else None
        return FitContext(options, self.source.schema.columns, usage, room=self.budget.spare)

    def random_rows(self, sample: Sample, most: float = float("inf")) -> Sequence[Block]:
        """Draw as many rows as the sample has, or about `most`. They carry their weights."""
        if sample.is_whole:
            return RandomRows.all_of(sample.runs).weighted(self.weights)
        share = min(sample.share, most / max(sample.rows, 1))
        # Weights are found by a row's number, which only a read of all rows tells.
        size = None if self.weights is not None else sample.source_nnz
        return self.shards.draw(share, size).weighted(self.weights)

    def validation_rows(self) -> Sequence[Block]:
        """Sample the validation data."""
        assert self.validation
        rows = Dataset(self.validation, self.options, self.budget, self.executor.local)
        sample = rows.shards.sample(rows.shards.sample_nnz // 2)
        if not sample.rows:
            raise StreamhikError(f"{self.validation.name}: no row has a label to validate with")
        return sample.runs

    def subset(self, runs: Sequence[Block], held_by: HeldBy | None) -> "Dataset":
        """Make a dataset of some of these rows, which are in memory and carry their weights."""
        rows = Spool(self.source, runs)
        rows.schema = rows.schema._replace(held_by=held_by)
        return Dataset(rows, self.options, self.budget, self.executor.local)

    @property
    def rows(self) -> Spool:
        """The source of a `subset`."""
        assert isinstance(self.source, Spool)
        return self.source

    def most_folds(self, wanted: int) -> int:
        """A subset has fewer folds if it has few times or groups, and none if it has only one."""
        if not (held_by := self.source.schema.held_by):
            return wanted
        keys = np.concatenate([np.empty(0), *(run.labelled().keys for run in self.rows.blocks)])
        most = min(wanted, parts.most_folds(held_by, keys))
        return most if most > (held_by == "group") else 0

    def rereadable(self, numbered: bool = False) -> "Dataset":
        """Give a dataset that can be encoded again, with a copy of a source that cannot seek.

        With `numbered`, the size of its source is its number of rows.
        """
        if self.on_workers and not numbered:
            return self
        here = replace(self, executor=self.executor.local) if self.on_workers else self
        source, held = here.shards.spooled(numbered)
        here.close()
        return replace(here, source=source, budget=self.budget.less(held))
