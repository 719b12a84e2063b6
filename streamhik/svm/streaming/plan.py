"""Shares out the memory that the user names.

Every share is computed from sizes, never measured, so the same budget gives the same model.
"""

from copy import copy
from dataclasses import dataclass

from streamhik.data.blocks import BLOCK_NNZ
from streamhik.runtime import workers
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.memory import format_memory, parse_memory
from streamhik.svm.streaming.rows import Extent

MB = 10**6
RUNTIME = 260 * MB  # Python, NumPy, zarr and numba, at its peak while it compiles
_LEAST_SPARE = 32 * MB
_ADVISED_SPARE = 110 * MB  # enough for all but data with millions of rows or features
_READ_BYTES = 40  # what a block costs per non-zero, from its text to its cells
_LEAST_READ = 1 << 15
_LEAST_BLOCK, _LARGEST_BLOCK = MB // 2, 32 * MB


@dataclass(frozen=True)
class Plan:
    group: int  # problems that are solved together
    blocks: int  # 1 if the rows stay in memory
    working_bytes: int = 0
    staging_bytes: int = 0


class Budget:
    def __init__(self, memory: int | str | None, reserved: int = 0) -> None:
        self.total = parse_memory(memory)
        self.named = memory is not None
        self._taken = RUNTIME + reserved
        self.spare = self.total - self._taken
        if self.spare < _LEAST_SPARE:
            raise self.too_small(_ADVISED_SPARE, "for Python, numba and a table")

    def less(self, size: int) -> "Budget":
        """The budget once the caller holds `size` more bytes."""
        rest = copy(self)
        rest._taken, rest.spare = self._taken + size, self.spare - size
        if rest.spare < _LEAST_SPARE // 2:
            raise rest.too_small(_LEAST_SPARE, "for this data")
        return rest

    def share(self, portion: float) -> "Budget":
        """A portion of what is spare, but never too little to work with."""
        return self.less(self.spare - max(int(portion * self.spare), _LEAST_SPARE))

    @property
    def threads(self) -> int:
        """Each thread that reads has a block in flight, so a small budget allows few."""
        return max(min(workers.threads(), self.spare // 4 // (_READ_BYTES * _LEAST_READ) - 2), 1)

    @property
    def read_nnz(self) -> int:
        return min(self.spare // 4 // (_READ_BYTES * (self.threads + 2)), BLOCK_NNZ)

    @property
    def replay_bytes(self) -> int:
        """Parsed text up to this size stays in memory. Its cells then take at most as much."""
        return self.spare // 6

    @property
    def output_bytes(self) -> int:
        """Finished tables up to this size stay in memory."""
        return self.spare // 16

    def require(
        self, fixed: int, per_problem: int, longest: int = 0, partial: bool = False
    ) -> None:
        """Refuse a budget with no room for one problem. `partial`: more data may follow."""
        block = max(_LEAST_BLOCK, 8 * longest)
        # While rows are read, the other half holds blocks, parsed text and rows to be dealt.
        least = max(2 * fixed, (fixed + per_problem + 4 * block) * 16 // 15 + 1)
        if least > self.spare:
            raise self.too_small(
                least, "for the start of this data" if partial else "for this data"
            )

    def plan(
        self, extent: Extent, fixed: int, per_problem: int, problems: int, released: int = 0
    ) -> Plan:
        """`fixed` bytes are held, of which `released` only until the rows are encoded.

        Each problem of a group holds `per_problem`.
        """
        fixed += extent.rows  # who is in the working set
        self.require(fixed, per_problem, extent.longest)
        free = self.spare - fixed - (self.output_bytes if problems > 1 else 0)
        reading = self.spare // 4 + (
            self.replay_bytes if extent.words * 4 < self.replay_bytes else 0
        )
        if extent.nbytes + max(per_problem, reading) <= free:
            return Plan(min((free - extent.nbytes) // per_problem, problems), 1)
        group = max(min(free // 2 // per_problem, problems), 1)
        free += released - group * per_problem
        block = min(max(free // 20, _LEAST_BLOCK, 8 * extent.longest), _LARGEST_BLOCK)
        return Plan(
            group,
            blocks=max(-(-extent.nbytes // block), 2),
            working_bytes=max(free - 5 * block // 2 - 8 * extent.longest, 0),
            staging_bytes=min(self.spare // 12, 4 * _LARGEST_BLOCK),
        )

    def too_small(self, spare: int, purpose: str) -> StreamhikError:
        have = format_memory(self.total)
        budget = f"a memory budget of {have}" if self.named else f"the {have} of free memory"
        return StreamhikError(
            f"{budget} is too small {purpose}; give at least {format_memory(self._taken + spare)}"
        )
