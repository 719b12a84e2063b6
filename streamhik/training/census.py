"""What the one read of all rows finds. The censuses of consecutive shards add up."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.cells import MAX_ROWS, Extent
from streamhik.features.ids import Ids
from streamhik.runtime.compiler import compiled, mix, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import Labels, SeenClasses
from streamhik.training.sample import costs_of

_WORD = 2**64
_NOTHING = Extent(0, 0, 0)
_KEPT_EXAMPLES = 1 << 17  # in non-zeros


@dataclass(frozen=True)
class Census:
    name: str
    regression: bool
    given: Extent = _NOTHING  # of the rows as they were read
    extent: Extent = _NOTHING  # of their cells
    digest: tuple[int, int] = (0, 0)  # the sums of each row's hash, and of that times its number
    seen: SeenClasses | None = None  # in regression, the least target alone
    labels: int = 0  # how many the rows have in all
    unlabelled: int = 0  # rows that were left out
    uncovered: int = 0  # rows that the plan does not cover
    examples: tuple[Block, ...] = ()  # the first of those
    new: Ids | None = field(default=None)  # the features that the plan lacks, with their counts

    @classmethod
    def of(cls, name: str, regression: bool, block: Block, labels: Labels) -> "Census":
        """Count labelled rows, before they are encoded."""
        given = Extent(block.rows, len(block.data), int(np.diff(block.indptr).max(initial=0)))
        bits = block.data.astype(np.float32, copy=False).view(np.uint32)
        digest = _digest(block.indptr, block.indices, bits)
        seen = SeenClasses(name, labels.classes) if block.rows else None
        return cls(name, regression, given, digest=digest, seen=seen, labels=len(labels.codes))

    @property
    def classes(self) -> np.ndarray | None:
        return self.seen.all if self.seen else None

    def __add__(self, later: "Census") -> "Census":
        if self.given.rows + later.given.rows > MAX_ROWS:
            raise StreamhikError(f"{self.name}: more than {MAX_ROWS:,} rows, the limit")
        seen = self.seen + later.seen if self.seen and later.seen else self.seen or later.seen
        if seen and self.regression:
            seen = SeenClasses(self.name, seen.all[:1])
        plain = self.digest[0] + later.digest[0]
        weighted = self.digest[1] + later.digest[1] + self.given.rows * later.digest[0]
        both = self.new is not None and later.new is not None
        return replace(
            self,
            given=self.given.plus(later.given),
            extent=self.extent.plus(later.extent),
            digest=(plain % _WORD, weighted % _WORD),
            seen=seen,
            labels=self.labels + later.labels,
            unlabelled=self.unlabelled + later.unlabelled,
            uncovered=self.uncovered + later.uncovered,
            examples=_first_rows(self.examples, later.examples),
            new=self.new + later.new if both else self.new,  # type: ignore[operator]
        )

    def outline(self) -> "Census":
        """Keep only what tells whether another read found the same rows."""
        seen = self.seen and SeenClasses(self.name, self.seen.all)
        return replace(self, seen=seen, examples=(), new=None)

    def agrees_with(self, other: "Census") -> bool:
        return (self.given, self.digest, self.labels) == (other.given, other.digest, other.labels)


def _first_rows(kept: tuple[Block, ...], more: tuple[Block, ...]) -> tuple[Block, ...]:
    """Join the blocks, up to the row that reaches the limit."""
    if not more or (kept and costs_of(kept[0]).sum() >= _KEPT_EXAMPLES):
        return kept
    block = Block.joined([*kept, *more])
    rows = int(np.cumsum(costs_of(block)).searchsorted(_KEPT_EXAMPLES)) + 1
    return (Block.joined([block.between(0, min(rows, block.rows))]),)


@compiled
def _digest(indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray) -> tuple[int, int]:
    plain, weighted = u64(0), u64(0)
    for i in range(len(indptr) - 1):
        row = u64(0)
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            key = u64(np.uint32(u64(indices[j]) * u64(0x9E3779B1))) | u64(1 << 31)
            row += (key * u64(bits[j])) ^ u64(indices[j])
        plain += mix(row)
        weighted += mix(row) * u64(i)
    return plain, weighted
