"""How a budget is shared out among reading, the rows and the problems."""

import math
from dataclasses import dataclass, replace

from streamhik.data.blocks import BLOCK_NNZ
from streamhik.features.cells import ROW_BYTES, Extent, Packing
from streamhik.features.dictionary import Dictionary
from streamhik.features.packing import LONG_ROW, packing_for
from streamhik.options import Options
from streamhik.runtime.budget import MB, Budget, Limits
from streamhik.runtime.threads import Threads

STATE_BYTES = 16  # for each row and table

_READ_BYTES = 40  # what a block costs per non-zero, from its text to its cells
_LONG_ROW_BYTES = 100  # for each non-zero of a row that is read alone
_UNPACKING = 32  # bytes for each cell of the longest row, for the threads that unpack it
_READER_BYTES = 24 * MB  # of the share, for each further thread, which keeps memory that it frees
_LEAST_BLOCK, _LARGEST_BLOCK, _LARGEST_RUN = MB // 2, 32 * MB, 64 * MB
_CACHED_BLOCK = 8 * MB  # a sweep visits a block's rows at random, so they should fit the cache
_HELD_BLOCKS = 2  # a shard sweeps one while the next is read
_SHARD_NNZ = 1 << 23  # with fewer, a pass is too short to gain by another thread
_SHARD_BYTES = 4 + 8  # for each entry: its copy and its sums; the first has the problem's sums
_FEWEST_MERGES, _MOST_MERGES = 4, 32  # in a pass
_MERGED_ENTRIES = 3  # cost about as much as sweeping one non-zero
_RUN_ROW_BYTES, _MOST_RUN_ROWS = 80, 1 << 18  # while a run is shuffled, or its costs are set
_LEAST_BLOCKS, _PAGES_A_BLOCK = 32, 128
_PAGE_BYTES = 64  # of a page's entry in the directory, and of drawing it
_COMPILING = 48 * MB  # a first run compiles its last kernels when the working set is full
_FOR_ACCELERATION = _FOR_STATES = 0.7  # of what is still free, at most
_WITH_COPIES = 0.85  # of that, for acceleration with a copy of the tables for each thread


@dataclass(frozen=True)
class Shapes:
    """What one process is to hold while it solves."""

    extent: Extent
    problems: int
    tables: int  # of each problem
    entries: int  # of each table
    solver: str
    tall: bool  # whether acceleration pays
    shared: bool  # whether other shards have the other rows
    fixed: int  # bytes that are held beside all this
    offsets: bool = False  # whether a row's state has a target, or an earlier model's score
    threads: int = 1
    packed: int = 0  # bytes that the rows take in memory, if they are packed
    striped: bool = False  # whether they have several stripes


