"""How a budget is shared out among reading, the rows and the problems."""

from dataclasses import dataclass

from streamhik.data.blocks import BLOCK_NNZ
from streamhik.runtime.budget import MB, Budget
from streamhik.runtime.threads import Threads
from streamhik.svm.streaming.rows import Extent

_READ_BYTES = 40  # what a block costs per non-zero, from its text to its cells
_STATE_BYTES = 16
# For each entry of T: itself and its float64 sums, or the float64 vectors of Newton's method.
_ENTRY_BYTES = {"primal": 112}
_LEAST_READ = 1 << 15
_LEAST_BLOCK, _LARGEST_BLOCK = MB // 2, 32 * MB
# What is spare is divided by these, for parsed text and for finished tables that stay in memory.
RECORDED_PART, FINISHED_PART = 6, 16


@dataclass(frozen=True)
class Allotment:
    group: int  # problems that are solved together
    blocks: int  # 1 if the rows stay in memory
    working_bytes: int = 0
    staging_bytes: int = 0


def problem_bytes(solver: str, tables: int, rows: int, size: int) -> int:
    """What one problem holds while it is being solved."""
    return tables * (_STATE_BYTES * rows + _ENTRY_BYTES.get(solver, 4 + 8) * size)


def reading(budget: Budget, threads: Threads) -> tuple[Threads, int]:
    """The threads that read, and the non-zeros of a block. Each thread has a block in flight."""
    nnz = budget.spare // 4 // _READ_BYTES
    count = max(min(threads.count, nnz // _LEAST_READ - 2), 1)
    return Threads(count), min(nnz // (count + 2), BLOCK_NNZ)


def require_room(budget: Budget, fixed: int, per_problem: int, longest: int, purpose: str) -> None:
    """Refuse a budget with no room for one problem."""
    block = max(_LEAST_BLOCK, 8 * longest)
    # While rows are read, the other half holds blocks, parsed text and rows to be dealt.
    least = max(2 * fixed, (fixed + per_problem + 4 * block) * 16 // 15 + 1)
    if least > budget.spare:
        raise budget.too_small(least, purpose)


def allot(
    budget: Budget, extent: Extent, fixed: int, per_problem: int, problems: int, released: int = 0
) -> Allotment:
    """`fixed` bytes are held, of which `released` only until the rows are encoded."""
    fixed += extent.rows  # who is in the working set
    require_room(budget, fixed, per_problem, extent.longest, "for this data")
    spare, recorded = budget.spare, budget.spare // RECORDED_PART
    free = spare - fixed - (spare // FINISHED_PART if problems > 1 else 0)
    reading = spare // 4 + (recorded if extent.words * 4 < recorded else 0)
    if extent.nbytes + max(per_problem, reading) <= free:
        return Allotment(min((free - extent.nbytes) // per_problem, problems), 1)
    group = max(min(free // 2 // per_problem, problems), 1)
    free += released - group * per_problem
    block = min(max(free // 20, _LEAST_BLOCK, 8 * extent.longest), _LARGEST_BLOCK)
    return Allotment(
        group,
        blocks=max(-(-extent.nbytes // block), 2),
        working_bytes=max(free - 5 * block // 2 - 8 * extent.longest, 0),
        staging_bytes=min(spare // 12, 4 * _LARGEST_BLOCK),
    )
