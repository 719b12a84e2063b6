"""The plan, with what the read of all rows has added: the problems that are to be solved."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhik.features.cells import Extent
from streamhik.features.ids import MAX_CELLS, Ids
from streamhik.features.pipeline import Pipeline
from streamhik.models.model import Model
from streamhik.options import CUSTOM, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.targets import Targets
from streamhik.solvers.spaces import LevelSpace
from streamhik.training.census import Census
from streamhik.training.plan import Plan
from streamhik.training.prior import Prior

_TALL, _FEW_ROWS = 4, 30_000  # rows for each feature, and in all


@dataclass(frozen=True)
class ProblemSet:
    """What all problems share. It holds nothing for each row, so it can be sent to workers."""

    plan: Plan
    pipeline: Pipeline  # with every feature that the rows have
    extent: Extent
    space: LevelSpace
    targets: Targets
    options: Options  # with the defaults filled in
    prior: Prior | None  # the model that the fit goes on from

    @classmethod
    def of(cls, plan: Plan, census: Census, targets: Targets, model: Model | None) -> "ProblemSet":
        assert census.new is not None
        rows = census.extent.rows
        ids = plan.pipeline.ids + census.new.scaled(1 / rows)
        if ids.entries > MAX_CELLS:
            raise StreamhikError(
                f"{len(ids):,} features at {ids.width} levels pass the limit of {MAX_CELLS:,}"
                " table entries; use fewer levels"
            )
        counts = ids.frequencies * np.float32(rows)
        if model:
            share = rows / ((model.rows or rows) + rows)
            # The model's features come first, though its crosses' cells may have new keys.
            old = model.pipeline.ids
            curves, flags = ids.curves[: len(old.curves)], ids.flags[: len(old.flags)]
            old = Ids(curves, flags, old.frequencies, ids.width)
            ids = old.scaled(1 - share) + ids.scaled(share)
            targets = replace(targets, odds=None, floor=targets.floor if model.floor == 0 else None)
            if targets.mean is not None:
                targets = replace(targets, mean=float(model.intercepts[0]))
        options = plan.options
        space = LevelSpace(
            matrix=np.pad(plan.matrix, (0, ids.width - len(plan.matrix))),
            curves=len(ids.curves),
            flag=plan.flag,
            offset=ids.offset,
            bias=max(options.bias or 0.0, 0.0),
            mean_diagonal=plan.typical,
        ).counted(ids.firsts + ids.offset, counts, rows)
        pipeline = replace(plan.pipeline, ids=ids)
        return cls(
            plan,
            pipeline,
            census.extent,
            space,
            targets,
            replace(options, C=float(options.C or targets.unit * plan.default_C)),
            Prior.of(model, targets, pipeline) if model else None,
        )

    @property
    def C(self) -> float:
        """Later batches get a smaller one, so that they do not undo the earlier ones."""
        assert self.options.C
        return self.options.C / (self.prior.batches if self.prior else 1) ** 0.5

    @property
    def nbytes(self) -> int:
        return self.pipeline.nbytes + self.targets.classes.nbytes + 16 * len(self.targets.classes)

    def centre(self, key: int) -> np.ndarray:
        assert self.prior
        return self.prior.centre(key, self.targets.tables, self.space)

    @property
    def is_tall(self) -> bool:
        return is_tall(self.extent.rows, len(self.pipeline.ids)) and self.options.solver != "primal"

    def as_stored(self, table: np.ndarray) -> np.ndarray:
        """View a solver's table as a model stores it, without its padding and intercept."""
        return self.space.as_rows(table)[:, : self.pipeline.shape[1]]

    def fingerprint(self, given: Options) -> dict[str, Any]:
        """What the user asked for, beside the data. Only such a run resumes from a checkpoint."""
        custom = self.options.kernel == CUSTOM
        kernel = self.space.kernel.matrix.tolist() if custom else None
        start = self.prior and [self.prior.batches, self.prior.model.certificate.primal]
        chosen = replace(given, kernel=self.options.kernel).fingerprint()
        return {**chosen, "g": kernel, "from": start}

    def layout(self) -> int:
        """A digest of what the sample decided. A checkpoint's tables are of use only with it."""
        digest = zlib.crc32(repr((self.C, self.space.bias, self.space.flag)).encode())
        for _, array in [("", self.space.matrix), *self.pipeline.arrays()]:
            digest = zlib.crc32(np.ascontiguousarray(array).data, digest)
        return digest


def is_tall(rows: int, features: int) -> bool:
    """Whether acceleration does better than a working set. Small data needs neither."""
    return rows >= max(_TALL * features, _FEW_ROWS)