@dataclass(frozen=True)
class MemoryPlan:
    group: int  # problems that are solved together
    resident: bool  # whether the rows stay in memory
    states_resident: bool
    accelerated: bool  # whether there is room for that method's tables
    block_bytes: int
    row_bytes: int  # that a row takes in a block, beside its words
    working_bytes: int = 0
    free_bytes: int = 0  # that a method may take, in place of a working set
    shards: int = 1  # threads that sweep one problem, each on its own copy of the tables
    merges: int = _MOST_MERGES  # of those copies in a pass, at most
    readers: int = 1  # blocks that are read at once, where there is one shard
    # Packed rows are unpacked at each visit, unless that can be done once for many.
    unpacks_all: bool = False
    unpacks_blocks: bool = False

    @classmethod
    def of(cls, budget: Budget, shapes: Shapes) -> "MemoryPlan":
        limits, extent, problems = budget.limits, shapes.extent, shapes.problems
        plain = table_bytes(shapes.solver, shapes.tables * shapes.entries)
        fast = table_bytes(shapes.solver, shapes.tables * shapes.entries, accelerated=True)
        if shapes.shared:
            plain = fast = 2 * fast  # with the tables that come from other shards
        require_room(budget, shapes.fixed, plain, extent.longest, "for this data")
        free = budget.spare - shapes.fixed - limits.finished * (problems > 1)
        free -= min(4 * limits.labels, 20 * extent.rows)
        free -= _RUN_ROW_BYTES * min(_run_rows(limits), extent.rows)
        accelerated = (shapes.tall or shapes.shared) and fast <= _FOR_ACCELERATION * free
        shards, merges = _shards(shapes, _WITH_COPIES * free, fast) if accelerated else (1, 1)
        each = fast + (_SHARD_BYTES * shards - 8) * (shards > 1) * shapes.tables * shapes.entries
        each = each if accelerated else plain
        state_bytes = shapes.tables * (STATE_BYTES + 4 * shapes.offsets)
        state = state_bytes * extent.rows
        size = shapes.packed or extent.nbytes
        fine = min(_CACHED_BLOCK, max(size // _LEAST_BLOCKS, 1))
        if shards > 1:
            fine = min(fine, max(size // (shards * merges), fine // 3))
        # A block that is unpacked when it is read should fit the cache too, but mix many pages.
        unpacked = max(int(fine * max(size / extent.nbytes, 0.5)), 1)
        if (group := (free - limits.sweeping - size) // (each + state)) > 0:
            if group < problems:  # a problem more than the threads would take a turn of its own
                group = group // shapes.threads * shapes.threads or group
            group = min(group, problems)
            left = free - limits.sweeping - size - group * (each + state)
            plan = cls(group, True, True, accelerated, fine, ROW_BYTES, 0, left, shards, merges)
            if not shapes.packed or (shapes.striped and problems == 1 and not accelerated):
                return plan
            if extent.nbytes <= min(left + size, free - size):
                left -= extent.nbytes - size
                fine = min(fine * extent.nbytes // size, _CACHED_BLOCK)
                return replace(plan, block_bytes=fine, free_bytes=left, unpacks_all=True)
            left -= _HELD_BLOCKS * shards * unpacked * extent.nbytes // size
            if accelerated and left > 0:
                return replace(plan, block_bytes=unpacked, free_bytes=left, unpacks_blocks=True)
            return plan

        # Wide data needs a working set more than a large group, and that needs the states at hand.
        group = max(min(free // 2 // (each + state * (not accelerated)), problems), 1)
        free -= group * each
        states_resident = group * state + extent.rows <= _FOR_STATES * free
        free -= (group * state + extent.rows) * states_resident
        # A team takes every thread, so it has them read together too.
        readers = 2 if shapes.striped and not accelerated else 1
        unpacks = bool(shapes.packed) and accelerated
        held = readers * shards * (1 + unpacks * extent.nbytes / size)  # blocks' worth, at a time
        block = int(min(free // 20, _LARGEST_BLOCK) / readers)
        if accelerated:
            block = min(int(free / (2 * _HELD_BLOCKS * held)), unpacked)
        block = max(block, _LEAST_BLOCK, 8 * extent.longest)
        row_bytes = ROW_BYTES + state_bytes * group * (not states_resident)
        pages = (size + STATE_BYTES * extent.rows) // _page_bytes(limits, extent)
        free -= pages * _PAGE_BYTES
        if free < -limits.overdraft:
            raise budget.too_small(budget.spare - 2 * free, "for this data")
        free = max(free - int(2.5 * held * block) - _UNPACKING * extent.longest, 0)
        working = (free - min(free // 2, _COMPILING)) * states_resident
        sizes = block, row_bytes, working, free
        sharing = shards, merges, readers
        return cls(group, False, states_resident, accelerated, *sizes, *sharing, False, unpacks)


def _shards(shapes: Shapes, room: float, fast: int) -> tuple[int, int]:
    """Choose as many shards as pay and fit beside the other problems, and how often they merge."""
    nnz, entries = shapes.extent.nnz, shapes.tables * shapes.entries
    blocks = 2 * _HELD_BLOCKS * max(_LEAST_BLOCK, 8 * shapes.extent.longest)
    fitting = int(room / shapes.problems - fast + 8 * entries) // (_SHARD_BYTES * entries + blocks)
    paying = min(nnz // _SHARD_NNZ, _MERGED_ENTRIES * nnz // (_FEWEST_MERGES * shapes.entries))
    shards = min(shapes.threads // shapes.problems, fitting, paying)
    if shards < 2 or shapes.shared:
        return 1, _MOST_MERGES
    return shards, min(_MERGED_ENTRIES * nnz // (shards * shapes.entries), _MOST_MERGES)


@dataclass(frozen=True)
class Paging:
    """How rows are cut into runs and pages, before it is known how many they are."""

    expected: Extent
    page_bytes: int
    run_bytes: int
    run_rows: int
    held_bytes: int  # that the rows and the features may take while they are read


def paging(budget: Budget, expected: Extent) -> Paging:
    limits = budget.limits
    run_bytes = min(_LARGEST_RUN, limits.run)
    if expected.nbytes < limits.resident and expected.nnz >= LONG_ROW * expected.rows:
        run_bytes = min(run_bytes, _CACHED_BLOCK)  # such rows are swept all together
    run_rows = _run_rows(limits)
    held = budget.spare - limits.reading - limits.labels - run_bytes - _RUN_ROW_BYTES * run_rows
    return Paging(expected, _page_bytes(limits, expected), run_bytes, run_rows, held)


def packing_within(budget: Budget, expected: Extent, width: int) -> Packing:
    """Short rows that will stay in memory are kept plain, since packing only costs them time."""
    cells = expected.nnz / max(expected.rows, 1)
    fits = expected.nbytes < budget.limits.resident
    return Packing() if fits and cells < LONG_ROW else packing_for(cells, width)


def _run_rows(limits: Limits) -> int:
    return min(limits.run_order // _RUN_ROW_BYTES, _MOST_RUN_ROWS)


def _page_bytes(limits: Limits, extent: Extent) -> int:
    """Small, so that a block mixes many; but their directory must fit."""
    block = min(limits.block, _CACHED_BLOCK, extent.nbytes // _LEAST_BLOCKS)
    for_directory = _PAGE_BYTES * (extent.nbytes + STATE_BYTES * extent.rows) // limits.directory
    return max(block // _PAGES_A_BLOCK, min(for_directory, block // 16), 1)


def dictionary_bytes(features: int, options: Options) -> int:
    dictionaries = 1 + options.scales_by_feature
    return dictionaries * (Dictionary.bytes_for(features) + 16 * features)


def table_bytes(solver: str, entries: int, accelerated: bool = False) -> int:
    """T and its float64 sums; four more tables for acceleration; or the vectors of Newton's CG."""
    return entries * (112 if solver == "primal" else 4 + 8 + 16 * accelerated)


def reading(budget: Budget, threads: Threads) -> tuple[Threads, int]:
    """The threads that read, and the non-zeros of a block. Each thread has a block in flight."""
    nnz = budget.limits.reading // _READ_BYTES
    count = max(min(threads.count, 1 + budget.limits.reading // _READER_BYTES), 1)
    return Threads(count), min(nnz // (count + 1), BLOCK_NNZ)


def require_room(budget: Budget, fixed: int, per_problem: int, longest: int, purpose: str) -> None:
    """Refuse a budget with no room for one problem."""
    block = max(_LEAST_BLOCK, 8 * longest)
    # While rows are read, the other half holds blocks, spooled rows and a run.
    reading = 2 * fixed + _LONG_ROW_BYTES * longest
    least = max(reading, (fixed + per_problem + 4 * block) * 16 // 15 + 1)
    if least > budget.spare:
        raise budget.too_small(least, purpose)


def paging_bytes(size: int) -> int:
    """Enough for the blocks of `size` bytes of rows on disk, and the directory of their pages."""
    return 2 * math.isqrt(4 * _HELD_BLOCKS * _PAGES_A_BLOCK * _PAGE_BYTES * size)
